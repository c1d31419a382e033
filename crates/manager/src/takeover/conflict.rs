//! A controller that does the same work as one of Berth's, and the Lease by which it is known.

use berth_api::{Key, Kind, Object, kinds};
use berth_runtime::{Api, ApiError};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::LeaseSpec;

use crate::{
    config::Config,
    controllers::{APPWRAPPER, QUEUE, WORKFLOW},
};

pub(super) type Lease = Object<LeaseSpec>;

#[derive(Clone)]
pub(crate) struct ConflictingController {
    pub(crate) name: &'static str,
    /// Ours, that does the same work.
    pub(crate) controller: &'static str,
    /// One that it writes in every namespace.
    pub(super) kind: Kind,
    /// In another namespace, a Lease of this name counts only if the conflicting controller may run there.
    pub(crate) lease: Key,
}

impl ConflictingController {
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
pub(crate) async fn holders(
    api: &Api,
    sought: Vec<ConflictingController>,
) -> Result<Vec<ConflictingController>, ApiError> {
    let mut found = Vec::new();
    for other in sought {
        let url = format!("{}?fieldSelector=metadata.name%3D{}", kinds::LEASE.collection_path(""), other.lease.name());
        let leases = api.list::<Lease>(&url).await?.into_iter();
        let live = leases.filter(|lease| expiry(&lease.spec).is_some_and(|(end, _)| end > Timestamp::now()));
        found.extend(live.map(|lease| other.holding(lease.metadata.key())));
    }
    Ok(found)
}

/// When the Lease runs out by its holder's clock, and how long a renewal lasts. Nothing if it has no holder.
pub(super) fn expiry(lease: &LeaseSpec) -> Option<(Timestamp, SignedDuration)> {
    lease.holder_identity.as_ref().filter(|holder| !holder.is_empty())?;
    let length = SignedDuration::from_secs(lease.lease_duration_seconds?.into());
    Some((lease.renew_time.as_ref()?.0.checked_add(length).ok()?, length))
}
