//! `berth usage` against the times of the pods themselves, over kills, a failover and deletions with no manager.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Run, berth_binary, until};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    history::{items, text},
    proxy::{Fate, Write},
    site::Site,
};
use crate::kit::{Team, await_eq, condition, job};

const TEAM: &str = "usage";
/// For how long no manager runs after the last pod has ended. None of it may be charged.
const IDLE: Duration = Duration::from_secs(6);

fn second(time: &Value) -> i64 {
    text(time).parse::<Timestamp>().unwrap().as_second()
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

pub(super) fn since(workload: &Value, r#type: &str) -> i64 {
    second(&condition(workload, r#type)["lastTransitionTime"])
}

/// Each row's CPU-seconds, outcome and number of Workloads.
pub(super) fn usage(site: &Site, namespace: &str, by: &str) -> Result<BTreeMap<String, (i64, String, Value)>> {
    let mut command = site.cluster.command(berth_binary()?);
    command.env("KUBECONFIG", site.cluster.kubeconfig()).args(["usage", "-n", namespace, "--by", by, "-o", "json"]);
    let report: Value = serde_json::from_str(&command.run()?.stdout)?;
    let row = |row: &Value| {
        let seconds = format!("{:.0}", row["resourceHours"]["cpu"].as_f64().unwrap_or(0.0) * 3600.0).parse().unwrap();
        (text(&row["name"]).to_owned(), (seconds, text(&row["outcome"]).to_owned(), row["workloads"].clone()))
    };
    Ok(items(&report["rows"]).map(row).collect())
}

fn pod(team: &Team, job: &str) -> Value {
    team.list("Pod").into_iter().find(|pod| pod["metadata"]["labels"]["job-name"] == job).unwrap_or_default()
}

/// When its container started and finished.
fn times(pod: &Value) -> [i64; 2] {
    ["startedAt", "finishedAt"].map(|time| second(&pod["status"]["containerStatuses"][0]["state"]["terminated"][time]))
}

fn is_page(write: &Write) -> bool {
    write.resource == "clusterusagerecords" && write.name != "journal"
}

/// They have run since before the first scenario, through every kill and failover.
fn check_residents(site: &Site) -> Result<()> {
    let (before, charged, after) = (now(), usage(site, "residents", "namespace")?["residents"].0, now());
    let (pods, workloads) = (site.api.list("Pod", "residents"), site.api.list("Workload", "residents"));
    let admitted = |pod: &Value| {
        let name = &pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"];
        since(workloads.iter().find(|workload| workload["metadata"]["name"] == *name).unwrap(), "Admitted")
    };
    let least: i64 = pods.iter().map(|pod| before - second(&pod["status"]["startTime"])).sum();
    let most: i64 = pods.iter().map(|pod| after - admitted(pod)).sum();
    ensure!((least..=most).contains(&charged), "the residents used {least} to {most} CPU-seconds, not {charged}");
    Ok(())
}

pub(super) fn agrees_with_pods(site: &mut Site) -> Result<()> {
    site.add_team(TEAM, json!(3), None);
    site.replicas[1].proxy.on_write(|write, _| if write.resource == "leases" { Fate::Refuse(409) } else { Fate::Pass });
    site.replicas[1].start(true)?;
    // The first manager dies before it has written a page.
    site.replicas[0].proxy.on_write(|write, _| if is_page(write) { Fate::Refuse(429) } else { Fate::Pass });
    let api = crate::kit::Api::new(site.cluster);
    let team = Team { api: &api, name: TEAM.into() };
    for (name, seconds) in [("cancelled", 9999), ("late", 9), ("early", 4)] {
        team.create(job(name, "1", seconds));
    }
    await_eq(true, || ["cancelled", "late"].iter().all(|name| pod(&team, name)["status"]["startTime"].is_string()));
    await_eq(true, || {
        let early = team.workload("early");
        condition(&early, "Finished").is_object() && early["metadata"]["finalizers"].is_null()
    });
    site.replicas[0].kill()?;
    site.replicas[0].proxy.on_write(|_, _| Fate::Pass);

    // One Workload goes altogether, one is held by its finalizer while its pod goes, and one job just ends.
    let (killed, early, early_pod) = (now(), team.workload("early"), pod(&team, "early"));
    let cancelled_start = second(&pod(&team, "cancelled")["status"]["startTime"]);
    site.checker.note_cancelled("9999");
    ["early", "cancelled"].into_iter().for_each(|name| team.delete("Job", name));
    await_eq(true, || team.workload("early").is_null() && pod(&team, "cancelled").is_null());
    await_eq(true, || team.workload("cancelled")["metadata"]["deletionTimestamp"].is_string());
    await_eq("Succeeded", || pod(&team, "late")["status"]["phase"].clone());
    let cancelled = team.workload("cancelled");
    sleep(IDLE);

    // The standby takes over, and never learns that its first page was written.
    let (elected, mut fates) = (now(), vec![Fate::LoseReply]);
    site.replicas[1].proxy.on_write(move |write, _| fates.pop_if(|_| is_page(write)).unwrap_or(Fate::Pass));
    let rows = until("all three to be on record", || {
        let rows = usage(site, TEAM, "job")?;
        ensure!(rows.values().filter(|(_, outcome, _)| !outcome.is_empty()).count() == 3, "{rows:?}");
        Ok(rows)
    })?;

    // The least is the pod's own time. The most adds what the job held while a manager ran.
    let (late, [early_start, early_end], [late_start, late_end]) =
        (team.workload("late"), times(&early_pod), times(&pod(&team, "late")));
    let late_most = late_end.max(killed) + (since(&late, "Finished") - elected).max(0);
    let cases = [
        ("early", "Succeeded", early_end - early_start, &early, since(&early, "Finished")),
        ("late", "Succeeded", late_end - late_start, &late, late_most),
        (
            "cancelled",
            "Deleted",
            killed - cancelled_start,
            &cancelled,
            second(&cancelled["metadata"]["deletionTimestamp"]),
        ),
    ];
    for (name, want, least, workload, end) in cases {
        let (charged, outcome, workloads) = rows.get(&format!("job/{name}")).context("a job is not on record")?;
        let most = end - since(workload, "Admitted");
        println!("The pod of {name} ran for {least}s, and {charged}s are on record.");
        ensure!((least - 1..=most + 1).contains(charged), "{name} used {least} to {most} CPU-seconds, not {charged}");
        ensure!(outcome == want && workloads == 1, "{name} is on record as {outcome}, {workloads} times");
    }

    // The next leader finds a finished Workload that is on record already.
    site.settle()?;
    site.replicas[1].process().terminate()?;
    site.replicas[1].kill()?;
    site.replicas[1].proxy.on_write(|_, _| Fate::Pass);
    site.restart_at_rest()?;
    team.delete("Job", "late");
    await_eq(true, || team.list("Workload").is_empty() && team.list("Pod").is_empty());
    site.settle()?;
    ensure!(usage(site, TEAM, "job")? == rows, "a restart has changed the record");
    check_residents(site)
}
