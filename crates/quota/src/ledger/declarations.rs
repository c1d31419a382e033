//! What the administrator has declared: queues, cohorts, flavors, topologies and checks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::kueue::{
    AdmissionCheck, ClusterQueue, ClusterQueueSpec, CohortSpec, FairSharing, InactiveReason, QueueingStrategy,
    ResourceFlavor, StopPolicy, Topology, names::annotation,
};
use jiff::SignedDuration;

use super::{
    tree::{QuotaNodeId, QuotaTree},
    usage::{FlavorResource, Names},
};
use crate::placement::Flavor;

#[derive(Clone, Default)]
pub(crate) struct Declarations {
    queues: BTreeMap<String, Arc<Settings>>,
    cohorts: BTreeMap<String, CohortSpec>,
    /// Without their levels.
    flavors: BTreeMap<String, Flavor>,
    topologies: BTreeMap<String, Vec<String>>,
    checks: BTreeMap<String, Check>,
    /// Whether any has changed since the trees were built.
    pub(crate) have_changed: bool,
}

/// All of a ClusterQueue that bears on scheduling.
#[derive(PartialEq)]
pub(crate) struct Settings {
    pub(crate) spec: ClusterQueueSpec,
    terminating: bool,
    pub(crate) guaranteed_run_time: Option<SignedDuration>,
    pub(crate) maximum_wait: Option<SignedDuration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    Active,
    /// It is active, and has an autoscaler provide the nodes.
    Provisioning,
    /// It is active, and sends the work to other clusters.
    MultiKueue,
    Inactive,
    /// The work that it has sent may still run there.
    InactiveMultiKueue,
}

#[derive(Clone)]
pub(crate) struct Queue {
    pub(crate) name: Arc<str>,
    pub(crate) id: QuotaNodeId,
    pub(crate) settings: Arc<Settings>,
    pub(crate) groups: Vec<Group>,
    pub(crate) inactive: Option<InactiveReason>,
    /// Its flavors that have a Topology and a provisioning check. Their pods are placed only once the nodes are there.
    pub(crate) delayed_flavors: Vec<String>,
    /// Whether its work runs on other clusters, so that the nodes here do not matter.
    pub(crate) dispatches: bool,
}

#[derive(Clone)]
pub(crate) struct Group {
    pub(crate) resources: Vec<String>,
    /// Each flavor's name, with its flavor resource for each of the resources.
    pub(crate) flavors: Vec<(String, Vec<FlavorResource>)>,
}

impl Queue {
    pub(crate) fn is_strict(&self) -> bool {
        self.settings.spec.queueing_strategy == QueueingStrategy::StrictFIFO
    }

    pub(crate) fn flavor_resources(&self) -> impl Iterator<Item = FlavorResource> {
        self.groups.iter().flat_map(|group| &group.flavors).flat_map(|(_, frs)| frs).copied()
    }
}

/// Each setter takes `None` for a deletion.
impl Declarations {
    pub(crate) fn set_cluster_queue(&mut self, name: &str, queue: Option<&ClusterQueue>) {
        let settings = queue.map(|queue| {
            let duration = |key| queue.duration(key).ok().flatten().map(|duration| duration.0);
            Arc::new(Settings {
                spec: queue.spec.clone(),
                terminating: queue.metadata.is_deleting(),
                guaranteed_run_time: duration(annotation::GUARANTEED_RUN_TIME).filter(SignedDuration::is_positive),
                maximum_wait: duration(annotation::MAXIMUM_WAIT),
            })
        });
        self.have_changed |= replace(&mut self.queues, name, settings.as_ref());
    }

    pub(crate) fn set_cohort(&mut self, name: &str, spec: Option<&CohortSpec>) {
        self.have_changed |= replace(&mut self.cohorts, name, spec);
    }

    pub(crate) fn set_flavor(&mut self, name: &str, flavor: Option<&ResourceFlavor>) {
        let flavor = flavor.map(|it| Flavor {
            spec: it.spec.clone(),
            capacity: it.capacity().ok().flatten(),
            ..Flavor::default()
        });
        self.have_changed |= replace(&mut self.flavors, name, flavor.as_ref());
    }

    pub(crate) fn set_topology(&mut self, name: &str, topology: Option<&Topology>) {
        let levels = topology.map(|it| it.spec.levels.iter().map(|level| level.node_label.clone()).collect::<Vec<_>>());
        self.have_changed |= replace(&mut self.topologies, name, levels.filter(|it| !it.is_empty()).as_ref());
    }

    pub(crate) fn set_check(&mut self, name: &str, check: Option<&AdmissionCheck>) {
        let state = check.map(|check| match check.is_active() {
            true if check.provisions() => Check::Provisioning,
            true if check.dispatches() => Check::MultiKueue,
            true => Check::Active,
            false if check.dispatches() => Check::InactiveMultiKueue,
            false => Check::Inactive,
        });
        self.have_changed |= replace(&mut self.checks, name, state.as_ref());
    }

    pub(super) fn flavors(&self) -> BTreeMap<String, Flavor> {
        let provisioned: BTreeSet<_> = self.queues.values().flat_map(|it| self.provisioned(&it.spec)).collect();
        let with_levels = |(name, flavor): (&String, &Flavor)| {
            let levels = flavor.spec.topology_name.as_ref().and_then(|topology| self.topologies.get(topology));
            (
                name.clone(),
                Flavor {
                    levels: levels.cloned(),
                    is_provisioned: provisioned.contains(name.as_str()),
                    ..flavor.clone()
                },
            )
        };
        self.flavors.iter().map(with_levels).collect()
    }

    fn provisioned<'a>(&'a self, queue: &'a ClusterQueueSpec) -> impl Iterator<Item = &'a str> {
        queue.flavors().filter(|flavor| {
            let mut rules =
                queue.check_rules().iter().filter(|it| self.checks.get(&it.name) == Some(&Check::Provisioning));
            rules.any(|rule| rule.on_flavors.is_empty() || rule.on_flavors.iter().any(|it| it == flavor))
        })
    }

    /// The trees with no usage, the queues by their IDs, and the ID of each cohort that is declared or named.
    pub(super) fn build(&self, names: &mut Names) -> (QuotaTree, Vec<Queue>, BTreeMap<String, QuotaNodeId>) {
        let weight = |sharing: &Option<FairSharing>| sharing.as_ref().map_or(1.0, |sharing| sharing.weight.to_f64());
        let (mut tree, mut queues, mut cohorts) = (QuotaTree::default(), Vec::new(), BTreeMap::new());
        for (name, settings) in &self.queues {
            let (name, spec): (Arc<str>, _) = (name.as_str().into(), &settings.spec);
            let id = tree.push(name.clone(), true, weight(&spec.fair_sharing), &spec.resource_groups, names);
            let groups = spec.resource_groups.iter().map(|group| {
                let resources = group.covered_resources.clone();
                let mut frs = |flavor: &str| resources.iter().map(|resource| names.intern(flavor, resource)).collect();
                let flavors = group.flavors.iter().map(|flavor| (flavor.name.clone(), frs(&flavor.name))).collect();
                Group { resources, flavors }
            });
            let (groups, inactive) = (groups.collect(), self.why_inactive(settings));
            let has_topology = |name: &&str| self.flavors.get(*name).is_some_and(|it| it.spec.topology_name.is_some());
            let delayed_flavors = self.provisioned(spec).filter(has_topology).map(str::to_owned).collect();
            let dispatches =
                !self.checks_of(spec, &[Some(Check::MultiKueue), Some(Check::InactiveMultiKueue)]).is_empty();
            queues.push(Queue { name, id, settings: settings.clone(), groups, inactive, delayed_flavors, dispatches });
        }

        let named_by_queues = self.queues.values().filter_map(|queue| queue.spec.cohort_name.as_ref());
        let named_by_cohorts = self.cohorts.iter().flat_map(|(name, spec)| spec.parent_name.iter().chain([name]));
        let implicit = CohortSpec::default();
        for name in named_by_queues.chain(named_by_cohorts).collect::<BTreeSet<_>>() {
            let spec = self.cohorts.get(name).unwrap_or(&implicit);
            let id = tree.push(name.as_str().into(), false, weight(&spec.fair_sharing), &spec.resource_groups, names);
            cohorts.insert(name.clone(), id);
        }
        for (name, spec) in self.cohorts.iter().filter(|(name, _)| !self.leads_to_cycle(name)) {
            if let Some(parent) = &spec.parent_name {
                tree.link(cohorts[name], cohorts[parent]);
            }
        }
        for queue in &queues {
            if let Some(cohort) = &queue.settings.spec.cohort_name {
                tree.link(queue.id, cohorts[cohort]);
            }
        }
        tree.pool();
        (tree, queues, cohorts)
    }

    fn leads_to_cycle(&self, cohort: &String) -> bool {
        let mut parents = std::iter::successors(Some(cohort), |name| self.cohorts.get(*name)?.parent_name.as_ref());
        parents.nth(self.cohorts.len() + 1).is_some()
    }

    /// The names of those that are in one of these states. One that does not exist has none.
    fn checks_of(&self, queue: &ClusterQueueSpec, states: &[Option<Check>]) -> Vec<String> {
        let names = queue.check_rules().iter().map(|rule| &rule.name);
        names.filter(|name| states.contains(&self.checks.get(*name).copied())).cloned().collect()
    }

    fn misuses_multikueue(&self, queue: &ClusterQueueSpec) -> Option<InactiveReason> {
        let [names, provisioning] =
            [Check::MultiKueue, Check::Provisioning].map(|it| self.checks_of(queue, &[Some(it)]));
        let rule = queue.check_rules().iter().find(|rule| names.contains(&rule.name))?;
        let is_for = |flavor| rule.on_flavors.is_empty() || rule.on_flavors.iter().any(|it| it == flavor);
        match () {
            () if names.len() > 1 => Some(InactiveReason::MultipleMultiKueueChecks { names }),
            () if !queue.flavors().all(is_for) => {
                Some(InactiveReason::MultiKueueCheckPerFlavor { name: rule.name.clone() })
            }
            () => {
                (!provisioning.is_empty()).then_some(InactiveReason::MultiKueueWithProvisioning { names: provisioning })
            }
        }
    }

    fn why_inactive(&self, Settings { spec, terminating, .. }: &Settings) -> Option<InactiveReason> {
        use InactiveReason as Why;
        let listed = |names: Vec<String>| Some(names).filter(|names| !names.is_empty());
        let flavors = spec.flavors().filter(|name| !self.flavors.contains_key(*name)).map(str::to_owned);
        let topologies = spec.flavors().filter_map(|name| self.flavors.get(name)?.spec.topology_name.clone());
        let topologies: BTreeSet<_> = topologies.filter(|name| !self.topologies.contains_key(name)).collect();
        let checks_that_are = |states: &[_]| listed(self.checks_of(spec, states));
        let inactive = [Some(Check::Inactive), Some(Check::InactiveMultiKueue)];
        let in_cycle = || spec.cohort_name.clone().filter(|cohort| self.leads_to_cycle(cohort));
        (terminating.then_some(Why::Terminating))
            .or_else(|| (spec.stop_policy != StopPolicy::None).then_some(Why::Stopped))
            .or_else(|| listed(flavors.collect()).map(|names| Why::FlavorNotFound { names }))
            .or_else(|| listed(Vec::from_iter(topologies)).map(|names| Why::TopologyNotFound { names }))
            .or_else(|| checks_that_are(&[None]).map(|names| Why::AdmissionCheckNotFound { names }))
            .or_else(|| checks_that_are(&inactive).map(|names| Why::AdmissionCheckInactive { names }))
            .or_else(|| self.misuses_multikueue(spec))
            .or_else(|| in_cycle().map(|cohort| Why::CohortCycle { cohort }))
    }
}

/// Sets or removes an entry, and says whether that changed it.
pub(crate) fn replace<V: Clone + PartialEq>(map: &mut BTreeMap<String, V>, name: &str, value: Option<&V>) -> bool {
    let changed = map.get(name) != value;
    match value {
        Some(value) if changed => drop(map.insert(name.to_owned(), value.clone())),
        Some(_) => {}
        None => drop(map.remove(name)),
    }
    changed
}
