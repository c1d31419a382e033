//! Books Workloads and reservations to their queues, and notes what changed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Amount, Key};
use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    candidates::{Candidate, Candidates},
    declarations::{Declarations, Queue},
    policies::Policies,
    reservation::{Binds, KeptNodes, Precedence, Reservation},
    reserved::{Phase, ReservedWorkload, Tally},
    share::Standing,
    tree::{QuotaNodeId, QuotaTree, View},
    trial::Trial,
    usage::{FlavorResource, Names, Usage},
    users::Users,
};
use crate::{
    Policy,
    placement::{Basis, Loss, Nodes},
};

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    pub(crate) is_fair: bool,
    pub(crate) names: Names,
    pub(crate) declarations: Declarations,
    pub(crate) policies: Policies,
    /// As of the last cycle.
    pub(crate) now: Timestamp,
    /// These three are as of the last [`Self::rebuild`].
    pub(crate) tree: QuotaTree,
    /// In the order of their names, which is also that of their IDs.
    pub(crate) queues: Vec<Queue>,
    pub(crate) cohorts: BTreeMap<String, QuotaNodeId>,

    workloads: HashMap<Key, Arc<ReservedWorkload>>,
    /// By ClusterQueue name. An account is kept while its queue is missing, so the order of arrival does not matter.
    pub(super) accounts: HashMap<Arc<str>, Account>,
    pub(super) local_tallies: HashMap<Key, Tally>,
    unready: i32,
    pub(crate) candidates: Candidates,
    /// By job, less those that are leaving.
    pub(crate) opportunists: BTreeMap<Key, Opportunists>,
    /// The reservations that do not bind everyone, by tree.
    ordered: HashMap<(QuotaNodeId, FlavorResource), BTreeMap<Precedence, (QuotaNodeId, Amount)>>,
    pub(crate) nodes: Nodes,
    /// By the Workload that they are kept for.
    pub(crate) kept: BTreeMap<Key, KeptNodes>,
    /// The Workloads that are labelled so and are not leaving, by when they got their quota.
    pub(crate) movable: BTreeSet<(Timestamp, Key)>,
    /// Those that have a limit or a stated run time.
    ends: BTreeSet<(Timestamp, Key)>,
    pub(crate) users: Users,
    /// When past shares are next worked out.
    pub(crate) next_sample: Option<Timestamp>,
    pub(crate) changes: Changes,
}

#[derive(Clone, Default)]
pub(super) struct Account {
    tally: Tally,
    views: [Usage; View::ALL.len()],
}

#[derive(Clone, Default)]
pub(crate) struct Opportunists {
    pub(crate) usage: Usage,
    pub(crate) by_queue: BTreeMap<Arc<str>, BTreeSet<Candidate>>,
}

/// What the scheduler has yet to act on. It resets each as it does.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    pub(crate) queues: BTreeSet<QuotaNodeId>,
    /// Quota has come free now.
    pub(crate) has_released: bool,
    /// A Workload holds more than there will be, so a nomination may have lost its room.
    pub(crate) is_overdrawn: bool,
    /// The latest that any Workload that has left was expected to end. One that had no such time counts as the last.
    pub(crate) latest_end: Option<Timestamp>,
}

impl Ledger {
    pub(crate) fn new(policy: &Policy) -> Self {
        let is_fair = policy.fair_sharing.is_some();
        let users = Users::new(policy.fair_sharing_half_life.filter(|_| is_fair));
        Self { is_fair, users, nodes: Nodes::new(policy.placement.clone()), ..Self::default() }
    }

    /// Builds the trees anew if a declaration has changed, and says whether it did. That voids every ID, and every
    /// reservation that does not bind everyone.
    pub(crate) fn rebuild(&mut self) -> bool {
        if !std::mem::take(&mut self.declarations.have_changed) {
            return false;
        }
        (self.tree, self.queues, self.cohorts) = self.declarations.build(&mut self.names);
        self.candidates.reset(&self.queues, self.workloads.values());
        self.nodes.set_flavors(self.declarations.flavors());
        self.ordered.clear();
        self.kept.clear();
        self.next_sample = None;
        self.changes.queues.clear();
        for queue in &self.queues {
            let Some(account) = self.accounts.get(&queue.name) else { continue };
            for (view, usage) in View::ALL.into_iter().zip(&account.views) {
                self.tree.charge(queue.id, usage, view, 1);
            }
            self.candidates.index_borrowers(&self.tree, queue, self.is_fair);
        }
        true
    }

    pub(crate) fn queue(&self, name: &str) -> Option<&Queue> {
        self.queue_id(name).map(|id| &self.queues[id])
    }

    pub(crate) fn queue_id(&self, name: &str) -> Option<QuotaNodeId> {
        self.queues.binary_search_by(|queue| queue.name.as_ref().cmp(name)).ok()
    }

    pub(crate) fn trial(&self, view: View) -> Trial<'_> {
        Trial::new(&self.tree, view)
    }

    pub(crate) fn idle_trial(&self) -> Trial<'_> {
        Trial::new(&self.tree, None)
    }

    /// Whether any quota or nodes are left to come free for a Workload that is no preemptor.
    pub(crate) fn keeps_room(&self) -> bool {
        !self.kept.is_empty() || self.ordered.values().any(|reservations| !reservations.is_empty())
    }

    /// Those that are expected to end at some time after now.
    pub(crate) fn by_latest_end(&self) -> impl Iterator<Item = &Arc<ReservedWorkload>> {
        self.ends.iter().rev().take_while(|(end, _)| *end > self.now).filter_map(|(_, key)| self.workload(key))
    }

    /// Those that are movable, and got their quota in that second or later.
    pub(crate) fn movable_since(&self, time: Timestamp) -> impl Iterator<Item = &Arc<ReservedWorkload>> {
        let second = Timestamp::from_second(time.as_second()).unwrap_or(time);
        self.movable.range((second, Key::new("", ""))..).filter_map(|(_, key)| self.workload(key))
    }

    /// That of a queue among its siblings, with this usage added.
    pub(crate) fn standing(&self, queue: QuotaNodeId, usage: &Usage) -> Standing {
        self.trial(View::Projected).standing(queue, usage, queue, self.is_fair)
    }

    pub(crate) fn workload(&self, key: &Key) -> Option<&Arc<ReservedWorkload>> {
        self.workloads.get(key)
    }

    /// Nothing unless the rules of preemption could let another evict it.
    pub(crate) fn candidate(&self, key: &Key) -> Option<&Arc<ReservedWorkload>> {
        self.workload(key).filter(|workload| self.candidates.includes(workload))
    }

    /// What evicting it would cost. The caller gives the rank.
    pub(crate) fn loss(&self, workload: &ReservedWorkload, rank: i64) -> Loss {
        let started = Reverse(workload.reserved_at.as_second());
        Loss { rank, size: self.nodes.size(&workload.key).0, count: 1, started }
    }

    /// Adds a Workload, or replaces it.
    pub(crate) fn insert(&mut self, workload: ReservedWorkload) {
        let workload = Arc::new(workload);
        let before = self.workloads.insert(workload.key.clone(), workload.clone());
        if let Some(before) = &before {
            self.count(before, -1);
        }
        self.count(&workload, 1);
        self.nodes.set_tenure(&workload.key, Some(workload.tenure()), workload.expected_end());
        // One that can now be moved may make room for a Workload of any tree.
        self.nodes.changes.has_gained |=
            workload.is_movable && workload.phase == Phase::Admitted && before.as_ref() != Some(&workload);
        if before.as_ref().is_some_and(|before| before.is_movable != workload.is_movable) {
            self.nodes.note_change_of(&workload.key);
        }

        let bearing = |it: &ReservedWorkload| {
            (it.queue.clone(), it.views(), it.seniority(), it.times_preempted, it.expected_end(), it.is_movable)
        };
        match before {
            // It may have become a candidate, if its guaranteed run time was over before its admission was seen.
            Some(before) if bearing(&before) == bearing(&workload) && before.usage == workload.usage => {
                if self.queue(&workload.queue).is_some_and(|queue| queue.settings.guaranteed_run_time.is_some()) {
                    self.note_change(&workload.queue);
                }
                return;
            }
            Some(before) => {
                self.changes.has_released |= before.usage != workload.usage || before.queue != workload.queue;
                self.note_change(&before.queue);
            }
            None => {}
        }
        self.note_change(&workload.queue);
        let Some(id) = self.queue_id(&workload.queue).filter(|_| workload.views().len() > 1) else { return };
        self.changes.is_overdrawn |= !self.trial(View::WithOpportunistic).covers(id, &workload.usage);
    }

    pub(crate) fn update(&mut self, key: &Key, change: impl FnOnce(&mut ReservedWorkload)) {
        if let Some(mut workload) = self.workload(key).map(|known| ReservedWorkload::clone(known)) {
            change(&mut workload);
            self.insert(workload);
        }
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Arc<ReservedWorkload>> {
        let workload = self.workloads.remove(key)?;
        self.count(&workload, -1);
        self.nodes.set_tenure(key, None, None);
        self.note_change(&workload.queue);
        self.changes.has_released = true;
        self.changes.latest_end = self.changes.latest_end.max(workload.expected_end().or(Some(Timestamp::MAX)));
        Some(workload)
    }

    /// `sign` is 1 to make a reservation and -1 to cancel it.
    pub(crate) fn reserve(&mut self, Reservation { owner, binds }: &Reservation, sign: i32) {
        match binds {
            Binds::Everyone { gathered, nodes } => {
                self.nodes.book(&owner.key, Basis::Claim, if sign > 0 { nodes.clone() } else { Vec::new() });
                self.book(&owner.queue, &owner.usage, &View::FUTURE, sign);
                self.book(&owner.queue, gathered, &[View::Current], sign);
                self.changes.has_released |= sign < 0 && !gathered.is_empty();
                self.users.count(owner, sign);
                if self.is_fair {
                    self.candidates.count(owner, sign);
                }
                self.note_change(&owner.queue);
            }
            Binds::Later(precedence) => {
                let Some(queue) = self.queue_id(&owner.queue) else { return };
                for (fr, amount) in owner.usage.iter() {
                    let ordered = self.ordered.entry((self.tree.root(queue), fr)).or_default();
                    match sign {
                        1 => ordered.insert(precedence.clone(), (queue, amount)),
                        _ => ordered.remove(precedence),
                    };
                }
            }
        }
    }

    /// Sets the part of a preemptor's reservation that has come free.
    pub(crate) fn gather(&mut self, Reservation { owner, binds }: &mut Reservation, now_free: Usage) {
        if let Binds::Everyone { gathered, .. } = binds
            && *gathered != now_free
        {
            self.book(&owner.queue, &now_free, &[View::Current], 1);
            self.book(&owner.queue, &std::mem::replace(gathered, now_free), &[View::Current], -1);
            self.changes.queues.extend(self.queue_id(&owner.queue));
        }
    }

    /// The queue and the amount of each reservation in a tree that goes before this precedence, in order.
    pub(crate) fn reserved_before(
        &self,
        root: QuotaNodeId,
        fr: FlavorResource,
        precedence: &Precedence,
    ) -> impl Iterator<Item = (QuotaNodeId, Amount)> {
        self.ordered.get(&(root, fr)).into_iter().flat_map(move |all| all.range(..precedence)).map(|(_, kept)| *kept)
    }

    /// Lets time pass, which ends guaranteed run times, budgets' periods and Reservations.
    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.now = now;
        for queue in self.candidates.advance(now) {
            self.note_change(&queue);
            self.nodes.changes.has_gained |= !self.movable.is_empty();
        }
        self.policies.advance(now);
        self.nodes.advance(now);
    }

    pub(super) fn note_change(&mut self, queue: &str) {
        if let Some(id) = self.queue_id(queue) {
            self.candidates.index_borrowers(&self.tree, &self.queues[id], self.is_fair);
            self.changes.queues.insert(id);
        }
    }

    fn book(&mut self, name: &Arc<str>, usage: &Usage, views: &[View], sign: i32) {
        let (id, account) = (self.queue_id(name), self.accounts.entry(name.clone()).or_default());
        for &view in views {
            account.views[view as usize].add_all(usage, sign.into());
            if let Some(id) = id {
                self.tree.charge(id, usage, view, sign.into());
            }
        }
        if account.tally.reserving == 0 && account.views.iter().all(Usage::is_empty) {
            self.accounts.remove(name);
        }
    }

    fn count(&mut self, workload: &Arc<ReservedWorkload>, sign: i32) {
        self.accounts.entry(workload.queue.clone()).or_default().tally.count(workload, sign);
        self.book(&workload.queue, &workload.usage, workload.views(), sign);
        self.candidates.count(workload, sign);
        self.unready += sign * i32::from(!workload.pods_ready);
        self.users.count(workload, sign);
        let movable_since = (workload.is_movable && !workload.leaving).then_some(workload.reserved_at);
        for (index, time) in [(&mut self.movable, movable_since), (&mut self.ends, workload.expected_end())] {
            match time.map(|time| (time, workload.key.clone())) {
                Some(entry) if sign > 0 => drop(index.insert(entry)),
                Some(entry) => drop(index.remove(&entry)),
                None => {}
            }
        }

        let local = self.local_tallies.entry(workload.local_queue.clone()).or_default();
        local.count(workload, sign);
        if local.reserving == 0 {
            self.local_tallies.remove(&workload.local_queue);
        }
        if let Some(key) = workload.opportunist_of.as_ref().filter(|_| !workload.leaving) {
            let job = self.opportunists.entry(key.clone()).or_default();
            job.usage.add_all(&workload.usage, sign.into());
            let workers = job.by_queue.entry(workload.queue.clone()).or_default();
            match sign {
                1 => workers.insert(Candidate(workload.clone())),
                _ => workers.remove(&Candidate(workload.clone())),
            };
            if job.by_queue.values().all(BTreeSet::is_empty) {
                self.opportunists.remove(key);
            }
        }
    }

    pub(crate) fn tally(&self, queue: &str) -> Tally {
        self.accounts.get(queue).map(|account| account.tally.clone()).unwrap_or_default()
    }

    pub(crate) fn local_tally(&self, local_queue: &Key) -> Tally {
        self.local_tallies.get(local_queue).cloned().unwrap_or_default()
    }

    /// Whether a queue names the flavor, or a Workload was given it.
    pub(crate) fn uses_flavor(&self, flavor: &str) -> bool {
        let is_of_flavor = |fr| self.names.of(fr).0 == flavor;
        self.queues.iter().any(|queue| queue.settings.spec.flavors().any(|named| named == flavor))
            || self.workloads.values().any(|it| it.usage.keys().chain(it.unused.iter().copied()).any(is_of_flavor))
    }

    pub(crate) fn all_pods_ready(&self) -> bool {
        self.unready == 0
    }
}
