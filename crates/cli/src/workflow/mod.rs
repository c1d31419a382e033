//! `berth workflow`. It needs only the API server, except to upload the code of a `--fast` package.

mod logs;
mod submit;
mod wait;

use std::io::Write;

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::{kinds, text::suggestion};
use berth_flyte::{execution::Signals, graph::Work, literal, proto::SimpleType};
use berth_manager::{ClusterOptions, namespace};
use berth_overview::execution::Report;
use berth_workflow::FlyteWorkflow;
use clap::{Args, Subcommand};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{output::Format, terminal::safe_lines};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Otherwise that of the kubeconfig's context.
    #[arg(long, short, global = true, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Compiles a workflow from an archive of `pyflyte package`, and starts it.
    Run(submit::RunOptions),
    /// Shows an execution's nodes, and its outputs or its error.
    Get {
        execution: String,
        #[command(flatten)]
        view: View,
    },
    /// Prints what an execution's tasks have printed.
    Logs(logs::Options),
    /// Answers a gate that waits for approval or for an input.
    Signal {
        execution: String,
        /// The name that the workflow gives it.
        signal: String,
        /// true or false for an approval, and otherwise a value of the input's type.
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Stops an execution, and deletes it once its pods are gone.
    Abort {
        execution: String,
        /// Return only when it is gone.
        #[arg(long)]
        wait: bool,
    },
    /// Runs a failed execution again as a new one, which reuses the nodes that had finished.
    Retry {
        execution: String,
        #[command(flatten)]
        start: submit::StartOptions,
    },
}

#[derive(Args, Clone, Copy)]
struct View {
    /// Show progress until it ends. The exit status is then 1 unless it succeeded.
    #[arg(long, short, visible_alias = "watch")]
    wait: bool,
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// The FlyteWorkflows of one namespace.
struct Executions {
    client: Client,
    namespace: String,
    api: Api<DynamicObject>,
}

pub async fn run(Options { command, cluster, namespace }: Options) -> anyhow::Result<()> {
    let connect = async || {
        let config = cluster.config().await?;
        let namespace = namespace.clone().unwrap_or(config.default_namespace.clone());
        let client = Client::try_from(config).context("cannot set up a client for the cluster")?;
        let api = dynamic(&client, &namespace, &kinds::FLYTE_WORKFLOW);
        anyhow::Ok(Executions { client, namespace, api })
    };
    match command {
        Command::Run(options) => submit::run(options, connect).await,
        Command::Retry { execution, start } => connect().await?.retry(&execution, start).await,
        Command::Logs(options) => connect().await?.logs(options).await,
        Command::Signal { execution, signal, value } => connect().await?.signal(&execution, &signal, &value).await,
        Command::Abort { execution, wait } => connect().await?.abort(&execution, wait).await,
        Command::Get { execution, view } => {
            let executions = connect().await?;
            let object = executions.get(&execution).await?;
            if view.wait {
                return executions.wait(object, view.output).await;
            }
            let report = executions.report(&object).await?;
            print(&if view.output.is_text() {
                report.tree() + &report.result()
            } else {
                view.output.encode(&report)?
            })
        }
    }
}

fn dynamic(client: &Client, namespace: &str, kind: &berth_api::Kind) -> Api<DynamicObject> {
    let names = GroupVersionKind::gvk(kind.group(), kind.version(), &kind.name);
    Api::namespaced_with(client.clone(), namespace, &ApiResource::from_gvk_with_plural(&names, &kind.plural))
}

fn read(object: &DynamicObject) -> anyhow::Result<FlyteWorkflow> {
    berth_api::decode(&serde_json::to_string(object)?).map_err(|cause| anyhow!(cause))
}

/// The server's own words.
fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!("cannot reach the cluster: {}", anyhow::Error::from(other).root_cause()),
    }
}

fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(safe_lines(text).as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

impl Executions {
    async fn get(&self, name: &str) -> anyhow::Result<FlyteWorkflow> {
        if let Some(object) = self.api.get_opt(name).await.map_err(explain)? {
            return read(&object);
        }
        let others = match self.api.list_metadata(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => bail!("the cluster has no CRD for workflows"),
            listed => listed.map(|list| list.items).unwrap_or_default(),
        };
        let near = suggestion(name, others.iter().filter_map(|other| other.metadata.name.as_deref()));
        bail!("there is no execution {name} in namespace {}{near}", self.namespace)
    }

    async fn running(&self, name: &str) -> anyhow::Result<FlyteWorkflow> {
        let object = self.get(name).await?;
        let phase = object.status().unwrap_or_default().phase;
        ensure!(!phase.is_terminal(), "{name} has already ended: {phase}");
        Ok(object)
    }

    async fn abort(&self, name: &str, wait: bool) -> anyhow::Result<()> {
        let object = self.running(name).await?;
        self.api.delete(name, &DeleteParams::background()).await.map_err(explain)?;
        if wait {
            self.watch(object, async |_| Ok(false)).await?;
        }
        print(&format!("{name} is {}\n", if wait { "aborted" } else { "being aborted" }))
    }

    async fn signal(&self, name: &str, signal: &str, text: &str) -> anyhow::Result<()> {
        loop {
            let object = self.running(name).await?;
            let definition = object.definition().unwrap_or_default();
            let gates = definition.all_nodes().filter_map(|node| match definition.work(node).ok()? {
                Work::Approve(gate) => Some((&gate.signal_id, SimpleType::Boolean.into())),
                Work::Signal(gate) => Some((&gate.signal_id, gate.r#type.clone()?)),
                _ => None,
            });
            let gates: std::collections::BTreeMap<_, _> = gates.collect();
            let is_awaited = Report::of(&object, jiff::Timestamp::now()).map_err(anyhow::Error::msg)?.awaits(signal);
            let value = match gates.get(&signal.to_owned()) {
                Some(r#type) => {
                    let value = literal::typed(text, r#type);
                    literal::from_json(&value, r#type).map_err(|cause| anyhow!("signal {signal}: {cause}"))?;
                    value
                }
                // Only the controller knows the gates of a dynamic task or an offloaded workflow, and it checks them.
                None if is_awaited => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
                None => bail!("{name} has no signal {signal}; it has {:?}", gates.keys()),
            };
            let mut signals =
                Signals::read(object.metadata.annotation(Signals::ANNOTATION)).map_err(|cause| anyhow!(cause))?;
            if let Some(earlier) = signals.values.insert(signal.to_owned(), value.clone()) {
                ensure!(is_awaited || earlier == value, "signal {signal} has been sent already, as {earlier}");
            }
            let annotations = json!({Signals::ANNOTATION: serde_json::to_string(&signals)?});
            let patch =
                json!({"metadata": {"resourceVersion": object.metadata.resource_version, "annotations": annotations}});
            match self.api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                sent => return sent.map_err(explain).and_then(|_| print(&format!("{name} got {signal}={value}\n"))),
            }
        }
    }
}
