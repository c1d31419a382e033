//! What a pod's state means for its task.

use berth_api::pod::{ContainerStatus, Pod, Termination};
use berth_flyte::{names::PRIMARY_CONTAINER, status::Failure};
use berth_runtime::Change;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::step::Stop;
use crate::{
    config::PodConfig,
    metadata::{EXIT_CODE, RAW_CONTAINER, STOP_REQUESTED, UPLOADER},
};

/// For an image that may yet be pushed, or a runtime that may recover.
const GRACE: SignedDuration = SignedDuration::from_mins(3);

#[derive(Debug, PartialEq)]
pub(super) enum PodState {
    /// `note` is empty unless something is holding the pod up, and then it fails at the `deadline`.
    Live {
        note: String,
        deadline: Option<Timestamp>,
    },
    /// The task's own files have the last word.
    Succeeded,
    Failed(Stop),
}

fn user(code: &str, message: String) -> PodState {
    PodState::Failed(Stop::Retry(Failure::user(code, message)))
}

fn system(code: &str, message: String) -> PodState {
    PodState::Failed(Stop::Retry(Failure::system(code, message)))
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses)
}

fn describe(pod: &Pod) -> String {
    let ends = containers(pod).filter_map(|container| Some((&container.name, container.state.terminated.as_ref()?)));
    let ends = ends.filter(|(_, end)| end.exit_code != 0 || end.reason == "OOMKilled");
    let ends = ends
        .map(|(name, end)| format!("container {name} exited with {} ({}). {}", end.exit_code, end.reason, end.message));
    let parts: Vec<_> = [pod.status.message.clone()].into_iter().chain(ends).filter(|part| !part.is_empty()).collect();
    format!("pod {}: {}", pod.metadata.name, parts.join(" ").trim_end())
}

fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    pod.status.container_statuses.iter().find(|container| container.name == name)
}

fn command_end(pod: &Pod) -> Option<&Termination> {
    container(pod, pod.metadata.annotation(PRIMARY_CONTAINER)?)?.state.terminated.as_ref()
}

/// A raw container has ended only once its outputs or its error are uploaded.
pub(super) fn primary_end(pod: &Pod) -> Option<&Termination> {
    let own = command_end(pod)?;
    let Some(uploader) = container(pod, UPLOADER) else { return Some(own) };
    uploader.state.terminated.as_ref().map(|upload| if own.exit_code == 0 { upload } else { own })
}

/// Tells the uploader how the raw container has ended. One that was told to stop may exit with 0 halfway.
pub(super) fn pass_on_exit_code(pod: &Pod) -> Option<Change> {
    let (meta, code) = (&pod.metadata, command_end(pod)?.exit_code.to_string());
    let is_waiting = container(pod, UPLOADER)?.state.terminated.is_none() && meta.annotation(EXIT_CODE).is_none();
    (is_waiting && !meta.is_deleting() && !pod.has_ended())
        .then(|| Change::merge(meta, json!({"metadata": {"annotations": {EXIT_CODE: code}}})))
}

/// Whether the task's work may still go on there. No length of time rules that out, since a node may only be cut off.
pub(crate) fn may_run(pod: &Pod) -> bool {
    let never_starts = pod.metadata.is_deleting() && pod.status.phase == "Pending" && pod.node_name().is_empty();
    !pod.has_ended() && primary_end(pod).is_none() && !never_starts
}

pub(super) fn deleted(pod: &str) -> Failure {
    Failure::system("UnexpectedObjectDeletion", format!("pod {pod} was deleted"))
}

impl PodState {
    pub(super) fn of(pod: &Pod, config: &PodConfig, now: Timestamp) -> Self {
        // A pod with nothing left running ends by itself a moment later. To stop it now would lose its log.
        let is_held_up = pod.status.container_statuses.iter().any(|container| container.state.terminated.is_none());
        let end = primary_end(pod).filter(|_| pod.has_ended() || is_held_up || pod.metadata.is_deleting());
        let is_oom = |end: &Termination| end.reason == "OOMKilled";
        let any_oom = containers(pod).filter_map(|container| container.state.terminated.as_ref()).any(is_oom);
        let was_killed = end.is_some_and(|end| [137, 247].contains(&end.exit_code));
        let is_raw = pod.metadata.annotation(RAW_CONTAINER).is_some();
        let has_command_failed = command_end(pod).is_some_and(|end| end.exit_code != 0);
        let is_stopped = pod.metadata.annotation(STOP_REQUESTED).is_some();
        let (phase, reason) = (pod.status.phase.as_str(), if is_stopped { "" } else { pod.status.reason.as_str() });
        match phase {
            _ if (pod.has_ended() && any_oom) || end.is_some_and(is_oom) => user("OOMKilled", describe(pod)),
            "Succeeded" => Self::Succeeded,
            // What becomes of its sidecars does not matter.
            _ if end.is_some_and(|end| end.exit_code == 0) && reason.is_empty() => Self::Succeeded,
            _ if pod.metadata.is_deleting() => Self::Failed(Stop::Retry(deleted(&pod.metadata.name))),
            // Unlike flytekit, a command has no other way to say that it has failed.
            "Failed" if reason.is_empty() && is_raw && has_command_failed && !was_killed => {
                user("Error", describe(pod))
            }
            "Failed" if ["", "Shutdown", "Terminated", "NodeShutdown", "NodeAffinity"].contains(&reason) => {
                system("Interrupted", describe(pod))
            }
            "Failed" if was_killed => system(reason, describe(pod)),
            "Failed" => user(reason, describe(pod)),
            _ if was_killed => system("Interrupted", describe(pod)),
            _ if end.is_some() => user(end.map_or("", |end| &end.reason), describe(pod)),
            "Running" => Self::Live { note: String::new(), deadline: None },
            _ => pending(pod, config, now),
        }
    }
}

fn pending(pod: &Pod, config: &PodConfig, now: Timestamp) -> PodState {
    let condition = |r#type| pod.status.conditions.iter().find(|it| it.r#type == r#type && it.status == "False");
    let mut note = condition("PodScheduled").map(|it| it.message.clone()).unwrap_or_default();
    let mut deadline = config.pending_timeout.and_then(|limit| pod.metadata.created().checked_add(limit.0).ok());
    if deadline.is_some_and(|deadline| deadline <= now) {
        return user("PodPendingTimeout", format!("pod {} did not start in time. {note}", pod.metadata.name));
    }
    let ready = condition("Ready");
    let since = ready.and_then(|it| it.last_transition_time.as_ref()).map_or(pod.metadata.created(), |time| time.0);
    for waiting in containers(pod).filter_map(|container| container.state.waiting.as_ref()) {
        let code = format!("{}|{}", ready.map_or("", |it| &it.reason), waiting.reason);
        let message = format!("pod {}: {}", pod.metadata.name, waiting.message);
        let (grace, stop) = match waiting.reason.as_str() {
            "" | "ContainerCreating" | "PodInitializing" => continue,
            "ErrImagePull" | "ImagePullBackOff" => (GRACE, Stop::Retry(Failure::user(&code, message))),
            "CreateContainerError" => (GRACE, Stop::user(&code, message)),
            "CreateContainerConfigError" | "InvalidImageName" => {
                return PodState::Failed(Stop::user(&code, message));
            }
            _ => return system(&code, message),
        };
        let end = since.checked_add(grace).ok();
        if end.is_some_and(|end| end <= now) {
            return PodState::Failed(stop);
        }
        // The two reasons of a failing pull alternate, and each change would be a write.
        note = String::from(if matches!(waiting.reason.as_str(), "ErrImagePull" | "ImagePullBackOff") {
            "The image cannot be pulled"
        } else {
            &waiting.reason
        });
        deadline = deadline.into_iter().chain(end).min();
    }
    PodState::Live { note, deadline }
}

pub(super) fn waiting_for(pod: &Pod) -> String {
    match (&pod.metadata.name, pod.node_name()) {
        (name, node) if node.is_empty() => format!("Waiting for pod {name} to stop"),
        (name, node) => format!("Waiting for pod {name} to stop; if node {node} is down for good, delete that node"),
    }
}

#[cfg(test)]
mod tests {
    use berth_api::GoDuration;
    use berth_flyte::status::ErrorKind;
    use serde_json::Value;

    use super::*;

    fn brief(state: PodState) -> String {
        match state {
            PodState::Live { deadline, .. } => format!("live {:?}", deadline.map(Timestamp::as_second)),
            PodState::Failed(Stop::Retry(it)) => {
                format!("{} {}", if it.kind == ErrorKind::User { "U" } else { "S" }, it.code)
            }
            PodState::Failed(Stop::Fail(it)) => format!("X {}", it.code),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn each_state_of_a_pod_spends_the_right_retry() {
        let state = |state: Value| json!([{"name": "main", "state": state}]);
        let ended = |phase: &str, reason: &str, code: i32, why: &str| {
            let main = state(json!({"terminated": {"exitCode": code, "reason": why}}));
            json!({"phase": phase, "reason": reason, "containerStatuses": main})
        };
        let with_sidecar = |mut status: Value| {
            status["containerStatuses"].as_array_mut().unwrap().push(json!({"name": "sidecar"}));
            status
        };
        let waits = |reason: &str| {
            let ready = json!({"type": "Ready", "status": "False", "reason": "NotReady"});
            json!({"phase": "Pending", "conditions": [ready], "containerStatuses": state(json!({"waiting": {"reason": reason}}))})
        };
        let cases = [
            (ended("Succeeded", "", 0, "Completed"), 0, "Succeeded"),
            (ended("Succeeded", "", 0, "OOMKilled"), 0, "U OOMKilled"),
            (ended("Failed", "", 137, "OOMKilled"), 0, "U OOMKilled"),
            (ended("Failed", "", 1, "Error"), 0, "S Interrupted"),
            (ended("Failed", "NodeShutdown", 1, "Error"), 0, "S Interrupted"),
            (ended("Failed", "Evicted", 1, "Error"), 0, "U Evicted"),
            (ended("Failed", "Evicted", 137, "Error"), 0, "S Evicted"),
            (ended("Running", "", 0, "Completed"), 0, "live None"),
            (with_sidecar(ended("Running", "", 0, "Completed")), 0, "Succeeded"),
            (with_sidecar(ended("Running", "", 247, "Error")), 0, "S Interrupted"),
            (with_sidecar(ended("Running", "", 2, "Error")), 0, "U Error"),
            (json!({"phase": "Running"}), 999, "live None"),
            (waits("ContainerCreating"), 599, "live Some(600)"),
            (json!({"phase": "Pending"}), 600, "U PodPendingTimeout"),
            (waits("ImagePullBackOff"), 179, "live Some(180)"),
            (waits("ImagePullBackOff"), 180, "U NotReady|ImagePullBackOff"),
            (waits("CreateContainerError"), 180, "X NotReady|CreateContainerError"),
            (waits("InvalidImageName"), 0, "X NotReady|InvalidImageName"),
            (waits("RegistryUnavailable"), 0, "S NotReady|RegistryUnavailable"),
        ];
        let config = PodConfig { pending_timeout: Some(GoDuration::from_secs(600)), ..PodConfig::default() };
        for (status, second, want) in cases {
            let pod = json!({"metadata": {"annotations": {PRIMARY_CONTAINER: "main"}}, "status": status});
            let pod = berth_api::decode(&pod.to_string()).unwrap();
            assert_eq!(brief(PodState::of(&pod, &config, Timestamp::from_second(second).unwrap())), want, "{status}");
        }
    }
}
