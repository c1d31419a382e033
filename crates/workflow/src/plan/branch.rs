//! A branch runs one of its children, whose statuses stand beside its own.

use berth_flyte::{
    condition,
    graph::{Branch, Node},
    proto::LiteralMap,
    status::{BranchPhase, BranchStatus, Failure, NodePhase, NodeStatus, Nodes},
};

use super::{
    context::NodeContext,
    planner::Planner,
    scope::Scope,
    step::{Advance, Progress, Stop},
};

fn choose<'a>(branch: &'a Branch, inputs: &LiteralMap) -> Result<&'a String, Failure> {
    const MALFORMED: &str = "MalformedBranchUserError";
    for case in branch.cases() {
        if condition::holds(&case.condition, inputs).map_err(|cause| Failure::user(MALFORMED, cause))? {
            return Ok(&case.then);
        }
    }
    branch.r#else.as_ref().ok_or_else(|| match &branch.else_fail {
        Some(error) => Failure::user("UserProvidedError", &error.message),
        None => Failure::user(MALFORMED, "no condition holds, and there is no else"),
    })
}

impl Planner<'_> {
    pub(super) fn branch(
        &mut self,
        scope: &Scope,
        node: &Node,
        branch: &Branch,
        ctx: &NodeContext,
        status: &mut NodeStatus,
        siblings: &mut Nodes,
    ) -> Advance {
        let decided = status.branch_status.as_ref().and_then(|status| status.final_node_id.as_ref());
        let decided = branch.children().find(|id| Some(*id) == decided);
        let chosen = if let Some(id) = decided { Ok(id) } else { choose(branch, &*self.literals(&ctx.inputs)?) };
        let phase = if chosen.is_ok() { BranchPhase::Success } else { BranchPhase::Error };
        status.branch_status =
            Some(BranchStatus { phase, final_node_id: chosen.as_ref().ok().map(|id| (*id).clone()) });
        for other in branch.children().filter(|id| chosen != Ok(id)) {
            siblings.insert(other.clone(), Box::new(NodeStatus { phase: NodePhase::Skipped, ..NodeStatus::default() }));
        }
        let Some(child) = scope.graph.nodes.get(chosen?) else { return Ok(Progress::Ended) };

        let parent = ctx.within(status);
        let progress = self.start_or_advance(scope, child, &parent, siblings, None);
        let Some(own) = siblings.get_mut(&child.id) else { return Ok(progress) };
        own.parent_node.clone_from(&node.id);
        match own.phase {
            NodePhase::Skipped => status.phase = NodePhase::Skipped,
            phase if phase.has_failed() => return Err(Stop::Fail(own.error.clone().unwrap_or_default())),
            phase if phase.has_outputs() => {
                let mut outputs = (*self.literals(&parent.child(&child.id).outputs(own))?).clone();
                for alias in &child.output_alias {
                    let value = outputs.literals.get(&alias.var).cloned();
                    outputs.literals.extend(value.map(|value| (alias.alias.clone(), value)));
                }
                self.put(ctx.outputs(status), &outputs)?;
            }
            _ => {}
        }
        Ok(progress)
    }
}
