//! Takes in the objects of the API server.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use berth_api::{
    Condition, Key, Labels, kinds,
    kueue::{
        AdmissionCheck, ClusterQueue, Cohort, LocalQueue, PodSetAssignment, ResourceFlavor, Topology, Workload,
        names::reason,
    },
    pod::{PodSpec, names::IS_GROUP_WORKLOAD},
};
use jiff::Timestamp;

use super::{
    nominations::expiry,
    scheduler::{Scheduler, Timer},
    workloads::{Admitted, Known, Owner, PendingState, PendingWorkload},
};
use crate::{
    NodeInfo, PodDefaults, PodInfo,
    demand::{Demand, shapes},
    ledger::{self, Phase, ReservedWorkload},
    pending::SortKey,
    placement::PodShape,
};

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
        self.ledger.nodes.set_pod(key, pod);
    }

    /// Whether something adds nodes for pods that are pending.
    pub fn set_autoscaler(&mut self, is_running: bool) {
        self.ledger.nodes.set_autoscaler(is_running);
    }

    pub fn set_check(&mut self, name: &str, check: Option<&AdmissionCheck>) {
        self.ledger.declarations.set_check(name, check);
    }

    pub fn set_local_queue(&mut self, key: &Key, queue: Option<&LocalQueue>) {
        if self.local_queues.set(key, queue, self.progress.now.is_some()) {
            self.pending.reroute(key, |other| other == key);
        }
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<&Labels>) {
        if ledger::replace(&mut self.namespaces, name, labels) {
            self.pending.reroute(&Key::new(name, ""), |key| key.namespace() == name);
        }
    }

    /// `defaults` gives what the API server would add to a pod of this Workload.
    pub fn set_workload(&mut self, key: &Key, workload: Option<&Workload>, defaults: &dyn Fn(&PodSpec) -> PodDefaults) {
        self.observe_late_admission(key, workload);
        let is_same = |known: &Known| workload.is_some_and(|workload| workload.metadata.uid == *known.uid);
        if !self.workloads.known.get(key).is_none_or(is_same) {
            self.remove(key);
        }
        let Some(workload) = workload else { return };
        let queued_at = self.queued_at(workload);
        if let Some(reserved) = ReservedWorkload::of(workload, queued_at, &mut self.ledger.names) {
            let shapes = self.known_shapes(key).unwrap_or_else(|| shapes(workload, &self.policy, defaults));
            self.observe_reserved(workload, reserved, shapes);
        } else if let Some(demand) = Demand::of(workload, &self.policy, defaults) {
            self.observe_pending(workload, demand, queued_at);
            self.nominations.observe(key, workload.nomination());
        } else {
            self.remove(key);
        }
    }

    fn queued_at(&self, workload: &Workload) -> Timestamp {
        let sends_back = |eviction: &&Condition| match eviction.reason.as_str() {
            reason::PODS_READY_TIMEOUT => !self.policy.requeue_by_creation,
            other => other == reason::ADMISSION_CHECK,
        };
        workload.eviction().filter(sends_back).map_or_else(|| workload.metadata.created(), Condition::since)
    }

    /// Templates do not change while quota is held, so they are read only once.
    fn known_shapes(&self, key: &Key) -> Option<Vec<Arc<PodShape>>> {
        self.workloads.admitted(key).map(|admitted| admitted.shapes.clone()).or_else(|| {
            let assumed = self.workloads.pending(key).filter(|it| matches!(it.state, PendingState::Assumed { .. }))?;
            Some(self.pending.class(assumed.class).demand.pod_sets.iter().map(|it| it.shape.clone()).collect())
        })
    }

    fn observe_reserved(&mut self, workload: &Workload, mut reserved: ReservedWorkload, shapes: Vec<Arc<PodShape>>) {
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
            // Another Workload may be waiting to take over the nomination that this eviction was for.
            if self.nominations.observe_eviction(&key) && self.ledger.is_fair {
                self.ledger.changes.queues.extend(self.ledger.queue_id(&reserved.queue));
            }
        } else if self.nominations.eviction(&key).is_some() {
            reserved.leaving = true;
            self.touch(&key);
        }
        reserved.moving = self.reassignments.moves.contains_key(&key);
        self.ledger.insert(reserved);
        let admitted = Some(Box::new(self.observe_placement(workload, shapes, unhealthy_nodes)));

        let leaving_since = workload.eviction().map(Condition::since);
        let leave_by = leaving_since.or(meta.deletion_timestamp.as_ref().map(|time| time.0)).map(expiry);
        self.timers.extend(leave_by.map(|due| (due, Timer::Departure(key.clone()))));
        let known = Known { uid: meta.uid.as_str().into(), version: meta.version(), leave_by, pending: None, admitted };
        self.workloads.known.insert(key, known);
    }

    fn observe_placement(
        &mut self,
        workload: &Workload,
        shapes: Vec<Arc<PodShape>>,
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
        self.ledger.nodes.hold_admitted(&meta.key(), assignments.clone().filter_map(pod_set));
        let owners = &meta.owner_references;
        let owner = match !owners.is_empty() && owners.iter().all(|it| kinds::POD.is(&it.api_version, &it.kind)) {
            false => Owner::Job,
            true if meta.annotation(IS_GROUP_WORKLOAD).is_some() => Owner::PodGroup,
            true => Owner::Pod,
        };
        unhealthy_nodes.retain(|node| !self.ledger.nodes.is_booked_on(&meta.key(), node));
        unhealthy_nodes.extend(workload.status.unhealthy_nodes.iter().map(|node| node.name.clone()));
        let pinned = admission.filter(|_| assignments.clone().any(|it| it.topology_assignment.is_some())).cloned();
        Admitted { shapes, pinned, unhealthy_nodes, owner }
    }

    fn observe_pending(&mut self, workload: &Workload, demand: Demand, queued_at: Timestamp) {
        let (key, meta) = (workload.metadata.key(), &workload.metadata);
        if let Some(Known { version, pending: Some(pending), .. }) = self.workloads.known.get_mut(&key) {
            let is_newer = std::mem::replace(version, meta.version()) != *version;
            match &mut pending.state {
                // Only what it would be charged has changed, and an admission of this very version may be on its way.
                PendingState::Assumed { .. } if !is_newer => return,
                PendingState::Assumed { in_doubt, .. } => *in_doubt = false,
                _ => {}
            }
            // Only its status or labels changed, so what was decided carries over to the new version.
            if *self.pending.class(pending.class).demand == demand && pending.sort_key.queued_at == queued_at {
                let victims: Vec<_> = self.nominations.pending_victims(&key).cloned().collect();
                return [key].iter().chain(&victims).for_each(|key| self.touch(key));
            }
        }
        self.workloads.arrivals += u64::from(self.progress.now.is_some());
        let arrival = self.workloads.pending(&key).map_or(self.workloads.arrivals, |known| known.sort_key.arrival);
        self.remove(&key);
        let uid = meta.uid.as_str().into();
        let sort_key = SortKey { priority: Reverse(demand.priority), queued_at, arrival, uid, key: key.clone() };
        let (class, uid) = (self.pending.join(demand), sort_key.uid.clone());
        self.pending.enqueue(class, sort_key.clone());
        // So nodes that were kept for it are kept again after a restart, even while the quota is in use.
        if self.progress.now.is_none() && workload.pending_reason().is_some_and(|why| why.lacks_nodes()) {
            self.pending.set_lacks_nodes(class, true);
        }
        if self.pending.reasons.get(class).is_some() {
            self.touch(&key);
        }
        let pending = Some(PendingWorkload { class, sort_key, state: PendingState::Queued });
        self.workloads
            .known
            .insert(key, Known { uid, version: meta.version(), leave_by: None, pending, admitted: None });
    }

    fn remove(&mut self, key: &Key) {
        self.undo_state(key);
        self.forget(key);
        self.release(key);
    }

    fn forget(&mut self, key: &Key) {
        let Some(Known { leave_by, pending, .. }) = self.workloads.known.remove(key) else { return };
        if let Some(due) = leave_by {
            self.timers.remove(&(due, Timer::Departure(key.clone())));
        }
        if let Some(pending) = pending {
            self.pending.leave(pending.class);
            self.nominations.observe(key, None);
        }
    }
}
