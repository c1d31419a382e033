//! One node: what it offers, and who takes how much of that.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_api::{
    Key, Labels,
    kueue::{TopologyAssignment, names::label},
    pod::Taint,
};
use jiff::Timestamp;
use smallvec::SmallVec;

use super::{
    info::{PodState, Sickness},
    shape::{PodShape, Requests},
};

/// Good for as long as the node exists, or anything is booked on it.
pub(crate) type NodeId = usize;

/// Stands for the name of a resource that some node offers.
pub(crate) type Resource = usize;

/// What counts as taking room. But for `Current`, each counts all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum NodeView {
    /// Only the pods that every node has.
    Idle,
    /// Once the evicted have left and preemptors have come, and without opportunistic Workloads.
    Projected,
    WithOpportunistic,
    /// All that is there or booked at this moment, and no claim.
    Current,
    /// Everything. An admission must fit in this.
    Now,
}

/// On what terms something has its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    Daemon,
    /// A pod of no Workload that holds quota.
    Foreign,
    Staying,
    Opportunistic,
    Leaving,
    /// The room is kept for pods that cannot go there yet.
    Claimed,
}

/// Few nodes offer more resources.
pub(super) type BySlot<T> = SmallVec<[T; 6]>;

type Terms = (Tenure, Option<Timestamp>);

impl NodeView {
    pub(super) const ALL: [Self; 5] = [Self::Idle, Self::Projected, Self::WithOpportunistic, Self::Current, Self::Now];

    pub(super) fn counts(self, tenure: Tenure) -> bool {
        match tenure {
            Tenure::Daemon => true,
            Tenure::Foreign | Tenure::Staying => self >= Self::Projected,
            Tenure::Opportunistic => self >= Self::WithOpportunistic,
            Tenure::Leaving => self >= Self::Current,
            Tenure::Claimed => self >= Self::Projected && self != Self::Current,
        }
    }
}

/// Where the pods of one pod set go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placed {
    pub(crate) shape: Arc<PodShape>,
    pub(crate) flavors: Vec<String>,
    pub(crate) count: i64,
    /// They add up to less than `count` while some pods have no node.
    pub(crate) places: Vec<(NodeId, i64)>,
    /// Nothing unless the pods are pinned.
    pub(crate) assignment: Option<Arc<TopologyAssignment>>,
}

#[derive(Clone, Default)]
pub(super) struct Node {
    pub(super) name: Arc<str>,
    /// Nothing if only pods or bookings say that there is such a node.
    pub(super) spec: Option<Spec>,
    pub(super) slots: Vec<Slot>,
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) bookings: Vec<Booking>,
    /// Worked out from those two. The last to end comes first.
    pub(super) occupants: Vec<Occupant>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Spec {
    /// Sorted.
    pub(super) labels: Vec<Arc<(String, String)>>,
    pub(super) taints: Vec<Taint>,
    pub(super) is_schedulable: bool,
    pub(super) sick: BTreeMap<String, Sickness>,
}

/// One resource of one node.
#[derive(Clone)]
pub(super) struct Slot {
    pub(super) resource: Resource,
    pub(super) name: Arc<str>,
    pub(super) allocatable: i64,
    pub(super) is_healthy: bool,
    pub(super) used: [i64; NodeView::ALL.len()],
}

#[derive(Clone, PartialEq)]
pub(super) struct Pod {
    pub(super) key: Key,
    pub(super) node: Arc<str>,
    pub(super) requests: Arc<Requests>,
    pub(super) owner: Option<(Key, Box<str>)>,
    pub(super) state: PodState,
    /// Unless it belongs to a Workload that holds quota.
    pub(super) tenure: Tenure,
}

#[derive(Clone)]
pub(super) struct Booking {
    pub(super) workload: Key,
    pub(super) shape: Arc<PodShape>,
    pub(super) count: i64,
    pub(super) basis: Basis,
}

/// Why room is booked for a Workload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Its admission has these places.
    Admission,
    /// They are being written into its admission.
    Reassignment,
    /// They are kept for pods that cannot go there yet.
    Claim,
}

/// What one Workload takes of one node.
#[derive(Clone)]
pub(crate) struct Occupant {
    pub(crate) workload: Key,
    pub(super) tenure: Tenure,
    /// By its limit or its stated run time.
    pub(crate) end: Option<Timestamp>,
    pub(super) amounts: BySlot<i64>,
}

impl Node {
    pub(super) fn label(&self, key: &str) -> Option<&str> {
        let labels = &self.spec.as_ref()?.labels;
        labels.binary_search_by(|label| label.0.as_str().cmp(key)).ok().map(|i| labels[i].1.as_str())
    }

    pub(super) fn has_labels(&self, labels: &Labels) -> bool {
        self.spec.is_some() && labels.iter().all(|(key, value)| self.label(key) == Some(value))
    }

    pub(super) fn is_unused(&self) -> bool {
        self.spec.is_none() && self.pods.is_empty() && self.bookings.is_empty()
    }

    pub(super) fn hostname(&self) -> Option<&str> {
        self.label(label::HOSTNAME)
    }

    /// Whether it is so sick that pods with these requests must leave.
    pub(super) fn expels(&self, requests: &Requests) -> bool {
        let sickness = |name: &String| self.spec.as_ref().and_then(|spec| spec.sick.get(name));
        requests.iter().any(|(name, _)| sickness(name) == Some(&Sickness::NoExecute))
    }

    /// What so many pods take of each slot. A resource that the node does not offer takes nothing.
    pub(super) fn amounts<'a>(&'a self, requests: &'a Requests, count: i64) -> impl Iterator<Item = i64> + 'a {
        let requested = |slot: &Slot| requests.iter().find(|(name, _)| **name == *slot.name).map_or(0, |it| it.1);
        self.slots.iter().map(move |slot| requested(slot).saturating_mul(count))
    }

    /// When the last of its Workloads ends. Never, if that is not known of one.
    pub(super) fn busy_until(&self) -> Timestamp {
        self.occupants.first().map_or(Timestamp::MIN, |it| it.end.unwrap_or(Timestamp::MAX))
    }

    /// A Workload takes the larger of what its pods request and what is booked for it. `terms` has the tenure and the end
    /// of a Workload that holds quota.
    pub(super) fn recount(&mut self, terms: impl Fn(&Key) -> Option<Terms>) {
        let (mut booked, mut running) = (Vec::with_capacity(self.bookings.len()), Vec::new());
        let mut used = BySlot::from_elem([0; NodeView::ALL.len()], self.slots.len());
        for Booking { workload, shape, count, basis } in &self.bookings {
            let terms = if *basis == Basis::Claim { Some((Tenure::Claimed, None)) } else { terms(workload) };
            let owner = (workload, terms.unwrap_or((Tenure::Staying, None)));
            merge(&mut booked, owner, self.amounts(&shape.requests, *count), i64::saturating_add);
        }
        for pod in &self.pods {
            let amounts = self.amounts(&pod.requests, 1);
            match pod.owner.as_ref().and_then(|(workload, _)| Some((workload, terms(workload)?))) {
                Some(owner) => merge(&mut running, owner, amounts, i64::saturating_add),
                None if pod.state == PodState::Pinned => {}
                None => count(&mut used, pod.tenure, amounts),
            }
        }
        for Occupant { workload, tenure, end, amounts } in running {
            merge(&mut booked, (&workload, (tenure, end)), amounts.into_iter(), i64::max);
        }
        for occupant in &booked {
            count(&mut used, occupant.tenure, occupant.amounts.iter().copied());
        }
        self.slots.iter_mut().zip(used).for_each(|(slot, used)| slot.used = used);
        booked.sort_by_key(|it| Reverse(it.end.unwrap_or(Timestamp::MAX)));
        self.occupants = booked;
    }
}

impl Slot {
    /// Negative if more is taken than there is.
    pub(super) fn free(&self, view: NodeView) -> i64 {
        self.allocatable - self.used[view as usize]
    }
}

fn merge(
    occupants: &mut Vec<Occupant>,
    (workload, (tenure, end)): (&Key, Terms),
    amounts: impl Iterator<Item = i64>,
    combine: fn(i64, i64) -> i64,
) {
    match occupants.iter_mut().find(|known| known.tenure == tenure && known.workload == *workload) {
        Some(known) => known.amounts.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum = combine(*sum, amount)),
        None => occupants.push(Occupant { workload: workload.clone(), tenure, end, amounts: amounts.collect() }),
    }
}

fn count(used: &mut [[i64; NodeView::ALL.len()]], tenure: Tenure, amounts: impl Iterator<Item = i64>) {
    for (used, amount) in used.iter_mut().zip(amounts) {
        for view in NodeView::ALL.into_iter().filter(|view| view.counts(tenure)) {
            used[view as usize] = used[view as usize].saturating_add(amount);
        }
    }
}
