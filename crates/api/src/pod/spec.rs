//! What a pod or its template asks for, and where it may run.

use serde::Deserialize;

use super::scheduling::{Affinity, NodeSelectorTerm, Toleration};
use crate::{Amount, Labels, ResourceList, Unread, object::null_as_default};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    #[serde(deserialize_with = "null_as_default")]
    pub metadata: TemplateMeta,
    pub spec: PodSpec,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct TemplateMeta {
    pub labels: Labels,
    pub annotations: Labels,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Option<Resources>,
    pub overhead: ResourceList,
    pub runtime_class_name: String,
    pub priority_class_name: String,
    pub resource_claims: Vec<PodResourceClaim>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub node_name: String,
    pub scheduling_gates: Vec<SchedulingGate>,
    pub scheduler_name: String,
    pub topology_spread_constraints: Vec<Unread>,
    pub host_network: bool,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: String,
    resource_claim_template_name: Option<String>,
}

impl PodResourceClaim {
    /// Nothing if it names a ResourceClaim that exists already.
    pub fn template(&self) -> Option<&str> {
        self.resource_claim_template_name.as_deref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    persistent_volume_claim: Option<ClaimReference>,
    /// Its claim is made with the pod.
    pub ephemeral: Option<Unread>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    claim_name: String,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    host_port: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub(super) name: String,
}

impl PodSpec {
    pub fn has_gate(&self, name: &str) -> bool {
        self.scheduling_gates.iter().any(|gate| gate.name == name)
    }

    /// Whether it could have been made from the template.
    pub fn has_containers_of(&self, template: &Self) -> bool {
        template.containers.iter().all(|container| container.same_name_in(&self.containers).is_some())
    }

    /// Whether it asks for more of something that the template states. Pods gain sidecars and LimitRange defaults,
    /// and those do not count.
    pub fn raises_requests_of(&self, template: &Self) -> bool {
        let raises = |now: &[Container], stated: &[Container]| {
            stated
                .iter()
                .any(|stated| stated.same_name_in(now).is_some_and(|now| now.resources.raises(&stated.resources)))
        };
        raises(&self.containers, &template.containers)
            || raises(&self.init_containers, &template.init_containers)
            || self.resources.as_ref().zip(template.resources.as_ref()).is_some_and(|(now, stated)| now.raises(stated))
    }

    /// Whether the pod, or any of its containers, has a request or a limit for the resource that is not zero.
    pub fn asks_for(&self, resource: &str) -> bool {
        let all = self.containers.iter().chain(&self.init_containers).map(|container| &container.resources);
        let lists = all.chain(&self.resources).flat_map(|resources| [&resources.requests, &resources.limits]);
        lists.filter_map(|list| list.get(resource)).any(|quantity| quantity.nanos() != 0)
    }

    /// The terms of the required node affinity, of which one must match.
    pub fn required_node_terms(&self) -> &[NodeSelectorTerm] {
        &self.affinity.node_affinity.required.node_selector_terms
    }

    /// The PersistentVolumeClaims that it mounts.
    pub fn claim_names(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
    }

    /// For the taint of each extended resource that it asks for. Most clusters add these to a pod as it is created, and
    /// Berth does on the rest.
    pub fn device_tolerations(&self) -> Vec<Toleration> {
        let resources = self.containers.iter().chain(&self.init_containers).flat_map(|it| it.resources.names());
        let tolerate = |key: &String| Toleration {
            key: key.clone(),
            operator: "Exists".into(),
            effect: "NoSchedule".into(),
            ..Toleration::default()
        };
        resources.filter(|name| name.contains('/') && self.asks_for(name)).map(tolerate).collect()
    }

    /// On the host's network, every port of a container is one.
    pub fn has_host_ports(&self) -> bool {
        let mut ports = self.containers.iter().chain(&self.init_containers).flat_map(|container| &container.ports);
        ports.any(|port| self.host_network || port.host_port != 0)
    }
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: Resources,
    pub restart_policy: String,
    pub ports: Vec<Port>,
}

impl Container {
    /// Whether an init container keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    pub fn same_name_in<'a>(&self, containers: &'a [Self]) -> Option<&'a Self> {
        containers.iter().find(|container| container.name == self.name)
    }
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

impl Resources {
    /// In thousandths. A limit stands in for a missing request.
    pub fn request(&self, resource: &str) -> Option<Amount> {
        Some(self.requests.get(resource).or(self.limits.get(resource))?.millis())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.requests.keys().chain(self.limits.keys())
    }

    fn raises(&self, stated: &Self) -> bool {
        stated.names().any(|resource| self.request(resource) > stated.request(resource))
    }
}
