//! The node health table.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use berth_api::{
    Key, Meta,
    pod::{Pod, PodSpec},
};
use berth_runtime::{Channel, Context, Store, Wake, WorkQueue};
use parking_lot::RwLock;

use crate::{Effect, HealthPolicy, SickNode};

/// The table is complete before any controller reconciles. It stays empty if nothing writes it.
#[derive(Clone)]
pub struct Health(Arc<Table>);

struct Table {
    policy: HealthPolicy,
    sick: RwLock<BTreeMap<String, Arc<SickNode>>>,
    changes: Channel<String>,
    is_monitored: AtomicBool,
}

impl Health {
    pub fn new(policy: HealthPolicy) -> Self {
        Self(Arc::new(Table {
            policy,
            sick: RwLock::default(),
            changes: Channel::new(256),
            is_monitored: false.into(),
        }))
    }

    pub fn policy(&self) -> &HealthPolicy {
        &self.0.policy
    }

    /// The right to write the table.
    pub fn writer(&self) -> HealthWriter {
        self.0.is_monitored.store(true, Ordering::Relaxed);
        HealthWriter(self.0.clone())
    }

    /// Whether an empty table means that every node is well.
    pub fn is_monitored(&self) -> bool {
        self.0.is_monitored.load(Ordering::Relaxed)
    }

    pub fn sick_nodes(&self) -> BTreeMap<String, Arc<SickNode>> {
        self.0.sick.read().clone()
    }

    /// The resource for which a pod must leave its node, if there is one. It is also given for a pod that has ended,
    /// since that resource may be what killed it.
    pub fn must_move(&self, pod: &Pod) -> Option<String> {
        let sick = self.0.sick.read();
        if sick.is_empty() {
            return None;
        }
        let spec: PodSpec = pod.spec.read().ok()?;
        let mut effects = sick.get(&spec.node_name)?.effects.iter();
        let (resource, _) =
            effects.find(|(resource, effect)| **effect == Effect::NoExecute && spec.asks_for(resource))?;
        Some(resource.clone())
    }

    /// Reconciles the `job` of each pod on a node whose entry changes.
    pub fn wake_jobs(&self, context: &Context, queue: WorkQueue, pods: &Store<Pod>, job: fn(&Meta) -> Option<Key>) {
        let node = move |pod: &Pod| job(&pod.metadata).map(|_| pod.node_name()).filter(|node| !node.is_empty());
        let by_node = pods.index(context.controller(), move |pod| node(pod).map(|node| Key::cluster(&node)));
        self.wake(context, queue, move |node| by_node.get(node).into_iter().filter_map(move |pod| job(&pod.metadata)));
    }

    /// Reconciles the keys that a node leads to, whenever its entry changes. After missed changes, `keys` is
    /// asked about every sick node, and about the empty name for those that have healed.
    pub fn wake<I: IntoIterator<Item = Key>>(
        &self,
        context: &Context,
        queue: WorkQueue,
        keys: impl Fn(&str) -> I + Send + Sync + 'static,
    ) {
        let (this, mut changes) = (self.clone(), self.0.changes.listen());
        context.tasks.spawn(format!("{} on node health", context.controller()), async move {
            loop {
                let nodes = match changes.next().await {
                    Wake::For(node) => vec![node],
                    Wake::Missed => this.sick_nodes().into_keys().chain([String::new()]).collect(),
                };
                nodes.iter().flat_map(|node| keys(node)).for_each(|key| queue.add(key));
            }
        });
    }
}

pub struct HealthWriter(Arc<Table>);

impl HealthWriter {
    /// Records a node as sick, or as well or gone. Returns whether that is a change, and announces it only then.
    pub fn set(&self, node: &str, state: Option<SickNode>) -> bool {
        let mut sick = self.0.sick.write();
        if sick.get(node).map(Arc::as_ref) == state.as_ref() {
            return false;
        }
        match state {
            Some(state) => sick.insert(node.to_owned(), Arc::new(state)),
            None => sick.remove(node),
        };
        self.0.changes.announce(node.to_owned());
        true
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Outage;

    fn with_gpu(effect: Effect) -> SickNode {
        SickNode { effects: [("gpu".to_owned(), effect)].into(), ..SickNode::default() }
    }

    #[test]
    fn only_a_pod_that_uses_a_no_execute_resource_must_move() {
        let health = Health::new(HealthPolicy::default());
        let writer = health.writer();
        writer.set("evict", Some(with_gpu(Effect::NoExecute)));
        writer.set("testing", Some(with_gpu(Effect::NoSchedule)));
        writer.set("cordoned", Some(SickNode { outage: Some(Outage::Cordoned), ..SickNode::default() }));
        let must_move = |node: &str, gpus: u32| {
            let spec = json!({"nodeName": node, "containers": [{"resources": {"limits": {"cpu": 1, "gpu": gpus}}}]});
            health.must_move(&Pod { spec: (&spec).into(), ..Pod::default() })
        };
        assert_eq!(must_move("evict", 1).as_deref(), Some("gpu"));
        for (node, gpus) in [("evict", 0), ("testing", 1), ("cordoned", 1), ("well", 1), ("", 1)] {
            assert_eq!(must_move(node, gpus), None, "{node}");
        }
    }

    #[tokio::test]
    async fn only_a_change_is_announced() {
        let health = Health::new(HealthPolicy::default());
        let (writer, mut changes) = (health.writer(), health.0.changes.listen());
        let sick = Some(with_gpu(Effect::NoExecute));
        for (node, state) in [("well", None), ("a", sick.clone()), ("a", sick.clone()), ("b", sick), ("a", None)] {
            writer.set(node, state);
        }
        for node in ["a", "b", "a"] {
            assert_eq!(changes.next().await, Wake::For(node.to_owned()));
        }
    }
}
