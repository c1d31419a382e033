//! A simulated pod's status, as a function of its spec and its age.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::script::{self, Exit};

/// What a shell reports for SIGKILL.
const KILLED: i32 = 137;

/// A pod at one moment. Every `Duration` here counts from the pod's start.
pub(super) struct Moment<'a> {
    init: Vec<Run<'a>>,
    main: Vec<Run<'a>>,
    initialized_at: Option<Duration>,
}

/// A container's latest run.
struct Run<'a> {
    container: &'a Container,
    state: State,
    restarts: u32,
    next_change: Option<Duration>,
}

#[derive(Clone, Copy)]
enum State {
    NotStarted,
    Running { from: Duration },
    BackingOff { until: Duration },
    Ended { from: Duration, to: Duration, code: i32 },
}

impl<'a> Moment<'a> {
    pub(super) fn of(spec: &'a PodSpec, age: Duration) -> Self {
        let policy = spec.restart_policy.as_deref().unwrap_or("Always");
        let init_policy = if policy == "Never" { "Never" } else { "OnFailure" };
        let mut start = Some(Duration::ZERO);
        let mut init = Vec::new();
        for container in spec.init_containers.iter().flatten() {
            let run = Run::of(container, if is_sidecar(container) { "Always" } else { init_policy }, start, age);
            if !is_sidecar(container) {
                start = if let State::Ended { to, code: 0, .. } = run.state { Some(to) } else { None };
            }
            init.push(run);
        }
        let main = spec.containers.iter().map(|container| Run::of(container, policy, start, age)).collect();
        let moment = Self { init, main, initialized_at: start };
        // Sidecars stop with the pod.
        if moment.is_over() { moment.killed(age) } else { moment }
    }

    /// The pod once everything that was running has been stopped at `age`.
    pub(super) fn killed(mut self, age: Duration) -> Self {
        for run in self.init.iter_mut().chain(&mut self.main) {
            run.next_change = None;
            run.state = match run.state {
                State::Running { from } => State::Ended { from, to: age, code: KILLED },
                State::BackingOff { .. } => State::Ended { from: age, to: age, code: KILLED },
                settled => settled,
            };
        }
        self
    }

    /// The age at which the status next differs.
    pub(super) fn next_change(&self) -> Option<Duration> {
        self.init.iter().chain(&self.main).filter_map(|run| run.next_change).min()
    }

    fn is_over(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    fn phase(&self) -> &'static str {
        let has_failed = |run: &Run| run.exit_code().is_some_and(|code| code != 0);
        if self.initialized_at.is_none() {
            if self.init.iter().any(has_failed) { "Failed" } else { "Pending" }
        } else if self.main.iter().any(|run| run.exit_code().is_none()) {
            "Running"
        } else if self.main.iter().any(has_failed) {
            "Failed"
        } else {
            "Succeeded"
        }
    }

    fn is_ready(&self) -> bool {
        self.init.iter().filter(|run| is_sidecar(run.container)).chain(&self.main).all(Run::is_ready)
    }

    pub(super) fn status(&self, started: Timestamp, age: Duration) -> Value {
        let condition = |kind, holds, since: Duration| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "lastTransitionTime": time(started, since)})
        };
        let statuses = |runs: &[Run]| runs.iter().map(|run| run.status(started)).collect::<Vec<_>>();
        json!({
            "phase": self.phase(),
            "startTime": time(started, Duration::ZERO),
            "conditions": [
                condition("Initialized", self.initialized_at.is_some(), self.initialized_at.unwrap_or_default()),
                condition("ContainersReady", self.is_ready(), age),
                condition("Ready", self.is_ready(), age),
            ],
            "initContainerStatuses": statuses(&self.init),
            "containerStatuses": statuses(&self.main),
        })
    }
}

impl<'a> Run<'a> {
    fn of(container: &'a Container, policy: &str, start: Option<Duration>, age: Duration) -> Self {
        let run = |state, restarts, next_change| Self { container, state, restarts, next_change };
        let Some(mut from) = start else { return run(State::NotStarted, 0, None) };
        let Some(Exit { after, code }) = script::exit_of(container) else {
            return run(State::Running { from }, 0, None);
        };
        let mut restarts = 0;
        loop {
            let to = from.saturating_add(after);
            if age < to {
                return run(State::Running { from }, restarts, Some(to));
            }
            if policy == "Never" || (policy == "OnFailure" && code == 0) {
                return run(State::Ended { from, to, code }, restarts, None);
            }
            from = to + back_off(restarts);
            if age < from {
                return run(State::BackingOff { until: from }, restarts, Some(from));
            }
            restarts += 1;
        }
    }

    fn exit_code(&self) -> Option<i32> {
        if let State::Ended { code, .. } = self.state { Some(code) } else { None }
    }

    fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    fn is_ready(&self) -> bool {
        self.is_running() && script::becomes_ready(self.container)
    }

    fn status(&self, started: Timestamp) -> Value {
        let state = match self.state {
            State::NotStarted => json!({"waiting": {"reason": "PodInitializing"}}),
            State::Running { from } => json!({"running": {"startedAt": time(started, from)}}),
            State::BackingOff { until } => {
                json!({"waiting": {"reason": "CrashLoopBackOff", "message": format!("until {}", time(started, until))}})
            }
            State::Ended { from, to, code } => json!({"terminated": {
                "exitCode": code,
                "reason": if code == 0 { "Completed" } else { "Error" },
                "startedAt": time(started, from),
                "finishedAt": time(started, to),
            }}),
        };
        json!({
            "name": self.container.name,
            "image": self.container.image,
            "imageID": "",
            "state": state,
            "started": self.is_running(),
            "ready": self.is_ready(),
            "restartCount": self.restarts,
        })
    }
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// The kubelet's: the first restart is prompt, and later ones wait 10 s, doubling up to 5 minutes.
fn back_off(restarts: u32) -> Duration {
    Duration::from_secs(match restarts {
        0 => 1,
        1..=5 => 5 << restarts,
        _ => 300,
    })
}

fn time(started: Timestamp, offset: Duration) -> String {
    format!("{:.0}", started + offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str) -> Value {
        json!({"name": "c", "command": ["sh", "-c", script]})
    }

    fn pod(policy: &str, init: &[Value], containers: &[Value]) -> PodSpec {
        let spec = json!({"restartPolicy": policy, "initContainers": init, "containers": containers});
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn a_pod_passes_through_its_phases() {
        let never = |init: &[Value], script| pod("Never", init, &[sh(script)]);
        let sidecar = [json!({"name": "s", "restartPolicy": "Always"})];
        let unready = json!({"name": "c", "readinessProbe": {"exec": {"command": ["false"]}}});
        // The age, then the phase, readiness and age of the next change.
        let cases = vec![
            ("running", never(&[], "sleep 3"), 2, ("Running", true, Some(3))),
            ("done", never(&[], "sleep 3"), 3, ("Succeeded", false, None)),
            ("failed", never(&[], "sleep 3; exit 1"), 3, ("Failed", false, None)),
            ("endless", never(&[], "serve"), 999, ("Running", true, None)),
            ("failing probe", pod("Never", &[], &[unready]), 9, ("Running", false, None)),
            ("one of two failed", pod("Never", &[], &[sh("false"), sh("sleep 5")]), 1, ("Running", false, Some(5))),
            ("initialising", never(&[sh("sleep 2")], "sleep 3"), 1, ("Pending", false, Some(2))),
            ("initialised", never(&[sh("sleep 2")], "sleep 3"), 2, ("Running", true, Some(5))),
            ("init failed", never(&[sh("false")], "sleep 3"), 0, ("Failed", false, None)),
            ("beside a sidecar", never(&sidecar, "sleep 3"), 0, ("Running", true, Some(3))),
            ("done despite a sidecar", never(&sidecar, "sleep 3"), 3, ("Succeeded", false, None)),
            ("restarted", pod("OnFailure", &[], &[sh("sleep 2; false")]), 3, ("Running", true, Some(5))),
            ("backing off", pod("OnFailure", &[], &[sh("sleep 2; false")]), 5, ("Running", false, Some(15))),
            ("never done", pod("Always", &[], &[sh("true")]), 0, ("Running", false, Some(1))),
        ];
        for (case, spec, age, want) in cases {
            let moment = Moment::of(&spec, Duration::from_secs(age));
            let next = moment.next_change().map(|age| age.as_secs());
            assert_eq!((moment.phase(), moment.is_ready(), next), want, "{case}");
        }
    }

    #[test]
    fn a_killed_pod_fails_unless_it_had_finished() {
        let spec = pod("Never", &[sh("sleep 1")], &[sh("sleep 1")]);
        for (age, want) in [(0, "Failed"), (1, "Failed"), (2, "Succeeded")] {
            let age = Duration::from_secs(age);
            assert_eq!(Moment::of(&spec, age).killed(age).phase(), want, "at {age:?}");
        }
    }
}
