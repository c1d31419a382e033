//! Hands the quota that ordinary Workloads leave idle to opportunistic ones, a Workload at a time, each to the job
//! that has least.

use std::cell::OnceCell;

use super::scheduler::Scheduler;
use crate::{
    assign::{Awaited, Plan, Planner},
    ledger::{QuotaNodeId, View},
    pending::Class,
};

impl Scheduler {
    pub(super) fn admit_opportunists(&mut self, root: QuotaNodeId, has_time: &dyn Fn() -> bool) {
        let (mut classes, awaited) = (self.pending.opportunistic(root).collect::<Vec<_>>(), OnceCell::new());
        loop {
            let (tree, current) = (&self.ledger.tree, self.ledger.trial(View::Current));
            let order = |(i, class): (usize, &Class)| {
                let (queue, first) = (class.route.as_ref()?.queue, class.members.first_key()?.clone());
                let job = self.ledger.opportunists.get(class.demand.opportunist_of()?);
                class
                    .need()
                    .fits(&current, queue)
                    .then(|| (job.map(|it| tree.portion(queue, &it.usage)), first, queue, i))
            };
            let next = classes.iter().map(|&id| self.pending.class(id)).enumerate().filter_map(order).min();
            let Some((_, first, queue, i)) = next else { return };
            self.progress.cycle.attempts += 1;
            let Some(Plan::Admit(assignment)) = self.plan_opportunist(self.pending.class(classes[i]), &awaited) else {
                self.heads.blocked.insert(root);
                classes.swap_remove(i);
                continue;
            };
            self.admit(&first.key, queue, assignment);
            if !has_time() {
                return;
            }
        }
    }

    /// `awaited` is for the class's tree. That is the costly part, so it is worked out only once there is room.
    pub(super) fn plan_opportunist(&self, class: &Class, awaited: &OnceCell<Vec<Awaited>>) -> Option<Plan> {
        let (route, planner) = class.route.as_ref().zip(self.planner(class, class.members.first_key()?))?;
        let plan = planner.plan(false);
        if plan.assignment().is_none() {
            return Some(plan);
        }
        let awaited = awaited.get_or_init(|| {
            let queues = self.pending.queues.iter().filter(|(queue, _)| self.ledger.tree.root(**queue) == route.root);
            queues.flat_map(|(&id, queue)| queue.most_awaited().map(move |(fr, amount)| (id, fr, amount))).collect()
        });
        Some(Planner { awaited, ..planner }.plan(false))
    }
}
