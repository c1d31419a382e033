//! "Would this fit?" Every such question is put to a trial: one view of the ledger, with changes of its own on top.

use std::collections::BTreeMap;

use berth_api::Amount;

use super::{
    tree::{QuotaNodeId, QuotaTree, View},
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
            let used = self.used(id, fr);
            *self.changes.entry((id, fr)).or_default() += change;
            change = self.tree.quota(id, fr).passed_up(used, change);
        }
    }

    pub(crate) fn used(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        self.view.map_or(0, |view| self.tree.quota(id, fr).used[view as usize])
            + self.changes.get(&(id, fr)).unwrap_or(&0)
    }

    /// What is left of the part of a node's quota that it never lends.
    pub(crate) fn kept_unused(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        (self.tree.quota(id, fr).kept() - self.used(id, fr)).max(0)
    }

    /// What the node's own borrowing limit still allows it to take.
    pub(crate) fn below_limit(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        let quota = self.tree.quota(id, fr);
        let limit = if self.tree.node(id).parent.is_some() { quota.borrowing_limit } else { Some(0) };
        limit.map_or(Amount::MAX, |limit| quota.subtree + limit - self.used(id, fr))
    }

    /// What the node could take. Negative if more is in use than there is.
    pub(crate) fn free(&self, id: QuotaNodeId, fr: FlavorResource) -> Amount {
        let from_parent = self.tree.node(id).parent.map(|parent| self.kept_unused(id, fr) + self.free(parent, fr));
        self.below_limit(id, fr).min(from_parent.unwrap_or(Amount::MAX))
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
        self.used(id, fr) + more > self.tree.quota(id, fr).subtree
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
