//! Runs a task as one pod: creates the pod, and follows it to its end. What the task left behind is read in `task`.

use berth_api::{Meta, kueue::names::annotation, pod::Pod};
use berth_flyte::status::{NodeStatus, TaskPhase, TaskStatus, shorten};
use jiff::SignedDuration;
use serde_json::Value;

use super::{
    observed::Refusal,
    output::{Body, Creation, Lookup, NewJob},
    planner::Planner,
    pod::{PodBuilder, PodError, mounted_folders},
    pod_state::{PodState, deleted, may_run, waiting_for},
    scope::Task,
    status::wait,
    step::{Advance, Progress, Stop},
};

const MARKER: &str = "launched";
/// More would keep the round from seeing the pods that end meanwhile.
const CREATIONS_PER_ROUND: usize = 128;
const NODE_LOST: &str = "Moved, since its node was lost";

fn malformed(cause: PodError) -> Stop {
    Stop::user("BadTaskSpecification", cause)
}

fn off_sick_node(pod: &Pod, resource: &str) -> String {
    format!("Moved off node {}, where {resource} is bad", pod.node_name())
}

impl Planner<'_> {
    /// Whether an earlier manager got as far as creating the pod of this name.
    pub(super) fn may_have_run(&mut self, task: &Task, name: &str, status: &NodeStatus) -> Result<bool, Stop> {
        let marker = task.ctx.run_folder(status).join(MARKER);
        Ok(!self.observed.fetched.marked.contains(name) && self.blob(&marker)?.is_some())
    }

    /// Creates the pod, or the job in its place, unless it may have run already. `workload` has been admitted.
    pub(super) fn launch(
        &mut self,
        task: &Task,
        name: String,
        pod: Value,
        job: Option<NewJob>,
        workload: Option<String>,
        status: &mut NodeStatus,
    ) -> Advance {
        if self.may_have_run(task, &name, status)? {
            return Ok(self.relaunch(status, String::new()));
        }
        let marker = task.ctx.run_folder(status).join(MARKER);
        let template = task.ctx.folder.join("task.pb");
        if pod.to_string().contains(template.as_str()) {
            self.put(template, task.template)?;
        }
        let folders = mounted_folders(&pod);
        let body = job.map_or(Body::Pod(pod), Body::Job);
        self.plan.creations.push(Creation::Run { name, body, marker, folders, workload });
        Ok(Progress::Unknown)
    }

    /// What keeps the pod or Workload of this name from being created in this round.
    pub(super) fn creation_blocker(&mut self, name: &str, status: &mut NodeStatus) -> Result<Option<Progress>, Stop> {
        Ok(match (self.observed.fetched.refusals.get(name), &self.observed.fetched.quota_backoff) {
            (Some(Refusal::Rejected(rejection, message)), _) => return Err(rejection.stop(message)),
            (Some(Refusal::NameTaken), _) => Some(self.relaunch(status, String::new())),
            (Some(Refusal::NotYetCached), _) => Some(Progress::Unknown),
            (Some(Refusal::NoPlace), _) => {
                Some(wait(status, TaskPhase::WaitingForResources, "Waiting for another node"))
            }
            (None, Some(quota_backoff)) if !self.is_due(Some(quota_backoff.until)) => Some(wait(
                status,
                TaskPhase::WaitingForResources,
                &format!("Waiting for room in ResourceQuota {}", quota_backoff.quota),
            )),
            (None, _) if self.plan.creations.len() >= CREATIONS_PER_ROUND => Some(Progress::Unknown),
            (None, _) => None,
        })
    }

    /// The `template` of the PodTemplate that the task's pods are laid over.
    pub(super) fn pod_template(&mut self, task: &Task) -> Result<Option<Value>, Stop> {
        let own = task.template.metadata.as_ref().map(|it| &it.pod_template_name).filter(|name| !name.is_empty());
        let wanted = own.unwrap_or(&self.observed.config.pods.default_pod_template_name);
        match self.observed.fetched.pod_templates.get(wanted) {
            _ if wanted.is_empty() => Ok(None),
            Some(None) if own.is_some() => Err(malformed(PodError::NoTemplate(wanted.clone()))),
            Some(found) => Ok(found.clone()),
            None => {
                self.plan.lookups.insert(Lookup::PodTemplate(wanted.clone()));
                Err(Stop::NeedsData)
            }
        }
    }

    pub(super) fn pod_body(&mut self, task: &Task, name: &str, status: &NodeStatus) -> Result<Value, Stop> {
        // Both are asked for in one round.
        let (inputs, base) = (self.literals(&task.ctx.inputs), self.pod_template(task)?);
        let (observed, settings) = (self.observed, self.settings);
        let builder = PodBuilder { observed, settings, task, status, name, inputs: &*inputs?, role: None };
        builder.build(base.as_ref()).map_err(malformed)
    }

    /// `run` is the task's pod or job.
    pub(super) fn mark_started(&self, run: &Meta, status: &mut NodeStatus) {
        self.mark_running(status);
        // One phase for all of a pod's life, which saves two writes for each task.
        status.task = Some(TaskStatus { phase: TaskPhase::Running });
        // An item of a map keeps no times. A pod's are cut to the second.
        status.la_started_at = status.la_started_at.or(run.created().checked_add(SignedDuration::from_secs(1)).ok());
    }

    pub(super) fn follow_pod(&mut self, task: &Task, pod: &Pod, status: &mut NodeStatus) -> Advance {
        let (observed, name) = (self.observed, &pod.metadata.name);
        let was_interrupted = status.task.is_some_and(|task| task.phase == TaskPhase::Aborted);
        if pod.metadata.is_deleting() && (was_interrupted || may_run(pod)) {
            return self.follow_deleted(task, pod, status);
        }
        let workload = pod.metadata.annotation(annotation::WORKLOAD);
        self.plan.in_use.pods.insert(name.clone());
        self.plan.in_use.workloads.extend(workload.map(str::to_owned));
        self.mark_started(&pod.metadata, status);

        let state = PodState::of(pod, &observed.config.pods, observed.now);
        if state == PodState::Succeeded {
            return self.collect(task, status);
        }
        if let Some(resource) = observed.children.sick.get(name) {
            return Ok(self.relaunch(status, off_sick_node(pod, resource)));
        }
        match state {
            PodState::Live { note, deadline } => {
                if let Some(why) = workload.and_then(|name| self.eviction(name)) {
                    return Ok(self.relaunch(status, why));
                }
                if observed.children.misplaced.contains(name) {
                    return Ok(self.relaunch(status, NODE_LOST.to_owned()));
                }
                self.is_due(deadline);
                status.message = shorten(&note, 256);
                Ok(Progress::Running)
            }
            PodState::Failed(stop) => Err(self.reported_error(task, status)?.unwrap_or(stop)),
            PodState::Succeeded => Ok(Progress::Ended),
        }
    }

    /// A pod that was deleted as it ran may yet finish its work, such as on a node that is cut off. Neither it nor its
    /// Workload is in use any more, so the cleanup lets them go.
    fn follow_deleted(&mut self, task: &Task, pod: &Pod, status: &mut NodeStatus) -> Advance {
        if let Some(resource) = self.observed.children.sick.get(&pod.metadata.name) {
            return Ok(self.relaunch(status, off_sick_node(pod, resource)));
        }
        if !may_run(pod) {
            return self.result_from_files(task, status, deleted(&pod.metadata.name));
        }
        self.mark_running(status);
        (status.task, status.message) = (Some(TaskStatus { phase: TaskPhase::Aborted }), waiting_for(pod));
        Ok(Progress::Waiting)
    }

    /// Why the pod must leave its node, if it must.
    pub(super) fn reason_to_move(&self, pod: &Pod) -> Option<String> {
        let (children, name) = (self.observed.children, &pod.metadata.name);
        let sick = children.sick.get(name).map(|resource| off_sick_node(pod, resource));
        sick.or_else(|| children.misplaced.contains(name).then(|| NODE_LOST.to_owned()))
    }
}
