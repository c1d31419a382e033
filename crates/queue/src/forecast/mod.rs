//! The webhook that answers a Forecast. Every replica serves it, and nothing is written.
//!
//! Anyone in the cluster can reach the webhook's port, so a question names its objects by UID: only those who may read
//! an object know that.

mod pace;
mod service;

use std::{collections::HashSet, sync::Arc};

use berth_api::{
    forecast::{self, Estimate, Forecast, ForecastSpec, ForecastStatus, QueueBudget},
    kueue::LocalQueue,
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use self::service::Service;
use crate::queueing::Queueing;

pub(crate) fn start(this: &Arc<Queueing>) -> Webhook {
    Webhook::new(forecast::KIND, Owner::Berth, Phase::Mutate, &Service::start(this), answer)
}

async fn answer(service: Arc<Service>, review: Review) -> Result<Answer, Answer> {
    if !review.dry_run {
        return Err(Answer::refusal("a Forecast is never stored; ask with --dry-run=server, or dryRun=All"));
    }
    let (Forecast { spec: ForecastSpec { workloads, local_queues }, .. }, _) = review.objects()?;
    let budgets = budgets(&service.queueing, &local_queues);
    let mut status = ForecastStatus { at: Some(Timestamp::now()), budgets, ..ForecastStatus::default() };
    if !workloads.is_empty() {
        let asked = Instant::now();
        let made = service.latest(asked, &workloads).await;
        let made = made.ok_or_else(|| Answer::refusal("the scheduler is busy; ask again in a moment"))?;
        let estimate = |uid: String| {
            let (_, estimate) = made.estimates.get(uid.as_str())?;
            // The reason that is stored with the Workload may be newer than that of an earlier forecast.
            let reason = estimate.reason.as_ref().filter(|_| made.began >= asked).cloned();
            Some((uid, Estimate { reason, ..estimate.clone() }))
        };
        (status.at, status.estimates) = (Some(made.at), workloads.into_iter().filter_map(estimate).collect());
    }
    let mut object = review.object.to_value();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("spec");
        fields.insert("status".into(), json!(status));
    }
    Ok(Answer::edited(object))
}

/// Those of the ClusterQueues that the LocalQueues with these UIDs lead to.
fn budgets(this: &Queueing, local_queues: &[String]) -> Vec<QueueBudget> {
    let (uids, policies): (HashSet<_>, _) = (local_queues.iter().collect(), this.policies.store.all());
    let named = |queue: Arc<LocalQueue>| uids.contains(&queue.metadata.uid).then(|| queue.spec.cluster_queue.clone());
    let queues: HashSet<_> = this.stores.local_queues.each().filter_map(named).collect();
    let mut budgets = QueueBudget::all(policies.iter().map(Arc::as_ref));
    budgets.retain(|budget| queues.contains(&budget.cluster_queue));
    budgets
}
