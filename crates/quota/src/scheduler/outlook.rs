//! What a waiting Workload can expect: its place in line, and the room that its queue has.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{Amount, Key};

use super::Scheduler;
use crate::ledger::View;

/// What a ClusterQueue could take of one resource of one flavor, with all that it may borrow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub now: Amount,
    /// If nothing ran.
    pub most: Amount,
}

impl Scheduler {
    /// Nothing unless the queue has that quota.
    pub fn room(&self, queue: &str, flavor: &str, resource: &str) -> Option<Room> {
        let (queue, tree) = (self.ledger.queues.get(queue)?, &self.ledger.tree);
        let slots = queue.groups.iter().flat_map(|group| &group.flavors).flat_map(|(_, slots)| slots);
        let slot = slots.copied().find(|&slot| self.ledger.slots.names(slot) == (flavor, resource))?;
        Some(Room { now: tree.free(queue.node, slot, View::Held).max(0), most: tree.capacity(queue.node, slot) })
    }

    /// The ordinary Workloads that wait for each ClusterQueue, in the order in which they are tried.
    pub fn order(&self) -> BTreeMap<Arc<str>, Vec<Key>> {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for key in self.waiters(None) {
            let Some(waiter) = self.waiter(&key).filter(|waiter| waiter.demand.opportunist_of.is_none()) else {
                continue;
            };
            let (local, name) = (&waiter.demand.local_queue, self.line_of(&waiter.demand.local_queue));
            let by_usage = self.ledger.queues.get(&name).is_some_and(|queue| queue.terms.spec.orders_by_usage());
            let usage = if by_usage { self.recent_usage(local) } else { 0.0 };
            lines.entry(name).or_default().push((usage, &waiter.place, key));
        }
        lines.remove("");
        let sorted = |(name, mut line): (_, Vec<(f64, &super::Place, Key)>)| {
            line.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
            (name, line.into_iter().map(|(.., key)| key).collect())
        };
        lines.into_iter().map(sorted).collect()
    }
}
