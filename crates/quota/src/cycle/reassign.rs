//! Finds places for the pods of a Workload that has lost nodes or had them provisioned, and brings a moved Workload back.

use berth_api::{
    Key,
    kueue::{Admission, PreemptionReason, TopologyAssignment},
};
use jiff::SignedDuration;

use super::{
    reassignments::Reassignment,
    scheduler::{Scheduler, Timer},
    workloads::{Owner, PendingState},
};
use crate::{
    placement::{Basis, NodeView, Occupant, Placed, Repair},
    preempt::loss_of_opportunist,
};

/// How long a Workload may go without room before it is evicted. A job that is just ending also has places with no pod.
const GRACE: SignedDuration = SignedDuration::from_secs(10);

impl Scheduler {
    /// These go before every admission.
    pub(super) fn advance_reassignments(&mut self) {
        for key in std::mem::take(&mut self.reassignments.returning) {
            self.bring_back(&key);
        }
        let mut due = Vec::from_iter(std::mem::take(&mut self.reassignments.due));
        due.sort_by_cached_key(|key| std::cmp::Reverse(self.ledger.workload(key).map(|it| it.seniority())));
        for key in due {
            self.reassign(&key);
        }
        while let Some(key) = self.reassignments.to_advance.pop_first() {
            if let Some(Reassignment::Claimed { admission, places, .. }) = self.reassignments.open.get(&key)
                && self.ledger.nodes.trial(NodeView::Current).fits(places)
            {
                let ready = Reassignment::Ready(admission.clone());
                self.ledger.nodes.book(&key, Basis::Reassignment, places.clone());
                self.ledger.nodes.book(&key, Basis::Claim, Vec::new());
                self.end_reassignment(&key);
                self.reassignments.open.insert(key.clone(), ready);
                self.touch(&key);
            }
        }
    }

    fn reassign(&mut self, key: &Key) {
        let evict_at = match self.reassignments.open.get(key) {
            Some(Reassignment::Ready(_)) => return,
            Some(Reassignment::Claimed { admission, places, .. }) if self.still_serve(key, admission, places) => return,
            Some(Reassignment::NoRoom { evict_at, .. }) => *evict_at,
            _ => None,
        };
        self.cancel_reassignment(key);
        let Some((stored, repair)) = self.repair_of(key) else { return };
        let Some((places, victims)) = self.places_for(key, &repair) else {
            // Nothing would bring back the rest of a group of pods.
            let may_be_evicted = self.workloads.admitted(key).is_some_and(|admitted| admitted.owner != Owner::PodGroup);
            let evict_at =
                evict_at.or(self.now().checked_add(GRACE).ok()).filter(|_| repair.is_urgent && may_be_evicted);
            match evict_at {
                Some(due) if due > self.now() => drop(self.timers.insert((due, Timer::NoRoom(key.clone())))),
                Some(_) => self.touch(key),
                None => {}
            }
            let nodes = repair.lost.into_iter().collect();
            self.reassignments.open.insert(key.clone(), Reassignment::NoRoom { nodes, evict_at });
            return;
        };
        let admission = with_assignments(stored, &self.ledger.nodes.repaired(&repair, &places));
        self.ledger.nodes.book(key, Basis::Claim, places.clone());
        for victim in &victims {
            self.displace(victim, key);
        }
        self.reassignments.open.insert(key.clone(), Reassignment::Claimed { admission, places, victims });
        self.reassignments.to_advance.insert(key.clone());
    }

    /// Whether claimed places are still the ones that it needs, and will come free.
    fn still_serve(&self, key: &Key, admission: &Admission, places: &[Placed]) -> bool {
        let nodes = &self.ledger.nodes;
        self.repair_of(key).is_some_and(|(stored, repair)| {
            with_assignments(stored, &nodes.repaired(&repair, places)) == *admission && repair.is_met_by(places)
        }) && nodes.allow(places)
            && nodes.trial(NodeView::WithOpportunistic).covers(&nodes.wanted(places))
    }

    pub(super) fn repair_of(&self, key: &Key) -> Option<(Admission, Repair)> {
        self.ledger.workload(key).filter(|workload| !workload.leaving)?;
        // A pod cannot change its node, and nothing would replace a lone one under this Workload.
        let admitted =
            self.workloads.admitted(key).filter(|it| it.owner != Owner::Pod || !self.ledger.nodes.has_pods(key))?;
        let repair = match &admitted.to_place[..] {
            [] => self.ledger.nodes.repair(key, &admitted.unhealthy_nodes)?,
            pod_sets => self.ledger.nodes.first_placement(pod_sets)?,
        };
        Some((admitted.pinned.clone()?, repair))
    }

    /// With the opportunistic Workloads that are in the way.
    fn places_for(&self, key: &Key, Repair { asks, .. }: &Repair) -> Option<(Vec<Placed>, Vec<Key>)> {
        let (ledger, nodes) = (&self.ledger, &self.ledger.nodes);
        let outside_windows = nodes.outside_windows(asks, ledger.workload(key)?.occupancy(self.now()));
        let asks = outside_windows.as_ref().unwrap_or(asks);
        nodes.trial(NodeView::Now).place(asks).map(|places| (places, Vec::new())).or_else(|| {
            ledger.workload(key).filter(|workload| workload.opportunist_of.is_none())?;
            nodes
                .trial(NodeView::WithOpportunistic)
                .clear(asks, &mut |it: &Occupant| loss_of_opportunist(ledger, &it.workload))
        })
    }

    fn displace(&mut self, victim: &Key, by: &Key) {
        if self.progress.unsent.remove(victim) {
            return self.set_state(victim, PendingState::Queued);
        }
        let queue = |key| self.ledger.workload(key).map(|workload| &workload.queue);
        let reason = match queue(victim) == queue(by) {
            true => PreemptionReason::InClusterQueue,
            false => PreemptionReason::InCohortReclamation,
        };
        self.ledger.update(victim, |workload| workload.leaving = true);
        self.nominations.add_victim(by, victim.clone(), Some(reason));
        self.touch(victim);
    }

    /// Gives up the new places too.
    pub(super) fn cancel_reassignment(&mut self, key: &Key) {
        if self.reassignments.open.contains_key(key) {
            if !self.reassignments.moves.contains_key(key) {
                self.ledger.nodes.book(key, Basis::Claim, Vec::new());
            }
            self.ledger.nodes.book(key, Basis::Reassignment, Vec::new());
            self.end_reassignment(key);
        }
    }

    /// Spares the victims that have not been evicted yet.
    fn end_reassignment(&mut self, key: &Key) {
        let Some(Reassignment::Claimed { victims, .. }) = self.reassignments.open.remove(key) else { return };
        for victim in victims {
            if self.nominations.remove_victim(key, &victim) {
                self.ledger.update(&victim, |workload| workload.leaving = false);
            }
        }
    }

    /// Keeps a victim's quota for it, and claims its new nodes.
    pub(super) fn start_move(&mut self, key: &Key, destination: Vec<Placed>) {
        let Some(stored) = self.workloads.admitted(key).and_then(|admitted| admitted.pinned.clone()) else { return };
        let assignments =
            destination.iter().filter_map(|set| Some((set.shape.name.clone(), set.assignment.as_deref()?.clone())));
        let mut admission = with_assignments(stored, &assignments.collect::<Vec<_>>());
        for (given, held) in admission.pod_set_assignments.iter_mut().zip(self.ledger.nodes.held(key)) {
            given.count = i32::try_from(held.count).ok();
        }
        // One that is being written may still land.
        if !self.reassignments.is_ready(key) {
            self.cancel_reassignment(key);
        }
        self.ledger.update(key, |workload| workload.moving = true);
        self.ledger.nodes.book(key, Basis::Claim, destination);
        self.reassignments.moves.insert(key.clone(), admission);
    }

    pub(super) fn end_move(&mut self, key: &Key) -> Option<Admission> {
        let admission = self.reassignments.moves.remove(key)?;
        self.ledger.nodes.book(key, Basis::Claim, Vec::new());
        Some(admission)
    }

    /// As a nomination, since its new nodes may still have another that is moved.
    fn bring_back(&mut self, key: &Key) {
        if let Some(admission) = self.end_move(key)
            && let Some(pending) = self.workloads.queued(key)
            && let Some(planner) = self.planner(self.pending.class(pending.class), &pending.sort_key)
            && let Some(plan) = planner.resume(&admission).filter(|(_, victims)| victims.is_empty())
        {
            self.nominate(key, planner.queue.id, plan, self.nominations.next_start(self.now()));
        }
    }
}

fn with_assignments(mut admission: Admission, assignments: &[(String, TopologyAssignment)]) -> Admission {
    for pod_set in &mut admission.pod_set_assignments {
        if let Some((_, assignment)) = assignments.iter().find(|(name, _)| *name == pod_set.name) {
            pod_set.set_placement(assignment);
        }
    }
    admission
}
