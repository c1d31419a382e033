//! Keeps work off the nodes of Reservations.

use berth_api::{Key, policy::ReservationSpec};
use jiff::Timestamp;

use super::{ask::Ask, nodes::Nodes, window::Window};

/// Whose work needs nodes, and for what time.
#[derive(Clone, Copy)]
pub(crate) struct Occupancy<'a> {
    pub(crate) queue: &'a str,
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
}

impl Nodes {
    pub(crate) fn set_window(&mut self, name: &str, spec: Option<&ReservationSpec>) {
        if self.windows.get(name).map(|known| &known.spec) != spec {
            self.windows.remove(name);
            let window = |spec: &ReservationSpec| Window { name: name.into(), spec: spec.clone(), nodes: Vec::new() };
            self.windows.extend(spec.map(|spec| (name.to_owned(), window(spec))));
            self.next_window = Some(Timestamp::MIN);
            self.reshape();
        }
    }

    pub(super) fn select_nodes_of_windows(&mut self) {
        for window in self.windows.values_mut() {
            let selected = (0..self.all.len()).filter(|&id| self.all[id].has_labels(&window.spec.node_selector));
            let old = std::mem::replace(&mut window.nodes, selected.collect());
            let added = window.nodes.iter().filter(|id| old.binary_search(id).is_err());
            let occupants = added.flat_map(|&id| &self.all[id].occupants);
            self.changes.to_review.extend(occupants.map(|occupant| occupant.workload.clone()));
        }
    }

    /// Has everything looked at again when a window comes near or ends.
    pub(super) fn advance_windows(&mut self, now: Timestamp) {
        if self.next_window.is_none_or(|due| due > now) {
            return;
        }
        let occupants = self.windows.values().flat_map(|it| &it.nodes).flat_map(|&id| &self.all[id].occupants);
        self.changes.to_review.extend(occupants.map(|occupant| occupant.workload.clone()));
        (self.changes.has_reshaped, self.changes.has_gained, self.changes.is_overdrawn) = (true, true, true);
        self.windows.retain(|_, window| window.spec.end.0 > now);
        let times = self.windows.values().flat_map(|window| [window.first_notice(), window.spec.end.0]);
        self.next_window = times.filter(|time| *time > now).min();
    }

    /// Those whose nodes such work must stay off.
    pub(crate) fn windows_against(&self, Occupancy { queue, from, until }: Occupancy) -> impl Iterator<Item = &Window> {
        self.windows.values().filter(move |window| window.spec.excludes(queue, from, until))
    }

    /// The same asks, kept off those nodes. Nothing if there are none.
    pub(crate) fn outside_windows(&self, asks: &[Ask], occupancy: Occupancy) -> Option<Vec<Ask>> {
        let closed: Vec<_> = self.windows_against(occupancy).flat_map(|window| &window.nodes).copied().collect();
        let outside = |mut ask: Ask| {
            ask.avoid(closed.iter().copied());
            ask.leader.iter_mut().for_each(|leader| leader.avoid(closed.iter().copied()));
            ask
        };
        (!closed.is_empty()).then(|| asks.iter().cloned().map(outside).collect())
    }

    /// The first to start of those that are not for this queue, have a node with a pod of the Workload, and give notice
    /// by the `horizon`. A pod that is not pinned counts only once it is bound.
    pub(crate) fn window_over(
        &self,
        workload: &Key,
        queue: &str,
        now: Timestamp,
        horizon: Timestamp,
    ) -> Option<&Window> {
        let resident = self.residents.get(workload)?;
        let pinned = || resident.held().chunks(1).filter(|set| set[0].assignment.is_some());
        let windows = self.windows_against(Occupancy { queue, from: now, until: Timestamp::MAX });
        let near = windows.filter(|window| window.first_notice() <= horizon);
        near.filter(|window| resident.pods.keys().any(|id| window.has(*id)) || pinned().any(|it| window.has_any_of(it)))
            .min_by_key(|window| window.spec.start.0)
    }
}
