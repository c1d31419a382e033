//! "Would this fit?" Every such question is put to a trial: one view of the ledger, with changes of its own on top.

use std::collections::BTreeMap;

use berth_api::Amount;

use super::{
    tree::{Quota, QuotaNodeId, QuotaTree, View},
    usage::{FlavorResource, Usage},
};

#[derive(Clone)]
pub(crate) struct Trial<'a> {
    pub(super) tree: &'a QuotaTree,
    /// Nothing for a tree in which nothing runs.
    view: Option<View>,
    changes: BTreeMap<(QuotaNodeId, FlavorResource), Amount>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(tree: &'a QuotaTree, view: impl Into<Option<View>>) -> Self {
        Self { tree, view: view.into(), changes: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, queue: QuotaNodeId, usage: &Usage) {
        for (fr, amount) in usage.iter() {
            self.change(queue, fr, amount);
        }
    }

    pub(crate) fn remove(&mut self, queue: QuotaNodeId, usage: &Usage) {
        for (fr, amount) in usage.iter() {
            self.change(queue, fr, -amount);
        }
    }

    pub(crate) fn with(mut self, queue: QuotaNodeId, usage: &Usage) -> Self {
        self.add(queue, usage);
        self
    }

    pub(crate) fn change(&mut self, queue: QuotaNodeId, fr: FlavorResource, mut change: Amount) {
        for id in self.tree.path(queue) {
            let (quota, used) = self.quota_and_use(id, fr);
            *self.changes.entry((id, fr)).or_default() += change;
            change = quota.passed_up(used, change);
        }
    }

    fn quota_and_use(&self, id: QuotaNodeId, fr: FlavorResource) -> (&'a Quota, Amount) {
        let (quota, change) = (self.tree.quota(id, fr), self.changes.get(&(id, fr)).unwrap_or(&0));
        (quota, self.view.map_or(0, |view| quota.used[view as usize]) + change)
    }

    pub(crate) fn used(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        self.quota_and_use(id, fr).1
    }

    /// What is left of the part of a node's quota that it never lends.
    pub(crate) fn kept_unused(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        let (quota, used) = self.quota_and_use(id, fr);
        quota.kept_unused(used)
    }

    /// What the node's own borrowing limit still allows it to take.
    pub(crate) fn below_limit(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        let (quota, used) = self.quota_and_use(id, fr);
        if self.tree.node(id).parent.is_some() { quota.below_limit(used) } else { quota.subtree - used }
    }

    /// What the node could take. Negative if more is in use than there is.
    pub(crate) fn free(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        let (quota, used) = self.quota_and_use(id, fr);
        let Some(parent) = self.tree.node(id).parent else { return quota.subtree - used };
        quota.below_limit(used).min(quota.kept_unused(used) + self.free(parent, fr))
    }

    pub(crate) fn has_room(&self, id: QuotaNodeId, fr: FlavorResource, amount: Amount) -> bool {
        amount <= self.free(id, fr).max(0)
    }

    pub(crate) fn fits(&self, id: QuotaNodeId, usage: &Usage) -> bool {
        usage.iter().all(|(fr, amount)| self.has_room(id, fr, amount))
    }

    /// Whether a usage that is counted already has the room that it takes.
    pub(crate) fn covers(&self, id: QuotaNodeId, usage: &Usage) -> bool {
        usage.keys().all(|fr| self.free(id, fr) >= 0)
    }

    /// Whether the node's own subtree cannot hold its usage and this much more.
    pub(crate) fn borrows(&self, id: QuotaNodeId, fr: FlavorResource, more: Amount) -> bool {
        let (quota, used) = self.quota_and_use(id, fr);
        used + more > quota.subtree
    }

    /// The lowest node on the way up whose own subtree could hold this much more.
    pub(crate) fn owner(&self, id: QuotaNodeId, fr: FlavorResource, mut amount: Amount) -> Option<QuotaNodeId> {
        self.tree.path(id).find(|&id| {
            let holds = amount == 0 || !self.borrows(id, fr, amount);
            amount = (amount - self.kept_unused(id, fr)).max(0);
            holds
        })
    }

    /// How far up the tree a request must reach: 0 within the queue's own quota.
    pub(crate) fn borrow_level(&self, id: QuotaNodeId, usage: &Usage) -> u32 {
        let reach = |(fr, amount)| self.owner(id, fr, amount).unwrap_or_else(|| self.tree.root(id));
        usage.iter().map(|entry| self.tree.node(reach(entry)).height).max().unwrap_or(0)
    }
}
