//! LocalQueues: which line each leads to, and how much each has used of late.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Key, Quantity,
    kueue::{LocalQueue, StopPolicy},
};
use jiff::{SignedDuration, Timestamp};

use super::Scheduler;
use crate::{
    UsageSharing,
    ledger::{Slots, Usage},
};

pub(super) struct Local {
    pub(super) cluster_queue: Arc<str>,
    pub(super) stopped: bool,
    weight: f64,
    /// A moving average by resource, in whole units.
    pub(super) consumed: BTreeMap<String, f64>,
    pub(super) sampled_at: Option<Timestamp>,
}

impl Local {
    /// Moves the average towards `usage`, or for an admission, only adds to it.
    fn blend(&mut self, usage: &Usage, keep: f64, add: f64, slots: &Slots) {
        self.consumed.values_mut().for_each(|consumed| *consumed *= keep);
        for (slot, amount) in usage.iter() {
            let (_, resource) = slots.names(slot);
            *self.consumed.entry(resource.to_owned()).or_default() += add * Quantity::of(resource, amount).to_f64();
        }
        // Below what status can show, so that an idle queue comes to rest.
        self.consumed.retain(|_, consumed| *consumed >= 0.0005);
    }
}

/// The part of the average that a sample replaces after this long.
fn decay(sharing: &UsageSharing, elapsed: SignedDuration) -> f64 {
    let half_life = sharing.usage_half_life_time.0;
    if half_life.is_zero() { 1.0 } else { 1.0 - 0.5_f64.powf(elapsed.as_secs_f64().max(0.0) / half_life.as_secs_f64()) }
}

impl Scheduler {
    pub fn set_local_queue(&mut self, key: &Key, queue: Option<&LocalQueue>) {
        let (before, known) = (self.line_of(key), self.locals.remove(key));
        let route = |local: &Local| (local.cluster_queue.clone(), local.stopped);
        let old_route = known.as_ref().map(route);
        if let Some(queue) = queue {
            let (mut consumed, mut sampled_at) =
                known.map(|known| (known.consumed, known.sampled_at)).unwrap_or_default();
            // The leader's own figures are the newer. A standby, or a restart, takes them from status.
            let stored =
                queue.status.fair_sharing.as_ref().and_then(|status| status.admission_fair_sharing_status.as_ref());
            if let Some(stored) = stored.filter(|_| !self.has_scheduled) {
                consumed =
                    stored.consumed_resources.iter().map(|(name, total)| (name.clone(), total.to_f64())).collect();
                sampled_at = Some(stored.last_update.0);
            }
            self.locals.insert(
                key.clone(),
                Local {
                    cluster_queue: queue.spec.cluster_queue.as_str().into(),
                    stopped: queue.spec.stop_policy != StopPolicy::None,
                    weight: queue.spec.fair_sharing.as_ref().map_or(1.0, |sharing| sharing.weight.to_f64()),
                    consumed,
                    sampled_at,
                },
            );
        }
        if old_route != self.locals.get(key).map(route) {
            let moved = self.lines.get_mut(&before).map(|line| line.take(key)).unwrap_or_default();
            moved.into_iter().for_each(|(demand, place)| drop(self.join_line(&demand, place)));
            self.stir(&before, None);
        }
    }

    /// The name of the ClusterQueue; empty for the line of those whose LocalQueue is missing or stopped.
    pub(super) fn line_of(&self, local_queue: &Key) -> Arc<str> {
        self.locals
            .get(local_queue)
            .filter(|local| !local.stopped)
            .map(|local| local.cluster_queue.clone())
            .unwrap_or_default()
    }

    pub(super) fn recent_usage(&self, local_queue: &Key) -> f64 {
        let Some((sharing, local)) = self.policy.usage_sharing.as_ref().zip(self.locals.get(local_queue)) else {
            return 0.0;
        };
        let weighted = |(name, used): (&String, &f64)| used * sharing.resource_weights.get(name).unwrap_or(&1.0);
        let total = local.consumed.iter().map(weighted).fold(0.0, |sum, used| sum + used);
        if local.weight > 0.0 { total / local.weight } else { f64::INFINITY }
    }

    /// Charges an admission at once as one sample would, or a queue could take everything between two samples.
    /// `sign` is -1 for an admission that is taken back.
    pub(super) fn charge_entry(&mut self, local_queue: &Key, usage: &Usage, sign: f64) {
        if let Some((sharing, local)) = self.policy.usage_sharing.as_ref().zip(self.locals.get_mut(local_queue)) {
            local.blend(usage, 1.0, sign * decay(sharing, sharing.usage_sampling_interval.0), &self.ledger.slots);
        }
    }

    /// Samples every LocalQueue if that is due, and says whether it did.
    pub(super) fn sample_usage(&mut self, now: Timestamp) -> bool {
        let Some(sharing) =
            self.policy.usage_sharing.as_ref().filter(|_| self.next_sample.is_none_or(|due| due <= now))
        else {
            return false;
        };
        self.next_sample = Some(now.saturating_add(sharing.usage_sampling_interval.0).unwrap_or(Timestamp::MAX));
        for (key, local) in &mut self.locals {
            let (before, used) = (local.consumed.clone(), self.ledger.local_tally(key).used);
            let since = local.sampled_at.unwrap_or(now).max(self.last_sample.unwrap_or(Timestamp::MIN));
            let replaced = decay(sharing, now.duration_since(since));
            local.blend(&used, 1.0 - replaced, replaced, &self.ledger.slots);
            if local.consumed != before || local.sampled_at.is_none() {
                local.sampled_at = Some(now);
            }
        }
        self.last_sample = Some(now);
        true
    }
}
