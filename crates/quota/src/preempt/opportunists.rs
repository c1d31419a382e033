//! Opportunistic Workloads give way to any other, whatever the queues' rules. The job that has most loses first.

use std::{cmp::Reverse, sync::Arc};

use berth_api::{Key, kueue::PreemptionReason};
use foldhash::HashSet;

use super::rules::{Victim, reprieve};
use crate::{
    ledger::{Ledger, QuotaNodeId, ReservedWorkload, Trial, Usage, View},
    placement::{Loss, NodeView, Placed, Tenure},
};

/// The fewest that must go before a reservation, which the ledger counts already, can be met. Those on its nodes are
/// taken first, since they free quota too.
pub(crate) fn opportunists_in_the_way(
    ledger: &Ledger,
    me: QuotaNodeId,
    usage: &Usage,
    nodes: &[Placed],
) -> Vec<Victim> {
    let mut victims = on_nodes(ledger, me, nodes);
    let mut trial = ledger.trial(View::WithOpportunistic);
    victims.iter().for_each(|victim| trial.remove(victim.queue, &victim.workload.usage));
    let Some(more) = for_quota(ledger, me, usage, &victims, &mut trial) else { return victims };
    victims.extend(more);

    let (mut node_trial, wanted) = (ledger.nodes.trial(NodeView::WithOpportunistic), ledger.nodes.wanted(nodes));
    victims.iter().for_each(|victim| drop(node_trial.remove(&victim.workload.key)));
    reprieve(&mut victims, &mut trial, |victim, trial| {
        trial.covers(me, usage) && node_trial.spare(&victim.workload.key, &wanted)
    });
    victims
}

/// Takes others than those `chosen` out of the trial until it covers the usage. Nothing if it never would.
fn for_quota(
    ledger: &Ledger,
    me: QuotaNodeId,
    usage: &Usage,
    chosen: &[Victim],
    trial: &mut Trial,
) -> Option<Vec<Victim>> {
    let (tree, chosen) = (&ledger.tree, chosen.iter().map(|victim| &victim.workload.key).collect::<HashSet<_>>());
    let short: Vec<_> = usage.keys().filter(|&fr| trial.free(me, fr) < 0).collect();
    let holds_any = |usage: &Usage| short.iter().any(|&fr| usage.get(fr) > 0);

    let mut jobs = Vec::new();
    for job in ledger.opportunists.values().filter(|job| holds_any(&job.usage)) {
        let queues = job.by_queue.iter().filter_map(|(name, workers)| Some((ledger.queue_id(name)?, workers)));
        let workers = queues
            .filter(|(queue, _)| tree.root(*queue) == tree.root(me))
            .flat_map(|(queue, workers)| workers.iter().map(move |worker| (queue, worker)))
            .filter(|(_, worker)| holds_any(&worker.usage) && !chosen.contains(&worker.key));
        jobs.push((job.usage.clone(), workers));
    }

    let mut victims = Vec::new();
    while !trial.covers(me, usage) {
        let most = (0..jobs.len()).max_by_key(|&i| tree.portion(me, &jobs[i].0))?;
        let (held, workers) = &mut jobs[most];
        let Some((queue, worker)) = workers.next() else {
            drop(jobs.remove(most));
            continue;
        };
        held.add_all(&worker.usage, -1);
        trial.remove(queue, &worker.usage);
        victims.push(victim(&worker.0, queue, me));
    }
    Some(victims)
}

/// Nodes are shared, so these may be of any tree.
fn on_nodes(ledger: &Ledger, me: QuotaNodeId, placement: &[Placed]) -> Vec<Victim> {
    let (mut trial, wanted) = (ledger.nodes.trial(NodeView::WithOpportunistic), ledger.nodes.wanted(placement));
    let mut keys = Vec::from_iter(ledger.nodes.sharing(placement, Tenure::Opportunistic));
    keys.iter().for_each(|key| drop(trial.remove(key)));
    keys.sort_by_cached_key(|&key| Reverse((loss_of_opportunist(ledger, key), key)));
    keys.retain(|key| !trial.spare(key, &wanted));
    let workloads = keys.into_iter().filter_map(|key| ledger.workload(key));
    workloads.map(|workload| victim(workload, ledger.queue_id(&workload.queue).unwrap_or(me), me)).collect()
}

pub(crate) fn loss_of_opportunist(ledger: &Ledger, key: &Key) -> Option<Loss> {
    ledger.workload(key).filter(|it| it.opportunist_of.is_some() && !it.leaving).map(|it| ledger.loss(it, 0))
}

fn victim(workload: &Arc<ReservedWorkload>, queue: QuotaNodeId, me: QuotaNodeId) -> Victim {
    let reason = if queue == me { PreemptionReason::InClusterQueue } else { PreemptionReason::InCohortReclamation };
    Victim::new(workload, queue, reason)
}
