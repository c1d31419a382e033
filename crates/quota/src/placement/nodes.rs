//! Every node, with the pods and the bookings on it. It notes what changed.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Key,
    kueue::{Capacity, names::label},
};
use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    flavors::{CapacityReason, Flavor},
    info::{NodeInfo, Sickness},
    interner::Interner,
    node::{Basis, Booking, BySlot, Node, NodeId, NodeView, Placed, Pod, Resource, Slot, Spec, Tenure},
    pool::Pools,
    shape::{PodShape, Requests, clamp},
    window::Window,
};
use crate::PlacementPolicy;

/// The kubelet's default, for a Node that was typed by hand.
const MAX_PODS: i64 = 110;

#[derive(Clone, Default)]
pub(crate) struct Nodes {
    pub(super) policy: PlacementPolicy,
    pub(super) all: Vec<Node>,
    /// By node and view: whether no accelerator is free. That rules out most of a busy cluster with no look at the nodes.
    pub(super) is_full: Vec<[bool; NodeView::ALL.len()]>,
    unused_ids: Vec<NodeId>,
    /// Their IDs are kept until the next cycle, since a booking may be taken off only to be made again.
    maybe_unused: BTreeSet<NodeId>,
    pub(super) by_name: HashMap<Arc<str>, NodeId>,
    /// Only for nodes whose hostname label is not their name.
    renamed: HashMap<String, NodeId>,
    pub(super) resources: HashMap<Arc<str>, Resource>,
    /// By resource.
    pub(super) is_accelerator: Vec<bool>,
    /// The few for which that is true.
    accelerators: Vec<(Arc<str>, Resource)>,
    pub(super) pods: HashMap<Key, Arc<Pod>>,
    /// For each such pod, whether it was there at the last look.
    pub(super) terminating: HashMap<Key, bool>,
    pub(crate) next_look: Option<Timestamp>,
    pub(super) residents: HashMap<Key, Resident>,
    labels: Interner<(String, String)>,
    pub(super) requests: Interner<Requests>,

    pub(crate) flavors: BTreeMap<String, Flavor>,
    pub(super) has_autoscaler: bool,
    /// As of the last [`Self::classify_flavors`].
    pub(super) capacities: BTreeMap<String, (Capacity, CapacityReason)>,
    is_classified: bool,
    has_fixed_flavor: bool,
    pub(super) pools: RefCell<Pools>,
    /// By name. Those that have ended are dropped.
    pub(super) windows: BTreeMap<String, Window>,
    /// When the next of them comes near or ends.
    pub(crate) next_window: Option<Timestamp>,
    /// Those that have pods with no node.
    pub(crate) unplaced: BTreeSet<Key>,
    pub(crate) changes: Changes,
}

/// A Workload that has pods, bookings or a claim.
#[derive(Clone, Default)]
pub(super) struct Resident {
    /// Nothing unless it holds quota.
    pub(super) tenure: Option<Tenure>,
    /// By its limit or its stated run time.
    end: Option<Timestamp>,
    /// By basis.
    booked: [Vec<Placed>; 3],
    /// How many of its pods each node has.
    pub(super) pods: BTreeMap<NodeId, usize>,
    /// The same for those that have succeeded, by the node's name and the pod set.
    pub(super) succeeded: BTreeMap<(Arc<str>, Box<str>), usize>,
}

impl Resident {
    pub(super) fn held(&self) -> &[Placed] {
        &self.booked[Basis::Admission as usize]
    }
}

/// What the scheduler has yet to act on.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    /// Some node has more room than it had.
    pub(crate) has_gained: bool,
    /// What the nodes would hold if no Workload ran has changed.
    pub(crate) has_reshaped: bool,
    /// A claim may have lost its room.
    pub(crate) is_overdrawn: bool,
    /// Those whose occupants have changed.
    pub(crate) nodes: BTreeSet<NodeId>,
    /// The Workloads that have a claim on a node that has gained room.
    pub(crate) claimants: BTreeSet<Key>,
    /// The Workloads whose places may no longer match their pods and nodes.
    pub(crate) to_review: BTreeSet<Key>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        !(self.has_gained || self.has_reshaped || self.is_overdrawn)
            && self.nodes.is_empty()
            && self.claimants.is_empty()
            && self.to_review.is_empty()
    }
}

/// What the API server says. Each setter takes `None` for a deletion.
impl Nodes {
    pub(crate) fn new(policy: PlacementPolicy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub(crate) fn set_flavors(&mut self, flavors: BTreeMap<String, Flavor>) {
        if self.flavors != flavors {
            self.flavors = flavors;
            self.reshape();
            self.changes.to_review.extend(self.residents.keys().cloned());
        }
    }

    pub(crate) fn set_autoscaler(&mut self, is_running: bool) {
        if std::mem::replace(&mut self.has_autoscaler, is_running) != is_running {
            self.reshape();
        }
    }

    pub(crate) fn set_node(&mut self, name: &str, info: Option<NodeInfo>) {
        let id = self.id(name);
        let slots = info.as_ref().map(|info| self.slots(info)).unwrap_or_default();
        let spec = info.map(|NodeInfo { labels, taints, is_schedulable, sick, .. }| {
            let labels = labels.into_iter().map(|label| self.labels.intern(label)).collect();
            Spec { labels, taints, is_schedulable, sick }
        });
        let (node, offer) = (&mut self.all[id], |slot: &Slot| (slot.resource, slot.allocatable));
        if node.spec != spec || !node.slots.iter().map(offer).eq(slots.iter().map(offer)) {
            if let Some(hostname) = node.hostname().filter(|hostname| self.renamed.get(*hostname) == Some(&id)) {
                self.renamed.remove(hostname);
            }
            (node.spec, node.slots) = (spec, slots);
            self.renamed.extend(node.hostname().filter(|hostname| *hostname != name).map(|it| (it.to_owned(), id)));
            self.changes.to_review.extend(node.occupants.iter().map(|occupant| occupant.workload.clone()));
            self.changes.is_overdrawn |= node.bookings.iter().any(|booking| booking.basis == Basis::Claim);
            self.reshape();
        }
        self.recount(id);
    }

    fn slots(&mut self, info: &NodeInfo) -> Vec<Slot> {
        let stated = info.allocatable.iter().map(|(name, quantity)| (name.as_str(), clamp(quantity.amount(name))));
        let pods = (!info.allocatable.contains_key("pods")).then_some(("pods", MAX_PODS));
        let slot = |(name, allocatable): (&str, _)| {
            let known = self.resources.get_key_value(name).map(|(name, &resource)| (name.clone(), resource));
            let (name, resource) = known.unwrap_or_else(|| (name.into(), self.resources.len()));
            if self.resources.insert(name.clone(), resource).is_none() {
                self.is_accelerator.push(self.policy.is_accelerator(&name));
                self.accelerators.extend(self.is_accelerator[resource].then(|| (name.clone(), resource)));
            }
            let is_healthy = info.sick.get(&*name) < Some(&Sickness::NoSchedule);
            Slot { resource, name, allocatable, is_healthy, used: Default::default() }
        };
        stated.chain(pods).filter(|(_, allocatable)| *allocatable > 0).map(slot).collect()
    }

    pub(super) fn reshape(&mut self) {
        (self.is_classified, self.changes.has_reshaped, self.changes.has_gained) = (false, true, true);
        self.pools.take();
    }

    /// While every flavor is autoscaled, room on nodes is no news.
    pub(crate) fn take_changes(&mut self) -> Changes {
        let mattered = self.matter();
        self.classify_flavors();
        let mut changes = std::mem::take(&mut self.changes);
        if !mattered && !self.matter() && self.unplaced.is_empty() {
            (changes.has_gained, changes.has_reshaped) = (false, false);
        }
        if changes.has_reshaped {
            changes.to_review.extend(self.unplaced.iter().cloned());
        }
        changes
    }

    /// Lets the IDs of nodes that are gone be used again.
    pub(crate) fn sweep(&mut self) {
        for id in std::mem::take(&mut self.maybe_unused).into_iter().filter(|&id| self.all[id].is_unused()) {
            self.unused_ids.extend(self.by_name.remove(&self.all[id].name));
        }
    }

    /// Works out which flavors are fixed, if anything has changed that bears on it.
    fn classify_flavors(&mut self) {
        if std::mem::replace(&mut self.is_classified, true) {
            return;
        }
        self.select_nodes_of_windows();
        let classify = |(name, flavor): (&String, &Flavor)| {
            let has_nodes = self.all.iter().any(|node| node.has_labels(&flavor.spec.node_labels));
            (name.clone(), flavor.capacity(has_nodes, self.has_autoscaler))
        };
        let capacities: BTreeMap<_, _> = self.flavors.iter().map(classify).collect();
        self.has_fixed_flavor = capacities.values().any(|(capacity, _)| *capacity == Capacity::Fixed);
        if self.capacities != capacities {
            self.capacities = capacities;
            self.changes.to_review.extend(self.residents.keys().cloned());
            self.changes.is_overdrawn = true;
        }
    }
}

/// What the scheduler decides.
impl Nodes {
    /// `None` once a Workload holds no quota. Its pods then count as those of no queue.
    pub(crate) fn set_tenure(&mut self, workload: &Key, tenure: Option<Tenure>, end: Option<Timestamp>) {
        let resident = self.residents.entry(workload.clone()).or_default();
        let (old_tenure, old_end) = (resident.tenure, resident.end);
        (resident.tenure, resident.end) = (tenure, end);
        self.changes.to_review.extend((old_tenure != tenure).then(|| workload.clone()));
        if tenure.is_none() {
            self.book(workload, Basis::Admission, Vec::new());
        }
        if (old_tenure, old_end) != (tenure, end) {
            self.nodes_of(workload).into_iter().for_each(|id| self.recount(id));
        }
        if tenure.is_none() {
            self.changes.to_review.remove(workload);
            self.unplaced.remove(workload);
        }
    }

    /// Replaces what is booked for a Workload on one basis.
    pub(crate) fn book(&mut self, workload: &Key, basis: Basis, new: Vec<Placed>) {
        let booked = &mut self.residents.entry(workload.clone()).or_default().booked[basis as usize];
        let old = std::mem::replace(booked, new);
        // A gang's pods come one by one, and each must not cost a recount of all its nodes.
        let (old, mut new) = (by_node(&old), by_node(booked));
        let ids: BTreeSet<_> = old.keys().chain(new.keys()).copied().filter(|id| old.get(id) != new.get(id)).collect();
        for id in ids {
            let bookings = &mut self.all[id].bookings;
            bookings.retain(|booking| booking.basis != basis || booking.workload != *workload);
            for (shape, count) in new.remove(&id).unwrap_or_default() {
                bookings.push(Booking { workload: workload.clone(), shape, count, basis });
            }
            self.recount(id);
        }
        self.forget_if_empty(workload);
    }

    pub(crate) fn note_change_of(&mut self, workload: &Key) {
        self.changes.nodes.append(&mut self.nodes_of(workload));
    }

    pub(super) fn forget_if_empty(&mut self, workload: &Key) {
        let is_empty = |Resident { tenure, booked, pods, succeeded, .. }: &Resident| {
            tenure.is_none() && booked.iter().all(Vec::is_empty) && pods.is_empty() && succeeded.is_empty()
        };
        if self.residents.get(workload).is_some_and(is_empty) {
            self.residents.remove(workload);
            self.changes.to_review.remove(workload);
        }
    }

    pub(super) fn id(&mut self, name: &str) -> NodeId {
        if let Some(&id) = self.by_name.get(name) {
            return id;
        }
        let id = self.unused_ids.pop().unwrap_or(self.all.len());
        self.all.resize_with(self.all.len().max(id + 1), Node::default);
        self.is_full.resize(self.all.len(), [true; NodeView::ALL.len()]);
        self.all[id].name = name.into();
        self.by_name.insert(self.all[id].name.clone(), id);
        id
    }

    pub(super) fn recount(&mut self, id: NodeId) {
        let (node, changes) = (&mut self.all[id], &mut self.changes);
        changes.nodes.insert(id);
        let before: BySlot<_> = node.slots.iter().map(|slot| slot.used).collect();
        node.recount(|workload| self.residents.get(workload).and_then(|it| Some((it.tenure?, it.end))));
        let accelerators = node.slots.iter().filter(|slot| self.is_accelerator[slot.resource]);
        self.is_full[id] = NodeView::ALL.map(|view| accelerators.clone().all(|slot| slot.free(view) <= 0));

        let claims = node
            .bookings
            .iter()
            .filter(|booking| booking.basis == Basis::Claim)
            .map(|booking| booking.workload.clone());
        if node.slots.iter().zip(&before).any(|(slot, was)| slot.used.iter().zip(was).any(|(now, was)| now < was)) {
            changes.has_gained = true;
            changes.claimants.extend(claims.clone());
            self.pools.get_mut().forget_room();
        }
        // A new claim overdraws its nodes only until its victims are marked, and must not have all others checked.
        let claimed = |used: &[i64; 5]| used[NodeView::Now as usize] - used[NodeView::Current as usize];
        let is_overdrawn = |(slot, was): (&Slot, &[i64; 5])| {
            let view = NodeView::WithOpportunistic;
            slot.free(view) < 0 && slot.used[view as usize] > was[view as usize] && claimed(&slot.used) <= claimed(was)
        };
        changes.is_overdrawn |= claims.count() > 0 && node.slots.iter().zip(&before).any(is_overdrawn);

        // A pod may have taken a place that was only expected to go to another.
        let now = NodeView::Current;
        if node
            .slots
            .iter()
            .zip(&before)
            .any(|(slot, was)| slot.free(now) < 0 && slot.used[now as usize] > was[now as usize])
        {
            changes.to_review.extend(node.bookings.iter().map(|booking| booking.workload.clone()));
        }
        if node.is_unused() {
            self.maybe_unused.insert(id);
        }
    }
}

impl Nodes {
    /// Whether any admission could depend on them.
    pub(crate) fn matter(&self) -> bool {
        self.has_fixed_flavor
    }

    /// Each node and accelerator of which some is free, and how much.
    pub(crate) fn free_accelerators(&self, view: NodeView) -> impl Iterator<Item = (NodeId, Resource, i64)> {
        let nodes = self.all.iter().enumerate().filter(move |&(id, _)| !self.is_full[id][view as usize]);
        let slots = nodes.flat_map(|(id, node)| node.slots.iter().map(move |slot| (id, slot)));
        let free = slots.filter(move |(_, slot)| slot.free(view) > 0 && self.is_accelerator[slot.resource]);
        free.map(move |(id, slot)| (id, slot.resource, slot.free(view)))
    }

    /// What one pod requests of each.
    pub(crate) fn accelerators_of<'a>(&self, shape: &'a PodShape) -> impl Iterator<Item = (&'a str, Resource, i64)> {
        shape.requests.iter().filter_map(|(name, each)| {
            let (_, resource) = self.accelerators.iter().find(|(offered, _)| **offered == **name)?;
            Some((name.as_str(), *resource, *each))
        })
    }

    pub(crate) fn name(&self, id: NodeId) -> &str {
        &self.all[id].name
    }

    pub(super) fn by_hostname(&self, hostname: &str) -> Option<NodeId> {
        let named = self.by_name.get(hostname).filter(|&&id| self.all[id].label(label::HOSTNAME) == Some(hostname));
        named.or_else(|| self.renamed.get(hostname)).copied()
    }

    pub(crate) fn held(&self, workload: &Key) -> &[Placed] {
        self.residents.get(workload).map_or(&[], Resident::held)
    }

    /// How many accelerators a Workload holds: in all, and for its largest pod.
    pub(crate) fn size(&self, workload: &Key) -> (i64, i64) {
        size(self.held(workload).iter().map(|set| (set.shape.accelerators, set.count)))
    }

    /// Those on which it has pods, bookings or a claim.
    pub(super) fn nodes_of(&self, workload: &Key) -> BTreeSet<NodeId> {
        let Some(Resident { booked, pods, .. }) = self.residents.get(workload) else { return BTreeSet::new() };
        let places = booked.iter().flatten().flat_map(|set| &set.places);
        places.map(|(id, _)| *id).chain(pods.keys().copied()).collect()
    }
}

/// From the accelerators of one pod and the count, for each pod set.
pub(super) fn size(pod_sets: impl Iterator<Item = (i64, i64)>) -> (i64, i64) {
    pod_sets
        .fold((0, 0), |(total, most), (each, count)| (each.saturating_mul(count).saturating_add(total), each.max(most)))
}

fn by_node(placement: &[Placed]) -> BTreeMap<NodeId, Vec<(Arc<PodShape>, i64)>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for Placed { shape, places, .. } in placement {
        for &(id, count) in places {
            nodes.entry(id).or_default().push((shape.clone(), count));
        }
    }
    nodes
}
