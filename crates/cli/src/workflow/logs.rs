//! The logs of an execution's pods, oldest first. Those of pods that are gone come from the history.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Context, bail};
use berth_api::{
    Meta, kinds,
    pod::{Pod, names::WORKFLOW},
};
use berth_store::history::{Files, History, Log};
use clap::Args;
use futures::AsyncReadExt;
use kube::{Api, api::LogParams};

use super::{
    executions::{Executions, explain},
    store::GIVE_STORE,
};
use crate::terminal::safe;

#[derive(Args)]
pub(super) struct Options {
    execution: String,
    /// Only this node and those within it, such as n1 or n1/n0. The items of a map are n0, n1 and so on.
    node: Option<String>,
    /// Go on printing each pod's log until that pod ends.
    #[arg(long, short)]
    follow: bool,
    /// Only the last lines of each.
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
}

/// Where a log can be had. The pod has all of it, and the history its end.
#[derive(Default)]
struct Sources<'a> {
    pod: Option<Pod>,
    history: Option<History<'a>>,
}

fn last_lines(log: &[u8], count: Option<u32>) -> &[u8] {
    let lines = log.split_inclusive(|byte| *byte == b'\n').rev().take(count.map_or(usize::MAX, |it| it as usize));
    &log[log.len() - lines.map(<[u8]>::len).sum::<usize>()..]
}

fn write(bytes: &[u8]) -> std::io::Result<()> {
    let mut out = std::io::stdout();
    out.write_all(bytes).and(out.flush())
}

impl Executions {
    pub(super) async fn logs(&self, Options { execution, node, follow, tail }: Options) -> anyhow::Result<()> {
        let meta = self.find(&execution).await?.metadata;
        let mut logs = self.sources(&meta).await?;
        logs.retain(|log, _| node.as_ref().is_none_or(|node| log.is_within(node)));
        if logs.is_empty() {
            let what = node.map_or(execution.clone(), |node| format!("node {node} of {execution}"));
            match self.store {
                Some(_) => bail!("{what} has no pods, and no logs in the history"),
                None => bail!("{what} has no pods\nFor the logs of deleted pods, {GIVE_STORE}"),
            }
        }
        let params = LogParams { follow, tail_lines: tail.map(i64::from), ..LogParams::default() };
        for (log, Sources { pod, history }) in logs {
            eprintln!("==> {} (pod {}) <==", safe(&log.node), safe(&log.pod));
            let refusal = match pod {
                Some(pod) => match self.print_log_of(&pod, params.clone()).await? {
                    Some(refusal) => Some(refusal),
                    None => continue,
                },
                None => None,
            };
            match (history, refusal) {
                (Some(history), _) => {
                    write(last_lines(&history.read_listed(&Files::of(&meta).log(&log)).await?, tail))?
                }
                // It has not started, or it is gone.
                (None, Some(kube::Error::Api(status))) if matches!(status.code, 400 | 404) => {
                    eprintln!("{}", safe(&status.message))
                }
                (None, Some(error)) => return Err(explain(error)),
                (None, None) => {}
            }
        }
        Ok(())
    }

    async fn sources(&self, execution: &Meta) -> anyhow::Result<BTreeMap<Log, Sources<'_>>> {
        let mut logs = BTreeMap::<_, Sources>::new();
        let pods = self.watcher.list_labelled::<Pod>(&kinds::POD, &self.namespace, (WORKFLOW, &execution.name)).await;
        for pod in pods.context("cannot list the pods")? {
            if let Some(log) = Log::of(&pod.metadata, execution) {
                logs.entry(log).or_default().pod = Some(pod);
            }
        }
        let Some(history) = self.history() else { return Ok(logs) };
        match history.logs(&Files::of(execution)).await {
            Ok(saved) => saved.into_iter().for_each(|log| logs.entry(log).or_default().history = Some(history)),
            Err(error) => eprintln!("The logs of deleted pods are not shown: {}", safe(&error.to_string())),
        }
        Ok(logs)
    }

    /// Returns the API server's refusal, if it has printed nothing.
    async fn print_log_of(&self, pod: &Pod, params: LogParams) -> anyhow::Result<Option<kube::Error>> {
        let api = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(self.client.clone(), &self.namespace);
        let params = LogParams { container: Log::container(pod).map(str::to_owned), ..params };
        let mut log = match api.log_stream(&pod.metadata.name, &params).await {
            Ok(log) => Box::pin(log),
            Err(refusal) => return Ok(Some(refusal)),
        };
        let mut chunk = vec![0; 16 << 10];
        while let length @ 1.. = log.read(&mut chunk).await? {
            write(&chunk[..length])?;
        }
        Ok(None)
    }
}
