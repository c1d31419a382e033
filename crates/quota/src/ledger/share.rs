//! A node's share of what its cohort can lend, for fair sharing.

use std::cmp::Ordering;

use berth_api::Amount;

use super::{NodeId, Tree, Usage, View};

/// Thousandths of the lendable quota that a node borrows, for the resource where that is highest, over its weight.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    /// A borrower of weight 0 outranks all that have weight, and is compared with its like unweighted.
    weightless: bool,
    value: f64,
}

impl Share {
    pub(crate) fn is_zero(self) -> bool {
        self.value == 0.0
    }

    /// Infinite for a borrower of weight 0.
    pub(crate) fn value(self) -> f64 {
        if self.weightless { f64::INFINITY } else { self.value }
    }
}

impl Ord for Share {
    fn cmp(&self, other: &Self) -> Ordering {
        self.weightless.cmp(&other.weightless).then(self.value.total_cmp(&other.value))
    }
}

impl PartialOrd for Share {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Share {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Share {}

impl Tree {
    /// Millionths of the quota of a node's tree, for the slot where that is highest.
    pub(crate) fn portion(&self, id: NodeId, usage: &Usage) -> Amount {
        let of_slot =
            |(slot, amount): (_, Amount)| amount.saturating_mul(1_000_000) / self.capacity(self.root(id), slot).max(1);
        usage.iter().map(of_slot).max().unwrap_or(0)
    }

    #[expect(clippy::cast_precision_loss, reason = "shares only order Workloads; what fits is decided in integers")]
    pub(crate) fn share(&self, id: NodeId, view: View) -> Share {
        let node = self.node(id);
        let Some(parent) = node.parent else { return Share::default() };
        let (mut highest, mut resource, mut borrowed): (f64, _, Amount) = (0.0, None, 0);
        for (slot, quota) in &node.quotas {
            if resource.replace(slot.resource) != Some(slot.resource) {
                borrowed = 0;
            }
            borrowed += (quota.used(view) - quota.subtree).max(0);
            if let Some(&lendable) = self.node(parent).lendable.get(&slot.resource).filter(|&&lendable| lendable > 0) {
                highest = highest.max(borrowed as f64 * 1000.0 / lendable as f64);
            }
        }
        if node.weight > 0.0 {
            Share { weightless: false, value: highest / node.weight }
        } else {
            Share { weightless: highest > 0.0, value: highest }
        }
    }
}
