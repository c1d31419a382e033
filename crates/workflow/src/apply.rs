//! A round's writes of pods, operators' objects and Workloads.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use berth_api::{
    Key, Kind, Meta, Object, kinds,
    kueue::{PodSet, Workload, names::label},
    pod::Pod,
};
use berth_runtime::{ApiError, Backoff, Change, Priority, write_all};
use berth_workload::{Request, StartError, Step, User};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    controller::Workflows,
    error::ReconcileError,
    metadata::{STOP_REQUESTED, owner},
    operators,
    plan::{Body, Creation, Fetched, Job, NewJob, OperatorError, QuotaBackoff, Refusal, Rejection},
    resource_quota::QuotaExceeded,
};

const AT_ONCE: usize = 16;

const FULL_QUOTA: Backoff = Backoff { base: Duration::from_secs(2), max: Duration::from_secs(20) };
/// After a conflict. A watch event usually comes first, but not every conflict is with a change that we watch.
const CONFLICT_RETRY: Duration = Duration::from_secs(1);

enum Created {
    Done,
    Refused(Refusal),
    QuotaFull(String),
}

impl Workflows {
    pub(crate) async fn create(
        &self,
        owner: &Meta,
        creations: Vec<Creation>,
        fetched: &mut Fetched,
    ) -> Result<(), ReconcileError> {
        let attempts = stream::iter(creations).map(|creation| async move {
            match creation {
                Creation::Workload { metadata, pod_sets } => {
                    (metadata.name.clone(), None, self.create_workload(owner, metadata, pod_sets).await)
                }
                Creation::Run { name, body, marker, folders, workload } => {
                    // Each waits for the disk, and together they wait once.
                    let (folders, marked) = tokio::join!(
                        self.storage.make_folders(&owner.namespace, &folders),
                        self.storage.write(&owner.namespace, &marker, Vec::new())
                    );
                    let created = match (folders.and(marked), body) {
                        (Ok(()), Body::Pod(pod)) => self.create_pod(owner, &name, pod, workload).await,
                        (Ok(()), Body::Job(job)) => self.create_job(owner, &name, job, workload).await,
                        (Err(error), _) => Err(error.into()),
                    };
                    (name, Some(marker), created)
                }
            }
        });
        // All are seen through, so that no write is left with an unknown outcome.
        let (outcomes, mut result, mut full) =
            (attempts.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await, Ok(()), None);
        for (name, marker, created) in outcomes {
            if let Some(marker) = marker {
                fetched.blobs.remove(&marker);
                match created {
                    Ok(Created::QuotaFull(_) | Created::Refused(Refusal::NotYetCached | Refusal::NoPlace)) | Err(_) => {
                        fetched.marked.insert(name.clone())
                    }
                    Ok(_) => fetched.marked.remove(&name),
                };
            }
            match created {
                Ok(Created::Done) => {}
                Ok(Created::Refused(refusal)) => {
                    if matches!(refusal, Refusal::NotYetCached | Refusal::NoPlace) {
                        self.queue.add_after(owner.key(), CONFLICT_RETRY);
                    }
                    fetched.refusals.insert(name, refusal);
                }
                Ok(Created::QuotaFull(quota)) => full = Some(quota),
                Err(error) => result = Err(error),
            }
        }
        let refusals = fetched.quota_backoff.take().map_or(0, |earlier| earlier.refusals).saturating_add(1);
        let until = Timestamp::now().checked_add(FULL_QUOTA.delay(refusals)).unwrap_or_default();
        fetched.quota_backoff = full.map(|quota| QuotaBackoff { until, refusals, quota });
        result
    }

    async fn create_workload(
        &self,
        owner: &Meta,
        metadata: Meta,
        pod_sets: Vec<PodSet>,
    ) -> Result<Created, ReconcileError> {
        let templates: Vec<_> = pod_sets.iter().map(|pod_set| pod_set.template.to_value()).collect();
        let request = self.workloads.own_request(&kinds::FLYTE_WORKFLOW, &metadata, pod_sets, "");
        // No webhook could see these, since a task may be made as the workflow runs.
        let (queue, user) = (Key::new(&owner.namespace, &request.spec.queue_name), User::recorded(owner));
        let classes = templates.iter().map(|template| template["spec"]["priorityClassName"].as_str());
        let classes = [metadata.label(label::PRIORITY_CLASS)].into_iter().chain(classes);
        let check = |class| self.workloads.policies.check_class(&queue, class, &user);
        if let Err(denied) = classes.flatten().try_for_each(check) {
            return Ok(Created::Refused(Refusal::Rejected(Rejection::Invalid, denied.to_string())));
        }
        let step = Request { metadata, ..request }.create();
        if let Step::Blocked(event) = step {
            return Ok(Created::Refused(Refusal::Rejected(Rejection::Invalid, event.note)));
        }
        match self.workloads.apply(&step).await {
            Ok(()) => Ok(Created::Done),
            Err(error) if error.code() == Some(409) => Ok(Created::Refused(Refusal::NotYetCached)),
            Err(error) if error.code() == Some(404) => {
                let message = "the workflow names a queue, and the cluster has no queues".to_owned();
                Ok(Created::Refused(Refusal::Rejected(Rejection::Invalid, message)))
            }
            Err(error) => refusal(error),
        }
    }

    async fn create_pod(
        &self,
        owner: &Meta,
        name: &str,
        mut body: Value,
        workload: Option<String>,
    ) -> Result<Created, ReconcileError> {
        let key = Key::new(&owner.namespace, name);
        let workload = workload.map(|workload| self.admitted(&key, &workload)).transpose()?;
        let start = |workload| {
            self.workloads.start_pod(&mut body, workload, &PodSet::default_name(), &mut self.workloads.pins(workload))
        };
        match workload.as_deref().map_or(Ok(()), start) {
            Ok(()) => {}
            Err(StartError::Inject(cause)) => {
                return Ok(Created::Refused(Refusal::Rejected(Rejection::Invalid, cause.to_string())));
            }
            Err(StartError::NoPlace | StartError::NodeUnavailable(_)) => return Ok(Created::Refused(Refusal::NoPlace)),
        }
        match self.workloads.create_pod(key.clone(), body, workload.is_some()).await {
            Ok(()) => Ok(Created::Done),
            Err(error) if error.code() == Some(409) => self.conflict(owner, &kinds::POD, &key, error).await,
            Err(error) => refusal(error),
        }
    }

    async fn create_job(
        &self,
        owner: &Meta,
        name: &str,
        job: NewJob,
        workload: Option<String>,
    ) -> Result<Created, ReconcileError> {
        let (key, plugin) = (Key::new(&owner.namespace, name), job.plugin);
        let workload = workload.map(|workload| self.admitted(&key, &workload)).transpose()?;
        let invalid = |cause: String| Ok(Created::Refused(Refusal::Rejected(Rejection::Invalid, cause)));
        let change = match operators::creation(key.clone(), job, workload.as_deref(), &self.workloads) {
            Ok(change) => change,
            Err(cause) => return invalid(cause.to_string()),
        };
        match self.operators.write(plugin, change, Priority::Routine).await {
            Ok(()) => Ok(Created::Done),
            Err(error) if error.code() == Some(404) => {
                invalid(OperatorError::NotInstalled(plugin.task_type.to_owned()).to_string())
            }
            Err(error) if error.code() == Some(409) => self.conflict(owner, &plugin.kind, &key, error).await,
            Err(error) => refusal(error),
        }
    }

    /// The Workload under which this is to be created.
    fn admitted(&self, run: &Key, workload: &str) -> Result<Arc<Workload>, ApiError> {
        let found = self.workloads.store.get(&Key::new(run.namespace(), workload)).filter(|it| it.is_admitted());
        let (request, message) = (format!("create {}", run.name()), "its Workload has changed".into());
        found.ok_or(ApiError::Refused { request, code: 409, message })
    }

    async fn conflict(&self, owner: &Meta, kind: &Kind, key: &Key, error: ApiError) -> Result<Created, ReconcileError> {
        // A ResourceQuota that is updated by many at once answers like this too, and then there is no such object.
        let found: Object = self.context.api.get(kind, key).await?.ok_or(error)?;
        let is_own = found.metadata.owner_references.iter().any(|it| it.uid == owner.uid);
        Ok(Created::Refused(if is_own { Refusal::NotYetCached } else { Refusal::NameTaken }))
    }

    /// Their pods go with them.
    pub(crate) async fn delete_jobs(&self, jobs: Vec<Arc<Job>>) -> Result<(), ApiError> {
        self.keep_logs(jobs.iter().flat_map(|job| &job.pods).cloned().collect()).await;
        write_all(jobs.into_iter().map(|job| async move {
            self.operators.write(job.plugin, Change::delete(&job.metadata), Priority::Urgent).await
        }))
        .await
    }

    /// Returns whether the cache changed. A deletion reaches it only by the watch.
    pub(crate) async fn apply_workload_steps(&self, steps: Vec<Step>) -> Result<bool, ApiError> {
        let has_changed = &AtomicBool::new(false);
        let write = |step: Step| async move {
            let written = self.workloads.apply(&step).await;
            has_changed.fetch_or(written.is_ok() && !matches!(step, Step::Discard(_)), Relaxed);
            written.or_else(|error| self.requeue_if_stale(step.target().and_then(owner), error))
        };
        write_all(steps.into_iter().map(write)).await?;
        Ok(has_changed.load(Relaxed))
    }

    pub(crate) async fn change_pods(&self, changes: Vec<Change>) -> Result<(), ApiError> {
        self.keep_logs_of_deleted(&changes).await;
        write_all(changes.into_iter().map(|change| async move {
            let workflow = self.workloads.pods.get(change.key()).and_then(|pod| owner(&pod.metadata));
            let sent = self.workloads.write_pod(change, Priority::Urgent).await;
            sent.or_else(|error| self.requeue_if_stale(workflow, error))
        }))
        .await
    }

    /// Has the kubelet stop what still runs in these pods. Unlike a deletion, that keeps their logs.
    pub(crate) async fn stop_sidecars(&self, pods: Vec<Arc<Pod>>) -> Result<(), ApiError> {
        write_all(pods.into_iter().map(|pod| async move {
            let (meta, annotations) = (&pod.metadata, json!({STOP_REQUESTED: Timestamp::now()}));
            let patch = json!({"metadata": {"annotations": annotations}, "spec": {"activeDeadlineSeconds": 1}});
            let sent = match self.workloads.write_pod(Change::merge(meta, patch), Priority::Urgent).await {
                // A policy may forbid the deadline, and the quota must still go back.
                Err(error) if error.is_permanent() => {
                    self.workloads.write_pod(Change::delete(meta), Priority::Urgent).await
                }
                sent => sent,
            };
            sent.or_else(|error| self.requeue_if_stale(owner(meta), error))
        }))
        .await
    }

    fn requeue_if_stale(&self, workflow: Option<Key>, error: ApiError) -> Result<(), ApiError> {
        if !error.is_stale() {
            return Err(error);
        }
        if let Some(workflow) = workflow {
            self.queue.add_after(workflow, CONFLICT_RETRY);
        }
        Ok(())
    }
}

fn refusal(error: ApiError) -> Result<Created, ReconcileError> {
    let ApiError::Refused { code: code @ (400 | 403 | 413 | 422), message, .. } = error else {
        return Err(error.into());
    };
    let rejection = match (code, QuotaExceeded::read(&message)) {
        // Only its name, since the amounts change from one try to the next, and each change would be a write.
        (403, Some(QuotaExceeded { quota, can_fit: true })) => return Ok(Created::QuotaFull(quota)),
        (403, Some(_)) => Rejection::ExceedsQuota,
        (403, None) => Rejection::Forbidden,
        (413, _) => Rejection::TooLarge,
        _ => Rejection::Invalid,
    };
    Ok(Created::Refused(Refusal::Rejected(rejection, message)))
}
