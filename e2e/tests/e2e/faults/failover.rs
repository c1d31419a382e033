//! Two replicas, whose leader stops, dies or freezes while work of every kind goes on.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_e2e::until;
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::Notify;

use super::{
    facts::{Standing, Workload},
    kinds::Kind,
    proxy::Fate,
    site::Site,
    user::{Plot, User},
};
use crate::kit::{await_eq, condition};

const TEAM: &str = "failover";

/// The leader's index, once both replicas are ready.
fn await_pair(site: &mut Site) -> Result<usize> {
    until("a leader and a standby", || {
        site.turn(&mut []).unwrap();
        site.replicas.iter().try_for_each(|replica| replica.get("/readyz").map(drop))?;
        site.replicas.iter().position(super::replica::Replica::leads).ok_or(anyhow::anyhow!("none leads"))
    })
}

/// Strikes the leader in the midst of work, and returns how long it then takes until a new job is admitted.
fn strike(site: &mut Site, signal: Signal) -> Result<Duration> {
    let leader = await_pair(site)?;
    let mut users: Vec<_> = Kind::ALL.map(|kind| User::new(kind, TEAM, 1, Plot::Finish)).into();
    await_eq(true, || {
        site.turn(&mut users).unwrap();
        site.history.view().within("Pod", TEAM).any(|pod| pod["spec"]["nodeName"].is_string())
    });
    let struck = Instant::now();
    site.replicas[leader].signal(signal)?;
    let status = site.replicas[leader].process().wait()?;
    ensure!(status.success() == (signal == Signal::TERM), "the leader ended with {status}");
    site.replicas[leader].kill()?;

    let (probe, mut took) = (User::new(Kind::Job, TEAM, 1, Plot::Finish), None);
    let name = probe.name.clone();
    users.push(probe);
    site.drive(&mut users, |site, _| {
        let has_started =
            || site.history.view().get("Job", TEAM, &name).is_some_and(|job| job["spec"]["suspend"] == false);
        took = took.or_else(|| has_started().then(|| struck.elapsed()));
        Ok(())
    })?;
    site.replicas[leader].start(true)?;
    Ok(took.unwrap())
}

/// The leader freezes with an admission on its way, and wakes when the standby has long since taken over. The Workload
/// has said why it waits, and the standby has nothing else to tell it.
fn freeze(site: &mut Site) -> Result<()> {
    site.add_team("frozen", json!(1), None);
    let (leader, release, (tell, parked)) = (await_pair(site)?, Arc::new(Notify::new()), mpsc::channel());
    let mut users = [Kind::Job; 3].map(|kind| User::new(kind, "frozen", 1, Plot::Finish));
    (users[0].work, users[2].work, users[2].is_urgent) = (Duration::MAX, Duration::MAX, true);
    let await_standing = |site: &mut Site, users: &mut [User], standing: Standing| {
        await_eq(true, || {
            site.turn(users).unwrap();
            let (view, run) = (site.history.view(), &users[users.len() - 1].name);
            let mut told = view.within("Workload", "frozen").filter(|it| condition(it, "QuotaReserved").is_object());
            told.any(|it| Workload::of(it).run == *run && Workload::of(it).standing == standing)
        });
    };
    await_standing(site, &mut users[..1], Standing::Admitted);
    await_standing(site, &mut users[..2], Standing::Waiting);

    let (gate, second) = (release.clone(), format!("-{}-", users[1].name));
    site.replicas[leader].proxy.on_write(move |write, _| {
        let is_admission = write.name.contains(&second) && write.body["status"]["admission"].is_object();
        if is_admission && tell.send(write.name.clone()).is_ok() { Fate::Park(gate.clone()) } else { Fate::Pass }
    });
    users[0].work = Duration::ZERO;
    let late = until("an admission", || {
        site.turn(&mut users[..2]).unwrap();
        Ok(parked.try_recv()?)
    })?;
    await_standing(site, &mut users, Standing::Claiming);
    until("its other writes to end", || site.ensure_quiet())?;
    site.replicas[leader].signal(Signal::STOP)?;

    // The standby gives the same quota to the urgent job.
    await_standing(site, &mut users, Standing::Admitted);
    release.notify_one();
    await_eq(Some(409), || {
        let writes = site.replicas[leader].proxy.writes();
        writes.iter().rfind(|write| write.name == late).and_then(|write| write.answer).map(|answer| answer.code)
    });

    let (tell, sent) = mpsc::channel();
    site.replicas[leader].proxy.on_write(move |write, _| {
        let _ = tell.send(write.clone());
        Fate::Pass
    });
    site.replicas[leader].signal(Signal::CONT)?;
    ensure!(site.replicas[leader].process().wait()?.code() == Some(1), "it did not end as a deposed leader does");
    let sent: Vec<_> = sent.try_iter().filter(|write| write.resource != "leases").collect();
    ensure!(sent.is_empty(), "the old leader went on writing: {sent:?}");
    users[2].work = Duration::ZERO;
    site.drive(&mut users, |_, _| Ok(()))
}

/// A renewal that hangs, or whose answer is lost while the Lease's watch lags, is not the end of a term.
fn trouble_renewals(site: &mut Site) -> Result<()> {
    let leader = await_pair(site)?;
    let (replica, mut fates) =
        (&mut site.replicas[leader], vec![Fate::Hang(Duration::MAX), Fate::Pass, Fate::LoseReply]);
    until("writes to land", || replica.proxy.forget_writes())?;
    replica.proxy.hold_watches("leases", true);
    replica.proxy.on_write(move |write, _| fates.pop_if(|_| write.resource == "leases").unwrap_or(Fate::Pass));
    until("renewals to go on", || {
        replica.process().ensure_running().unwrap();
        let renewals = replica.proxy.writes().into_iter().filter(|write| write.resource == "leases");
        ensure!(renewals.filter_map(|write| write.answer).filter(|it| it.code == 200).count() >= 3, "they do not");
        Ok(())
    })?;
    replica.proxy.hold_watches("leases", false);
    Ok(())
}

pub(super) fn two_replicas(site: &mut Site) -> Result<()> {
    site.add_team(TEAM, json!(6), None);
    site.replicas.iter_mut().try_for_each(|replica| replica.start(true))?;
    trouble_renewals(site)?;
    let lease = site.settings.election()["leaseDuration"].take();
    println!("After a clean stop the standby admitted in {:.1?}; the aim is 2s.", strike(site, Signal::TERM)?);
    println!(
        "After a kill it admitted in {:.1?}; the aim is the lease of {lease} and 2s.",
        strike(site, Signal::KILL)?
    );
    freeze(site)?;
    site.settle()?;
    let standby = 1 - await_pair(site)?;
    site.replicas[standby].kill()?;
    site.replicas[1 - standby].process().terminate()?;
    site.replicas[1].kill()?;
    site.replicas[0].start(false)
}
