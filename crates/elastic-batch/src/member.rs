//! A job's pod, cut down to what the plan needs.

use std::fmt;

use berth_api::{
    Meta,
    elastic::{
        ElasticBatchJob, Role,
        names::{MAIN_CONTAINER, PROTECTOR_FINALIZER, TRACKING_FINALIZER, annotation, label},
    },
    kueue,
    pod::{ContainerStatus, Pod},
};
use berth_workload::LivePods;
use jiff::Timestamp;

use crate::render;

/// Interrupted, killed, asked to retry, and terminated.
const RETRYABLE_CODES: [i32; 4] = [130, 137, 138, 143];
const RETRYABLE_REASONS: [&str; 4] = ["OOMKilled", "Killed", "Evicted", "UnexpectedAdmissionError"];
pub(crate) const FINALIZERS: [&str; 2] = [TRACKING_FINALIZER, PROTECTOR_FINALIZER];

#[derive(Clone, Debug)]
pub(crate) struct Member<'a> {
    pub(crate) meta: &'a Meta,
    /// Its role and index. Nothing for a pod of an earlier job of the same name.
    pub(crate) replica: Option<(Role, u32)>,
    pub(crate) attempt: u32,
    pub(crate) phase: Phase,
    pub(crate) life: LivePods,
    /// Of its containers, by the kubelet.
    pub(crate) restarts: u32,
    /// Its node is sick, or it has no place there any more.
    pub(crate) must_move: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Unscheduled,
    Starting,
    Running,
    Succeeded,
    /// The cluster ended it, as when its node was removed or shut down.
    Disrupted,
    Failed {
        is_retryable: bool,
        how: Exit,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Code(i32),
    /// The pod's `status.reason`, which may be empty.
    Reason(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Reason(reason) if reason.is_empty() => write!(f, "failed"),
            Self::Reason(reason) => write!(f, "failed: {reason}"),
        }
    }
}

impl<'a> Member<'a> {
    pub(crate) fn of(pod: &'a Pod, job: Option<&ElasticBatchJob>, must_move: bool, now: Timestamp) -> Self {
        let meta = &pod.metadata;
        let job = job.filter(|job| meta.controller().is_none_or(|owner| owner.uid == job.metadata.uid));
        let role = Role::ALL.into_iter().find(|role| meta.label(label::REPLICA_TYPE) == Some(role.label()));
        let index = meta.label(label::REPLICA_INDEX).and_then(|text| text.parse().ok());
        let replica = job.and_then(|job| render::replica_in(&meta.name, &job.metadata.name).or(role.zip(index)));
        let by_exit_code = job.zip(replica).is_some_and(|(job, (role, _))| job.spec.restart_policy(role) == "ExitCode");
        let phase = phase(pod, by_exit_code);
        let statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
        Self {
            meta,
            replica,
            attempt: meta.annotation(annotation::ATTEMPT).and_then(|text| text.parse().ok()).unwrap_or(0),
            // No kubelet will report the end of a pod that never had one.
            life: if phase == Phase::Unscheduled && meta.is_deleting() {
                LivePods::None
            } else {
                LivePods::one(pod, now)
            },
            restarts: statuses.fold(0, |sum, container| container.restart_count.saturating_add(sum)),
            phase,
            must_move,
        }
    }

    pub(crate) fn is(&self, role: Role) -> bool {
        self.replica.is_some_and(|replica| replica.0 == role)
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.life.have_stopped()
    }

    /// Deleted on a node that does not answer. It is no longer charged, but may still run, so its index stays taken.
    pub(crate) fn is_lost(&self) -> bool {
        self.life == LivePods::Lost
    }

    pub(crate) fn is_pending(&self) -> bool {
        matches!(self.phase, Phase::Unscheduled | Phase::Starting)
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed { .. })
    }

    pub(crate) fn is_tracked(&self) -> bool {
        FINALIZERS.iter().any(|finalizer| self.meta.has_finalizer(finalizer))
    }

    /// The name of the Workload that it is charged to.
    pub(crate) fn workload(&self) -> Option<&'a str> {
        self.meta.annotation(kueue::names::annotation::WORKLOAD)
    }
}

/// By exit code, a pod has failed as soon as its main container has, even while others run on.
fn phase(pod: &Pod, by_exit_code: bool) -> Phase {
    let (status, containers) = (&pod.status, &pod.status.container_statuses);
    let name = pod.metadata.annotation(annotation::MAIN_CONTAINER).unwrap_or(MAIN_CONTAINER);
    let main = containers.iter().find(|container| container.name == name).or(containers.first());
    let code = main.and_then(ContainerStatus::exit_code).filter(|&code| code != 0);
    let has_failed = status.phase == "Failed" || (by_exit_code && code.is_some());
    match status.phase.as_str() {
        "Succeeded" => Phase::Succeeded,
        // An eviction by the kubelet counts as a failure, since the pod's own use of memory or disk often causes it.
        _ if has_failed && pod.is("DisruptionTarget") && status.reason != "Evicted" => Phase::Disrupted,
        _ if has_failed => {
            let is_retryable = code.is_some_and(|code| RETRYABLE_CODES.contains(&code))
                || RETRYABLE_REASONS.contains(&status.reason.as_str());
            let how = code.map_or_else(|| Exit::Reason(status.reason.clone()), Exit::Code);
            Phase::Failed { is_retryable: is_retryable && by_exit_code, how }
        }
        "Running" => Phase::Running,
        _ if pod.node_name().is_empty() => Phase::Unscheduled,
        _ => Phase::Starting,
    }
}
