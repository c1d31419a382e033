//! Keeps the places of a Workload that holds quota in step with its pods and its nodes.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Key, Labels,
    kueue::{Domain, TopologyAssignment},
};

use super::{
    info::PodState,
    node::{Basis, NodeId, NodeView, Placed},
    nodes::Nodes,
    shape::{PodShape, TopologyNeed},
};

/// How many pods of one pod set a node has, less those that are terminating.
#[derive(Clone, Copy, Default)]
pub(super) struct Present {
    pub(super) bound: i64,
    pub(super) all: i64,
}

impl Nodes {
    /// Books what a stored admission says: each pod set's shape, flavors, count and assignment.
    pub(crate) fn hold_admitted(
        &mut self,
        workload: &Key,
        pod_sets: impl Iterator<Item = (Arc<PodShape>, Vec<String>, i64, Option<TopologyAssignment>)>,
    ) {
        let mut placement = Vec::new();
        for (shape, flavors, count, assignment) in pod_sets {
            let earlier = self.held(workload).iter().filter(|set| set.shape.name == shape.name);
            let places: Vec<_> = earlier.flat_map(|set| set.places.iter().copied()).collect();
            let unpinned = Placed { shape, flavors, count, places, assignment: None };
            match assignment {
                Some(by_host) if by_host.is_by_host() => {
                    let (places, assignment) = (self.resolve(&by_host), Some(Arc::new(by_host)));
                    placement.push(Placed { places, assignment, ..unpinned });
                }
                Some(wider) => placement.extend(self.by_domain(&unpinned, &wider)),
                None => placement.push(unpinned),
            }
        }
        self.book(workload, Basis::Admission, placement);
        self.changes.to_review.insert(workload.clone());
    }

    /// Within a domain that is wider than a node, kube-scheduler chooses. So its pods are followed, as a set of their own.
    fn by_domain(&self, set: &Placed, TopologyAssignment { levels, domains }: &TopologyAssignment) -> Vec<Placed> {
        let mut left = set.count;
        let of_domain = |domain: &Domain| {
            let labels: Labels = levels.iter().cloned().zip(domain.values.iter().cloned()).collect();
            let mut shape = set.shape.with(&labels, &[]);
            shape.topology = TopologyNeed::default();
            let count = left.min(domain.count.into());
            left -= count;
            let places = set.places.iter().copied().filter(|(id, _)| self.all[*id].has_labels(&labels)).collect();
            Placed { shape: Arc::new(shape), flavors: set.flavors.clone(), count, places, assignment: None }
        };
        domains.iter().map(of_domain).collect()
    }

    /// Books the pinned pods of a Workload where its assignment says, and the others where they are, or else where
    /// they would have room. `full` has the pod sets for which none was found, so that their likes are not tried.
    pub(crate) fn follow(&mut self, workload: &Key, full: &mut Vec<(Arc<PodShape>, Vec<String>)>) {
        let held = self.held(workload);
        if held.iter().all(|set| set.assignment.is_none() && set.places.is_empty() && !self.are_fixed(&set.flavors)) {
            return;
        }
        let mut placement: Vec<_> = held.iter().map(|set| self.followed(workload, set)).collect();
        self.book(workload, Basis::Admission, placement.clone());

        let (mut trial, mut is_unplaced) = (self.trial(NodeView::Now), false);
        for set in &mut placement {
            let booked = set.places.iter().map(|(_, count)| count).sum::<i64>();
            if let Some(assignment) = &set.assignment {
                is_unplaced |= set.places.len() < assignment.domains.len();
            } else if booked < set.count && self.are_fixed(&set.flavors) {
                let kind = (set.shape.clone(), set.flavors.clone());
                let ask = self.ask(&set.shape, &set.flavors, set.count - booked).ok().filter(|_| !full.contains(&kind));
                let more = ask.and_then(|mut ask| {
                    ask.avoid(set.places.iter().map(|(id, _)| *id).filter(|_| set.shape.is_one_per_node));
                    ask.count =
                        ask.count.min(trial.room_within(&ask, ask.within.clone()).capacity(0, ask.within.clone()));
                    (ask.count > 0).then(|| trial.place_one(&ask))?
                });
                let more: Vec<_> = more.into_iter().flatten().flat_map(|placed| placed.places).collect();
                if booked + more.iter().map(|(_, count)| count).sum::<i64>() < set.count {
                    is_unplaced = true;
                    full.extend((!full.contains(&kind)).then_some(kind));
                }
                set.places = merged(&set.places, &more).into_iter().collect();
            }
        }
        self.book(workload, Basis::Admission, placement);
        match is_unplaced {
            true => self.unplaced.insert(workload.clone()),
            false => self.unplaced.remove(workload),
        };
    }

    fn followed(&self, workload: &Key, set: &Placed) -> Placed {
        if let Some(assignment) = &set.assignment {
            return Placed { places: self.resolve(assignment), ..set.clone() };
        }
        let Some(ask) = self.ask(&set.shape, &set.flavors, set.count).ok().filter(|_| self.are_fixed(&set.flavors))
        else {
            return Placed { places: Vec::new(), ..set.clone() };
        };
        let present = self.present(workload, &set.shape);
        let mut open = set.count - present.values().map(|present| present.all).sum::<i64>();
        let mut places: BTreeMap<_, _> = present.iter().map(|(&id, present)| (id, present.all)).collect();
        let (idle, current) = (self.trial(NodeView::Idle), self.trial(NodeView::Current));
        for &(id, count) in &set.places {
            // Another pod may have taken a place that had none yet.
            let mut amounts = self.all[id].amounts(&set.shape.requests, 1).enumerate();
            let is_overdrawn = amounts.any(|(slot, amount)| amount > 0 && current.free(id, slot) < 0);
            let more = (count - places.get(&id).unwrap_or(&0)).min(open);
            if more > 0 && idle.room_on(&ask, id) > 0 && !is_overdrawn {
                *places.entry(id).or_default() += more;
                open -= more;
            }
        }
        Placed { places: places.into_iter().collect(), ..set.clone() }
    }

    pub(super) fn present(&self, workload: &Key, shape: &PodShape) -> BTreeMap<NodeId, Present> {
        let (mut present, Some(resident)) = (BTreeMap::<_, Present>::new(), self.residents.get(workload)) else {
            return BTreeMap::new();
        };
        let is_named = |name: &str| resident.held().iter().any(|set| set.shape.name == name);
        let is_first = resident.held().first().is_some_and(|set| set.shape.name == shape.name);
        let has_namesakes = resident.held().iter().filter(|set| set.shape.name == shape.name).nth(1).is_some();
        let is_mine = |(owner, set): &(Key, Box<str>)| {
            owner == workload && (**set == *shape.name || (is_first && !is_named(set)))
        };
        for &id in resident.pods.keys() {
            let node = &self.all[id];
            if has_namesakes && !node.has_labels(&shape.constraints.node_selector) {
                continue;
            }
            for pod in node
                .pods
                .iter()
                .filter(|it| it.state != PodState::Terminating && it.owner.as_ref().is_some_and(is_mine))
            {
                let counts = present.entry(id).or_default();
                counts.all += 1;
                counts.bound += i64::from(pod.state == PodState::Bound);
            }
        }
        present
    }

    pub(crate) fn is_booked_on(&self, workload: &Key, hostname: &str) -> bool {
        let mut places = self.held(workload).iter().flat_map(|set| &set.places);
        self.by_hostname(hostname).is_some_and(|node| places.any(|(id, _)| *id == node))
    }

    pub(crate) fn has_pods(&self, workload: &Key) -> bool {
        self.residents.get(workload).is_some_and(|resident| !resident.pods.is_empty() || !resident.succeeded.is_empty())
    }

    /// Whether pods that are not pinned have no room anywhere.
    pub(crate) fn lacks_nodes(&self, workload: &Key) -> bool {
        let is_short = |set: &Placed| set.places.iter().map(|(_, count)| count).sum::<i64>() < set.count;
        self.held(workload).iter().any(|set| set.assignment.is_none() && self.are_fixed(&set.flavors) && is_short(set))
    }
}

pub(super) fn merged(places: &[(NodeId, i64)], more: &[(NodeId, i64)]) -> BTreeMap<NodeId, i64> {
    let mut sums = BTreeMap::new();
    for (id, count) in places.iter().chain(more) {
        *sums.entry(*id).or_default() += count;
    }
    sums
}
