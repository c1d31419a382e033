//! Ties a work queue to the stores that feed it and the function that reconciles one key.

use std::sync::Arc;

use berth_api::{Key, Kind};
use futures::future::BoxFuture;
use tracing::Instrument;

use crate::{Context, Outcome, RateLimit, Store, Watched, WorkQueue, reconcile::LoopName};

/// One reconcile loop. It does nothing, and collects no keys, until this replica leads and its caches are current.
pub struct Controller {
    context: Context,
    name: String,
    queue: WorkQueue,
    subscriptions: Vec<Box<dyn FnOnce() + Send>>,
}

impl Controller {
    pub fn new(context: &Context, name: impl Into<String>, rate_limit: RateLimit) -> Self {
        Self {
            context: context.clone(),
            name: name.into(),
            queue: WorkQueue::new(rate_limit),
            subscriptions: Vec::new(),
        }
    }

    pub fn queue(&self) -> WorkQueue {
        self.queue.clone()
    }

    /// Reconciles each object of `store` when it changes.
    pub fn of<K: Watched>(self, store: &Store<K>) -> Self {
        self.on(store, |queue, old, new| {
            if let Some(object) = new.or(old) {
                queue.add(object.meta().key());
            }
        })
    }

    /// Reconciles the controlling owner of each object that changes, if that owner is of this kind.
    pub fn owns<K: Watched>(self, store: &Store<K>, owner: Kind) -> Self {
        self.related(store, move |object| object.meta().controller_key(&owner))
    }

    /// Reconciles the keys that a changed object leads to, before and after its change.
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

    /// Starts the loop. A reconcile that fails or panics is retried with backoff, and no other key notices.
    pub fn run<S, F>(self, state: Arc<S>, reconcile: impl Fn(Arc<S>, Key) -> F + Send + Sync + 'static)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.start(erase(state, reconcile));
    }

    fn start(self, reconcile: Reconcile) {
        let Self { context, name, queue, subscriptions } = self;
        let labels = Arc::new((context.controller(), name.clone()));
        context.reconciles.add_queue(labels.clone(), queue.clone());
        context.tasks.clone().spawn_draining(name, async move {
            tokio::select! {
                () = context.leading() => subscriptions.into_iter().for_each(|subscribe| subscribe()),
                () = context.tasks.stopping() => return,
            }
            work(&context, labels, &queue, reconcile).await;
        });
    }

    /// Like [`Self::run`], for a loop that comes and goes: it runs until the future is dropped, or the process stops.
    /// A store never forgets a handler, so such a loop is fed only through its [`Self::queue`].
    pub async fn work<S, F>(self, state: Arc<S>, reconcile: impl Fn(Arc<S>, Key) -> F + Send + Sync + 'static)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let labels = Arc::new((self.context.controller(), self.name));
        work(&self.context, labels, &self.queue, erase(state, reconcile)).await;
    }
}

/// With no type of its own, so that all loops share their code.
type Reconcile = Arc<dyn Fn(Key) -> BoxFuture<'static, Outcome> + Send + Sync>;

fn erase<S, F>(state: Arc<S>, reconcile: impl Fn(Arc<S>, Key) -> F + Send + Sync + 'static) -> Reconcile
where
    S: Send + Sync + 'static,
    F: Future<Output = Outcome> + Send + 'static,
{
    Arc::new(move |key| Box::pin(reconcile(state.clone(), key)))
}

async fn work(context: &Context, labels: LoopName, queue: &WorkQueue, reconcile: Reconcile) {
    let measured = |key: Key| {
        let span = tracing::info_span!("reconcile", r#loop = labels.1, %key);
        // Called within the future, so that a panic before its first await is caught too.
        let reconcile = reconcile.clone();
        context.reconciles.clone().measure(labels.clone(), async move { reconcile(key).await }).instrument(span)
    };
    queue.work(context.tasks.stopping(), measured).await;
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::sync::mpsc;

    use super::*;
    use crate::{Api, Role, WriteLimits};

    #[tokio::test(start_paused = true)]
    async fn a_panic_fails_its_own_key_alone_and_is_counted() {
        let api = Api::new(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let context = Context::new(api, "", "", Role::Standalone, WriteLimits { per_second: 1, burst: 1 });
        let controller = Controller::new(&context.for_controller("queue"), "job", RateLimit::workers(1));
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
        assert!(context.tasks.failed().is_none());
    }
}
