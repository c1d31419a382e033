//! Follows the Leases of the conflicting controllers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_api::{Key, kinds};
use berth_runtime::{Api, Context, Source};
use futures::future::{join_all, select_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    conflict::{ConflictingController, Lease, expiry},
    trust::may_run_in,
};
use crate::{
    config::Config,
    controllers::{QUEUE, Selection, WORKFLOW},
};

/// How far the other controller's clock may be behind ours. A Lease that ran out before that is not waited for.
const SKEW: SignedDuration = SignedDuration::from_mins(5);
/// The longest that one renewal counts for, of a Lease outside the configured namespace.
const LONGEST_ELSEWHERE: Duration = Duration::from_mins(2);
/// For how long a tenant's Lease is ignored before its namespace is looked at again.
const IGNORED_FOR: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);

/// For how long after it was seen to change a Lease counts as live.
fn lifetime(lease: &LeaseSpec, now: Timestamp) -> Duration {
    let recent = expiry(lease).filter(|(end, _)| now.duration_since(*end) < SKEW);
    recent.and_then(|(_, length)| length.try_into().ok()).unwrap_or_default()
}

/// The Leases of one name, each with a deadline.
#[derive(Default)]
struct Leases {
    /// The other controller's own, and when each runs out.
    counted: BTreeMap<Key, Instant>,
    /// Those whose namespaces have yet to be looked at, and when each runs out.
    unchecked: BTreeMap<Key, Instant>,
    /// Those of tenants, and when to look again.
    ignored: BTreeMap<Key, Instant>,
}

impl Leases {
    fn live(&self) -> impl Iterator<Item = (&Key, Instant)> {
        self.counted.iter().map(|(key, end)| (key, *end)).filter(|(_, end)| *end > Instant::now())
    }

    fn renew(&mut self, key: Key, lifetime: Duration, is_configured: bool) {
        let now = Instant::now();
        self.counted.retain(|_, end| *end > now);
        self.ignored.retain(|_, end| *end > now);
        let end = now + if is_configured { lifetime } else { lifetime.min(LONGEST_ELSEWHERE) };
        if is_configured || self.counted.contains_key(&key) {
            self.counted.insert(key, end);
        } else if lifetime.is_zero() {
            self.unchecked.remove(&key);
        } else if !self.ignored.contains_key(&key) {
            self.unchecked.insert(key, end);
        }
    }

    fn classify(&mut self, key: Key, is_genuine: bool) {
        match self.unchecked.remove(&key) {
            Some(end) if is_genuine => self.counted.insert(key, end),
            Some(_) => self.ignored.insert(key, Instant::now() + IGNORED_FOR),
            None => None,
        };
    }
}

/// A watch on one controller's Lease, in every namespace.
#[derive(Clone)]
pub(crate) struct LeaseWatcher {
    pub(crate) other: ConflictingController,
    leases: Arc<watch::Sender<Leases>>,
}

impl LeaseWatcher {
    fn start(context: &Context, other: ConflictingController) -> Self {
        let this = Self { other, leases: Arc::default() };
        let store = context.watch::<Lease>(Source::one(kinds::LEASE, Key::cluster(this.other.lease.name())));
        let Self { other, leases } = this.clone();
        // A Lease that vanishes may have a holder who has not noticed yet, so its deadline stands.
        store.on_change(move |old, new| {
            if let Some(new) = new.filter(|new| old.is_none_or(|old| old.spec != new.spec)) {
                let (key, lifetime) = (new.metadata.key(), lifetime(&new.spec, Timestamp::now()));
                leases.send_modify(|leases| leases.renew(key.clone(), lifetime, key == other.lease));
            }
        });
        context
            .tasks
            .spawn(format!("{}'s Leases", this.other.name), this.clone().check_namespaces(context.api.clone()));
        this
    }

    async fn check_namespaces(self, api: Api) {
        loop {
            let key = self.until(|leases| leases.unchecked.keys().next().cloned()).await;
            match may_run_in(&api, &self.other, key.namespace()).await {
                Ok(is_genuine) => self.leases.send_modify(|leases| leases.classify(key, is_genuine)),
                Err(error) => {
                    tracing::warn!(%error, "cannot tell whether {} holds the Lease {key}; trying again", self.other.name);
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn until<T>(&self, find: impl Fn(&Leases) -> Option<T>) -> T {
        let mut leases = self.leases.subscribe();
        loop {
            if let Some(found) = find(&leases.borrow_and_update()) {
                return found;
            }
            let _ = leases.changed().await;
        }
    }

    fn holder(&self, leases: &Leases) -> Option<ConflictingController> {
        leases.live().next().map(|(key, _)| self.other.holding(key.clone()))
    }

    pub(crate) fn is_live(&self) -> bool {
        self.leases.borrow().live().next().is_some()
    }

    /// Whether `user` is the conflicting controller, while it is in charge: a ServiceAccount in the namespace of its Lease.
    pub(crate) fn is_acting_as(&self, user: &str) -> bool {
        let account = user.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
        account.is_some_and(|(namespace, _)| self.leases.borrow().live().any(|(key, _)| key.namespace() == namespace))
    }

    pub(crate) async fn gone(&self) {
        let mut leases = self.leases.subscribe();
        loop {
            let last = leases.borrow_and_update().live().map(|(_, end)| end).max();
            let Some(deadline) = last else { return };
            let _ = timeout_at(deadline, leases.changed()).await;
        }
    }

    pub(crate) async fn appears(&self) -> ConflictingController {
        self.until(|leases| self.holder(leases)).await
    }
}

/// A watcher for each controller that conflicts with one that is switched on.
pub(crate) struct Conflicts(Vec<LeaseWatcher>);

impl Conflicts {
    pub(crate) fn watch(context: &Context, config: &Config, controllers: &Selection) -> Self {
        let acts = |name| controllers.has(name) && (name != WORKFLOW || !config.workflow.is_idle());
        let conflicts = ConflictingController::all(config).into_iter().filter(|other| acts(other.controller));
        let watchers: Vec<_> = conflicts.map(|other| LeaseWatcher::start(context, other)).collect();
        let reported = watchers.clone();
        context.metrics.gauges(move |gauges| {
            for watcher in &reported {
                let metric = ("berth_rival_live", "1 while Berth stands by for another controller's Lease.");
                gauges.set(metric, &[("rival", watcher.other.name)], watcher.is_live().into());
            }
        });
        Self(watchers)
    }

    pub(crate) fn kueue(&self) -> Option<LeaseWatcher> {
        self.0.iter().find(|watcher| watcher.other.controller == QUEUE).cloned()
    }

    /// Waits until no conflicting controller is live, and returns whether one was. Their Leases must have been loaded.
    pub(crate) async fn wait_until_gone(&self) -> bool {
        let mut has_waited = false;
        loop {
            join_all(self.0.iter().map(|it| it.until(|leases| leases.unchecked.is_empty().then_some(())))).await;
            let holders: Vec<_> =
                self.0.iter().filter_map(|watcher| watcher.holder(&watcher.leases.borrow())).collect();
            if holders.is_empty() {
                return has_waited;
            }
            for ConflictingController { name, controller, lease, .. } in holders {
                tracing::warn!("standing by: {name} holds the Lease {lease}; stop it, or switch {controller} off here");
            }
            join_all(self.0.iter().map(LeaseWatcher::gone)).await;
            has_waited = true;
        }
    }

    pub(crate) async fn first_to_appear(&self) -> ConflictingController {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.0.iter().map(|watcher| Box::pin(watcher.appears()))).await.0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_is_live_for_its_duration_unless_it_was_given_up_or_ran_out_long_ago() {
        let now = "2026-01-01T12:00:00Z".parse().unwrap();
        let cases = [
            ("just renewed", "a", "12:00:00", 15, 15),
            ("by a clock that is behind", "a", "11:56:00", 15, 15),
            ("by a clock that is ahead", "a", "13:00:00", 15, 15),
            ("long ago", "a", "11:54:00", 15, 0),
            ("given up", "", "12:00:00", 15, 0),
            ("for less than no time", "a", "12:00:00", -1, 0),
        ];
        for (case, holder, time, seconds, want) in cases {
            let renewed = format!("2026-01-01T{time}.000000Z");
            let lease = json!({"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": seconds});
            assert_eq!(lifetime(&serde_json::from_value(lease).unwrap(), now).as_secs(), want, "{case}");
        }
    }
}
