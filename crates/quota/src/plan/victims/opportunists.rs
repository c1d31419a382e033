//! Opportunistic Workloads give way to any other, whatever the queues' rules. The job that has most loses first.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::Key;

use super::{IN_CLUSTER_QUEUE, RECLAMATION, Victim, order, spare};
use crate::ledger::{Holder, Ledger, NodeId, Usage, View};

/// Each with its queue, and the next to go last.
type Workers<'a> = Vec<(&'a Arc<Holder>, NodeId)>;

/// The fewest that must go before a claim, which the ledger has already promised, can be met. The `later` claims
/// are promised too, and answer for their own victims.
pub(crate) fn opportunists_in_the_way<'a>(
    ledger: &Ledger,
    (claimant, usage): (NodeId, &Usage),
    later: impl Iterator<Item = (NodeId, &'a Usage)>,
) -> Vec<Victim> {
    let tree = &ledger.tree;
    let mut snapshot = tree.snapshot_of(View::Filled);
    snapshot.remove(claimant, usage);
    later.for_each(|(node, usage)| snapshot.remove(node, usage));
    let short: Vec<_> =
        usage.iter().filter(|&(slot, amount)| !tree.has_room(claimant, slot, amount, View::Filled)).collect();
    if short.is_empty() {
        return Vec::new();
    }

    let mut jobs: BTreeMap<&Key, (Usage, Workers)> = BTreeMap::new();
    for queue in ledger.queues_around(claimant) {
        for holder in ledger.holders_of(&queue.name).filter(|holder| !holder.leaving) {
            let in_the_way = short.iter().any(|&(slot, _)| holder.usage.get(slot) > 0);
            if let Some(job) = holder.opportunist_of.as_ref().filter(|_| in_the_way) {
                jobs.entry(job)
                    .or_insert_with(|| (ledger.opportunistic_usage(job), Vec::new()))
                    .1
                    .push((holder, queue.node));
            }
        }
    }
    jobs.values_mut().for_each(|(_, workers)| workers.sort_unstable_by(|a, b| order(b.0).cmp(&order(a.0))));

    let (fits, mut victims) = (|| tree.fits(claimant, usage, View::Filled), Vec::new());
    while !fits() {
        let left = jobs.values_mut().filter(|(_, workers)| !workers.is_empty());
        let Some((held, workers)) = left.max_by_key(|(held, _)| tree.portion(claimant, held)) else {
            return Vec::new();
        };
        let Some((holder, node)) = workers.pop() else { break };
        held.add_all(&holder.usage, -1);
        snapshot.remove(node, &holder.usage);
        let reason = if node == claimant { IN_CLUSTER_QUEUE } else { RECLAMATION };
        victims.push(Victim { holder: holder.clone(), node, reason });
    }
    spare(&mut victims, &mut snapshot, fits);
    victims
}
