//! How a queue or a cohort compares with its siblings: whether it borrows, and its share of what can be lent.

use std::cmp::Ordering;

use berth_api::Amount;

use super::{
    tree::QuotaNodeId,
    trial::Trial,
    usage::{FlavorResource, Usage},
};

/// Thousandths of the lendable quota that a node borrows, for the resource where that is highest, over its weight.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    /// A borrower of weight 0 outranks all that have weight, and is compared with its like unweighted.
    weightless: bool,
    value: f64,
}

impl Share {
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

/// Among siblings, the lowest is served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    pub(crate) borrow_level: u32,
    /// Zero without fair sharing.
    share: Share,
}

impl Trial<'_> {
    pub(crate) fn share(&self, id: QuotaNodeId) -> Share {
        self.share_with(id, |_| Some(0))
    }

    /// The share with more usage of each flavor resource, and without those for which `more` gives nothing.
    #[expect(clippy::cast_precision_loss, reason = "shares only order Workloads; what fits is decided in integers")]
    pub(crate) fn share_with(&self, id: QuotaNodeId, more: impl Fn(FlavorResource) -> Option<Amount>) -> Share {
        let node = self.tree.node(id);
        let Some(parent) = node.parent.map(|parent| self.tree.node(parent)) else { return Share::default() };
        let (mut highest, mut resource, mut borrowed): (f64, _, Amount) = (0.0, None, 0);
        for (&fr, quota) in &node.quotas {
            if resource.replace(fr.resource) != Some(fr.resource) {
                borrowed = 0;
            }
            borrowed += more(fr).map_or(0, |more| (self.used(id, fr) + more - quota.subtree).max(0));
            if let Some(&lendable) = parent.lendable.get(&fr.resource).filter(|&&lendable| lendable > 0) {
                highest = highest.max(borrowed as f64 * 1000.0 / lendable as f64);
            }
        }
        // The past counts only against a borrower, so a queue can always have its own quota back.
        if highest > 0.0 {
            highest += node.past_share;
        }
        if node.weight > 0.0 {
            Share { weightless: false, value: highest / node.weight }
        } else {
            Share { weightless: highest > 0.0, value: highest }
        }
    }

    /// That of `side`, the queue or a cohort above it, with this usage added to the queue. It depends on nothing
    /// outside `side`.
    pub(crate) fn standing(&self, queue: QuotaNodeId, usage: &Usage, side: QuotaNodeId, is_fair: bool) -> Standing {
        if is_fair {
            let after = self.clone().with(queue, usage);
            let borrows = usage.keys().any(|fr| after.borrows(side, fr, 0));
            return Standing { borrow_level: borrows.into(), share: after.share(side) };
        }
        let highest = self.tree.node(side).parent.map_or(0, |parent| self.tree.node(parent).height);
        Standing { borrow_level: self.borrow_level(queue, usage).min(highest), share: Share::default() }
    }
}
