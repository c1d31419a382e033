//! Keeps a connection to each MultiKueueCluster, and its condition `Active`.

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    Key, after,
    kueue::{
        ClusterSource, MultiKueueCluster,
        names::{RESOURCE_IN_USE, condition::ACTIVE},
    },
};
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit, WorkQueue};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::DropGuard;

use crate::{
    connection::Connection,
    state::{Link, MultiKueue},
};

const CONNECTED: (&str, &str) =
    ("berth_multikueue_cluster_connected", "1 while the leader is connected to this worker cluster.");

struct Clusters {
    this: Arc<MultiKueue>,
    /// The queues of the loop over jobs, and of this one.
    jobs: WorkQueue,
    own: WorkQueue,
    connections: Mutex<HashMap<String, (ClusterSource, DropGuard)>>,
}

pub(crate) fn start(this: &Arc<MultiKueue>, jobs: WorkQueue) {
    let measured = this.clone();
    this.context.metrics.gauges(move |gauges| {
        for (name, link) in measured.links.read().iter() {
            gauges.count(CONNECTED, &[("cluster", name)], matches!(link, Link::Connected(_)).into());
        }
    });
    let controller = Controller::new(&this.context, "multikueue-cluster", RateLimit::workers(4));
    let clusters = Clusters { this: this.clone(), jobs, own: controller.queue(), connections: Mutex::default() };
    controller.of(&this.declared.clusters).run(Arc::new(clusters), Clusters::reconcile);
}

impl Clusters {
    async fn reconcile(self: Arc<Self>, key: Key) -> Outcome {
        let (this, name, now) = (&self.this, key.name(), Timestamp::now());
        let Some(cluster) = this.declared.clusters.get(&key) else {
            self.connections.lock().remove(name);
            this.links.write().remove(name);
            return Ok(None);
        };
        self.connect(&cluster);
        let (meta, mut status) = (&cluster.metadata, cluster.status.clone());
        let link = this.links.read().get(name).cloned();
        match &link {
            Some(Link::Connected(_)) => status.conditions.set(meta, ACTIVE, true, ACTIVE, "Connected", now),
            Some(Link::Failed(reason, message)) => status.conditions.set(meta, ACTIVE, false, reason, message, now),
            // The stored time of a loss outlasts a restart.
            Some(Link::Connecting) | None => {}
        }
        // Its jobs would otherwise run on where no one follows them.
        let is_in_use = !this.declared.by_worker.keys(name).is_empty()
            || match link {
                Some(Link::Connected(worker)) => worker.has_copies_to_delete(),
                other => matches!(other, Some(Link::Connecting)),
            };
        let change = match (meta.is_deleting(), meta.has_finalizer(RESOURCE_IN_USE)) {
            (false, false) => Change::add_finalizer(meta, RESOURCE_IN_USE),
            (true, true) if !is_in_use => Change::remove_finalizer(meta, RESOURCE_IN_USE),
            _ if status != cluster.status => Change::merge(meta, json!({"status": status})).to_status(),
            (is_deleting, _) => return Ok(is_deleting.then(|| after(now, SignedDuration::from_secs(1)))),
        };
        this.context.writer.send(&this.declared.clusters, change, Priority::Urgent).await.map(|_| None)
    }

    fn connect(&self, MultiKueueCluster { metadata, spec, .. }: &MultiKueueCluster) {
        let (mut connections, name) = (self.connections.lock(), &metadata.name);
        if connections.get(name).is_some_and(|(source, _)| *source == spec.cluster_source) {
            return;
        }
        connections.remove(name);
        self.this.links.write().insert(name.clone(), Link::Connecting);
        let connection = Connection {
            this: self.this.clone(),
            name: name.clone(),
            jobs: self.jobs.clone(),
            clusters: self.own.clone(),
        };
        let task = self
            .this
            .context
            .tasks
            .spawn_scoped(format!("worker {name}"), connection.keep(spec.cluster_source.clone()));
        connections.insert(name.clone(), (spec.cluster_source.clone(), task));
    }
}
