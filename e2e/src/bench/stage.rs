//! What every scenario has: a namespace, a manager, and ways to wait for it and to measure it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::{eventually, eventually_within};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    client::{Client, Collection, MERGE, Seen},
    contender::Running,
    meter::{self, Reading},
    objects::{self, KUEUE},
    report::Figures,
};

pub(super) fn shrunk(full: usize, percent: u16) -> usize {
    (full * usize::from(percent)).div_ceil(100)
}

pub(super) struct Stage<'c> {
    pub(super) client: Client,
    pub(super) kubeconfig: PathBuf,
    pub(super) manager: Running<'c>,
    /// The namespace, which also begins the name of whatever has none.
    pub(super) name: String,
    percent: u16,
}

impl<'c> Stage<'c> {
    pub(super) async fn new(
        client: kube::Client,
        kubeconfig: PathBuf,
        manager: Running<'c>,
        name: String,
        percent: u16,
    ) -> Result<Self> {
        let client = Client::new(client);
        client.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await?;
        Ok(Self { client, kubeconfig, manager, name, percent })
    }

    pub(super) fn size(&self, full: usize) -> usize {
        shrunk(full, self.percent)
    }

    pub(super) fn workloads(&self) -> Collection {
        Collection::new(KUEUE, "Workload", &self.name)
    }

    pub(super) fn queue(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }

    /// Makes ClusterQueues with these specs, each with a LocalQueue of its name, and waits until they are active.
    pub(super) async fn make_queues(&self, count: usize, spec: impl Fn(usize) -> Value) -> Result<()> {
        self.make_queues_of(&json!({}), count, spec).await
    }

    /// The same, for a flavor with this spec.
    pub(super) async fn make_queues_of(
        &self,
        flavor: &Value,
        count: usize,
        spec: impl Fn(usize) -> Value,
    ) -> Result<()> {
        self.client.create_when_served(&objects::kueue("ResourceFlavor", "", &self.name, flavor)).await?;
        for index in 0..count {
            let name = self.queue(index);
            let local = objects::kueue("LocalQueue", &self.name, &name, &json!({"clusterQueue": name}));
            for queue in [objects::kueue("ClusterQueue", "", &name, &spec(index)), local] {
                self.client.create_when_served(&queue).await?;
            }
        }
        eventually("the last queue to be active", async || {
            let last =
                self.client.get(&Collection::new(KUEUE, "LocalQueue", &self.name), &self.queue(count - 1)).await?;
            ensure!(serde_json::from_value::<Seen>(last)?.is("Active"), "it is not");
            Ok(())
        })
        .await?;
        self.settle().await
    }

    pub(super) async fn set_quota(&self, queue: usize, cpus: usize) -> Result<()> {
        let patch = json!({"spec": objects::quota(&self.name, cpus)});
        self.client.patch(&Collection::new(KUEUE, "ClusterQueue", ""), &self.queue(queue), MERGE, &patch).await
    }

    /// Waits for two seconds in which the manager hardly runs, and little but Leases is written.
    pub(super) async fn settle(&self) -> Result<()> {
        let progress = async || {
            let list: Seen = serde_json::from_str(&self.client.text("/api/v1/namespaces?limit=1").await?)?;
            anyhow::Ok((meter::cpu_seconds(self.manager.pid())?, list.metadata.resource_version.parse::<u64>()?))
        };
        eventually_within(Duration::from_mins(30), "the manager to settle", async || {
            let before = progress().await?;
            sleep(Duration::from_secs(2)).await;
            let after = progress().await?;
            let (cpu, writes) = (after.0 - before.0, after.1 - before.1);
            ensure!(cpu < 0.06 && writes <= 4, "it took {cpu:.2} s of CPU, and there were {writes} writes");
            Ok(())
        })
        .await
    }

    pub(super) async fn reading(&self) -> Result<Reading> {
        Reading::take(&self.client, Some(self.manager.pid())).await
    }

    /// What has been used since `before`, including all that the manager has put off until now.
    pub(super) async fn cost(&self, before: &Reading) -> Result<Figures> {
        self.settle().await?;
        let mut figures = Figures::used(before, &self.reading().await?);
        figures.set("peak memory (MiB)", meter::peak_mib(self.manager.pid())?);
        Ok(figures)
    }

    /// Times `work`, and adds its cost.
    pub(super) async fn measure(&self, work: impl AsyncFnOnce(Instant) -> Result<Figures>) -> Result<Figures> {
        let (before, began) = (self.reading().await?, Instant::now());
        let own = work(began).await?;
        let mut figures = Figures::default();
        figures.set("time (s)", began.elapsed().as_secs_f64());
        Ok(figures.and(own).and(self.cost(&before).await?))
    }
}
