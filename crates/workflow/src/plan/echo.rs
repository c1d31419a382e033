//! A task that gives back its input, and needs no pod for that.

use berth_flyte::{proto::LiteralMap, status::NodeStatus};

use super::{
    planner::Planner,
    scope::Task,
    step::{Advance, Progress},
};

impl Planner<'_> {
    pub(super) fn echo(&mut self, task: &Task, status: &mut NodeStatus) -> Advance {
        let inputs = self.literals(&task.ctx.inputs)?;
        let literals = task.template.outputs().keys().cloned().zip(inputs.literals.values().cloned()).collect();
        self.put(task.ctx.outputs(status), &LiteralMap { literals })?;
        self.mark_running(status);
        Ok(Progress::Ended)
    }
}
