//! Work that loses its admission, or has lost it: for whom, and why.

use berth_api::{
    Condition, Key, event,
    kueue::{
        PreemptionReason, Workload,
        names::{condition, reason},
    },
    pod::names::IS_GROUP_WORKLOAD,
};

use crate::{
    finding::Finding,
    model::Model,
    snapshot::Warning,
    views::{Cause, State},
    words::{clause, count, span},
    work::Work,
};

/// A Deployment's pod is taken for the replacement of one that was evicted within this many seconds of its creation.
const REPLACED_WITHIN: i64 = 60;

fn is_move(workload: &Workload) -> bool {
    workload.preempted_by().is_some_and(|by| by.reason == PreemptionReason::Defragmentation)
}

fn cause_of(workload: &Workload, eviction: &Condition) -> Cause {
    match eviction.reason.as_str() {
        reason::PREEMPTED if is_move(workload) => Cause::Moved,
        reason::PREEMPTED => Cause::Preempted,
        reason::NODE_FAILURES => Cause::NodesLost,
        _ => Cause::Evicted,
    }
}

/// The cause of a pod's eviction, and its verb.
fn cause_in(eviction: &Warning) -> (Cause, &'static str) {
    match eviction.action.as_str() {
        event::PREEMPT_POD => (Cause::Preempted, "preempted"),
        _ => (Cause::Evicted, "evicted"),
    }
}

impl<'a> Model<'a> {
    /// By name where the caller may see it, and else by its queue.
    fn preemptor(&self, victim: &Workload) -> String {
        let Some(by) = victim.preempted_by() else { return "other work".to_owned() };
        let Some(work) = self.by_uid.get(by.uid.as_str()).and_then(|key| self.work_of(key)) else {
            let elsewhere = format!("work of another namespace, in ClusterQueue {}", by.cluster_queue);
            return by.name.map_or(elsewhere, |name| format!("workload/{name}"));
        };
        let submitter = work.submitter().map_or(String::new(), |user| format!(" (submitted by {user})"));
        work.title_from(&victim.metadata.namespace) + &submitter
    }

    /// What was done to it, to follow "it was" or "it is being".
    fn fate(&self, workload: &Workload, eviction: &Condition) -> String {
        match cause_of(workload, eviction) {
            Cause::Moved => format!("moved off its nodes to make room for {}", self.preemptor(workload)),
            Cause::Preempted => format!("preempted by {}", self.preemptor(workload)),
            Cause::NodesLost => "evicted for lost nodes".to_owned(),
            _ => format!("evicted: {}", clause(&eviction.message)),
        }
    }

    /// Whether it is the Workload of one pod, which is being deleted or has gone. It then never waits again.
    pub(crate) fn has_lost_its_pod(&self, Workload { metadata: meta, .. }: &Workload) -> bool {
        let is_lone = meta.annotation(IS_GROUP_WORKLOAD).is_none() && self.snapshot.sees("Pod", &meta.namespace);
        meta.owner_references.first().filter(|owner| is_lone && owner.kind == "Pod").is_some_and(|owner| {
            self.snapshot.pods.get(&Key::new(&meta.namespace, &owner.name)).is_none_or(|pod| pod.metadata.is_deleting())
        })
    }

    pub(crate) fn stopping(&self, workload: &Workload, eviction: &Condition) -> Finding<'a> {
        let cause = cause_of(workload, eviction);
        let reason = match cause {
            Cause::Evicted => format!("It is giving its quota back: {}", clause(&eviction.message)),
            _ => format!("It is being {}", self.fate(workload, eviction)),
        };
        Finding::new(State::Stopping, cause, reason)
            .detail((cause == Cause::NodesLost).then(|| eviction.message.clone()))
    }

    /// Puts the eviction that sent a Workload back to its queue before the reason that it waits for now.
    pub(crate) fn after_eviction(&self, workload: &Workload, mut finding: Finding<'a>) -> Finding<'a> {
        let Some(eviction) = workload.eviction() else { return finding };
        let (cause, fate) = (cause_of(workload, eviction), self.fate(workload, eviction));
        let lost = (cause == Cause::NodesLost).then(|| eviction.message.clone());
        let reason = match (cause, finding.cause) {
            (Cause::Moved, Some(Cause::Preempting | Cause::NotYetTried)) => {
                finding.cause = Some(cause);
                return Finding { reason: format!("It was {fate}, and starts again on others"), ..finding };
            }
            (Cause::Evicted, _) if eviction.reason == reason::RESERVATION => {
                return finding.detail(format!("It was {fate}"));
            }
            (Cause::Evicted, _) | (_, Some(Cause::Preempting)) => return finding,
            _ if finding.state != State::Waiting => {
                return finding.detail(lost.map(|why| format!("It was {fate}. {why}")));
            }
            _ => format!("It was {fate}, and waits again"),
        };
        let details = lost.into_iter().chain([finding.reason]).chain(finding.details).collect();
        Finding { cause: Some(cause), reason, details, ..finding }
    }

    /// A lone pod that has stopped for an eviction. Its own status would say that it failed, or even succeeded.
    pub(crate) fn evicted_pod(&self, work: &Work<'a>) -> Option<Finding<'a>> {
        let has_stopped =
            work.pods.iter().all(|pod| pod.has_ended()) && self.snapshot.sees("Pod", work.key.namespace());
        if work.kind != "Pod" || !has_stopped {
            return None;
        }
        let is_its = |uid: &String| work.pods.iter().all(|pod| pod.metadata.uid == *uid);
        let own = work.workloads.iter().rfind(|it| it.metadata.owner_references.iter().any(|owner| is_its(&owner.uid)));
        let finding = if let Some(workload) = own {
            let eviction = workload.eviction()?;
            let reason = format!("It was {}", self.fate(workload, eviction));
            Finding { workload: Some(*workload), ..Finding::new(State::Failed, cause_of(workload, eviction), reason) }
        } else {
            let eviction = work.evicted_pods.last().filter(|eviction| is_its(&eviction.involved_object.uid))?;
            let (cause, verb) = cause_in(eviction);
            Finding::new(State::Failed, cause, format!("It was {verb}")).detail(eviction.message.clone())
        };
        Some(
            finding
                .detail("A pod cannot be suspended, so Berth deleted it".to_owned())
                .remedy("Submit it again. A Job would be suspended instead, and start again by itself".to_owned()),
        )
    }

    /// A Deployment's new pod has a new Workload, which knows nothing of the pod that it replaces.
    pub(crate) fn replacing_pod(work: &Work<'a>, finding: Finding<'a>) -> Finding<'a> {
        let waits = |workload: &&Workload| workload.eviction().is_none() && !workload.holds_quota();
        let Some(workload) = finding.workload.filter(waits).filter(|_| work.kind == "Deployment") else {
            return finding;
        };
        let created = workload.metadata.created().as_second();
        let is_replaced = |it: &&&Warning| (created - it.metadata.created().as_second()).abs() <= REPLACED_WITHIN;
        let Some(eviction) = work.evicted_pods.iter().rfind(is_replaced) else { return finding };
        let ((cause, verb), pod) = (cause_in(eviction), &eviction.involved_object.name);
        let reason = format!("Its pod {pod} was {verb} and deleted, and the replacement waits");
        let details = [finding.reason, eviction.message.clone()].into_iter().chain(finding.details).collect();
        Finding { cause: Some(cause), reason, details, ..finding }
    }

    /// The last pod that it lost to an eviction, unless the finding tells of that.
    pub(crate) fn past_pods(&self, work: &Work<'a>, finding: &Finding) -> Option<String> {
        let is_told =
            matches!(finding.cause, Some(Cause::Preempted | Cause::Evicted | Cause::Moved | Cause::NodesLost));
        let eviction = work.evicted_pods.last().filter(|_| !is_told)?;
        let (pod, (_, verb)) = (&eviction.involved_object.name, cause_in(eviction));
        let ago = span(self.now.as_second() - eviction.metadata.created().as_second());
        Some(format!("Pod {pod} was {verb} and deleted {ago} ago. {}", eviction.message))
    }

    /// The evictions that stay on record after it has been admitted again.
    pub(crate) fn past(&self, workload: &Workload, finding: &Finding) -> Vec<String> {
        let counts = workload.status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
        let losses = counts.filter(|seen| seen.reason == reason::NODE_FAILURES);
        let losses = losses.filter_map(|seen| usize::try_from(seen.count).ok()).sum::<usize>();
        let is_told = workload.eviction().is_some_and(|eviction| eviction.reason == reason::NODE_FAILURES);
        let losses = (losses > usize::from(is_told))
            .then(|| format!("It has been evicted for lost nodes {}", count(losses, "time")));
        self.last_preemption(workload, finding).into_iter().chain(losses).collect()
    }

    fn last_preemption(&self, workload: &Workload, finding: &Finding) -> Option<String> {
        let preempted = workload.status.conditions.get(condition::PREEMPTED)?;
        let times = match workload.times_preempted() {
            ..=1 => String::new(),
            times => format!(". It has been preempted {times} times in all"),
        };
        let ago = span(self.now.as_second() - preempted.since().as_second());
        let why = workload.preempted_by().map_or("", |by| match by.reason {
            PreemptionReason::InClusterQueue => ", for work that goes before it in its own queue",
            PreemptionReason::InCohortReclamation => {
                ", because it ran on borrowed quota and the owner wanted that back"
            }
            PreemptionReason::InCohortReclaimWhileBorrowing => ", because it ran on borrowed quota at a lower priority",
            PreemptionReason::InCohortFairSharing => ", because its queue had more than its fair share",
            PreemptionReason::Backfill => ", because it is labelled movable and ran in room that was kept for that job",
            PreemptionReason::Defragmentation => ", because it is labelled movable and had somewhere else to run",
        });
        let is_latest = workload.eviction().is_some_and(|eviction| eviction.reason == reason::PREEMPTED);
        Some(match finding.cause {
            Some(Cause::Preempted) if is_latest => format!("It was preempted {ago} ago{why}{times}"),
            Some(Cause::Moved) if is_latest => format!("It was moved {ago} ago{why}{times}"),
            _ if is_move(workload) => {
                format!("Earlier it was moved to make room for {}{why}{times}", self.preemptor(workload))
            }
            _ => format!("Earlier it was preempted by {}{why}{times}", self.preemptor(workload)),
        })
    }
}
