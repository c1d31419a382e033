//! A task: one pod for each run, and for a dynamic task, the graph that the pod leaves behind.

use std::sync::Arc;

use berth_api::{kueue::names::annotation, pod::Pod};
use berth_flyte::{
    compile,
    graph::{Definition, Node},
    names::DYNAMIC_NODE,
    proto::{
        DynamicJobSpec, ErrorDocument, LiteralMap, TaskTemplate, container_error::Kind, execution_error::ErrorKind,
    },
    status::{DynamicStatus, Failure, InnerPhase, NodePhase, NodeStatus, TaskPhase, TaskStatus, shorten},
};
use jiff::SignedDuration;
use serde_json::Value;

use super::{
    Creation, Flow, Need, Place, Progress, Round, Stop,
    graph::Scope,
    reuse::or_miss,
    verdict::{self, Verdict},
};
use crate::{
    NODE_ANNOTATION,
    observe::Refusal,
    pod::{Attempt, mounted_folders},
};

const ERROR: &str = "error.pb";
const FUTURES: &str = "futures.pb";
const MARKER: &str = "launched";
/// Relaunches are free, but not endless.
const MAX_RUNS: u32 = 10_000;
/// More would keep the round from seeing the pods that end meanwhile.
const CREATIONS_PER_ROUND: usize = 128;

pub(crate) struct Task<'a> {
    pub(super) key: &'a str,
    pub(crate) template: &'a TaskTemplate,
    pub(crate) node: &'a Node,
    /// The id of the graph that it is in.
    pub(crate) workflow: &'a str,
    pub(crate) place: &'a Place,
}

pub(super) fn wait(status: &mut NodeStatus, phase: TaskPhase, message: &str) -> Progress {
    (status.phase, status.task, status.message) =
        (NodePhase::Queued, Some(TaskStatus { phase }), shorten(message, 256));
    Progress::Waiting
}

pub(super) fn waiting_for(pod: &Pod) -> String {
    match (&pod.metadata.name, pod.node_name()) {
        (name, node) if node.is_empty() => format!("Waiting for pod {name} to stop"),
        (name, node) => format!("Waiting for pod {name} to stop; if node {node} is down for good, delete that node"),
    }
}

impl Round<'_> {
    pub(super) fn task(&mut self, task: &Task, status: &mut NodeStatus) -> Flow {
        if status.run() > MAX_RUNS {
            return Err(Stop::Fail(Failure::system("TooManyRuns", format!("it has had more than {MAX_RUNS} pods"))));
        }
        let name = task.place.pod_name(&self.seen.meta.name, status.run());
        let pod = self.seen.children.pods.get(&name);
        // Names are hashed to 32 bits, so two nodes can come to the same.
        if pod.is_some_and(|pod| pod.metadata.annotation(NODE_ANNOTATION) != Some(&task.place.path))
            && status.dynamic_node_status.is_none()
        {
            return Ok(self.relaunch(status, String::new()));
        }
        let has_turn = self.reserve(task)?;
        if status.dynamic_node_status.is_some() {
            return self.dynamic(task, status);
        }
        if self.yielded.contains(&name) {
            return Ok(self.relaunch(status, "Evicted".to_owned()));
        }
        if let Some(pod) = pod {
            return self.follow(task, pod, status);
        }
        match status.task.unwrap_or_default().phase {
            TaskPhase::Queued | TaskPhase::Initializing | TaskPhase::Running => {
                let failure = Failure::system("ResourceDeletedExternally", format!("pod {name} is gone"));
                return self.judge_by_files(task, status, failure);
            }
            TaskPhase::Aborted => return self.judge_by_files(task, status, verdict::deleted(&name)),
            TaskPhase::Undefined | TaskPhase::WaitingForCache if status.run() == 0 => {
                if self.recover(task.key, task.place, status)? || self.take_from_cache(task, status)? {
                    return Ok(Progress::Ended);
                }
                if !has_turn {
                    return Ok(wait(status, TaskPhase::WaitingForCache, "Waiting for a run with the same inputs"));
                }
                status.task = Some(TaskStatus { phase: TaskPhase::NotReady });
            }
            _ => {}
        }
        self.admit(task, name, status)
    }

    /// Whether an earlier manager got as far as creating the pod of this name.
    pub(super) fn may_have_run(&mut self, task: &Task, name: &str, status: &NodeStatus) -> Result<bool, Stop> {
        let marker = task.place.run_folder(status).join(MARKER);
        Ok(!self.seen.known.marked.contains(name) && self.blob(&marker)?.is_some())
    }

    /// Creates the pod, unless it may have run already. `workload` has been admitted.
    pub(super) fn launch(
        &mut self,
        task: &Task,
        name: String,
        body: Value,
        workload: Option<String>,
        status: &mut NodeStatus,
    ) -> Flow {
        if self.may_have_run(task, &name, status)? {
            return Ok(self.relaunch(status, String::new()));
        }
        let marker = task.place.run_folder(status).join(MARKER);
        let template = task.place.folder.join("task.pb");
        if body.to_string().contains(template.as_str()) {
            self.put(template, task.template)?;
        }
        let folders = mounted_folders(&body);
        self.plan.creations.push(Creation::Pod { name, body, marker, folders, workload });
        Ok(Progress::Unknown)
    }

    /// What keeps the pod or Workload of this name from being created in this round.
    pub(super) fn obstacle(&mut self, name: &str, status: &mut NodeStatus) -> Result<Option<Progress>, Stop> {
        Ok(match (self.seen.known.refusals.get(name), &self.seen.known.hold) {
            (Some(Refusal::Denied { code, message }), _) => return Err(verdict::refused(*code, message)),
            (Some(Refusal::Taken), _) => Some(self.relaunch(status, String::new())),
            (Some(Refusal::Unseen), _) => Some(Progress::Unknown),
            (None, Some(hold)) if !self.is_due(Some(hold.until)) => {
                Some(wait(status, TaskPhase::WaitingForResources, &hold.message))
            }
            (None, _) if self.plan.creations.len() >= CREATIONS_PER_ROUND => Some(Progress::Unknown),
            (None, _) => None,
        })
    }

    pub(super) fn pod_body(&mut self, task: &Task, name: &str, status: &NodeStatus) -> Result<Value, Stop> {
        let malformed = |cause: String| Stop::Fail(Failure::user("BadTaskSpecification", cause));
        let own = task.template.metadata.as_ref().map(|it| &it.pod_template_name).filter(|name| !name.is_empty());
        let wanted = own.unwrap_or(&self.seen.config.pods.default_pod_template_name);
        let inputs = self.literals(&task.place.inputs);
        let base = match self.seen.known.pod_templates.get(wanted) {
            _ if wanted.is_empty() => None,
            Some(None) if own.is_some() => return Err(malformed(format!("there is no PodTemplate {wanted}"))),
            Some(found) => found.as_ref(),
            None => {
                self.plan.needs.insert(Need::PodTemplate(wanted.clone()));
                return Err(Stop::Unread);
            }
        };
        let attempt = Attempt { seen: self.seen, settings: self.settings, task, status, name, inputs: &*inputs? };
        attempt.pod(base).map_err(malformed)
    }

    fn follow(&mut self, task: &Task, pod: &Pod, status: &mut NodeStatus) -> Flow {
        let (seen, name) = (self.seen, &pod.metadata.name);
        let was_interrupted = status.task.is_some_and(|task| task.phase == TaskPhase::Aborted);
        if pod.metadata.is_deleting() && (was_interrupted || verdict::may_run(pod)) {
            return self.follow_deleted(task, pod, status);
        }
        let workload = pod.metadata.annotation(annotation::WORKLOAD);
        self.plan.in_use.pods.insert(name.clone());
        self.plan.in_use.workloads.extend(workload.map(str::to_owned));
        self.mark_running(status);
        // One phase for all of a pod's life, which saves two writes for each task.
        status.task = Some(TaskStatus { phase: TaskPhase::Running });
        // An item of a map keeps no times. A pod's are cut to the second.
        status.la_started_at =
            status.la_started_at.or(pod.metadata.created().checked_add(SignedDuration::from_secs(1)).ok());

        let verdict = verdict::of(pod, &seen.config.pods, seen.now);
        if verdict == Verdict::Succeeded {
            return self.collect(task, status);
        }
        if let Some(resource) = seen.children.sick.get(name) {
            return Ok(self.move_off(pod, resource, status));
        }
        match verdict {
            Verdict::Live { note, deadline } => {
                if let Some(why) = workload.and_then(|name| self.eviction(name)) {
                    return Ok(self.relaunch(status, why));
                }
                self.is_due(deadline);
                status.message = shorten(&note, 256);
                Ok(Progress::Running)
            }
            Verdict::Failed(stop) => Err(self.reported_error(task, status)?.unwrap_or(stop)),
            Verdict::Succeeded => Ok(Progress::Ended),
        }
    }

    /// A pod that was deleted as it ran may yet finish its work, such as on a node that is cut off. Neither it nor its
    /// Workload is in use any more, so the sweep lets them go.
    fn follow_deleted(&mut self, task: &Task, pod: &Pod, status: &mut NodeStatus) -> Flow {
        if let Some(resource) = self.seen.children.sick.get(&pod.metadata.name) {
            return Ok(self.move_off(pod, resource, status));
        }
        if !verdict::may_run(pod) {
            return self.judge_by_files(task, status, verdict::deleted(&pod.metadata.name));
        }
        self.mark_running(status);
        (status.task, status.message) = (Some(TaskStatus { phase: TaskPhase::Aborted }), waiting_for(pod));
        Ok(Progress::Waiting)
    }

    fn move_off(&self, pod: &Pod, resource: &str, status: &mut NodeStatus) -> Progress {
        self.relaunch(status, format!("Moved off node {}, where {resource} is bad", pod.node_name()))
    }

    /// For a pod that is gone, or whose exit code says nothing since it was told to stop.
    fn judge_by_files(&mut self, task: &Task, status: &mut NodeStatus, otherwise: Failure) -> Flow {
        let (folder, outputs) = (task.place.run_folder(status), task.place.outputs(status));
        self.prefetch([&folder.join(ERROR), &folder.join(FUTURES), &outputs])?;
        // It may have been cut short while it wrote any of them.
        if let Some(stop) = or_miss(self.reported_error(task, status))? {
            return Err(stop);
        }
        let graph = or_miss(self.message::<DynamicJobSpec>(&folder.join(FUTURES)))?;
        let written = or_miss(self.message::<LiteralMap>(&outputs))?;
        let is_whole = |found: LiteralMap| task.template.outputs().keys().all(|name| found.literals.contains_key(name));
        if graph.is_some_and(|graph| !graph.nodes.is_empty()) || written.is_some_and(is_whole) {
            self.collect(task, status)
        } else {
            Err(Stop::Retry(otherwise))
        }
    }

    /// flytekit exits with 0 even when the task fails, and only this file tells.
    fn reported_error(&mut self, task: &Task, status: &NodeStatus) -> Result<Option<Stop>, Stop> {
        let document = self.message::<ErrorDocument>(&task.place.run_folder(status).join(ERROR))?;
        Ok(document.map(|document| {
            let error = document.error.unwrap_or_default();
            let blame = if error.origin() == ErrorKind::System { Failure::system } else { Failure::user };
            let failure = blame(&error.code, &error.message);
            if error.kind() == Kind::Recoverable { Stop::Retry(failure) } else { Stop::Fail(failure) }
        }))
    }

    fn collect(&mut self, task: &Task, status: &mut NodeStatus) -> Flow {
        let (folder, outputs) = (task.place.run_folder(status), task.place.outputs(status));
        self.prefetch([&folder.join(ERROR), &folder.join(FUTURES), &outputs])?;
        if let Some(stop) = self.reported_error(task, status)? {
            return Err(stop);
        }
        let futures = folder.join(FUTURES);
        if self.blob(&futures)?.is_some() {
            if self.seen.reported_as.is_some() {
                let (definition, job) = (self.futures(task, status)?, self.message(&futures)?.unwrap_or_default());
                self.report_dynamic(task, (job, &futures), &definition, status);
            }
            status.dynamic_node_status = Some(DynamicStatus { phase: InnerPhase::Executing, error: None });
            (status.phase, status.task, status.berth.slots) = (NodePhase::DynamicRunning, None, 0);
            return self.dynamic(task, status);
        }
        let (written, key) = (self.literals(&outputs)?, self.cache_key(task)?);
        if let Some(name) = task.template.outputs().keys().find(|name| !written.literals.contains_key(*name)) {
            return Err(Stop::Retry(Failure::user("OutputsNotFound", format!("the task ended without output {name}"))));
        }
        self.keep(task, key.as_deref(), status).map(|()| Progress::Ended)
    }

    fn futures(&mut self, task: &Task, status: &NodeStatus) -> Result<Arc<Definition>, Stop> {
        let Task { template, place, .. } = task;
        // A mapped task declares lists, which is not what one item returns.
        let interface = template.interface.as_ref().filter(|_| place.item.is_none());
        let build = |job| compile::dynamic(job, template.id.clone(), interface.cloned());
        self.compiled(&place.run_folder(status).join(FUTURES), "DynamicWorkflowBuildFailed", build)
    }

    fn dynamic(&mut self, task: &Task, status: &mut NodeStatus) -> Flow {
        let (place, definition) = (task.place, self.futures(task, status)?);
        // Both are read first, so that the round in which the graph ends can also record that.
        let (key, _) = (self.cache_key(task)?, self.inputs_digest(place)?);

        let (parent, inputs, outputs) = (place.within(status), place.inputs.clone(), place.outputs(status));
        let scope = Scope { definition: &definition, graph: &definition.spec, parent, inputs, outputs };
        let dynamic = status.dynamic_node_status.get_or_insert_default();
        let inner = status.sub_node_status.entry(DYNAMIC_NODE.into()).or_default();
        let flow = self.graph(&scope, &mut inner.sub_node_status, &mut dynamic.error);
        inner.phase = if flow == Ok(Progress::Ended) { NodePhase::Succeeded } else { NodePhase::Running };
        if flow == Ok(Progress::Ended) {
            self.keep(task, key.as_deref(), status)?;
        }
        flow
    }
}
