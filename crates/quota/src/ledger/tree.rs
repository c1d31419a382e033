//! The arithmetic of borrowing and lending, over trees whose leaves are ClusterQueues and whose other nodes are cohorts.
//!
//! A node keeps part of its quota to itself and pools the rest with its parent. Its usage comes out of the kept part
//! first, and only the excess counts as its parent's usage.

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

use berth_api::{Amount, MAX_AMOUNT, Quantity, kueue::ResourceGroup};

use super::{Slot, Slots, Usage};

pub(crate) type NodeId = usize;

/// Usage is counted three times over. An admission must fit in each, so it can take neither what a victim still
/// holds nor what is promised to a preemptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    /// What is held at this moment.
    Held,
    /// What ordinary Workloads will hold once the evicted have left and preemptors have come.
    Settled,
    /// That, and what opportunistic Workloads hold.
    Filled,
}

impl View {
    pub(crate) const ALL: [Self; 3] = [Self::Held, Self::Settled, Self::Filled];
}

#[derive(Default)]
pub(crate) struct Tree {
    nodes: Vec<Node>,
}

pub(crate) struct Node {
    pub(crate) name: Arc<str>,
    pub(crate) is_queue: bool,
    pub(crate) parent: Option<NodeId>,
    pub(crate) children: Vec<NodeId>,
    pub(super) weight: f64,
    /// The longest way down to a leaf.
    height: u32,
    pub(super) quotas: BTreeMap<Slot, Quota>,
    /// By resource, over all flavors: the most that this node could pass on to its children.
    pub(super) lendable: BTreeMap<usize, Amount>,
}

#[derive(Clone, Default)]
pub(crate) struct Quota {
    pub(crate) nominal: Amount,
    pub(crate) borrowing_limit: Option<Amount>,
    pub(crate) lending_limit: Option<Amount>,
    /// The nominal quota and all that the children pool.
    pub(crate) subtree: Amount,
    /// In cells, so that a snapshot can try things out while the ledger is being read.
    used: [Cell<Amount>; View::ALL.len()],
}

impl Quota {
    pub(crate) fn used(&self, view: View) -> Amount {
        self.used[view as usize].get()
    }

    /// The part that is never lent.
    fn kept(&self) -> Amount {
        self.lending_limit.map_or(0, |limit| (self.subtree - limit).max(0))
    }

    fn kept_unused(&self, view: View) -> Amount {
        (self.kept() - self.used(view)).max(0)
    }

    /// The usage that counts against the parent.
    fn excess(&self, view: View) -> Amount {
        (self.used(view) - self.kept()).max(0)
    }
}

impl Tree {
    pub(super) fn push(
        &mut self,
        name: Arc<str>,
        is_queue: bool,
        weight: f64,
        groups: &[ResourceGroup],
        slots: &mut Slots,
    ) -> NodeId {
        let mut quotas = BTreeMap::new();
        for flavor in groups.iter().flat_map(|group| &group.flavors) {
            for quota in &flavor.resources {
                // Below the cut-off of requests, so that a request that was cut off fits nowhere.
                let amount = |quantity: &Quantity| quantity.amount(&quota.name).clamp(0, MAX_AMOUNT / 10_000);
                let nominal = amount(&quota.nominal_quota);
                let (borrowing_limit, lending_limit) =
                    (quota.borrowing_limit.as_ref().map(amount), quota.lending_limit.as_ref().map(amount));
                let used = Default::default();
                quotas.insert(
                    slots.slot(&flavor.name, &quota.name),
                    Quota { nominal, borrowing_limit, lending_limit, subtree: nominal, used },
                );
            }
        }
        let (children, lendable) = (Vec::new(), BTreeMap::new());
        self.nodes.push(Node { name, is_queue, parent: None, children, weight, height: 0, quotas, lendable });
        self.nodes.len() - 1
    }

    /// The caller sees to it that there is no cycle.
    pub(super) fn link(&mut self, child: NodeId, parent: NodeId) {
        self.nodes[child].parent = Some(parent);
        self.nodes[parent].children.push(child);
    }

    /// Works out what each node pools, once all are linked.
    pub(super) fn pool(&mut self) {
        let mut upwards: Vec<_> = (0..self.nodes.len()).collect();
        upwards.sort_by_cached_key(|&id| std::cmp::Reverse(self.path(id).count()));
        for id in upwards {
            let Node { parent: Some(parent), height, quotas, .. } = &self.nodes[id] else { continue };
            let pooled: Vec<_> = quotas.iter().map(|(&slot, quota)| (slot, quota.subtree - quota.kept())).collect();
            let (height, parent) = (height + 1, *parent);
            let parent = &mut self.nodes[parent];
            parent.height = parent.height.max(height);
            for (slot, amount) in pooled {
                parent.quotas.entry(slot).or_default().subtree += amount;
            }
        }
        for id in (0..self.nodes.len()).filter(|&id| !self.nodes[id].is_queue).collect::<Vec<_>>() {
            let mut lendable = BTreeMap::new();
            for &slot in self.nodes[self.root(id)].quotas.keys() {
                *lendable.entry(slot.resource).or_default() += self.capacity(id, slot);
            }
            self.nodes[id].lendable = lendable;
        }
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    /// The node, then each ancestor.
    pub(crate) fn path(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        std::iter::successors(Some(id), |&id| self.nodes[id].parent)
    }

    pub(crate) fn root(&self, id: NodeId) -> NodeId {
        self.path(id).last().unwrap_or(id)
    }

    /// The ClusterQueues at or below a node.
    pub(crate) fn queues(&self, id: NodeId) -> Vec<NodeId> {
        let (mut queues, mut unvisited) = (Vec::new(), vec![id]);
        while let Some(id) = unvisited.pop() {
            queues.extend(self.nodes[id].is_queue.then_some(id));
            unvisited.extend(self.nodes[id].children.iter().rev());
        }
        queues
    }

    /// The ancestors of two nodes, or the nodes themselves, that stand just below the lowest common one.
    pub(crate) fn fork(&self, a: NodeId, b: NodeId) -> (NodeId, NodeId) {
        let sibling_of =
            |a: NodeId| self.path(b).find(|&b| self.nodes[b].parent == self.nodes[a].parent).map(|b| (a, b));
        self.path(a).find_map(sibling_of).unwrap_or((a, b))
    }

    pub(crate) fn quota(&self, id: NodeId, slot: Slot) -> Quota {
        self.nodes[id].quotas.get(&slot).cloned().unwrap_or_default()
    }

    pub(crate) fn quotas(&self, id: NodeId) -> impl Iterator<Item = (Slot, &Quota)> {
        self.nodes[id].quotas.iter().map(|(&slot, quota)| (slot, quota))
    }

    /// What the node could take now. Negative if quota was lowered below what is in use.
    pub(crate) fn free(&self, id: NodeId, slot: Slot, view: View) -> Amount {
        let quota = self.quota(id, slot);
        let Some(parent) = self.nodes[id].parent else { return quota.subtree - quota.used(view) };
        let allowed = quota.borrowing_limit.map(|limit| quota.subtree - quota.kept() + limit - quota.excess(view));
        quota.kept_unused(view) + self.free(parent, slot, view).min(allowed.unwrap_or(Amount::MAX))
    }

    pub(crate) fn has_room(&self, id: NodeId, slot: Slot, amount: Amount, view: View) -> bool {
        amount <= self.free(id, slot, view).max(0)
    }

    pub(crate) fn fits(&self, id: NodeId, usage: &Usage, view: View) -> bool {
        usage.iter().all(|(slot, amount)| self.has_room(id, slot, amount, view))
    }

    /// What the node could take if nothing ran.
    pub(crate) fn capacity(&self, id: NodeId, slot: Slot) -> Amount {
        let quota = self.quota(id, slot);
        let Some(parent) = self.nodes[id].parent else { return quota.subtree };
        let allowed = quota.borrowing_limit.map_or(Amount::MAX, |limit| quota.subtree + limit);
        (quota.kept() + self.capacity(parent, slot)).min(allowed)
    }

    /// Whether the node's own subtree cannot hold its settled usage and this much more.
    pub(crate) fn borrows(&self, id: NodeId, slot: Slot, more: Amount) -> bool {
        let quota = self.quota(id, slot);
        quota.used(View::Settled) + more > quota.subtree
    }

    pub(crate) fn borrows_any(&self, id: NodeId, slots: impl IntoIterator<Item = Slot>) -> bool {
        slots.into_iter().any(|slot| self.borrows(id, slot, 0))
    }

    /// The lowest node on the way up whose own subtree could hold this much more.
    pub(crate) fn lowest_holder(&self, id: NodeId, slot: Slot, mut amount: Amount) -> Option<NodeId> {
        self.path(id).find(|&id| {
            let holds = amount == 0 || !self.borrows(id, slot, amount);
            amount = (amount - self.quota(id, slot).kept_unused(View::Settled)).max(0);
            holds
        })
    }

    /// How far up the tree a request must reach: 0 within the queue's own quota.
    pub(crate) fn borrow_level(&self, id: NodeId, usage: &Usage) -> u32 {
        let reach = |(slot, amount)| self.lowest_holder(id, slot, amount).unwrap_or_else(|| self.root(id));
        usage.iter().map(|entry| self.nodes[reach(entry)].height).max().unwrap_or(0)
    }

    /// `sign` is 1 to add and -1 to take away.
    pub(super) fn charge(&mut self, id: NodeId, usage: &Usage, view: View, sign: Amount) {
        for (slot, amount) in usage.iter() {
            // A Workload can hold a flavor that its queue no longer lists.
            if !self.nodes[id].quotas.contains_key(&slot) {
                for id in self.path(id).collect::<Vec<_>>() {
                    self.nodes[id].quotas.entry(slot).or_default();
                }
            }
            self.shift(id, slot, sign * amount, view);
        }
    }

    fn shift(&self, id: NodeId, slot: Slot, mut amount: Amount, view: View) {
        for quota in self.path(id).map_while(|id| self.nodes[id].quotas.get(&slot)) {
            let before = quota.excess(view);
            quota.used[view as usize].update(|used| used + amount);
            amount = quota.excess(view) - before;
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        self.snapshot_of(View::Settled)
    }

    pub(crate) fn snapshot_of(&self, view: View) -> Snapshot<'_> {
        Snapshot { tree: self, view, undo: Vec::new() }
    }
}

/// Changes to one view that last until it is dropped. Nothing is copied, and snapshots may nest.
pub(crate) struct Snapshot<'a> {
    tree: &'a Tree,
    view: View,
    undo: Vec<(NodeId, Slot, Amount)>,
}

impl Snapshot<'_> {
    pub(crate) fn add(&mut self, id: NodeId, usage: &Usage) {
        usage.iter().for_each(|(slot, amount)| self.shift(id, slot, amount));
    }

    pub(crate) fn remove(&mut self, id: NodeId, usage: &Usage) {
        usage.iter().for_each(|(slot, amount)| self.shift(id, slot, -amount));
    }

    fn shift(&mut self, id: NodeId, slot: Slot, amount: Amount) {
        self.tree.shift(id, slot, amount, self.view);
        self.undo.push((id, slot, -amount));
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        for (id, slot, amount) in self.undo.drain(..).rev() {
            self.tree.shift(id, slot, amount, self.view);
        }
    }
}
