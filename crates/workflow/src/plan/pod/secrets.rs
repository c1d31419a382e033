//! The Secrets that a task asks for, where flytekit looks for them. The manager never reads one.

use std::collections::BTreeMap;

use berth_api::json as edit;
use berth_flyte::proto::{Secret, secret::MountType};
use serde_json::{Value, json};

use super::builder::{MAX_BYTES, PodBuilder, PodError, containers};

const FOLDER: &str = "/etc/flyte/secrets";
const PREFIX: &str = "_FSEC_";

impl PodBuilder<'_> {
    pub(super) fn add_secrets(&self, pod: &mut Value) -> Result<(), PodError> {
        let (mut env, mut files) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        let plain = |text: &str| json!({"value": text});
        for secret in self.task.template.security_context.iter().flat_map(|context| &context.secrets) {
            let Secret { group, key, env_var, .. } = secret;
            if group.is_empty() || key.is_empty() {
                return Err(PodError::IncompleteSecret { group: group.clone(), key: key.clone() });
            }
            let alias = if secret.mount_requirement() == MountType::EnvVar {
                let value = json!({"valueFrom": {"secretKeyRef": {"name": group, "key": key, "optional": true}}});
                env.insert(format!("{PREFIX}{group}_{key}").to_uppercase(), value.clone());
                env.insert("FLYTE_SECRETS_ENV_PREFIX".into(), plain(PREFIX));
                value
            } else {
                files.entry(group).or_default().insert(key, json!({"key": key, "path": key.to_lowercase()}));
                env.insert("FLYTE_SECRETS_DEFAULT_DIR".into(), plain(FOLDER));
                env.insert("FLYTE_SECRETS_FILE_PREFIX".into(), plain(""));
                plain(&format!("{FOLDER}/{group}/{key}").to_lowercase())
            };
            env.extend((!env_var.is_empty()).then(|| (env_var.clone(), alias)));
        }
        env.iter_mut().for_each(|(name, variable)| variable["name"] = json!(name));

        let mut mounts = Vec::new();
        for (index, (group, items)) in files.into_iter().enumerate() {
            let (name, items) = (format!("flyte-secret-{index}"), items.into_values().collect::<Value>());
            let source = json!({"secretName": group, "items": items, "optional": true});
            edit::list(pod, &["spec", "volumes"])?.push(json!({"name": name, "secret": source}));
            mounts.push(
                json!({"name": name, "mountPath": format!("{FOLDER}/{}", group.to_lowercase()), "readOnly": true}),
            );
        }
        let (mut room, each) = (MAX_BYTES, json!([env, mounts]).to_string().len());
        for list in ["initContainers", "containers"].into_iter().filter(|_| !env.is_empty()) {
            for container in containers(pod, list)? {
                room = room.checked_sub(each).ok_or(PodError::TooLarge)?;
                edit::list(container, &["env"])?.extend(env.values().cloned());
                edit::list(container, &["volumeMounts"])?.extend(mounts.iter().cloned());
            }
        }
        Ok(())
    }
}
