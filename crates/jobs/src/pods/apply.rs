//! Carries out a step on a group's pods.

use berth_api::{
    Kind, Meta, event, kinds,
    kueue::{
        Workload,
        names::{condition, label, reason},
    },
    pod::names,
};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority, write_all};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    group::{Form, Member},
    plan::{EVICTED_DUE_TO, Observed, Step},
    state::Pods,
};

const MANAGER: &str = "kueue-pod-controller";
const TERMINATION_TARGET: &str = "TerminationTarget";

async fn together(writes: impl IntoIterator<Item = impl Future<Output = Result<(), ApiError>>>) -> Outcome {
    write_all(writes).await.map(|()| None)
}

impl Pods {
    /// `subject` is the pod or StatefulSet that gets the Events about the Workload.
    pub(super) async fn apply(&self, step: Step<'_>, seen: &Observed<'_>, kind: &Kind, subject: &Meta) -> Outcome {
        let (writer, workloads) = (&self.jobs.context.writer, &self.jobs.stores.workloads);
        match (step, seen.workload) {
            (Step::Workload(step), _) => self.jobs.apply(step, Some((kind, subject))).await,
            (Step::Start(pods), Some(workload)) => {
                let is_group = seen.group.form != Form::Lone;
                together(pods.iter().map(|(member, started)| self.start(member, started, workload, is_group))).await
            }
            (Step::Stop { pods, reason, why }, _) => {
                together(pods.into_iter().map(|each| self.stop(each, &reason, &why))).await
            }
            (Step::DeleteExcess(pods), _) => together(pods.into_iter().map(|each| self.delete_excess(each))).await,
            (Step::Replace(pods), _) => together(pods.iter().map(|pod| self.jobs.replace_pod(pod))).await,
            (Step::DropFinalizers(pods), _) => {
                let change = |each: &Member| Change::remove_finalizer(each.meta(), names::FINALIZER);
                together(pods.into_iter().map(|each| self.write(each, Some(change(each)), Priority::Routine))).await
            }
            (Step::Unmanage(pods), _) => {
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
                for pod in pods {
                    self.record(pod, &Event::warning("NoMatchingWorkload", &note));
                }
                Ok(None)
            }
            (Step::Own(owners), Some(Workload { metadata, .. })) => {
                let job = metadata.label(label::JOB_UID).unwrap_or(&subject.uid);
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
            (Step::Start(_) | Step::Refuse(_) | Step::Recharge(_) | Step::Own(_), None) => Ok(None),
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
        self.record(member, &Event::normal("Started", format!("Admitted by ClusterQueue {queue}")));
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
            let action = reason.strip_prefix(EVICTED_DUE_TO).map(|reason| match reason {
                reason::PREEMPTED => event::PREEMPT_POD,
                _ => event::EVICT_POD,
            });
            self.record(member, &Event { warning: action.is_some(), action, ..Event::normal("Stopped", why) });
        }
        self.write(member, Some(Change::delete(member.meta())), Priority::Urgent).await
    }

    async fn delete_excess(&self, member: &Member) -> Result<(), ApiError> {
        self.write(member, Some(Change::delete(member.meta())), Priority::Routine).await?;
        self.record(
            member,
            &Event::normal("ExcessPodDeleted", "Its group has all the pods of this role that it needs"),
        );
        Ok(())
    }

    async fn write(&self, member: &Member, change: Option<Change>, priority: Priority) -> Result<(), ApiError> {
        self.jobs.write_pod(member.meta(), change, priority).await
    }

    fn record(&self, member: &Member, event: &Event) {
        self.jobs.context.recorder.record(&kinds::POD, member.meta(), event);
    }
}
