//! Lifts the scheduling gate that only Berth knows, once Berth no longer runs the queues.

use std::time::Duration;

use berth_api::{Object, kinds, pod::names::QUOTA_GATE};
use berth_runtime::{ApiError, Change, Context, Priority};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

/// Longer than a pod's creation can take once a webhook has gated it.
const CREATION: Duration = Duration::from_secs(35);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduling_gates: Vec<Value>,
}

type Pod = Object<Spec>;

/// Returns how many pods had it.
pub(crate) async fn lift_all(context: &Context) -> Result<usize, ApiError> {
    let unscheduled = format!("{}?fieldSelector=spec.nodeName%3D", kinds::POD.collection_path(""));
    let mut pods: Vec<Pod> = context.api.list(&unscheduled).await?;
    pods.retain(|pod| without_gate(pod).is_some());
    let count = pods.len();
    stream::iter(pods).map(|pod| lift(context, pod)).buffer_unordered(8).try_collect::<()>().await?;
    Ok(count)
}

/// For while Kueue is in charge. The webhooks gate no pod then, so only those that were on their way can follow.
pub(crate) async fn hand_over(context: &Context) {
    for delay in [Duration::ZERO, CREATION] {
        sleep(delay).await;
        while let Err(error) = lift_all(context).await {
            tracing::warn!(%error, "cannot lift the gate {QUOTA_GATE} for Kueue; trying again");
            sleep(RETRY).await;
        }
    }
}

async fn lift(context: &Context, mut pod: Pod) -> Result<(), ApiError> {
    while let Some(change) = without_gate(&pod) {
        match context.writer.send_uncached(&kinds::POD, change, Priority::Urgent).await {
            Err(error) if error.is_stale() => {
                pod = context.api.get(&kinds::POD, &pod.metadata.key()).await?.unwrap_or_default();
            }
            sent => return sent.map(drop),
        }
    }
    Ok(())
}

fn without_gate(pod: &Pod) -> Option<Change> {
    let gates = &pod.spec.scheduling_gates;
    let kept: Vec<_> = gates.iter().filter(|gate| gate["name"] != QUOTA_GATE).collect();
    (kept.len() < gates.len()).then(|| Change::merge(&pod.metadata, json!({"spec": {"schedulingGates": kept}})))
}
