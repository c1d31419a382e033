//! Whether something adds nodes to the cluster.

use std::sync::Arc;

use berth_api::Object;
use berth_nodes::autoscaler::{CONFIG_MAP, NODE_POOL, running_until, status_key};
use berth_runtime::{Source, Store, until};
use jiff::Timestamp;
use tokio::{sync::watch, time::timeout};

use crate::queueing::Queueing;

struct Autoscalers {
    this: Arc<Queueing>,
    node_pools: Store<Object>,
    /// Of cluster-autoscaler.
    running_until: watch::Sender<Option<Timestamp>>,
}

pub(super) fn follow(this: &Arc<Queueing>) {
    let status: Store<Object> = this.context.watch(Source::one(CONFIG_MAP, status_key()));
    let node_pools = this.context.watch(Source::optional(NODE_POOL));
    let all = Arc::new(Autoscalers { this: this.clone(), node_pools, running_until: watch::Sender::default() });
    let (for_pools, for_status) = (all.clone(), all.clone());
    all.node_pools.on_change(move |old, new| {
        if old.is_some() != new.is_some() {
            for_pools.tell();
        }
    });
    // cluster-autoscaler deletes its status whenever it restarts, so a deletion leaves the deadline standing.
    status.on_change(move |_, new| {
        if let Some(status) = new {
            for_status.running_until.send_replace(running_until(&status.metadata));
            for_status.tell();
        }
    });
    this.context.tasks.spawn("autoscaler's deadline", all.tell_at_deadlines());
}

impl Autoscalers {
    fn tell(self: &Arc<Self>) {
        let all = self.clone();
        self.this.scheduler.update(move |scheduler| {
            let is_recent = all.running_until.borrow().is_some_and(|end| end > Timestamp::now());
            scheduler.set_autoscaler(is_recent || all.node_pools.each().next().is_some());
        });
    }

    async fn tell_at_deadlines(self: Arc<Self>) {
        let mut deadlines = self.running_until.subscribe();
        loop {
            let deadline = *deadlines.borrow_and_update();
            if let Some(end) = deadline.filter(|end| *end > Timestamp::now()) {
                let _ = timeout(until(end), deadlines.changed()).await;
            } else {
                self.tell();
                let _ = deadlines.changed().await;
            }
        }
    }
}
