//! Which pinned pods of a Workload have lost their places, and where others must be sought.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Key, kueue::TopologyAssignment};

use super::{
    ask::Ask,
    follow::merged,
    node::{NodeId, NodeView, Placed},
    nodes::Nodes,
    pool::Span,
    shape::PodShape,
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

impl Repair {
    pub(crate) fn is_met_by(&self, places: &[Placed]) -> bool {
        let asked = self.asks.iter().map(|ask| ask.count + i64::from(ask.leader.is_some()));
        asked.sum::<i64>() == places.iter().map(|set| set.count).sum::<i64>()
    }
}

impl Nodes {
    /// Nothing if every assignment is right as it stands. `unhealthy` are the nodes on which its pods did not start.
    pub(crate) fn repair(&self, workload: &Key, unhealthy: &BTreeSet<String>) -> Option<Repair> {
        let (resident, mut repair) = (self.residents.get(workload)?, Repair::default());
        let mut surviving = Vec::new();
        for set in resident.held() {
            let Some((assignment, mut ask)) = set.assignment.as_ref().zip(self.ask(&set.shape, &set.flavors, 1).ok())
            else {
                continue;
            };
            ask.avoid(
                unhealthy.iter().filter_map(|name| self.by_hostname(name).or(self.by_name.get(&**name).copied())),
            );
            let (places, done) = self.surviving(workload, set, &ask, assignment);
            let kept = places.values().sum::<i64>();
            repair.is_urgent |= kept + done < set.count;
            let is_right =
                kept >= set.count && places.len() == assignment.domains.len() && places == merged(&set.places, &[]);
            surviving.push((set, ask, places, is_right));
        }
        repair.is_urgent |= surviving.iter().all(|(_, _, places, _)| places.is_empty());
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

    /// For pod sets that got their quota before their nodes. They keep it while those are not ready.
    pub(crate) fn first_placement(&self, pod_sets: &[(Arc<PodShape>, Vec<String>, i64)]) -> Option<Repair> {
        let nowhere = |(shape, flavors, count)| Placed { shape, flavors, count, places: Vec::new(), assignment: None };
        let asks = self.asks(pod_sets).ok().filter(|asks| !asks.is_empty())?;
        Some(Repair { kept: pod_sets.iter().cloned().map(nowhere).collect(), asks, ..Repair::default() })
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
            let succeeded = self
                .residents
                .get(workload)
                .and_then(|resident| resident.succeeded.get(&(node.name.clone(), set.shape.name.as_str().into())));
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
            (shape.name.clone(), self.assignment(layout.levels.as_deref(), &places))
        };
        repair.kept.iter().map(assignment).collect()
    }
}

/// For the pods that are missing: first those that make broken slices whole, the innermost first, and then the rest.
/// All stay in the required domain of `anchor`.
fn asks_for_the_rest(whole: &Ask, count: i64, kept: &BTreeMap<NodeId, i64>, anchor: Option<NodeId>) -> Vec<Ask> {
    let (layout, mut whole, mut asks) = (whole.pool.layout.clone(), whole.clone(), Vec::new());
    let mut missing = count - kept.values().sum::<i64>();
    let mut counted: Vec<(usize, i64)> =
        kept.iter().filter_map(|(id, count)| Some((layout.position(*id)?, *count))).collect();
    let is_one_per_node = whole.shape.is_one_per_node;
    whole.avoid(kept.keys().copied().filter(|_| is_one_per_node));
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
