//! A manager that dies, or is deposed, after each write of a schedule's tick.

use std::sync::{Arc, mpsc};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, until};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::proxy::{Fate, Proxy, Write};
use crate::{
    kit::{Api, Team, await_eq, condition},
    workflow::{
        FLY, config, of_nodes,
        schedules::{SCHEDULE, schedule},
    },
};

const PERIOD: SignedDuration = SignedDuration::from_secs(2);

fn is_of_a_tick(write: &Write) -> bool {
    ["flyteworkflows", "workflowschedules"].contains(&&*write.resource)
}

fn is_create(write: &Write) -> bool {
    is_of_a_tick(write) && write.method == Method::POST
}

fn is_record(write: &Write) -> bool {
    write.resource == "workflowschedules" && write.body["status"]["lastRun"].is_string()
}

/// From the next create on, lets `count` writes through and no more. Returns once the manager has tried another.
fn let_through(proxy: &Proxy, count: usize, start: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut seen, (tell, has_refused)) = (0, mpsc::channel());
    proxy.on_write(move |write, _| {
        seen += usize::from(is_create(write) || (seen > 0 && is_of_a_tick(write)));
        if seen <= count || !is_of_a_tick(write) {
            return Fate::Pass;
        }
        let _ = tell.send(());
        Fate::Refuse(503)
    });
    start()?;
    until("a write too many", || Ok(has_refused.try_recv()?))
}

fn kill(manager: &mut Manager, proxy: &Proxy) -> Result<()> {
    manager.kill()?;
    until("its last writes to land", || {
        ensure!(proxy.writes().iter().all(|write| write.answer.is_some()), "one is in flight");
        Ok(())
    })
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn tick_of(run: &Value) -> Option<Timestamp> {
    time(&run["metadata"]["annotations"]["berth.dev/scheduled-time"])
}

fn last_tick(team: &Team) -> Option<Timestamp> {
    time(&team.get(SCHEDULE, "s")["status"]["lastScheduleTime"])
}

fn options(cluster: &Cluster, proxy: &Proxy) -> Result<ManagerOptions> {
    let election = json!({"leaseDuration": "10s", "renewDeadline": "9s", "retryPeriod": "500ms"});
    let config = json!({"workflow": config(&cluster.scratch_path("store")), "leaderElection": election});
    Ok(ManagerOptions {
        config: Some(config.to_string()),
        kubeconfig: Some(cluster.write_file("kubeconfig", &proxy.kubeconfig())?),
        args: vec!["--controllers=workflow".into()],
        ..ManagerOptions::default()
    })
}

fn create_schedule(team: &Team) {
    let template = of_nodes("w", json!({"start-node": {"kind": "start"}, "end-node": {"kind": "end"}}));
    team.create(schedule("s", json!({"schedule": "@every 2s", "template": template})));
}

/// Pauses the schedule after one more tick, and holds the creates that went through the proxies to its ticks.
fn assert_one_run_for_each_tick(team: &Team, proxies: &[Proxy]) {
    let now = Timestamp::now();
    await_eq(true, || last_tick(team) > Some(now));
    team.patch(SCHEDULE, "s", json!({"spec": {"suspend": true}}));
    await_eq("Paused", || condition(&team.get(SCHEDULE, "s"), "Active")["reason"].clone());
    await_eq(true, || team.list(FLY).iter().all(|run| run["status"]["berth"]["state"] == "Success"));

    let is_made = |write: &Write| is_create(write) && write.answer.is_some_and(|answer| answer.code == 201);
    let mut made: Vec<_> =
        proxies.iter().flat_map(Proxy::writes).filter(is_made).filter_map(|write| tick_of(&write.body)).collect();
    made.sort_unstable();
    let (created, last) = (time(&team.get(SCHEDULE, "s")["metadata"]["creationTimestamp"]).unwrap(), last_tick(team));
    let ticks = std::iter::successors(Some(created + PERIOD), |tick| Some(*tick + PERIOD));
    assert_eq!(made, ticks.take_while(|tick| Some(*tick) <= last).collect::<Vec<_>>());
}

#[test]
fn each_tick_starts_one_run_whichever_write_the_manager_dies_after() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let (api, proxy) = (Api::new(&cluster), Proxy::start(&cluster, cluster.kubeconfig())?);
    let mut manager = Manager::start(&cluster, options(&cluster, &proxy)?)?;
    kill(&mut manager, &proxy)?;
    let team = Team::in_namespace(&api, "ticks");
    create_schedule(&team);

    for count in 0..=4 {
        let_through(&proxy, count, || manager.restart())?;
        kill(&mut manager, &proxy)?;
        // With the runs gone, only the schedule's status can say that they were made.
        let runs = team.list(FLY);
        runs.iter().for_each(|run| team.delete(FLY, run["metadata"]["name"].as_str().unwrap()));
        if count == 1 {
            let unrecorded = runs.iter().find(|run| tick_of(run) > last_tick(&team)).expect("a run was created");
            proxy.on_write(
                |write, _| if write.resource == "workflowschedules" { Fate::Refuse(503) } else { Fate::Pass },
            );
            manager.restart()?;
            await_eq(true, || manager.log().matches("the proxy refuses this write").count() >= 5);
            kill(&mut manager, &proxy)?;
            let held = team.get(FLY, unrecorded["metadata"]["name"].as_str().unwrap());
            assert_eq!(held["status"], json!({"phase": 0}), "it neither starts nor goes before it is on record");
        }
    }

    proxy.on_write(|_, _| Fate::Pass);
    manager.restart()?;
    assert_one_run_for_each_tick(&team, std::slice::from_ref(&proxy));
    Ok(())
}

/// The leader freezes with a write of a tick on its way, which arrives once the standby has moved past that tick.
#[test]
fn each_tick_starts_one_run_whichever_write_the_leader_is_deposed_in() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let proxies = [Proxy::start(&cluster, cluster.kubeconfig())?, Proxy::start(&cluster, cluster.kubeconfig())?];
    let start = |i: usize| {
        let options = ManagerOptions { leader_elect: true, skip_install: i > 0, ..options(&cluster, &proxies[i])? };
        Manager::start(&cluster, options)
    };
    let (first, api) = (start(0)?, Api::new(&cluster));
    await_eq(true, || first.metrics().is_ok_and(|metrics| metrics.contains("\nberth_leader 1")));
    let (mut managers, team) = ([first, start(1)?], Team::in_namespace(&api, "ticks"));
    create_schedule(&team);

    for ((manager, proxy), is_late) in managers.iter_mut().zip(&proxies).zip([is_create, is_record]) {
        let (release, (tell, parked)) = (Arc::new(Notify::new()), mpsc::channel());
        let gate = release.clone();
        proxy.on_write(move |write, _| match is_late(write) && tell.send(write.arrived).is_ok() {
            true => Fate::Park(gate.clone()),
            false => Fate::Pass,
        });
        let late = until("a write of a tick", || Ok(parked.try_recv()?))?;
        manager.signal(Signal::STOP)?;
        let frozen = Timestamp::now();
        await_eq(true, || last_tick(&team) > Some(frozen));

        proxy.on_write(|_, _| Fate::Pass);
        release.notify_one();
        await_eq(Some(409), || proxy.writes().iter().find(|write| write.arrived == late)?.answer.map(|it| it.code));
        manager.signal(Signal::CONT)?;
        assert_eq!(manager.wait()?.code(), Some(1), "it ends as a deposed leader does");
        manager.restart()?;
    }
    assert_one_run_for_each_tick(&team, &proxies);
    Ok(())
}
