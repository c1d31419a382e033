//! The leader's own copy of the entries that can still change, and of the sums that budgets need. No I/O or clock.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use berth_api::{
    kueue::Workload,
    pod::Pod,
    usage::{DAY, Entry, Outcome, Records, Shard, start_of_day},
};
use jiff::{SignedDuration, Timestamp};

use crate::{
    observe::{Site, new_entry, observe, over_at},
    outage::{all_ended_at, recover},
};

/// How many Workloads that have not ended one shard takes. etcd's default limit on an object allows five times as many.
pub(crate) const SHARD_SIZE: usize = 2000;

/// How many seconds a new leader may take to finish the Workload of a job that ended in the outage.
const CATCHING_UP: i64 = 30;

#[derive(Default)]
pub(crate) struct Tracker {
    /// These are all by the Workload's UID.
    entries: HashMap<String, Tracked>,
    unwritten: HashSet<String>,
    /// How many of the entries each shard has.
    shard_sizes: HashMap<Shard, usize>,
    /// Workloads that still exist, and must not be counted again.
    pub(crate) ended: HashSet<String>,
    /// Those whose pods had all ended when this leader began: from the last end until then.
    found_idle: HashMap<String, Range<i64>>,
    /// The unit-seconds of all that has ended, by ClusterQueue, day and resource.
    days: HashMap<String, BTreeMap<i64, BTreeMap<String, f64>>>,
    /// Of the last batch, by any leader.
    pub(crate) as_of: Timestamp,
}

struct Tracked {
    entry: Arc<Entry>,
    /// Changes can be told out of order.
    version: u64,
}

/// One resource of one ClusterQueue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    pub(crate) unit_seconds: f64,
    pub(crate) held: f64,
}

impl Tracker {
    /// Takes in what the pages hold.
    pub(crate) fn load(&mut self, records: Records) {
        for total in records.totals {
            for (resource, seconds) in &total.unit_seconds {
                self.add_use(&total.queue, total.day, resource, *seconds);
            }
        }
        for entry in records.entries {
            match entry.ended {
                Some(_) => self.count_ended(&entry),
                None => self.track(entry, 0),
            }
        }
    }

    /// Takes in an entry that has changed. Returns whether it had.
    pub(crate) fn put(&mut self, entry: Entry, version: u64) -> bool {
        if self.ended.contains(&entry.uid) {
            return false;
        }
        let has_changed = self.entries.get(&entry.uid).is_none_or(|old| *old.entry != entry);
        if has_changed {
            self.unwritten.insert(entry.uid.clone());
        }
        if entry.ended.is_some() {
            self.count_ended(&entry);
        }
        self.track(entry, version);
        has_changed
    }

    fn track(&mut self, entry: Entry, version: u64) {
        let shard = entry.shard();
        if self.entries.insert(entry.uid.clone(), Tracked { entry: Arc::new(entry), version }).is_none() {
            *self.shard_sizes.entry(shard).or_default() += 1;
        }
    }

    fn in_shard_with_room(&self, mut entry: Entry) -> Entry {
        while self.shard_sizes.get(&entry.shard()).is_some_and(|size| *size >= SHARD_SIZE) {
            *entry.shard.get_or_insert(0) += 1;
        }
        entry
    }

    fn count_ended(&mut self, entry: &Entry) {
        self.ended.insert(entry.uid.clone());
        for held in entry.uses(&(0..i64::MAX), 0).flat_map(|held| held.split(DAY)) {
            self.add_use(held.queue, start_of_day(held.from), held.resource, held.unit_seconds());
        }
    }

    fn add_use(&mut self, queue: &str, day: i64, resource: &str, seconds: f64) {
        let day = self.days.entry(queue.to_owned()).or_default().entry(day).or_default();
        *day.entry(resource.to_owned()).or_default() += seconds;
    }

    fn edit(&mut self, workload: &Workload, site: &impl Site, change: impl FnOnce(&mut Entry)) -> bool {
        let (uid, version) = (&workload.metadata.uid, workload.metadata.version());
        let mut entry = match self.entries.get(uid) {
            Some(known) if known.version > version || known.entry.ended.is_some() => return false,
            Some(known) => Entry::clone(&known.entry),
            None if self.ended.contains(uid) => return false,
            None => self.in_shard_with_room(new_entry(workload, site)),
        };
        change(&mut entry);
        // A job that is found to have finished ended with its last pod.
        if let Some(ended) = &mut entry.ended
            && let Some(idle) = self.found_idle.remove(uid)
            && *ended <= idle.end + CATCHING_UP
        {
            *ended = idle.start.max(entry.created).min(*ended);
        }
        self.put(entry, version)
    }

    /// A Workload gets an entry when it is first admitted, or ends. Returns whether an entry has changed.
    pub(crate) fn observe(&mut self, workload: &Workload, site: &impl Site, now: i64) -> bool {
        (workload.is_admitted() || over_at(workload).is_some() || self.entries.contains_key(&workload.metadata.uid))
            && self.edit(workload, site, |entry| observe(entry, workload, now))
    }

    /// For a Workload as a new leader finds it. The last one is known to have run until `alive`.
    pub(crate) fn recover(&mut self, workload: &Workload, pods: &[Arc<Pod>], site: &impl Site, alive: i64, now: i64) {
        if workload.is_admitted() {
            let until = over_at(workload).map_or(now, |at| at.min(now));
            let last_end = all_ended_at(pods).filter(|end| *end > alive);
            self.found_idle.extend(last_end.map(|end| (workload.metadata.uid.clone(), end..now)));
            self.edit(workload, site, |entry| recover(entry, workload, pods, alive..=until));
        }
        self.observe(workload, site, now);
    }

    /// For the last version of a Workload that has gone.
    pub(crate) fn remove(&mut self, workload: &Workload, site: &impl Site, now: i64) -> bool {
        let has_changed = self.edit(workload, site, |entry| {
            observe(entry, workload, now);
            if entry.ended.is_none() {
                entry.end(Outcome::Deleted, now);
            }
        });
        self.ended.remove(&workload.metadata.uid);
        has_changed
    }

    /// Ends the entries whose Workloads went unseen. `went` gives the time for those.
    pub(crate) fn remove_missing(&mut self, went: impl Fn(&Entry) -> Option<i64>) {
        let missing: Vec<_> = self.unended().filter_map(|entry| went(entry).map(|at| (entry.clone(), at))).collect();
        for (mut entry, at) in missing {
            // One that could only go through a manager may have finished in that manager's last second.
            entry.end(if entry.is_protected { Outcome::Unknown } else { Outcome::Deleted }, at);
            let uid = entry.uid.clone();
            self.put(entry, u64::MAX);
            self.ended.remove(&uid);
        }
    }

    pub(crate) fn unended(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(|tracked| &*tracked.entry).filter(|entry| entry.ended.is_none())
    }

    pub(crate) fn is_unended(&self, uid: &str) -> bool {
        self.entries.get(uid).is_some_and(|tracked| tracked.entry.ended.is_none())
    }

    pub(crate) fn unwritten(&self) -> usize {
        self.unwritten.len()
    }

    /// All that the pages lack. Its time is later than that of any batch before, whatever the clocks say.
    pub(crate) fn batch(&mut self, now: Timestamp) -> (Timestamp, Vec<Arc<Entry>>) {
        self.as_of = now.max(self.as_of.saturating_add(SignedDuration::from_nanos(1)).unwrap_or(now));
        let unwritten = self.unwritten.iter().filter_map(|uid| self.entries.get(uid));
        (self.as_of, unwritten.map(|tracked| tracked.entry.clone()).collect())
    }

    pub(crate) fn mark_written(&mut self, written: &[Arc<Entry>]) {
        for entry in written {
            if self.entries.get(&entry.uid).is_some_and(|tracked| tracked.entry == *entry) {
                self.unwritten.remove(&entry.uid);
            }
        }
    }

    /// Drops the entries that have ended and are written. Until then they keep out a change that is told late.
    pub(crate) fn forget_written(&mut self) {
        let is_done = |uid: &String, it: &mut Tracked| it.entry.ended.is_some() && !self.unwritten.contains(uid);
        for (_, Tracked { entry, .. }) in self.entries.extract_if(is_done) {
            self.shard_sizes.entry(entry.shard()).and_modify(|size| *size -= 1);
        }
        self.shard_sizes.retain(|_, size| *size > 0);
    }

    pub(crate) fn forget_before(&mut self, day: i64) {
        self.days.retain(|_, days| {
            *days = days.split_off(&day);
            !days.is_empty()
        });
    }

    /// By resource. The period is of whole days.
    pub(crate) fn readings(&self, queue: &str, period: &Range<i64>, now: i64) -> BTreeMap<String, Reading> {
        let mut readings = BTreeMap::<String, Reading>::new();
        for (resource, seconds) in
            self.days.get(queue).iter().flat_map(|days| days.range(period.clone())).flat_map(|day| day.1)
        {
            readings.entry(resource.clone()).or_default().unit_seconds += seconds;
        }
        for entry in self.unended().filter(|entry| entry.runs.iter().any(|run| run.queue == queue)) {
            for held in entry.uses(period, now).filter(|held| held.queue == queue) {
                readings.entry(held.resource.to_owned()).or_default().unit_seconds += held.unit_seconds();
            }
            for run in entry.runs.iter().filter(|run| run.queue == queue) {
                for charge in &run.per_pod {
                    readings.entry(charge.resource.clone()).or_default().held +=
                        charge.amount * f64::from(run.running());
                }
            }
        }
        readings
    }
}
