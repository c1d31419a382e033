//! `ray` tasks, as RayJobs with a cluster of their own.

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_api::{Kind, Labels, json as edit, kueue::MAX_POD_SETS};
use berth_flyte::{
    proto::{KeyValuePair, Resources},
    status::Failure,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    gang::{Gang, JobState, Plugin, PluginError, Request, Set},
    role::{Role, RolePod, field_variable, primary, take_command},
};

pub(super) static PLUGIN: Plugin =
    Plugin { task_type: "ray", kind: Kind::new("ray.io/v1", "RayJob", "rayjobs"), operator: "KubeRay", build, state };

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    ray_cluster: Cluster,
    runtime_env_yaml: String,
    /// The same as JSON in base64.
    runtime_env: String,
    // The cluster holds quota, so it always goes when the task ends.
    #[serde(rename = "shutdownAfterJobFinishes")]
    _shutdown: IgnoredAny,
    #[serde(rename = "ttlSecondsAfterFinished")]
    _ttl: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Cluster {
    head_group_spec: Group,
    worker_group_spec: Vec<Group>,
    enable_autoscaling: bool,
    autoscaler_options: Autoscaler,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Group {
    #[serde(rename = "groupName")]
    name: String,
    replicas: u32,
    min_replicas: u32,
    max_replicas: u32,
    ray_start_params: Labels,
    k8s_pod: RolePod,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Autoscaler {
    upscaling_mode: Option<Upscaling>,
    idle_timeout_seconds: Option<u32>,
    env: Vec<KeyValuePair>,
    image: Option<String>,
    resources: Resources,
}

#[derive(Serialize, Deserialize)]
enum Upscaling {
    #[serde(alias = "UPSCALING_MODE_DEFAULT", alias = "UPSCALING_MODE_UNSPECIFIED")]
    Default,
    #[serde(alias = "UPSCALING_MODE_AGGRESSIVE")]
    Aggressive,
    #[serde(alias = "UPSCALING_MODE_CONSERVATIVE")]
    Conservative,
}

impl Group {
    /// Its entry in the cluster's spec, and the command line that its pods would have had.
    fn spec(&self, request: &Request, role: &Role) -> Result<(Value, Vec<String>), PluginError> {
        let mut template = (request.pod)(role)?;
        let command = take_command(&mut template);
        edit::list(primary(&mut template), &["env"])?.push(field_variable("MY_POD_IP", "status.podIP"));
        let mut params = json!({"node-ip-address": "$MY_POD_IP", "disable-usage-stats": "true"});
        for (name, value) in &self.ray_start_params {
            params[name] = json!(value);
        }
        Ok((json!({"rayStartParams": params, "template": template}), command))
    }
}

impl Autoscaler {
    fn options(&self) -> Value {
        let [requests, limits] = [&self.resources.requests, &self.resources.limits].map(|it| Resources::list(it));
        let resources = match requests.is_empty() && limits.is_empty() {
            true => json!({"limits": {"cpu": "500m", "memory": "512Mi"}}),
            false => json!({"requests": requests, "limits": limits}),
        };
        json!({
            "upscalingMode": self.upscaling_mode,
            "idleTimeoutSeconds": self.idle_timeout_seconds,
            "image": self.image,
            "env": self.env.iter().map(|pair| json!({"name": pair.key, "value": pair.value})).collect::<Value>(),
            "resources": resources,
        })
    }
}

fn build(request: &Request) -> Result<Gang, PluginError> {
    let Settings { ray_cluster: cluster, mut runtime_env_yaml, runtime_env, .. } = request.settings()?;
    if cluster.worker_group_spec.len() + 2 > MAX_POD_SETS {
        return Err(PluginError::TooManyRoles);
    }
    if runtime_env_yaml.is_empty() {
        let decoded = BASE64_STANDARD.decode(runtime_env).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        runtime_env_yaml =
            decoded.ok_or_else(|| PluginError::Setting("runtimeEnv".into(), "must be text in base64"))?;
    }
    let (head, command) =
        cluster.head_group_spec.spec(request, &Role::new("ray-head", &cluster.head_group_spec.k8s_pod))?;
    let mut spec = json!({
        "entrypoint": command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
        "runtimeEnvYAML": runtime_env_yaml,
        "shutdownAfterJobFinishes": true,
        "rayClusterSpec": {"headGroupSpec": head},
        "submitterPodTemplate": submitter(request)?,
    });
    let mut sets = vec![Set::new("head", 1, "/rayClusterSpec/headGroupSpec/template")];
    if cluster.enable_autoscaling {
        let options = cluster.autoscaler_options.options();
        sets[0].added_container = Some(json!({"name": "autoscaler", "resources": options["resources"]}));
        spec["rayClusterSpec"]["enableInTreeAutoscaling"] = true.into();
        spec["rayClusterSpec"]["autoscalerOptions"] = options;
    }
    for (index, group) in cluster.worker_group_spec.iter().enumerate() {
        let role = Role { is_replaceable: true, ..Role::new("ray-worker", &group.k8s_pod) };
        let (mut entry, most) = (group.spec(request, &role)?.0, group.max_replicas.max(group.replicas));
        let sizes = [("replicas", group.replicas), ("minReplicas", group.min_replicas.min(group.replicas))];
        for (field, count) in sizes.into_iter().chain([("maxReplicas", most)]) {
            entry[field] = count.into();
        }
        entry["groupName"] = json!(group.name);
        edit::list(&mut spec, &["rayClusterSpec", "workerGroupSpecs"])?.push(entry);
        let count = if cluster.enable_autoscaling { most } else { group.replicas };
        sets.push(Set::new(&group.name, count, format!("/rayClusterSpec/workerGroupSpecs/{index}/template")));
    }
    sets.push(Set::new("submitter", 1, "/submitterPodTemplate"));
    Gang::new(spec, sets)
}

/// It only hands the job to the head and prints its log, so it takes none of the task's accelerators.
fn submitter(request: &Request) -> Result<Value, PluginError> {
    let role = Role { container: "ray-job-submitter", is_replaceable: true, ..Role::default() };
    let mut template = (request.pod)(&role)?;
    take_command(&mut template);
    primary(&mut template)["resources"] =
        json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    Ok(template)
}

/// KubeRay hands the entry point to a shell.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn state(status: &Value) -> JobState {
    let text = |field: &str| status[field].as_str().unwrap_or_default();
    let message = || format!("{} {}", text("reason"), text("message")).trim().to_owned();
    match (text("jobDeploymentStatus"), text("jobStatus")) {
        ("Complete" | "Failed", "SUCCEEDED") => JobState::Succeeded { at: None },
        ("Complete" | "Failed", _) => JobState::Failed(Failure::system("RayJobFailed", message())),
        ("ValidationFailed", _) => JobState::Failed(Failure::user("BadTaskSpecification", message())),
        (phase, _) => JobState::live(phase == "Running"),
    }
}
