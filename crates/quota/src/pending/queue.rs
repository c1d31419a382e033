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
    ledger::{FlavorResource, Seniority},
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

/// Those of a queue's classes that share their recent use. Each part is nothing if the queue does not go by it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    pub(crate) local_queue: Option<Key>,
    pub(crate) user: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
pub(crate) struct LaneUse {
    pub(crate) local_queue: f64,
    pub(crate) user: f64,
}

impl LaneUse {
    /// The LocalQueue that has used least goes first, then the highest priority, and then the user who has used least.
    pub(crate) fn order(self, key: &SortKey) -> impl Ord + use<'_> {
        // The bits of a float that is not negative sort as the float does.
        (self.local_queue.to_bits(), key.priority, self.user.to_bits(), key)
    }
}

#[derive(Clone, Default)]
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
        use_of: &dyn Fn(&Lane) -> LaneUse,
        passes: impl Fn(&Need) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = (&'a Position, &'a Need)> {
        let mut lanes: Vec<_> = self
            .lanes
            .iter()
            .map(|(lane, classes)| (use_of(lane), classes.matching(None, passes).peekable()))
            .collect();
        std::iter::from_fn(move || {
            let fronts =
                lanes.iter_mut().filter_map(|(used, lane)| Some((used.order(&lane.peek().copied()?.0.0), lane)));
            fronts.min_by(|a, b| a.0.cmp(&b.0))?.1.next()
        })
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
