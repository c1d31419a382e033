//! The `slack-queue` controller: lowers what one ClusterQueue lends by the capacity that sick nodes have lost.

mod plan;

use std::sync::Arc;

use berth_api::{
    Findings, Key, Quantity, kinds,
    kueue::{ClusterQueue, ResourceFlavor},
    syntax,
};
use berth_nodes::{Health, slack};
use berth_runtime::{Change, Context, Controller, Event, Gauges, Outcome, Priority, RateLimit, Source, Store};
use serde::Deserialize;
use serde_json::Value;

use self::plan::{Plan, PlanError, plan};

const UNUSABLE: (&str, &str) = ("berth_slack_queue_unusable", "Capacity on a flavor's nodes that no new pod can have.");
const SHORTFALL: (&str, &str) = ("berth_slack_queue_shortfall", "Unusable capacity beyond the slack queue's quota.");
const LENDABLE: (&str, &str) = ("berth_slack_queue_lendable", "Quota that the slack queue lends.");
const BLOCKED: (&str, &str) = ("berth_slack_queue_blocked", "1 while the slack queue cannot be adjusted.");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The ClusterQueue. Without one, the controller stays idle.
    name: String,
}

impl Config {
    pub fn check(&self, field: &str, findings: &mut Findings) {
        if !self.name.is_empty() {
            findings.check(format_args!("{field}.name"), syntax::dns_subdomain(&self.name));
        }
    }
}

struct Slack {
    context: Context,
    health: Health,
    key: Key,
    queues: Store<ClusterQueue>,
    flavors: Store<ResourceFlavor>,
}

pub fn start(context: &Context, config: &Config, health: &Health) {
    if config.name.is_empty() {
        return tracing::info!("slack-queue stays idle: slackQueue.name is not set");
    }
    if !health.is_monitored() {
        return tracing::warn!("slack-queue stays idle: it needs node-health, which is not following Nodes");
    }
    let this = Arc::new(Slack {
        context: context.clone(),
        health: health.clone(),
        key: Key::cluster(&config.name),
        queues: context.watch(Source::optional(kinds::CLUSTER_QUEUE)),
        flavors: context.watch(Source::optional(kinds::RESOURCE_FLAVOR)),
    });
    let [by_queue, by_flavor, by_node] = [(); 3].map(|()| this.key.clone());
    let controller = Controller::new(context, "lending", RateLimit::workers(1))
        .related_when(
            &this.queues,
            |queue| (queue.metadata.generation, queue.metadata.annotation(slack::ANNOTATION).map(str::to_owned)),
            move |queue| Some(queue.metadata.key()).filter(|key| *key == by_queue),
        )
        .related(&this.flavors, move |_| [by_flavor.clone()]);
    health.wake(context, controller.queue(), move |_| [by_node.clone()]);
    controller.queue().add(this.key.clone());
    controller.run(this.clone(), |this, _| this.reconcile());
    context.metrics.gauges(move |gauges| this.report(gauges));
}

impl Slack {
    fn plan(&self, queue: &ClusterQueue) -> Result<Plan, PlanError> {
        let labels = |name: &str| self.flavors.named(name).map(|flavor| flavor.spec.node_labels.clone());
        plan(queue, |flavor| labels(flavor).unwrap_or_default(), &self.health.sick_nodes())
    }

    async fn reconcile(self: Arc<Self>) -> Outcome {
        let Some(queue) = self.queues.get(&self.key) else {
            tracing::warn!("the slack queue does not exist");
            return Ok(None);
        };
        let record = |event: &Event| self.context.recorder.record(&kinds::CLUSTER_QUEUE, &queue.metadata, event);
        let Ok(plan) =
            self.plan(&queue).inspect_err(|error| record(&Event::warning(error.reason(), error.to_string())))
        else {
            return Ok(None);
        };
        plan.warnings().for_each(|warning| record(&warning));
        if plan.is_met_by(&queue) {
            return Ok(None);
        }
        // The list of quotas is written whole, so it starts from the server's own text and not from our types.
        let Some(before) = self.context.api.get::<Value>(&kinds::CLUSTER_QUEUE, &self.key).await? else {
            return Ok(None);
        };
        if let Some(change) = Change::edit(&queue.metadata, &before, &plan.applied_to(before.clone())) {
            self.context.writer.send(&self.queues, change, Priority::Urgent).await?;
            plan.changes().for_each(|change| record(&change));
        }
        Ok(None)
    }

    fn report(&self, gauges: &mut Gauges) {
        if !self.context.is_leading() {
            return;
        }
        let name = ("cluster_queue", self.key.name());
        let rows = match self.queues.get(&self.key).map(|queue| self.plan(&queue)) {
            Some(Ok(plan)) => plan.rows,
            Some(Err(error)) => return gauges.count(BLOCKED, &[name, ("reason", error.reason())], 1),
            None => return gauges.count(BLOCKED, &[name, ("reason", "NotFound")], 1),
        };
        for row in rows {
            let labels = [name, ("flavor", &row.flavor), ("resource", &row.resource)];
            for (metric, amount) in [(UNUSABLE, row.unusable), (SHORTFALL, row.shortfall()), (LENDABLE, row.lendable())]
            {
                gauges.set(metric, &labels, Quantity::of(&row.resource, amount).to_f64());
            }
        }
    }
}
