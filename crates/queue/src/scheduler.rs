//! The way to the scheduler, which has a thread of its own.

use std::{sync::mpsc, time::Duration};

use berth_quota::Scheduler;
use tokio::sync::oneshot;

/// The longest that a webhook or a scrape waits for the scheduler. It takes that long only while it takes in a backlog.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct SchedulerHandle(mpsc::Sender<Message>);

pub(crate) enum Message {
    Update(Box<dyn FnOnce(&mut Scheduler) + Send>),
    Query(Query),
    /// This replica leads, and has sent all that is stored.
    Lead,
}

pub(crate) type Query = Box<dyn FnOnce(&Scheduler) + Send>;

impl SchedulerHandle {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Message>) {
        let (inbox, messages) = mpsc::channel();
        (Self(inbox), messages)
    }

    /// The process ends if the thread does, so a message that cannot be sent needs no answer.
    pub(crate) fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Scheduler) + Send + 'static) {
        self.send(Message::Update(Box::new(change)));
    }

    /// Waits for the end of a cycle. The scheduler has then taken in every update that was sent before.
    pub(crate) async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Scheduler) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.send(Message::Query(Box::new(move |scheduler| drop(answer.send(read(scheduler))))));
        answered.await.ok()?
    }

    /// Like [`Self::query`], but it blocks, and gives up after [`PATIENCE`].
    pub(crate) fn query_blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Scheduler) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        self.send(Message::Query(Box::new(move |scheduler| drop(answer.send(read(scheduler))))));
        answered.recv_timeout(PATIENCE).ok()
    }
}
