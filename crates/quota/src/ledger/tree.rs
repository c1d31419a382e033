//! Trees of quota, whose leaves are ClusterQueues and whose other nodes are cohorts.
//!
//! A node keeps part of its quota to itself and pools the rest with its parent. Its usage comes out of the kept part
//! first, and only the excess counts as its parent's usage.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{Amount, MAX_AMOUNT, Quantity, kueue::ResourceGroup};

use super::usage::{FlavorResource, Names, Usage};

/// Good until the declarations change.
pub(crate) type QuotaNodeId = usize;

/// Usage is counted three times over. An admission must fit in each, so it can take neither what a victim still
/// holds nor what is reserved for a preemptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    /// What is held at this moment, and what has come free for preemptors so far.
    Current,
    /// What ordinary Workloads will hold once the evicted have left and preemptors have come.
    Projected,
    /// That, and what opportunistic Workloads hold.
    WithOpportunistic,
}

impl View {
    pub(crate) const ALL: [Self; 3] = [Self::Current, Self::Projected, Self::WithOpportunistic];
    pub(crate) const FUTURE: [Self; 2] = [Self::Projected, Self::WithOpportunistic];
}

#[derive(Clone, Default)]
pub(crate) struct QuotaTree {
    nodes: Vec<QuotaNode>,
}

#[derive(Clone, Default)]
pub(crate) struct QuotaNode {
    pub(crate) name: Arc<str>,
    pub(crate) is_queue: bool,
    pub(crate) parent: Option<QuotaNodeId>,
    /// The children that are cohorts.
    pub(crate) cohorts: Vec<QuotaNodeId>,
    pub(super) weight: f64,
    /// What it has borrowed on average, in the unit of a share before its weight.
    pub(super) past_share: f64,
    /// The longest way down to a leaf.
    pub(super) height: u32,
    pub(crate) quotas: BTreeMap<FlavorResource, Quota>,
    /// By resource, over all flavors: the most that this node could pass on to its children.
    pub(super) lendable: BTreeMap<usize, Amount>,
}

#[derive(Clone)]
pub(crate) struct Quota {
    pub(crate) borrowing_limit: Option<Amount>,
    pub(crate) lending_limit: Option<Amount>,
    /// The nominal quota and all that the children pool.
    pub(crate) subtree: Amount,
    pub(super) used: [Amount; View::ALL.len()],
}

const NO_QUOTA: Quota = Quota { borrowing_limit: None, lending_limit: None, subtree: 0, used: [0; 3] };

impl Quota {
    /// The part that is never lent.
    pub(super) fn kept(&self) -> Amount {
        self.lending_limit.map_or(0, |limit| (self.subtree - limit).max(0))
    }

    pub(super) fn kept_unused(&self, used: Amount) -> Amount {
        (self.kept() - used).max(0)
    }

    pub(super) fn below_limit(&self, used: Amount) -> Amount {
        self.borrowing_limit.map_or(Amount::MAX, |limit| self.subtree + limit - used)
    }

    /// By how much the parent's usage changes when this node's does.
    pub(super) fn passed_up(&self, used: Amount, change: Amount) -> Amount {
        (used + change - self.kept()).max(0) - (used - self.kept()).max(0)
    }
}

impl QuotaTree {
    pub(super) fn push(
        &mut self,
        name: Arc<str>,
        is_queue: bool,
        weight: f64,
        groups: &[ResourceGroup],
        names: &mut Names,
    ) -> QuotaNodeId {
        let mut quotas = BTreeMap::new();
        for flavor in groups.iter().flat_map(|group| &group.flavors) {
            for declared in &flavor.resources {
                // Below the cut-off of requests, so that a request that was cut off fits nowhere.
                let amount = |quantity: &Quantity| quantity.amount(&declared.name).clamp(0, MAX_AMOUNT / 10_000);
                let quota = Quota {
                    subtree: amount(&declared.nominal_quota),
                    borrowing_limit: declared.borrowing_limit.as_ref().map(amount),
                    lending_limit: declared.lending_limit.as_ref().map(amount),
                    ..NO_QUOTA
                };
                quotas.insert(names.intern(&flavor.name, &declared.name), quota);
            }
        }
        self.nodes.push(QuotaNode { name, is_queue, weight, quotas, ..QuotaNode::default() });
        self.nodes.len() - 1
    }

    /// The caller sees to it that there is no cycle.
    pub(super) fn link(&mut self, child: QuotaNodeId, parent: QuotaNodeId) {
        self.nodes[child].parent = Some(parent);
        if !self.nodes[child].is_queue {
            self.nodes[parent].cohorts.push(child);
        }
    }

    /// Works out what each node pools, once all are linked.
    pub(super) fn pool(&mut self) {
        let mut upwards: Vec<_> = (0..self.nodes.len()).collect();
        upwards.sort_by_cached_key(|&id| std::cmp::Reverse(self.path(id).count()));
        for id in upwards {
            let QuotaNode { parent: Some(parent), height, quotas, .. } = &self.nodes[id] else { continue };
            let pooled: Vec<_> = quotas.iter().map(|(&fr, quota)| (fr, quota.subtree - quota.kept())).collect();
            let (height, parent) = (height + 1, *parent);
            let parent = &mut self.nodes[parent];
            parent.height = parent.height.max(height);
            for (fr, amount) in pooled {
                parent.quotas.entry(fr).or_insert(NO_QUOTA).subtree += amount;
            }
        }
        for id in (0..self.nodes.len()).filter(|&id| !self.nodes[id].is_queue).collect::<Vec<_>>() {
            let mut lendable = BTreeMap::new();
            for &fr in self.nodes[self.root(id)].quotas.keys() {
                *lendable.entry(fr.resource).or_default() += self.capacity(id, fr);
            }
            self.nodes[id].lendable = lendable;
        }
    }

    /// Says whether that changed it.
    pub(super) fn set_past_share(&mut self, id: QuotaNodeId, share: f64) -> bool {
        std::mem::replace(&mut self.nodes[id].past_share, share).total_cmp(&share).is_ne()
    }

    pub(crate) fn node(&self, id: QuotaNodeId) -> &QuotaNode {
        &self.nodes[id]
    }

    /// The node, then each ancestor.
    pub(crate) fn path(&self, id: QuotaNodeId) -> impl Iterator<Item = QuotaNodeId> + Clone {
        std::iter::successors(Some(id), |&id| self.nodes[id].parent)
    }

    pub(crate) fn root(&self, id: QuotaNodeId) -> QuotaNodeId {
        self.path(id).last().unwrap_or(id)
    }

    /// Whether a node is `top`, or below it.
    pub(crate) fn is_within(&self, id: QuotaNodeId, top: QuotaNodeId) -> bool {
        self.path(id).any(|above| above == top)
    }

    /// The ancestors of two nodes, or the nodes themselves, that stand just below the lowest common one.
    pub(crate) fn fork(&self, a: QuotaNodeId, b: QuotaNodeId) -> (QuotaNodeId, QuotaNodeId) {
        let sibling_of =
            |a: QuotaNodeId| self.path(b).find(|&b| self.nodes[b].parent == self.nodes[a].parent).map(|b| (a, b));
        self.path(a).find_map(sibling_of).unwrap_or((a, b))
    }

    pub(crate) fn quota(&self, id: QuotaNodeId, fr: FlavorResource) -> &Quota {
        self.nodes[id].quotas.get(&fr).unwrap_or(&NO_QUOTA)
    }

    /// What the node could take if nothing ran.
    pub(crate) fn capacity(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        let quota = self.quota(id, fr);
        let Some(parent) = self.nodes[id].parent else { return quota.subtree };
        let allowed = quota.borrowing_limit.map_or(Amount::MAX, |limit| quota.subtree + limit);
        (quota.kept() + self.capacity(parent, fr)).min(allowed)
    }

    /// Millionths of the quota of a node's tree, for the flavor resource where that is highest.
    pub(crate) fn portion(&self, id: QuotaNodeId, usage: &Usage) -> Amount {
        let of = |(fr, amount): (_, Amount)| amount.saturating_mul(1_000_000) / self.capacity(self.root(id), fr).max(1);
        usage.iter().map(of).max().unwrap_or(0)
    }

    /// `sign` is 1 to add and -1 to take away.
    pub(super) fn charge(&mut self, id: QuotaNodeId, usage: &Usage, view: View, sign: Amount) {
        for (fr, amount) in usage.iter() {
            let (mut next, mut change) = (Some(id), sign * amount);
            while let Some(node) = next.map(|id| &mut self.nodes[id]) {
                // A Workload can hold a flavor that its queue no longer lists.
                let quota = node.quotas.entry(fr).or_insert(NO_QUOTA);
                let used = quota.used[view as usize];
                quota.used[view as usize] += change;
                (next, change) = (node.parent, quota.passed_up(used, change));
            }
        }
    }
}
