//! One token's session, which is served only while the API server keeps confirming its rights.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_reader::{ReadError, Reader};
use tokio::{
    runtime::Handle,
    sync::{Mutex, Semaphore},
    task::spawn_blocking,
    time::timeout,
};

use super::refusal::Refusal;
use crate::session::Session;

/// A watch outlasts its token and its rights by minutes, so both are checked again this often.
const CONFIRMED_FOR: Duration = Duration::from_secs(5);
/// Rights that were granted meanwhile take effect when a session is opened again.
const MAX_AGE: Duration = Duration::from_mins(10);
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Visit {
    pub(super) user: String,
    reader: Reader,
    open: Mutex<Option<Open>>,
}

struct Open {
    session: Arc<Session>,
    since: Instant,
    checked_at: Instant,
    /// Kept, so that the requests behind a failed check do not each wait for another.
    was_answered: bool,
}

pub(super) async fn promptly<T>(review: impl Future<Output = Result<T, ReadError>>) -> Result<T, Refusal> {
    Ok(timeout(PATIENCE, review).await.map_err(|_| Refusal::Unanswered)??)
}

impl Visit {
    pub(super) fn new(user: String, reader: Reader) -> Self {
        Self { user, reader, open: Mutex::default() }
    }

    pub(super) async fn session(&self, openings: &Semaphore) -> Result<Arc<Session>, Refusal> {
        let mut state = self.open.lock().await;
        state.take_if(|open| open.since.elapsed() > MAX_AGE);
        if let Some(open) = state.as_mut().filter(|open| open.checked_at.elapsed() > CONFIRMED_FOR) {
            let review = promptly(self.reader.may_list(&open.session.watched)).await;
            match review {
                Ok(true) | Err(Refusal::Unanswered) => {
                    (open.checked_at, open.was_answered) = (Instant::now(), review.is_ok())
                }
                // Opening it again finds what is left of the rights, or that the token is refused.
                _ => *state = None,
            }
        }
        if let Some(open) = state.as_ref() {
            return open.was_answered.then(|| open.session.clone()).ok_or(Refusal::Unanswered);
        }
        let _permit = openings.acquire().await;
        let (now, reader) = (Instant::now(), self.reader.clone());
        // It decodes all that the visitor may read, which must not hold up the threads that serve the others.
        let opened = spawn_blocking(move || Handle::current().block_on(Session::open(reader, None))).await;
        let session = Arc::new(opened.map_err(|_| Refusal::Unanswered)??);
        *state = Some(Open { session: session.clone(), since: now, checked_at: now, was_answered: true });
        Ok(session)
    }
}
