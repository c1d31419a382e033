//! Plays the jobs of bare Workloads: finishes each after its run time, and gives its quota back if it is evicted.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{Timestamp, Unit};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    client::{IN_FLIGHT, MERGE, Seen, Watch},
    stage::Stage,
};

/// One Workload's times.
pub(super) struct Life {
    pub(super) created: Instant,
    /// The admission that it finished in.
    pub(super) admitted: Option<Instant>,
    pub(super) evictions: u32,
    finished: bool,
}

/// Returns once `count` Workloads have finished.
pub(super) async fn run(
    stage: &Stage<'_>,
    mut watch: Watch,
    count: usize,
    run_time: impl Fn(&str) -> Duration,
) -> Result<HashMap<String, Life>> {
    let (mut lives, mut finished) = (HashMap::new(), 0);
    let (mut writes, places) = (JoinSet::new(), Arc::new(Semaphore::new(IN_FLIGHT)));
    let mut latest_write = HashMap::new();
    while finished < count {
        let (at, seen) = watch.next().await?;
        while let Some(written) = writes.try_join_next() {
            written.unwrap_or(Ok(()))?;
        }
        let name = seen.metadata.name.clone();
        let life =
            lives.entry(name.clone()).or_insert(Life { created: at, admitted: None, evictions: 0, finished: false });
        let (due, patch) = if seen.is("Finished") {
            finished += usize::from(!std::mem::replace(&mut life.finished, true));
            continue;
        } else if seen.is("Evicted") && seen.is("QuotaReserved") {
            life.evictions += u32::from(life.admitted.take().is_some());
            let mut patch =
                with(seen, &[("QuotaReserved", "False", "Pending"), ("Admitted", "False", "NoReservation")]);
            patch["status"]["admission"] = Value::Null;
            (at, patch)
        } else if seen.is("Admitted") {
            (*life.admitted.get_or_insert(at) + run_time(&name), with(seen, &[("Finished", "True", "Succeeded")]))
        } else {
            continue;
        };

        let (client, workloads, places) = (stage.client.clone(), stage.workloads(), places.clone());
        let target = format!("{name}/status");
        let write = writes.spawn(async move {
            sleep_until(due).await;
            let _place = places.acquire().await;
            // After a conflict the watch brings the newer version, and that gets a write of its own.
            let is_conflict = |error: &anyhow::Error| {
                matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
            };
            client.patch(&workloads, &target, MERGE, &patch).await.err().filter(|error| !is_conflict(error)).map_or(Ok(()), Err)
        });
        latest_write.insert(name, write).into_iter().for_each(|outdated| outdated.abort());
    }
    Ok(lives)
}

/// The patch that sets conditions, each a type, a status and a reason, on the version that was seen.
fn with(seen: Seen, changes: &[(&str, &str, &str)]) -> Value {
    let now = Timestamp::now().round(Unit::Second).unwrap_or_default();
    let mut conditions = seen.status.conditions;
    for (r#type, status, reason) in changes {
        conditions.retain(|condition| condition["type"] != *r#type);
        conditions.push(
            json!({"type": r#type, "status": status, "reason": reason, "message": "", "lastTransitionTime": now}),
        );
    }
    json!({"metadata": {"resourceVersion": seen.metadata.resource_version}, "status": {"conditions": conditions}})
}
