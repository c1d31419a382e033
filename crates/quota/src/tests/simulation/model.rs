//! Random sites and Workloads, in plain numbers.

use berth_api::{
    GoDuration,
    kueue::names::{annotation, label},
};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    machines::Machines,
    resources::{FLAVORS, RESOURCES},
    rules::TimeRules,
};
use crate::{
    PlacementPolicy, Policy, Strategy,
    tests::site::{Site, pod_set},
};

/// By flavor, then resource.
pub(super) type Grid<T> = [[T; 2]; 2];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub(super) nominal: i64,
    pub(super) borrow: Option<i64>,
    pub(super) lend: Option<i64>,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) name: String,
    /// An earlier node.
    pub(super) parent: Option<usize>,
    pub(super) limits: Grid<Limits>,
    /// Since Workloads were admitted, so that they may hold more than there is.
    pub(super) has_changed: bool,
    pub(super) weight: u32,
    /// Nothing for a cohort.
    pub(super) rules: Option<Rules>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) strict: bool,
    pub(super) within: &'static str,
    pub(super) reclaim: &'static str,
    pub(super) while_borrowing: bool,
    pub(super) guaranteed_seconds: Option<i64>,
    pub(super) maximum_wait_seconds: Option<i64>,
    searches: [&'static str; 2],
}

#[derive(Clone, Debug)]
pub(super) struct Model {
    pub(super) nodes: Vec<Node>,
    pub(super) strategies: Option<Vec<Strategy>>,
    pub(super) has_opportunists: bool,
    /// With none, quota alone decides.
    pub(super) machines: Machines,
    has_topology: bool,
    /// Nothing if it is longer than any run.
    pub(super) keep_nodes_after: Option<i64>,
    pub(super) time: TimeRules,
}

fn sometimes<T>(rng: &mut Rng, one_in: u32, value: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u32(..one_in) == 0).then(|| value(rng))
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(super) fn limits(rng: &mut Rng, has_parent: bool) -> Grid<Limits> {
    let mut one = |_| {
        let nominal = rng.i64(0..7);
        let borrow = sometimes(rng, 4, |rng| rng.i64(0..5)).filter(|_| has_parent);
        Limits { nominal, borrow, lend: sometimes(rng, 4, |rng| rng.i64(0..=nominal)).filter(|_| has_parent) }
    };
    FLAVORS.map(|_| RESOURCES.map(&mut one))
}

fn rules(rng: &mut Rng) -> Rules {
    let reclaim = pick(rng, &["Never", "LowerPriority", "Any", "Any"]);
    Rules {
        strict: rng.u32(..6) == 0,
        within: pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        reclaim,
        while_borrowing: reclaim != "Never" && rng.u32(..3) == 0,
        guaranteed_seconds: sometimes(rng, 8, |rng| rng.i64(1..30)),
        maximum_wait_seconds: sometimes(rng, 8, |rng| rng.i64(1..30)),
        searches: [(); 2].map(|()| pick(rng, &["MayStopSearch", "TryNextFlavor"])),
    }
}

impl Model {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let (cohorts, queues) = (rng.usize(1..5), rng.usize(1..6));
        let node = |i: usize| {
            let parent = (i > 0 && rng.u32(..8) > 0).then(|| rng.usize(..i.min(cohorts)));
            let queue = i.checked_sub(cohorts).map(|queue| "abcde"[queue..=queue].to_owned());
            Node {
                parent,
                has_changed: false,
                limits: if queue.is_none() && rng.bool() { Grid::default() } else { limits(rng, parent.is_some()) },
                weight: pick(rng, &[0, 1, 1, 1, 3]),
                rules: queue.is_some().then(|| rules(rng)),
                name: queue.unwrap_or(format!("cohort-{i}")),
            }
        };
        let nodes = (0..cohorts + queues).map(node).collect();
        let both = [Strategy::LessThanOrEqualToFinalShare, Strategy::LessThanInitialShare];
        Self {
            nodes,
            has_opportunists: rng.u32(..3) == 0,
            strategies: sometimes(rng, 2, |rng| pick(rng, &[&both[..], &both[..1], &both[1..]]).to_vec()),
            machines: Machines::default(),
            has_topology: false,
            keep_nodes_after: None,
            time: TimeRules::default(),
        }
    }

    pub(super) fn with_machines(self, rng: &mut Rng) -> Self {
        let keep_nodes_after = sometimes(rng, 4, |rng| rng.i64(1..30));
        let time = sometimes(rng, 3, TimeRules::random).unwrap_or_default();
        Self { machines: Machines::random(rng), has_topology: rng.bool(), keep_nodes_after, time, ..self }
    }

    pub(super) fn site(&self) -> Site {
        let keep_nodes_after = GoDuration::from_secs(self.keep_nodes_after.unwrap_or(1 << 30));
        let placement =
            PlacementPolicy { accelerators: vec![RESOURCES[0].into()], keep_nodes_after, ..Default::default() };
        let mut site = Site::new(Policy { fair_sharing: self.strategies.clone(), placement, ..Policy::default() });
        site.topology("racks", &["rack", label::HOSTNAME]);
        for name in FLAVORS.into_iter().filter(|_| !self.machines.0.is_empty()) {
            let topology = self.has_topology.then_some("racks");
            site.flavor(
                name,
                &json!({"nodeLabels": {name: "true"}, "topologyName": topology, annotation::CAPACITY: "Fixed"}),
            );
        }
        self.machines.0.iter().for_each(|machine| machine.declare(&mut site));
        self.nodes.iter().for_each(|node| self.declare(node, &mut site));
        self.time.declare(&mut site);
        site
    }

    pub(super) fn declare(&self, node: &Node, site: &mut Site) {
        let quota = |(name, of): (&str, Limits)| json!({"name": name, "nominalQuota": of.nominal, "borrowingLimit": of.borrow, "lendingLimit": of.lend});
        let flavor = |(name, limits): (&str, [Limits; 2])| json!({"name": name, "resources": RESOURCES.into_iter().zip(limits).map(quota).collect::<Value>()});
        let flavors: Value = FLAVORS.into_iter().zip(node.limits).map(flavor).collect();
        let mut spec = json!({
            "resourceGroups": [{"coveredResources": RESOURCES, "flavors": flavors}],
            "fairSharing": {"weight": node.weight},
        });
        let parent = json!(node.parent.map(|parent| &self.nodes[parent].name));
        let Some(rules) = node.rules else {
            spec["parentName"] = parent;
            site.cohort(&node.name, "0", &spec);
            return;
        };
        spec["cohortName"] = parent;
        spec["queueingStrategy"] = if rules.strict { "StrictFIFO" } else { "BestEffortFIFO" }.into();
        spec["flavorFungibility"] = json!({"whenCanBorrow": rules.searches[0], "whenCanPreempt": rules.searches[1]});
        spec["preemption"] = json!({
            "withinClusterQueue": rules.within,
            "reclaimWithinCohort": rules.reclaim,
            "borrowWithinCohort": {"policy": if rules.while_borrowing { "LowerPriority" } else { "Never" }},
        });
        let timers = [
            (annotation::GUARANTEED_RUN_TIME, rules.guaranteed_seconds),
            (annotation::MAXIMUM_WAIT, rules.maximum_wait_seconds),
        ];
        for (key, seconds) in timers.into_iter().filter_map(|(key, seconds)| Some((key, seconds?))) {
            spec[key] = format!("{seconds}s").into();
        }
        site.queue(&node.name, "0", &spec);
    }

    /// The name and the spec of a Workload for one of the queues.
    pub(super) fn workload(&self, rng: &mut Rng, serial: usize) -> (String, Value) {
        let queues: Vec<_> = self.nodes.iter().filter(|node| node.rules.is_some()).collect();
        let pods = |name, rng: &mut Rng| {
            let requests = json!({RESOURCES[0]: rng.u32(1..4), RESOURCES[1]: pick(rng, &[0, 0, 1, 2])});
            pod_set(name, pick(rng, &[1, 1, 1, 2, 3]), &requests)
        };
        let mut pod_sets = vec![pods("main", rng)];
        pod_sets[0]["minCount"] = json!(sometimes(rng, 5, |_| 1));
        if self.has_topology && rng.bool() {
            pod_sets[0]["topologyRequest"] = json!({pick(rng, &["required", "preferred"]): "rack"});
        }
        pod_sets.extend(sometimes(rng, 6, |rng| pods("side", rng)));
        let name = format!("{}{serial}", pick(rng, &queues).name);
        let mut spec = json!({"priority": rng.i32(0..3), "podSets": pod_sets});
        self.time.add_to(&mut spec, rng);
        (name, spec)
    }
}
