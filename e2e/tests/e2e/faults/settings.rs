//! What the environment chooses for a run of the suite.

use std::{env, ops::Range, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub(super) struct Settings {
    pub(super) seeds: Range<u64>,
    /// In a soak, how long `endurance` lasts.
    pub(super) soak: Option<Duration>,
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Settings {
    pub(super) fn from_environment() -> Result<Self> {
        let seeds = variable("BERTH_SEEDS").unwrap_or("0..1".into());
        let seeds = seeds.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
        let minutes = variable("BERTH_SOAK_MINUTES").map(|minutes| minutes.parse()).transpose();
        Ok(Self {
            seeds: seeds.context("BERTH_SEEDS is written A..B")?,
            soak: minutes.context("BERTH_SOAK_MINUTES is a whole number")?.map(Duration::from_mins),
        })
    }

    /// A soak has the default times.
    pub(super) fn election(&self) -> Value {
        let [lease, deadline, retry] = if self.soak.is_some() { ["15s", "10s", "2s"] } else { ["10s", "9s", "500ms"] };
        json!({"leaseDuration": lease, "renewDeadline": deadline, "retryPeriod": retry})
    }

    /// Longer than the Lease.
    pub(super) fn outage(&self) -> Duration {
        Duration::from_secs(if self.soak.is_some() { 60 } else { 11 })
    }
}
