//! Nodes without a kubelet, for scale and for users without root.
//!
//! Their pods act out their commands (see `script`), so one manifest behaves alike here and on a real node. The
//! difference is that a deleted pod ends at once or after its `preStop` sleep, whatever its grace period.

mod kubelet;
mod lifecycle;
mod script;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use serde_json::json;
use tokio::{runtime, sync::oneshot};

use crate::{Cluster, Level, eventually, programs};

/// The description of a node to simulate.
#[derive(Clone, Debug)]
pub struct SimulatedNode {
    name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    allocatable: BTreeMap<String, String>,
}

impl SimulatedNode {
    /// A node with 32 CPUs, 128Gi of memory and room for 110 pods.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self { name: name.clone(), labels: BTreeMap::new(), taints: Vec::new(), allocatable: BTreeMap::new() }
            .label("kubernetes.io/hostname", &name)
            .label("kubernetes.io/os", "linux")
            .label("kubernetes.io/arch", programs::architecture())
            .allocatable("cpu", "32")
            .allocatable("memory", "128Gi")
            .allocatable("ephemeral-storage", "1Ti")
            .allocatable("pods", "110")
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints.push(Taint { key: key.into(), value: Some(value.into()), effect: effect.into(), time_added: None });
        self
    }

    pub fn allocatable(mut self, resource: &str, quantity: &str) -> Self {
        self.allocatable.insert(resource.into(), quantity.into());
        self
    }

    fn object(&self) -> serde_json::Result<Node> {
        let now = jiff::Timestamp::now();
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "Simulated", "lastHeartbeatTime": now, "lastTransitionTime": now,
        });
        serde_json::from_value(json!({
            "metadata": {"name": self.name, "labels": self.labels},
            "spec": {"taints": self.taints},
            "status": {"capacity": self.allocatable, "allocatable": self.allocatable, "conditions": [ready]},
        }))
    }
}

/// Simulated nodes at work on a thread of their own. Dropping this deletes them.
pub struct SimulatedNodes {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl SimulatedNodes {
    /// Registers the nodes and blocks until pods can be scheduled on them.
    pub fn start(cluster: &Cluster, nodes: impl IntoIterator<Item = SimulatedNode>) -> Result<Self> {
        ensure!(cluster.level() >= Level::Control, "simulated nodes need a scheduler, so at least Level::Control");
        let nodes = nodes.into_iter().map(|node| node.object()).collect::<Result<Vec<_>, _>>()?;
        let names: BTreeSet<_> = nodes.iter().map(ResourceExt::name_any).collect();
        let (stop, stopped) = oneshot::channel();

        let launch = || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let client = runtime.block_on(cluster.client_from(cluster.kubeconfig()))?;
            runtime.block_on(register(&client, &nodes, &names))?;
            Ok(thread::spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        never = kubelet::run(&client, &names) => match never {},
                        _ = stopped => unregister(&client, &names).await,
                    }
                });
            }))
        };
        // The caller may be inside a runtime, where blocking on another is not allowed.
        let launched = thread::scope(|scope| scope.spawn(|| cluster.in_network(launch)).join());
        let thread = launched.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

impl Drop for SimulatedNodes {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn register(client: &Client, nodes: &[Node], names: &BTreeSet<String>) -> Result<()> {
    let api = &Api::<Node>::all(client.clone());
    let create = async |node: &Node| {
        let created = api.create(&PostParams::default(), node).await;
        created.map(drop).with_context(|| format!("creating the node {}", node.name_any()))
    };
    stream::iter(nodes).map(Ok).try_for_each_concurrent(16, create).await?;

    // The API server taints each new node, and the controller manager lifts that once it sees the node ready.
    eventually("the simulated nodes to be schedulable", async || {
        for node in api.list(&ListParams::default()).await? {
            let name = node.name_any();
            let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
            let is_tainted = taints.iter().any(|taint| taint.key == "node.kubernetes.io/not-ready");
            ensure!(!(is_tainted && names.contains(&name)), "{name} is tainted as not ready");
        }
        Ok(())
    })
    .await
}

async fn unregister(client: &Client, names: &BTreeSet<String>) {
    let api = &Api::<Node>::all(client.clone());
    // The test may have deleted a node already, or the whole cluster.
    let delete = async |name: &String| drop(api.delete(name, &DeleteParams::default()).await);
    stream::iter(names).for_each_concurrent(16, delete).await;
}
