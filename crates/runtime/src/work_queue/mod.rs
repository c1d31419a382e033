//! The work queue: the keys that need a reconcile. A key waits once however often it is added, and has one reconcile at a time.

mod limiter;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use berth_api::Key;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep_until},
};

pub use self::limiter::{Backoff, TokenBucket};

/// How fast a queue is worked.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub workers: usize,
    /// Delays the retry of one key.
    pub backoff: Backoff,
    /// Spaces out the retries of all keys together. A retry waits for the longer of the two.
    pub bucket: TokenBucket,
    pub sub_queue: SubQueue,
}

impl RateLimit {
    pub fn workers(workers: usize) -> Self {
        let backoff = Backoff { base: Duration::from_millis(10), max: Duration::from_secs(30) };
        Self { workers, backoff, bucket: TokenBucket::new(200, 1000), sub_queue: SubQueue::Simple }
    }
}

/// What becomes of keys that are added because of a child's change.
#[derive(Clone, Copy, Debug)]
pub enum SubQueue {
    /// They join the queue at once.
    Simple,
    /// They gather, and at most `size` of them join the queue each `interval`. The first after a quiet time goes at once.
    Batch { interval: Duration, size: usize },
}

#[derive(Clone)]
pub struct WorkQueue(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    rate_limit: RateLimit,
    ready: Unique,
    /// Keys in a reconcile, and whether each was added again meanwhile.
    running: HashMap<Key, bool>,
    failures: HashMap<Key, u32>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
    batch: Unique,
    next_batch: Instant,
}

/// First in, first out, without repeats.
#[derive(Default)]
struct Unique {
    order: VecDeque<Key>,
    members: HashSet<Key>,
}

impl Unique {
    fn push(&mut self, key: Key) {
        if self.members.insert(key.clone()) {
            self.order.push_back(key);
        }
    }

    fn pop(&mut self) -> Option<Key> {
        self.order.pop_front().inspect(|key| {
            self.members.remove(key);
        })
    }
}

/// How a reconcile ended, as far as the queue cares.
pub(crate) enum Requeue {
    No,
    After(Duration),
    WithBackoff,
}

impl WorkQueue {
    pub fn new(rate_limit: RateLimit) -> Self {
        let state = State {
            rate_limit,
            ready: Unique::default(),
            running: HashMap::new(),
            failures: HashMap::new(),
            timers: BTreeSet::new(),
            timer_of: HashMap::new(),
            batch: Unique::default(),
            next_batch: Instant::now(),
        };
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new() }))
    }

    pub fn add(&self, key: Key) {
        self.change(|state| state.add(key));
    }

    /// Adds the key later. Of two such times the earlier counts, and a reconcile that starts sooner cancels it.
    pub fn add_after(&self, key: Key, delay: Duration) {
        self.change(|state| state.add_after(key, delay));
    }

    /// Adds the key through the sub-queue.
    pub fn add_for_child(&self, key: Key) {
        self.change(|state| match state.rate_limit.sub_queue {
            SubQueue::Simple => state.add(key),
            SubQueue::Batch { .. } => state.batch.push(key),
        });
    }

    pub(crate) fn depth(&self) -> usize {
        self.0.state.lock().ready.order.len()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.state.lock());
        self.0.changed.notify_one();
    }

    /// Runs reconciles until `stop`, then lets those under way finish. `reconcile` must not panic.
    pub(crate) async fn work<F>(&self, stop: impl Future<Output = ()>, reconcile: impl Fn(Key) -> F)
    where
        F: Future<Output = Requeue> + Send + 'static,
    {
        let workers = self.0.state.lock().rate_limit.workers;
        let mut reconciles = JoinSet::new();
        let mut stop = std::pin::pin!(stop);
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = reconciles.join_next() => {}
                key = self.next(), if reconciles.len() < workers => {
                    let (queue, reconcile) = (self.clone(), reconcile(key.clone()));
                    reconciles.spawn(async move {
                        let next = reconcile.await;
                        queue.change(|state| state.finish(key, &next));
                    });
                }
            }
        }
        while reconciles.join_next().await.is_some() {}
    }

    async fn next(&self) -> Key {
        loop {
            let due = match self.0.state.lock().start(Instant::now()) {
                Ok(key) => return key,
                Err(due) => due,
            };
            tokio::select! {
                () = self.0.changed.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }
}

impl State {
    fn add(&mut self, key: Key) {
        match self.running.get_mut(&key) {
            Some(again) => *again = true,
            None => self.ready.push(key),
        }
    }

    fn add_after(&mut self, key: Key, delay: Duration) {
        // A tenant can name a time that an `Instant` cannot hold. Waking early costs only a reconcile.
        let due = Instant::now() + delay.min(Duration::from_hours(24 * 365));
        if self.timer_of.get(&key).is_none_or(|&earlier| due < earlier) {
            self.cancel_timer(&key);
            self.timer_of.insert(key.clone(), due);
            self.timers.insert((due, key));
        }
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some(due) = self.timer_of.remove(key) {
            self.timers.remove(&(due, key.clone()));
        }
    }

    /// Takes the next key for a reconcile, or says when there will be one.
    fn start(&mut self, now: Instant) -> Result<Key, Option<Instant>> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.cancel_timer(&key);
            self.add(key);
        }
        if let SubQueue::Batch { interval, size } = self.rate_limit.sub_queue
            && self.next_batch <= now
            && !self.batch.order.is_empty()
        {
            self.next_batch = now + interval;
            let batch: Vec<_> = std::iter::from_fn(|| self.batch.pop()).take(size).collect();
            for key in batch {
                self.add(key);
            }
        }

        let Some(key) = self.ready.pop() else {
            let batch = (!self.batch.order.is_empty()).then_some(self.next_batch);
            return Err(self.timers.first().map(|(due, _)| *due).into_iter().chain(batch).min());
        };
        self.cancel_timer(&key);
        self.running.insert(key.clone(), false);
        Ok(key)
    }

    fn finish(&mut self, key: Key, next: &Requeue) {
        let failures = self.failures.remove(&key).unwrap_or(0).saturating_add(1);
        match next {
            Requeue::No => {}
            Requeue::After(delay) => self.add_after(key.clone(), *delay),
            Requeue::WithBackoff => {
                self.failures.insert(key.clone(), failures);
                let delay = self.rate_limit.backoff.delay(failures).max(self.rate_limit.bucket.take(Instant::now()));
                self.add_after(key.clone(), delay);
            }
        }
        if self.running.remove(&key) == Some(true) {
            self.ready.push(key);
        }
    }
}
