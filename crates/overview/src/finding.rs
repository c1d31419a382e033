//! What a job is doing, and why. A job with many Workloads is described by the one that most needs attention.

use berth_api::{
    Key, appwrapper,
    elastic::{self, JobStatus},
    event,
    kueue::{
        Workload,
        names::{annotation, condition, label},
    },
    text::suggestion,
};
use berth_flyte::{WorkflowExt, names::NODE_ANNOTATION};
use serde_json::Value;

use crate::{
    model::Model,
    snapshot::JobObject,
    views::{Cause, State},
    words::{clause, count},
    work::{Job, POD_GROUP, Work},
};

/// The way into room that is kept for other work.
pub(crate) const BACKFILL: &str =
    "It may use that room meanwhile if it has a limit that ends in time, or the label berth.dev/movable=true";

#[derive(Clone)]
pub(crate) struct Finding<'a> {
    pub(crate) state: State,
    pub(crate) cause: Option<Cause>,
    pub(crate) reason: String,
    pub(crate) details: Vec<String>,
    pub(crate) remedies: Vec<String>,
    /// The Workload that it is about.
    pub(crate) workload: Option<&'a Workload>,
    /// The flavor and the resource that it is short of.
    pub(crate) short_of: Option<(String, String)>,
}

impl Finding<'_> {
    pub(crate) fn new(state: State, cause: impl Into<Option<Cause>>, reason: impl Into<String>) -> Self {
        let (details, remedies) = (Vec::new(), Vec::new());
        // Other programs end their messages in all sorts of ways.
        let reason = reason.into().trim_end_matches(['.', ':', ' ', '\n']).to_owned();
        Self { state, cause: cause.into(), reason, details, remedies, workload: None, short_of: None }
    }

    pub(crate) fn detail(mut self, detail: impl Into<Option<String>>) -> Self {
        self.details.extend(detail.into());
        self
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<Option<String>>) -> Self {
        self.remedies.extend(remedy.into());
        self
    }

    /// Lower needs attention sooner.
    fn urgency_rank(&self) -> u8 {
        match (self.state, self.cause) {
            (State::Blocked, _) => 0,
            (State::Held, _) => 1,
            (State::Running | State::Starting, Some(_)) => 2,
            (State::Waiting, _) => 3,
            (State::Stopping, _) => 4,
            (State::Starting, _) => 5,
            _ => 6,
        }
    }
}

impl<'a> Model<'a> {
    pub(crate) fn finding(&self, work: &Work<'a>) -> Finding<'a> {
        if let Some(finding) = self.evicted_pod(work).or_else(|| from_job_status(work)) {
            return finding;
        }
        if let Some((base, replacement)) = work.growth() {
            return self.growing(work, base, replacement);
        }
        let (spare, needed): (Vec<_>, Vec<_>) = work.unfinished().partition(|it| it.opportunist_of().is_some());
        let workloads = if needed.is_empty() && work.job.is_none() { &spare } else { &needed };
        let Some(finding) = self.most_urgent(work, workloads, None) else { return self.without_workload(work) };
        let idle = spare.iter().filter(|workload| !workload.holds_quota()).count();
        match finding {
            Finding { state: State::Running, cause: None, .. } if idle > 0 => {
                Finding { reason: "It runs, and will add workers as quota falls idle".into(), ..finding }
            }
            _ => Self::replacing_pod(work, finding),
        }
    }

    /// What holds the larger slice back, unless something is wrong with the pods that the job has.
    fn growing(&self, work: &Work<'a>, base: &'a Workload, replacement: &'a Workload) -> Finding<'a> {
        let own = self.of_workload(work, base);
        if base.eviction().is_some() || !matches!(own.cause, None | Some(Cause::NoQuotaForPod)) {
            return own;
        }
        let pods = |it: &Workload| it.spec.pod_sets.iter().map(|set| i64::from(it.needed(set))).sum::<i64>();
        let waiting = self.of_workload(work, replacement);
        let reason = format!("It waits to grow from {} to {} pods. {}", pods(base), pods(replacement), waiting.reason);
        Finding { state: own.state, reason, ..waiting }
    }

    /// It counts as running while any of them runs. The reason names its task, unless that is `own_task`.
    pub(crate) fn most_urgent(
        &self,
        work: &Work<'a>,
        workloads: &[&'a Workload],
        own_task: Option<&str>,
    ) -> Option<Finding<'a>> {
        let position = |it: &Finding| self.replay.positions.get(&it.workload?.metadata.key()).copied();
        let all: Vec<_> = workloads.iter().map(|workload| self.of_workload(work, workload)).collect();
        let running = all.iter().filter(|finding| finding.state == State::Running).count();
        let mut finding = all.into_iter().min_by_key(|it| (it.urgency_rank(), position(it).unwrap_or(usize::MAX)))?;
        let task = finding.workload.and_then(|workload| workload.metadata.annotation(NODE_ANNOTATION));
        if let Some(task) = task.filter(|_| !finding.reason.is_empty() && task != own_task) {
            finding.reason = format!("Task {task}: {}", clause(&finding.reason));
        }
        if running > 0 && finding.state != State::Running {
            let parts = match work.kind {
                _ if task.is_some() => "tasks",
                "LeaderWorkerSet" => "replicas",
                "RayService" => "clusters",
                _ => "pods",
            };
            finding.reason = format!("Running {running} of {} {parts}. {}", workloads.len(), finding.reason);
            finding.state = State::Running;
        }
        Some(finding)
    }

    fn without_workload(&self, work: &Work<'a>) -> Finding<'a> {
        let is_lasting = matches!(work.kind, "FlyteWorkflow" | "Deployment") && work.job.is_some();
        let end = work.workloads.iter().filter_map(|it| it.status.conditions.if_true(condition::FINISHED)).next_back();
        match (work.job, end.filter(|_| !is_lasting)) {
            (_, Some(end)) if end.reason == "Succeeded" => Finding::new(State::Succeeded, None, ""),
            (_, Some(end)) => Finding::new(State::Failed, None, &end.message),
            (Some(Job::Workflow(workflow)), None) => self.between_tasks(work, workflow),
            (_, None) if work.is_queued() => self.not_composed(work),
            (_, None) => {
                let found = self.of_pods(work, &work.pods, None);
                found.detail("It names no queue, so Berth does not hold it back".to_owned())
            }
        }
    }

    /// A job that names a queue, and has no Workload to wait there.
    fn not_composed(&self, work: &Work<'a>) -> Finding<'a> {
        let (snapshot, meta, spec) = (self.snapshot, work.meta, work.spec());
        let (kind, name, known): (_, _, Vec<_>) = match meta.label(label::PRIORITY_CLASS) {
            Some(name) => ("WorkloadPriorityClass", Some(name), snapshot.workload_classes.keys().collect()),
            None => ("PriorityClass", pod_class(&spec), snapshot.pod_classes.keys().collect()),
        };
        let warning = self.warnings(work).into_iter().rfind(|warning| warning.reason == event::COMPOSE_FAILED);
        let is_missing = |name: &&str| match snapshot.has_all(&[kind]) {
            true => !known.contains(&&Key::cluster(name)),
            false => warning.is_some_and(|warning| warning.action == event::FIND_PRIORITY_CLASS),
        };
        if let Some(name) = name.filter(is_missing) {
            let near = suggestion(name, known.iter().map(|key| key.name()));
            let reason = format!("It names the {kind} {name}, which does not exist{near}");
            return Finding::new(State::Blocked, Cause::PriorityClassMissing, reason)
                .remedy(format!("Name a class that exists, or have an administrator create {name}"));
        }
        let (prebuilt, size) = (label::PREBUILT_WORKLOAD_NAME, berth_api::pod::names::GROUP_TOTAL_COUNT);
        let waiting = |reason| Finding::new(State::Waiting, Cause::NoWorkload, reason);
        if spec["replicas"] == 0 {
            Finding::new(State::Held, None, "It is scaled to 0")
        } else if work.pods.iter().any(|pod| pod.status.phase == "Running") {
            Finding::new(State::Running, None, "It names a queue, but runs without a Workload and uses no quota")
        } else if let Some(name) = meta.annotation(prebuilt).or(meta.label(prebuilt)) {
            waiting(format!("It waits for its prebuilt Workload {name}"))
        } else if let Some(size) = meta.annotation(size).filter(|size| size.parse().is_ok_and(|n| work.pods.len() < n))
        {
            waiting(format!("Only {} of the group's {size} pods exist", work.pods.len()))
                .remedy("Create the rest. A group is queued once it is whole".to_owned())
        } else if let Some(warning) = warning {
            Finding::new(State::Blocked, Cause::NoWorkload, format!("It cannot be queued: {}", warning.message))
        } else {
            let unread = name.filter(|_| !snapshot.has_all(&[kind]));
            waiting("It has no Workload yet, so it is in no line".to_owned())
                .remedy(
                    unread.map(|name| format!("If this lasts, ask an administrator whether the {kind} {name} exists")),
                )
                .remedy("If this lasts, check that Berth's manager runs and manages this namespace".to_owned())
        }
    }
}

/// What a job's own object settles, whatever its Workloads say.
fn from_job_status<'a>(work: &Work<'a>) -> Option<Finding<'a>> {
    let ended = |succeeded, why: &str| match succeeded {
        true => Finding::new(State::Succeeded, None, ""),
        false => Finding::new(State::Failed, None, why),
    };
    let held = |reason| {
        Finding::new(State::Held, Cause::OnHold, reason).remedy(format!("Resume it: {}", resume_command(work)))
    };
    match work.job? {
        Job::Workflow(workflow) => {
            let status = workflow.status().ok().filter(|status| status.phase.is_terminal())?;
            Some(ended(status.phase == berth_flyte::status::Phase::Success, &status.message))
        }
        Job::Pod(pod) => {
            let is_over = pod.has_ended() && work.kind != POD_GROUP;
            is_over.then(|| ended(pod.status.phase == "Succeeded", &pod.status.message))
        }
        Job::Object(job) if work.kind == elastic::KIND.name => {
            let (spec, status) = (job.spec.to_value(), job.status.read::<JobStatus>().unwrap_or_default());
            let message = status.conditions.last().and_then(|last| last.message.as_deref()).unwrap_or_default();
            match (status.state(), spec["cronPolicy"]["schedule"].as_str()) {
                (Some(state), _) if state.has_ended() => Some(ended(state == elastic::State::Succeeded, message)),
                _ if spec["suspend"] == true || spec["cronPolicy"]["suspend"] == true => Some(held("It is suspended")),
                (_, Some(when)) => {
                    Some(Finding::new(State::Running, None, format!("It starts a copy of itself at {when}")))
                }
                _ => None,
            }
        }
        Job::Object(job) => {
            let status = job.status.to_value();
            let conditions = status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] == "True");
            let words = conditions.map(|it| (&it["type"], &it["message"])).chain([(&status["phase"], &Value::Null)]);
            let mut ends = words.filter_map(|(word, why)| match word.as_str()? {
                "Complete" | "Completed" | "Succeeded" => Some(ended(true, "")),
                "Failed" if work.kind == "AppWrapper" => Some(failed_wrapper(job)),
                "Failed" => Some(ended(false, why.as_str().unwrap_or_default())),
                _ => None,
            });
            let is_held = work.workloads.is_empty() && work.meta.annotation(annotation::HOLD) == Some("true");
            // Until its Workload has finished too, it may still hold quota or be tried again.
            ends.next()
                .filter(|_| work.unfinished().next().is_none())
                .or_else(|| is_held.then(|| held("It is on hold")))
        }
    }
}

/// Its phase has no message. The cause is that of the last time that it was unhealthy.
fn failed_wrapper<'a>(wrapper: &JobObject) -> Finding<'a> {
    let status: appwrapper::AppWrapperStatus = wrapper.status.read().unwrap_or_default();
    let unhealthy = status.conditions.if_true(appwrapper::names::condition::UNHEALTHY);
    let reason = unhealthy.map_or("Its status does not say why".to_owned(), |it| match it.message.as_str() {
        "" => it.reason.clone(),
        message => format!("{}: {message}", it.reason),
    });
    let resets = usize::try_from(status.resetting_count).ok().filter(|resets| *resets > 0);
    Finding::new(State::Failed, None, reason)
        .detail(resets.map(|resets| format!("It had started over {}", count(resets, "time"))))
}

pub(crate) fn resume_command(work: &Work) -> String {
    format!("berth resume {} -n {}", work.title(), work.key.namespace())
}

/// The first `priorityClassName` anywhere in a spec.
fn pod_class(spec: &Value) -> Option<&str> {
    match spec {
        Value::Object(fields) => {
            let own = fields.get("priorityClassName").and_then(Value::as_str).filter(|name| !name.is_empty());
            own.or_else(|| fields.values().find_map(pod_class))
        }
        Value::Array(items) => items.iter().find_map(pod_class),
        _ => None,
    }
}
