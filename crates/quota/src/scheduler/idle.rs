//! Hands the quota that ordinary Workloads leave idle to opportunistic ones, a Workload at a time, each to the job
//! that has least.

use std::sync::Arc;

use jiff::Timestamp;

use super::Scheduler;
use crate::plan::{Awaited, Plan, Planner, Until};

impl Scheduler {
    pub(super) fn fill(&mut self, queues: &[Arc<str>], now: Timestamp) {
        let lines = queues.iter().filter_map(|name| Some((name, self.lines.get(name)?)));
        let mut classes: Vec<_> =
            lines.flat_map(|(name, line)| line.opportunists().map(move |demand| (name, demand.clone()))).collect();
        let mut awaited = None;
        loop {
            let firsts = classes.iter().enumerate().filter_map(|(i, (name, demand))| {
                let (job, queue) = (demand.opportunist_of.as_ref()?, self.ledger.queues.get(*name));
                let has =
                    queue.map(|queue| self.ledger.tree.portion(queue.node, &self.ledger.opportunistic_usage(job)));
                Some((has, self.lines.get(*name)?.first_of(demand)?, i))
            });
            let Some((place, i)) = firsts.min().map(|(_, place, i)| (place.clone(), i)) else { return };
            let (name, demand) = classes[i].clone();
            let plan = self.planner(name, &demand, &place, now).map(|planner| match planner.plan() {
                // Asking every waiter what it wants is the costly part, so it is done only once there is room.
                Plan::Admit(_) => {
                    Planner { awaited: awaited.get_or_insert_with(|| self.awaited(queues, now)), ..planner }.plan()
                }
                other => other,
            });
            match plan {
                Ok(Plan::Admit(assignment)) => self.admit(&place.key, name, &assignment, now),
                Ok(Plan::Wait { cause, .. }) | Err(cause) => {
                    self.lines.get_mut(name).map(|line| line.park(&demand, cause, Until::AnyChange));
                    classes.swap_remove(i);
                }
                Ok(Plan::Preempt(..)) => drop(classes.swap_remove(i)),
            }
        }
    }

    fn awaited(&self, queues: &[Arc<str>], now: Timestamp) -> Vec<Awaited> {
        let lines = queues.iter().filter_map(|name| Some((name, self.lines.get(name)?)));
        let waiters = lines.flat_map(|(name, line)| line.firsts().map(move |(place, demand, _)| (name, place, demand)));
        let planners = waiters.filter_map(|(name, place, demand)| self.planner(name, demand, place, now).ok());
        planners.flat_map(|planner| Planner { may_preempt: false, ..planner }.awaits()).collect()
    }
}
