//! The controllers whose place Berth takes. Two that admit from one quota would hand it out twice, so the manager
//! stands by while the Lease of one is live.

use std::time::Duration;

use berth_api::{Key, Object, kinds};
use berth_runtime::{Api, ApiError, Context, Source};
use futures::future::{join_all, select_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    config::Config,
    controllers::{APPWRAPPER, QUEUE, Selection, WORKFLOW},
};

/// How far the rival's clock may be behind ours. A Lease that ran out before that is not waited for.
const SKEW: SignedDuration = SignedDuration::from_mins(5);

type Lease = Object<LeaseSpec>;

#[derive(Clone)]
pub(crate) struct Rival {
    pub(crate) name: &'static str,
    /// Ours, that does the same work.
    pub(crate) controller: &'static str,
    /// In one namespace alone, or any tenant could stop Berth with a Lease of that name.
    pub(crate) lease: Key,
}

impl Rival {
    pub(crate) fn all(config: &Config) -> [Self; 2] {
        let leases = &config.leader_election.rivals;
        [("Kueue", QUEUE, &leases.kueue), ("AppWrapper", APPWRAPPER, &leases.appwrapper)]
            .map(|(name, controller, lease)| Self { name, controller, lease: Key::cluster(lease) })
    }

    /// Those, and one that the manager does not stand by for, since a workflow cannot be handed over.
    pub(crate) fn known(config: &Config) -> Vec<Self> {
        let flyte = Self { name: "FlytePropeller", controller: WORKFLOW, lease: Key::new("flyte", "propeller-leader") };
        Self::all(config).into_iter().chain([flyte]).collect()
    }
}

/// Looks once, in every namespace, for Leases of these names that have not run out by our clock.
pub(crate) async fn holders(api: &Api, sought: Vec<Rival>) -> Result<Vec<Rival>, ApiError> {
    let mut found = Vec::new();
    for rival in sought {
        let url = format!("{}?fieldSelector=metadata.name%3D{}", kinds::LEASE.collection_path(""), rival.lease.name());
        let leases = api.list::<Lease>(&url).await?.into_iter();
        let live = leases.filter(|lease| term(&lease.spec).is_some_and(|(end, _)| end > Timestamp::now()));
        found.extend(live.map(|lease| Rival { lease: lease.metadata.key(), ..rival }));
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

/// A watch on one rival's Lease.
#[derive(Clone)]
pub(crate) struct Lookout {
    pub(crate) rival: Rival,
    live_until: watch::Receiver<Instant>,
}

impl Lookout {
    fn post(context: &Context, rival: Rival) -> Self {
        let (deadline, live_until) = watch::channel(Instant::now());
        let leases = context.watch::<Lease>(Source::one(kinds::LEASE, rival.lease.clone()));
        // A Lease that vanishes may have a holder who has not noticed yet, so its deadline stands.
        leases.on_change(move |old, new| {
            if let Some(new) = new.filter(|new| old.is_none_or(|old| old.spec != new.spec)) {
                deadline.send_replace(Instant::now() + lasts(&new.spec, Timestamp::now()));
            }
        });
        Self { rival, live_until }
    }

    pub(crate) fn is_live(&self) -> bool {
        *self.live_until.borrow() > Instant::now()
    }

    /// Whether `user` is the rival, while it is in charge: a ServiceAccount in the namespace of its Lease.
    pub(crate) fn is_acting_as(&self, user: &str) -> bool {
        let account = user.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
        self.is_live() && account.is_some_and(|(namespace, _)| namespace == self.rival.lease.namespace())
    }

    pub(crate) async fn gone(&self) {
        let mut live_until = self.live_until.clone();
        while self.is_live() {
            let deadline = *live_until.borrow_and_update();
            let _ = timeout_at(deadline, live_until.changed()).await;
        }
    }

    pub(crate) async fn appears(&self) -> &Rival {
        let _ = self.live_until.clone().wait_for(|deadline| *deadline > Instant::now()).await;
        &self.rival
    }
}

/// The rivals of the controllers that are switched on.
pub(crate) struct Rivals(Vec<Lookout>);

impl Rivals {
    pub(crate) fn watch(context: &Context, config: &Config, controllers: &Selection) -> Self {
        let rivals = Rival::all(config).into_iter().filter(|rival| controllers.has(rival.controller));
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
        let (mut live, mut has_waited) = (self.live(), false);
        while !live.is_empty() {
            for Rival { name, controller, lease } in live.iter().map(|lookout| &lookout.rival) {
                tracing::warn!("standing by: {name} holds the Lease {lease}; stop it, or switch {controller} off here");
            }
            join_all(live.into_iter().map(Lookout::gone)).await;
            (live, has_waited) = (self.live(), true);
        }
        has_waited
    }

    pub(crate) async fn first_to_appear(&self) -> &Rival {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.0.iter().map(|lookout| Box::pin(lookout.appears()))).await.0
    }

    fn live(&self) -> Vec<&Lookout> {
        self.0.iter().filter(|lookout| lookout.is_live()).collect()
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
