//! One worker's connection. Any watch that fails ends it, and the next begins with fresh lists, so nothing is ever decided
//! on what a worker looked like before an outage.

use std::{convert::Infallible, sync::Arc, time::Duration};

use berth_api::{
    Key, kinds,
    kueue::{ClusterSource, Workload, names::label},
};
use berth_runtime::{Api, ApiError, Backoff, Controller, Informer, RateLimit, Source, Watched, WorkQueue};
use futures::future::{try_join, try_join_all};
use tokio::{sync::watch, time::sleep};

use crate::{
    credentials::{self, Latest},
    job::{JobObject, key_of_copy, key_of_object},
    kubeconfig::{self, Access},
    state::{Link, MultiKueue, job_of},
    worker::{Manager, Received, Worker},
};

const RECONNECT: Backoff = Backoff { base: Duration::from_millis(500), max: Duration::from_secs(10) };
/// How often it asks again for a kind that the worker lacks, or does not let it watch.
const ASK_AGAIN: Duration = Duration::from_secs(60);

pub(crate) struct Connection {
    pub(crate) this: Arc<MultiKueue>,
    pub(crate) name: String,
    /// The queues of the loops over jobs and over clusters.
    pub(crate) jobs: WorkQueue,
    pub(crate) clusters: WorkQueue,
}

impl Connection {
    /// Never returns.
    pub(crate) async fn keep(self, source: ClusterSource) {
        let Some(location) = source.kube_config else {
            self.fail("MultiKueueClusterProfileFeatureDisabled", "Berth reaches a worker only by a kubeConfig".into());
            return std::future::pending().await;
        };
        let (this, (sender, mut latest)) = (&self.this, watch::channel(None));
        let connect = async {
            loop {
                let kubeconfig = latest.borrow_and_update().clone();
                tokio::select! {
                    () = self.connect(kubeconfig) => drop(latest.changed().await),
                    _ = latest.changed() => {}
                }
                if self.is_connected() {
                    self.set(Link::Connecting);
                }
            }
        };
        tokio::select! {
            never = credentials::follow(&this.context, &location, &this.config.kubeconfig_directory, sender) => match never {},
            () = connect => {}
        }
    }

    /// Returns if the kubeconfig is of no use.
    async fn connect(&self, kubeconfig: Latest) {
        let Access { config, secrets } = match kubeconfig.map(|found| found.map(|bytes| kubeconfig::read(&bytes))) {
            None => return,
            Some(Err(cause)) => return self.fail("BadKubeConfig", format!("The kubeconfig is missing: {cause}")),
            Some(Ok(Err(cause))) => {
                return self.fail("InsecureKubeConfig", format!("The kubeconfig is refused: {cause}"));
            }
            Some(Ok(Ok(access))) => access,
        };
        // The library's error could repeat a part of it.
        let Ok(api) = Api::new(config).map(|api| api.redacting(secrets)) else {
            return self
                .fail("BadRestConfig", "The kubeconfig's certificates, key, token or TLS name are not valid".into());
        };
        let mut failures = 0;
        loop {
            let Err(error) = self.serve(&api).await;
            failures = if self.is_connected() { 1 } else { failures + 1 };
            self.fail("ClientConnectionFailed", error.to_string());
            sleep(RECONNECT.delay(failures)).await;
        }
    }

    async fn serve(&self, api: &Api) -> Result<Infallible, ApiError> {
        let (this, selector) = (&self.this, format!("{}={}", label::MULTIKUEUE_ORIGIN, self.this.config.origin));
        let source = |kind| Source::from(kind).labelled(&selector);
        let workloads = Informer::<Workload>::new(api.clone(), source(kinds::WORKLOAD));
        workloads.list().await?;
        let informers: Vec<_> = this
            .originals
            .iter()
            .map(|it| Informer::<JobObject>::new(api.clone(), source(it.kind.kind.clone())))
            .collect();
        let kinds: Vec<_> = informers.iter().map(|informer| Received::new(informer.store())).collect();
        try_join_all(informers.iter().zip(&kinds).map(|(informer, received)| received.list(informer))).await?;

        let controller = Controller::new(&this.context, "multikueue-worker", RateLimit::workers(8));
        let manager = Manager {
            context: this.context.clone(),
            origin: this.config.origin.clone(),
            clusters: this.declared.clusters.clone(),
            jobs: self.jobs.clone(),
            dispatched: this.dispatched.clone(),
        };
        let worker = Arc::new(Worker::new(&self.name, manager, api, controller.queue(), workloads.store(), kinds));
        self.wake_jobs(&worker);
        self.set(Link::Connected(worker.clone()));
        tracing::info!(cluster = self.name, "connected to a worker cluster");
        let objects = informers.into_iter().zip(&worker.kinds).map(async |(informer, received)| {
            while received.unwatched().is_some() {
                sleep(ASK_AGAIN).await;
                received.list(&informer).await?;
            }
            follow(informer).await
        });
        let reconcile =
            |state: Arc<(Arc<MultiKueue>, Arc<Worker>)>, key| async move { state.1.reconcile(&state.0.job(key)).await };
        tokio::select! {
            watched = try_join(follow(workloads), try_join_all(objects)) => watched.map(|(never, _)| never),
            // The process is stopping.
            () = controller.work(Arc::new((this.clone(), worker.clone())), reconcile) => std::future::pending().await,
        }
    }

    /// The loop over jobs passes each key on to the workers' own.
    fn wake_jobs(&self, worker: &Worker) {
        let (jobs, originals) = (self.jobs.clone(), self.this.declared.workloads.clone());
        worker.workloads.on_change(move |old, new| {
            for copy in old.into_iter().chain(new) {
                jobs.add(key_of_copy(copy));
                // It may be left from another job, and have the name that this one needs.
                if let Some(job) =
                    originals.get(&copy.metadata.key()).filter(|_| new.is_none()).and_then(|it| job_of(&it))
                {
                    jobs.add(job);
                }
            }
        });
        for Received { store, .. } in &worker.kinds {
            let (jobs, kind) = (self.jobs.clone(), store.kind().clone());
            store.on_change(move |old, new| {
                old.into_iter().chain(new).for_each(|it| jobs.add(key_of_object(&kind, &it.metadata)))
            });
        }
    }

    fn is_connected(&self) -> bool {
        matches!(self.this.links.read().get(&self.name), Some(Link::Connected(_)))
    }

    fn fail(&self, reason: &'static str, message: String) {
        if !matches!(self.this.links.read().get(&self.name), Some(Link::Failed(_, known)) if *known == message) {
            tracing::warn!(cluster = self.name, reason, "no connection to a worker cluster: {message}");
            self.set(Link::Failed(reason, message));
        }
    }

    fn set(&self, link: Link) {
        let copies = if let Link::Connected(worker) = &link { worker.jobs() } else { Vec::new() };
        if let Some(known) = self.this.links.write().get_mut(&self.name) {
            *known = link;
        }
        self.clusters.add(Key::cluster(&self.name));
        self.this.jobs_under_way().into_iter().chain(copies).for_each(|job| self.jobs.add(job));
    }
}

async fn follow<K: Watched>(informer: Informer<K>) -> Result<Infallible, ApiError> {
    let mut failure = informer.failure();
    let failed = async {
        loop {
            if let Some(error) = failure.wait_for(Option::is_some).await.ok().and_then(|error| error.clone()) {
                return error;
            }
        }
    };
    tokio::select! {
        error = failed => Err(error),
        () = informer.run() => std::future::pending().await,
    }
}
