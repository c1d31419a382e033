//! Keeps the places of a Workload that holds quota in step with its pods and its nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Key, Labels,
    kueue::{Domain, TopologyAssignment},
};

use super::{
    ask::Ask,
    info::PodState,
    node::{Basis, NodeId, NodeView, Placed},
    nodes::Nodes,
    pool::Span,
    shape::{PodShape, TopologyNeed},
};

/// What must change in the assignments of a Workload.
#[derive(Default)]
pub(crate) struct Repair {
    /// For each pod set that changes, the places that stay.
    kept: Vec<Placed>,
    /// For the pods that have lost theirs.
    pub(crate) asks: Vec<Ask>,
    /// Those that must be met for the Workload to go on. A place whose pod has succeeded may never be needed again.
    pub(crate) is_urgent: bool,
    /// By hostname.
    pub(crate) lost: BTreeSet<String>,
}

/// How many pods of one pod set a node has, less those that are terminating.
#[derive(Clone, Copy, Default)]
struct Present {
    bound: i64,
    all: i64,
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
            let is_overdrawn = (0..self.all[id].slots.len()).any(|slot| current.free(id, slot) < 0);
            let more = (count - places.get(&id).unwrap_or(&0)).min(open);
            if more > 0 && idle.room_on(&ask, id) > 0 && !is_overdrawn {
                *places.entry(id).or_default() += more;
                open -= more;
            }
        }
        Placed { places: places.into_iter().collect(), ..set.clone() }
    }

    fn present(&self, workload: &Key, shape: &PodShape) -> BTreeMap<NodeId, Present> {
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

    pub(crate) fn has_pods(&self, workload: &Key) -> bool {
        self.residents.get(workload).is_some_and(|resident| !resident.pods.is_empty() || !resident.succeeded.is_empty())
    }

    /// Whether pods that are not pinned have no room anywhere.
    pub(crate) fn lacks_nodes(&self, workload: &Key) -> bool {
        let is_short = |set: &Placed| set.places.iter().map(|(_, count)| count).sum::<i64>() < set.count;
        self.held(workload).iter().any(|set| set.assignment.is_none() && self.are_fixed(&set.flavors) && is_short(set))
    }

    /// Nothing if every assignment is right as it stands. `unhealthy` are the nodes on which its pods did not start.
    pub(crate) fn repair(&self, workload: &Key, unhealthy: &[String]) -> Option<Repair> {
        let (resident, mut repair) = (self.residents.get(workload)?, Repair::default());
        let mut surviving = Vec::new();
        for set in resident.held() {
            let Some((assignment, mut ask)) = set.assignment.as_ref().zip(self.ask(&set.shape, &set.flavors, 1).ok())
            else {
                continue;
            };
            for id in
                unhealthy.iter().filter_map(|name| self.by_name.get(name.as_str()).copied().or(self.by_hostname(name)))
            {
                if let Some(position) = ask.pool.layout.position(id) {
                    Arc::make_mut(&mut ask.pool).preference[position] = None;
                }
            }
            let (places, done) = self.surviving(workload, set, &ask, assignment);
            let kept = places.values().sum::<i64>();
            repair.is_urgent |= kept + done < set.count;
            let is_right =
                kept >= set.count && places.len() == assignment.domains.len() && places == merged(&set.places, &[]);
            surviving.push((set, ask, places, is_right));
        }
        for (set, ask, places, _) in surviving.iter().filter(|(.., is_right)| !is_right) {
            let group = &set.shape.topology.group;
            let partners =
                surviving.iter().filter(|(other, ..)| group.is_some() && other.shape.topology.group == *group);
            let anchor = places.keys().chain(partners.flat_map(|(_, _, places, _)| places.keys())).next();
            repair.asks.extend(asks_for_the_rest(ask, set.count, places, anchor.copied()));
            let domains = set.assignment.iter().flat_map(|assignment| &assignment.domains);
            let is_lost = |host: &str, count: i32| {
                self.by_hostname(host).and_then(|id| places.get(&id)).is_none_or(|kept| *kept < count.into())
            };
            repair
                .lost
                .extend(domains.filter_map(|it| it.values.last().filter(|host| is_lost(host, it.count)).cloned()));
            repair.kept.push(Placed { places: places.clone().into_iter().collect(), ..Placed::clone(set) });
        }
        // With nothing left to keep them together, the two sets of a group are placed as at first.
        if let [one, other] = &repair.asks[..]
            && repair.kept.iter().all(|set| set.places.is_empty())
        {
            let whole = [one, other].map(|ask| (ask.shape.clone(), ask.flavors.clone(), ask.count));
            repair.asks = self
                .asks(&whole)
                .ok()
                .filter(|asks| asks.len() == 1 && asks[0].leader.is_some())
                .unwrap_or(repair.asks);
        }
        (!repair.kept.is_empty()).then_some(repair)
    }

    /// The places of a pinned set that stay, and how many of the others had a pod that succeeded.
    fn surviving(
        &self,
        workload: &Key,
        set: &Placed,
        ask: &Ask,
        assignment: &TopologyAssignment,
    ) -> (BTreeMap<NodeId, i64>, i64) {
        let (present, idle) = (self.present(workload, &set.shape), self.trial(NodeView::Idle));
        let (mut places, mut done) = (BTreeMap::new(), 0);
        for (id, count) in self.resolve(assignment) {
            let (node, bound) = (&self.all[id], present.get(&id).map_or(0, |present| present.bound));
            let kept = if node.expels(&set.shape.requests) { 0 } else { count.min(bound.max(idle.room_on(ask, id))) };
            let succeeded = self.residents.get(workload).and_then(|resident| resident.succeeded.get(&node.name));
            done += (count - kept).min(succeeded.map_or(0, |&count| i64::try_from(count).unwrap_or(0)));
            *places.entry(id).or_default() += kept;
        }
        // A pod that already runs elsewhere brings its place there.
        let with_pod = |(id, count): (&NodeId, &i64)| present.get(id).map_or(0, |present| present.all.min(*count));
        let mut open = set.count - places.iter().map(with_pod).sum::<i64>();
        for (&id, present) in present.iter().filter(|_| !set.shape.topology.is_strict()) {
            let (node, more) = (&self.all[id], (present.bound - places.get(&id).unwrap_or(&0)).min(open));
            if more > 0 && node.hostname().is_some() && !node.expels(&set.shape.requests) {
                *places.entry(id).or_default() += more;
                open -= more;
            }
        }
        // Places that have no pod are given up for those, and once pods are reclaimed.
        let mut surplus = places.values().sum::<i64>() - set.count;
        for (id, count) in places.iter_mut().rev() {
            let fewer = (*count - present.get(id).map_or(0, |present| present.all)).min(surplus).max(0);
            (*count, surplus) = (*count - fewer, surplus - fewer);
        }
        places.retain(|_, count| *count > 0);
        (places, done)
    }

    /// The assignment of each pod set that changes, with the places that were found for its asks.
    pub(crate) fn repaired(&self, repair: &Repair, found: &[Placed]) -> Vec<(String, TopologyAssignment)> {
        let assignment = |Placed { shape, flavors, places, .. }: &Placed| {
            let more = found.iter().filter(|set| set.shape.name == shape.name).flat_map(|set| set.places.clone());
            let mut places = Vec::from_iter(merged(places, &more.collect::<Vec<_>>()));
            let layout = self.layout(flavors.iter().find_map(|name| self.flavors.get(name)?.levels.as_ref()));
            places.sort_by_key(|(id, _)| layout.position(*id));
            (shape.name.clone(), self.assignment(None, &places))
        };
        repair.kept.iter().map(assignment).collect()
    }
}

fn merged(places: &[(NodeId, i64)], more: &[(NodeId, i64)]) -> BTreeMap<NodeId, i64> {
    let mut sums = BTreeMap::new();
    for (id, count) in places.iter().chain(more) {
        *sums.entry(*id).or_default() += count;
    }
    sums
}

/// For the pods that are missing: first those that make broken slices whole, the innermost first, and then the rest.
/// All stay in the required domain of `anchor`.
fn asks_for_the_rest(whole: &Ask, count: i64, kept: &BTreeMap<NodeId, i64>, anchor: Option<NodeId>) -> Vec<Ask> {
    let (layout, mut whole, mut asks) = (whole.pool.layout.clone(), whole.clone(), Vec::new());
    let mut missing = count - kept.values().sum::<i64>();
    let mut counted: Vec<(usize, i64)> =
        kept.iter().filter_map(|(id, count)| Some((layout.position(*id)?, *count))).collect();
    if whole.shape.is_one_per_node {
        counted.iter().for_each(|(position, _)| Arc::make_mut(&mut whole.pool).preference[*position] = None);
    }
    for (i, &(level, size)) in whole.slices.iter().enumerate().rev() {
        let mut by_domain = BTreeMap::<usize, i64>::new();
        for &(position, count) in &counted {
            *by_domain.entry(layout.domain(level, position).start).or_default() += count;
        }
        // The fullest first, so that a last slice that was short from the start stays so.
        let mut broken: Vec<_> =
            by_domain.into_iter().map(|(start, count)| ((size - count % size) % size, start)).collect();
        broken.sort_unstable();
        for (lacking, start) in broken {
            let (count, within): (_, Span) = (lacking.min(missing), layout.domain(level, start));
            if count > 0 {
                asks.push(Ask { count, within, level: None, slices: whole.slices[i + 1..].to_vec(), ..whole.clone() });
                counted.push((start, count));
                missing -= count;
            }
        }
    }
    if missing > 0 {
        let anchor = anchor.and_then(|id| layout.position(id)).zip(whole.required_level());
        let within = anchor.map_or(layout.everywhere(), |(position, level)| layout.domain(level, position));
        asks.push(Ask { count: missing, within, ..whole });
    }
    asks
}
