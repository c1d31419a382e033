//! Waiting Workloads with equal demands form a class. If the first of a class does not fit, neither do the rest,
//! unless they are short enough for room that is kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Key, kueue::PendingReason};
use foldhash::HashMap;

use super::{
    need::Need,
    queue::{ClassId, Lane, PendingQueue, SortKey},
    reasons::{Explanation, Reasons},
};
use crate::{
    assign::Shortage,
    demand::Demand,
    ledger::{Ledger, QuotaNodeId, Usage},
    stay::Stay,
    summary_map::SummaryMap,
};

#[derive(Clone, Default)]
pub(crate) struct Pending {
    classes: HashMap<ClassId, Class>,
    ids: HashMap<Arc<Demand>, ClassId>,
    last_id: ClassId,
    by_local_queue: BTreeMap<Key, BTreeSet<ClassId>>,
    by_user: BTreeSet<(Arc<str>, ClassId)>,
    /// Classes whose route has yet to be worked out.
    pub(crate) unrouted: BTreeSet<ClassId>,
    /// Those whose route rests on nodes that have changed. That can wait until all have been served.
    pub(crate) to_recheck: BTreeSet<ClassId>,
    /// Those that stay marked as tried, since no node has the accelerators for them.
    pub(crate) inadmissible: BTreeMap<ClassId, Shortage>,
    pub(crate) queues: HashMap<QuotaNodeId, PendingQueue>,
    /// By tree. They stand outside the order, and hold up no one.
    opportunistic: BTreeSet<(QuotaNodeId, ClassId)>,
    /// The queues whose classes have changed since the scheduler last looked.
    pub(crate) changed: BTreeSet<QuotaNodeId>,
    pub(crate) reasons: Reasons,
}

#[derive(Clone)]
pub(crate) struct Class {
    pub(crate) demand: Arc<Demand>,
    /// Those that are in the queue.
    pub(crate) members: SummaryMap<SortKey, Stay>,
    pub(crate) nominated: usize,
    pub(crate) in_backoff: usize,
    /// All of those, and any whose admission is being written.
    size: usize,
    /// It has been tried in vain since its tree was last served to the end.
    is_tried: bool,
    /// It has had the quota and no room on nodes, and has had none since.
    pub(crate) lacks_nodes: bool,
    /// The cap for each user that its next admission would break. It is out of its queue's order meanwhile.
    pub(crate) cap: Option<Box<PendingReason>>,
    /// Nothing unless a queue takes it.
    pub(crate) route: Option<Route>,
}

/// All that follows from a demand, the declarations and the idle nodes alone.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) queue: QuotaNodeId,
    pub(crate) root: QuotaNodeId,
    pub(crate) lane: Lane,
    pub(crate) need: Need,
    /// What opportunistic Workloads must leave for it.
    pub(crate) awaits: Vec<Usage>,
    pub(crate) can_be_overdue: bool,
}

impl Class {
    /// Nothing can meet it while the class is marked as tried.
    pub(crate) fn need(&self) -> Need {
        let Some((route, first)) = self.in_order().filter(|_| !self.is_tried) else {
            return Need::default();
        };
        let may_backfill = self.demand.is_movable || self.members.summary().is_some_and(|it| it.is_limited());
        route.need.clone().with_rights(self.demand.may_preempt().then(|| first.seniority()), may_backfill)
    }

    /// Nothing unless it stands in the order of a queue.
    fn in_order(&self) -> Option<(&Route, &SortKey)> {
        self.route.as_ref().zip(self.members.first_key()).filter(|_| self.cap.is_none())
    }
}

impl Pending {
    pub(crate) fn class(&self, id: ClassId) -> &Class {
        &self.classes[&id]
    }

    pub(crate) fn get(&self, id: ClassId) -> Option<&Class> {
        self.classes.get(&id)
    }

    pub(crate) fn class_mut(&mut self, id: ClassId) -> Option<&mut Class> {
        self.classes.get_mut(&id)
    }

    pub(crate) fn classes(&self) -> impl Iterator<Item = &Class> {
        self.classes.values()
    }

    pub(crate) fn of_local_queue(&self, key: &Key) -> impl Iterator<Item = ClassId> + use<'_> {
        self.by_local_queue.get(key).into_iter().flatten().copied()
    }

    pub(crate) fn of_user(&self, user: &Arc<str>) -> impl Iterator<Item = ClassId> {
        self.by_user.range((user.clone(), 0)..=(user.clone(), ClassId::MAX)).map(|&(_, id)| id)
    }

    pub(crate) fn opportunistic(&self, root: QuotaNodeId) -> impl Iterator<Item = ClassId> {
        self.opportunistic.range((root, 0)..=(root, ClassId::MAX)).map(|&(_, id)| id)
    }

    /// Counts a Workload in its class, which lasts until the last has left.
    pub(crate) fn join(&mut self, demand: Demand) -> ClassId {
        let id = *self.ids.entry(Arc::new(demand)).or_insert_with_key(|demand| {
            self.last_id += 1;
            let (members, nominated, in_backoff, size, is_tried, lacks_nodes, cap, route) = Default::default();
            let class = Class {
                demand: demand.clone(),
                members,
                nominated,
                in_backoff,
                size,
                is_tried,
                lacks_nodes,
                cap,
                route,
            };
            self.classes.insert(self.last_id, class);
            self.by_local_queue.entry(demand.local_queue.clone()).or_default().insert(self.last_id);
            self.by_user.insert((demand.user.clone(), self.last_id));
            self.unrouted.insert(self.last_id);
            self.last_id
        });
        self.classes.entry(id).and_modify(|class| class.size += 1);
        id
    }

    /// For a Workload that is no longer in the queue.
    pub(crate) fn leave(&mut self, id: ClassId) {
        self.classes.entry(id).and_modify(|class| class.size -= 1);
        if self.class(id).size == 0
            && let Some(Class { demand, .. }) = self.classes.remove(&id)
        {
            self.ids.remove(&demand);
            self.by_user.remove(&(demand.user.clone(), id));
            self.unrouted.remove(&id);
            self.to_recheck.remove(&id);
            self.inadmissible.remove(&id);
            if self.by_local_queue.get_mut(&demand.local_queue).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.by_local_queue.remove(&demand.local_queue);
            }
        }
    }

    pub(crate) fn enqueue(&mut self, id: ClassId, key: SortKey, stay: Stay) {
        let members = &self.class(id).members;
        let is_first = members.first_key().is_none_or(|first| key < *first);
        let is_shortest = members.summary().is_some_and(|shortest| stay.is_shorter_than(*shortest));
        if members.is_empty() {
            self.reasons.invalidate(id);
        }
        self.edit(id, is_first || is_shortest, |class| class.members.insert(key, stay));
    }

    pub(crate) fn dequeue(&mut self, id: ClassId, key: &SortKey) {
        self.edit(id, self.class(id).members.first_key() == Some(key), |class| class.members.remove(key));
        if self.class(id).members.is_empty() {
            self.reasons.forget(id);
        }
    }

    pub(crate) fn set_route(&mut self, id: ClassId, route: Option<Route>) {
        self.edit(id, true, |class| (class.route, class.is_tried) = (route, false));
        self.explain_again(id);
    }

    pub(crate) fn set_cap(&mut self, id: ClassId, cap: Option<PendingReason>) {
        if self.class(id).cap.as_deref() != cap.as_ref() {
            self.edit(id, true, |class| class.cap = cap.map(Box::new));
            self.explain_again(id);
        }
    }

    /// Says whether that is news.
    pub(crate) fn set_lacks_nodes(&mut self, id: ClassId, lacks_nodes: bool) -> bool {
        let is_news = self.class(id).lacks_nodes != lacks_nodes;
        self.edit(id, is_news, |class| class.lacks_nodes = lacks_nodes);
        if is_news && lacks_nodes {
            self.explain_again(id);
        }
        is_news
    }

    pub(crate) fn recheck_all(&mut self) {
        self.to_recheck = self.classes.keys().copied().collect();
    }

    pub(crate) fn explain_again(&mut self, id: ClassId) {
        if self.classes.get(&id).is_some_and(|class| !class.members.is_empty()) {
            self.reasons.invalidate(id);
        }
    }

    /// Records why a class waits, and returns the members for whom that is news.
    pub(crate) fn explain(&mut self, id: ClassId, explanation: Explanation, ledger: &Ledger) -> Vec<Key> {
        let Class { demand, members, route, .. } = &self.classes[&id];
        self.reasons.set((id, demand, members), explanation, ledger, route.as_ref().map(|route| route.queue))
    }

    /// Has the classes of the LocalQueues from `first` on routed again, for as long as they match.
    pub(crate) fn reroute(&mut self, first: &Key, matches: impl Fn(&Key) -> bool) {
        let local_queues = self.by_local_queue.range(first..).take_while(|(key, _)| matches(key));
        self.unrouted.extend(local_queues.flat_map(|(_, ids)| ids));
    }

    /// For new trees.
    pub(crate) fn reroute_all(&mut self) {
        (self.queues, self.opportunistic, self.changed, self.inadmissible) = Default::default();
        self.reasons.forget_trees();
        for (&id, class) in &mut self.classes {
            class.route = None;
            self.unrouted.insert(id);
        }
    }

    pub(crate) fn set_tried(&mut self, id: ClassId, is_tried: bool) {
        let Some(class) = self.classes.get_mut(&id) else { return };
        class.is_tried = is_tried;
        self.inadmissible.remove(&id);
        if let Some((route, first)) = class.in_order()
            && let Some(needs) = self.queues.get_mut(&route.queue).and_then(|queue| queue.lanes.get_mut(&route.lane))
        {
            needs.replace(&(first.clone(), id), class.need());
        }
    }

    /// Changes a class. If that `moves` it, the indexes follow.
    fn edit<T>(&mut self, id: ClassId, moves: bool, change: impl FnOnce(&mut Class) -> T) {
        if moves {
            self.index(id, false);
        }
        if let Some(class) = self.classes.get_mut(&id) {
            change(class);
            class.is_tried &= !(moves && self.inadmissible.remove(&id).is_some());
        }
        if moves {
            self.index(id, true);
        }
    }

    fn index(&mut self, id: ClassId, is_present: bool) {
        let class = &self.classes[&id];
        let Some((route, first)) = class.in_order() else { return };
        self.changed.insert(route.queue);
        if class.demand.is_opportunistic() {
            return set(&mut self.opportunistic, (route.root, id), is_present);
        }
        let (queue, position) = (self.queues.entry(route.queue).or_default(), (first.clone(), id));
        for (fr, amount) in route.awaits.iter().flat_map(Usage::iter) {
            set(&mut queue.awaited, (fr, amount, id), is_present);
        }
        if class.lacks_nodes {
            set(&mut queue.lacking_nodes, position.clone(), is_present);
        }
        if route.can_be_overdue {
            set(&mut queue.by_age, (first.queued_at, first.arrival, position.clone()), is_present);
        }
        let classes = queue.lanes.entry(route.lane.clone()).or_default();
        if is_present {
            return classes.insert(position, class.need());
        }
        classes.remove(&position);
        if classes.is_empty() {
            queue.lanes.remove(&route.lane);
        }
        if queue.lanes.is_empty() {
            self.queues.remove(&route.queue);
        }
    }
}

fn set<T: Ord>(set: &mut BTreeSet<T>, value: T, is_present: bool) {
    match is_present {
        true => set.insert(value),
        false => set.remove(&value),
    };
}
