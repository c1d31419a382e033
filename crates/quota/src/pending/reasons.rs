//! Why each class waits, indexed by what would make that untrue.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{
    Amount, Key,
    kueue::{FlavorReason, PendingReason},
};
use foldhash::HashMap;

use super::queue::{ClassId, SortKey};
use crate::{
    demand::{Demand, PodSetDemand},
    ledger::{FlavorResource, Ledger, QuotaNodeId, View},
    placement::NodeView,
    stay::Stay,
    summary_map::SummaryMap,
};

#[derive(Clone, Default)]
pub(crate) struct Reasons {
    /// One is kept while it is worked out again, so that the same answer writes nothing.
    known: HashMap<ClassId, (Explanation, Vec<Watch>)>,
    invalid: BTreeSet<ClassId>,
    /// By tree: the classes that lack each thing, by how much they lack.
    watches: HashMap<QuotaNodeId, BTreeMap<Subject, BTreeSet<(Amount, ClassId)>>>,
    /// The trees that have changed since their watches were checked.
    pub(crate) changed: BTreeSet<QuotaNodeId>,
    /// The classes that are said to lack room on nodes, each with how many of an accelerator a node must have free to change
    /// that. Nothing where the room is kept, which any change can make untrue.
    lacking_nodes: BTreeMap<ClassId, Option<i64>>,
    pub(crate) have_nodes_gained: bool,
}

#[derive(Clone)]
pub(crate) struct Explanation {
    pub(crate) reason: PendingReason,
    /// In a strict queue the reason is that of this Workload alone, and the rest of its class wait behind it.
    pub(crate) head: Option<Key>,
}

/// The tree, the subject and the amount.
type Watch = (QuotaNodeId, Subject, Amount);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    /// The room at a queue, or at the root for a queue that can have no more than that.
    Room(QuotaNodeId, FlavorResource),
    PodsReady,
    AnyChange,
}

impl Explanation {
    pub(crate) fn of(&self, workload: &Key) -> &PendingReason {
        if self.head.as_ref().is_none_or(|head| head == workload) { &self.reason } else { &PendingReason::BehindHead }
    }

    fn of_the_rest(&self) -> &PendingReason {
        if self.head.is_none() { &self.reason } else { &PendingReason::BehindHead }
    }
}

impl Reasons {
    pub(crate) fn get(&self, id: ClassId) -> Option<&Explanation> {
        self.known.get(&id).map(|(explanation, _)| explanation)
    }

    pub(super) fn invalidate(&mut self, id: ClassId) {
        self.invalid.insert(id);
    }

    pub(crate) fn next_invalid(&self) -> Option<ClassId> {
        self.invalid.first().copied()
    }

    pub(super) fn forget(&mut self, id: ClassId) -> Option<Explanation> {
        self.invalid.remove(&id);
        self.lacking_nodes.remove(&id);
        let (explanation, watches) = self.known.remove(&id)?;
        for (root, subject, amount) in watches {
            let Some(subjects) = self.watches.get_mut(&root) else { continue };
            if subjects.get_mut(&subject).is_some_and(|classes| classes.remove(&(amount, id)) && classes.is_empty()) {
                subjects.remove(&subject);
            }
        }
        Some(explanation)
    }

    /// One that is still true is kept to spare writes, though there may be a better one by now.
    pub(crate) fn forget_all(&mut self) {
        for id in self.known.keys().copied().collect::<Vec<_>>() {
            self.forget(id);
            self.invalidate(id);
        }
    }

    pub(super) fn forget_trees(&mut self) {
        (self.watches, self.changed) = Default::default();
    }

    /// Invalidates the reasons that the changes have made untrue.
    pub(crate) fn check(&mut self, ledger: &Ledger, is_inadmissible: impl Fn(&ClassId) -> bool) {
        if std::mem::take(&mut self.have_nodes_gained) && !self.lacking_nodes.is_empty() {
            let most = ledger.nodes.free_accelerators(NodeView::Now).map(|(.., free)| free).max().unwrap_or(0);
            let still_lacks = |id, needed: &Option<_>| needed.is_some_and(|it| it > most || is_inadmissible(id));
            self.invalid.extend(self.lacking_nodes.iter().filter(|(id, it)| !still_lacks(*id, it)).map(|(id, _)| id));
        }
        for root in std::mem::take(&mut self.changed) {
            for (subject, classes) in self.watches.get(&root).into_iter().flatten() {
                let available = match *subject {
                    Subject::Room(id, fr) => room(ledger, id, fr),
                    Subject::PodsReady if !ledger.all_pods_ready() => continue,
                    Subject::PodsReady | Subject::AnyChange => 0,
                };
                self.invalid.extend(classes.range(..=(available, ClassId::MAX)).map(|&(_, id)| id));
            }
        }
    }

    pub(super) fn set(
        &mut self,
        (id, demand, members): (ClassId, &Demand, &SummaryMap<SortKey, Stay>),
        mut new: Explanation,
        ledger: &Ledger,
        queue: Option<QuotaNodeId>,
    ) -> Vec<Key> {
        let old = self.forget(id);
        match &old {
            Some(old) if old.reason.still_holds(&new.reason) => new.reason = old.reason.clone(),
            // Quota comes and goes with each release, and each change of reason is a write to every member.
            Some(old) if old.reason.lacks_nodes() => new.reason.keep_to_nodes(),
            _ => {}
        }
        let news = match old.filter(|old| old.of_the_rest() == new.of_the_rest()) {
            Some(old) if (&old.head, &old.reason) == (&new.head, &new.reason) => Vec::new(),
            Some(old) => old.head.into_iter().chain(new.head.clone()).collect(),
            None => members.keys().map(|member| member.key.clone()).collect(),
        };
        let mut watches = queue.map(|queue| watches(&new.reason, ledger, queue)).unwrap_or_default();
        // Whether it could preempt depends on all that runs.
        let gated = queue.filter(|_| !demand.has_open_preemption_gates);
        watches.extend(gated.map(|queue| (ledger.tree.root(queue), Subject::AnyChange, 0)));
        for &(root, subject, amount) in &watches {
            self.watches.entry(root).or_default().entry(subject).or_default().insert((amount, id));
        }
        if new.reason.lacks_nodes() {
            let most = |it: &PodSetDemand| ledger.nodes.accelerators_of(&it.shape).map(|(.., amount)| amount).max();
            let needed = demand.pod_sets.iter().map(|pod_set| most(pod_set).unwrap_or(0)).min();
            self.lacking_nodes.insert(id, needed.filter(|_| !new.reason.is_for_kept_room()));
        }
        self.known.insert(id, (new, watches));
        news
    }
}

fn room(ledger: &Ledger, id: QuotaNodeId, fr: FlavorResource) -> Amount {
    View::ALL.into_iter().map(|view| ledger.trial(view).free(id, fr)).min().unwrap_or(0)
}

fn watches(reason: &PendingReason, ledger: &Ledger, queue: QuotaNodeId) -> Vec<Watch> {
    let root = ledger.tree.root(queue);
    let of_flavor = |reason: &FlavorReason| match reason {
        FlavorReason::InUse { flavor, resource, request } => {
            let (fr, amount) = (ledger.names.find(flavor, resource)?, request.amount(resource));
            let lends_all = ledger.tree.path(queue).all(|id| ledger.tree.quota(id, fr).lending_limit.is_none());
            let at = if lends_all && room(ledger, root, fr) < amount { root } else { queue };
            Some((root, Subject::Room(at, fr), amount))
        }
        FlavorReason::Awaited { .. } => Some((root, Subject::AnyChange, 0)),
        _ => None,
    };
    match reason {
        PendingReason::NoFlavor { flavors, .. } => flavors.iter().filter_map(of_flavor).collect(),
        PendingReason::QuotaReservedForOther => vec![(root, Subject::AnyChange, 0)],
        PendingReason::WaitingForPodsReady => vec![(root, Subject::PodsReady, 0)],
        _ => Vec::new(),
    }
}
