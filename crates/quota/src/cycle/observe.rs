//! Takes in the objects of the API server.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use berth_api::{
    Condition, Key, Labels, kinds,
    kueue::{
        AdmissionCheck, ClusterQueue, Cohort, LocalQueue, PodSetAssignment, ResourceFlavor, Topology, Workload,
        names::reason,
    },
    pod::{PodSpec, names::IS_GROUP_WORKLOAD},
    policy::{QueuePolicy, Reservation},
};
use jiff::Timestamp;

use super::{
    nominations::expiry,
    scheduler::{Scheduler, Timer},
    workloads::{Admitted, Known, Owner, PendingState, PendingWorkload, Seen},
};
use crate::{
    NodeInfo, PastUse, PodDefaults, PodInfo,
    demand::{Demand, shapes},
    ledger::{self, Phase, ReservedWorkload},
    pending::{ClassId, SortKey},
    placement::PodShape,
    stay::Stay,
};

/// The demand of a Workload that holds quota, and the shapes of its pods.
type Request = (Option<Arc<Demand>>, Vec<Arc<PodShape>>);

/// Each setter takes `None` for a deletion. They may be called in any order.
impl Scheduler {
    pub fn set_cluster_queue(&mut self, name: &str, queue: Option<&ClusterQueue>) {
        self.ledger.declarations.set_cluster_queue(name, queue);
    }

    pub fn set_cohort(&mut self, name: &str, cohort: Option<&Cohort>) {
        self.ledger.declarations.set_cohort(name, cohort.map(|cohort| &cohort.spec));
    }

    pub fn set_flavor(&mut self, name: &str, flavor: Option<&ResourceFlavor>) {
        self.ledger.declarations.set_flavor(name, flavor);
    }

    pub fn set_topology(&mut self, name: &str, topology: Option<&Topology>) {
        self.ledger.declarations.set_topology(name, topology);
    }

    pub fn set_node(&mut self, name: &str, node: Option<NodeInfo>) {
        self.ledger.nodes.set_node(name, node);
    }

    pub fn set_pod(&mut self, key: &Key, pod: Option<PodInfo>) {
        let pod = pod.map(|pod| self.under_current_slice(pod));
        self.ledger.nodes.set_pod(key, pod);
    }

    /// Whether something adds nodes for pods that are pending.
    pub fn set_autoscaler(&mut self, is_running: bool) {
        self.ledger.nodes.set_autoscaler(is_running);
    }

    pub fn set_check(&mut self, name: &str, check: Option<&AdmissionCheck>) {
        self.ledger.declarations.set_check(name, check);
    }

    pub fn set_queue_policy(&mut self, name: &str, policy: Option<&QueuePolicy>) {
        self.ledger.policies.set(name, policy);
    }

    pub fn set_reservation(&mut self, name: &str, reservation: Option<&Reservation>) {
        self.ledger.nodes.set_window(name, reservation.map(|reservation| &reservation.spec));
    }

    /// Replaces what users and queues are known to have used until now.
    pub fn set_past_use(&mut self, uses: Vec<PastUse>) {
        self.ledger.users.set_past_use(uses, &mut self.ledger.names);
        self.ledger.next_sample = None;
    }

    pub fn set_local_queue(&mut self, key: &Key, queue: Option<&LocalQueue>) {
        if self.local_queues.set(key, queue, self.progress.now.is_some()) {
            self.pending.reroute(key, |other| other == key);
            // It may now lead to a queue with another policy.
            self.ledger.policies.have_changed |=
                !self.ledger.policies.is_empty() && self.pending.of_local_queue(key).next().is_some();
        }
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<&Labels>) {
        if ledger::replace(&mut self.namespaces, name, labels) {
            self.pending.reroute(&Key::new(name, ""), |key| key.namespace() == name);
        }
    }

    /// `adjust` is for the demand of one that waits.
    pub(super) fn observe_workload(
        &mut self,
        key: &Key,
        workload: Option<&Workload>,
        defaults: &dyn Fn(&PodSpec) -> PodDefaults,
        adjust: &dyn Fn(Demand) -> Demand,
    ) {
        self.observe_late_admission(key, workload);
        let is_same = |known: &Known| workload.is_some_and(|workload| workload.metadata.uid == *known.seen.uid);
        if !self.workloads.known.get(key).is_none_or(is_same) {
            self.remove(key);
        }
        let inactive = self.workloads.inactive.remove(key);
        let Some(workload) = workload else { return };
        let (queued_at, seen) = (self.queued_at(workload), self.seen(key, workload, inactive));
        if let Some(reserved) = ReservedWorkload::of(workload, queued_at, seen.run_time, &mut self.ledger.names) {
            // What is known of a slice may be that of its growth.
            let known = self.known_request(key).filter(|_| !workload.is_slice());
            let (demand, shapes) = known.unwrap_or_else(|| self.request(workload, defaults));
            self.observe_reserved(workload, seen, self.under_budget(reserved), (demand, shapes));
        } else if let Some(demand) = Demand::of(workload, &self.policy, defaults).map(adjust) {
            // So nodes that were kept for it are kept again after a restart, even while the quota is in use.
            if let Some(class) = self.wait(key, seen, demand, queued_at)
                && self.progress.now.is_none()
                && workload.pending_reason().is_some_and(|why| why.lacks_nodes())
            {
                self.pending.set_lacks_nodes(class, true);
            }
            self.nominations.observe(key, workload.nomination());
        } else {
            self.remove(key);
            self.workloads.inactive.extend((!workload.is_finished()).then(|| (key.clone(), seen)));
        }
    }

    fn seen(&mut self, key: &Key, workload: &Workload, inactive: Option<Seen>) -> Seen {
        let (version, run_time) = (workload.metadata.version(), workload.run_time());
        let known = self.workloads.known.get(key).map(|known| known.seen.clone());
        if let Some(seen) = known.or(inactive).filter(|seen| *seen.uid == workload.metadata.uid) {
            return Seen { version, run_time, ..seen };
        }
        self.workloads.arrivals += u64::from(self.progress.now.is_some());
        let (uid, arrival) = (workload.metadata.uid.as_str().into(), self.workloads.arrivals);
        Seen { uid, version, arrival, run_time, similarity: workload.similarity() }
    }

    fn queued_at(&self, workload: &Workload) -> Timestamp {
        let sends_back = |eviction: &&Condition| match eviction.reason.as_str() {
            reason::PODS_READY_TIMEOUT => !self.policy.requeue_by_creation,
            other => other == reason::ADMISSION_CHECK,
        };
        workload.eviction().filter(sends_back).map_or_else(|| workload.metadata.created(), Condition::since)
    }

    /// Templates do not change while quota is held, so they are read only once.
    fn known_request(&self, key: &Key) -> Option<Request> {
        self.workloads.admitted(key).map(|admitted| (admitted.demand.clone(), admitted.shapes.clone())).or_else(|| {
            let assumed = self.workloads.pending(key).filter(|it| matches!(it.state, PendingState::Assumed { .. }))?;
            let demand = &self.pending.class(assumed.class).demand;
            Some((Some(demand.clone()), demand.shapes()))
        })
    }

    fn request(&self, workload: &Workload, defaults: &dyn Fn(&PodSpec) -> PodDefaults) -> Request {
        let demand = Demand::stated(workload, &self.policy, defaults);
        let shapes = if demand.obstacle.is_none() { demand.shapes() } else { shapes(workload, &self.policy, defaults) };
        (Some(Arc::new(demand)), shapes)
    }

    fn observe_reserved(&mut self, workload: &Workload, seen: Seen, mut reserved: ReservedWorkload, request: Request) {
        let (key, meta) = (reserved.key.clone(), &workload.metadata);
        let unhealthy_nodes = self.workloads.admitted(&key).map(|it| it.unhealthy_nodes.clone()).unwrap_or_default();
        if !self.workloads.is_current(meta) {
            self.reassignments.expire(&key);
        }
        let known = self.ledger.workload(&key).map(|known| (known.phase, known.overstaying));
        if known.is_none_or(|(phase, _)| phase != Phase::Assumed) {
            self.undo_state(&key);
        }
        self.forget(&key);
        if reserved.leaving {
            reserved.overstaying = known.is_some_and(|(_, overstaying)| overstaying);
            self.observe_eviction(&key);
        } else if self.nominations.eviction(&key).is_some() {
            reserved.leaving = true;
            self.touch(&key);
        }
        reserved.moving = self.reassignments.moves.contains_key(&key);
        self.ledger.insert(reserved);
        let admitted = self.observe_placement(workload, request, unhealthy_nodes);

        let leaving_since = workload.eviction().map(Condition::since);
        let leave_by = leaving_since.or(meta.deletion_timestamp.as_ref().map(|time| time.0)).map(expiry);
        self.timers.extend(leave_by.map(|due| (due, Timer::Departure(key.clone()))));
        self.workloads.hold(key, seen, leave_by, admitted);
    }

    pub(super) fn observe_eviction(&mut self, key: &Key) {
        // Another Workload may be waiting to take over the nomination that this eviction was for.
        if self.nominations.observe_eviction(key) && self.ledger.is_fair {
            self.ledger.changes.queues.extend(self.ledger.workload(key).and_then(|it| self.ledger.queue_id(&it.queue)));
        }
    }

    fn observe_placement(
        &mut self,
        workload: &Workload,
        (demand, shapes): Request,
        mut unhealthy_nodes: BTreeSet<String>,
    ) -> Admitted {
        let (meta, admission) = (&workload.metadata, workload.reservation());
        let assignments = admission.into_iter().flat_map(|admission| &admission.pod_set_assignments);
        let pod_set = |given: &PodSetAssignment| {
            let mut shape = shapes.iter().find(|shape| shape.name == given.name)?.clone();
            let updates = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
            for update in updates.filter(|update| update.name == given.name) {
                shape = Arc::new(shape.with(&update.node_selector, &update.tolerations));
            }
            let flavors = given.flavors.values().collect::<BTreeSet<_>>().into_iter().cloned().collect();
            Some((shape, flavors, workload.charged(given).1.into(), given.placement()))
        };
        let (delayed, others): (Vec<_>, Vec<_>) = assignments.clone().partition(|it| it.is_placement_delayed());
        self.ledger.nodes.hold_admitted(&meta.key(), others.into_iter().filter_map(pod_set));
        let to_place = delayed.into_iter().filter(|_| workload.has_passed_checks()).filter_map(pod_set);
        let to_place: Vec<_> = to_place.map(|(shape, flavors, count, _)| (shape, flavors, count)).collect();
        let owners = &meta.owner_references;
        let owner = match !owners.is_empty() && owners.iter().all(|it| kinds::POD.is(&it.api_version, &it.kind)) {
            false => Owner::Job,
            true if meta.annotation(IS_GROUP_WORKLOAD).is_some() => Owner::PodGroup,
            true => Owner::Pod,
        };
        unhealthy_nodes.retain(|node| !self.ledger.nodes.is_booked_on(&meta.key(), node));
        unhealthy_nodes.extend(workload.status.unhealthy_nodes.iter().map(|node| node.name.clone()));
        let pins = !to_place.is_empty() || assignments.clone().any(|it| it.topology_assignment.is_some());
        let pinned = admission.filter(|_| pins).cloned();
        let demand = demand.filter(|_| workload.spec.active && !meta.is_deleting());
        Admitted { demand, shapes, pinned, to_place, unhealthy_nodes, owner }
    }

    /// Takes in a Workload that waits. Returns its class if it is new there.
    pub(super) fn wait(&mut self, key: &Key, seen: Seen, demand: Demand, queued_at: Timestamp) -> Option<ClassId> {
        let demand = self.under_policy(demand, seen.run_time);
        let stay = Stay::of(&self.limited(&demand, seen.run_time), demand.is_movable || demand.is_opportunistic());
        if let Some(Known { seen: before, pending: Some(pending), .. }) = self.workloads.known.get_mut(key) {
            let is_newer = std::mem::replace(before, seen.clone()).version != seen.version;
            match &mut pending.state {
                // Only what it would be charged has changed, and an admission of this very version may be on its way.
                PendingState::Assumed { .. } if !is_newer => return None,
                PendingState::Assumed { in_doubt, .. } => *in_doubt = false,
                _ => {}
            }
            // Only its status or labels changed, so what was decided carries over to the new version.
            if *self.pending.class(pending.class).demand == demand
                && (pending.sort_key.queued_at, pending.stay) == (queued_at, stay)
            {
                let victims: Vec<_> = self.nominations.pending_victims(key).cloned().collect();
                [key].into_iter().chain(&victims).filter(|_| is_newer).for_each(|key| self.touch(key));
                return None;
            }
        }
        self.remove(key);
        let (priority, uid) = (Reverse(demand.priority), seen.uid.clone());
        let sort_key = SortKey { priority, queued_at, arrival: seen.arrival, uid, key: key.clone() };
        let class = self.pending.join(demand);
        self.pending.enqueue(class, sort_key.clone(), stay);
        if self.pending.reasons.get(class).is_some() {
            self.touch(key);
        }
        let pending = Some(PendingWorkload { class, sort_key, stay, state: PendingState::Queued });
        self.workloads.known.insert(key.clone(), Known { seen, leave_by: None, pending, admitted: None });
        Some(class)
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.undo_state(key);
        self.forget(key);
        self.release(key);
    }

    pub(super) fn forget(&mut self, key: &Key) -> Option<Seen> {
        let Known { seen, leave_by, pending, .. } = self.workloads.known.remove(key)?;
        if let Some(due) = leave_by {
            self.timers.remove(&(due, Timer::Departure(key.clone())));
        }
        if let Some(pending) = pending {
            self.pending.leave(pending.class);
            self.nominations.observe(key, None);
        }
        Some(seen)
    }
}
