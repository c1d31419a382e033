//! What is asked of the autoscaler for one Workload and check.

use std::sync::Arc;

use berth_api::{
    Key, Labels, Meta, kinds,
    kueue::{
        AdmissionCheckState, MergePolicy, PodSetAssignment, PodSetUpdate, ProvisioningSpec, ResourceFlavor, Workload,
        names::{annotation::PROVISIONING_PARAMETER, condition, label},
    },
};
use berth_workload::{InjectError, template};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::request::{RESERVED_AT, Request, Spec};

pub(crate) type Flavors<'a> = &'a dyn Fn(&str) -> Option<Arc<ResourceFlavor>>;

#[derive(Debug)]
pub(crate) struct Wanted<'a> {
    workload: &'a Workload,
    pub(crate) name: String,
    spec: Spec,
    pub(crate) groups: Vec<Group<'a>>,
}

/// Pod sets that share one template.
#[derive(Debug)]
pub(crate) struct Group<'a> {
    pub(crate) pod_sets: Vec<&'a str>,
    count: i32,
    template: Value,
}

/// Kueue gives the same names, so either takes up the other's requests.
pub(crate) fn request_name(workload: &Workload, check: &AdmissionCheckState) -> String {
    let attempt = check.retry_count.unwrap_or(0).saturating_add(1);
    shortened(format!("{}-{}-{attempt}", workload.metadata.name, check.name))
}

fn shortened(name: String) -> String {
    let Some((stem, _)) = name.split_at_checked(247).filter(|(_, rest)| !rest.is_empty()) else { return name };
    let digest = Sha1::digest(&name);
    format!("{}-{:05x}", stem.trim_end_matches('.'), u32::from_be_bytes([0, digest[0], digest[1], digest[2]]) >> 4)
}

impl<'a> Wanted<'a> {
    pub(crate) fn new(
        workload: &'a Workload,
        name: String,
        config: &ProvisioningSpec,
        flavors: Flavors,
    ) -> Result<Self, InjectError> {
        let mut groups: Vec<Group> = Vec::new();
        for assignment in workload.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments) {
            let (count, template) = (workload.charged(assignment).0, template_of(workload, assignment, flavors)?);
            if count == 0 || !is_managed(&template, &config.managed_resources) {
                continue;
            }
            let is_alike = |group: &&mut Group| are_alike(&group.template, &template, config.pod_set_merge_policy);
            match groups.iter_mut().find(is_alike) {
                Some(group) => {
                    group.pod_sets.push(&assignment.name);
                    group.count = group.count.saturating_add(count);
                }
                None => groups.push(Group { pod_sets: vec![&assignment.name], count, template }),
            }
        }
        let own = workload.metadata.annotations.iter();
        let own =
            own.filter_map(|(key, value)| Some((key.strip_prefix(PROVISIONING_PARAMETER)?.into(), value.clone())));
        let parameters: Labels = config.parameters.clone().into_iter().chain(own).collect();
        let spec = Spec { provisioning_class_name: config.provisioning_class_name.clone(), parameters };
        Ok(Self { workload, name, spec, groups })
    }

    /// One of an earlier reservation has the same name, and may be for other flavors. Kueue's do not say which it was.
    pub(crate) fn is_met_by(&self, request: &Request) -> bool {
        request.spec == self.spec && request.metadata.annotation(RESERVED_AT).is_none_or(|at| at == self.reserved_at())
    }

    fn reserved_at(&self) -> String {
        let reserved = self.workload.status.conditions.get(condition::QUOTA_RESERVED);
        reserved.map(|condition| condition.since().to_string()).unwrap_or_default()
    }

    fn metadata(&self) -> Value {
        let owner = self.workload.metadata.as_controller(&kinds::WORKLOAD);
        json!({"labels": {label::MANAGED: "true"}, "annotations": {RESERVED_AT: self.reserved_at()}, "ownerReferences": [owner]})
    }

    /// Whether a template was made for this request, by a try that got no further.
    pub(crate) fn has_made(&self, template: &Meta) -> bool {
        template.is_controlled_by(&self.workload.metadata)
            && template.annotation(RESERVED_AT) == Some(&self.reserved_at())
            && !template.is_deleting()
    }

    fn template_name(&self, group: &Group) -> String {
        shortened(format!("ppt-{}-{}", self.name, group.pod_sets[0]))
    }

    pub(crate) fn pod_templates(&self) -> Vec<(Key, Value)> {
        let object = |group: &Group| {
            let key = Key::new(&self.workload.metadata.namespace, &self.template_name(group));
            (key, json!({"metadata": self.metadata(), "template": group.template}))
        };
        self.groups.iter().map(object).collect()
    }

    pub(crate) fn request(&self) -> Value {
        let metadata = self.metadata();
        let pod_set = |it: &Group| json!({"podTemplateRef": {"name": self.template_name(it)}, "count": it.count});
        let (Spec { provisioning_class_name: class, parameters }, pod_sets) =
            (&self.spec, self.groups.iter().map(pod_set).collect::<Value>());
        json!({"metadata": metadata, "spec": {"provisioningClassName": class, "parameters": parameters, "podSets": pod_sets}})
    }
}

/// As its pods will be. The API server turns limits into requests for a pod, but not for a template.
fn template_of(workload: &Workload, assignment: &PodSetAssignment, flavors: Flavors) -> Result<Value, InjectError> {
    let pod_set = workload.spec.pod_sets.iter().find(|pod_set| pod_set.name == assignment.name);
    let mut pods = pod_set.map(|pod_set| pod_set.template.to_value()).unwrap_or_default();
    for name in assignment.flavors.values() {
        let flavor = flavors(name).ok_or_else(|| InjectError::FlavorNotFound(name.clone()))?;
        let (node_selector, tolerations) = (flavor.spec.node_labels.clone(), flavor.spec.tolerations.clone());
        template::add(&mut pods, &PodSetUpdate { node_selector, tolerations, ..PodSetUpdate::default() })?;
    }
    let image = pods["spec"]["containers"][0]["image"].clone();
    for list in CONTAINERS {
        for container in pods.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            // One that an operator will add is only charged for, and a template must be valid.
            if let Some(fields) = container.as_object_mut() {
                fields.entry("image").or_insert_with(|| image.clone());
            }
            let Some(mut requests) = container["resources"]["limits"].as_object().cloned() else { continue };
            requests.extend(container["resources"]["requests"].as_object().cloned().unwrap_or_default());
            container["resources"]["requests"] = requests.into();
        }
    }
    Ok(pods)
}

const CONTAINERS: [&str; 2] = ["/spec/initContainers", "/spec/containers"];

fn requests(template: &Value) -> [Vec<&Value>; 2] {
    CONTAINERS.map(|list| {
        let containers = template.pointer(list).and_then(Value::as_array).into_iter().flatten();
        containers.map(|container| &container["resources"]["requests"]).collect()
    })
}

fn is_managed(template: &Value, resources: &[String]) -> bool {
    let requests = requests(template).concat();
    resources.is_empty() || resources.iter().any(|resource| requests.iter().any(|it| it.get(resource).is_some()))
}

fn are_alike(one: &Value, other: &Value, policy: Option<MergePolicy>) -> bool {
    match policy {
        None => false,
        Some(MergePolicy::IdenticalPodTemplates) => one == other,
        Some(MergePolicy::IdenticalWorkloadSchedulingRequirements) => {
            let fields = ["resources", "nodeSelector", "tolerations", "affinity", "resourceClaims"];
            requests(one) == requests(other) && fields.iter().all(|field| one["spec"][field] == other["spec"][field])
        }
    }
}
