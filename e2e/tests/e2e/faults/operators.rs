//! The kinds that are more than a declaration, beside their real operators. The manager is killed after every write.

use std::{panic, thread};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Level, until};
use serde_json::{Value, json};

use super::{crashes::Kills, facts::OWN_PART, settings::Settings, site::Site};
use crate::{
    declared::object,
    kinds::RAY_SERVICE,
    kit::{Api, Team, With, await_eq, workload},
    operators::{
        Operator,
        simulated::{Case, batch, leader_worker_set, live, ray, summary},
    },
};

/// Enough for both clusters of an upgrade.
const CPUS: u32 = 6;

#[test]
#[ignore = "needs what `make operators` fetches"]
fn no_kill_breaks_an_invariant_beside_a_real_operator() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _kuberay = ray::start_kuberay(&cluster)?;
    let operators = [Operator::job_set, Operator::trainer, Operator::leader_worker_set];
    let _operators = operators.into_iter().map(|new| new(&cluster)?.start()).collect::<Result<Vec<_>>>()?;
    let mut site = Site::start(&cluster, Settings::from_environment()?)?;
    let ([job_set, _, train_job], [_, service, _]) = (batch::job_sets(&site.api), ray::cases());
    let cases = [job_set, train_job, service, leader_worker_set::case()];
    play(&mut site, &cases).inspect_err(|_| site.save_history())
}

fn play(site: &mut Site, cases: &[Case]) -> Result<()> {
    cases.iter().for_each(|case| site.add_team_with(case.name, CPUS, "memory"));
    under_kills(site, cases, |case, team| {
        let mut job = object(case.kind, "job", &case.spec);
        name_run(&mut job, case.name);
        team.create(job.with(json!({"metadata": {"annotations": {"ray.io/overwrite-container-cmd": "true"}}})));
        await_pods(case, team);
        let mut urgent = workload("urgent", &CPUS.to_string()).with(json!({"spec": {"priority": 9}}));
        name_run(&mut urgent, "urgent");
        team.create(urgent);
        await_eq(true, || team.states().contains("urgent=admitted"));
        team.delete("Workload", "urgent");
        await_pods(case, team);
    })?;
    ensure!(site.checker.evictions == cases.len(), "there were {} evictions", site.checker.evictions);
    site.restart_at_rest()?;

    // From here on their operators stop pods for reasons of their own.
    cases.iter().for_each(|case| site.checker.note_cancelled(case.name));
    under_kills(site, cases, |case, team| {
        if case.kind == RAY_SERVICE {
            upgrade(case, team);
        }
        if !case.ends_with.is_empty() {
            case.end(team, "Succeeded");
        }
        case.delete(team);
    })
}

fn upgrade(case: &Case, team: &Team) {
    let mut spec = team.get(case.kind, "job")["spec"].take();
    let first: Vec<_> = live(team).iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
    spec["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"][0]["image"] = "next".into();
    team.patch(case.kind, "job", json!({"spec": spec}));
    await_eq(false, || live(team).iter().any(|pod| first.contains(&pod["metadata"]["uid"])));
    await_pods(case, team);
    team.await_states("job=admitted");
}

/// The cases act side by side. Then the cluster comes to rest, and is checked.
fn under_kills(site: &mut Site, cases: &[Case], act: fn(&Case, &Team)) -> Result<()> {
    let (api, mut kills) = (&Api::new(site.cluster), Kills::begin(site));
    thread::scope(|scope| {
        let spawn = |case| scope.spawn(move || act(case, &Team { api, name: case.name.into() }));
        let users: Vec<_> = cases.iter().map(spawn).collect();
        let have_ended = || users.iter().all(thread::ScopedJoinHandle::is_finished);
        while !have_ended() {
            until("a write", || match kills.after_writes(site) {
                Ok(writes) if writes.is_empty() && !have_ended() => anyhow::bail!("there is none"),
                outcome => Ok(outcome),
            })??;
        }
        users.into_iter().for_each(|user| user.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        anyhow::Ok(())
    })?;
    println!("{} kills", kills.end(site)?);
    site.verdict()
}

#[track_caller]
fn await_pods(case: &Case, team: &Team) {
    let runs = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    await_eq(case.pods, || summary(&live(team).into_iter().filter(runs).collect::<Vec<_>>()));
}

/// Gives each container the command by which the checker knows its run.
fn name_run(manifest: &mut Value, run: &str) {
    match manifest {
        Value::Object(fields) if fields.contains_key("command") => fields["command"] = json!(["work", run, OWN_PART]),
        Value::Object(fields) => fields.values_mut().for_each(|field| name_run(field, run)),
        Value::Array(items) => items.iter_mut().for_each(|item| name_run(item, run)),
        _ => {}
    }
}
