//! LocalQueues: which ClusterQueue each leads to, and how much each has used recently.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Key, Quantity, after,
    kueue::{LocalQueue, StopPolicy},
};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{
    accounts::Ledger,
    usage::{Names, Usage},
};
use crate::UsageSharing;

#[derive(Clone, Default)]
pub(crate) struct LocalQueues {
    sharing: Option<UsageSharing>,
    queues: HashMap<Key, Local>,
    by_cluster_queue: HashMap<Arc<str>, BTreeSet<Key>>,
    last_sample: Option<Timestamp>,
    pub(crate) next_sample: Option<Timestamp>,
}

#[derive(Clone)]
pub(crate) struct Local {
    pub(crate) cluster_queue: Arc<str>,
    pub(crate) stopped: bool,
    weight: f64,
    /// A moving average by resource, in whole units.
    consumed: BTreeMap<String, f64>,
    sampled_at: Option<Timestamp>,
}

impl Local {
    /// Moves the average towards `usage`, or for an admission, only adds to it.
    fn blend(&mut self, usage: &Usage, keep: f64, add: f64, names: &Names) {
        self.consumed.values_mut().for_each(|consumed| *consumed *= keep);
        for (fr, amount) in usage.iter() {
            let (_, resource) = names.of(fr);
            *self.consumed.entry(resource.to_owned()).or_default() += add * Quantity::of(resource, amount).to_f64();
        }
        // Below what status can show, so that an idle queue stops changing.
        self.consumed.retain(|_, consumed| *consumed >= 0.0005);
    }
}

/// The part of the average that a sample replaces after this long.
fn decay(sharing: &UsageSharing, elapsed: SignedDuration) -> f64 {
    let half_life = sharing.usage_half_life_time.0;
    if half_life.is_zero() { 1.0 } else { 1.0 - 0.5_f64.powf(elapsed.as_secs_f64().max(0.0) / half_life.as_secs_f64()) }
}

impl LocalQueues {
    pub(crate) fn new(sharing: Option<UsageSharing>) -> Self {
        Self { sharing, ..Self::default() }
    }

    /// Says whether that bears on its Workloads. A leader's own figures of usage are newer than those in status.
    pub(crate) fn set(&mut self, key: &Key, queue: Option<&LocalQueue>, is_leading: bool) -> bool {
        let bearing = |local: &Local| (local.cluster_queue.clone(), local.stopped, local.weight);
        let known = self.queues.remove(key);
        let before = known.as_ref().map(bearing);
        if let Some(known) = &known
            && self.by_cluster_queue.get_mut(&known.cluster_queue).is_some_and(|it| it.remove(key) && it.is_empty())
        {
            self.by_cluster_queue.remove(&known.cluster_queue);
        }
        let Some(LocalQueue { spec, status, .. }) = queue else { return before.is_some() };

        let (mut consumed, mut sampled_at) = known.map(|known| (known.consumed, known.sampled_at)).unwrap_or_default();
        let stored = status.fair_sharing.as_ref().and_then(|status| status.admission_fair_sharing_status.as_ref());
        if let Some(stored) = stored.filter(|_| !is_leading) {
            consumed = stored.consumed_resources.iter().map(|(name, total)| (name.clone(), total.to_f64())).collect();
            sampled_at = Some(stored.last_update.0);
        }
        let local = Local {
            cluster_queue: spec.cluster_queue.as_str().into(),
            stopped: spec.stop_policy != StopPolicy::None,
            weight: spec.fair_sharing.as_ref().map_or(1.0, |sharing| sharing.weight.to_f64()),
            consumed,
            sampled_at,
        };
        let has_changed = before != Some(bearing(&local));
        self.by_cluster_queue.entry(local.cluster_queue.clone()).or_default().insert(key.clone());
        self.queues.insert(key.clone(), local);
        has_changed
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Local> {
        self.queues.get(key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.queues.keys()
    }

    /// Those that lead to a ClusterQueue and are not stopped.
    pub(crate) fn open_to(&self, cluster_queue: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.by_cluster_queue.get(cluster_queue).into_iter().flatten().filter(|key| !self.queues[*key].stopped)
    }

    /// Weighted, and zero without admission fair sharing.
    pub(crate) fn recent_usage(&self, key: &Key) -> f64 {
        let Some((sharing, local)) = self.sharing.as_ref().zip(self.get(key)) else { return 0.0 };
        let weighted = |(name, used): (&String, &f64)| used * sharing.resource_weights.get(name).unwrap_or(&1.0);
        let total = local.consumed.iter().map(weighted).fold(0.0, |sum, used| sum + used);
        if local.weight > 0.0 { total / local.weight } else { f64::INFINITY }
    }

    /// Recent usage by resource, and when that was last sampled.
    pub(crate) fn consumed(&self, key: &Key) -> Option<(BTreeMap<String, f64>, Timestamp)> {
        let local = self.get(key).filter(|_| self.sharing.is_some())?;
        Some((local.consumed.clone(), local.sampled_at.or(self.last_sample)?))
    }

    /// Charges an admission at once as one sample would, or a queue could take everything between two samples.
    /// `sign` is -1 for an admission that is taken back.
    pub(crate) fn charge_entry(&mut self, key: &Key, usage: &Usage, sign: f64, names: &Names) {
        if let Some((sharing, local)) = self.sharing.as_ref().zip(self.queues.get_mut(key)) {
            local.blend(usage, 1.0, sign * decay(sharing, sharing.usage_sampling_interval.0), names);
        }
    }

    /// Samples every LocalQueue if that is due, and says whether it did.
    pub(crate) fn sample(&mut self, ledger: &Ledger, now: Timestamp) -> bool {
        let Some(sharing) = self.sharing.as_ref().filter(|_| self.next_sample.is_none_or(|due| due <= now)) else {
            return false;
        };
        self.next_sample = Some(after(now, sharing.usage_sampling_interval.0));
        for (key, local) in &mut self.queues {
            let (before, used) = (local.consumed.clone(), ledger.local_tally(key).used);
            let since = local.sampled_at.unwrap_or(now).max(self.last_sample.unwrap_or(Timestamp::MIN));
            let replaced = decay(sharing, now.duration_since(since));
            local.blend(&used, 1.0 - replaced, replaced, &ledger.names);
            if local.consumed != before || local.sampled_at.is_none() {
                local.sampled_at = Some(now);
            }
        }
        self.last_sample = Some(now);
        true
    }
}
