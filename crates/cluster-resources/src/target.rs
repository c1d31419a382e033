//! The requests that a sync makes of one cluster.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use berth_api::{Key, Kind};
use berth_runtime::{Api, ApiError, Writer};
use http::{Method, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{
    cause::Cause,
    config::Cluster,
    ownership::{LABEL, LiveMeta, MANAGER},
    plan::Resource,
};

const JSON: &str = "application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    NoOwnCluster(#[from] Cause),
    #[error("cannot use {}: {cause}", .file.display())]
    Kubeconfig { file: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("cannot reach the cluster: {0}")]
    Unreachable(#[from] ApiError),
}

pub(crate) struct Target {
    api: Api,
    /// Asked before each write whether we still lead. It sends none, so a slow target holds up no other controller.
    leadership: Option<Writer>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A value may have gone into the name, so it must not be able to end the path.
fn path(kind: &Kind, key: &Key) -> String {
    format!("{}/{}", kind.collection_path(key.namespace()), utf8_percent_encode(key.name(), ESCAPED))
}

async fn from_kubeconfig(
    file: &Path,
    context: Option<String>,
) -> Result<Api, Box<dyn std::error::Error + Send + Sync>> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let kubeconfig = Kubeconfig::read_from(file)?;
    Ok(Api::new(kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?)?)
}

impl Target {
    /// Reads the kubeconfig anew, so that its credentials can be replaced.
    pub(crate) async fn connect(
        cluster: &Cluster,
        own: Result<Api, Cause>,
        leadership: Option<Writer>,
    ) -> Result<Self, ConnectError> {
        let api = match (&cluster.kubeconfig, &cluster.user) {
            (None, None) => own?,
            (None, Some(user)) => own?.impersonating(user),
            (Some(file), _) => from_kubeconfig(file, cluster.context.clone())
                .await
                .map_err(|cause| ConnectError::Kubeconfig { file: file.clone(), cause })?,
        };
        Ok(Self { api, leadership })
    }

    /// Every `apiVersion` that the cluster serves, with each group's preferred one first.
    pub(crate) async fn versions(&self) -> Result<Vec<String>, ApiError> {
        let groups = self.read("/apis?", JSON).await?;
        let versions = items(&groups["groups"]).flat_map(|group| items(&group["versions"]));
        Ok(["v1"]
            .into_iter()
            .chain(versions.filter_map(|version| version["groupVersion"].as_str()))
            .map(Into::into)
            .collect())
    }

    /// The kinds that can be synced in one version.
    pub(crate) async fn resources(&self, version: &str) -> Result<Vec<Resource>, ApiError> {
        let list =
            self.read(&format!("/{}/{version}?", if version.contains('/') { "apis" } else { "api" }), JSON).await?;
        let resource = |entry: &Value| {
            let allows = |verb: &&str| items(&entry["verbs"]).any(|allowed| allowed == verb);
            let text = |field: &str| entry[field].as_str().map(|text| text.to_owned().into());
            let kind = Kind { api_version: version.to_owned().into(), name: text("kind")?, plural: text("name")? };
            ["list", "patch"].iter().all(allows).then(|| Resource { kind, is_namespaced: entry["namespaced"] == true })
        };
        Ok(items(&list["resources"]).filter_map(resource).collect())
    }

    /// The objects of a kind that have our label, in every namespace.
    pub(crate) async fn list(&self, kind: &Kind) -> Result<BTreeMap<Key, LiveMeta>, ApiError> {
        let (mut found, mut token) = (BTreeMap::new(), String::new());
        loop {
            let url = format!("{}?labelSelector={LABEL}&limit=500&continue={token}", kind.collection_path(""));
            let page = self.read(&url, METADATA_LIST).await?;
            found.extend(items(&page["items"]).map(LiveMeta::of).map(|live| (live.key(), live)));
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(found),
                Some(next) => token = utf8_percent_encode(next, ESCAPED).to_string(),
            }
        }
    }

    pub(crate) async fn get(&self, kind: &Kind, key: &Key) -> Result<Option<Value>, ApiError> {
        match self.read(&format!("{}?", path(kind, key)), JSON).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// A forced server-side apply. Unlike the manager's own writes, Berth's webhooks review it.
    pub(crate) async fn apply(&self, kind: &Kind, key: &Key, body: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let url = format!("{}?fieldManager={MANAGER}&force=true&fieldValidation=Strict{dry_run}", path(kind, key));
        self.write(Method::PATCH, &url, "application/apply-patch+yaml", body).await
    }

    pub(crate) async fn merge(&self, kind: &Kind, key: &Key, patch: &Value) -> Result<Value, ApiError> {
        let url = format!("{}?fieldManager={MANAGER}", path(kind, key));
        self.write(Method::PATCH, &url, "application/merge-patch+json", patch).await
    }

    /// Deletes this object, and never a later one of the same name.
    pub(crate) async fn delete(&self, kind: &Kind, live: &LiveMeta) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": live.uid}, "propagationPolicy": "Background"});
        match self.write(Method::DELETE, &format!("{}?", path(kind, &live.key())), JSON, &options).await {
            Err(error) if !error.is_stale() => Err(error),
            _ => Ok(()),
        }
    }

    async fn read(&self, url: &str, accept: &str) -> Result<Value, ApiError> {
        parse(url, &self.api.call(Method::GET, url, (header::ACCEPT, accept), Vec::new()).await?)
    }

    async fn write(&self, method: Method, url: &str, content_type: &str, body: &Value) -> Result<Value, ApiError> {
        if self.leadership.as_ref().is_some_and(|writer| !writer.may_write()) {
            return Err(ApiError::NotLeader);
        }
        parse(
            url,
            &self.api.call(method, url, (header::CONTENT_TYPE, content_type), berth_api::json::body(body)).await?,
        )
    }
}

fn parse(url: &str, answer: &str) -> Result<Value, ApiError> {
    answer.parse().map_err(|cause| ApiError::Unanswered { request: url.to_owned(), cause: format!("{cause}") })
}
