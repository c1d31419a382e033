//! Carries out plans.

use std::collections::HashMap;

use berth_api::{
    Key, Object,
    elastic::{ElasticBatchJob, JobStatus, KIND, Role},
    kueue::{Workload, names::annotation},
};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority, until, write_all};
use berth_workload::{self as workload, NODE_RETRY, Pins, StartError};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    cron::Tick,
    member::FINALIZERS,
    plan::{Plan, Step},
    render,
    state::Elastic,
};

/// By the name of a Workload, its places that the pods of one plan have not taken yet.
type Places = Mutex<HashMap<String, Pins>>;

impl Elastic {
    pub(crate) async fn apply(&self, job: &ElasticBatchJob, mut plan: Plan<'_>) -> Outcome {
        let job = &self.store_status(job, std::mem::take(&mut plan.status)).await?;
        plan.events.iter().for_each(|event| self.record(job, event));
        let (key, annotations) = (job.metadata.key(), std::mem::take(&mut plan.annotations));
        if !annotations.is_empty() {
            // They acknowledge deletions, and must not wait for some other step that keeps failing.
            let steps = plan.steps.extract_if(.., |step| matches!(step, Step::DeletePod(_))).collect();
            self.take_steps(&key, Some(job), Plan { steps, wake: plan.wake, ..Plan::default() }).await?;
            let change = Change::merge(&job.metadata, json!({"metadata": {"annotations": annotations}}));
            self.context.writer.send(&self.jobs, change, Priority::Routine).await?;
        }
        self.take_steps(&key, Some(job), plan).await
    }

    pub(crate) async fn apply_tick(&self, job: &ElasticBatchJob, tick: Tick<'_>) -> Outcome {
        let send = |change| self.context.writer.send(&self.jobs, change, Priority::Routine);
        for run in tick.delete {
            send(Change::delete(run)).await?;
        }
        if let Some((key, run)) = tick.create {
            let created = send(Change::create(key.clone(), run)).await;
            self.record_creation(job, "Job", &key, created.as_ref().err());
            created?;
        }
        self.store_status(job, tick.status).await.map(|_| tick.wake)
    }

    /// Returns the job as it then is.
    async fn store_status(&self, job: &ElasticBatchJob, status: JobStatus) -> Result<ElasticBatchJob, ApiError> {
        // The schema requires `replicaStatuses`, so a first status is sent whole.
        let before = if job.status == JobStatus::default() { json!({}) } else { json!({"status": job.status}) };
        let Some(change) = Change::edit(&job.metadata, &before, &json!({"status": status})) else {
            return Ok(job.clone());
        };
        let stored = self.context.writer.send(&self.jobs, change.to_status(), Priority::Routine).await?;
        self.metrics.record(job, &status);
        let metadata = stored.map_or_else(|| job.metadata.clone(), |stored| stored.metadata.clone());
        Ok(ElasticBatchJob { metadata, spec: job.spec.clone(), status })
    }

    /// One step that fails holds up no other, and no timer.
    pub(crate) async fn take_steps(&self, key: &Key, job: Option<&ElasticBatchJob>, plan: Plan<'_>) -> Outcome {
        let places = Places::default();
        let written = write_all(plan.steps.into_iter().map(|step| self.take(key, job, step, &places))).await;
        if let Some(wake) = plan.wake.filter(|_| written.is_err()) {
            self.queue.add_after(key.clone(), until(wake));
        }
        written.map(|()| plan.wake)
    }

    async fn take(
        &self,
        key: &Key,
        job: Option<&ElasticBatchJob>,
        step: Step<'_>,
        places: &Places,
    ) -> Result<(), ApiError> {
        let writer = &self.context.writer;
        let to_pod = |change, priority| self.workloads.write_pod(change, priority);
        match (step, job) {
            (Step::CreatePod { role, index, under }, Some(job)) => {
                self.create_pod(key, job, (role, index), under, places).await
            }
            (Step::DeletePod(pod), _) => {
                to_pod(Change::delete(pod), Priority::Urgent).await?;
                if let Some(job) = job {
                    self.record(job, &Event::normal("SuccessfulDeletePod", format!("Deleted pod {}", pod.name)));
                }
                Ok(())
            }
            (Step::RemoveFinalizers(pod), _) => {
                let others: Vec<_> =
                    pod.finalizers.iter().filter(|held| !FINALIZERS.contains(&held.as_str())).collect();
                to_pod(Change::merge(pod, json!({"metadata": {"finalizers": others}})), Priority::Routine).await
            }
            (Step::Adopt(pod), Some(job)) => {
                // The cache may not yet show that the job is being deleted, and has just orphaned this pod.
                let stored: Option<Object> = self.context.api.get(&KIND, &job.metadata.key()).await?;
                if stored.is_none_or(|it| it.metadata.uid != job.metadata.uid || it.metadata.is_deleting()) {
                    return Ok(());
                }
                let owners = [&pod.owner_references[..], &[job.metadata.as_controller(&KIND)]].concat();
                to_pod(Change::merge(pod, json!({"metadata": {"ownerReferences": owners}})), Priority::Routine).await
            }
            (Step::Transfer(pod, to), _) => {
                let patch = json!({"metadata": {"annotations": {annotation::WORKLOAD: to.metadata.name}}});
                to_pod(Change::merge(pod, patch), Priority::Routine).await
            }
            (Step::CreateService, Some(job)) => {
                let key = Key::new(key.namespace(), &render::service_name(&job.metadata));
                let change = Change::create(key.clone(), render::service(job, &self.config));
                let created = writer.send(&self.services, change, Priority::Routine).await;
                self.record_creation(job, "Service", &key, created.as_ref().err());
                created.map(drop)
            }
            (Step::Workload(step), job) => {
                let written = self.workloads.apply(&step).await;
                if let (workload::Step::Create(workload), Some(job)) = (&step, job)
                    && (written.is_err() || workload.opportunist_of().is_none())
                {
                    self.record_creation(job, "Workload", &workload.metadata.key(), written.as_ref().err());
                }
                written
            }
            (Step::DeleteJob, Some(job)) => {
                writer.send(&self.jobs, Change::delete(&job.metadata), Priority::Routine).await.map(drop)
            }
            (_, None) => Ok(()),
        }
    }

    async fn create_pod(
        &self,
        key: &Key,
        job: &ElasticBatchJob,
        (role, index): (Role, u32),
        under: Option<&Workload>,
        places: &Places,
    ) -> Result<(), ApiError> {
        let name = Key::new(key.namespace(), &render::pod_name(key.name(), role, index));
        let invalid = |message| ApiError::Refused { request: format!("making {name}"), code: 422, message };
        let create = async {
            let mut pod = render::pod(job, role, index, &self.config).map_err(|cause| invalid(cause.to_string()))?;
            self.health.policy().avoid_sick_nodes(&mut pod).map_err(|cause| invalid(cause.to_string()))?;
            let started = under.map_or(Ok(()), |workload| {
                let mut places = places.lock();
                let pins =
                    places.entry(workload.metadata.name.clone()).or_insert_with(|| self.workloads.pins(workload));
                self.workloads.start_pod(&mut pod, workload, role.label(), pins)
            });
            match started {
                Ok(()) => self.workloads.create_pod(name.clone(), pod, under.is_some()).await.map(|()| true),
                Err(StartError::Inject(cause)) => Err(invalid(cause.to_string())),
                Err(StartError::NoPlace | StartError::NodeUnavailable(_)) => Ok(false),
            }
        };
        match create.await {
            Ok(false) => self.queue.add_after(key.clone(), NODE_RETRY),
            Ok(true) => self.record_creation(job, "Pod", &name, None),
            Err(error) => {
                self.record_creation(job, "Pod", &name, Some(&error));
                return Err(error);
            }
        }
        Ok(())
    }

    fn record_creation(&self, job: &ElasticBatchJob, kind: &str, key: &Key, error: Option<&ApiError>) {
        let event = match error {
            None => Event::normal(format!("SuccessfulCreate{kind}"), format!("Created {kind} {}", key.name())),
            Some(error) => Event::warning(format!("FailedCreate{kind}"), error.to_string()),
        };
        self.record(job, &event);
    }

    fn record(&self, job: &ElasticBatchJob, event: &Event) {
        self.context.recorder.record(&KIND, &job.metadata, event);
    }
}
