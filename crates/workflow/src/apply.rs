//! Carries out a round's plan, and finds out what it asked for.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use berth_api::{Key, Meta, Object, kinds, kueue::PodSet, pod::Pod, syntax};
use berth_runtime::{ApiError, Backoff, Change, Priority, write_all};
use berth_workload::{CreatePodError, Request, Step};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Path, StorageError, Workflows,
    object::STOP_REQUESTED,
    observe::{Blob, Hold, Known, Refusal},
    owner,
    plan::{Creation, Need, Plan, verdict::fits_quota},
};

const AT_ONCE: usize = 16;
/// Reading stops for the round once it has brought in this many blobs or bytes.
const READS: (usize, usize) = (1024, 32 << 20);
const FULL_QUOTA: Backoff = Backoff { base: Duration::from_secs(2), max: Duration::from_secs(20) };
/// After a conflict. A watch event usually comes first, but not every conflict is with a change that we watch.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("flyteadmin: {0}")]
    Admin(String),
    #[error("{0}")]
    AdminAway(String),
    #[error("one step needs more than 512 MiB for its inputs")]
    InputsTooLarge,
}

impl Fault {
    /// What is down, if this is an outage. That is waited out, however long it lasts.
    pub(crate) fn outage(&self) -> Option<&'static str> {
        match self {
            Self::AdminAway(_) => Some("flyteadmin"),
            Self::Storage(StorageError::Unavailable(_)) => Some("the store"),
            Self::Storage(StorageError::Denied { .. }) => Some("access to the store"),
            Self::Api(error) if !error.is_permanent() => Some("the API server"),
            Self::Storage(_) | Self::Api(_) | Self::Admin(_) | Self::InputsTooLarge => None,
        }
    }
}

type Read = Result<Option<Arc<Blob>>, StorageError>;

enum Created {
    Done,
    Refused(Refusal),
    QuotaFull(String),
}

impl Workflows {
    pub(crate) async fn store(&self, namespace: &str, plan: &mut Plan, known: &mut Known) -> Result<(), Fault> {
        for (blobs, is_vital) in [(std::mem::take(&mut plan.blobs), true), (std::mem::take(&mut plan.keepsakes), false)]
        {
            let writes = stream::iter(blobs).map(|(path, blob)| async move {
                (self.storage.write(namespace, &path, blob.bytes.clone()).await, path, blob)
            });
            let mut writes = writes.buffer_unordered(AT_ONCE);
            while let Some((written, path, blob)) = writes.next().await {
                match written {
                    Ok(()) => drop(known.blobs.insert(path, Ok(Some(blob)))),
                    Err(error) if is_vital => return Err(error.into()),
                    Err(error) => tracing::warn!(%error, "cannot keep a task's outputs for reuse"),
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn find_out(&self, key: &Key, plan: &Plan, known: &mut Known) -> Result<(), Fault> {
        let (namespace, mut paths) = (key.namespace(), Vec::new());
        for need in &plan.needs {
            match need {
                Need::Blob(path) => paths.push(path.clone()),
                Need::Answer(_) => {}
                Need::Reservation(cache_key, node) => {
                    let is_held = self.reservations.claim(key, cache_key, node);
                    known.reservations.insert((cache_key.clone(), node.clone()), is_held);
                }
                Need::PodTemplate(name) => {
                    let found: Option<Value> = match syntax::dns_subdomain(name) {
                        Ok(()) => self.context.api.get(&kinds::POD_TEMPLATE, &Key::new(namespace, name)).await?,
                        Err(_) => None,
                    };
                    known.pod_templates.insert(name.clone(), found.map(|object| object["template"].clone()));
                }
            }
        }
        paths.truncate(READS.0);
        let (absent, found): (Vec<_>, Vec<_>) =
            self.read_blobs(namespace, paths).await?.into_iter().partition(|(_, read)| matches!(read, Ok(None)));
        known.blobs.extend(found);
        if !absent.is_empty() {
            // A store that is down may answer 404 to everything, and a task with no error.pb has succeeded. So a blob
            // is absent only if it still is between two times that the store shows one that must be there.
            self.confirm_store(namespace, plan.known_blob.as_ref()).await?;
            let again = self.read_blobs(namespace, absent.into_iter().map(|(path, _)| path).collect()).await?;
            self.confirm_store(namespace, plan.known_blob.as_ref()).await?;
            known.blobs.extend(again);
        }
        Ok(())
    }

    async fn confirm_store(&self, namespace: &str, known_blob: Option<&Path>) -> Result<(), StorageError> {
        let probe = Path::top(".probe");
        if known_blob.is_none() {
            self.storage.write(namespace, &probe, b"berth".into()).await?;
        }
        self.storage.confirm(namespace, known_blob.unwrap_or(&probe)).await
    }

    /// Leaves out the rest once it has read enough for a round.
    async fn read_blobs(&self, namespace: &str, paths: Vec<Path>) -> Result<Vec<(Path, Read)>, StorageError> {
        let limit = self.config.max_output_bytes();
        let reads =
            stream::iter(paths).map(|path| async move { (self.storage.read(namespace, &path, limit).await, path) });
        let (mut reads, mut bytes, mut blobs) = (reads.buffer_unordered(AT_ONCE), 0, Vec::new());
        while bytes < READS.1
            && let Some((read, path)) = reads.next().await
        {
            if let Err(error @ (StorageError::Unavailable(_) | StorageError::Denied { .. })) = read {
                return Err(error);
            }
            bytes += read.iter().flatten().map(Vec::len).sum::<usize>();
            blobs.push((path, read.map(|found| found.map(|bytes| Arc::new(bytes.into())))));
        }
        Ok(blobs)
    }

    pub(crate) async fn create(&self, owner: &Meta, creations: Vec<Creation>, known: &mut Known) -> Result<(), Fault> {
        let attempts = stream::iter(creations).map(|creation| async move {
            match creation {
                Creation::Workload { metadata, template } => {
                    (metadata.name.clone(), None, self.create_workload(metadata, &template).await)
                }
                Creation::Pod { name, body, marker, folders, workload } => {
                    let prepare = async {
                        self.storage.make_folders(&owner.namespace, &folders).await?;
                        self.storage.write(&owner.namespace, &marker, Vec::new()).await
                    };
                    let created = match prepare.await {
                        Ok(()) => self.create_pod(owner, &name, body, workload).await,
                        Err(error) => Err(error.into()),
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
                known.blobs.remove(&marker);
                match created {
                    Ok(Created::QuotaFull(_) | Created::Refused(Refusal::Unseen)) | Err(_) => {
                        known.marked.insert(name.clone())
                    }
                    Ok(_) => known.marked.remove(&name),
                };
            }
            match created {
                Ok(Created::Done) => {}
                Ok(Created::Refused(refusal)) => {
                    if matches!(refusal, Refusal::Unseen) {
                        self.queue.add_after(owner.key(), LOOK_AGAIN);
                    }
                    known.refusals.insert(name, refusal);
                }
                Ok(Created::QuotaFull(message)) => full = Some(message),
                Err(fault) => result = Err(fault),
            }
        }
        let refusals = known.hold.take().map_or(0, |hold| hold.refusals).saturating_add(1);
        let until = Timestamp::now().checked_add(FULL_QUOTA.delay(refusals)).unwrap_or_default();
        known.hold = full.map(|message| Hold { until, refusals, message });
        result
    }

    async fn create_workload(&self, metadata: Meta, template: &Value) -> Result<Created, Fault> {
        let pod_set = PodSet::new(PodSet::default_name(), template.into(), 1);
        let request = self.workloads.own_request(&kinds::FLYTE_WORKFLOW, &metadata, vec![pod_set], "");
        let step = Request { metadata, ..request }.create();
        if let Step::Blocked(event) = step {
            return Ok(Created::Refused(Refusal::Denied { code: 422, message: event.note }));
        }
        match self.workloads.apply(&step).await {
            Ok(()) => Ok(Created::Done),
            Err(error) if error.code() == Some(409) => Ok(Created::Refused(Refusal::Unseen)),
            Err(error) if error.code() == Some(404) => {
                let message = "the workflow names a queue, and the cluster has no queues".to_owned();
                Ok(Created::Refused(Refusal::Denied { code: 422, message }))
            }
            Err(error) => refusal(error),
        }
    }

    async fn create_pod(
        &self,
        owner: &Meta,
        name: &str,
        body: Value,
        workload: Option<String>,
    ) -> Result<Created, Fault> {
        let admitted = |workload: String| {
            let found = self.workloads.store.get(&Key::new(&owner.namespace, &workload)).filter(|it| it.is_admitted());
            let (request, message) = (format!("create pod {name}"), "its Workload has changed".into());
            found.ok_or(ApiError::Refused { request, code: 409, message })
        };
        let (key, workload) = (Key::new(&owner.namespace, name), workload.map(admitted).transpose()?);
        let pod_set = PodSet::default_name();
        match self.workloads.create_pod(key.clone(), body, workload.as_deref().map(|it| (it, &*pod_set))).await {
            Ok(()) => Ok(Created::Done),
            Err(CreatePodError::Inject(cause)) => {
                Ok(Created::Refused(Refusal::Denied { code: 422, message: cause.to_string() }))
            }
            Err(CreatePodError::Api(error)) if error.code() == Some(409) => {
                // A ResourceQuota that is updated by many at once answers like this too, and then there is no pod.
                let pod: Object = self.context.api.get(&kinds::POD, &key).await?.ok_or(error)?;
                Ok(Created::Refused(if pod.metadata.is_controlled_by(owner) {
                    Refusal::Unseen
                } else {
                    Refusal::Taken
                }))
            }
            Err(CreatePodError::Api(error)) => refusal(error),
        }
    }

    /// Returns whether the cache changed. A deletion reaches it only by the watch.
    pub(crate) async fn wind_up(&self, steps: Vec<Step>) -> Result<bool, ApiError> {
        let has_changed = &AtomicBool::new(false);
        let write = |step: Step| async move {
            let written = self.workloads.apply(&step).await;
            has_changed.fetch_or(written.is_ok() && !matches!(step, Step::Discard(_)), Relaxed);
            written.or_else(|error| self.put_off_if_stale(step.target().and_then(owner), error))
        };
        write_all(steps.into_iter().map(write)).await?;
        Ok(has_changed.load(Relaxed))
    }

    pub(crate) async fn change_pods(&self, changes: Vec<Change>) -> Result<(), ApiError> {
        write_all(changes.into_iter().map(|change| async move {
            let workflow = self.workloads.pods.get(change.key()).and_then(|pod| owner(&pod.metadata));
            let sent = self.workloads.write_pod(change, Priority::Urgent).await;
            sent.or_else(|error| self.put_off_if_stale(workflow, error))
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
            sent.or_else(|error| self.put_off_if_stale(owner(meta), error))
        }))
        .await
    }

    fn put_off_if_stale(&self, workflow: Option<Key>, error: ApiError) -> Result<(), ApiError> {
        if !error.is_stale() {
            return Err(error);
        }
        if let Some(workflow) = workflow {
            self.queue.add_after(workflow, LOOK_AGAIN);
        }
        Ok(())
    }
}

fn refusal(error: ApiError) -> Result<Created, Fault> {
    match error {
        ApiError::Refused { code: 403, message, .. } if fits_quota(&message) == Some(true) => {
            // The amounts change from one try to the next, and each change would be a write.
            let quota = message.split("exceeded quota: ").nth(1).and_then(|rest| rest.split(',').next());
            Ok(Created::QuotaFull(format!("Waiting for room in ResourceQuota {}", quota.unwrap_or_default())))
        }
        ApiError::Refused { code: code @ (400 | 403 | 413 | 422), message, .. } => {
            Ok(Created::Refused(Refusal::Denied { code, message }))
        }
        error => Err(error.into()),
    }
}
