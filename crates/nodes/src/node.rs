//! What one Node says of its health.

use std::collections::BTreeMap;

use berth_api::{Amount, Labels, Meta, ResourceList, pod::Taint};
use berth_quota::{NodeInfo, Sickness};
use berth_runtime::watched;
use serde::{Deserialize, Serialize};

use crate::{Effect, HealthPolicy};

/// What is wrong with one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SickNode {
    pub labels: Labels,
    /// The worst effect that the labels have on each resource.
    pub effects: BTreeMap<String, Effect>,
    pub outage: Option<Outage>,
    /// The resources that no new pod can have there.
    pub unusable: BTreeMap<String, Loss>,
}

/// Why a whole node takes no new pods. Those that it has are left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Cordoned,
    NotReady,
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub amount: Amount,
    /// Less than `amount` if the node has stopped reporting devices that it had.
    pub reported: Amount,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    capacity: ResourceList,
    allocatable: ResourceList,
    conditions: Vec<Condition>,
}

#[derive(Serialize, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

watched!(
    Node,
    fn trim(&mut self, (): ()) -> bool {
        self.metadata.annotations.clear();
        self.status.conditions.retain(|condition| condition.r#type == "Ready");
        true
    }
);

/// The most of each extended resource that a node has offered. A broken device drops out of the node's status, and
/// is no less of a loss for that.
#[derive(Default)]
pub struct Devices {
    uid: String,
    most: BTreeMap<String, Amount>,
}

impl Devices {
    pub fn count(&mut self, node: &Node) {
        if self.uid != node.metadata.uid {
            *self = Self { uid: node.metadata.uid.clone(), most: BTreeMap::new() };
        }
        for (resource, amount) in node.offer().into_iter().filter(|(resource, _)| resource.contains('/')) {
            let most = self.most.entry(resource.to_owned()).or_default();
            *most = amount.max(*most);
        }
    }
}

impl Node {
    /// What the scheduler needs of it.
    pub fn info(&self, policy: &HealthPolicy) -> NodeInfo {
        let sickness = |effect| match effect {
            Effect::PreferNoSchedule => Sickness::PreferNoSchedule,
            Effect::NoExecute if policy.monitor_nodes => Sickness::NoExecute,
            Effect::NoSchedule | Effect::NoExecute => Sickness::NoSchedule,
        };
        // Even unmonitored, a sick node refuses the pods that are given the affinity, which their Workloads do not show.
        let is_heeded = policy.monitor_nodes || policy.inject_anti_affinities;
        let effects = policy.effects(&self.metadata.labels).into_iter().filter(|_| is_heeded);
        NodeInfo {
            labels: self.metadata.labels.clone(),
            taints: self.spec.taints.clone(),
            allocatable: self.status.allocatable.clone(),
            is_schedulable: self.has_readiness("True") && !self.spec.unschedulable && !self.metadata.is_deleting(),
            sick: effects.map(|(resource, effect)| (resource, sickness(effect))).collect(),
        }
    }

    fn has_readiness(&self, status: &str) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == status)
    }

    /// What is wrong with it, for a reader that has not seen it before.
    pub fn sickness(&self, policy: &HealthPolicy) -> Option<SickNode> {
        self.assess(policy, &Devices::default())
    }

    /// Nothing if the node is well.
    pub fn assess(&self, policy: &HealthPolicy, devices: &Devices) -> Option<SickNode> {
        let (effects, outage) = (policy.effects(&self.metadata.labels), self.outage());
        if effects.is_empty() && outage.is_none() {
            return None;
        }
        let is_unusable = |resource: &str| {
            resource != "pods" && (outage.is_some() || effects.get(resource) >= Some(&Effect::NoSchedule))
        };
        let offer = self.offer();
        let reported = |resource: &str| offer.get(resource).copied().unwrap_or(0);
        // A flagged resource is listed even at zero: whoever reads the table may remember more of it.
        let resources = offer.keys().copied().chain(devices.most.keys().chain(effects.keys()).map(String::as_str));
        let unusable = resources.filter(|resource| is_unusable(resource)).map(|resource| {
            let amount = devices.most.get(resource).copied().unwrap_or_else(|| reported(resource));
            (resource.to_owned(), Loss { amount, reported: reported(resource) })
        });
        Some(SickNode { unusable: unusable.collect(), labels: self.metadata.labels.clone(), effects, outage })
    }

    /// What pods could have here if all were well: the allocatable amount, or the capacity where none is left.
    pub fn offer(&self) -> BTreeMap<&str, Amount> {
        let Status { capacity, allocatable, .. } = &self.status;
        let allocatable = allocatable.iter().filter(|(_, quantity)| quantity.nanos() > 0);
        let amounts = capacity.iter().chain(allocatable);
        amounts.map(|(resource, quantity)| (resource.as_str(), quantity.amount(resource).max(0))).collect()
    }

    /// The taints follow the condition a little later, so both are read.
    fn outage(&self) -> Option<Outage> {
        let is =
            |status, taint| self.has_readiness(status) || self.spec.taints.iter().any(|present| present.key == taint);
        if is("Unknown", "node.kubernetes.io/unreachable") {
            Some(Outage::Unreachable)
        } else if is("False", "node.kubernetes.io/not-ready") {
            Some(Outage::NotReady)
        } else {
            self.spec.unschedulable.then_some(Outage::Cordoned)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const GPU: &str = "nvidia.com/gpu";

    fn node(label: &str, spec: &Value, ready: &str, gpus: u32) -> Node {
        let node = json!({
            "metadata": {"uid": "1", "labels": {"autopilot.ibm.com/gpuhealth": label}},
            "spec": spec,
            "status": {
                "capacity": {"cpu": "8", "pods": "110", GPU: gpus},
                "allocatable": {"cpu": "7", "pods": "110", GPU: gpus},
                "conditions": [{"type": "Ready", "status": ready}],
            },
        });
        serde_json::from_value(node).unwrap()
    }

    fn assess(node: &Node, devices: &mut Devices) -> Option<SickNode> {
        devices.count(node);
        node.assess(&HealthPolicy::default(), devices)
    }

    #[test]
    fn labels_take_one_resource_and_an_outage_takes_all_that_is_allocatable() {
        let tainted = |key| json!({"taints": [{"key": format!("node.kubernetes.io/{key}"), "effect": "NoExecute"}]});
        let (gpus, all) = (vec![4], vec![7000, 4]);
        let cases = [
            ("PASS", json!({}), "True", None),
            ("PASS", tainted("memory-pressure"), "True", None),
            ("WARN", json!({}), "True", Some((None, vec![]))),
            ("TESTING", json!({}), "True", Some((None, gpus.clone()))),
            ("EVICT", json!({}), "True", Some((None, gpus))),
            ("EVICT", json!({"unschedulable": true}), "True", Some((Some(Outage::Cordoned), all.clone()))),
            ("PASS", tainted("not-ready"), "True", Some((Some(Outage::NotReady), all.clone()))),
            ("PASS", json!({}), "False", Some((Some(Outage::NotReady), all.clone()))),
            ("PASS", tainted("unreachable"), "True", Some((Some(Outage::Unreachable), all))),
        ];
        for (label, spec, ready, want) in cases {
            let sick = assess(&node(label, &spec, ready, 4), &mut Devices::default());
            let seen = sick.map(|sick| (sick.outage, sick.unusable.values().map(|loss| loss.amount).collect()));
            assert_eq!(seen, want, "{label} {spec} {ready}");
        }
    }

    #[test]
    fn the_scheduler_is_told_what_keeps_new_pods_away() {
        let unmonitored = json!({"monitorNodes": false});
        let unheeded = json!({"monitorNodes": false, "injectAntiAffinities": false});
        let cases = [
            ("PASS", json!({}), "True", json!({}), (true, None)),
            ("PASS", json!({}), "Unknown", json!({}), (false, None)),
            ("WARN", json!({"unschedulable": true}), "True", json!({}), (false, Some(Sickness::PreferNoSchedule))),
            ("EVICT", json!({}), "True", json!({}), (true, Some(Sickness::NoExecute))),
            ("EVICT", json!({}), "True", unmonitored, (true, Some(Sickness::NoSchedule))),
            ("EVICT", json!({}), "True", unheeded, (true, None)),
        ];
        for (label, spec, ready, policy, want) in cases {
            let mut info = node(label, &spec, ready, 4).info(&HealthPolicy::deserialize(&policy).unwrap());
            assert_eq!((info.is_schedulable, info.sick.remove(GPU)), want, "{label} {spec} {ready} {policy}");
            assert_eq!(info.allocatable["cpu"].amount("cpu"), 7000);
        }
    }

    #[test]
    fn devices_that_vanish_are_still_lost_until_the_node_is_replaced() {
        let mut devices = Devices::default();
        assert_eq!(assess(&node("PASS", &json!({}), "True", 4), &mut devices), None);
        let mut broken = node("EVICT", &json!({}), "True", 0);
        assert_eq!(assess(&broken, &mut devices).unwrap().unusable[GPU], Loss { amount: 4, reported: 0 });
        broken.metadata.uid = "2".into();
        assert_eq!(assess(&broken, &mut devices).unwrap().unusable[GPU], Loss { amount: 0, reported: 0 });
    }
}
