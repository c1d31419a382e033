//! What Kubeflow's kinds share: replicas by role, a run policy, and conditions.

use berth_api::{json as edit, pod::names::REPLICA_INDEX};
use berth_flyte::{proto::Resources, status::Failure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    gang::{Gang, JobState, PluginError, Request, Set},
    role::{Role, field_variable, primary},
};

pub(super) const TRAINING_OPERATOR: &str = "Kubeflow's Training Operator";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Replica {
    replicas: u32,
    image: String,
    resources: Resources,
    restart_policy: RestartPolicy,
    /// Takes the place of the four above.
    common: Option<Box<Replica>>,
    /// Only MPI has it.
    pub(super) command: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum RestartPolicy {
    #[default]
    #[serde(alias = "RESTART_POLICY_NEVER")]
    Never,
    #[serde(alias = "RESTART_POLICY_ON_FAILURE")]
    OnFailure,
    #[serde(alias = "RESTART_POLICY_ALWAYS")]
    Always,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct RunPolicy {
    clean_pod_policy: CleanPodPolicy,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_seconds_after_finished: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_deadline_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff_limit: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
enum CleanPodPolicy {
    #[default]
    #[serde(alias = "CLEANPOD_POLICY_NONE")]
    None,
    #[serde(alias = "CLEANPOD_POLICY_RUNNING")]
    Running,
    #[serde(alias = "CLEANPOD_POLICY_ALL")]
    All,
}

/// Version 0 of each type has only a count for a role. `counts` pairs its field with that of version 1.
pub(super) fn settings<T: DeserializeOwned>(request: &Request, counts: &[(&str, &str)]) -> Result<T, PluginError> {
    let mut custom = request.custom.clone();
    for (old, new) in counts {
        if custom[old].is_number()
            && let Some(count) = edit::object(&mut custom, &[])?.remove(*old)
        {
            custom[new] = json!({"replicas": count});
        }
    }
    Request { custom, pod: request.pod }.settings()
}

impl Replica {
    fn own(&self) -> &Self {
        self.common.as_deref().unwrap_or(self)
    }

    pub(super) fn count(&self) -> u32 {
        self.own().replicas
    }

    pub(super) fn role(&self, container: &'static str) -> Role {
        let Self { image, resources, .. } = self.own();
        let (requests, limits) = (Resources::list(&resources.requests), Resources::list(&resources.limits));
        // Each stands in for the other, or the task's own would.
        let [requests, limits] = [(&requests, &limits), (&limits, &requests)]
            .map(|(own, other)| other.iter().chain(own).map(|(name, amount)| (name, &**amount)).collect::<Value>());
        let image = Some(image).filter(|image| !image.is_empty());
        let primary = json!({"image": image, "resources": {"requests": requests, "limits": limits}});
        Role { container, primary, ..Role::default() }
    }

    /// For a role whose pods each run the task's function.
    pub(super) fn template(&self, request: &Request, role: &Role) -> Result<Value, PluginError> {
        let mut template = (request.pod)(role)?;
        let env = edit::list(primary(&mut template), &["env"])?;
        // Each pod writes an error file of its own, so that those which only lose a peer do not hide the cause.
        env.extend([json!({"name": "_F_DES", "value": "Earliest"}), field_variable("_F_WN", "metadata.name")]);
        // flytekit would exit with 0 after an exception, and leave the others waiting for it on their accelerators.
        if self.own().restart_policy == RestartPolicy::Never {
            env.push(json!({"name": "FLYTE_FAIL_ON_ERROR", "value": "true"}));
        }
        Ok(template)
    }
}

/// A job that is being put together.
pub(super) struct Job {
    pub(super) spec: Value,
    sets: Vec<Set>,
    /// That of the `spec` which holds the roles.
    field: &'static str,
}

impl Job {
    pub(super) fn new(field: &'static str, policy: &RunPolicy) -> Self {
        Self { spec: json!({"runPolicy": policy}), sets: Vec::new(), field }
    }

    pub(super) fn add(&mut self, name: &str, count: u32, replica: &Replica, mut template: Value) {
        // The operator takes it from the role, and warns of one in the template.
        if let Some(spec) = template["spec"].as_object_mut() {
            spec.remove("restartPolicy");
        }
        self.spec[self.field][name] =
            json!({"replicas": count, "restartPolicy": replica.own().restart_policy, "template": template});
        let set = Set::new(name, count, format!("/{}/{name}/template", self.field));
        self.sets.push(Set { index_label: (count > 1).then_some(REPLICA_INDEX), ..set });
    }

    pub(super) fn finish(self) -> Result<Gang, PluginError> {
        Gang::new(self.spec, self.sets)
    }
}

pub(super) fn state(status: &Value) -> JobState {
    let conditions = || status["conditions"].as_array().into_iter().flatten();
    let condition = |r#type: &str| conditions().find(|it| it["type"] == r#type && it["status"] == "True");
    if let Some(failed) = condition("Failed") {
        let [reason, message] = ["reason", "message"].map(|field| failed[field].as_str().unwrap_or_default());
        JobState::Failed(Failure::user(reason, message))
    } else if condition("Succeeded").is_some() {
        JobState::Succeeded { at: status["completionTime"].as_str().and_then(|time| time.parse().ok()) }
    } else {
        JobState::live(condition("Running").is_some())
    }
}
