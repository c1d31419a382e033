//! Carries out a round's plan, and finds out what it asked for.

use std::{sync::Arc, time::Duration};

use berth_api::{Key, Meta, Object, kinds, kueue::PodSet, pod::Pod, syntax};
use berth_runtime::{ApiError, Backoff, Change, Priority};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Path, StorageError, Workflows,
    object::STOP_REQUESTED,
    observe::{Blob, Hold, Known, Refusal},
    owner,
    plan::{Creation, Need, Plan, sweep::WorkloadStep, verdict::fits_quota},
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
            Self::Api(error) if !error.is_lasting() => Some("the API server"),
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
        let spec = match self.composer.workload(&kinds::FLYTE_WORKFLOW, &metadata, vec![pod_set], "") {
            (workload, None) => workload.spec,
            (_, Some(message)) => return Ok(Created::Refused(Refusal::Denied { code: 422, message })),
        };
        let change = Change::create(metadata.key(), json!({"metadata": metadata, "spec": spec}));
        match self.context.writer.send(&self.workloads, change, Priority::Routine).await {
            Ok(_) => Ok(Created::Done),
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
        mut body: Value,
        workload: Option<String>,
    ) -> Result<Created, Fault> {
        let key = Key::new(&owner.namespace, name);
        let change = if let Some(workload) = workload {
            let Some(workload) =
                self.workloads.get(&Key::new(&owner.namespace, &workload)).filter(|it| it.is_admitted())
            else {
                return Err(ApiError::Refused {
                    request: format!("create pod {name}"),
                    code: 409,
                    message: "its Workload has changed".into(),
                }
                .into());
            };
            if let Err(message) = self.composer.inject(&workload, &PodSet::default_name(), &mut body) {
                return Ok(Created::Refused(Refusal::Denied { code: 422, message }));
            }
            Change::create(key.clone(), body)
        } else {
            // Where every pod must be queued, this one is no exception.
            Change::create_reviewed(key.clone(), body)
        };
        match self.context.writer.send(&self.pods, change, Priority::Routine).await {
            Ok(_) => Ok(Created::Done),
            Err(error) if error.code() == Some(409) => {
                // A ResourceQuota that is updated by many at once answers like this too, and then there is no pod.
                let pod: Object = self.context.api.get(&kinds::POD, &key).await?.ok_or(error)?;
                let is_own = pod.metadata.controller().is_some_and(|controller| controller.uid == owner.uid);
                Ok(Created::Refused(if is_own { Refusal::Unseen } else { Refusal::Taken }))
            }
            Err(error) => refusal(error),
        }
    }

    /// Returns whether the cache changed.
    pub(crate) async fn wind_up(&self, steps: Vec<WorkloadStep>) -> Result<bool, ApiError> {
        let writer = &self.context.writer;
        let steps = stream::iter(steps).map(|step| async move {
            let stored = match &step {
                WorkloadStep::Status(wanted, _) => self.workloads.get(&wanted.metadata.key()),
                WorkloadStep::Change(change) => self.workloads.get(change.key()),
            };
            let workflow = stored.and_then(|workload| owner(&workload.metadata));
            let written = match step {
                WorkloadStep::Status(wanted, priority) => {
                    berth_jobs::write_status(writer, &self.workloads, &wanted, priority).await.map(|()| true)
                }
                WorkloadStep::Change(change) => {
                    writer.send(&self.workloads, change, Priority::Urgent).await.map(|stored| stored.is_some())
                }
            };
            written.or_else(|error| self.put_off_if_stale(workflow, error).map(|()| false))
        });
        steps.buffer_unordered(AT_ONCE).try_fold(false, |any, changed| async move { Ok(any || changed) }).await
    }

    pub(crate) async fn change_pods(&self, changes: Vec<Change>) -> Result<(), ApiError> {
        let sends = stream::iter(changes).map(|change| async move {
            let workflow = self.pods.get(change.key()).and_then(|pod| owner(&pod.metadata));
            let sent = self.context.writer.send(&self.pods, change, Priority::Urgent).await;
            sent.map(drop).or_else(|error| self.put_off_if_stale(workflow, error))
        });
        sends.buffer_unordered(AT_ONCE).try_collect().await
    }

    /// Has the kubelet stop what still runs in these pods. Unlike a deletion, that keeps their logs.
    pub(crate) async fn stop_sidecars(&self, pods: Vec<Arc<Pod>>) -> Result<(), ApiError> {
        let sends = stream::iter(pods).map(|pod| async move {
            let (meta, writer) = (&pod.metadata, &self.context.writer);
            let annotations = json!({STOP_REQUESTED: Timestamp::now()});
            let patch = json!({"metadata": {"annotations": annotations}, "spec": {"activeDeadlineSeconds": 1}});
            let sent = match writer.send(&self.pods, Change::merge(meta, patch), Priority::Urgent).await {
                // A policy may forbid the deadline, and the quota must still go back.
                Err(error) if error.is_lasting() => {
                    writer.send(&self.pods, Change::delete(meta), Priority::Urgent).await
                }
                sent => sent,
            };
            sent.map(drop).or_else(|error| self.put_off_if_stale(owner(meta), error))
        });
        sends.buffer_unordered(AT_ONCE).try_collect().await
    }

    fn put_off_if_stale(&self, workflow: Option<Key>, error: ApiError) -> Result<(), ApiError> {
        error
            .is_stale()
            .then(|| workflow.into_iter().for_each(|key| self.queue.add_after(key, LOOK_AGAIN)))
            .ok_or(error)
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
