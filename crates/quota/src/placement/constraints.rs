//! Which flavors and nodes a pod may use, whatever room they have.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::{
    Labels, Requirement,
    devices::HAS_DEVICES,
    kueue::{FlavorReason, ResourceFlavorSpec},
    pod::{NodeSelectorTerm, PodSpec, PreferredTerm, Taint, Toleration},
};

use crate::PodDefaults;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Constraints {
    pub(super) node_selector: Labels,
    /// A node must match one term of each: the pod's affinity, and that of each of its volumes.
    required: Vec<Vec<NodeSelectorTerm>>,
    preferred: Vec<PreferredTerm>,
    node_name: String,
    /// For each request for devices, the nodes that have only others.
    unsuitable_nodes: Vec<Arc<BTreeSet<String>>>,
    pub(super) tolerations: Vec<Toleration>,
}

/// The value of a node's label, by its key.
pub(super) type Label<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

pub(super) fn repels<'a>(taint: &Taint, tolerations: impl IntoIterator<Item = &'a Toleration>) -> bool {
    taint.effect != "PreferNoSchedule" && !tolerations.into_iter().any(|toleration| toleration.tolerates(taint))
}

impl Constraints {
    pub(super) fn of(pod: &PodSpec, defaults: &PodDefaults) -> Self {
        let of_volumes = pod.claim_names().filter_map(|claim| defaults.volumes.get(claim)).map(Vec::as_slice);
        let required = [pod.required_node_terms()].into_iter().chain(of_volumes).filter(|terms| !terms.is_empty());
        Self {
            node_selector: pod.node_selector.clone().into_iter().chain(defaults.node_selector.clone()).collect(),
            required: required.map(<[_]>::to_vec).collect(),
            preferred: pod.affinity.node_affinity.preferred.clone(),
            node_name: pod.node_name.clone(),
            unsuitable_nodes: defaults.devices.unsuitable_nodes.clone(),
            tolerations: [pod.tolerations.clone(), pod.device_tolerations(), defaults.tolerations.clone()].concat(),
        }
    }

    /// A flavor says nothing of the labels that it lacks, so those are taken to match. Its taints are a rule of
    /// admission, so only the `stated` tolerations and its own count for them.
    pub(super) fn mismatch(&self, stated: usize, name: &str, flavor: &ResourceFlavorSpec) -> Option<FlavorReason> {
        let (labels, tolerations) = (&flavor.node_labels, self.tolerations[..stated].iter().chain(&flavor.tolerations));
        if let Some(taint) = flavor.node_taints.iter().find(|taint| repels(taint, tolerations.clone())) {
            return Some(FlavorReason::Taint { flavor: name.to_owned(), taint: taint.to_string() });
        }
        let allows = |requirement: &Requirement| !labels.contains_key(&requirement.key) || requirement.matches(labels);
        let selects = self.node_selector.iter().all(|(key, wanted)| labels.get(key).is_none_or(|has| has == wanted))
            && self.required.iter().all(|terms| terms.iter().any(|term| term.match_expressions.iter().all(allows)));
        (!selects).then(|| FlavorReason::Affinity { flavor: name.to_owned() })
    }

    pub(super) fn selects(&self, name: &str, label: Label) -> bool {
        (self.node_name.is_empty() || self.node_name == name)
            && self.unsuitable_nodes.iter().all(|nodes| label(HAS_DEVICES).is_some() && !nodes.contains(name))
            && self.node_selector.iter().all(|(key, value)| label(key) == Some(value))
            && self.required.iter().all(|terms| terms.iter().any(|term| matches(term, name, label)))
    }

    /// The sum of the weights of the preferred terms that a node matches.
    pub(super) fn preference(&self, name: &str, label: Label) -> i32 {
        let matching = self.preferred.iter().filter(|term| matches(&term.preference, name, label));
        matching.fold(0, |sum, term| term.weight.saturating_add(sum))
    }
}

/// An empty term matches no node.
fn matches(NodeSelectorTerm { match_expressions, match_fields }: &NodeSelectorTerm, name: &str, label: Label) -> bool {
    match_expressions.len() + match_fields.len() > 0
        && match_expressions.iter().all(|requirement| requirement.is_met_by(label(&requirement.key)))
        && match_fields.iter().all(|requirement| requirement.is_met_by(Some(name)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn taints_selectors_and_affinity_rule_flavors_out() {
        let tainted = |effect| json!({"nodeTaints": [{"key": "spot", "value": "yes", "effect": effect}]});
        let in_zone_a = json!({"nodeLabels": {"zone": "a"}});
        let affinity = |terms: &[(&str, &str)]| {
            let term = |(key, value)| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
            let terms: Vec<Value> = terms.iter().copied().map(term).collect();
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
        };
        let self_tolerating =
            json!({"nodeTaints": tainted("NoExecute")["nodeTaints"], "tolerations": [{"operator": "Exists"}]});
        let with_gpu = json!({"containers": [{"resources": {"limits": {"x.com/gpu": 1}}}]});
        let cases = [
            (json!({}), tainted("NoSchedule"), false),
            (json!({}), tainted("PreferNoSchedule"), true),
            (json!({}), self_tolerating, true),
            (json!({"tolerations": [{"key": "spot", "value": "yes"}]}), tainted("NoSchedule"), true),
            (json!({"tolerations": [{"key": "spot", "value": "no"}]}), tainted("NoSchedule"), false),
            (json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}), tainted("NoExecute"), false),
            (with_gpu, json!({"nodeTaints": [{"key": "x.com/gpu", "effect": "NoSchedule"}]}), false),
            (json!({"nodeSelector": {"zone": "a", "disk": "ssd"}}), in_zone_a.clone(), true),
            (json!({"nodeSelector": {"zone": "b"}}), in_zone_a.clone(), false),
            (affinity(&[("zone", "b")]), in_zone_a.clone(), false),
            (affinity(&[("zone", "b"), ("zone", "a")]), in_zone_a.clone(), true),
            (affinity(&[("zone", "b"), ("disk", "ssd")]), in_zone_a, true),
        ];
        for (pod, flavor, want) in cases {
            let spec: PodSpec = from_value(pod.clone()).unwrap();
            let constraints = Constraints::of(&spec, &PodDefaults::default());
            let mismatch = constraints.mismatch(spec.tolerations.len(), "f", &from_value(flavor.clone()).unwrap());
            assert_eq!(mismatch.is_none(), want, "{pod} on {flavor}");
        }
    }
}
