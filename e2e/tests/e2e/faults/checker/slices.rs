//! A larger slice asks for what it adds to its base, and holds all of it from the write that admits it.

use super::{Breach, Checker};
use crate::faults::facts::{Standing, Workload};

impl Checker {
    /// A new version of a Workload, as it counts beside its job's other slices.
    pub(super) fn among_slices(&mut self, mut new: Workload) -> Workload {
        if new.standing == Standing::Finished {
            self.superseded.remove(&new.uid);
        } else if self.superseded.contains(&new.uid) {
            new.standing = Standing::Finished;
        }
        if let Some(base) = self.workloads.values_mut().find(|base| new.replaces(base) && base.holds_quota()) {
            if new.may_run {
                base.standing = Standing::Finished;
                self.superseded.insert(base.uid.clone());
            } else {
                (new.demand, new.gpus) = (new.demand - base.demand, new.gpus - base.gpus);
            }
        }
        new
    }

    /// For a cluster at rest.
    pub(super) fn check_slices_are_finished(&mut self) {
        let left = self.workloads.values().filter(|workload| self.superseded.contains(&workload.uid));
        for Workload { queue, own_name, .. } in left.cloned().collect::<Vec<_>>() {
            self.report(&queue, Breach::QuotaWithoutPods, &format!("{own_name} was replaced, and is not finished"));
        }
    }
}
