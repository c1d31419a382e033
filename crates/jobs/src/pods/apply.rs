//! Carries out a step on a group's pods.

use berth_api::{
    Kind, Meta, kinds,
    kueue::{
        Workload,
        names::{RESOURCE_IN_USE, condition, label},
    },
    pod::names,
};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Pods,
    group::{Form, Member},
    plan::{Observed, Step},
};

const MANAGER: &str = "kueue-pod-controller";
const TERMINATION_TARGET: &str = "TerminationTarget";

/// One pod's failure holds up no other.
async fn together(writes: impl IntoIterator<Item = impl Future<Output = Result<(), ApiError>>>) -> Outcome {
    join_all(writes).await.into_iter().collect::<Result<(), _>>().map(|()| None)
}

impl Pods {
    /// `speaker` is the pod or StatefulSet that hears about the Workload.
    pub(super) async fn apply(&self, step: Step<'_>, seen: &Observed<'_>, kind: &Kind, speaker: &Meta) -> Outcome {
        let (writer, workloads) = (&self.jobs.context.writer, &self.jobs.stores.workloads);
        match (step, seen.workload) {
            (Step::Workload(step), workload) => {
                self.jobs.apply(step, Some((kind, speaker, seen.request)), workload).await
            }
            (Step::Start(pods), Some(workload)) => {
                let is_group = seen.group.form != Form::Lone;
                together(pods.iter().map(|(member, started)| self.start(member, started, workload, is_group))).await
            }
            (Step::Stop { pods, reason, why }, _) => {
                together(pods.into_iter().map(|each| self.stop(each, &reason, &why))).await
            }
            (Step::DeleteExcess(pods), _) => together(pods.into_iter().map(|each| self.delete_excess(each))).await,
            (Step::DropFinalizers(pods), _) => {
                let change = |each: &Member| Change::remove_finalizer(each.meta(), names::FINALIZER);
                together(pods.into_iter().map(|each| self.write(each, Some(change(each)), Priority::Routine))).await
            }
            (Step::LetGo(pods), _) => {
                let change = |each: &Member| {
                    let mut freed = each.ungated();
                    let others = each.meta().finalizers.iter().filter(|held| *held != names::FINALIZER);
                    freed["metadata"]["finalizers"] = others.cloned().collect();
                    Change::edit(each.meta(), &each.to_value(), &freed)
                };
                together(pods.into_iter().map(|each| self.write(each, change(each), Priority::Routine))).await
            }
            (Step::Refuse(pods), Some(workload)) => {
                let why = if workload.is_finished() { "has finished" } else { "has no room for a pod like this" };
                let note = format!("Workload {} {why}, so the pod stays gated", workload.metadata.name);
                pods.into_iter().for_each(|each| self.tell(each, &Event::warning("NoMatchingWorkload", &note)));
                Ok(None)
            }
            (Step::Own(owners), Some(Workload { metadata, .. })) => {
                let job = metadata.label(label::JOB_UID).unwrap_or(&speaker.uid);
                let patch = json!({"metadata": {"ownerReferences": owners, "labels": {label::JOB_UID: job}}});
                let change = Change::merge(metadata, patch);
                writer.send(workloads, change, Priority::Urgent).await?;
                let event = Event::normal("OwnerReferencesAdded", format!("It has {} owners", owners.len()));
                self.jobs.context.recorder.record(&kinds::WORKLOAD, metadata, &event);
                Ok(None)
            }
            (Step::Recharge(recharge), Some(workload)) => self.jobs.recharge(workload, recharge).await.map(|()| None),
            (Step::AwaitReplacements(wanted), _) => {
                let condition = wanted.status.conditions.get(condition::WAITING_FOR_REPLACEMENT_PODS);
                let change = Change::apply(&wanted.metadata, MANAGER, json!({"status": {"conditions": [condition]}}));
                writer.send(workloads, change.to_status(), Priority::Urgent).await.map(|_| None)
            }
            (Step::Withdraw, Some(Workload { metadata, .. })) => {
                writer.send(workloads, Change::remove_finalizer(metadata, RESOURCE_IN_USE), Priority::Urgent).await?;
                writer.send(workloads, Change::delete(metadata), Priority::Urgent).await?;
                let note = format!("Deleted Workload {}, which no longer matches the pods", metadata.name);
                self.jobs.context.recorder.record(kind, speaker, &Event::normal("DeletedWorkload", note));
                Ok(None)
            }
            (Step::Start(_) | Step::Refuse(_) | Step::Recharge(_) | Step::Own(_) | Step::Withdraw, None) => Ok(None),
        }
    }

    async fn start(
        &self,
        member: &Member,
        started: &Value,
        workload: &Workload,
        is_group: bool,
    ) -> Result<(), ApiError> {
        self.write(member, Change::edit(member.meta(), &member.to_value(), started), Priority::Urgent).await?;
        let queue = workload.reservation().map_or("", |admission| &admission.cluster_queue);
        self.tell(member, &Event::normal("Started", format!("Admitted by ClusterQueue {queue}")));
        if let Some(admitted) = workload.status.conditions.if_true(condition::ADMITTED) {
            let labels = [
                ("name", names::ADMISSION_GATE),
                ("cluster_queue", queue),
                ("is_group", if is_group { "true" } else { "false" }),
                ("replica_role", self.jobs.context.role().as_str()),
            ];
            self.gate_removal
                .observe(&labels, Timestamp::now().duration_since(admitted.since()).as_secs_f64().max(0.0));
        }
        Ok(())
    }

    async fn stop(&self, member: &Member, reason: &str, why: &str) -> Result<(), ApiError> {
        if !member.pod.has_ended() && !member.pod.is(TERMINATION_TARGET) {
            let since = Timestamp::from_second(Timestamp::now().as_second()).ok();
            let condition = json!({"type": TERMINATION_TARGET, "status": "True", "reason": reason, "message": why, "lastTransitionTime": since});
            let change = Change::apply(member.meta(), MANAGER, json!({"status": {"conditions": [condition]}}));
            self.write(member, Some(change.to_status()), Priority::Urgent).await?;
            self.tell(member, &Event::normal("Stopped", why));
        }
        self.write(member, Some(Change::delete(member.meta())), Priority::Urgent).await
    }

    async fn delete_excess(&self, member: &Member) -> Result<(), ApiError> {
        self.write(member, Some(Change::delete(member.meta())), Priority::Routine).await?;
        self.tell(member, &Event::normal("ExcessPodDeleted", "Its group has all the pods of this role that it needs"));
        Ok(())
    }

    async fn write(&self, member: &Member, change: Option<Change>, priority: Priority) -> Result<(), ApiError> {
        self.jobs.write_pod(&member.pod, change, priority).await
    }

    fn tell(&self, member: &Member, event: &Event) {
        self.jobs.context.recorder.record(&kinds::POD, member.meta(), event);
    }
}
