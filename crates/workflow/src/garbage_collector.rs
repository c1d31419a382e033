//! The garbage collector, which deletes completed workflows. Their pods and Workloads go with them.

use std::{collections::HashSet, sync::Arc, time::Instant};

use berth_api::{FlyteWorkflow, Key, Meta, kinds};
use berth_flyte::names::label;
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde_json::json;

use crate::{
    controller::Workflows,
    error::ReconcileError,
    metadata::{COMPLETED_TIME, foreign_finalizers, has_completed},
    unsaved::Progress,
};

pub(crate) fn start(workflows: &Arc<Workflows>) {
    let controller = Controller::new(&workflows.context, "garbage", RateLimit::workers(1));
    controller.queue().add(Key::cluster("all"));
    controller.run(workflows.clone(), |workflows, _| async move { workflows.collect().await });
}

/// The current hour and the `ttl` hours before it are kept.
fn has_expired(meta: &Meta, ttl: u16, now: Timestamp) -> bool {
    let (ttl, this_hour) = (i64::from(ttl), now.as_second().div_euclid(3600));
    let completed = meta.label(label::COMPLETED_TIME).and_then(|text| DateTime::strptime(COMPLETED_TIME, text).ok());
    let completed = completed.and_then(|time| Offset::UTC.to_timestamp(time).ok());
    let hour_of_day = meta.label(label::HOUR_OF_DAY).and_then(|text| text.parse::<u8>().ok());
    match (completed, hour_of_day) {
        _ if ttl == 0 => false,
        (Some(time), _) => this_hour - time.as_second().div_euclid(3600) > ttl,
        // This label has no day, so after 23 hours it would look new again.
        (None, Some(hour)) => (this_hour - i64::from(hour)).rem_euclid(24) >= ttl.min(23),
        (None, None) => now.duration_since(meta.created()).as_hours() > ttl,
    }
}

impl Workflows {
    async fn collect(&self) -> Outcome {
        let (began, now, kind) = (Instant::now(), Timestamp::now(), kinds::FLYTE_WORKFLOW);
        let mut all = self.context.api.list_metadata(&kind).await?;
        all.retain(|meta| has_completed(meta) || meta.label(label::HISTORY).is_some());
        // Those whose part of the store is down. Each try could take minutes.
        let mut skipped = HashSet::new();
        for meta in &all {
            let send = |change| self.context.writer.send_uncached(&kind, change, Priority::Routine);
            // The controller does not see a workflow with this label, whoever has put it there.
            let kept = foreign_finalizers(meta);
            if meta.label(label::HISTORY).is_some()
                && kept.len() < meta.finalizers.len()
                && let Err(error) = send(Change::merge(meta, json!({"metadata": {"finalizers": kept}}))).await
            {
                tracing::warn!(%error, "cannot remove the finalizer of a completed workflow");
            }
            if has_expired(meta, self.config.max_ttl_hours, now)
                && !meta.is_deleting()
                && !skipped.contains(&meta.namespace)
            {
                if let Err(error) = self.complete_history(meta).await {
                    tracing::warn!(%error, "an expired workflow stays until its history is saved");
                    skipped.insert(&meta.namespace);
                    continue;
                }
                let failure = send(Change::delete(meta)).await.err().filter(|error| !error.is_stale());
                self.metrics.collected.inc(&[("result", if failure.is_some() { "failure" } else { "success" })]);
                if let Some(error) = failure {
                    tracing::warn!(%error, "cannot delete an expired workflow");
                }
            }
        }
        self.metrics.collections.observe(&[], began.elapsed().as_secs_f64());
        Ok(Timestamp::now().checked_add(self.config.gc_interval.0).ok())
    }

    /// A last try at what is missing, such as the logs on a node that did not answer.
    async fn complete_history(&self, meta: &Meta) -> Result<(), ReconcileError> {
        if meta.label(label::HISTORY) != Some(label::SAVED)
            && let Some(object) = self.context.api.get::<FlyteWorkflow>(&kinds::FLYTE_WORKFLOW, &meta.key()).await?
            && object.metadata.uid == meta.uid
        {
            let mut progress = Progress::default();
            while self.save_history(&object, &mut progress).await?.is_none() {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflow_is_kept_for_its_hours_across_midnight() {
        let now = "2026-01-01T01:30:00Z".parse().unwrap();
        let cases = [
            (label::COMPLETED_TIME, "2025-12-31.22", 3, false),
            (label::COMPLETED_TIME, "2025-12-31.21", 3, true),
            (label::COMPLETED_TIME, "2025-12-30.01", 48, false),
            (label::COMPLETED_TIME, "2020-01-01.00", 0, false),
            (label::COMPLETED_TIME, "2026-01-01.02", 1, false),
            (label::COMPLETED_TIME, "nonsense", 3, true),
            (label::HOUR_OF_DAY, "1", 3, false),
            (label::HOUR_OF_DAY, "23", 3, false),
            (label::HOUR_OF_DAY, "22", 3, true),
            (label::HOUR_OF_DAY, "2", 48, true),
            (label::HOUR_OF_DAY, "3", 23, false),
        ];
        for (key, value, ttl, want) in cases {
            let meta = Meta { labels: [(key.to_owned(), value.to_owned())].into(), ..Meta::default() };
            assert_eq!(has_expired(&meta, ttl, now), want, "{key}={value} with {ttl} hours");
        }
    }
}
