//! Builds the object that an operator runs a distributed task from.

use berth_api::{json as edit, kueue::names::annotation};
use berth_flyte::{graph::Node, names::NODE_ANNOTATION, proto::struct_to_json, status::NodeStatus};
use serde_json::{Value, json};

use super::{
    output::{Lookup, NewJob},
    planner::Planner,
    plugin::{Plugin, PluginError, Request, Role, plugins_for},
    pod::PodBuilder,
    scope::Task,
    step::Stop,
};
use crate::metadata::{CACHE_KEY, JOB, QUEUE_LABELS, WORKFLOW_UID};

/// A role's own image and resources go before those of `with_overrides`.
fn node_for(node: &Node, role: &Role) -> Node {
    let mut node = node.clone();
    if role.primary["image"].is_string() {
        node.container_image.clear();
    }
    for (field, amounts) in [("requests", &mut node.resources.requests), ("limits", &mut node.resources.limits)] {
        amounts.retain(|resource, _| role.primary["resources"][field][resource].is_null());
    }
    if role.avoids_interruption {
        node.interruptible = Some(false);
    }
    node
}

impl Planner<'_> {
    /// An administrator can have a type run as a plain pod instead.
    pub(super) fn is_distributed(&self, task: &Task) -> bool {
        let r#type = &task.template.r#type;
        plugins_for(r#type).next().is_some()
            && !self.observed.config.pods.task_types.iter().flatten().any(|listed| listed == r#type)
    }

    /// The plugin of the operator that the cluster has for the task. Once it is known, that kind is watched.
    pub(super) fn plugin(&mut self, task: &Task) -> Result<&'static Plugin, Stop> {
        let r#type = &task.template.r#type;
        let Some(found) = self.observed.fetched.plugins.get(r#type) else {
            self.plan.lookups.insert(Lookup::Plugin(r#type.clone()));
            return Err(Stop::NeedsData);
        };
        found.clone().map_err(|cause| Stop::user("OperatorMissing", format!("task {}: {cause}", task.template.name())))
    }

    /// `pod` is the one that the task would have by itself.
    pub(super) fn new_job(&mut self, task: &Task, pod: &Value, status: &NodeStatus) -> Result<NewJob, Stop> {
        let (plugin, base, inputs) = (self.plugin(task)?, self.pod_template(task)?, self.literals(&task.ctx.inputs)?);
        let (observed, settings) = (self.observed, self.settings);
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        let template = |role: &Role| {
            let task = &Task { node: &node_for(task.node, role), ..*task };
            let builder = PodBuilder { observed, settings, task, status, name, inputs: &inputs, role: Some(role) };
            let mut template =
                role.template(builder.build(base.as_ref()).map_err(|it| PluginError::Pod(it.into()))?)?;
            // The gang is queued as one.
            edit::object(&mut template, &["metadata", "labels"])?.retain(|key, _| !QUEUE_LABELS.contains(&&**key));
            let annotations = edit::object(&mut template, &["metadata", "annotations"])?;
            annotations.extend([(JOB.into(), json!(name)), (WORKFLOW_UID.into(), json!(observed.meta.uid))]);
            annotations
                .extend(pod["metadata"]["annotations"].get(CACHE_KEY).map(|key| (CACHE_KEY.into(), key.clone())));
            Ok(template)
        };
        let custom = task.template.custom.as_ref().map_or_else(|| json!({}), struct_to_json);
        let gang = (plugin.build)(&Request { custom, pod: &template });
        let gang = gang.map_err(|cause| Stop::user("BadTaskSpecification", cause))?;

        let of_pod = &pod["metadata"];
        let kept = [NODE_ANNOTATION, annotation::SUBMITTER];
        let annotations: Value =
            kept.into_iter().filter_map(|key| Some((key, of_pod["annotations"].get(key)?.clone()))).collect();
        let metadata = json!({
            "namespace": of_pod["namespace"],
            "labels": of_pod["labels"],
            "annotations": annotations,
            "ownerReferences": of_pod["ownerReferences"],
        });
        Ok(NewJob { plugin, metadata, gang })
    }
}
