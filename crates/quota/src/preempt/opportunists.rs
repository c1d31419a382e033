//! Opportunistic Workloads give way to any other, whatever the queues' rules. The job that has most loses first.

use berth_api::kueue::PreemptionReason;

use super::rules::{Victim, reprieve};
use crate::ledger::{Ledger, QuotaNodeId, Usage, View};

/// The fewest that must go before a reservation, which the ledger counts already, can be met.
pub(crate) fn opportunists_in_the_way(ledger: &Ledger, me: QuotaNodeId, usage: &Usage) -> Vec<Victim> {
    let (tree, mut trial) = (&ledger.tree, ledger.trial(View::WithOpportunistic));
    let short: Vec<_> = usage.keys().filter(|&fr| trial.free(me, fr) < 0).collect();
    let holds_any = |usage: &Usage| short.iter().any(|&fr| usage.get(fr) > 0);

    let mut jobs = Vec::new();
    for job in ledger.opportunists.values().filter(|job| holds_any(&job.usage)) {
        let queues = job.by_queue.iter().filter_map(|(name, workers)| Some((ledger.queue_id(name)?, workers)));
        let workers = queues
            .filter(|(queue, _)| tree.root(*queue) == tree.root(me))
            .flat_map(|(queue, workers)| workers.iter().map(move |worker| (queue, worker)))
            .filter(|(_, worker)| holds_any(&worker.usage));
        jobs.push((job.usage.clone(), workers));
    }

    let mut victims = Vec::new();
    while !trial.covers(me, usage) {
        let Some(most) = (0..jobs.len()).max_by_key(|&i| tree.portion(me, &jobs[i].0)) else { return Vec::new() };
        let (held, workers) = &mut jobs[most];
        let Some((queue, worker)) = workers.next() else {
            drop(jobs.remove(most));
            continue;
        };
        held.add_all(&worker.usage, -1);
        trial.remove(queue, &worker.usage);
        let reason = if queue == me { PreemptionReason::InClusterQueue } else { PreemptionReason::InCohortReclamation };
        victims.push(Victim { workload: worker.0.clone(), queue, reason });
    }
    reprieve(&mut victims, &mut trial, |trial| trial.covers(me, usage));
    victims
}
