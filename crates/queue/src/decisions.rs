//! Writes the scheduler's admissions, reassignments, evictions and nominations. They have loops of their own, so that
//! they never wait behind the statuses of Workloads that do not fit, nor an eviction behind others' nominations.

use std::sync::Arc;

use berth_api::{
    Key, Meta, kinds,
    kueue::{
        Admission, Eviction, PreemptedBy, PreemptionReason, Workload,
        names::{label, reason},
    },
};
use berth_quota::{Decision, Preemption};
use berth_runtime::{ApiError, Controller, Event, Outcome, Priority, RateLimit, WorkQueue};
use berth_workload::{may_run, write_status};
use jiff::Timestamp;

use crate::{lost_nodes, policies::policy_limit, queueing::Queueing, workload::sync_pods_ready};

pub(crate) fn start_admissions(this: &Arc<Queueing>) -> WorkQueue {
    let controller = Controller::new(&this.context, "admission", RateLimit::workers(32));
    let queue = controller.queue();
    controller.run(this.clone(), reconcile_admission);
    queue
}

pub(crate) fn start_nominations(this: &Arc<Queueing>) -> WorkQueue {
    let controller = Controller::new(&this.context, "nomination", RateLimit::workers(8));
    let queue = controller.queue();
    controller.run(this.clone(), reconcile_nomination);
    queue
}

async fn reconcile_admission(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(seen) = this.stores.workloads.get(&key) else { return Ok(None) };
    let mut workload = Workload::clone(&seen);
    match this.scheduler.query(move |scheduler| scheduler.decision(&seen.metadata)).await {
        Some(Decision::Admit(admission)) => this.admit(workload, admission, Timestamp::now()).await?,
        Some(Decision::Evict(preemption)) => return this.preempt(workload, &preemption, Timestamp::now()).await,
        Some(Decision::Reassign(admission)) => {
            let event = lost_nodes::reassign(&mut workload, admission);
            this.write(&workload).await?;
            if let Some(event) = event {
                this.context.recorder.record(&kinds::WORKLOAD, &workload.metadata, &event);
            }
        }
        Some(Decision::EvictForLostNodes(nodes)) => {
            workload.evict(&lost_nodes::eviction(&nodes), Timestamp::now());
            this.write(&workload).await?;
        }
        Some(Decision::EvictForReservation(name)) => {
            let message = format!("Its nodes are needed for Reservation {name}");
            workload.evict(&Eviction::new(reason::RESERVATION, message), Timestamp::now());
            this.write(&workload).await?;
        }
        Some(Decision::Nominate(_) | Decision::Wait(_)) | None => {}
    }
    Ok(None)
}

async fn reconcile_nomination(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(seen) = this.stores.workloads.get(&key) else { return Ok(None) };
    let mut workload = Workload::clone(&seen);
    let decided = this.scheduler.query(move |it| Some((it.decision(&seen.metadata)?, it.requests(&key))));
    let Some((Decision::Nominate(nomination), requests)) = decided.await else { return Ok(None) };
    let now = Timestamp::now();
    workload.status.resource_requests = requests;
    if let Err(error) = workload.nominate(nomination, now) {
        this.report_refusal(workload.metadata, &error);
        return Ok(None);
    }
    sync_pods_ready(&mut workload, &this.config, now);
    let written = this.write(&workload).await;
    if let Some(error) = written.as_ref().err().filter(|error| error.is_permanent()) {
        this.report_refusal(workload.metadata, error);
    }
    written.map(|()| None)
}

impl Queueing {
    async fn write(&self, workload: &Workload) -> Result<(), ApiError> {
        write_status(&self.context.writer, &self.stores.workloads, workload, Priority::Urgent).await
    }

    fn report_refusal(&self, workload: Meta, cause: &dyn std::fmt::Display) {
        let message = cause.to_string();
        self.scheduler.update(move |scheduler| scheduler.write_refused(&workload, message, Timestamp::now()));
    }

    async fn admit(&self, mut workload: Workload, admission: Admission, now: Timestamp) -> Result<(), ApiError> {
        let Some(queue) = self.stores.cluster_queues.named(&admission.cluster_queue) else {
            self.report_refusal(workload.metadata, &"its ClusterQueue is gone");
            return Ok(());
        };
        workload.reserve(admission, &queue.spec, now);
        let base = workload.base_key().and_then(|key| self.stores.workloads.get(&key));
        if let Some(base) = base.filter(|base| workload.replaces(base) && !base.is_finished()) {
            // Taking over would undo the eviction.
            if !may_run(&base) {
                self.report_refusal(workload.metadata, &"its job is being stopped");
                return Ok(());
            }
            workload.continue_from(&base);
        }
        let policy = self.policies.of_cluster_queue(&queue.metadata.name);
        if let Some(limit) = policy.and_then(|policy| policy_limit(&policy, &workload)) {
            workload.set_policy_limit(limit, now);
        }
        sync_pods_ready(&mut workload, &self.config, now);
        let written = self.write(&workload).await;
        match &written {
            Err(ApiError::Unanswered { .. }) => {
                self.scheduler.update(move |scheduler| scheduler.admission_unanswered(&workload.metadata));
            }
            Err(error) if error.is_permanent() => self.report_refusal(workload.metadata, error),
            _ => {}
        }
        written
    }

    async fn preempt(&self, mut victim: Workload, preemption: &Preemption, now: Timestamp) -> Outcome {
        let Preemption { preemptor, preemptor_queue, reason } = preemption;
        let Some(preemptor) = self.stores.workloads.get(preemptor) else { return Ok(None) };
        if let Some(until) = self.turnover.wait_until(&victim, now) {
            return Ok(Some(until));
        }
        let victim_queue = self.cluster_queue_of(&victim).unwrap_or_default();
        let message =
            preemption_message(&preemptor, *reason, &self.path_of(preemptor_queue), &self.path_of(&victim_queue));
        let (uid, cluster_queue) = (preemptor.metadata.uid.clone(), preemptor_queue.clone());
        let is_neighbour = victim.metadata.namespace == preemptor.metadata.namespace;
        let name = is_neighbour.then(|| preemptor.metadata.name.clone());
        victim.preempt(PreemptedBy { uid, name, cluster_queue, reason: *reason }, &message, now);
        self.write(&victim).await?;

        let record = |about: &Workload, event| self.context.recorder.record(&kinds::WORKLOAD, &about.metadata, &event);
        record(&victim, Event::normal("Preempted", message));
        // Names in one namespace are not shown to another's users; the UID is enough for an administrator.
        let Meta { name, uid, .. } = &victim.metadata;
        let note = match is_neighbour {
            true => format!("Preempted Workload {name} (UID: {uid})"),
            false => format!("Preempted a Workload of another namespace (UID: {uid})"),
        };
        record(&preemptor, Event::normal("PreemptedWorkload", note));
        self.totals.preemption(self.context.role(), preemptor_queue, reason.as_str());
        Ok(None)
    }

    /// Such as `/root-cohort/cohort/queue`.
    fn path_of(&self, cluster_queue: &str) -> String {
        let queue = self.stores.cluster_queues.named(cluster_queue);
        let mut names = queue.map(|queue| self.cohorts_above(&queue)).unwrap_or_default();
        names.reverse();
        names.push(cluster_queue.to_owned());
        format!("/{}", names.join("/"))
    }
}

/// Scripts pick the UIDs and the paths out of this, so it has Kueue's form.
fn preemption_message(
    preemptor: &Workload,
    reason: PreemptionReason,
    preemptor_path: &str,
    victim_path: &str,
) -> String {
    let (uid, job_uid) = (&preemptor.metadata.uid, preemptor.metadata.label(label::JOB_UID).unwrap_or("UNKNOWN"));
    let cause = match reason {
        PreemptionReason::InClusterQueue => "prioritization in the ClusterQueue",
        PreemptionReason::InCohortReclamation => "reclamation within the cohort",
        PreemptionReason::Defragmentation => "defragmentation of the nodes",
        PreemptionReason::Backfill => "the end of backfill",
        PreemptionReason::InCohortFairSharing => "Fair Sharing within the cohort",
        PreemptionReason::InCohortReclaimWhileBorrowing => "reclamation within the cohort while borrowing",
    };
    format!(
        "Preempted to accommodate a workload (UID: {uid}, JobUID: {job_uid}) due to {cause}; \
         preemptor path: {preemptor_path}; preemptee path: {victim_path}"
    )
}
