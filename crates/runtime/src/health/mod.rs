//! The node health table. `node-health` writes it; every controller that creates pods reads it.

mod policy;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use berth_api::{
    Amount, Key, Labels,
    pod::{Pod, PodSpec},
};
use parking_lot::RwLock;

pub use self::policy::{Effect, HealthPolicy};
use crate::{Channel, Context, Wake, WorkQueue};

/// What is wrong with one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SickNode {
    pub labels: Labels,
    /// The worst effect that the labels have on each resource.
    pub effects: BTreeMap<String, Effect>,
    pub outage: Option<Outage>,
    /// The resources that no new pod can have there.
    pub unusable: BTreeMap<String, Loss>,
}

/// Why a whole node takes no new pods. Those that it has are left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Cordoned,
    NotReady,
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub amount: Amount,
    /// Less than `amount` if the node has stopped reporting devices that it had.
    pub reported: Amount,
}

/// The table is complete before any controller makes a pass. It stays empty if nothing keeps it.
#[derive(Clone)]
pub struct Health(Arc<Table>);

struct Table {
    policy: HealthPolicy,
    sick: RwLock<BTreeMap<String, Arc<SickNode>>>,
    changes: Channel<String>,
    is_kept: AtomicBool,
}

impl Health {
    pub fn new(policy: HealthPolicy) -> Self {
        Self(Arc::new(Table { policy, sick: RwLock::default(), changes: Channel::new(256), is_kept: false.into() }))
    }

    pub fn policy(&self) -> &HealthPolicy {
        &self.0.policy
    }

    /// The right to write the table.
    pub fn keep(&self) -> HealthKeeper {
        self.0.is_kept.store(true, Ordering::Relaxed);
        HealthKeeper(self.0.clone())
    }

    /// Whether an empty table means that every node is well.
    pub fn is_kept(&self) -> bool {
        self.0.is_kept.load(Ordering::Relaxed)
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

    /// Makes passes for the keys that a node leads to, whenever its entry changes. After missed changes, `keys` is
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

pub struct HealthKeeper(Arc<Table>);

impl HealthKeeper {
    /// Records a node as sick, or as well or gone. Returns whether that is news, and announces it only then.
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

    fn with_gpu(effect: Effect) -> SickNode {
        SickNode { effects: [("gpu".to_owned(), effect)].into(), ..SickNode::default() }
    }

    #[test]
    fn only_a_pod_that_uses_a_no_execute_resource_must_move() {
        let health = Health::new(HealthPolicy::default());
        let keeper = health.keep();
        keeper.set("evict", Some(with_gpu(Effect::NoExecute)));
        keeper.set("testing", Some(with_gpu(Effect::NoSchedule)));
        keeper.set("cordoned", Some(SickNode { outage: Some(Outage::Cordoned), ..SickNode::default() }));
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
    async fn only_news_is_announced() {
        let health = Health::new(HealthPolicy::default());
        let (keeper, mut changes) = (health.keep(), health.0.changes.listen());
        let sick = Some(with_gpu(Effect::NoExecute));
        for (node, state) in [("well", None), ("a", sick.clone()), ("a", sick.clone()), ("b", sick), ("a", None)] {
            keeper.set(node, state);
        }
        for node in ["a", "b", "a"] {
            assert_eq!(changes.next().await, Wake::For(node.to_owned()));
        }
    }
}
