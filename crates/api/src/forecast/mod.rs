//! When a Workload is expected to start and end, and what that rests on.

mod question;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::question::{Forecast, ForecastSpec, ForecastStatus, KIND, QueueBudget, crd};
use crate::kueue::PendingReason;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Estimate {
    /// From 1, in its ClusterQueue. Nothing once it holds quota.
    pub position: Option<usize>,
    pub expected_start: Option<Timestamp>,
    pub expected_end: Option<Timestamp>,
    /// Of the run times that its start rests on, or for running work, its end.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub basis: BTreeSet<Basis>,
    /// Why there is no expected start.
    pub unknown: Option<Unknown>,
    /// The scheduler's reason now.
    pub reason: Option<PendingReason>,
    /// It would preempt, but for guaranteed run times that end then.
    pub guaranteed_until: Option<Timestamp>,
    /// For running work that is not expected to end before it.
    pub eviction: Option<ComingEviction>,
}

/// When a Workload must leave its nodes for a Reservation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComingEviction {
    pub reservation: String,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Basis {
    Limits,
    StatedRunTimes,
    History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unknown {
    /// Work ahead of it has no limit, stated run time or history.
    NoRunTimes,
    /// Its reason for waiting does not end with time.
    Blocked,
    /// The replay was cut short.
    OutOfTime,
}
