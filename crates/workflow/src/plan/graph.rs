//! One graph: the workflow's own, a sub-workflow's or a dynamic task's.

use std::sync::Arc;

use berth_flyte::{
    binding::{self, Upstream},
    graph::{Node, NodeKind},
    proto::{Binding, Literal, LiteralMap},
    status::{Failure, NodePhase, NodeStatus, Nodes, failed_node},
};

use super::{
    context::{NodeContext, Parent},
    planner::Planner,
    scope::Scope,
    status::abort,
    step::{Advance, Progress, Stop},
};

/// The input by which a failure node learns the cause.
const ERROR_INPUT: &str = "err";

impl Planner<'_> {
    /// `error` is the graph's own record of its failure, kept while it cleans up.
    pub(super) fn graph(&mut self, scope: &Scope, nodes: &mut Nodes, error: &mut Option<Failure>) -> Advance {
        if error.is_none() {
            let planned = self.plan.starts();
            match self.advance(scope, nodes) {
                Err(Stop::Retry(failure) | Stop::Fail(failure)) => *error = Some(failure),
                advance => return advance,
            }
            self.plan.cancel(planned);
            abort(nodes, self.observed.now);
        }
        let (failure, children) = (error.clone().unwrap_or_default(), self.observed.children);
        let Some(handler) = &scope.graph.on_failure else { return Err(Stop::Fail(failure)) };
        let has_begun = nodes.contains_key(&handler.id) || children.has_begun(&scope.parent.path_of(&handler.id));
        if !has_begun && children.is_busy(&scope.parent.path) {
            return Ok(Progress::Running);
        }
        match self.start_or_advance(scope, handler, &scope.parent, nodes, Some(&failure)) {
            Progress::Ended => Err(Stop::Fail(match nodes.get(&handler.id).and_then(|status| status.error.as_ref()) {
                Some(own) => {
                    let message = format!("the failure node failed: {}\nIt ran after {failure}", own.message);
                    Failure { kind: own.kind, ..Failure::user(&own.code, message) }
                }
                None => failure,
            })),
            progress => Ok(progress),
        }
    }

    fn advance(&mut self, scope: &Scope, nodes: &mut Nodes) -> Advance {
        let (mut progress, mut failures) = (Progress::Ended, Vec::new());
        for node in scope.graph.order.iter().filter_map(|id| scope.graph.nodes.get(id)) {
            progress = progress.max(self.start_or_advance(scope, node, &scope.parent, nodes, None));
            if let Some(status) = nodes.get(&node.id).filter(|status| status.phase.has_failed()) {
                failures.push((status.stopped_at, status.error.clone().unwrap_or_default()));
                if !scope.graph.runs_to_completion() {
                    progress = Progress::Ended;
                    break;
                }
            }
        }
        if progress != Progress::Ended {
            return Ok(progress);
        }
        if let Some((_, first)) = failures.into_iter().min_by_key(|(time, _)| *time) {
            return Err(Stop::Fail(first));
        }
        let outputs = self.resolve(scope, &scope.graph.output_bindings, nodes)?;
        self.put(scope.outputs.clone(), &outputs)?;
        Ok(Progress::Ended)
    }

    /// Starts a node if it is ready, and advances it. `cause` is given to a failure node.
    pub(super) fn start_or_advance(
        &mut self,
        scope: &Scope,
        node: &Node,
        parent: &Parent,
        nodes: &mut Nodes,
        cause: Option<&Failure>,
    ) -> Progress {
        let phase_of = |id: &String| nodes.get(id).map(|status| status.phase).unwrap_or_default();
        let needed = || node.needs.iter().map(phase_of).filter(|_| cause.is_none());
        match phase_of(&node.id) {
            phase if phase.is_terminal() => return Progress::Ended,
            NodePhase::NotYetStarted if needed().any(|phase| phase.is_terminal() && !phase.has_outputs()) => {
                let status = NodeStatus { phase: NodePhase::Skipped, ..NodeStatus::default() };
                self.report_end(scope.subject(node, &parent.child(&node.id)), &status);
                nodes.insert(node.id.clone(), Box::new(status));
                return Progress::Ended;
            }
            NodePhase::NotYetStarted if !needed().all(NodePhase::has_outputs) => return Progress::Waiting,
            _ => {}
        }

        let (ctx, mut status) = (parent.child(&node.id), nodes.remove(&node.id).unwrap_or_default());
        let progress = match status.phase {
            NodePhase::NotYetStarted => match self.start(scope, node, &ctx, &mut status, nodes, cause) {
                Ok(Progress::Running) => self.node(scope, node, &ctx, &mut status, nodes),
                advance => {
                    let progress = self.finish_attempt(node, None, advance, &mut status);
                    self.report_end(scope.subject(node, &ctx), &status);
                    progress
                }
            },
            _ => self.node(scope, node, &ctx, &mut status, nodes),
        };
        if status.phase != NodePhase::NotYetStarted {
            nodes.insert(node.id.clone(), status);
        }
        progress
    }

    /// The parallelism limits starts alone, so work that is running is always looked at.
    fn start(
        &mut self,
        scope: &Scope,
        node: &Node,
        ctx: &NodeContext,
        status: &mut NodeStatus,
        nodes: &Nodes,
        cause: Option<&Failure>,
    ) -> Advance {
        let work = scope.definition.kind_of(node);
        let takes_slot = match work {
            Ok(NodeKind::Task(..) | NodeKind::LaunchPlan(_)) => !ctx.is_mapped,
            Ok(NodeKind::Array(array)) => !ctx.is_mapped && !self.shares_parallelism(array, ctx),
            _ => false,
        };
        if self.is_full() {
            return Ok(Progress::Unknown);
        }
        if takes_slot && !self.has_free_slot() && !self.observed.children.has_begun(&ctx.path) {
            return Ok(Progress::Waiting);
        }
        // The slot is kept for this round even if the inputs are not read yet, or all would be read at once.
        self.slots = self.slots.saturating_add(takes_slot.into());
        let mut inputs = self.resolve(scope, &node.input_bindings, nodes)?;
        let is_declared = matches!(work, Ok(NodeKind::Task(_, task)) if task.inputs().contains_key(ERROR_INPUT));
        if let Some(cause) = cause.filter(|_| is_declared || inputs.literals.contains_key(ERROR_INPUT)) {
            let error = Literal::error(failed_node(nodes, cause).unwrap_or_default(), cause.message.clone());
            inputs.literals.insert(ERROR_INPUT.into(), error);
        }
        // A failure node answers this execution's failure, not an earlier one's.
        let recovered = if cause.is_none() { self.earlier_outputs(scope.subject(node, ctx), &inputs)? } else { None };
        // A task reads its file even if it is empty, and so does flyteadmin.
        let is_read =
            self.observed.reported_as.is_some() || !matches!(work, Ok(NodeKind::Sleep(_) | NodeKind::Signal(_)));
        if is_read || !inputs.literals.is_empty() {
            self.copy_input_files(scope.definition, node, ctx, &mut inputs);
            self.put(ctx.inputs.clone(), &inputs)?;
        }
        if let Some(outputs) = recovered {
            self.put(ctx.outputs(status), &outputs)?;
            status.phase = NodePhase::Recovered;
            return Ok(Progress::Ended);
        }
        self.begin(status);
        status.berth.slots = takes_slot.into();
        Ok(Progress::Running)
    }

    pub(super) fn resolve(&mut self, scope: &Scope, bindings: &[Binding], nodes: &Nodes) -> Result<LiteralMap, Stop> {
        let promises = bindings.iter().flat_map(Binding::promises);
        let paths: Vec<_> = promises.filter_map(|promise| scope.outputs_of(&promise.node_id, nodes)).collect();
        self.prefetch(&paths)?;
        let limit = self.observed.config.max_output_bytes();
        let mut values = binding::resolve(bindings, &mut Siblings { planner: self, scope, nodes }, limit)?;
        values.restore_paths();
        Ok(values)
    }
}

struct Siblings<'a, 'r> {
    planner: &'a mut Planner<'r>,
    scope: &'a Scope<'a>,
    nodes: &'a Nodes,
}

impl Upstream for Siblings<'_, '_> {
    type Error = Stop;

    fn outputs(&mut self, id: &str, var: &str) -> Result<(Arc<LiteralMap>, String), Stop> {
        let path = self.scope.outputs_of(id, self.nodes);
        let path = path.ok_or_else(|| Stop::unresolved(format!("node {id} has not succeeded")))?;
        let mut aliases = self.scope.graph.nodes.get(id).into_iter().flat_map(|node| &node.output_alias);
        let name = aliases.find(|alias| alias.alias == var).map_or(var, |alias| &alias.var);
        Ok((self.planner.literals(&path)?, name.to_owned()))
    }

    fn offloaded(&mut self, uri: &str) -> Result<Literal, Stop> {
        self.planner.fetch(uri)
    }
}
