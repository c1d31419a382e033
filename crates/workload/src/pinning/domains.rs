//! The free places of one pinned pod set, and which pod gets which.

use std::{collections::HashMap, iter};

use berth_api::{
    Labels, json,
    kueue::{
        PodSet, TopologyAssignment, TopologyRequest, Workload,
        names::{label, topology},
    },
    pod::{NodeSelectorTerm, Pod, PodSpec, PodTemplate, names},
};
use berth_quota::NodeInfo;
use serde_json::Value;

use crate::{InjectError, PodSetInfo};

/// A Workload's count is a tenant's to choose. Pods of a higher rank take any free place.
const MAX_RANKS: usize = 100_000;

/// Finds a node by its hostname label, which need not be its name.
pub type Hosts<'a> = &'a (dyn Fn(&str) -> Option<NodeInfo> + Sync);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Inject(#[from] InjectError),
    #[error("Every place that the admission has on nodes is taken")]
    NoPlace,
    #[error("Its place is on node {0}, which does not take it now")]
    NodeUnavailable(String),
}

pub(super) struct Domains {
    placement: TopologyAssignment,
    /// How many places of each domain have no pod.
    free: Vec<usize>,
    /// The domains before this one are full, or are on nodes that take no pod.
    first_open: usize,
    /// One of those nodes that has a free place.
    unavailable: Option<String>,
    /// Whether each domain's node takes the pods, once that has been looked up.
    takes: Vec<Option<bool>>,
    ranks: Vec<Rank>,
    request: TopologyRequest,
    /// What is subtracted from a pod's index: its own annotation or else the template's, and that for a leader.
    offsets: (usize, usize),
    template: PodSpec,
    unhealthy: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    /// Its pod is yet to start. It goes to this domain, if there is one for it.
    Open(Option<usize>),
    Taken,
    /// Its pod is being deleted, and the next one gets the same place.
    Leaving,
}

/// The domain that a pod's node selector names.
pub(super) fn selected(levels: &[String], pod: &Pod) -> Option<Vec<String>> {
    let selector = pod.node_selector();
    levels.iter().map(|level| selector.get(level).cloned()).collect()
}

impl Domains {
    /// Nothing unless the pod set is pinned. `occupants` are its pods that have started and not stopped.
    pub(super) fn new<'a>(
        workload: &Workload,
        pod_set: &PodSet,
        occupants: impl Iterator<Item = &'a Pod>,
    ) -> Option<Self> {
        let assignment = workload.assignment(&pod_set.name)?;
        let placement = assignment.placement()?;
        let PodTemplate { metadata, spec } = pod_set.template.read().unwrap_or_default();
        let count = usize::try_from(assignment.count.unwrap_or(pod_set.count)).unwrap_or(0);
        let mut this = Self {
            free: placement.domains.iter().map(|domain| domain.count.try_into().unwrap_or(0)).collect(),
            first_open: 0,
            unavailable: None,
            takes: vec![None; placement.domains.len()],
            ranks: vec![Rank::Open(None); count.min(MAX_RANKS)],
            request: pod_set.topology_request.clone().unwrap_or_default(),
            offsets: (number(&metadata.annotations, topology::INDEX_OFFSET).unwrap_or(0), leaders(workload, pod_set)),
            template: spec,
            unhealthy: workload.status.unhealthy_nodes.iter().map(|node| node.name.clone()).collect(),
            placement,
        };
        this.occupy(occupants);
        // At first this gives rank r the rth place. After places have moved, it keeps the ranks of a slice together.
        let free = this.free.iter().enumerate().flat_map(|(domain, &free)| iter::repeat_n(domain, free));
        for (rank, domain) in this.ranks.iter_mut().filter(|rank| **rank == Rank::Open(None)).zip(free) {
            *rank = Rank::Open(Some(domain));
        }
        Some(this)
    }

    pub(super) fn is_by_host(&self) -> bool {
        self.placement.is_by_host()
    }

    fn occupy<'a>(&mut self, occupants: impl Iterator<Item = &'a Pod>) {
        let positions: HashMap<_, _> = self.placement.domains.iter().map(|domain| &domain.values).zip(0..).collect();
        for pod in occupants {
            let values = selected(&self.placement.levels, pod).unwrap_or_else(|| vec![pod.node_name()]);
            let Some(&domain): Option<&usize> = positions.get(&values) else { continue };
            self.free[domain] = self.free[domain].saturating_sub(1);
            if let Some(rank) = self.rank(&pod.metadata.labels, &pod.metadata.annotations) {
                self.ranks[rank] = if pod.metadata.is_deleting() { Rank::Leaving } else { Rank::Taken };
            }
        }
    }

    fn rank(&self, labels: &Labels, annotations: &Labels) -> Option<usize> {
        let mut index = number(labels, self.request.pod_index_label.as_ref()?)?;
        if let Some(label) = &self.request.sub_group_index_label {
            let size = self.ranks.len().checked_div(self.request.sub_group_count?.try_into().ok()?)?;
            index = number(labels, label)?.checked_mul(size)?.checked_add(index).filter(|_| index < size)?;
        }
        let offset = number(annotations, topology::INDEX_OFFSET).unwrap_or(self.offsets.0);
        index.checked_sub(offset)?.checked_sub(self.offsets.1).filter(|&rank| rank < self.ranks.len())
    }

    pub(super) fn pin(
        &mut self,
        pod: &mut Value,
        read: &PodTemplate,
        info: &PodSetInfo,
        hosts: Hosts,
    ) -> Result<(), StartError> {
        let PodTemplate { metadata, spec } = read;
        let may_stray = self.request.required.is_none() && self.request.slices().is_empty();
        if may_stray && has_further_constraints(spec, &self.template) {
            return leave_unpinned(pod);
        }
        let rank = self.rank(&metadata.labels, &metadata.annotations);
        let domain = match self.choose(rank, &spec.node_selector, info, hosts) {
            Err(StartError::NoPlace) if may_stray && self.selects_own_domain(spec, info) => {
                return leave_unpinned(pod);
            }
            chosen => chosen?,
        };
        let selector = json::object(pod, &["spec", "nodeSelector"]).map_err(InjectError::from)?;
        let pin = self.placement.levels.iter().zip(&self.placement.domains[domain].values);
        selector.extend(pin.map(|(level, value)| (level.clone(), value.as_str().into())));
        self.free[domain] -= 1;
        if let Some(rank) = rank {
            self.ranks[rank] = Rank::Taken;
        }
        Ok(())
    }

    /// The domain of the pod's rank, or else the first with a free place.
    fn choose(
        &mut self,
        rank: Option<usize>,
        selector: &Labels,
        info: &PodSetInfo,
        hosts: Hosts,
    ) -> Result<usize, StartError> {
        match rank.map(|rank| self.ranks[rank]) {
            Some(Rank::Leaving) => return Err(StartError::NoPlace),
            Some(Rank::Open(Some(domain))) if self.has_place(domain, selector) => {
                return if self.takes(domain, info, hosts) { Ok(domain) } else { Err(self.refusal(domain)) };
            }
            _ => {}
        }
        for domain in self.first_open..self.free.len() {
            let is_open = self.free[domain] > 0 && self.takes(domain, info, hosts);
            if is_open && self.has_place(domain, selector) {
                return Ok(domain);
            }
            if !is_open && self.free[domain] > 0 {
                self.unavailable = self.host(domain).map(str::to_owned);
            }
            if !is_open && domain == self.first_open {
                self.first_open += 1;
            }
        }
        Err(self.unavailable.clone().map_or(StartError::NoPlace, StartError::NodeUnavailable))
    }

    fn refusal(&self, domain: usize) -> StartError {
        StartError::NodeUnavailable(self.host(domain).unwrap_or_default().to_owned())
    }

    /// For a pod that has this node selector already.
    fn has_place(&self, domain: usize, selector: &Labels) -> bool {
        let mut pin = self.placement.levels.iter().zip(&self.placement.domains[domain].values);
        self.free[domain] > 0 && pin.all(|(level, value)| selector.get(level).is_none_or(|own| own == value))
    }

    fn selects_own_domain(&self, pod: &PodSpec, info: &PodSetInfo) -> bool {
        let is_shared = |level: &String| {
            self.template.node_selector.contains_key(level) || info.update.node_selector.contains_key(level)
        };
        self.placement.levels.iter().any(|level| pod.node_selector.contains_key(level) && !is_shared(level))
    }

    fn host(&self, domain: usize) -> Option<&str> {
        self.placement.domains[domain].values.last().filter(|_| self.placement.is_by_host()).map(String::as_str)
    }

    /// It is asked of the template, as the scheduler does, so that a pod waits only for a place that is being moved.
    fn takes(&mut self, domain: usize, info: &PodSetInfo, hosts: Hosts) -> bool {
        let look_up = |host: &str| {
            let mut pod = self.template.clone();
            pod.tolerations.extend(info.update.tolerations.iter().cloned());
            !self.unhealthy.iter().any(|name| name == host) && hosts(host).is_some_and(|node| node.takes(&pod))
        };
        let takes = self.takes[domain].unwrap_or_else(|| self.host(domain).is_none_or(look_up));
        *self.takes[domain].insert(takes)
    }
}

fn number(from: &Labels, key: &str) -> Option<usize> {
    from.get(key)?.parse().ok()
}

/// How many pods come before those of a group's larger pod set. Jobs and Kubeflow number each pod set on its own.
fn leaders(workload: &Workload, pod_set: &PodSet) -> usize {
    let Some(TopologyRequest { pod_set_group_name: Some(group), pod_index_label: Some(label), .. }) =
        &pod_set.topology_request
    else {
        return 0;
    };
    let is_leader =
        |other: &PodSet| other.count < pod_set.count && other.asked().pod_set_group_name.as_ref() == Some(group);
    let counts_on = ![names::JOB_INDEX, names::REPLICA_INDEX].contains(&label.as_str());
    usize::from(counts_on && workload.spec.pod_sets.iter().any(is_leader))
}

/// Whether a pod is tied to nodes by more than its template showed the scheduler, so that a pin could strand it.
fn has_further_constraints(pod: &PodSpec, template: &PodSpec) -> bool {
    let names_nodes = |spec: &PodSpec| {
        let by_host = |term: &NodeSelectorTerm| {
            !term.match_fields.is_empty() || term.match_expressions.iter().any(|it| it.key == label::HOSTNAME)
        };
        spec.required_node_terms().iter().filter(|term| by_host(term)).count()
    };
    let constraints = |spec: &PodSpec| {
        let affinity = &spec.affinity;
        [
            names_nodes(spec),
            affinity.pod_affinity.required.len() + affinity.pod_anti_affinity.required.len(),
            spec.topology_spread_constraints.len(),
            spec.has_host_ports().into(),
        ]
    };
    let has_own_claim = pod.claim_names().any(|claim| template.claim_names().all(|shared| shared != claim));
    has_own_claim || iter::zip(constraints(pod), constraints(template)).any(|(own, stated)| own > stated)
}

fn leave_unpinned(pod: &mut Value) -> Result<(), StartError> {
    Ok(json::set(pod, &["metadata", "annotations"], names::UNPINNED, "true").map_err(InjectError::from)?)
}
