//! Ties a work queue to the stores that feed it and the function that makes one pass.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::Key;
use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::Instrument;

use crate::{
    ApiError, Context, Counters, Histograms, Metrics, Pace, Store, Watched, WorkQueue, metrics::latency_buckets,
    work_queue::Next,
};

/// When the key needs another pass even if nothing changes.
pub type Outcome = Result<Option<Timestamp>, ApiError>;

/// The time left, by the wall clock.
pub fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

/// One reconcile loop. It does nothing, and collects no keys, until this replica leads and its caches are current.
pub struct Controller {
    context: Context,
    name: String,
    queue: WorkQueue,
    subscriptions: Vec<Box<dyn FnOnce() + Send>>,
}

impl Controller {
    pub fn new(context: &Context, name: impl Into<String>, pace: Pace) -> Self {
        Self { context: context.clone(), name: name.into(), queue: WorkQueue::new(pace), subscriptions: Vec::new() }
    }

    pub fn queue(&self) -> WorkQueue {
        self.queue.clone()
    }

    /// Makes a pass for each object of `store` when it changes.
    pub fn of<K: Watched>(self, store: &Store<K>) -> Self {
        self.on(store, |queue, old, new| new.or(old).into_iter().for_each(|object| queue.add(object.meta().key())))
    }

    /// Makes passes for the keys that a changed object leads to, before and after its change.
    pub fn related<K: Watched, I: IntoIterator<Item = Key>>(
        self,
        store: &Store<K>,
        keys: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self {
        self.on(store, move |queue, old, new| {
            old.into_iter().chain(new).flat_map(&keys).for_each(|key| queue.add_for_child(key));
        })
    }

    /// Like [`Self::related`], but only when an object comes or goes, or when `part` of it changes.
    pub fn related_when<K: Watched, P: PartialEq, I: IntoIterator<Item = Key>>(
        self,
        store: &Store<K>,
        part: impl Fn(&K) -> P + Send + Sync + 'static,
        keys: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self {
        self.on(store, move |queue, old, new| {
            if old.map(&part) != new.map(&part) {
                old.into_iter().chain(new).flat_map(&keys).for_each(|key| queue.add_for_child(key));
            }
        })
    }

    fn on<K: Watched>(
        mut self,
        store: &Store<K>,
        handler: impl Fn(&WorkQueue, Option<&K>, Option<&K>) + Send + Sync + 'static,
    ) -> Self {
        let (store, queue) = (store.clone(), self.queue());
        self.subscriptions.push(Box::new(move || store.on_change(move |old, new| handler(&queue, old, new))));
        self
    }

    /// Starts the loop. A pass that fails or panics is retried with backoff, and no other key notices.
    pub fn run<S, F>(self, state: Arc<S>, pass: impl Fn(Arc<S>, Key) -> F + Send + Sync + 'static)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let Self { context, name, queue, subscriptions } = self;
        let labels = Arc::new((context.controller(), name.clone()));
        context.passes.queues.lock().push((labels.clone(), queue.clone()));
        context.tasks.clone().spawn_draining(name, async move {
            tokio::select! {
                () = context.leading() => subscriptions.into_iter().for_each(|subscribe| subscribe()),
                () = context.tasks.stopping() => return,
            }
            let pass = Arc::new(pass);
            let measured = |key: Key| {
                let span = tracing::info_span!("pass", r#loop = labels.1, %key);
                // Called within the future, so that a panic before its first await is caught too.
                let (pass, state) = (pass.clone(), state.clone());
                context.passes.clone().measure(labels.clone(), async move { pass(state, key).await }).instrument(span)
            };
            queue.work(context.tasks.stopping(), measured).await;
        });
    }
}

/// A controller's name, and that of one of its loops.
type LoopName = Arc<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct PassMetrics {
    passes: Counters,
    errors: Counters,
    durations: Histograms,
    queues: Arc<Mutex<Vec<(LoopName, WorkQueue)>>>,
}

fn labels(name: &LoopName) -> [(&'static str, &str); 2] {
    [("controller", name.0), ("loop", &name.1)]
}

impl PassMetrics {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let this = Self {
            passes: metrics.counters("berth_passes", "Passes that a controller has made."),
            errors: metrics.counters("berth_pass_errors", "Passes that failed and will be made again."),
            durations: metrics.histograms("berth_pass_duration_seconds", "How long passes took.", latency_buckets()),
            queues: Arc::default(),
        };
        let queues = this.queues.clone();
        metrics.gauges(move |gauges| {
            for (name, queue) in queues.lock().iter() {
                gauges.count(("berth_work_queue_depth", "Keys that wait for a pass."), &labels(name), queue.depth());
            }
        });
        this
    }

    async fn measure(self, name: LoopName, pass: impl Future<Output = Outcome>) -> Next {
        let began = Instant::now();
        let outcome = AssertUnwindSafe(pass).catch_unwind().await;
        let [controller, r#loop] = labels(&name);
        self.passes.inc(&[controller, r#loop]);
        self.durations.observe(&[controller, r#loop], began.elapsed().as_secs_f64());
        let category = match outcome {
            Ok(Ok(None)) => return Next::Rest,
            Ok(Ok(Some(at))) => return Next::After(until(at)),
            Ok(Err(error)) if error.is_stale() => {
                tracing::debug!(%error, "the object changed meanwhile");
                error.category()
            }
            Ok(Err(error)) => {
                tracing::warn!(%error, "the pass failed");
                error.category()
            }
            Err(_) => {
                tracing::error!("the pass panicked");
                "panic"
            }
        };
        self.errors.inc(&[controller, r#loop, ("error", category)]);
        Next::Retry
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::{Api, Role, WriteLimits};

    #[tokio::test(start_paused = true)]
    async fn a_panic_fails_its_own_key_alone_and_is_counted() {
        let api = Api::new(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let context = Context::new(api, "", "", Role::Standalone, WriteLimits { per_second: 1, burst: 1 });
        let controller = Controller::new(&context.for_controller("queue"), "job", Pace::workers(1));
        let (queue, (tell, mut passed)) = (controller.queue(), mpsc::unbounded_channel());
        controller.run(Arc::new(Mutex::new(vec!["early", "late"])), move |bombs, key: Key| {
            let (bomb, tell) = (bombs.lock().pop_if(|_| key.name() == "bad"), tell.clone());
            assert_ne!(bomb, Some("early"));
            async move {
                assert_ne!(bomb, Some("late"));
                tell.send(key.name().to_owned()).unwrap();
                Ok(None)
            }
        });
        context.lead(false).await;
        ["bad", "good"].into_iter().for_each(|name| queue.add(Key::cluster(name)));

        assert_eq!([passed.recv().await.unwrap(), passed.recv().await.unwrap()], ["good", "bad"]);
        let counted = r#"berth_pass_errors_total{controller="queue",loop="job",error="panic"} 2"#;
        assert!(context.metrics.render().unwrap().contains(counted));
        assert_eq!(context.tasks.failed(), None);
    }
}
