//! Makes room on nodes by restarting movable Workloads elsewhere.
//!
//! A Workload is moved only for one that has more accelerators, or as many in larger pods, and only to room that is
//! free already. Neither can then move the other back. One that has been preempted often is left alone.

use std::cmp::Reverse;

use berth_api::{Key, kueue::PreemptionReason};

use super::rules::{OFTEN, Victim};
use crate::{
    ledger::{Ledger, Phase},
    placement::{Ask, NodeTrial, Occupant, Placed},
};

/// How many kinds of Workload may turn out to have nowhere to go before the search ends.
const MAX_TRIES: usize = 8;

/// `projected` is where room is sought, and `now` where those that are moved must find theirs. `base` stays.
pub(crate) fn moves(
    ledger: &Ledger,
    asks: &[Ask],
    projected: &NodeTrial,
    now: &NodeTrial,
    base: Option<&Key>,
) -> Option<(Vec<Placed>, Vec<Victim>)> {
    let (nodes, size, mut immovable) = (&ledger.nodes, Ask::size(asks), Vec::new());
    let pod_sets = |key: &Key| {
        nodes.held(key).iter().map(|set| (set.shape.clone(), set.flavors.clone(), set.count)).collect::<Vec<_>>()
    };
    'tries: for _ in 0..MAX_TRIES {
        let mut loss = |Occupant { workload: key, .. }: &Occupant| {
            let workload = ledger.candidate(key).filter(|it| it.is_movable && it.phase == Phase::Admitted)?;
            let is_pinned = nodes.held(key).iter().any(|set| set.assignment.is_some());
            // Its eviction would give up the nodes that were provisioned for it.
            let delayed = &ledger.queue(&workload.queue)?.delayed_flavors;
            let is_provisioned = nodes.held(key).iter().flat_map(|set| &set.flavors).any(|it| delayed.contains(it));
            (is_pinned
                && base != Some(key)
                && !is_provisioned
                && workload.times_preempted < OFTEN
                && nodes.size(key) < size
                && !immovable.contains(&pod_sets(key)))
            .then(|| ledger.loss(workload, 0))
        };
        let (placement, mut keys) = projected.clone().clear(asks, &mut loss)?;
        let (mut elsewhere, mut victims) = (now.clone(), Vec::new());
        elsewhere.add(&placement);
        keys.iter().for_each(|key| drop(elsewhere.remove(key)));
        keys.sort_by_key(|key| Reverse(nodes.size(key).1));
        for key in keys {
            let workload = ledger.workload(&key)?;
            let own = nodes.asks(&pod_sets(&key)).ok().filter(|own| !own.is_empty());
            let own = own.map(|own| nodes.outside_windows(&own, workload.occupancy(ledger.now)).unwrap_or(own));
            let Some(destination) = own.and_then(|own| elsewhere.place(&own)) else {
                immovable.push(pod_sets(&key));
                continue 'tries;
            };
            let (queue, reason) = (ledger.queue_id(&workload.queue)?, PreemptionReason::Defragmentation);
            victims.push(Victim { workload: workload.clone(), queue, reason, destination });
        }
        return Some((placement, victims));
    }
    None
}
