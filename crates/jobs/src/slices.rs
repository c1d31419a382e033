//! The writes of a job's controller that only a job with slices needs.

use std::{cmp::Reverse, sync::Arc};

use berth_api::{Key, Meta, kueue::Workload, pod::names::ELASTIC_GATE};
use berth_runtime::ApiError;
use berth_workload::{Lifecycle, LivePods, slice_name};
use jiff::Timestamp;
use serde_json::Value;

use crate::{controller::JobKind, elastic::asks_for_slices, job::JobError, plan::withdraw};

/// How many of a job's past slices stay as a record. An autoscaler makes ever more.
const KEPT_SLICES: usize = 10;

impl JobKind {
    /// Kueue holds the pods that such a job adds only by a gate in its templates, so that must be there for a way back.
    pub(crate) fn gate_for_kueue(&self, meta: &Meta, job: &mut Value) -> Result<(), JobError> {
        if asks_for_slices(&*self.adapter, meta) { self.adapter.gate_templates(job, ELASTIC_GATE) } else { Ok(()) }
    }

    /// Keeps the latest while the job's slices go on. After that, its next Workload needs the name of the first.
    pub(crate) async fn clear_past(&self, mut past: Vec<Arc<Workload>>, goes_on: bool) -> Result<(), ApiError> {
        past.sort_by_key(|slice| Reverse(slice.metadata.created()));
        for (newer, workload) in past.iter().enumerate() {
            let lifecycle = Lifecycle { workload, pods: LivePods::None, now: Timestamp::now() };
            let step = if goes_on && newer < KEPT_SLICES { lifecycle.remove_finalizer() } else { lifecycle.discard() };
            self.jobs.apply(step, None).await?;
        }
        Ok(())
    }

    pub(crate) async fn withdraw_all(&self, replacements: &[Arc<Workload>]) -> Result<(), ApiError> {
        for replacement in replacements {
            self.jobs.apply(withdraw(replacement, Timestamp::now()), None).await?;
        }
        Ok(())
    }

    /// The same for each try, so that one whose answer is lost makes no second slice.
    pub(crate) fn name_after(&self, base: &Workload, job: &Meta) -> String {
        let mut names =
            (0..u32::MAX).map(|n| slice_name(self.adapter.kind(), job, &format!("{}{n}", base.metadata.uid)));
        names.find(|name| self.jobs.stores.workloads.get(&Key::new(&job.namespace, name)).is_none()).unwrap_or_default()
    }
}
