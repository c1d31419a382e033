//! What nodes' labels say of their resources, and the affinity that keeps pods away from the bad ones.

use std::collections::BTreeMap;

use berth_api::{
    DecodeError, Findings, Labels,
    json::{self, TypeError},
    pod::PodTemplate,
    syntax,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AffinityError {
    #[error(transparent)]
    ReadPod(#[from] DecodeError),
    #[error(transparent)]
    EditPod(#[from] TypeError),
}

/// In order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Effect {
    PreferNoSchedule,
    NoSchedule,
    NoExecute,
}

/// The `nodeHealth` section of the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HealthPolicy {
    pub monitor_nodes: bool,
    pub(crate) inject_anti_affinities: bool,
    prefer_no_schedule_weight: i32,
    #[serde(deserialize_with = "over_defaults")]
    resource_taints: ResourceTaints,
}

type ResourceTaints = BTreeMap<String, Vec<ResourceTaint>>;

/// Written like a taint, but matched against a node's labels.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceTaint {
    key: String,
    value: String,
    effect: Effect,
}

impl Default for HealthPolicy {
    fn default() -> Self {
        let values =
            [("WARN", Effect::PreferNoSchedule), ("TESTING", Effect::NoSchedule), ("EVICT", Effect::NoExecute)];
        let taint = |(value, effect): (&str, _)| ResourceTaint {
            key: "autopilot.ibm.com/gpuhealth".into(),
            value: value.into(),
            effect,
        };
        Self {
            monitor_nodes: true,
            inject_anti_affinities: true,
            prefer_no_schedule_weight: 50,
            resource_taints: [("nvidia.com/gpu".to_owned(), values.map(taint).into())].into(),
        }
    }
}

fn over_defaults<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ResourceTaints, D::Error> {
    let given = ResourceTaints::deserialize(deserializer)?;
    Ok(HealthPolicy::default().resource_taints.into_iter().chain(given).collect())
}

impl HealthPolicy {
    pub fn check(&self, field: &str, findings: &mut Findings) {
        if !(1..=100).contains(&self.prefer_no_schedule_weight) {
            findings.refuse(format_args!("{field}.preferNoScheduleWeight"), "must be from 1 to 100");
        }
        for (resource, taints) in &self.resource_taints {
            let field = format!("{field}.resourceTaints[{resource}]");
            findings.check(&field, syntax::qualified_name(resource));
            for ResourceTaint { key, value, .. } in taints {
                findings.check(&field, syntax::qualified_name(key).and(syntax::label_value(value)));
            }
        }
    }

    /// The worst effect that a node's labels have on each resource.
    pub fn effects(&self, labels: &Labels) -> BTreeMap<String, Effect> {
        let worst = |(resource, taints): (&String, &Vec<ResourceTaint>)| {
            let matching = taints.iter().filter(|taint| labels.get(&taint.key) == Some(&taint.value));
            matching.map(|taint| taint.effect).max().map(|effect| (resource.clone(), effect))
        };
        self.resource_taints.iter().filter_map(worst).collect()
    }

    /// Adds to a pod, or a pod template, the node affinity that keeps it off nodes where a resource that it asks for
    /// is bad. It names labels and not nodes, so it also holds for nodes that fall sick later.
    pub fn avoid_sick_nodes(&self, pod: &mut Value) -> Result<(), AffinityError> {
        if !self.inject_anti_affinities {
            return Ok(());
        }
        let PodTemplate { spec, .. } = berth_api::decode(&pod.to_string())?;
        let taints = self.resource_taints.iter().filter(|(resource, _)| spec.asks_for(resource));
        let (preferred, required): (Vec<_>, Vec<_>) =
            taints.flat_map(|(_, taints)| taints).partition(|taint| taint.effect == Effect::PreferNoSchedule);

        if !required.is_empty() {
            let terms = json::list(pod, &["spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"])?;
            if terms.is_empty() {
                terms.push(json!({}));
            }
            // Any one term admits a node, so each gets the rule.
            for term in terms {
                json::list(term, &["matchExpressions"])?.extend(not_in(&required));
            }
        }
        if !preferred.is_empty() {
            let preference = json!({"matchExpressions": not_in(&preferred)});
            json::list(pod, &["spec", "affinity", "nodeAffinity", PREFERRED])?
                .push(json!({"weight": self.prefer_no_schedule_weight, "preference": preference}));
        }
        Ok(())
    }
}

fn not_in(taints: &[&ResourceTaint]) -> Vec<Value> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for ResourceTaint { key, value, .. } in taints {
        let values = by_key.entry(key).or_default();
        if !values.contains(&value) {
            values.push(value);
        }
    }
    by_key.into_iter().map(|(key, values)| json!({"key": key, "operator": "NotIn", "values": values})).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "autopilot.ibm.com/gpuhealth";

    fn affinity(policy: Value, spec: Value) -> Value {
        let mut pod = Value::from_iter([("spec", spec)]);
        serde_json::from_value::<HealthPolicy>(policy).unwrap().avoid_sick_nodes(&mut pod).unwrap();
        pod["spec"]["affinity"]["nodeAffinity"].clone()
    }

    fn gpus(count: u32) -> Value {
        json!([{"resources": {"limits": {"nvidia.com/gpu": count}}}])
    }

    #[test]
    fn a_pod_that_asks_for_the_resource_is_kept_away_in_every_term() {
        let rule = |values: &[&str]| json!({"key": KEY, "operator": "NotIn", "values": values});
        let (bad, zone) = (rule(&["TESTING", "EVICT"]), json!({"key": "zone", "operator": "Exists"}));
        let want = json!({
            REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [bad]}]},
            PREFERRED: [{"weight": 50, "preference": {"matchExpressions": [rule(&["WARN"])]}}],
        });
        assert_eq!(affinity(json!({}), json!({"containers": gpus(1), "affinity": null})), want);
        assert_eq!(affinity(json!({}), json!({"initContainers": gpus(1)})), want);

        let own = json!({REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [zone]}, {"matchFields": [zone]}]}});
        let both = affinity(json!({}), json!({"containers": gpus(1), "affinity": {"nodeAffinity": own}}));
        let terms = json!([{"matchExpressions": [zone, bad]}, {"matchFields": [zone], "matchExpressions": [bad]}]);
        assert_eq!(both[REQUIRED]["nodeSelectorTerms"], terms);
    }

    #[test]
    fn other_pods_are_left_alone() {
        let cases = [
            (json!({}), 0),
            (json!({"injectAntiAffinities": false}), 1),
            (json!({"resourceTaints": {"nvidia.com/gpu": []}}), 1),
        ];
        for (policy, count) in cases {
            assert_eq!(affinity(policy.clone(), json!({"containers": gpus(count)})), Value::Null, "{policy}");
        }
    }

    #[test]
    fn configured_resources_join_the_default_and_the_worst_effect_counts() {
        let taint = |key, effect| json!({"key": key, "value": "EVICT", "effect": effect});
        let taints = json!({"resourceTaints": {"nic": [taint("link", "NoSchedule"), taint(KEY, "PreferNoSchedule")]}});
        let policy: HealthPolicy = serde_json::from_value(taints).unwrap();
        let labels = [KEY, "link"].map(|key| (key.to_owned(), "EVICT".to_owned())).into();
        let want = [("nic".to_owned(), Effect::NoSchedule), ("nvidia.com/gpu".to_owned(), Effect::NoExecute)];
        assert_eq!(policy.effects(&labels), want.into());
    }
}
