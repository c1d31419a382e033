//! The logs of an execution's pods, oldest first.

use std::io::Write;

use anyhow::ensure;
use berth_api::pod::names::WORKFLOW;
use berth_flyte::names::{NODE_ANNOTATION, PRIMARY_CONTAINER};
use clap::Args;
use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};

use super::executions::{Executions, explain};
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

impl Executions {
    pub(super) async fn logs(&self, Options { execution, node, follow, tail }: Options) -> anyhow::Result<()> {
        let uid = self.get(&execution).await?.metadata.uid;
        let api = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let own = ListParams::default().labels(&format!("{WORKFLOW}={execution}"));
        let path = |pod: &Pod| pod.annotations().get(NODE_ANNOTATION).cloned().unwrap_or_default();
        let is_chosen = |pod: &Pod| {
            pod.owner_references().iter().any(|owner| owner.uid == uid)
                && node.as_ref().is_none_or(|node| format!("{}/", path(pod)).starts_with(&format!("{node}/")))
        };
        let mut pods = api.list_metadata(&own).await.map_err(explain)?.items;
        let mut pods: Vec<_> = pods.drain(..).map(|pod| Pod { metadata: pod.metadata, ..Pod::default() }).collect();
        pods.retain(is_chosen);
        pods.sort_by_key(|pod| (pod.creation_timestamp().map(|time| time.0), path(pod), pod.name_any()));
        ensure!(
            !pods.is_empty(),
            "{} has no pods",
            node.map_or(execution.clone(), |node| format!("node {node} of {execution}"))
        );

        let (mut out, mut chunk) = (std::io::stdout(), vec![0; 16 << 10]);
        for pod in &pods {
            eprintln!("==> {} (pod {}) <==", safe(&path(pod)), pod.name_any());
            let container = pod.annotations().get(PRIMARY_CONTAINER).cloned();
            let params = LogParams { container, follow, tail_lines: tail.map(i64::from), ..LogParams::default() };
            let log = match api.log_stream(&pod.name_any(), &params).await {
                Ok(log) => log,
                // It has not started, or it is gone.
                Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404) => {
                    eprintln!("{}", safe(&status.message));
                    continue;
                }
                Err(error) => return Err(explain(error)),
            };
            futures::pin_mut!(log);
            while let length @ 1.. = log.read(&mut chunk).await? {
                if out.write_all(&chunk[..length]).and(out.flush()).is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
