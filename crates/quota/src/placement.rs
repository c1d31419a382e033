//! Whether a pod may run on a flavor's nodes.

use berth_api::{
    Labels, Requirement,
    kueue::{FlavorReason, ResourceFlavorSpec},
    pod::{NodeSelectorTerm, PodSpec, Taint, Toleration},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    node_selector: Labels,
    terms: Vec<NodeSelectorTerm>,
    tolerations: Vec<Toleration>,
}

impl Placement {
    pub(crate) fn of(spec: &PodSpec) -> Self {
        let terms = spec.required_node_terms().to_vec();
        Self { node_selector: spec.node_selector.clone(), terms, tolerations: spec.tolerations.clone() }
    }

    pub(crate) fn mismatch(&self, name: &str, flavor: &ResourceFlavorSpec) -> Option<FlavorReason> {
        let repels = |taint: &&Taint| {
            let mut tolerations = self.tolerations.iter().chain(&flavor.tolerations);
            taint.effect != "PreferNoSchedule" && !tolerations.any(|toleration| toleration.tolerates(taint))
        };
        if flavor.topology_name.is_some() {
            Some(FlavorReason::Topology { flavor: name.to_owned() })
        } else if let Some(taint) = flavor.node_taints.iter().find(repels) {
            Some(FlavorReason::Taint { flavor: name.to_owned(), taint: taint.to_string() })
        } else {
            (!self.selects(&flavor.node_labels)).then(|| FlavorReason::Affinity { flavor: name.to_owned() })
        }
    }

    /// A flavor says nothing of the labels that it lacks, so those are taken to match.
    fn selects(&self, labels: &Labels) -> bool {
        let allows = |requirement: &Requirement| !labels.contains_key(&requirement.key) || requirement.matches(labels);
        self.node_selector.iter().all(|(key, wanted)| labels.get(key).is_none_or(|value| value == wanted))
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.match_expressions.iter().all(allows)))
    }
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
        let cases = [
            (json!({}), tainted("NoSchedule"), false),
            (json!({}), tainted("PreferNoSchedule"), true),
            (json!({}), self_tolerating, true),
            (json!({"tolerations": [{"key": "spot", "value": "yes"}]}), tainted("NoSchedule"), true),
            (json!({"tolerations": [{"key": "spot", "value": "no"}]}), tainted("NoSchedule"), false),
            (json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}), tainted("NoExecute"), false),
            (json!({"nodeSelector": {"zone": "a", "disk": "ssd"}}), in_zone_a.clone(), true),
            (json!({"nodeSelector": {"zone": "b"}}), in_zone_a.clone(), false),
            (affinity(&[("zone", "b")]), in_zone_a.clone(), false),
            (affinity(&[("zone", "b"), ("zone", "a")]), in_zone_a.clone(), true),
            (affinity(&[("zone", "b"), ("disk", "ssd")]), in_zone_a, true),
            (json!({}), json!({"topologyName": "racks"}), false),
        ];
        for (pod, flavor, want) in cases {
            let placement = Placement::of(&from_value(pod.clone()).unwrap());
            assert_eq!(
                placement.mismatch("f", &from_value(flavor.clone()).unwrap()).is_none(),
                want,
                "{pod} on {flavor}"
            );
        }
    }
}
