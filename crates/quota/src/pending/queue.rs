//! The ordinary classes that wait for one ClusterQueue.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Amount, Key};
use jiff::Timestamp;

use super::need::Need;
use crate::{
    ledger::{FlavorResource, Lane, LocalQueues, Seniority},
    summary_map::{Summary, SummaryMap},
};

pub(crate) type ClassId = u64;

/// The order of a queue: the fields are compared in turn.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SortKey {
    pub(crate) priority: Reverse<i32>,
    pub(crate) queued_at: Timestamp,
    /// Stored times have whole seconds. Within one, those that we saw arrive go in that order, and the rest by UID.
    pub(crate) arrival: u64,
    pub(crate) uid: Arc<str>,
    pub(crate) key: Key,
}

impl SortKey {
    pub(crate) fn seniority(&self) -> Seniority {
        Seniority::new(self.priority.0, self.queued_at)
    }
}

/// A class, at the sort key of its first member.
pub(crate) type Position = (SortKey, ClassId);

#[derive(Default)]
pub(crate) struct PendingQueue {
    pub(super) lanes: BTreeMap<Lane, SummaryMap<Position, Need>>,
    /// Those that can ever fit, if the queue has a maximum wait.
    pub(super) by_age: BTreeSet<(Timestamp, u64, Position)>,
    /// Those that have had the quota and no room on nodes, and have had none since.
    pub(crate) lacking_nodes: BTreeSet<Position>,
    pub(super) awaited: BTreeSet<(FlavorResource, Amount, ClassId)>,
}

impl PendingQueue {
    /// The classes whose need passes the test, in order.
    pub(crate) fn matching<'a>(
        &'a self,
        local_queues: &LocalQueues,
        passes: impl Fn(&Need) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = (&'a Position, &'a Need)> {
        let mut lanes: Vec<_> = self.lanes.iter().collect();
        lanes.sort_by_cached_key(|lane| lane_order(lane, local_queues));
        lanes.into_iter().flat_map(move |(_, lane)| lane.matching(None, passes))
    }

    pub(crate) fn head(&self, local_queues: &LocalQueues) -> Option<(&Position, &Need)> {
        self.lanes.iter().min_by_key(|lane| lane_order(lane, local_queues))?.1.first()
    }

    pub(crate) fn oldest(&self) -> Option<&Position> {
        self.by_age.first().map(|(.., position)| position)
    }

    /// Needs of which one is met whenever a class's is, each with a sort key that is no later than that class's.
    /// The first `most` belong to single classes. More are dearer to work out, and pass in vain less often.
    pub(crate) fn needs(&self, most: usize) -> Vec<(SortKey, Need)> {
        let (mut singles, mut rest) = (Vec::new(), None::<(SortKey, Need)>);
        for needs in self.lanes.values() {
            let (start, mut after) = (singles.len(), None);
            loop {
                let is_new = |need: &Need| !singles[start..].iter().any(|(_, known): &(_, Need)| known.covers(need));
                let next = if most == 0 { needs.first() } else { needs.matching(after, is_new).next() };
                let Some(((position, need), all)) = next.zip(needs.summary()) else { break };
                if singles.len() < most {
                    singles.push((position.0.clone(), need.clone()));
                    after = Some(position);
                    continue;
                }
                let (key, merged) = rest.get_or_insert_with(|| (position.0.clone(), Need::default()));
                *key = position.0.clone().min(key.clone());
                merged.merge(all);
                break;
            }
        }
        singles.extend(rest);
        singles
    }

    /// The most that any class would take of each flavor resource.
    pub(crate) fn most_awaited(&self) -> impl Iterator<Item = (FlavorResource, Amount)> {
        let last_before = |&&(fr, ..): &&(FlavorResource, _, _)| self.awaited.range(..(fr, Amount::MIN, 0)).next_back();
        std::iter::successors(self.awaited.last(), last_before).map(|&(fr, amount, _)| (fr, amount))
    }
}

/// The LocalQueue that has used least goes first. The bits of a float that is not negative sort as the float does.
fn lane_order<'a>(
    (lane, classes): &(&Lane, &'a SummaryMap<Position, Need>),
    local_queues: &LocalQueues,
) -> (u64, Option<&'a Position>) {
    let usage = if let Lane::LocalQueue(key) = lane { local_queues.recent_usage(key) } else { 0.0 };
    (usage.to_bits(), classes.first().map(|(position, _)| position))
}
