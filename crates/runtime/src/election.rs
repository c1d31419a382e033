//! Leader election on a Lease. Every decision uses this process's monotonic clock; the times in the Lease are
//! there for people and are never compared with ours.

use std::time::Duration;

use berth_api::{Key, Object, kinds};
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use crate::{ApiError, Change, Context, Priority, Source, Store, Writer, watched};

const LEASE_NAME: &str = "berth";

type Lease = Object<LeaseSpec>;
watched!(Lease);

#[derive(Clone, Copy, Debug)]
pub struct LeaseTimes {
    /// How long a standby waits after the last renewal that it saw.
    pub lease: Duration,
    /// How long the leader goes on after its last renewal. The rest of `lease` is for its requests to land.
    pub renew_deadline: Duration,
    pub retry: Duration,
}

pub struct Election {
    context: Context,
    writer: Writer,
    identity: String,
    times: LeaseTimes,
    key: Key,
    leases: Store<Lease>,
    /// When the Lease was last seen to change.
    changed: watch::Receiver<Instant>,
}

impl Election {
    pub fn new(context: &Context, identity: &str, times: LeaseTimes) -> Self {
        let key = Key::new(&context.namespace, LEASE_NAME);
        let leases = context.watch(Source::one(kinds::LEASE, key.clone()));
        let (stamp, changed) = watch::channel(Instant::now());
        leases.on_change(move |_, _| stamp.send_modify(|changed| *changed = Instant::now()));
        let writer = context.writer.unfenced();
        Self { context: context.clone(), writer, identity: identity.to_owned(), times, key, leases, changed }
    }

    /// Waits until this replica holds the Lease.
    pub async fn win(&self) {
        self.context.informers.single_objects_loaded().await;
        let mut changed = self.changed.clone();
        // A Lease that vanishes may have a holder who has not noticed yet.
        let mut may_be_held = false;
        loop {
            let lease = self.leases.get(&self.key);
            let seen = *changed.borrow_and_update();
            if let Some(lease) = &lease {
                may_be_held = holder(lease).is_some_and(|holder| holder != self.identity);
            }
            let granted = lease.as_ref().and_then(|lease| lease.spec.lease_duration_seconds?.try_into().ok());
            let expires = seen + granted.map_or(self.times.lease, Duration::from_secs);
            if may_be_held && Instant::now() < expires {
                let _ = timeout_at(expires, changed.changed()).await;
                continue;
            }
            match self.acquire(lease.as_deref()).await {
                Ok(()) => return tracing::info!(identity = self.identity, "became the leader"),
                Err(error) if error.is_stale() => {}
                Err(error) => tracing::warn!(%error, "cannot take the lease"),
            }
            let _ = timeout(self.times.retry, changed.changed()).await;
        }
    }

    /// Renews the Lease, and returns when it is lost.
    pub async fn keep(&self) {
        let mut attempted = Instant::now();
        loop {
            let renewal = async {
                sleep_until(attempted + self.times.retry).await;
                attempted = Instant::now();
                let lease = self.leases.get(&self.key);
                let ours = lease.as_ref().is_none_or(|lease| holder(lease) == Some(&self.identity));
                if ours && let Err(error) = self.acquire(lease.as_deref()).await {
                    tracing::warn!(%error, "cannot renew the lease");
                }
                ours
            };
            tokio::select! {
                biased;
                () = sleep_until(self.context.leadership.deadline()) => break,
                ours = renewal => if !ours { break },
            }
        }
        self.context.leadership.step_down();
    }

    /// Hands the Lease over, so that a standby need not wait for it to expire.
    pub async fn resign(&self) {
        self.context.leadership.step_down();
        // The cache can miss a renewal that was cut off by the shutdown.
        let release = async {
            let lease: Option<Lease> = self.context.api.get(&kinds::LEASE, &self.key).await?;
            let Some(lease) = lease.filter(|lease| holder(lease) == Some(&self.identity)) else { return Ok(None) };
            let change = Change::merge(&lease.metadata, json!({"spec": {"holderIdentity": null}}));
            self.writer.send(&self.leases, change, Priority::Urgent).await
        };
        if let Ok(Err(error)) = timeout(self.times.retry, release).await {
            tracing::warn!(%error, "cannot hand over the lease");
        }
    }

    /// Takes or renews the Lease, if it is still as we saw it.
    async fn acquire(&self, lease: Option<&Lease>) -> Result<(), ApiError> {
        let (sent, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let seconds = self.times.lease.as_millis().div_ceil(1000);
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": seconds, "renewTime": now});
        if lease.and_then(holder) != Some(&self.identity) {
            let transitions = lease.map_or(0, |lease| lease.spec.lease_transitions.unwrap_or(0).saturating_add(1));
            (spec["acquireTime"], spec["leaseTransitions"]) = (json!(now), json!(transitions));
        }
        let change = match lease {
            Some(lease) => Change::merge(&lease.metadata, json!({"spec": spec})),
            None => Change::create(self.key.clone(), json!({"spec": spec})),
        };
        // A request that hangs must leave time for another.
        let limit = self.times.renew_deadline / 2;
        let written = timeout(limit, self.writer.send(&self.leases, change, Priority::Urgent)).await;
        let written = written.unwrap_or_else(|_| Err(ApiError::unanswered("the lease", &"no answer in time")));
        if written.as_ref().is_err_and(ApiError::is_stale) {
            // The watch may be what has failed.
            let _ = timeout(self.times.retry, self.writer.read_back(&self.leases, &self.key)).await;
        }
        written?;
        self.context.leadership.lead_until(sent + self.times.renew_deadline);
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
