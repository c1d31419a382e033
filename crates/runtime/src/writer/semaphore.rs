//! Bounds the writes in flight, and gives each free permit to the most urgent that waits.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Starts or stops work, or hands quota over.
    Urgent,
    /// Tells people what is going on.
    Routine,
    /// May be dropped altogether.
    Event,
}

#[derive(Clone)]
pub(super) struct Semaphore(Arc<Mutex<State>>);

struct State {
    free: usize,
    arrivals: u64,
    waiting: BTreeMap<(Priority, u64), oneshot::Sender<Permit>>,
}

/// The right to have one write in flight, given up on drop.
pub(super) struct Permit(Option<Semaphore>);

impl Semaphore {
    pub(super) fn new(permits: usize) -> Self {
        Self(Arc::new(Mutex::new(State { free: permits, arrivals: 0, waiting: BTreeMap::new() })))
    }

    pub(super) async fn acquire(&self, priority: Priority) -> Permit {
        let turn = {
            let mut state = self.0.lock();
            if state.free > 0 {
                state.free -= 1;
                return Permit(Some(self.clone()));
            }
            let (sender, turn) = oneshot::channel();
            state.arrivals += 1;
            let arrival = state.arrivals;
            state.waiting.insert((priority, arrival), sender);
            turn
        };
        turn.await.unwrap_or(Permit(None))
    }

    pub(super) fn waiting(&self) -> usize {
        self.0.lock().waiting.len()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(semaphore) = self.0.take() else { return };
        let mut state = semaphore.0.lock();
        while let Some((_, waiter)) = state.waiting.pop_first() {
            match waiter.send(Self(Some(semaphore.clone()))) {
                Ok(()) => return,
                // That waiter gave up. Its permit is emptied, or dropping it would take the lock again.
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
        state.free += 1;
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn permits_go_by_priority_then_by_arrival_and_none_is_lost() {
        let (semaphore, order) = (Semaphore::new(1), Mutex::new(Vec::new()));
        let first = semaphore.acquire(Priority::Event).await;
        assert!(
            semaphore.acquire(Priority::Urgent).now_or_never().is_none(),
            "the semaphore is full, and this waiter gives up"
        );
        let write = async |(name, priority)| {
            let _permit = semaphore.acquire(priority).await;
            order.lock().push(name);
        };
        let writes = [
            ("event", Priority::Event),
            ("a", Priority::Routine),
            ("admit", Priority::Urgent),
            ("b", Priority::Routine),
        ];
        tokio::join!(biased; join_all(writes.map(write)), async { drop(first) });
        assert_eq!(*order.lock(), ["admit", "a", "b", "event"]);
        assert_eq!(semaphore.0.lock().free, 1);
    }
}
