//! What the administrator has declared: queues, cohorts, flavors and checks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::kueue::{
    AdmissionCheck, ClusterQueue, ClusterQueueSpec, CohortSpec, FairSharing, ResourceFlavorSpec, StopPolicy,
    names::annotation,
};
use jiff::SignedDuration;

use super::{Ledger, NodeId, Slot, Tree, View};
use crate::Inactive;

pub(crate) struct Queue {
    pub(crate) name: Arc<str>,
    pub(crate) terms: Terms,
    pub(crate) groups: Vec<Group>,
    pub(crate) node: NodeId,
    pub(crate) inactive: Option<Inactive>,
}

/// All of a ClusterQueue that bears on scheduling.
#[derive(PartialEq)]
pub(crate) struct Terms {
    pub(crate) spec: ClusterQueueSpec,
    pub(crate) terminating: bool,
    pub(crate) guaranteed_run_time: Option<SignedDuration>,
    pub(crate) maximum_wait: Option<SignedDuration>,
}

pub(crate) struct Group {
    pub(crate) resources: Vec<String>,
    /// Each flavor's name, with its slot for each of the resources.
    pub(crate) flavors: Vec<(String, Vec<Slot>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    Active,
    Inactive,
    Unsupported(&'static str),
}

/// Each setter takes `None` for a deletion, and says whether anything changed.
impl Ledger {
    pub(crate) fn set_cluster_queue(&mut self, name: &str, queue: Option<&ClusterQueue>) -> bool {
        let terms = queue.map(|queue| {
            let duration = |key| queue.duration(key).ok().flatten().map(|duration| duration.0);
            Terms {
                spec: queue.spec.clone(),
                terminating: queue.metadata.is_deleting(),
                guaranteed_run_time: duration(annotation::GUARANTEED_RUN_TIME),
                maximum_wait: duration(annotation::MAXIMUM_WAIT),
            }
        });
        if terms.as_ref() == self.queues.get(name).map(|queue| &queue.terms) {
            return false;
        }
        self.queues.remove(name);
        if let Some(terms) = terms {
            let groups = terms.spec.resource_groups.iter().map(|group| {
                let resources = group.covered_resources.clone();
                let mut slots =
                    |flavor: &str| resources.iter().map(|resource| self.slots.slot(flavor, resource)).collect();
                let flavors = group.flavors.iter().map(|flavor| (flavor.name.clone(), slots(&flavor.name))).collect();
                Group { resources, flavors }
            });
            let groups = groups.collect();
            self.queues.insert(name.into(), Queue { name: name.into(), terms, groups, node: 0, inactive: None });
        }
        self.rebuild();
        true
    }

    pub(crate) fn set_cohort(&mut self, name: &str, spec: Option<&CohortSpec>) -> bool {
        replace(&mut self.cohorts, name, spec).then(|| self.rebuild()).is_some()
    }

    pub(crate) fn set_flavor(&mut self, name: &str, spec: Option<&ResourceFlavorSpec>) -> bool {
        replace(&mut self.flavors, name, spec).then(|| self.rebuild()).is_some()
    }

    pub(crate) fn set_check(&mut self, name: &str, check: Option<&AdmissionCheck>) -> bool {
        let state = check.map(|check| match check.unsupported_feature() {
            Some(feature) => Check::Unsupported(feature),
            None if check.is_active() => Check::Active,
            None => Check::Inactive,
        });
        replace(&mut self.checks, name, state.as_ref()).then(|| self.rebuild()).is_some()
    }

    /// Declarations change seldom, so the trees are made anew. That costs time by queues, not by Workloads.
    fn rebuild(&mut self) {
        let weight = |sharing: &Option<FairSharing>| sharing.as_ref().map_or(1.0, |sharing| sharing.weight.to_f64());
        let named_by_queues = self.queues.values().filter_map(|queue| queue.terms.spec.cohort_name.as_ref());
        let named_by_cohorts = self.cohorts.iter().flat_map(|(name, spec)| spec.parent_name.iter().chain([name]));
        let names: BTreeSet<_> = named_by_queues.chain(named_by_cohorts).cloned().collect();

        let (mut tree, implicit) = (Tree::default(), CohortSpec::default());
        self.cohort_nodes.clear();
        for name in names {
            let spec = self.cohorts.get(&name).unwrap_or(&implicit);
            let node = tree.push(
                name.as_str().into(),
                false,
                weight(&spec.fair_sharing),
                &spec.resource_groups,
                &mut self.slots,
            );
            self.cohort_nodes.insert(name, node);
        }
        for (name, spec) in self.cohorts.iter().filter(|(name, _)| !self.leads_to_cycle(name)) {
            if let Some(parent) = &spec.parent_name {
                tree.link(self.cohort_nodes[name], self.cohort_nodes[parent]);
            }
        }

        let inactive: Vec<_> = self.queues.values().map(|queue| self.why_inactive(&queue.terms)).collect();
        for (queue, inactive) in self.queues.values_mut().zip(inactive) {
            let spec = &queue.terms.spec;
            queue.inactive = inactive;
            queue.node =
                tree.push(queue.name.clone(), true, weight(&spec.fair_sharing), &spec.resource_groups, &mut self.slots);
            if let Some(cohort) = &spec.cohort_name {
                tree.link(queue.node, self.cohort_nodes[cohort]);
            }
        }
        tree.pool();
        for (queue, account) in self.queues.values().filter_map(|queue| Some((queue, self.accounts.get(&queue.name)?)))
        {
            View::ALL.into_iter().zip(&account.views).for_each(|(view, usage)| tree.charge(queue.node, usage, view, 1));
        }
        self.tree = tree;
    }

    fn leads_to_cycle(&self, cohort: &String) -> bool {
        let mut parents = std::iter::successors(Some(cohort), |name| self.cohorts.get(*name)?.parent_name.as_ref());
        parents.nth(self.cohorts.len() + 1).is_some()
    }

    fn why_inactive(&self, Terms { spec, terminating, .. }: &Terms) -> Option<Inactive> {
        let listed = |names: Vec<String>| Some(names).filter(|names| !names.is_empty());
        let flavors = spec.flavors().filter(|name| !self.flavors.contains_key(*name)).map(str::to_owned);
        let checks = || spec.check_rules().iter().map(|rule| (rule.name.clone(), self.checks.get(&rule.name).copied()));
        let checks_that_are = |state| listed(checks().filter(|check| check.1 == state).map(|check| check.0).collect());
        let unsupported = |(check, state)| match state {
            Some(Check::Unsupported(feature)) => Some(Inactive::AdmissionCheckUnsupported { check, feature }),
            _ => None,
        };
        (terminating.then_some(Inactive::Terminating))
            .or_else(|| (spec.stop_policy != StopPolicy::None).then_some(Inactive::Stopped))
            .or_else(|| listed(flavors.collect()).map(Inactive::FlavorNotFound))
            .or_else(|| checks_that_are(None).map(Inactive::AdmissionCheckNotFound))
            .or_else(|| checks_that_are(Some(Check::Inactive)).map(Inactive::AdmissionCheckInactive))
            .or_else(|| checks().find_map(unsupported))
            .or_else(|| {
                spec.cohort_name.clone().filter(|cohort| self.leads_to_cycle(cohort)).map(Inactive::CohortCycle)
            })
    }
}

pub(crate) fn replace<V: Clone + PartialEq>(map: &mut BTreeMap<String, V>, name: &str, value: Option<&V>) -> bool {
    let changed = map.get(name) != value;
    match value {
        Some(value) if changed => drop(map.insert(name.to_owned(), value.clone())),
        Some(_) => {}
        None => drop(map.remove(name)),
    }
    changed
}
