//! All that decides where the pods of one pod set can go.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Amount, Labels,
    kueue::{FlavorReason, PodSet, TopologyRequest, names::label},
    pod::{PodAffinityTerm, PodSpec, PodTemplate, Toleration},
};

use super::{constraints::Constraints, flavors::Flavor};
use crate::{PlacementPolicy, PodDefaults};

/// By resource, with no zeros, and with one of `pods`.
pub(super) type Requests = Vec<(String, i64)>;

/// More than any node has, and small enough that no sum over a cluster overflows in practice. Sums saturate anyway.
pub(super) fn clamp(amount: Amount) -> i64 {
    i64::try_from(amount.clamp(0, 1 << 56)).unwrap_or(0)
}

pub(super) fn requests(mut amounts: BTreeMap<String, Amount>) -> Requests {
    amounts.insert("pods".to_owned(), 1);
    amounts.into_iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (name, clamp(amount))).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodShape {
    /// That of its pod set.
    pub(crate) name: String,
    pub(super) requests: Requests,
    /// How many one pod requests, of any kind.
    pub(crate) accelerators: i64,
    pub(super) constraints: Arc<Constraints>,
    /// How many of the tolerations its template states.
    stated_tolerations: usize,
    pub(super) topology: TopologyNeed,
    /// Whether nothing else bears on where kube-scheduler would let it go.
    is_modelled: bool,
    pub(super) is_one_per_node: bool,
}

/// Levels are given by their labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct TopologyNeed {
    pub(super) level: Option<String>,
    pub(super) is_required: bool,
    /// Widest first, each with the number of pods that share a domain there.
    pub(super) slices: Vec<(String, i64)>,
    pub(super) group: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TopologyError {
    #[error("Its topology request needs a slice size of at least 1")]
    SliceSize,
    #[error("Each slice size of its topology request must divide the one before")]
    SliceLayers,
}

impl TopologyNeed {
    fn of(request: &TopologyRequest) -> Result<Self, TopologyError> {
        let single = request.pod_set_slice_required_topology.clone().map(|at| (at, request.pod_set_slice_size));
        let layers = request.podset_slice_required_topology_constraints.iter().flatten();
        let layers: Vec<_> = layers.map(|layer| (layer.topology.clone(), Some(layer.size))).collect();
        let slices = if layers.is_empty() { Vec::from_iter(single) } else { layers };
        let sized = |(level, size): (_, Option<i32>)| Some((level, i64::from(size.filter(|&size| size > 0)?)));
        let slices: Vec<_> = slices.into_iter().map(sized).collect::<Option<_>>().ok_or(TopologyError::SliceSize)?;
        if slices.windows(2).any(|pair| pair[0].1 % pair[1].1 != 0) {
            return Err(TopologyError::SliceLayers);
        }
        Ok(Self {
            level: request.required.clone().or(request.preferred.clone()),
            is_required: request.required.is_some(),
            slices,
            group: request.pod_set_group_name.clone(),
        })
    }

    /// Whether only a flavor with a Topology will do.
    pub(super) fn is_strict(&self) -> bool {
        self.is_required || !self.slices.is_empty()
    }

    /// Whether each level that it names is there, and none is wider than the one before.
    fn is_met_by(&self, levels: &[String]) -> bool {
        let named = self.level.iter().chain(self.slices.iter().map(|(level, _)| level));
        let positions: Option<Vec<_>> = named.map(|named| levels.iter().position(|level| level == named)).collect();
        positions.is_some_and(|positions| positions.is_sorted())
    }
}

impl PodShape {
    pub(crate) fn new(
        pod_set: &PodSet,
        PodTemplate { metadata, spec }: &PodTemplate,
        amounts: BTreeMap<String, Amount>,
        defaults: &PodDefaults,
        policy: &PlacementPolicy,
    ) -> Result<Self, TopologyError> {
        let requests = requests(amounts);
        let accelerators = requests.iter().filter(|(name, _)| policy.is_accelerator(name));
        let mut anti_affinity = spec.affinity.pod_anti_affinity.required.iter();
        Ok(Self {
            name: pod_set.name.clone(),
            accelerators: accelerators.fold(0, |sum, (_, amount)| amount.saturating_add(sum)),
            requests,
            constraints: Arc::new(Constraints::of(spec, defaults)),
            stated_tolerations: spec.tolerations.len(),
            topology: pod_set.topology_request.as_ref().map(TopologyNeed::of).transpose()?.unwrap_or_default(),
            is_modelled: is_modelled(spec, defaults),
            is_one_per_node: spec.has_host_ports() || anti_affinity.any(|term| avoids_itself(term, &metadata.labels)),
        })
    }

    pub(crate) fn mismatch(&self, name: &str, flavor: &Flavor) -> Option<FlavorReason> {
        match flavor.levels.as_deref().map_or(!self.topology.is_strict(), |levels| self.topology.is_met_by(levels)) {
            true => self.constraints.mismatch(self.stated_tolerations, name, &flavor.spec),
            false => Some(FlavorReason::Topology { flavor: name.to_owned() }),
        }
    }

    /// A pod that is pinned against a constraint that is not modelled may never start. That risk is taken only for one
    /// that requires a topology.
    pub(crate) fn is_pinned(&self, has_topology: bool) -> bool {
        self.topology.is_strict() || (self.is_modelled && (has_topology || self.accelerators > 0))
    }

    /// Whether the two must share a domain.
    pub(crate) fn is_partner_of(&self, other: &Self) -> bool {
        self.topology.group.is_some() && self.topology.group == other.topology.group
    }

    /// With what is added to its pods as they start.
    pub(crate) fn with(&self, node_selector: &Labels, tolerations: &[Toleration]) -> Self {
        let mut constraints = Constraints::clone(&self.constraints);
        constraints.node_selector.extend(node_selector.clone());
        constraints.tolerations.extend_from_slice(tolerations);
        Self { constraints: Arc::new(constraints), ..self.clone() }
    }
}

fn is_modelled(spec: &PodSpec, defaults: &PodDefaults) -> bool {
    let affinities = [&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity];
    affinities.iter().all(|affinity| affinity.required.is_empty() && affinity.preferred.is_empty())
        && spec.topology_spread_constraints.is_empty()
        && !spec.has_host_ports()
        && !defaults.devices.is_inexact
        && ["", "default-scheduler"].contains(&spec.scheduler_name.as_str())
        && spec.volumes.iter().all(|volume| volume.ephemeral.is_none())
        && spec.claim_names().all(|claim| defaults.volumes.contains_key(claim))
}

fn avoids_itself(term: &PodAffinityTerm, labels: &Labels) -> bool {
    term.topology_key == label::HOSTNAME
        && term.label_selector.as_ref().is_some_and(|selector| {
            selector.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
                && selector.match_expressions.iter().all(|requirement| requirement.matches(labels))
        })
}
