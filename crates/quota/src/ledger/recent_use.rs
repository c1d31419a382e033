//! A moving average of what someone holds.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Amount;
use jiff::{SignedDuration, Timestamp};

use super::usage::Usage;

/// Resources are given by their numbers, and summed over flavors.
#[derive(Clone, Default)]
pub(super) struct RecentUse {
    pub(super) held: Usage,
    /// The scheduler has no clock between cycles, so a change of `held` counts from the next.
    settled: Usage,
    settled_at: Timestamp,
    average: BTreeMap<usize, f64>,
}

#[expect(clippy::cast_precision_loss, reason = "averages only order Workloads; what fits is decided in integers")]
pub(super) fn approximate(amount: Amount) -> f64 {
    amount as f64
}

fn total(usage: &Usage, resource: usize) -> f64 {
    approximate(usage.iter().filter(|(fr, _)| fr.resource == resource).map(|(_, amount)| amount).sum())
}

/// The part of an average that is left after this long.
fn remaining(elapsed: SignedDuration, half_life: SignedDuration) -> f64 {
    0.5_f64.powf(elapsed.as_secs_f64().max(0.0) / half_life.as_secs_f64())
}

impl RecentUse {
    /// By resource.
    pub(super) fn averages(&self, now: Timestamp, half_life: SignedDuration) -> impl Iterator<Item = (usize, f64)> {
        let kept = remaining(now.duration_since(self.settled_at), half_life);
        let blend = move |(&resource, old): (&usize, &f64)| {
            (resource, old * kept + total(&self.settled, resource) * (1.0 - kept))
        };
        self.average.iter().map(blend)
    }

    /// The averages, each with what is held on top, so that an admission counts at once.
    pub(super) fn with_held(&self, now: Timestamp, half_life: SignedDuration) -> impl Iterator<Item = (usize, f64)> {
        self.averages(now, half_life).map(|(resource, average)| (resource, average + total(&self.settled, resource)))
    }

    pub(super) fn settle(&mut self, now: Timestamp, half_life: SignedDuration) {
        self.average = self.averages(now, half_life).collect();
        for resource in self.held.keys().map(|fr| fr.resource).collect::<BTreeSet<_>>() {
            self.average.entry(resource).or_default();
        }
        (self.settled, self.settled_at) = (self.held.clone(), self.settled_at.max(now));
    }

    /// Leaves only what is held, which counts from the next [`Self::settle`].
    pub(super) fn forget(&mut self) {
        *self = Self { held: std::mem::take(&mut self.held), ..Self::default() };
    }

    /// Adds so many amount-seconds at one time. Calls must come in the order of their times.
    pub(super) fn add_past(&mut self, resource: usize, used: f64, at: Timestamp, half_life: SignedDuration) {
        (self.average, self.settled_at) = (self.averages(at, half_life).collect(), at);
        *self.average.entry(resource).or_default() += used * std::f64::consts::LN_2 / half_life.as_secs_f64();
    }

    /// Whether it holds nothing, and under a millionth is left of what it did.
    pub(super) fn has_faded(&self, now: Timestamp, half_life: SignedDuration) -> bool {
        self.held.is_empty() && self.settled.is_empty() && now.duration_since(self.settled_at) / 20 > half_life
    }
}
