//! What each user holds in each ClusterQueue, and what users and queues have held recently.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Amount, Quantity, kueue::PendingReason};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{
    declarations::Queue,
    policies::QueueRules,
    recent_use::{RecentUse, approximate},
    reserved::ReservedWorkload,
    tree::QuotaTree,
    usage::{Names, Usage},
};

/// Of a user's recent use.
const HALF_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// What one user is known to have used of one resource, around one time.
#[derive(Clone, Debug)]
pub struct PastUse {
    pub cluster_queue: String,
    pub user: String,
    pub resource: String,
    pub unit_seconds: f64,
    pub at: Timestamp,
}

#[derive(Clone, Default)]
pub(crate) struct Users {
    /// Of a queue's recent use. Nothing unless shares go by that.
    pub(super) queue_half_life: Option<SignedDuration>,
    queues: HashMap<Arc<str>, QueueUsers>,
    /// Each is a queue and a user.
    changed: BTreeSet<(Arc<str>, Arc<str>)>,
}

#[derive(Clone, Default)]
struct QueueUsers {
    users: HashMap<Arc<str>, User>,
    together: RecentUse,
    /// Its users are compared as of its last change, so that time alone does not change their order.
    changed_at: Timestamp,
}

#[derive(Clone, Default)]
struct User {
    /// These two leave out opportunistic Workloads, which use only what no one else wants.
    jobs: i32,
    ordinary: Usage,
    recent: RecentUse,
}

impl Users {
    pub(super) fn new(queue_half_life: Option<SignedDuration>) -> Self {
        Self { queue_half_life: queue_half_life.filter(SignedDuration::is_positive), ..Self::default() }
    }

    /// `sign` is 1 to add and -1 to take away.
    pub(super) fn count(&mut self, workload: &ReservedWorkload, sign: i32) {
        let queue = self.queues.entry(workload.queue.clone()).or_default();
        let user = queue.users.entry(workload.user.clone()).or_default();
        if workload.opportunist_of.is_none() {
            user.jobs += sign;
            user.ordinary.add_all(&workload.usage, sign.into());
        }
        user.recent.held.add_all(&workload.usage, sign.into());
        queue.together.held.add_all(&workload.usage, sign.into());
        self.changed.insert((workload.queue.clone(), workload.user.clone()));
    }

    /// Lets the changes count from now, and returns the queue and the user of each.
    pub(crate) fn settle(&mut self, now: Timestamp) -> BTreeSet<(Arc<str>, Arc<str>)> {
        for (name, user) in &self.changed {
            let Some(queue) = self.queues.get_mut(name) else { continue };
            if let Some(user) = queue.users.get_mut(user) {
                user.recent.settle(now, HALF_LIFE);
            }
            if let Some(half_life) = self.queue_half_life {
                queue.together.settle(now, half_life);
            }
            // Once an hour is often enough to drop those who have left.
            if std::mem::replace(&mut queue.changed_at, now).as_second() / 3600 != now.as_second() / 3600 {
                queue.users.retain(|_, user| user.jobs > 0 || !user.recent.has_faded(now, HALF_LIFE));
            }
        }
        std::mem::take(&mut self.changed)
    }

    pub(crate) fn set_past_use(&mut self, mut uses: Vec<PastUse>, names: &mut Names) {
        for queue in self.queues.values_mut() {
            queue.together.forget();
            queue.users.values_mut().for_each(|user| user.recent.forget());
        }
        uses.sort_by_key(|past| past.at);
        for PastUse { cluster_queue, user, resource, unit_seconds, at } in uses {
            let used = unit_seconds / Quantity::of(&resource, 1).to_f64();
            let (queue, resource) = (self.queues.entry(cluster_queue.into()).or_default(), names.number(&resource));
            queue.users.entry(user.into()).or_default().recent.add_past(resource, used, at, HALF_LIFE);
            if let Some(half_life) = self.queue_half_life {
                queue.together.add_past(resource, used, at, half_life);
            }
        }
        for (name, queue) in &self.queues {
            self.changed.extend(queue.users.keys().map(|user| (name.clone(), user.clone())));
        }
    }

    /// The portion of the queue's capacity that a user holds and has held, for the resource where that is highest.
    pub(crate) fn recent_use(&self, tree: &QuotaTree, queue: &Queue, user: &str) -> f64 {
        let known = self.queues.get(&queue.name).and_then(|it| Some((it.users.get(user)?, it.changed_at)));
        let used = known.into_iter().flat_map(|(user, as_of)| user.recent.with_held(as_of, HALF_LIFE));
        used.map(|(resource, used)| portion(tree, queue, resource, used)).fold(0.0, f64::max)
    }

    /// What an admission with this usage would add to that.
    pub(crate) fn use_of(tree: &QuotaTree, queue: &Queue, usage: &Usage) -> f64 {
        usage.iter().map(|(fr, amount)| portion(tree, queue, fr.resource, approximate(amount))).fold(0.0, f64::max)
    }

    /// A queue's moving average of each resource.
    pub(super) fn averages(&self, queue: &str, now: Timestamp) -> BTreeMap<usize, f64> {
        let known = self.queues.get(queue).zip(self.queue_half_life);
        known.into_iter().flat_map(|(queue, half_life)| queue.together.averages(now, half_life)).collect()
    }

    /// The cap that so many more jobs of this user would break. `wanted` gives their request for a resource.
    pub(crate) fn broken_cap(
        &self,
        (queue, rules): (&str, &QueueRules),
        user: &str,
        jobs: Amount,
        wanted: impl Fn(&str) -> Amount,
        names: &Names,
    ) -> Option<PendingReason> {
        let (caps, held) = (&rules.spec.per_user, self.queues.get(queue).and_then(|it| it.users.get(user)));
        let of_resource = |(resource, most): (&String, &Quantity)| {
            let holdings = held.into_iter().flat_map(|held| held.ordinary.iter());
            let held = holdings.filter(|(fr, _)| names.of(*fr).1 == resource).map(|(_, amount)| amount).sum();
            (Some(resource.clone()), most.amount(resource), held, wanted(resource))
        };
        let jobs = caps.running_jobs.map(|most| (None, most.into(), held.map_or(0, |held| held.jobs.into()), jobs));
        let all = caps.resources.iter().map(of_resource).chain(jobs);
        let broken = all.filter(|&(_, most, held, wanted): &(_, Amount, Amount, _)| wanted > 0 && held + wanted > most);
        // That it can never run is the more useful thing to say.
        let (resource, most, _, wanted) = broken.min_by_key(|&(_, most, _, wanted)| wanted <= most)?;
        Some(PendingReason::UserLimit {
            policy: rules.policy.clone(),
            is_too_large: wanted > most,
            most: Quantity::of(resource.as_deref().unwrap_or("pods"), most),
            resource,
        })
    }
}

/// Of all that a queue could take of a resource.
fn portion(tree: &QuotaTree, queue: &Queue, resource: usize, amount: f64) -> f64 {
    let of_resource = queue.flavor_resources().filter(|fr| fr.resource == resource);
    match of_resource.map(|fr| tree.capacity(queue.id, fr)).sum() {
        0 => 0.0,
        capacity => amount / approximate(capacity),
    }
}
