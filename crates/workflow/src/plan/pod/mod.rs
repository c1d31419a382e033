//! The pod of one run of a task.

mod arguments;
mod base;
mod builder;
mod copier;
mod resources;
mod role;
mod secrets;
mod store;

use berth_api::{
    Labels, Meta, json as edit, kinds,
    kueue::names::{annotation, label, topology},
    pod::names::WORKFLOW,
};
use berth_flyte::{
    execution::Signals,
    names::{self, NODE_ANNOTATION, POD_FINALIZER, PRIMARY_CONTAINER, sanitize},
    proto::K8sObjectMetadata,
};
use serde_json::{Value, json};

use self::builder::{MAX_BYTES, MAX_CONTAINERS, containers};
use crate::metadata::{CACHE_KEY, EXIT_CODE, GRACE_SECONDS, QUEUE_LABELS, RAW_CONTAINER, STOP_REQUESTED};

pub(super) use self::{
    builder::{PodBuilder, PodError},
    store::mounted_folders,
};

fn add_env(container: &mut Value, name: &str, value: &str) -> Result<(), PodError> {
    let env = edit::list(container, &["env"])?;
    env.retain(|variable| variable["name"] != name);
    env.push(json!({"name": name, "value": value}));
    Ok(())
}

impl PodBuilder<'_> {
    /// `template` is the `template` of a PodTemplate object.
    pub(super) fn build(&self, template: Option<&Value>) -> Result<Value, PodError> {
        let (mut pod, primary) = base::of(self.task, self.name, template)?;
        self.role.map_or(Ok(()), |role| role::apply(&mut pod, &primary, role))?;
        let (mut room, mut count) = (MAX_BYTES, 0);
        for list in ["initContainers", "containers"] {
            for container in containers(&mut pod, list)? {
                count += 1;
                if count > MAX_CONTAINERS {
                    return Err(PodError::TooManyContainers);
                }
                let is_primary = list == "containers" && container["name"] == primary;
                if is_primary && !self.task.node.container_image.is_empty() {
                    container["image"] = json!(self.task.node.container_image);
                }
                edit::object(container, &[])?
                    .entry("terminationMessagePolicy")
                    .or_insert("FallbackToLogsOnError".into());
                self.fill_arguments(container)?;
                self.add_environment(container)?;
                self.size(container, is_primary)?;
                room = room.checked_sub(container.to_string().len()).ok_or(PodError::TooLarge)?;
            }
        }
        self.add_extended_resources(&mut pod, &primary)?;
        self.add_secrets(&mut pod)?;
        self.add_copier(&mut pod, &primary)?;
        self.mount_store(&mut pod)?;
        self.set_scheduling(&mut pod)?;
        pod["metadata"] = json!(self.metadata(&pod["metadata"], primary)?);
        if let Some(seconds) = pod["spec"]["terminationGracePeriodSeconds"].as_u64() {
            pod["metadata"]["annotations"][GRACE_SECONDS] = seconds.to_string().into();
        }
        self.observed.health.avoid_sick_nodes(&mut pod)?;
        Ok(pod)
    }

    /// The last attempts after system failures go to nodes that are not taken away.
    fn is_interruptible(&self) -> bool {
        let (config, settings) = (self.observed.config, self.settings);
        let asked = self.task.node.interruptible.or(self.task.ctx.settings.interruptible);
        let threshold = match i64::from(config.interruptible_failure_threshold) {
            from_end @ ..0 => i64::from(config.max_node_retries_system_failures) + 1 + from_end,
            count => count,
        };
        asked.unwrap_or(settings.node_defaults.interruptible) && i64::from(self.status.system_failures) < threshold
    }

    fn add_environment(&self, container: &mut Value) -> Result<(), PodError> {
        for (name, value) in &self.observed.config.pods.default_env {
            if edit::list(container, &["env"])?.iter().all(|variable| variable["name"] != *name) {
                add_env(container, name, value)?;
            }
        }
        let (execution, task) = (&self.settings.execution_id, self.task.template.id.clone().unwrap_or_default());
        let attempt = self.status.attempts.to_string();
        let own = [
            ("FLYTE_INTERNAL_EXECUTION_WORKFLOW", self.task.workflow),
            ("FLYTE_INTERNAL_EXECUTION_ID", &self.observed.meta.name),
            ("FLYTE_INTERNAL_EXECUTION_PROJECT", &execution.project),
            ("FLYTE_INTERNAL_EXECUTION_DOMAIN", &execution.domain),
            ("FLYTE_ATTEMPT_NUMBER", &attempt),
            ("FLYTE_INTERNAL_TASK_PROJECT", &task.project),
            ("FLYTE_INTERNAL_TASK_DOMAIN", &task.domain),
            ("FLYTE_INTERNAL_TASK_NAME", &task.name),
            ("FLYTE_INTERNAL_TASK_VERSION", &task.version),
        ];
        let given = self.task.ctx.settings.environment.iter();
        for (name, value) in own.into_iter().chain(given.map(|(name, value)| (&**name, &**value))) {
            add_env(container, name, value)?;
        }
        if let Some(item) = &self.task.ctx.item {
            add_env(container, "BATCH_JOB_ARRAY_INDEX_VAR_NAME", "FLYTE_K8S_ARRAY_INDEX")?;
            add_env(container, "FLYTE_K8S_ARRAY_INDEX", &item.index.to_string())?;
        }
        Ok(())
    }

    fn set_scheduling(&self, pod: &mut Value) -> Result<(), PodError> {
        let account = &self.task.ctx.settings.service_account;
        let spec = edit::object(pod, &["spec"])?;
        spec.insert("restartPolicy".into(), "Never".into());
        if !account.is_empty() {
            spec.entry("serviceAccountName").or_insert(json!(account));
        }
        if self.is_interruptible() {
            let placement = &self.observed.config.pods.interruptible;
            let (selector, tolerations) = (&placement.node_selector, &placement.tolerations);
            base::merge(&mut pod["spec"], &json!({"nodeSelector": selector, "tolerations": tolerations}));
        }
        Ok(())
    }

    /// From lowest to highest: the pod template, the task, its launch plans, the execution, and what Berth needs.
    fn metadata(&self, of_template: &Value, primary: String) -> Result<Meta, PodError> {
        let (workflow, task) = (self.observed.meta, self.task);
        let read = |field: &str| {
            serde_json::from_value::<Option<Labels>>(of_template[field].clone())
                .map(Option::unwrap_or_default)
                .map_err(|cause| PodError::Field(format!("metadata.{field}"), cause))
        };
        let (mut labels, mut annotations) = (read("labels")?, read("annotations")?);
        annotations.entry("cluster-autoscaler.kubernetes.io/safe-to-evict".into()).or_insert("false".into());
        let of_task = task.template.metadata.as_ref().and_then(|it| it.metadata.clone());
        let K8sObjectMetadata { labels: own_labels, annotations: own_annotations } = of_task.unwrap_or_default();
        let plans = &task.ctx.settings;
        // The workflow's own may change as it runs, so that one goes straight to the Workload.
        let of_workflow = workflow.labels.clone().into_iter().filter(|(key, _)| key != label::MOVABLE);
        labels.extend(own_labels.into_iter().chain(plans.labels.clone()).chain(of_workflow));
        annotations
            .extend(own_annotations.into_iter().chain(plans.annotations.clone()).chain(workflow.annotations.clone()));

        // No tenant's label may pass the pod off as admitted, or as another controller's.
        labels.retain(|key, _| !key.starts_with("kueue.x-k8s.io/") || QUEUE_LABELS.contains(&key.as_str()));
        let reserved = [
            Signals::ANNOTATION,
            CACHE_KEY,
            EXIT_CODE,
            GRACE_SECONDS,
            RAW_CONTAINER,
            STOP_REQUESTED,
            annotation::SUBMITTER_GROUPS,
        ];
        let is_allowed = |key: &str| !key.starts_with("kueue.x-k8s.io/") || key.starts_with(topology::PREFIX);
        annotations.retain(|key, _| is_allowed(key) && !reserved.contains(&key.as_str()));

        let identity = self.settings.security_context.run_as.as_ref().map(|it| sanitize(&it.execution_identity));
        labels.extend(identity.filter(|name| !name.is_empty()).map(|name| ("execution-identity".into(), name)));
        let own = [
            (WORKFLOW, workflow.name.clone()),
            (names::label::EXECUTION_ID, workflow.name.clone()),
            ("node-id", sanitize(&task.ctx.id)),
            ("task-name", sanitize(task.template.name())),
            ("interruptible", self.is_interruptible().to_string()),
        ];
        labels.extend(own.map(|(key, value)| (key.to_owned(), value)));
        annotations.extend([(NODE_ANNOTATION.into(), task.ctx.path.clone()), (PRIMARY_CONTAINER.into(), primary)]);
        annotations.extend(task.template.data_config().map(|_| (RAW_CONTAINER.into(), "true".into())));
        Ok(Meta {
            name: self.name.to_owned(),
            namespace: workflow.namespace.clone(),
            labels,
            annotations,
            finalizers: vec![POD_FINALIZER.into()],
            owner_references: vec![workflow.as_controller(&kinds::FLYTE_WORKFLOW)],
            ..Meta::default()
        })
    }
}
