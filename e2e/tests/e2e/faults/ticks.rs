//! A manager that dies after each write of a schedule's tick.

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, until};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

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

/// From the next create on, lets `count` writes through and no more. Returns once the manager has tried another.
fn let_through(proxy: &Proxy, count: usize, start: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut seen, (tell, has_refused)) = (0, std::sync::mpsc::channel());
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

#[test]
fn each_tick_starts_one_run_whichever_write_the_manager_dies_after() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let (api, proxy) = (Api::new(&cluster), Proxy::start(&cluster, cluster.kubeconfig())?);
    let options = ManagerOptions {
        config: Some(json!({"workflow": config(&cluster.scratch_path("store"))}).to_string()),
        kubeconfig: Some(cluster.write_file("kubeconfig", &proxy.kubeconfig())?),
        args: vec!["--controllers=workflow".into()],
        ..ManagerOptions::default()
    };
    let mut manager = Manager::start(&cluster, options)?;
    kill(&mut manager, &proxy)?;
    let team = Team::in_namespace(&api, "ticks");
    let template = of_nodes("w", json!({"start-node": {"kind": "start"}, "end-node": {"kind": "end"}}));
    let created = team.create(schedule("s", json!({"schedule": "@every 2s", "template": template})));
    let last_tick = || time(&team.get(SCHEDULE, "s")["status"]["lastScheduleTime"]);
    let tick_of = |run: &Value| time(&run["metadata"]["annotations"]["berth.dev/scheduled-time"]);

    for count in 0..=4 {
        let_through(&proxy, count, || manager.restart())?;
        kill(&mut manager, &proxy)?;
        // With the runs gone, only the schedule's status can say that they were made.
        let runs = team.list(FLY);
        runs.iter().for_each(|run| team.delete(FLY, run["metadata"]["name"].as_str().unwrap()));
        if count == 1 {
            let unrecorded = runs.iter().find(|run| tick_of(run) > last_tick()).expect("a run was created");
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
    let restarted = Timestamp::now();
    await_eq(true, || last_tick() > Some(restarted));
    team.patch(SCHEDULE, "s", json!({"spec": {"suspend": true}}));
    await_eq("Paused", || condition(&team.get(SCHEDULE, "s"), "Active")["reason"].clone());
    await_eq(true, || team.list(FLY).iter().all(|run| run["status"]["berth"]["state"] == "Success"));
    kill(&mut manager, &proxy)?;

    let made = proxy.writes().into_iter().filter(|write| is_create(write) && write.answer.unwrap().code == 201);
    let (first, last) = (time(&created["metadata"]["creationTimestamp"]).unwrap() + PERIOD, last_tick());
    let owed = std::iter::successors(Some(first), |tick| Some(*tick + PERIOD)).take_while(|tick| Some(*tick) <= last);
    assert_eq!(made.filter_map(|write| tick_of(&write.body)).collect::<Vec<_>>(), owed.collect::<Vec<_>>());
    Ok(())
}
