//! A pod set's request for nodes: so many pods, on these nodes, in such domains.

use std::{cmp::Reverse, sync::Arc};

use berth_api::{
    Quantity,
    kueue::{Capacity, Domain, FlavorReason, TopologyAssignment, names::label},
    pod::Taint,
};
use foldhash::HashSet;

use super::{
    constraints::repels,
    flavors::Flavor,
    info::Sickness,
    node::{Node, NodeId, NodeView, Placed, Resource},
    nodes::{Nodes, size},
    pool::{Layout, Pool, Span},
    shape::PodShape,
};

/// Outweighs any affinity.
const AVOIDED: i32 = -1_000_000;

#[derive(Clone)]
pub(crate) struct Ask {
    pub(super) shape: Arc<PodShape>,
    pub(super) flavors: Vec<String>,
    pub(super) count: i64,
    pub(super) pool: Arc<Pool>,
    /// Nothing if no node offers one of them.
    pub(super) requests: Option<Vec<(Resource, i64)>>,
    pub(super) within: Span,
    /// The level that it requires or prefers.
    pub(super) level: Option<usize>,
    /// Widest first: a level, and how many pods share a domain there.
    pub(super) slices: Vec<(usize, i64)>,
    /// The one pod that goes into the same domain as these.
    pub(super) leader: Option<Box<Ask>>,
}

impl Ask {
    /// That of the pod set's last resource group, which is the one that a reason names.
    pub(crate) fn flavor(&self) -> String {
        self.flavors.last().cloned().unwrap_or_default()
    }

    pub(crate) fn size(asks: &[Self]) -> (i64, i64) {
        size(asks.iter().map(|ask| (ask.shape.accelerators, ask.count)))
    }

    pub(super) fn avoid(&mut self, nodes: impl Iterator<Item = NodeId>) {
        for id in nodes {
            if let Some(position) = self.pool.layout.position(id) {
                let pool = Arc::make_mut(&mut self.pool);
                (pool.id, pool.preference[position]) = (None, None);
            }
        }
    }

    pub(super) fn required_level(&self) -> Option<usize> {
        self.level.filter(|_| self.shape.topology.is_required)
    }

    /// The count, raised to whole slices.
    pub(super) fn rounded_count(&self) -> i64 {
        let size = self.slices.first().map_or(1, |(_, size)| *size);
        (self.count + size - 1) / size * size
    }
}

impl Nodes {
    /// For each pod set its shape, flavors and count. Those on autoscaled flavors ask for nothing. The largest pods come
    /// first, so that small ones do not take the only nodes that hold them.
    pub(crate) fn asks(&self, pod_sets: &[(Arc<PodShape>, Vec<String>, i64)]) -> Result<Vec<Ask>, FlavorReason> {
        let mut asks: Vec<Ask> = Vec::new();
        for (shape, flavors, count) in pod_sets.iter().filter(|(.., count)| *count > 0) {
            let is_partner = |other: &PodShape| shape.is_partner_of(other);
            let of_partner = pod_sets.iter().find(|(other, flavors, _)| is_partner(other) && !flavors.is_empty());
            let flavors = of_partner.filter(|_| flavors.is_empty()).map_or(flavors, |(_, flavors, _)| flavors);
            if !self.are_fixed(flavors) && !shape.topology.is_strict() {
                continue;
            }
            let ask = self.ask(shape, flavors, *count)?;
            match asks.iter().position(|other| is_partner(&other.shape) && other.leader.is_none()) {
                Some(partner) => {
                    let joined = join(asks.remove(partner), ask)?;
                    asks.extend(joined);
                }
                None => asks.push(ask),
            }
        }
        asks.sort_by_key(|ask| {
            (Reverse((ask.shape.accelerators, ask.shape.topology.is_strict())), ask.pool.matching.len())
        });
        Ok(asks)
    }

    /// Whether pods with these flavors need room on nodes.
    pub(crate) fn are_fixed(&self, flavors: &[String]) -> bool {
        let is_fixed = |name| self.capacities.get(name).is_some_and(|(capacity, _)| *capacity == Capacity::Fixed);
        let has_topology = |name| self.flavors.get(name).is_some_and(|flavor| flavor.levels.is_some());
        !flavors.is_empty() && (flavors.iter().all(is_fixed) || flavors.iter().any(has_topology))
    }

    pub(super) fn ask(&self, shape: &Arc<PodShape>, flavors: &[String], count: i64) -> Result<Ask, FlavorReason> {
        let mismatch = || FlavorReason::Topology { flavor: flavors.last().cloned().unwrap_or_default() };
        let mut topologies = flavors.iter().filter_map(|name| self.flavors.get(name)?.levels.as_ref());
        let levels = topologies.next();
        if topologies.any(|other| Some(other) != levels) || (levels.is_none() && shape.topology.is_strict()) {
            return Err(mismatch());
        }
        let pool = self.pool(shape, flavors, levels);
        let slice = |(level, size): &(String, i64)| Some((pool.layout.level(level)?, *size));
        let resolve = |(name, amount): &(String, i64)| Some((*self.resources.get(name.as_str())?, *amount));
        Ok(Ask {
            shape: shape.clone(),
            flavors: flavors.to_vec(),
            count,
            requests: shape.requests.iter().map(resolve).collect(),
            within: pool.layout.everywhere(),
            level: shape.topology.level.as_ref().and_then(|level| pool.layout.level(level)),
            slices: shape.topology.slices.iter().map(slice).collect::<Option<_>>().ok_or_else(mismatch)?,
            leader: None,
            pool,
        })
    }

    /// Keeps each pod set to the nodes of its assignment, where it has one by host.
    pub(crate) fn confine(&self, asks: &mut [Ask], assignment: &dyn Fn(&str) -> Option<TopologyAssignment>) {
        for ask in asks {
            if let Some(leader) = &mut ask.leader {
                self.confine(std::slice::from_mut(leader), assignment);
            }
            let Some(assignment) = assignment(&ask.shape.name).filter(TopologyAssignment::is_by_host) else { continue };
            let (own, layout): (HashSet<_>, _) =
                (self.resolve(&assignment).into_iter().map(|(id, _)| id).collect(), ask.pool.layout.clone());
            ask.avoid(layout.nodes.iter().copied().filter(|id| !own.contains(id)));
        }
    }

    /// The places of an assignment by host, less those whose node is unknown.
    pub(super) fn resolve(&self, assignment: &TopologyAssignment) -> Vec<(NodeId, i64)> {
        let place = |domain: &Domain| Some((self.by_hostname(domain.values.last()?)?, domain.count.into()));
        assignment.domains.iter().filter_map(place).collect()
    }

    /// `places` are in the order of the layout.
    pub(super) fn placed(&self, ask: &Ask, places: Vec<(NodeId, i64)>) -> Placed {
        let levels = ask.pool.layout.levels.as_deref();
        let assignment = ask.shape.is_pinned(levels.is_some()).then(|| Arc::new(self.assignment(levels, &places)));
        Placed { shape: ask.shape.clone(), flavors: ask.flavors.clone(), count: ask.count, places, assignment }
    }

    /// By host, unless these levels end in another.
    pub(super) fn assignment(&self, levels: Option<&[String]>, places: &[(NodeId, i64)]) -> TopologyAssignment {
        let wider = levels.filter(|levels| levels.last().is_some_and(|last| last != label::HOSTNAME));
        let levels = wider.map_or_else(|| vec![label::HOSTNAME.to_owned()], <[_]>::to_vec);
        let mut domains: Vec<Domain> = Vec::new();
        for &(id, count) in places {
            let values = levels.iter().map(|level| self.all[id].label(level).unwrap_or_default().to_owned()).collect();
            let count = i32::try_from(count).unwrap_or(i32::MAX);
            match domains.last_mut().filter(|last| last.values == values) {
                Some(last) => last.count += count,
                None => domains.push(Domain { values, count }),
            }
        }
        TopologyAssignment { levels, domains }
    }

    /// Why the nodes would not hold these even if no Workload ran.
    pub(crate) fn why_never(&self, asks: &[Ask]) -> Option<FlavorReason> {
        let flavor = asks.last().filter(|_| !self.trial(NodeView::Idle).holds(asks))?.flavor();
        let of_one_pod = |ask: &Ask| {
            if ask.pool.matching.is_empty() {
                return Some(FlavorReason::NoNodeMatches { flavor: ask.flavor() });
            }
            ask.shape.requests.iter().find_map(|(resource, request)| {
                let slots = ask.pool.matching.iter().flat_map(|&id| &self.all[id].slots);
                let most = slots.filter(|slot| *slot.name == **resource).map(|slot| slot.free(NodeView::Idle)).max();
                let most = most.unwrap_or(0).max(0);
                let [request, most] = (most < *request).then_some([*request, most])?;
                let [request, most] = [request, most].map(|amount| Quantity::of(resource, amount.into()));
                Some(FlavorReason::NodesTooSmall { flavor: ask.flavor(), resource: resource.clone(), request, most })
            })
        };
        let reason = asks.iter().flat_map(|ask| [ask].into_iter().chain(ask.leader.as_deref())).find_map(of_one_pod);
        Some(reason.unwrap_or(FlavorReason::TooFewNodes { flavor }))
    }

    /// A quick test, which passes whenever they could be placed. Its answers are shared by all that wait.
    pub(crate) fn could_hold(&self, asks: &[Ask], view: NodeView) -> bool {
        asks.iter().all(|ask| {
            let Some(requests) = &ask.requests else { return false };
            // Without accelerators that is the first by name, which is CPU.
            let scarce = requests.iter().find(|(resource, _)| self.is_accelerator[*resource]).or(requests.first());
            let Some((&(resource, amount), pool)) = scarce.zip(ask.pool.id) else { return true };
            let count = || {
                let members = ask.pool.layout.nodes.iter().zip(&ask.pool.preference).filter(|(_, it)| it.is_some());
                let slots = members.flat_map(|(&id, _)| &self.all[id].slots).filter(|slot| slot.resource == resource);
                slots.fold(0, |sum, slot| (slot.free(view).max(0) / amount).saturating_add(sum))
            };
            ask.count <= *self.pools.borrow_mut().room.entry((pool, view, resource, amount)).or_insert_with(count)
        })
    }

    pub(super) fn layout(&self, levels: Option<&Vec<String>>) -> Arc<Layout> {
        let build = || {
            let path = |node| match levels {
                Some(levels) => levels.iter().map(|level| Node::label(node, level)).collect(),
                None => Some(vec![self.rack(node).unwrap_or_default()]),
            };
            Arc::new(Layout::new(levels.cloned(), &self.all, path))
        };
        self.pools.borrow_mut().layouts.entry(levels.cloned()).or_insert_with(build).clone()
    }

    pub(super) fn rack<'a>(&self, node: &'a Node) -> Option<&'a str> {
        self.policy.rack_labels.iter().find_map(|key| node.label(key))
    }

    fn pool(&self, shape: &PodShape, names: &[String], levels: Option<&Vec<String>>) -> Arc<Pool> {
        let needs_hostname = shape.is_pinned(levels.is_some())
            && levels.is_none_or(|levels| levels.last().is_some_and(|last| last == label::HOSTNAME));
        let key = (names.to_vec(), shape.constraints.clone(), needs_hostname);
        if let Some(pool) = self.pools.borrow().get(&key) {
            return pool;
        }
        let flavors: Vec<&Flavor> = names.iter().filter_map(|name| self.flavors.get(name)).collect();
        let (constraints, layout, mut matching) = (&shape.constraints, self.layout(levels), Vec::new());
        let tolerations = || constraints.tolerations.iter().chain(flavors.iter().flat_map(|it| &it.spec.tolerations));
        let preference = |&id: &NodeId| {
            let node = &self.all[id];
            let (spec, label) = (node.spec.as_ref()?, |key: &str| node.label(key));
            let repelling = || spec.taints.iter().filter(|taint| repels(taint, tolerations()));
            let matches = flavors.iter().all(|flavor| node.has_labels(&flavor.spec.node_labels))
                && constraints.selects(&node.name, &label)
                && (!needs_hostname || node.hostname().and_then(|it| self.by_hostname(it)) == Some(id))
                && repelling().all(is_from_condition);
            matching.extend(matches.then_some(id));
            let is_avoided = spec.sick.values().any(|sickness| *sickness == Sickness::PreferNoSchedule)
                || spec.taints.iter().any(|taint| !tolerations().any(|toleration| toleration.tolerates(taint)));
            (matches && spec.is_schedulable && repelling().next().is_none())
                .then(|| constraints.preference(&node.name, &label).saturating_add(AVOIDED * i32::from(is_avoided)))
        };
        let preference = layout.nodes.iter().map(preference).collect();
        self.pools.borrow_mut().insert(key, Pool { id: None, layout, preference, matching })
    }
}

/// `attempt` gives the position of the ask that found no room. An earlier one may have taken its only nodes, so there is
/// one more try with it in front.
pub(super) fn in_some_order<T>(asks: &[Ask], mut attempt: impl FnMut(&[Ask]) -> Result<T, usize>) -> Option<T> {
    match attempt(asks) {
        Ok(found) => Some(found),
        Err(0) => None,
        Err(failed) => {
            let mut reordered = asks.to_vec();
            reordered[..=failed].rotate_right(1);
            attempt(&reordered).ok()
        }
    }
}

/// Whether Kubernetes sets it for as long as a node is cordoned, not ready or under pressure.
fn is_from_condition(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
}

/// Makes one search of the two pod sets of a group, if one of them is a single pod and they have a topology.
fn join(one: Ask, other: Ask) -> Result<Vec<Ask>, FlavorReason> {
    let is_within = |a: &Ask, b: &Ask| a.flavors.iter().all(|flavor| b.flavors.contains(flavor));
    if one.pool.layout.levels != other.pool.layout.levels || !(is_within(&one, &other) || is_within(&other, &one)) {
        return Err(FlavorReason::Topology { flavor: other.flavor() });
    }
    let (leader, workers) = if one.count <= other.count { (one, other) } else { (other, one) };
    Ok(match leader.count == 1 && workers.level.is_some() {
        true => vec![Ask { leader: Some(Box::new(leader)), ..workers }],
        false => vec![workers, leader],
    })
}
