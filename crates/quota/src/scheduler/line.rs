//! The Workloads that wait for one ClusterQueue.
//!
//! Those with equal demands form a class. If the first of a class does not fit, neither do the rest, so the class is
//! parked as a whole until something happens that could change the answer.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use berth_api::Key;
use jiff::Timestamp;

use crate::{Cause, demand::Demand, plan::Until};

/// A Workload's place in the order: the fields are compared in turn.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) priority: Reverse<i32>,
    pub(super) queued_at: Timestamp,
    /// Stored times have whole seconds. Within one, those that we saw arrive go in that order, and the rest by UID.
    pub(super) arrival: u64,
    pub(super) uid: Arc<str>,
    pub(super) key: Key,
}

#[derive(Default)]
pub(super) struct Line {
    classes: HashMap<Arc<Demand>, Class>,
    /// The first of each ordinary class that is not parked.
    heads: BTreeMap<Place, Arc<Demand>>,
    /// The Workload that holds up the whole line, and why it waits.
    blocker: Option<(Key, Cause)>,
    /// Those whose cause for waiting may have changed since the last pass.
    pub(super) untold: Vec<Key>,
    /// When time alone may change an answer.
    pub(super) alarm: Option<Timestamp>,
}

#[derive(Default)]
struct Class {
    members: BTreeSet<Place>,
    parked: Option<Until>,
    /// Why its last try failed. It is kept through a wake-up, so that the same answer again writes nothing.
    cause: Option<Cause>,
}

/// One class, as it is reported.
pub(super) struct ClassView<'a> {
    pub(super) demand: &'a Demand,
    pub(super) members: &'a BTreeSet<Place>,
    /// Nothing unless it is parked.
    pub(super) parked_for: Option<&'a Cause>,
}

impl Line {
    /// Returns the line's own copy of the demand, so that a class shares one.
    pub(super) fn join(&mut self, demand: &Arc<Demand>, place: Place) -> Arc<Demand> {
        let demand = self.classes.get_key_value(demand).map_or(demand, |(shared, _)| shared).clone();
        self.edit(&demand, |class| {
            // The oldest may preempt Workloads that a newer one may not.
            if class.members.first().is_some_and(|first| place < *first) {
                class.parked = None;
            }
            class.members.insert(place);
        });
        demand
    }

    pub(super) fn leave(&mut self, demand: &Arc<Demand>, place: &Place) {
        self.edit(demand, |class| {
            class.members.remove(place);
        });
    }

    /// Takes out every Workload of one LocalQueue.
    pub(super) fn take(&mut self, local_queue: &Key) -> Vec<(Arc<Demand>, Place)> {
        let classes = self.classes.iter().filter(|(demand, _)| demand.local_queue == *local_queue);
        let taken: Vec<_> = classes
            .flat_map(|(demand, class)| class.members.iter().map(|place| (demand.clone(), place.clone())))
            .collect();
        taken.iter().for_each(|(demand, place)| self.leave(demand, place));
        taken
    }

    /// Says whether the class was awake until now.
    pub(super) fn park(&mut self, demand: &Arc<Demand>, cause: Cause, until: Until) -> bool {
        let (mut untold, mut was_awake) = (Vec::new(), false);
        self.edit(demand, |class| {
            was_awake = class.parked.replace(until).is_none();
            if !class.cause.as_ref().is_some_and(|known| known.still_holds(&cause)) {
                class.cause = Some(cause);
                untold.extend(class.members.iter().map(|place| place.key.clone()));
            }
        });
        self.untold.append(&mut untold);
        was_awake
    }

    pub(super) fn wake(&mut self, is_due: impl Fn(&Until) -> bool) {
        for (demand, class) in &mut self.classes {
            if demand.opportunist_of.is_none() && class.parked.take_if(|until| is_due(until)).is_some() {
                self.heads.extend(class.members.first().map(|first| (first.clone(), demand.clone())));
            }
        }
    }

    /// Ends a pass: says who holds up the line, if anyone does.
    pub(super) fn set_blocker(&mut self, blocker: Option<(Key, Cause)>) {
        let same = |(old, new): (&(Key, Cause), &(Key, Cause))| old.0 == new.0 && old.1.still_holds(&new.1);
        if !self.blocker.as_ref().zip(blocker.as_ref()).is_some_and(same) {
            self.untold.extend(self.blocker.iter().chain(&blocker).map(|(key, _)| key.clone()));
            self.blocker = blocker;
        }
        // A class that was woken and never reached has outlived its cause.
        for demand in self.heads.values() {
            if let Some(class) = self.classes.get_mut(demand)
                && class.cause.take().is_some()
            {
                self.untold.extend(class.members.iter().map(|place| place.key.clone()));
            }
        }
    }

    /// The first of each class that is worth trying, in order.
    pub(super) fn heads(&self) -> impl Iterator<Item = (&Place, &Arc<Demand>)> {
        self.heads.iter()
    }

    /// The first of every ordinary class, parked or not, in no particular order.
    pub(super) fn firsts(&self) -> impl Iterator<Item = (&Place, &Arc<Demand>, Option<&Until>)> {
        let ordinary = self.classes.iter().filter(|(demand, _)| demand.opportunist_of.is_none());
        ordinary.filter_map(|(demand, class)| Some((class.members.first()?, demand, class.parked.as_ref())))
    }

    /// The opportunistic classes. They stand outside the order, and hold up no one.
    pub(super) fn opportunists(&self) -> impl Iterator<Item = &Arc<Demand>> {
        self.classes.keys().filter(|demand| demand.opportunist_of.is_some())
    }

    pub(super) fn first_of(&self, demand: &Demand) -> Option<&Place> {
        self.classes.get(demand)?.members.first()
    }

    pub(super) fn census(&self) -> impl Iterator<Item = ClassView<'_>> {
        self.classes.iter().map(|(demand, Class { members, parked, cause })| ClassView {
            demand,
            members,
            parked_for: parked.as_ref().and(cause.as_ref()),
        })
    }

    /// Nothing until a pass has looked.
    pub(super) fn cause(&self, key: &Key, demand: &Arc<Demand>) -> Option<Cause> {
        match (&self.blocker, &self.classes.get(demand)?.cause) {
            (Some((blocker, cause)), _) if blocker == key => Some(cause.clone()),
            (_, Some(cause)) => Some(cause.clone()),
            (blocker, None) => blocker.as_ref().map(|_| Cause::BehindHead),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    /// Changes a class, and keeps `heads` true to it.
    fn edit(&mut self, demand: &Arc<Demand>, change: impl FnOnce(&mut Class)) {
        let class = self.classes.entry(demand.clone()).or_default();
        if let Some(first) = class.members.first() {
            self.heads.remove(first);
        }
        change(class);
        match class.members.first() {
            Some(first) if class.parked.is_none() && demand.opportunist_of.is_none() => {
                drop(self.heads.insert(first.clone(), demand.clone()))
            }
            Some(_) => {}
            None => drop(self.classes.remove(demand)),
        }
    }
}
