//! What the subcommands share.

use std::io::Write;

use anyhow::{anyhow, ensure};
use berth_api::{FlyteWorkflow, text::suggestion};
use berth_flyte::WorkflowExt;
use berth_store::Storage;
use clap::Args;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{output::Format, terminal::safe_lines};

#[derive(Args, Clone, Copy)]
pub(super) struct View {
    /// Show progress until it ends. The exit status is then 1 unless it succeeded.
    #[arg(long, short, visible_alias = "watch")]
    pub(super) wait: bool,
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    pub(super) output: Format,
}

/// The FlyteWorkflows of one namespace.
pub(super) struct Executions {
    pub(super) client: Client,
    pub(super) namespace: String,
    pub(super) api: Api<DynamicObject>,
    pub(super) watcher: berth_runtime::Api,
    pub(super) store: Option<Storage>,
}

pub(super) fn dynamic(client: &Client, namespace: &str, kind: &berth_api::Kind) -> Api<DynamicObject> {
    let names = GroupVersionKind::gvk(kind.group(), kind.version(), &kind.name);
    Api::namespaced_with(client.clone(), namespace, &ApiResource::from_gvk_with_plural(&names, &kind.plural))
}

pub(super) fn read(object: &DynamicObject) -> anyhow::Result<FlyteWorkflow> {
    Ok(berth_api::decode(&serde_json::to_string(object)?)?)
}

/// The server's own words.
pub(super) fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!("cannot reach the cluster: {}", anyhow::Error::from(other).root_cause()),
    }
}

pub(super) fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(safe_lines(text).as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

impl Executions {
    pub(super) async fn get_opt(&self, name: &str) -> anyhow::Result<Option<FlyteWorkflow>> {
        self.api.get_opt(name).await.map_err(explain)?.as_ref().map(read).transpose()
    }

    pub(super) async fn missing(&self, name: &str) -> anyhow::Error {
        let others = match self.api.list_metadata(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                return anyhow!("the cluster has no CRD for workflows");
            }
            listed => listed.map(|list| list.items).unwrap_or_default(),
        };
        let near = suggestion(name, others.iter().filter_map(|other| other.metadata.name.as_deref()));
        anyhow!("there is no execution {name} in namespace {}{near}", self.namespace)
    }

    pub(super) async fn running(&self, name: &str) -> anyhow::Result<FlyteWorkflow> {
        let object = match self.get_opt(name).await? {
            Some(object) => object,
            None if self.store.is_some() => self.find(name).await?,
            None => return Err(self.missing(name).await),
        };
        let phase = object.status().unwrap_or_default().phase;
        ensure!(!phase.is_terminal(), "{name} has already ended: {phase}");
        Ok(object)
    }
}
