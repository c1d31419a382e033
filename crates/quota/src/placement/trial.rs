//! "Would this fit on the nodes?" One view of them, with additions and removals of its own on top.

use std::collections::BTreeSet;

use berth_api::Key;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{
    ask::Ask,
    node::{NodeId, NodeView, Occupant, Placed, Resource, Tenure},
    nodes::Nodes,
};

#[derive(Clone)]
pub(crate) struct NodeTrial<'a> {
    pub(super) nodes: &'a Nodes,
    view: NodeView,
    /// By node and slot: what is taken beyond the view.
    changes: HashMap<(NodeId, usize), i64>,
    /// A [`bit`] for each node on which any of that has ever been negative.
    freed: u64,
    removed: HashSet<Key>,
    /// When the Workload that it places would be gone.
    pub(crate) gone_by: Timestamp,
}

/// The slots that a placement takes some of.
pub(crate) struct Wanted(BTreeSet<(NodeId, usize)>);

/// Nodes share bits, so one that is set may be another's.
fn bit(id: NodeId) -> u64 {
    1 << (id % 64)
}

impl Nodes {
    pub(crate) fn trial(&self, view: NodeView) -> NodeTrial<'_> {
        let (changes, freed, removed) = Default::default();
        NodeTrial { nodes: self, view, changes, freed, removed, gone_by: Timestamp::MAX }
    }

    pub(crate) fn wanted(&self, placement: &[Placed]) -> Wanted {
        let mut wanted = BTreeSet::new();
        for Placed { shape, places, .. } in placement {
            for &(id, _) in places {
                let amounts = self.all[id].amounts(&shape.requests, 1).enumerate();
                wanted.extend(amounts.filter(|(_, amount)| *amount > 0).map(|(slot, _)| (id, slot)));
            }
        }
        Wanted(wanted)
    }

    /// The Workloads of this tenure that have any of a placement's nodes.
    pub(crate) fn sharing(&self, placement: &[Placed], tenure: Tenure) -> BTreeSet<&Key> {
        let occupants = placement.iter().flat_map(|set| &set.places).flat_map(|(id, _)| &self.all[*id].occupants);
        occupants.filter(|occupant| occupant.tenure == tenure).map(|occupant| &occupant.workload).collect()
    }

    /// When a placement has its room, if each Workload stays until its `end`. Nothing if none that has one is in the way.
    pub(crate) fn free_from(&self, placement: &[Placed], end: &dyn Fn(&Key) -> Option<Timestamp>) -> Option<Timestamp> {
        let mut trial = self.trial(NodeView::Projected);
        trial.add(placement);
        let when_free = |&(id, slot): &(NodeId, usize)| {
            let mut free = Some(trial.free(id, slot)).filter(|free| *free < 0)?;
            let staying =
                self.all[id].occupants.iter().filter(|it| it.tenure == Tenure::Staying && it.amounts[slot] > 0);
            let mut leaving: Vec<_> = staying.map(|it| (end(&it.workload), it.amounts[slot])).collect();
            leaving.sort_unstable();
            let in_the_way = leaving.into_iter().take_while(|(_, amount)| {
                let is_short = free < 0;
                free = free.saturating_add(*amount);
                is_short
            });
            in_the_way.last()?.0
        };
        trial.changes.keys().filter_map(when_free).max()
    }

    /// Whether each of its nodes would still take its pods, if it had room.
    pub(crate) fn allow(&self, placement: &[Placed]) -> bool {
        placement.iter().filter(|set| self.are_fixed(&set.flavors)).all(|Placed { shape, flavors, places, .. }| {
            let (ask, idle) = (self.ask(shape, flavors, 1), self.trial(NodeView::Idle));
            ask.is_ok_and(|ask| places.iter().all(|&(id, count)| idle.room_on(&ask, id) >= count))
        })
    }
}

impl<'a> NodeTrial<'a> {
    pub(crate) fn add(&mut self, placement: &[Placed]) {
        self.count(placement, 1);
    }

    pub(crate) fn add_all<'p>(&mut self, placements: impl Iterator<Item = &'p [Placed]> + Clone) {
        let slots = |set: &Placed| set.places.len() * set.shape.requests.len();
        self.changes.reserve(placements.clone().flatten().map(slots).sum());
        placements.for_each(|placement| self.add(placement));
    }

    pub(crate) fn subtract(&mut self, placement: &[Placed]) {
        self.count(placement, -1);
    }

    fn count(&mut self, placement: &[Placed], sign: i64) {
        for Placed { shape, places, .. } in placement {
            for &(id, count) in places {
                self.change(id, self.nodes.all[id].amounts(&shape.requests, count), sign);
            }
        }
    }

    /// Takes a Workload off all its nodes, and returns those.
    pub(crate) fn remove(&mut self, workload: &Key) -> BTreeSet<NodeId> {
        if self.removed.insert(workload.clone()) { self.count_workload(workload, -1) } else { BTreeSet::new() }
    }

    pub(crate) fn restore(&mut self, workload: &Key) {
        if self.removed.remove(workload) {
            self.count_workload(workload, 1);
        }
    }

    /// Puts a Workload back, unless that would leave too little for a placement that is counted. Says whether it did.
    pub(crate) fn spare(&mut self, workload: &Key, Wanted(wanted): &Wanted) -> bool {
        let is_in_the_way = |id: NodeId| {
            let mut amounts = self.occupancy(id, workload).flat_map(|it| it.amounts.iter().enumerate());
            amounts.any(|(slot, &amount)| amount > 0 && wanted.contains(&(id, slot)) && self.free(id, slot) < amount)
        };
        let can_stay = !self.nodes.nodes_of(workload).into_iter().any(is_in_the_way);
        if can_stay {
            self.restore(workload);
        }
        can_stay
    }

    fn count_workload(&mut self, workload: &Key, sign: i64) -> BTreeSet<NodeId> {
        let ids = self.nodes.nodes_of(workload);
        for &id in &ids {
            for occupant in self.occupancy(id, workload) {
                self.change(id, occupant.amounts.iter().copied(), sign);
            }
        }
        ids
    }

    fn occupancy<'k>(&self, id: NodeId, workload: &'k Key) -> impl Iterator<Item = &'a Occupant> + use<'a, 'k> {
        let view = self.view;
        self.nodes.all[id].occupants.iter().filter(move |it| view.counts(it.tenure) && it.workload == *workload)
    }

    /// Those that count in the view, and have not been removed.
    pub(super) fn occupants(&self, id: NodeId) -> impl Iterator<Item = &'a Occupant> {
        let occupants = self.nodes.all[id].occupants.iter();
        occupants.filter(|it| self.view.counts(it.tenure) && !self.removed.contains(&it.workload))
    }

    fn change(&mut self, id: NodeId, amounts: impl Iterator<Item = i64>, sign: i64) {
        if sign < 0 {
            self.freed |= bit(id);
        }
        for (slot, amount) in amounts.enumerate().filter(|(_, amount)| *amount != 0) {
            let change = self.changes.entry((id, slot)).or_default();
            *change = change.saturating_add(sign * amount);
        }
    }

    pub(super) fn free(&self, id: NodeId, slot: usize) -> i64 {
        let change = self.changes.get(&(id, slot)).copied().unwrap_or(0);
        self.nodes.all[id].slots[slot].free(self.view).saturating_sub(change)
    }

    /// Whether a placement that is counted has the room that it takes.
    pub(crate) fn covers(&self, Wanted(wanted): &Wanted) -> bool {
        wanted.iter().all(|&(id, slot)| self.free(id, slot) >= 0)
    }

    pub(crate) fn fits(&self, placement: &[Placed]) -> bool {
        let mut with = self.clone();
        with.add(placement);
        with.covers(&self.nodes.wanted(placement))
    }

    pub(super) fn slot(&self, id: NodeId, resource: Resource) -> Option<usize> {
        self.nodes.all[id].slots.iter().position(|slot| slot.resource == resource && slot.is_healthy)
    }

    /// How many more of the pods fit at a position of their layout.
    #[inline]
    pub(super) fn room(&self, ask: &Ask, position: usize) -> i64 {
        let id = ask.pool.layout.nodes[position];
        let is_ruled_out = ask.shape.accelerators > 0 && self.is_full(id);
        if is_ruled_out || ask.pool.preference[position].is_none() { 0 } else { self.room_by_slots(ask, id) }
    }

    /// Whether it surely has no accelerator free.
    fn is_full(&self, id: NodeId) -> bool {
        self.nodes.is_full[id][self.view as usize] && self.freed & bit(id) == 0
    }

    #[inline(never)]
    fn room_by_slots(&self, ask: &Ask, id: NodeId) -> i64 {
        let Some(requests) = &ask.requests else { return 0 };
        let mut room = if ask.shape.is_one_per_node { 1 } else { i32::MAX.into() };
        for &(resource, amount) in requests {
            let free = self.slot(id, resource).map_or(0, |slot| self.free(id, slot));
            if free < amount {
                return 0;
            }
            room = room.min(free / amount);
        }
        room
    }

    pub(super) fn room_on(&self, ask: &Ask, id: NodeId) -> i64 {
        ask.pool.layout.position(id).map_or(0, |position| self.room(ask, position))
    }

    pub(super) fn free_accelerators(&self, id: NodeId) -> i64 {
        if self.is_full(id) {
            return 0;
        }
        let slots = self.nodes.all[id].slots.iter().enumerate();
        let accelerators = slots.filter(|(_, slot)| slot.is_healthy && self.nodes.is_accelerator[slot.resource]);
        accelerators.fold(0, |sum, (slot, _)| self.free(id, slot).max(0).saturating_add(sum))
    }
}
