//! Follows work that has its quota, or needs none, on to its pods.

use std::collections::HashSet;

use berth_api::{
    Conditions, appwrapper,
    kueue::{
        Workload,
        names::{condition, reason},
    },
    pod::{Pod, PodSpec},
};

use crate::{
    finding::Finding,
    hardware::requests,
    model::Model,
    snapshot::Warning,
    views::{Cause, State},
    words::{amount, clause, measure, number, some_of},
    work::{Job, Work},
};

const CANNOT_PULL: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];
const CANNOT_START: [&str; 3] = ["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];

impl<'a> Model<'a> {
    pub(crate) fn of_admitted(&self, work: &Work<'a>, workload: &Workload) -> Finding<'a> {
        let pods = match work.kind {
            "FlyteWorkflow" | "Deployment" | "LeaderWorkerSet" | "RayService" => {
                self.pods.get(&workload.metadata.key()).map_or(&[][..], Vec::as_slice)
            }
            _ => &work.pods,
        };
        self.of_pods(work, pods, Some(workload))
    }

    pub(crate) fn of_pods(&self, work: &Work<'a>, pods: &[&Pod], workload: Option<&Workload>) -> Finding<'a> {
        let lead = |rest: String| match workload {
            Some(_) => format!("It has its quota, but {}", clause(&rest)),
            None => rest,
        };
        if let Some(finding) = self.on_lost_nodes(pods, workload) {
            return Finding { reason: lead(finding.reason.clone()), ..finding };
        }
        let live: Vec<_> = pods.iter().filter(|pod| !pod.has_ended() && !pod.metadata.is_deleting()).collect();
        let mut problems = live.iter().filter_map(|pod| pod_problem(pod));
        if let Some(first) = problems.next() {
            let alike = 1 + problems.filter(|other| other.cause == first.cause).count();
            let all = (alike > 1).then(|| format!("{alike} of its {} pods have this problem", live.len()));
            return Finding { reason: lead(first.reason.clone()), ..first }.detail(all);
        }
        if let Some(finding) = wrapper_problem(work) {
            return finding;
        }
        let running = live.iter().filter(|pod| pod.status.phase == "Running").count();
        if let Some(finding) = workload.and_then(|workload| self.of_gated_pods(pods, workload)) {
            return finding;
        }
        // With waitForPodsReady off, no Workload has the condition.
        let readiness = workload.and_then(|workload| workload.status.conditions.get(condition::PODS_READY));
        let is_ready = workload.is_some_and(|workload| workload.status.conditions.is_true(condition::PODS_READY));
        let has_no_job = work.kind == "Workload";
        let refusal = || self.warnings(work).into_iter().rfind(|warning| warning.reason.starts_with("FailedCreate"));
        match (running, live.len()) {
            (_, 0) if has_no_job => Finding::new(State::Running, None, "It has quota, and belongs to no job"),
            (_, 0) if is_ready => Finding::new(State::Running, None, ""),
            (_, 0) if !self.snapshot.sees("Pod", work.key.namespace()) => match readiness {
                Some(_) => Finding::new(State::Starting, None, "It has its quota, and its pods are not all ready"),
                None => Finding::new(State::Running, None, "You may not read its pods"),
            },
            (_, 0) => match refusal() {
                Some(Warning { message, .. }) => {
                    Finding::new(State::Blocked, Cause::NoPods, lead(format!("Its pods cannot be created: {message}")))
                }
                None => Finding::new(State::Starting, Cause::NoPods, lead("No pod of it runs yet".into())),
            },
            (running, all) if running == all && readiness.is_some_and(|it| it.reason == reason::WAIT_FOR_RECOVERY) => {
                Finding::new(State::Starting, None, "It has its quota, but a pod is missing or no longer ready")
            }
            (running, all) if running == all => Finding::new(State::Running, None, ""),
            (running, all) => Finding::new(State::Starting, None, format!("{running} of {all} pods have started")),
        }
    }

    /// The warnings about a job and the jobs within it, oldest first.
    pub(crate) fn warnings(&self, work: &Work<'a>) -> Vec<&'a Warning> {
        let mut warnings = self.warnings.get(&*work.meta.uid).cloned().unwrap_or_default();
        warnings.sort_by_key(|warning| warning.metadata.version());
        warnings
    }

    /// What the nodes say to a pod that the scheduler cannot place.
    pub(crate) fn obstacles(&self, work: &Work<'a>) -> Vec<String> {
        let is_stuck = |pod: &&&Pod| pod_problem(pod).is_some_and(|it| it.cause == Some(Cause::Unschedulable));
        let Some(pod) = work.pods.iter().find(is_stuck).filter(|_| self.snapshot.has_all(&["Node"])) else {
            return Vec::new();
        };
        let spec: PodSpec = pod.spec.read().unwrap_or_default();
        let selected = |node: &&berth_nodes::Node| {
            spec.node_selector.iter().all(|(key, value)| node.metadata.label(key) == Some(value))
        };
        let nodes: Vec<_> = self.snapshot.nodes.values().map(AsRef::as_ref).filter(selected).collect();
        if nodes.is_empty() {
            let labels = some_of(spec.node_selector.iter().map(|(key, value)| format!("{key}={value}")));
            return vec![if labels.is_empty() {
                "There are no nodes".into()
            } else {
                format!("No node is labelled {labels}")
            }];
        }
        let (wanted, mut found) = (requests(&spec), Vec::new());
        for (resource, &request) in &wanted {
            let offers = nodes.iter().map(|node| node.offer().get(resource.as_str()).copied().unwrap_or(0));
            found.extend(offers.max().filter(|most| *most < request).map(|most| {
                let (request, most) = (amount(resource, request), number(resource, most));
                format!("The pod needs {request} on one node, and the largest that it could use has {most}")
            }));
        }
        if !found.is_empty() {
            return found;
        }
        let has_lost = |node: &&&berth_nodes::Node| wanted.keys().any(|it| self.loss(node, it).is_some());
        let sick: Vec<_> = nodes.iter().filter(has_lost).map(|node| node.metadata.name.clone()).collect();
        found.extend((!sick.is_empty()).then(|| format!("Sick nodes that it could otherwise use: {}", some_of(sick))));
        let names: HashSet<_> = nodes.iter().map(|node| &node.metadata.name).collect();
        let unqueued = self.outside().into_iter().filter(|other| names.contains(&other.node)).filter_map(|other| {
            let (resource, held) = other.requests.iter().rfind(|(resource, _)| wanted.contains_key(*resource))?;
            Some(format!("{}/{} ({})", other.namespace, other.name, measure(resource, *held)))
        });
        let unqueued: Vec<_> = unqueued.filter(|_| pod.workload().is_some()).collect();
        found.extend(
            (!unqueued.is_empty()).then(|| format!("Pods outside any queue hold what it needs: {}", some_of(unqueued))),
        );
        found
    }
}

/// What keeps one pod from running.
pub(crate) fn pod_problem<'a>(pod: &Pod) -> Option<Finding<'a>> {
    let (name, status) = (&pod.metadata.name, &pod.status);
    let unplaced = status.conditions.iter().find(|it| it.r#type == "PodScheduled" && it.status == "False");
    if let Some(unplaced) = unplaced.filter(|it| it.reason == "Unschedulable") {
        let why = &unplaced.message;
        let finding =
            Finding::new(State::Starting, Cause::Unschedulable, format!("No node can take pod {name}: {why}"));
        return Some(finding.remedy(
            "It starts when a node that suits it has room, or else change its requests or placement".to_owned(),
        ));
    }
    status.init_container_statuses.iter().chain(&status.container_statuses).find_map(|container| {
        let waiting = container.state.waiting.as_ref()?;
        let (which, why) =
            (&container.name, if waiting.message.is_empty() { &waiting.reason } else { &waiting.message });
        let logs = || format!("See why: kubectl logs {name} -c {which} -n {} --previous", pod.metadata.namespace);
        Some(match waiting.reason.as_str() {
            reason if CANNOT_PULL.contains(&reason) => {
                Finding::new(State::Blocked, Cause::ImagePull, format!("Pod {name} cannot pull its image: {why}"))
                    .remedy("Check the image's name and tag, and the pod's imagePullSecrets".to_owned())
            }
            reason if CANNOT_START.contains(&reason) => {
                let reason = format!("Container {which} of pod {name} cannot start: {why}");
                Finding::new(State::Blocked, Cause::ContainerError, reason)
            }
            "CrashLoopBackOff" => {
                let reason = format!("Container {which} of pod {name} keeps crashing");
                Finding::new(State::Starting, Cause::ContainerError, reason).remedy(logs())
            }
            _ => return None,
        })
    })
}

/// An AppWrapper that is starting over has no pods to ask.
fn wrapper_problem<'a>(work: &Work) -> Option<Finding<'a>> {
    let Some(Job::Object(job)) = work.job.filter(|_| work.kind == "AppWrapper") else { return None };
    let status: appwrapper::AppWrapperStatus = job.status.read().ok()?;
    let why = |conditions: &Conditions| {
        let unhealthy = conditions.if_true(appwrapper::names::condition::UNHEALTHY);
        unhealthy.map_or(String::new(), |why| format!(": {}", clause(&why.message)))
    };
    let (state, cause, what) = match status.phase {
        appwrapper::Phase::Resetting if status.conditions.is_true(appwrapper::names::condition::MOVING) => {
            (State::Starting, Cause::SickNodes, "It is moving off a sick node")
        }
        appwrapper::Phase::Resetting => (State::Starting, Cause::Backoff, "It is starting over"),
        appwrapper::Phase::Failed => (State::Stopping, Cause::Other, "It has failed, and its objects have yet to go"),
        appwrapper::Phase::Suspended if !work.is_queued() => (State::Held, Cause::OnHold, "It is suspended"),
        _ => return None,
    };
    Some(Finding::new(state, cause, format!("{what}{}", why(&status.conditions))))
}
