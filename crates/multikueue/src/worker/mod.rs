//! A connected worker: the caches of its copies, and the loop that writes to it.

pub(crate) mod plan;

use std::collections::HashMap;

use berth_api::{
    Key, Meta,
    kueue::{MultiKueueCluster, Workload},
};
use berth_runtime::{
    Api, ApiError, Change, Context, Counters, Indexer, Informer, Outcome, Priority, Store, WorkQueue, Writer, write_all,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use self::plan::{Plan, Step, plan};
use crate::{
    copy::{Route, WORKER},
    job::{Copies, EVENT_REASON, Failure, Job, JobObject, Task, has_kind, key_of_copy, key_of_object},
};

/// The copies of one kind.
pub(crate) struct Received {
    pub(crate) store: Store<JobObject>,
    by_job: Indexer<JobObject>,
    /// Why the worker does not list them. It then gets no job of this kind, and all others as usual.
    unwatched: Mutex<Option<ApiError>>,
}

impl Received {
    pub(crate) fn new(store: Store<JobObject>) -> Self {
        let kind = store.kind().clone();
        let by_job = store.index("job", move |copy: &JobObject| [key_of_object(&kind, &copy.metadata)]);
        Self { store, by_job, unwatched: Mutex::default() }
    }

    pub(crate) async fn list(&self, informer: &Informer<JobObject>) -> Result<(), ApiError> {
        *self.unwatched.lock() = match informer.list().await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Some(error),
            listed => listed.map(|()| None)?,
        };
        Ok(())
    }

    pub(crate) fn unwatched(&self) -> Option<ApiError> {
        self.unwatched.lock().clone()
    }
}

/// What each worker needs of the manager.
#[derive(Clone)]
pub(crate) struct Manager {
    pub(crate) context: Context,
    pub(crate) origin: String,
    pub(crate) clusters: Store<MultiKueueCluster>,
    /// The queue of the loop that decides.
    pub(crate) jobs: WorkQueue,
    pub(crate) dispatched: Counters,
}

pub(crate) struct Worker {
    pub(crate) name: String,
    pub(crate) connected_at: Timestamp,
    pub(crate) queue: WorkQueue,
    pub(crate) workloads: Store<Workload>,
    pub(crate) kinds: Vec<Received>,
    by_job: Indexer<Workload>,
    failures: Mutex<HashMap<Key, Failure>>,
    refusals: Mutex<HashMap<Key, ApiError>>,
    manager: Manager,
    api: Api,
    writer: Writer,
}

impl Worker {
    pub(crate) fn new(
        name: &str,
        manager: Manager,
        api: &Api,
        queue: WorkQueue,
        workloads: Store<Workload>,
        kinds: Vec<Received>,
    ) -> Self {
        workloads.pack_unless(Workload::holds_quota);
        Self {
            name: name.to_owned(),
            connected_at: Timestamp::now(),
            by_job: workloads.index("job", |copy| [key_of_copy(copy)]),
            failures: Mutex::default(),
            refusals: Mutex::default(),
            writer: manager.context.writer.to_cluster(api.clone()),
            api: api.clone(),
            manager,
            queue,
            workloads,
            kinds,
        }
    }

    /// One that was sent to the same cluster under another name is left to the worker of that name.
    fn is_own(&self, copy: &Meta) -> bool {
        copy.annotation(WORKER).is_none_or(|name| name == self.name || self.manager.clusters.named(name).is_none())
    }

    /// An operator may pass a copy's labels on to what it makes, such as the cluster of a RayJob.
    fn is_own_object(&self, copy: &Meta) -> bool {
        self.is_own(copy) && copy.owner_references.is_empty()
    }

    fn received(&self, job: &Key) -> Option<&Received> {
        self.kinds.iter().find(|received| has_kind(job, received.store.kind()))
    }

    pub(crate) fn copies(&self, job: &Key) -> Copies {
        let (received, mut workloads) = (self.received(job), self.by_job.get(job));
        let mut objects = received.map(|received| received.by_job.get(job)).unwrap_or_default();
        workloads.retain(|copy| self.is_own(&copy.metadata));
        objects.retain(|copy| self.is_own_object(&copy.metadata));
        let unwatched = received.and_then(Received::unwatched).map(|error| Failure { error, at: Timestamp::now() });
        let failure = unwatched.or_else(|| self.failures.lock().get(job).cloned());
        Copies { workloads, objects, failure, refusal: self.refusals.lock().get(job).cloned() }
    }

    /// Those of which it has copies that are not yet being deleted.
    pub(crate) fn jobs(&self) -> Vec<Key> {
        let objects = self.kinds.iter().flat_map(|Received { store, .. }| {
            store
                .each()
                .filter(|it| self.is_own_object(&it.metadata) && !it.metadata.is_deleting())
                .map(|it| key_of_object(store.kind(), &it.metadata))
        });
        self.workloads
            .each()
            .filter(|it| self.is_own(&it.metadata) && !it.metadata.is_deleting())
            .map(|it| key_of_copy(&it))
            .chain(objects)
            .collect()
    }

    /// Not those that it may not delete, since any tenant of the worker can give a job the manager's label.
    pub(crate) fn has_copies_to_delete(&self) -> bool {
        let jobs = self.jobs();
        let refusals = self.refusals.lock();
        jobs.iter().any(|job| !refusals.contains_key(job))
    }

    pub(crate) async fn reconcile(&self, job: &Job<'_>) -> Outcome {
        if job.workloads.iter().all(|it| Task::of(it, &self.name) == Task::Nothing) {
            self.failures.lock().remove(&job.key);
        }
        let copies = self.copies(&job.key);
        let Plan { steps, wake } = plan(job, &copies, self.route(), Timestamp::now());
        let (creations, others): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|step| matches!(step, Step::Offer { .. } | Step::CreateObject(..)));
        let written = write_all(others.into_iter().map(|step| self.take(&job.key, step))).await;
        self.note_refusal(&job.key, written.clone().err().filter(ApiError::is_permanent));
        if !creations.is_empty() {
            let created = write_all(creations.into_iter().map(|step| self.take(&job.key, step))).await;
            self.note(&job.key, created);
        }
        written.map(|()| wake)
    }

    /// The loop that decides passes the job back, and the next plan says when to try again.
    fn note(&self, job: &Key, created: Result<(), ApiError>) {
        let mut failures = self.failures.lock();
        let is_news = match created {
            Ok(()) => failures.remove(job).is_some(),
            Err(error) => {
                failures.insert(job.clone(), Failure { error, at: Timestamp::now() });
                true
            }
        };
        if is_news {
            self.manager.jobs.add(job.clone());
        }
    }

    fn note_refusal(&self, job: &Key, refusal: Option<ApiError>) {
        let mut refusals = self.refusals.lock();
        if refusals.remove(job) != refusal {
            self.manager.jobs.add(job.clone());
        }
        refusals.extend(refusal.map(|refusal| (job.clone(), refusal)));
    }

    fn route(&self) -> Route<'_> {
        Route { origin: &self.manager.origin, worker: &self.name }
    }

    async fn take(&self, job: &Key, step: Step<'_>) -> Result<(), ApiError> {
        match step {
            Step::Offer { original, objects } => self.offer(job, original, objects).await,
            Step::EditWorkload(change) => self.write_workload(change).await,
            Step::DeleteWorkload(copy) => self.write_workload(Change::delete(copy)).await,
            Step::CreateObject(key, copy) => self.write_object(job, Change::create_reviewed(key, copy)).await,
            Step::DeleteObject(copy) => self.write_object(job, Change::delete(copy)).await,
            Step::EditObject(original, change) => self.write_object(job, change).await.inspect_err(|error| {
                if let Some(received) = self.received(job) {
                    self.manager.context.recorder.record_refusal(received.store.kind(), original, EVENT_REASON, error);
                }
            }),
        }
    }

    async fn offer(&self, job: &Key, original: &Workload, objects: Vec<Value>) -> Result<(), ApiError> {
        let key = original.metadata.key();
        // The copy of an earlier Workload of this name is about to go.
        let is_left = self.workloads.get(&key).is_some_and(|copy| self.is_own(&copy.metadata));
        let Some(kind) = self.received(job).map(|received| received.store.kind()).filter(|_| !is_left) else {
            return Ok(());
        };
        let url = format!("{}?dryRun=All", kind.collection_path(key.namespace()));
        let try_out = async |mut object: Value| {
            (object["apiVersion"], object["kind"]) = (kind.api_version.as_ref().into(), kind.name.as_ref().into());
            self.api.ask(&url, &object).await.map(drop)
        };
        write_all(objects.into_iter().map(try_out)).await?;
        self.write_workload(Change::create_reviewed(key, self.route().workload(original))).await?;
        let queue = original.reservation().map_or("", |admission| &admission.cluster_queue);
        self.manager.dispatched.inc(&[("cluster_queue", queue), ("cluster", &self.name)]);
        Ok(())
    }

    async fn write_workload(&self, change: Change) -> Result<(), ApiError> {
        self.writer.send(&self.workloads, change, Priority::Urgent).await.map(drop)
    }

    async fn write_object(&self, job: &Key, change: Change) -> Result<(), ApiError> {
        let Some(received) = self.received(job) else { return Ok(()) };
        self.writer.send(&received.store, change, Priority::Urgent).await.map(drop)
    }
}
