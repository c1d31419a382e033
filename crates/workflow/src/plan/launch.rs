//! A launch plan that flyteadmin runs as an execution of its own.

use berth_flyte::{
    execution::Signals,
    names::{PARENT, child_execution, label},
    proto::{Identifier, KeyValuePair, LiteralMap, WorkflowExecutionIdentifier},
    status::{Failure, InnerPhase, InnerStatus, NodePhase, NodeStatus},
};
use berth_flyteadmin::proto::admin::{
    Annotations, Envs, ExecutionCreateRequest, ExecutionMetadata, ExecutionSpec, Labels, RawOutputDataConfig,
    execution_metadata::ExecutionMode,
};
use prost::Message;

use super::{
    context::NodeContext,
    observed::Refusal,
    output::Lookup,
    planner::Planner,
    query::{Answer, Launch, Outputs, Query},
    step::{Advance, MALFORMED, Progress, Stop},
};

const LAUNCHES_PER_ROUND: usize = 64;
const NOT_LAUNCHED: &str = "LaunchPlanExecutionFailed";

impl<'a> Planner<'a> {
    /// Nothing if flyteadmin has no answer yet, and then the workflow is woken to ask again.
    pub(super) fn ask(&mut self, query: Query) -> Result<Option<&'a Answer>, Stop> {
        let fetched = self.observed.fetched;
        match (fetched.answers.get(&query), fetched.polls.get(&query)) {
            (Some(answer), _) => Ok(Some(answer)),
            (None, Some(&next)) => {
                self.wake_at(next);
                Ok(None)
            }
            (None, None) => {
                self.plan.lookups.insert(Lookup::Answer(query));
                Err(Stop::NeedsData)
            }
        }
    }

    /// The outputs that flyteadmin gave, or else those at its URI. Nothing if they are neither here nor within reach.
    pub(super) fn outputs_at(&mut self, Outputs { values, uri }: &Outputs) -> Result<Option<LiteralMap>, Stop> {
        if !values.literals.is_empty() || uri.is_empty() {
            return Ok(Some(values.clone()));
        }
        self.locate(uri).map_or(Ok(None), |path| self.message(&path))
    }

    /// The execution that this one recovers, if flyteadmin may be asked about it.
    pub(super) fn earlier_execution(&self) -> Option<&'a str> {
        let (own, earlier) = (self.observed.reported_as?, &self.settings.execution_config.recovery_execution);
        ((&own.project, &own.domain) == (&earlier.project, &earlier.domain)).then_some(&earlier.name)
    }

    /// The execution on whose behalf the plan is called. Berth's login can read every project's, and a tenant cannot.
    fn caller(&self, plan: &Identifier) -> Result<&'a WorkflowExecutionIdentifier, Stop> {
        let unconnected = || Failure::user(MALFORMED, format!("launch plan {} needs flyteadmin", plan.name));
        let id = self.observed.reported_as.ok_or_else(|| Stop::Fail(unconnected()))?;
        if plan.project == id.project || self.observed.config.flyteadmin.launch_plan_projects.contains(&plan.project) {
            return Ok(id);
        }
        let Identifier { name, project, .. } = plan;
        let message = format!(
            "launch plan {name} is of project {project:?}, which is not in workflow.flyteadmin.launchPlanProjects"
        );
        Err(Stop::user(NOT_LAUNCHED, message))
    }

    pub(super) fn output_names(&mut self, plan: &Identifier) -> Result<Vec<&'a String>, Stop> {
        self.caller(plan)?;
        Ok(match self.ask(Query::Interface(plan.encode_to_vec()))? {
            Some(Answer::Names(names)) => names.iter().collect(),
            _ => Vec::new(),
        })
    }

    pub(super) fn launch_plan(&mut self, plan: &Identifier, ctx: &NodeContext, status: &mut NodeStatus) -> Advance {
        let id = self.caller(plan)?;
        let name = child_execution(&id.name, &ctx.id, status.run());
        self.plan.in_use.children.insert(name.clone());
        self.reported.children.insert(name.clone());
        let refusal = self.observed.fetched.refusals.get(&name);
        if let Some(Refusal::Rejected(_, message)) = refusal {
            let message = format!("flyteadmin does not start launch plan {}: {message}", plan.name);
            return Err(Stop::user(NOT_LAUNCHED, message));
        }
        let answer = self.ask(Query::Child(name.clone()))?;
        if let Some(Answer::Absent) = answer {
            if status.phase != NodePhase::Queued || refusal.is_some() {
                return Err(Stop::system("NotFound", format!("flyteadmin has no execution {name}")));
            }
            if self.plan.launches.len() < LAUNCHES_PER_ROUND {
                self.has_room()?;
                let request = self.request(id, name, plan, ctx)?;
                self.written += request.encoded_len();
                let earlier = self.earlier_execution().filter(|_| status.run() == 0);
                self.plan
                    .launches
                    .push(Launch { request, earlier: earlier.map(|name| (name.to_owned(), ctx.id.clone())) });
            }
            return Ok(Progress::Unknown);
        }
        self.mark_running(status);
        status.workflow_node_status = Some(InnerStatus { phase: InnerPhase::Executing, execution_error: None });
        status.message = format!("Waiting for execution {name}");
        let advance = match answer {
            Some(Answer::Outputs(outputs)) => match self.outputs_at(outputs)? {
                Some(outputs) => {
                    self.put(ctx.outputs(status), &outputs)?;
                    Ok(Progress::Ended)
                }
                // An engine may name a file of outputs, and write none for a workflow that has none.
                None if self.output_names(plan)?.is_empty() => {
                    self.put(ctx.outputs(status), &LiteralMap::default())?;
                    Ok(Progress::Ended)
                }
                None => {
                    let message = format!("the outputs of execution {name} cannot be read at {}", outputs.uri);
                    Err(Stop::system("OutputsNotFound", message))
                }
            },
            Some(Answer::Failed(failure)) => Err(Stop::Fail(failure.clone())),
            _ => return Ok(Progress::Running),
        };
        self.reported.children.remove(&name);
        advance
    }

    /// The child inherits all that was set for this execution.
    fn request(
        &mut self,
        id: &WorkflowExecutionIdentifier,
        name: String,
        plan: &Identifier,
        ctx: &NodeContext,
    ) -> Result<ExecutionCreateRequest, Stop> {
        let (meta, settings) = (self.observed.meta, self.settings);
        let (mut labels, mut annotations) = (meta.labels.clone(), meta.annotations.clone());
        labels.retain(|key, _| ![label::EXECUTION_ID, label::SHARD_KEY, label::WORKFLOW_NAME].contains(&key.as_str()));
        annotations.retain(|key, _| key != Signals::ANNOTATION && !key.starts_with("kubectl.kubernetes.io/"));
        annotations.insert(PARENT.into(), meta.name.clone());
        let (config, prefix) = (&settings.execution_config, &settings.raw_output_data_config.output_location_prefix);
        let variables =
            config.environment_variables.clone().into_iter().map(|(key, value)| KeyValuePair { key, value });
        let spec = ExecutionSpec {
            launch_plan: Some(plan.clone()),
            metadata: Some(ExecutionMetadata {
                mode: ExecutionMode::ChildWorkflow.into(),
                parent_node_execution: Some(id.node(&ctx.id)),
            }),
            labels: Some(Labels { values: labels }),
            annotations: Some(Annotations { values: annotations }),
            security_context: Some(settings.security_context.clone()),
            max_parallelism: config.max_parallelism.try_into().unwrap_or(i32::MAX),
            raw_output_data_config: Some(RawOutputDataConfig { output_location_prefix: prefix.clone() }),
            interruptible: config.interruptible,
            overwrite_cache: config.overwrite_cache,
            envs: Some(Envs { values: variables.collect() }),
        };
        let (project, domain, inputs) = (id.project.clone(), id.domain.clone(), self.literals(&ctx.inputs)?);
        Ok(ExecutionCreateRequest { project, domain, name, spec: Some(spec), inputs: Some((*inputs).clone()) })
    }
}
