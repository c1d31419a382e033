//! A snapshot, with the indexes and the replay that every view is derived from.

use std::collections::{BTreeMap, HashMap};

use berth_api::{Key, pod::Pod};
use berth_nodes::SickNode;
use jiff::Timestamp;

use crate::{
    replay::Replay,
    snapshot::{MANY_WORKLOADS, Snapshot, Warning},
    work::{Work, Works},
};

pub struct Model<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) now: Timestamp,
    pub(crate) replay: Replay,
    pub(crate) works: Works<'a>,
    pub(crate) sick: BTreeMap<&'a str, SickNode>,
    /// The keys of Workloads.
    pub(crate) by_uid: HashMap<&'a str, &'a Key>,
    /// By the Workload that they were started under.
    pub(crate) pods: HashMap<Key, Vec<&'a Pod>>,
    pub(crate) warnings: HashMap<&'a str, Vec<&'a Warning>>,
}

impl<'a> Model<'a> {
    pub fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        Self::with(snapshot, now, Replay::of(snapshot, now))
    }

    /// For [`Self::rows`] alone. Among many Workloads it takes the manager's word, and does not schedule them again.
    pub fn for_rows(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        match snapshot.answer().is_some() && snapshot.workloads.len() >= MANY_WORKLOADS {
            true => Self::with(snapshot, now, Replay::of_queues(snapshot, now)),
            false => Self::new(snapshot, now),
        }
    }

    fn with(snapshot: &'a Snapshot, now: Timestamp, replay: Replay) -> Self {
        let sick = snapshot.nodes.iter().filter_map(|(key, node)| Some((key.name(), node.sickness(&snapshot.health)?)));
        let mut pods = HashMap::<_, Vec<&Pod>>::new();
        for (workload, pod) in snapshot.pods.values().filter_map(|pod| Some((pod.workload()?, pod))) {
            pods.entry(workload).or_default().push(pod);
        }
        let works = Works::of(snapshot);
        Self {
            replay,
            warnings: group_warnings(snapshot, &works),
            works,
            sick: sick.collect(),
            by_uid: snapshot.workloads.iter().map(|(key, workload)| (workload.metadata.uid.as_str(), key)).collect(),
            snapshot,
            now,
            pods,
        }
    }

    /// All the work that Berth has a part in.
    pub fn works(&self) -> impl Iterator<Item = &Work<'a>> {
        self.works.all.values().filter(|work| work.is_ours())
    }

    /// The work that is this object, or that it is part of.
    pub fn work(&self, kind: &'a str, key: &Key) -> Option<&Work<'a>> {
        self.works.find(&(kind, key.clone()))
    }

    /// The kind and key of everything that [`Self::work`] finds.
    pub fn known(&self) -> impl Iterator<Item = (&'a str, &Key)> {
        self.works.ids().map(|(kind, key)| (*kind, key))
    }
}

/// By the UID of the work that each is about.
fn group_warnings<'a>(snapshot: &'a Snapshot, works: &Works<'a>) -> HashMap<&'a str, Vec<&'a Warning>> {
    let mut grouped = HashMap::<_, Vec<_>>::new();
    for warning in snapshot.warnings.values().map(AsRef::as_ref) {
        let Warning { involved_object: about, .. } = warning;
        let mut kinds = snapshot.jobs.iter();
        let kind = kinds.find(|(_, jobs)| jobs.get(&about.key()).is_some_and(|it| it.metadata.uid == about.uid));
        let whole = kind.and_then(|(kind, _)| works.find(&(kind, about.key()))).map_or(about, |work| work.meta);
        grouped.entry(whole.uid.as_str()).or_default().push(warning);
    }
    grouped
}
