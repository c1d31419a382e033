//! The init container that fetches a job's code.

use berth_api::{
    DecodeError, Meta,
    elastic::names::annotation,
    json::{self, TypeError},
};
use serde::Deserialize;
use serde_json::{Value, json};

const VOLUME: &str = "git-sync";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct GitSync {
    source: String,
    image: Option<String>,
    root_path: Option<String>,
    dest_path: Option<String>,
    envs: Option<Vec<Value>>,
    branch: Option<String>,
    revision: Option<String>,
    depth: Option<String>,
    max_failures: Option<i32>,
    ssh: Option<bool>,
    ssh_file: Option<String>,
    user: Option<String>,
    /// KubeDL's, which is refused.
    password: Option<String>,
    password_secret: Option<SecretKey>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretKey {
    name: String,
    key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(r#"{field} holds a password; put it in a Secret, and set "passwordSecret": {{"name": NAME, "key": KEY}}"#)]
pub(crate) struct PasswordError {
    field: &'static str,
}

/// Why no pod can be made for a job that was stored with a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The annotation {key}: {0}", key = annotation::GIT_SYNC)]
pub(crate) struct StoredPasswordError(PasswordError);

/// In an HTTP URL a lone user name is often a token, but Azure DevOps and Bitbucket put a plain one there.
fn holds_password(url: &str) -> bool {
    let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let login = authority.and_then(|authority| authority.rsplit_once('@')).map_or("", |(login, _)| login);
    login.contains(':') || ["ghp_", "gho_", "ghs_", "github_pat_", "glpat-"].iter().any(|sign| login.starts_with(sign))
}

fn given(text: Option<&String>) -> Option<&str> {
    text.map(String::as_str).filter(|text| !text.is_empty())
}

impl GitSync {
    pub(crate) fn of(job: &Meta) -> Result<Option<Self>, DecodeError> {
        job.annotation(annotation::GIT_SYNC).map(berth_api::decode).transpose()
    }

    /// Fails if it would put a password where anyone who can see pods or Workloads reads it.
    pub(crate) fn check_credentials(&self) -> Result<(), PasswordError> {
        let is_password = |variable: &Value| {
            let (name, value) = (variable["name"].as_str(), variable["value"].as_str().unwrap_or_default());
            (name.is_some_and(|name| name.ends_with("PASSWORD")) && !value.is_empty()) || holds_password(value)
        };
        let field = match () {
            () if given(self.password.as_ref()).is_some() => "password",
            () if holds_password(&self.source) => "source",
            () if self.envs.iter().flatten().any(is_password) => "envs",
            () => return Ok(()),
        };
        Err(PasswordError { field })
    }

    pub(crate) fn stored_password(job: &Meta) -> Option<StoredPasswordError> {
        Self::of(job).ok()??.check_credentials().err().map(StoredPasswordError)
    }

    /// Every container finds the code in a folder of its working directory, named after the repository by default.
    pub(crate) fn add_to(&self, pod: &mut Value, default_image: &str) -> Result<(), TypeError> {
        let repository = self.source.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let folder = given(self.dest_path.as_ref()).unwrap_or(repository.strip_suffix(".git").unwrap_or(repository));
        let root = given(self.root_path.as_ref()).unwrap_or("/code");
        for container in json::list(pod, &["spec", "containers"])? {
            let base = container["workingDir"].as_str().filter(|base| !base.is_empty());
            let path = base.map_or(folder.to_owned(), |base| format!("{}/{folder}", base.trim_end_matches('/')));
            json::list(container, &["volumeMounts"])?
                .push(json!({"name": VOLUME, "mountPath": path, "subPath": folder}));
        }
        let fetcher = json!({
            "name": "git-sync-code",
            "image": given(self.image.as_ref()).unwrap_or(default_image),
            "imagePullPolicy": "IfNotPresent",
            "env": self.variables(root, folder),
            // Init containers run before the others, so this adds nothing to the pod's requests.
            "resources": pod["spec"]["containers"][0].get("resources").unwrap_or(&json!({})),
            "volumeMounts": [{"name": VOLUME, "mountPath": root}],
        });
        json::list(pod, &["spec", "initContainers"])?.push(fetcher);
        json::list(pod, &["spec", "volumes"])?.push(json!({"name": VOLUME, "emptyDir": {}}));
        Ok(())
    }

    fn variables(&self, root: &str, folder: &str) -> Vec<Value> {
        let failures = self.max_failures.filter(|&count| count != 0).unwrap_or(3);
        let (failures, ssh) = ((failures > 0).then(|| failures.to_string()), self.ssh == Some(true));
        let variables = [
            ("GIT_SYNC_REPO", Some(self.source.as_str())),
            ("GIT_SYNC_ONE_TIME", Some("true")),
            ("GIT_SYNC_MAX_SYNC_FAILURES", failures.as_deref()),
            ("GIT_SYNC_BRANCH", given(self.branch.as_ref())),
            ("GIT_SYNC_REV", given(self.revision.as_ref())),
            ("GIT_SYNC_DEPTH", given(self.depth.as_ref())),
            ("GIT_SYNC_ROOT", Some(root)),
            ("GIT_SYNC_DEST", Some(folder)),
            ("GIT_SYNC_SSH", ssh.then_some("true")),
            ("GIT_SSH_KEY_FILE", given(self.ssh_file.as_ref()).filter(|_| ssh)),
            ("GIT_SYNC_USERNAME", given(self.user.as_ref())),
        ];
        let set = variables.into_iter().filter_map(|(name, value)| Some(json!({"name": name, "value": value?})));
        let password = self.password_secret.as_ref().map(|SecretKey { name, key }| {
            json!({"name": "GIT_SYNC_PASSWORD", "valueFrom": {"secretKeyRef": {"name": name, "key": key}}})
        });
        self.envs.iter().flatten().cloned().chain(set).chain(password).collect()
    }
}
