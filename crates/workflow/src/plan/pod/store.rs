//! The mounts of a store that is a volume.

use berth_api::json as edit;
use berth_store::Path;
use serde_json::{Value, json};

use super::builder::{PodBuilder, PodError, containers};

const VOLUME: &str = "berth-store";
/// What other tasks, the cache and later executions rely on.
const READ_ONLY: [&str; 5] = ["cache", "code", "history", "metadata", "raw"];

/// The folders within the namespace's part that a pod mounts.
pub(in crate::plan) fn mounted_folders(pod: &Value) -> Vec<Path> {
    let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array().into_iter().flatten();
    let paths = mounts.filter(|mount| mount["name"] == VOLUME).filter_map(|mount| mount["subPath"].as_str());
    paths.filter_map(|path| Path::parse(path.split_once('/')?.1).ok()).collect()
}

impl PodBuilder<'_> {
    /// Only the namespace's part, at the path that it has in the manager. Of Berth's folders there, the task can write
    /// only those of this run.
    pub(super) fn mount_store(&self, pod: &mut Value) -> Result<(), PodError> {
        let (storage, namespace) = (&self.observed.config.storage, &self.observed.meta.namespace);
        let Some(folder) = storage.folder() else { return Ok(()) };
        let mount = |path: &str| json!({"name": VOLUME, "mountPath": format!("{folder}/{path}"), "subPath": path});
        let mut all = vec![mount(namespace)];
        for name in READ_ONLY {
            let mut read_only = mount(&format!("{namespace}/{name}"));
            read_only["readOnly"] = true.into();
            all.push(read_only);
        }
        let raw_data = self.raw_data(self.status.run());
        let raw_data = raw_data.strip_prefix(&format!("{folder}/{namespace}/")).and_then(|path| Path::parse(path).ok());
        for own in raw_data.into_iter().chain([self.task.ctx.run_folder(self.status)]) {
            all.push(mount(&format!("{namespace}/{}", own.as_str())));
        }

        for list in ["initContainers", "containers", "ephemeralContainers"] {
            for container in containers(pod, list)? {
                let mounts = edit::list(container, &["volumeMounts"])?;
                if mounts.iter().any(|mount| mount["name"] == VOLUME) {
                    return Err(PodError::ReservedVolume(VOLUME));
                }
                mounts.extend(all.iter().cloned());
            }
        }
        let mut volume = storage.volume.clone();
        volume.insert("name".into(), VOLUME.into());
        edit::list(pod, &["spec", "volumes"])?.push(volume.into());
        Ok(())
    }
}
