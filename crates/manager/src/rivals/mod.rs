//! The controllers whose place Berth takes. Two that admit from one quota would hand it out twice, so the manager
//! stands by while the Lease of one is live.

mod trust;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_api::{Key, Kind, Object, kinds};
use berth_runtime::{Api, ApiError, Context, Source};
use futures::future::{join_all, select_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

pub(crate) use self::trust::may_run_in;
use crate::{
    config::Config,
    controllers::{APPWRAPPER, QUEUE, Selection, WORKFLOW},
};

/// How far the rival's clock may be behind ours. A Lease that ran out before that is not waited for.
const SKEW: SignedDuration = SignedDuration::from_mins(5);
/// The longest that one renewal counts for, of a Lease outside the configured namespace.
const LONGEST_ELSEWHERE: Duration = Duration::from_mins(2);
/// For how long a tenant's Lease is ignored before its namespace is looked at again.
const IGNORED_FOR: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);

type Lease = Object<LeaseSpec>;

#[derive(Clone)]
pub(crate) struct Rival {
    pub(crate) name: &'static str,
    /// Ours, that does the same work.
    pub(crate) controller: &'static str,
    /// One that it writes in every namespace.
    kind: Kind,
    /// In another namespace, a Lease of this name counts only if the rival [may run there](may_run_in).
    pub(crate) lease: Key,
}

impl Rival {
    pub(crate) fn all(config: &Config) -> [Self; 3] {
        let leases = &config.leader_election.rivals;
        [
            ("Kueue", QUEUE, kinds::WORKLOAD, &leases.kueue),
            ("AppWrapper", APPWRAPPER, kinds::APP_WRAPPER, &leases.appwrapper),
            ("FlytePropeller", WORKFLOW, kinds::FLYTE_WORKFLOW, &leases.flytepropeller),
        ]
        .map(|(name, controller, kind, lease)| Self { name, controller, kind, lease: Key::cluster(lease) })
    }

    /// A manager, for the commands that look for one.
    pub(crate) fn berth() -> Self {
        Self { name: "Berth", controller: "", kind: kinds::WORKLOAD, lease: Key::cluster("berth") }
    }

    pub(crate) fn holding(&self, lease: Key) -> Self {
        Self { lease, ..self.clone() }
    }
}

/// Looks once, in every namespace, for Leases of these names that have not run out by our clock.
pub(crate) async fn holders(api: &Api, sought: Vec<Rival>) -> Result<Vec<Rival>, ApiError> {
    let mut found = Vec::new();
    for rival in sought {
        let url = format!("{}?fieldSelector=metadata.name%3D{}", kinds::LEASE.collection_path(""), rival.lease.name());
        let leases = api.list::<Lease>(&url).await?.into_iter();
        let live = leases.filter(|lease| term(&lease.spec).is_some_and(|(end, _)| end > Timestamp::now()));
        found.extend(live.map(|lease| rival.holding(lease.metadata.key())));
    }
    Ok(found)
}

/// When the Lease runs out by its holder's clock, and how long a renewal lasts. Nothing if it has no holder.
fn term(lease: &LeaseSpec) -> Option<(Timestamp, SignedDuration)> {
    lease.holder_identity.as_ref().filter(|holder| !holder.is_empty())?;
    let length = SignedDuration::from_secs(lease.lease_duration_seconds?.into());
    Some((lease.renew_time.as_ref()?.0.checked_add(length).ok()?, length))
}

/// For how long after it was seen to change a Lease counts as live.
fn lasts(lease: &LeaseSpec, now: Timestamp) -> Duration {
    let recent = term(lease).filter(|(end, _)| now.duration_since(*end) < SKEW);
    recent.and_then(|(_, length)| length.try_into().ok()).unwrap_or_default()
}

/// The Leases of one name, each with a deadline.
#[derive(Default)]
struct Leases {
    /// The rival's own, and when each runs out.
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

    fn renew(&mut self, key: Key, lasts: Duration, is_configured: bool) {
        let now = Instant::now();
        self.counted.retain(|_, end| *end > now);
        self.ignored.retain(|_, end| *end > now);
        let end = now + if is_configured { lasts } else { lasts.min(LONGEST_ELSEWHERE) };
        if is_configured || self.counted.contains_key(&key) {
            self.counted.insert(key, end);
        } else if lasts.is_zero() {
            self.unchecked.remove(&key);
        } else if !self.ignored.contains_key(&key) {
            self.unchecked.insert(key, end);
        }
    }

    fn settle(&mut self, key: Key, is_rivals: bool) {
        match self.unchecked.remove(&key) {
            Some(end) if is_rivals => self.counted.insert(key, end),
            Some(_) => self.ignored.insert(key, Instant::now() + IGNORED_FOR),
            None => None,
        };
    }
}

/// A watch on one rival's Lease, in every namespace.
#[derive(Clone)]
pub(crate) struct Lookout {
    pub(crate) rival: Rival,
    leases: Arc<watch::Sender<Leases>>,
}

impl Lookout {
    fn post(context: &Context, rival: Rival) -> Self {
        let this = Self { rival, leases: Arc::default() };
        let store = context.watch::<Lease>(Source::one(kinds::LEASE, Key::cluster(this.rival.lease.name())));
        let Self { rival, leases } = this.clone();
        // A Lease that vanishes may have a holder who has not noticed yet, so its deadline stands.
        store.on_change(move |old, new| {
            if let Some(new) = new.filter(|new| old.is_none_or(|old| old.spec != new.spec)) {
                let (key, lasts) = (new.metadata.key(), lasts(&new.spec, Timestamp::now()));
                leases.send_modify(|leases| leases.renew(key.clone(), lasts, key == rival.lease));
            }
        });
        context
            .tasks
            .spawn(format!("{}'s Leases", this.rival.name), this.clone().check_namespaces(context.api.clone()));
        this
    }

    async fn check_namespaces(self, api: Api) {
        loop {
            let key = self.until(|leases| leases.unchecked.keys().next().cloned()).await;
            match may_run_in(&api, &self.rival, key.namespace()).await {
                Ok(is_rivals) => self.leases.send_modify(|leases| leases.settle(key, is_rivals)),
                Err(error) => {
                    tracing::warn!(%error, "cannot tell whether {} holds the Lease {key}; trying again", self.rival.name);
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

    fn holder(&self, leases: &Leases) -> Option<Rival> {
        leases.live().next().map(|(key, _)| self.rival.holding(key.clone()))
    }

    pub(crate) fn is_live(&self) -> bool {
        self.leases.borrow().live().next().is_some()
    }

    /// Whether `user` is the rival, while it is in charge: a ServiceAccount in the namespace of its Lease.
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

    pub(crate) async fn appears(&self) -> Rival {
        self.until(|leases| self.holder(leases)).await
    }
}

/// The rivals of the controllers that are switched on.
pub(crate) struct Rivals(Vec<Lookout>);

impl Rivals {
    pub(crate) fn watch(context: &Context, config: &Config, controllers: &Selection) -> Self {
        let acts = |name| controllers.has(name) && (name != WORKFLOW || !config.workflow.is_idle());
        let rivals = Rival::all(config).into_iter().filter(|rival| acts(rival.controller));
        let lookouts: Vec<_> = rivals.map(|rival| Lookout::post(context, rival)).collect();
        let reported = lookouts.clone();
        context.metrics.gauges(move |gauges| {
            for lookout in &reported {
                let metric = ("berth_rival_live", "1 while Berth stands by for another controller's Lease.");
                gauges.set(metric, &[("rival", lookout.rival.name)], lookout.is_live().into());
            }
        });
        Self(lookouts)
    }

    pub(crate) fn kueue(&self) -> Option<Lookout> {
        self.0.iter().find(|lookout| lookout.rival.controller == QUEUE).cloned()
    }

    /// Waits until no rival is live, and returns whether one was. Their Leases must have been loaded.
    pub(crate) async fn outlast(&self) -> bool {
        let mut has_waited = false;
        loop {
            join_all(self.0.iter().map(|it| it.until(|leases| leases.unchecked.is_empty().then_some(())))).await;
            let holders: Vec<_> =
                self.0.iter().filter_map(|lookout| lookout.holder(&lookout.leases.borrow())).collect();
            if holders.is_empty() {
                return has_waited;
            }
            for Rival { name, controller, lease, .. } in holders {
                tracing::warn!("standing by: {name} holds the Lease {lease}; stop it, or switch {controller} off here");
            }
            join_all(self.0.iter().map(Lookout::gone)).await;
            has_waited = true;
        }
    }

    pub(crate) async fn first_to_appear(&self) -> Rival {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.0.iter().map(|lookout| Box::pin(lookout.appears()))).await.0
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
            assert_eq!(lasts(&serde_json::from_value(lease).unwrap(), now).as_secs(), want, "{case}");
        }
    }
}
