//! Writes the scheduler's admissions, claims and evictions. It has a queue of its own, so that these never wait behind
//! the statuses of Workloads that do not fit.

use std::sync::Arc;

use berth_api::{
    Key, Meta, kinds,
    kueue::{
        Admission, Eviction, Workload,
        names::{condition, label, reason},
    },
};
use berth_quota::{Preemption, Verdict};
use berth_runtime::{ApiError, Controller, Event, Outcome, Priority, RateLimit, WorkQueue};
use berth_workload::write_status;
use jiff::Timestamp;

use crate::{Queueing, workload::sync_pods_ready};

pub(crate) fn start(this: &Arc<Queueing>) -> WorkQueue {
    let controller = Controller::new(&this.context, "admission", RateLimit::workers(32));
    let queue = controller.queue();
    controller.run(this.clone(), pass);
    queue
}

async fn pass(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(seen) = this.stores.workloads.get(&key) else { return Ok(None) };
    let verdict = this.scheduler.lock().verdict(&seen.metadata);
    let (mut workload, now) = (Workload::clone(&seen), Timestamp::now());
    match verdict {
        Some(Verdict::Admit(admission)) => this.admit(workload, admission, now).await?,
        Some(Verdict::Claim(claim)) => {
            workload.status.resource_requests = this.scheduler.lock().requests(&key);
            workload.record_claim(claim, now);
            sync_pods_ready(&mut workload, &this.config, now);
            this.write(&workload).await?;
        }
        Some(Verdict::Evict(preemption)) => this.preempt(workload, &preemption, now).await?,
        Some(Verdict::Wait(_)) | None => {}
    }
    Ok(None)
}

impl Queueing {
    async fn write(&self, workload: &Workload) -> Result<(), ApiError> {
        write_status(&self.context.writer, &self.stores.workloads, workload, Priority::Urgent).await
    }

    async fn admit(&self, mut workload: Workload, admission: Admission, now: Timestamp) -> Result<(), ApiError> {
        let Some(queue) = self.stores.cluster_queues.named(&admission.cluster_queue) else {
            self.scheduler.lock().admission_refused(&workload.metadata, "its ClusterQueue is gone", now);
            self.changed.notify_one();
            return Ok(());
        };
        workload.reserve(admission, &queue.spec, now);
        sync_pods_ready(&mut workload, &self.config, now);
        let written = self.write(&workload).await;
        match &written {
            Err(ApiError::Unanswered { .. }) => self.scheduler.lock().admission_unanswered(&workload.metadata),
            Err(error) if error.is_permanent() => {
                self.scheduler.lock().admission_refused(&workload.metadata, &error.to_string(), now);
                self.changed.notify_one();
            }
            _ => {}
        }
        written
    }

    async fn preempt(&self, mut victim: Workload, preemption: &Preemption, now: Timestamp) -> Result<(), ApiError> {
        let Preemption { preemptor, preemptor_queue, reason: why } = preemption;
        let Some(preemptor) = self.stores.workloads.get(preemptor) else { return Ok(()) };
        let victim_queue = self.cluster_queue_of(&victim).unwrap_or_default();
        let message = preemption_message(&preemptor, why, &self.path_of(preemptor_queue), &self.path_of(&victim_queue));
        victim.evict(&Eviction::new(reason::PREEMPTED, &message), now);
        victim.set_condition(condition::PREEMPTED, true, why, &message, now);
        self.write(&victim).await?;

        let record = |about: &Workload, event| self.context.recorder.record(&kinds::WORKLOAD, &about.metadata, &event);
        record(&victim, Event::normal("Preempted", message));
        // Names in one namespace are not shown to another's users; the UID is enough for an administrator.
        let Meta { name, namespace, uid, .. } = &victim.metadata;
        let note = match *namespace == preemptor.metadata.namespace {
            true => format!("Preempted Workload {name} (UID: {uid})"),
            false => format!("Preempted a Workload of another namespace (UID: {uid})"),
        };
        record(&preemptor, Event::normal("PreemptedWorkload", note));
        self.totals.preemption(self.context.role(), preemptor_queue, why);
        Ok(())
    }

    /// Such as `/root-cohort/cohort/queue`.
    fn path_of(&self, cluster_queue: &str) -> String {
        let mut names = self.scheduler.lock().cohorts_above(cluster_queue);
        names.reverse();
        names.push(cluster_queue.to_owned());
        format!("/{}", names.join("/"))
    }
}

/// Scripts pick the UIDs and the paths out of this, so it has Kueue's form.
fn preemption_message(preemptor: &Workload, reason: &str, preemptor_path: &str, victim_path: &str) -> String {
    let (uid, job_uid) = (&preemptor.metadata.uid, preemptor.metadata.label(label::JOB_UID).unwrap_or("UNKNOWN"));
    let cause = match reason {
        "InClusterQueue" => "prioritization in the ClusterQueue",
        "InCohortReclamation" => "reclamation within the cohort",
        "InCohortFairSharing" => "Fair Sharing within the cohort",
        "InCohortReclaimWhileBorrowing" => "reclamation within the cohort while borrowing",
        other => other,
    };
    format!(
        "Preempted to accommodate a workload (UID: {uid}, JobUID: {job_uid}) due to {cause}; \
         preemptor path: {preemptor_path}; preemptee path: {victim_path}"
    )
}
