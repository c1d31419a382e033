//! A task, whatever runs it: the cache, the files that a run leaves behind, and the graph of a dynamic task.

use std::sync::Arc;

use berth_flyte::{
    compile::{self, LaunchPlans, Reference},
    graph::Definition,
    names::{DYNAMIC_NODE, NODE_ANNOTATION},
    proto::{DynamicJobSpec, ErrorDocument, LiteralMap, container_error::Kind, execution_error::ErrorKind},
    runnable::ECHO,
    status::{DynamicStatus, Failure, InnerPhase, NodePhase, NodeStatus, TaskPhase, TaskStatus},
};

use super::{
    job::job_name,
    planner::Planner,
    pod_state::deleted,
    scope::{Scope, Task},
    status::wait,
    step::{Advance, Progress, Stop, or_miss},
};

const ERROR: &str = "error.pb";
const FUTURES: &str = "futures.pb";

/// Relaunches are free, but not endless.
const MAX_RUNS: u32 = 10_000;

impl Planner<'_> {
    pub(super) fn task(&mut self, task: &Task, status: &mut NodeStatus) -> Advance {
        if task.template.r#type == ECHO {
            return self.echo(task, status);
        }
        if status.run() > MAX_RUNS {
            return Err(Stop::system("TooManyRuns", format!("it has had more than {MAX_RUNS} pods")));
        }
        let name = task.ctx.pod_name(&self.observed.meta.name, status.run());
        let (children, is_distributed) = (self.observed.children, self.is_distributed(task));
        let name = if is_distributed { job_name(&name) } else { name };
        let (pod, job) = (children.pods.get(&name), children.jobs.get(&name));
        let mut holders = pod.map(|pod| &pod.metadata).into_iter().chain(job.map(|job| &job.metadata));
        // Names are hashed to 32 bits, so two nodes can come to the same.
        if holders.any(|it| it.annotation(NODE_ANNOTATION) != Some(&task.ctx.path))
            && status.dynamic_node_status.is_none()
        {
            return Ok(self.relaunch(status, String::new()));
        }
        let holds_reservation = self.reserve(task)?;
        if status.dynamic_node_status.is_some() {
            return self.dynamic(task, status);
        }
        if self.evicted_pods.contains(&name) {
            return Ok(self.relaunch(status, "Evicted".to_owned()));
        }
        if let Some(pod) = pod {
            return self.follow_pod(task, pod, status);
        }
        if let Some(job) = job.filter(|job| !job.metadata.is_deleting()) {
            return self.follow_job(task, job, status);
        }
        match status.task.unwrap_or_default().phase {
            TaskPhase::Queued | TaskPhase::Initializing | TaskPhase::Running => {
                let kind = if is_distributed { &*self.plugin(task)?.kind.name } else { "pod" };
                let failure = Failure::system("ResourceDeletedExternally", format!("{kind} {name} is gone"));
                return self.result_from_files(task, status, failure);
            }
            TaskPhase::Aborted => return self.result_from_files(task, status, deleted(&name)),
            TaskPhase::Undefined | TaskPhase::WaitingForCache if status.run() == 0 => {
                if self.recover(task.key, task.ctx, status)? || self.take_from_cache(task, status)? {
                    return Ok(Progress::Ended);
                }
                if !holds_reservation {
                    return Ok(wait(status, TaskPhase::WaitingForCache, "Waiting for a run with the same inputs"));
                }
                status.task = Some(TaskStatus { phase: TaskPhase::NotReady });
            }
            _ => {}
        }
        self.admit(task, name, status)
    }

    /// For a pod that is gone, or whose exit code says nothing since it was told to stop.
    pub(super) fn result_from_files(&mut self, task: &Task, status: &mut NodeStatus, otherwise: Failure) -> Advance {
        let (folder, outputs) = (task.ctx.run_folder(status), task.ctx.outputs(status));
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
    pub(super) fn reported_error(&mut self, task: &Task, status: &NodeStatus) -> Result<Option<Stop>, Stop> {
        let folder = task.ctx.run_folder(status);
        let mut error = self.message::<ErrorDocument>(&folder.join(ERROR))?.map(|it| it.error.unwrap_or_default());
        if error.is_none() && self.is_distributed(task) {
            error = self.earliest_error(&folder)?;
        }
        Ok(error.map(|error| {
            let failure_of = if error.origin() == ErrorKind::System { Failure::system } else { Failure::user };
            let failure = failure_of(&error.code, &error.message);
            if error.kind() == Kind::Recoverable { Stop::Retry(failure) } else { Stop::Fail(failure) }
        }))
    }

    pub(super) fn collect(&mut self, task: &Task, status: &mut NodeStatus) -> Advance {
        let (folder, outputs) = (task.ctx.run_folder(status), task.ctx.outputs(status));
        self.prefetch([&folder.join(ERROR), &folder.join(FUTURES), &outputs])?;
        if let Some(stop) = self.reported_error(task, status)? {
            return Err(stop);
        }
        let futures = folder.join(FUTURES);
        if self.blob(&futures)?.is_some() {
            if self.observed.reported_as.is_some() {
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
        self.save_for_reuse(task, key.as_deref(), status).map(|()| Progress::Ended)
    }

    fn futures(&mut self, task: &Task, status: &NodeStatus) -> Result<Arc<Definition>, Stop> {
        let Task { template, ctx, .. } = task;
        // A mapped task declares lists, which is not what one item returns.
        let interface = template.interface.as_ref().filter(|_| ctx.item.is_none());
        let (observed, settings) = (self.observed, self.settings);
        let registry = |wanted: &Reference| observed.fetched.holder_of(wanted);
        let plans = match observed.reported_as {
            Some(_) => LaunchPlans::Flyteadmin,
            None => LaunchPlans::Within(settings.embedded.as_ref(), &registry),
        };
        let build = |job| compile::dynamic(job, template.id.clone(), interface.cloned(), plans);
        self.compiled(&ctx.run_folder(status).join(FUTURES), "DynamicWorkflowBuildFailed", build)
    }

    fn dynamic(&mut self, task: &Task, status: &mut NodeStatus) -> Advance {
        let (ctx, definition) = (task.ctx, self.futures(task, status)?);
        // Both are read first, so that the round in which the graph ends can also record that.
        let (key, _) = (self.cache_key(task)?, self.inputs_digest(ctx)?);

        let (parent, inputs, outputs) = (ctx.within(status), ctx.inputs.clone(), ctx.outputs(status));
        let scope = Scope { definition: &definition, graph: &definition.spec, parent, inputs, outputs };
        let dynamic = status.dynamic_node_status.get_or_insert_default();
        let inner = status.sub_node_status.entry(DYNAMIC_NODE.into()).or_default();
        let advance = self.graph(&scope, &mut inner.sub_node_status, &mut dynamic.error);
        inner.phase = if advance == Ok(Progress::Ended) { NodePhase::Succeeded } else { NodePhase::Running };
        if advance == Ok(Progress::Ended) {
            self.save_for_reuse(task, key.as_deref(), status)?;
        }
        advance
    }
}
