//! The fault suite: scenarios that take turns on one cluster, with a proxy before each manager and a checker that
//! watches from outside. docs/reliability.md says what each one proves.

mod checker;
mod crashes;
mod devices;
mod facts;
mod failover;
mod history;
mod kinds;
mod load;
mod nodes;
mod operators;
mod outages;
mod planted;
mod provisioning;
pub(crate) mod proxy;
mod replica;
mod settings;
mod site;
mod slices;
mod storms;
mod ticks;
mod usage;
mod user;
mod watches;

use std::{
    panic::{self, AssertUnwindSafe},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, Level};

pub(crate) use self::load::under_load;
use self::{
    settings::{Settings, variable},
    site::Site,
};

#[derive(PartialEq)]
enum When {
    Always,
    InSoak,
}

type Scenario = (&'static str, When, fn(&mut Site) -> Result<()>);

/// The last two do lasting harm to the cluster.
const SCENARIOS: [Scenario; 15] = [
    ("every-write", When::Always, crashes::after_every_write),
    ("unseen-pods", When::Always, watches::unseen_pods),
    ("missed-deletions", When::Always, watches::missed_deletions),
    ("blob-store", When::Always, outages::blob_store),
    ("api-outage", When::Always, outages::api_server),
    ("two-replicas", When::Always, failover::two_replicas),
    ("storms", When::Always, storms::seeded),
    ("lost-nodes", When::Always, nodes::lost),
    ("usage", When::Always, usage::agrees_with_pods),
    ("slices", When::Always, slices::count_once),
    ("endurance", When::InSoak, storms::endurance),
    ("silence", When::InSoak, watches::silence),
    ("nth-write", When::InSoak, crashes::after_the_nth_write),
    ("removed-crd", When::Always, outages::removed_crd),
    ("planted", When::Always, planted::violations),
];

#[test]
fn no_fault_breaks_an_invariant_or_loses_a_job() -> Result<()> {
    let (settings, only) = (Settings::from_environment()?, variable("BERTH_SCENARIOS"));
    let only: Vec<_> = only.iter().flat_map(|names| names.split(',')).collect();
    let names = SCENARIOS.map(|(name, ..)| name);
    ensure!(only.iter().all(|name| names.contains(name)), "BERTH_SCENARIOS takes some of {}", names.join(","));
    let is_soak = settings.soak.is_some();

    let cluster = Cluster::start(Level::Control)?;
    let mut site = Site::start(&cluster, settings)?;
    for (name, when, play) in SCENARIOS {
        if only.contains(&name) || (only.is_empty() && (is_soak || when == When::Always)) {
            let began = Instant::now();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| play(&mut site).and_then(|()| site.verdict())));
            let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("an assertion failed")));
            outcome.inspect_err(|_| site.save_history()).with_context(|| format!("in the scenario {name}"))?;
            println!("{name} passed in {:.0?}", began.elapsed());
        }
    }
    Ok(())
}
