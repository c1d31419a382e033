//! Requests, limits, accelerators and shared memory.

use berth_api::{Quantity, ResourceList, json as edit};
use berth_flyte::{names::GPU, proto::gpu_accelerator::PartitionSizeValue};
use serde_json::{Value, json};

use super::{
    base::merge,
    builder::{PodBuilder, PodError, containers},
};

fn quantity(resource: &str, text: &str) -> Result<Quantity, PodError> {
    text.parse().map_err(|cause| PodError::Quantity(resource.to_owned(), cause))
}

impl PodBuilder<'_> {
    /// Each request or limit stands in for the other, and both stay under the execution's ceiling.
    pub(super) fn size(&self, container: &mut Value, is_primary: bool) -> Result<(), PodError> {
        let read = |field: &str, overrides: &berth_api::Labels| {
            let own = serde_json::from_value::<Option<ResourceList>>(container["resources"][field].clone());
            let mut list =
                own.map_err(|cause| PodError::Field(format!("resources.{field}"), cause))?.unwrap_or_default();
            for (resource, amount) in overrides.iter().filter(|_| is_primary) {
                list.insert(resource.clone(), quantity(resource, amount)?);
            }
            // flytekit writes this name inside a pod's spec.
            let gpus = list.remove("gpu");
            list.extend(gpus.map(|count| (GPU.to_owned(), count)));
            Ok::<_, PodError>(list)
        };
        let overrides = &self.task.node.resources;
        let (mut requests, mut limits) = (read("requests", &overrides.requests)?, read("limits", &overrides.limits)?);
        let defaults = &self.observed.config.pods.default_resources;
        let names = ["cpu", "memory", "ephemeral-storage"].into_iter().map(str::to_owned);
        for resource in names
            .chain([&requests, &limits, defaults].into_iter().flat_map(ResourceList::keys).cloned())
            .collect::<Vec<_>>()
        {
            let [default, ceiling] = self.settings.execution_config.task_resources.of(&resource);
            let [default, ceiling] =
                [default, ceiling].map(|text| text.map(|text| quantity(&resource, text)).transpose());
            let default = default?.or_else(|| defaults.get(&resource).cloned()).filter(|_| is_primary);
            let Some(request) = requests.get(&resource).or(limits.get(&resource)).cloned().or(default) else {
                continue;
            };
            let least = |a: Quantity, b: Quantity| std::cmp::min_by_key(a, b, Quantity::nanos);
            // A request that a node has raised takes the task's limit with it.
            let limit = limits.get(&resource).filter(|limit| limit.nanos() >= request.nanos()).unwrap_or(&request);
            let limit = ceiling?.into_iter().fold(limit.clone(), least);
            requests.insert(resource.clone(), least(request, limit.clone()));
            limits.insert(resource, limit);
        }
        let resources = edit::object(container, &["resources"])?;
        resources.extend([("requests".into(), json!(requests)), ("limits".into(), json!(limits))]);
        Ok(())
    }

    pub(super) fn add_extended_resources(&self, pod: &mut Value, primary: &str) -> Result<(), PodError> {
        let all = || self.task.node.extended_resources.iter().chain(&self.task.template.extended_resources);
        if let Some(gpu) = all().find_map(|resources| resources.gpu_accelerator.as_ref()) {
            let config = &self.observed.config.pods;
            let mut wanted = vec![(&config.accelerator_label, &gpu.device)];
            match &gpu.partition_size_value {
                Some(PartitionSizeValue::PartitionSize(size)) => wanted.push((&config.partition_size_label, size)),
                Some(PartitionSizeValue::Unpartitioned(true)) => require_absence(pod, &config.partition_size_label)?,
                _ => {}
            }
            for (key, value) in wanted.into_iter().filter(|(_, value)| !value.is_empty()) {
                let toleration = json!({"key": key, "value": value, "operator": "Equal", "effect": "NoSchedule"});
                merge(&mut pod["spec"], &json!({"nodeSelector": {key: value}, "tolerations": [toleration]}));
            }
        }
        if let Some(memory) = all().find_map(|resources| resources.shared_memory.as_ref()) {
            let limit = Some(&memory.size_limit).filter(|limit| !limit.is_empty());
            let volume = json!({"name": memory.mount_name, "emptyDir": {"medium": "Memory", "sizeLimit": limit}});
            edit::list(pod, &["spec", "volumes"])?.push(volume);
            for container in containers(pod, "containers")?.filter(|container| container["name"] == primary) {
                let mount = json!({"name": memory.mount_name, "mountPath": memory.mount_path});
                edit::list(container, &["volumeMounts"])?.push(mount);
            }
        }
        Ok(())
    }
}

fn require_absence(pod: &mut Value, label: &str) -> Result<(), PodError> {
    let path =
        ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
    let terms = edit::list(pod, &path)?;
    terms.resize(terms.len().max(1), json!({}));
    for term in terms {
        edit::list(term, &["matchExpressions"])?.push(json!({"key": label, "operator": "DoesNotExist"}));
    }
    Ok(())
}
