//! The containers that copy a raw container's inputs and outputs.
//!
//! The uploader runs beside the task's container, and is told by an annotation how that has ended. As a sidecar that
//! uploads when it is stopped, it could not tell a success from an eviction, and would have only the grace period.

use berth_api::json as edit;
use berth_flyte::{proto::VariableMap, raw::Job};
use serde_json::{Value, json};

use super::builder::{PodBuilder, PodError, containers};
use crate::metadata::{EXIT_CODE, UPLOADER};

const DOWNLOADER: &str = "berth-download";
const EXIT_CODE_VOLUME: &str = "berth-exit-code";
const EXIT_CODE_FOLDER: &str = "/var/run/berth";

fn folder(given: &str, default: &str) -> String {
    format!("/{}", if given.is_empty() { default } else { given }.trim_matches('/'))
}

/// The copier must read whatever the task writes, however private. So it is the task's user where that is known, and
/// root where the task may be.
fn security_context(pod: &Value, primary: &Value) -> Value {
    let setting = |name: &str| {
        let all = [&primary["securityContext"][name], &pod["spec"]["securityContext"][name]];
        all.into_iter().find(|value| !value.is_null()).cloned().unwrap_or_default()
    };
    let is_non_root = setting("runAsNonRoot") == true;
    let user = setting("runAsUser").as_i64().or((!is_non_root).then_some(0));
    let capabilities = if user == Some(0) { json!(["DAC_OVERRIDE"]) } else { json!([]) };
    json!({
        "runAsUser": user,
        "runAsGroup": setting("runAsGroup"),
        "runAsNonRoot": user != Some(0),
        "seLinuxOptions": setting("seLinuxOptions"),
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"], "add": capabilities},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

impl PodBuilder<'_> {
    pub(super) fn add_copier(&self, pod: &mut Value, primary: &str) -> Result<(), PodError> {
        let (template, ctx, root) = (self.task.template, self.task.ctx, self.observed.root);
        let Some(config) = template.data_config() else { return Ok(()) };
        let job = Job {
            inputs: root.uri(&ctx.inputs),
            input_folder: folder(&config.input_path, "/var/flyte/inputs"),
            format: config.format,
            outputs: VariableMap { variables: template.outputs().clone() },
            output_folder: folder(&config.output_path, "/var/flyte/outputs"),
            run_folder: root.uri(&ctx.run_folder(self.status)),
            raw_data: self.raw_data(self.status.run()),
            store_options: self.observed.config.storage.options(),
            exit_code_file: format!("{EXIT_CODE_FOLDER}/exit-code"),
        };
        let (has_inputs, has_outputs) = (!template.inputs().is_empty(), !template.outputs().is_empty());
        let folders =
            [("flyte-inputs", &job.input_folder, has_inputs), ("flyte-outputs", &job.output_folder, has_outputs)];

        let (mut volumes, mut task) = (Vec::new(), Value::Null);
        for container in containers(pod, "containers")?.filter(|container| container["name"] == primary) {
            let mounts = edit::list(container, &["volumeMounts"])?;
            for (name, path, is_needed) in folders {
                // The task may bring a volume of its own, or use one folder for both.
                let is_there = |mount: &Value| mount["mountPath"].as_str().is_some_and(|it| folder(it, "") == *path);
                if is_needed && !mounts.iter().any(is_there) {
                    mounts.push(json!({"name": name, "mountPath": path}));
                    volumes.push(json!({"name": name, "emptyDir": {}}));
                }
            }
            task = container.clone();
        }
        if has_inputs {
            let downloader = self.copier(DOWNLOADER, "download", &job, pod, &task);
            edit::list(pod, &["spec", "initContainers"])?.push(downloader);
        }
        if has_outputs {
            let mut uploader = self.copier(UPLOADER, "upload", &job, pod, &task);
            let mount = json!({"name": EXIT_CODE_VOLUME, "mountPath": EXIT_CODE_FOLDER});
            edit::list(&mut uploader, &["volumeMounts"])?.push(mount);
            edit::list(pod, &["spec", "containers"])?.push(uploader);
            let item =
                json!({"path": "exit-code", "fieldRef": {"fieldPath": format!("metadata.annotations['{EXIT_CODE}']")}});
            volumes.push(json!({"name": EXIT_CODE_VOLUME, "downwardAPI": {"items": [item]}}));
        }
        edit::list(pod, &["spec", "volumes"])?.extend(volumes);
        Ok(())
    }

    /// With the task's variables and mounts, it has the task's credentials and sees the task's files.
    fn copier(&self, name: &str, step: &str, job: &Job, pod: &Value, task: &Value) -> Value {
        let config = &self.observed.config.pods.copier;
        let list = |field: &str| task[field].as_array().cloned().unwrap_or_default();
        let (mut env, mut mounts) = (list("env"), list("volumeMounts"));
        // These are about the libraries of the task's image.
        env.retain(|variable| !variable["name"].as_str().is_some_and(|name| name.starts_with("LD_")));
        // Only a privileged container may ask for this.
        mounts.iter_mut().filter_map(Value::as_object_mut).for_each(|mount| drop(mount.remove("mountPropagation")));
        json!({
            "name": name,
            "image": config.image,
            "imagePullPolicy": config.image_pull_policy,
            // The kubelet would otherwise fill in what reads like a variable.
            "args": ["copy", step, json!(job).to_string().replace('$', "$$")],
            "env": env,
            "envFrom": task["envFrom"],
            "volumeMounts": mounts,
            "resources": {"requests": config.resources, "limits": config.resources},
            "securityContext": security_context(pod, task),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }
}
