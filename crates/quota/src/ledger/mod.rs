//! The ledger: the quota that is declared, and who holds it.

mod holder;
mod queues;
mod share;
#[cfg(test)]
mod tests;
mod tree;
mod usage;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use berth_api::{
    Key,
    kueue::{CohortSpec, ResourceFlavorSpec},
};

pub(crate) use self::{
    holder::{Holder, Tally},
    queues::{Group, Queue, replace},
    share::Share,
    tree::{NodeId, Snapshot, Tree, View},
    usage::{Slot, Slots, Usage},
};

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) slots: Slots,
    pub(crate) tree: Tree,
    pub(crate) queues: BTreeMap<Arc<str>, Queue>,
    pub(crate) flavors: BTreeMap<String, ResourceFlavorSpec>,
    /// Declared or not.
    pub(crate) cohort_nodes: BTreeMap<String, NodeId>,
    cohorts: BTreeMap<String, CohortSpec>,
    checks: BTreeMap<String, queues::Check>,
    holders: HashMap<Key, Arc<Holder>>,
    /// By ClusterQueue name. An account is kept while its queue is missing, so the order of arrival does not matter.
    accounts: HashMap<Arc<str>, Account>,
    local_tallies: HashMap<Key, Tally>,
    /// By job, less those that are leaving.
    opportunistic: HashMap<Key, Usage>,
    unready: i32,
}

#[derive(Default)]
struct Account {
    holders: HashMap<Key, Arc<Holder>>,
    tally: Tally,
    views: [Usage; View::ALL.len()],
}

impl Ledger {
    /// Adds or updates a holder, and returns what it replaced.
    pub(crate) fn hold(&mut self, holder: Holder) -> Option<Arc<Holder>> {
        let (replaced, holder) = (self.release(&holder.key), Arc::new(holder));
        self.count(&holder, 1);
        self.holders.insert(holder.key.clone(), holder);
        replaced
    }

    pub(crate) fn release(&mut self, key: &Key) -> Option<Arc<Holder>> {
        self.holders.remove(key).inspect(|holder| self.count(holder, -1))
    }

    /// Holds quota for an admission that has yet to be written. Seeing the Workload hold it replaces the assumption.
    pub(crate) fn assume(&mut self, holder: Holder) {
        if !self.holders.contains_key(&holder.key) {
            self.hold(Holder { assumed: true, ..holder });
        }
    }

    /// Takes back an assumption. Quota that is really held stays.
    pub(crate) fn forget(&mut self, key: &Key) -> Option<Arc<Holder>> {
        self.holder(key).filter(|holder| holder.assumed)?;
        self.release(key)
    }

    pub(crate) fn set_leaving(&mut self, key: &Key, leaving: bool) {
        if let Some(holder) = self.holder(key) {
            self.hold(Holder { leaving, ..Holder::clone(holder) });
        }
    }

    /// Promises quota to a preemptor if `sign` is 1, and withdraws the promise if it is -1.
    pub(crate) fn promise(&mut self, queue: &Arc<str>, usage: &Usage, sign: i32) {
        self.book(queue, usage, &[View::Settled, View::Filled], sign);
    }

    fn book(&mut self, name: &Arc<str>, usage: &Usage, views: &[View], sign: i32) {
        let account = self.accounts.entry(name.clone()).or_default();
        for &view in views {
            account.views[view as usize].add_all(usage, sign.into());
            self.queues.get(name).into_iter().for_each(|queue| self.tree.charge(queue.node, usage, view, sign.into()));
        }
        if account.holders.is_empty() && account.views.iter().all(Usage::is_empty) {
            self.accounts.remove(name);
        }
    }

    fn count(&mut self, holder: &Arc<Holder>, sign: i32) {
        let account = self.accounts.entry(holder.queue.clone()).or_default();
        account.tally.count(holder, sign);
        if sign > 0 {
            account.holders.insert(holder.key.clone(), holder.clone());
        } else {
            account.holders.remove(&holder.key);
        }
        let views: Vec<_> = View::ALL.into_iter().filter(|&view| holder.counts_in(view)).collect();
        self.book(&holder.queue, &holder.usage, &views, sign);

        if let Some(job) = holder.opportunist_of.as_ref().filter(|_| !holder.leaving) {
            let usage = self.opportunistic.entry(job.clone()).or_default();
            usage.add_all(&holder.usage, sign.into());
            if usage.is_empty() {
                self.opportunistic.remove(job);
            }
        }
        let local = self.local_tallies.entry(holder.local_queue.clone()).or_default();
        local.count(holder, sign);
        if local.reserving == 0 {
            self.local_tallies.remove(&holder.local_queue);
        }
        self.unready += sign * i32::from(!holder.pods_ready);
    }

    pub(crate) fn holder(&self, key: &Key) -> Option<&Arc<Holder>> {
        self.holders.get(key)
    }

    /// In no particular order.
    pub(crate) fn holders_of(&self, queue: &str) -> impl Iterator<Item = &Arc<Holder>> {
        self.accounts.get(queue).into_iter().flat_map(|account| account.holders.values())
    }

    pub(crate) fn tally(&self, queue: &str) -> Tally {
        self.accounts.get(queue).map(|account| account.tally.clone()).unwrap_or_default()
    }

    pub(crate) fn local_tally(&self, local_queue: &Key) -> Tally {
        self.local_tallies.get(local_queue).cloned().unwrap_or_default()
    }

    pub(crate) fn opportunistic_usage(&self, job: &Key) -> Usage {
        self.opportunistic.get(job).cloned().unwrap_or_default()
    }

    /// Whether a queue names the flavor, or a holder was given it.
    pub(crate) fn uses_flavor(&self, flavor: &str) -> bool {
        let is_of_flavor = |slot| self.slots.names(slot).0 == flavor;
        self.queues.values().any(|queue| queue.terms.spec.flavors().any(|named| named == flavor))
            || self.holders.values().any(|it| it.usage.slots().chain(it.unused.iter().copied()).any(is_of_flavor))
    }

    pub(crate) fn all_pods_ready(&self) -> bool {
        self.unready == 0
    }

    /// The ClusterQueues that share a tree with a node.
    pub(crate) fn queues_around(&self, node: NodeId) -> impl Iterator<Item = &Queue> {
        self.tree.queues(self.tree.root(node)).into_iter().filter_map(|id| self.queues.get(&self.tree.node(id).name))
    }
}
