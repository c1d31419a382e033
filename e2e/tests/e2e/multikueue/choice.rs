//! Which worker gets a job, and what happens when none will or one stops it.

use serde_json::{Value, json};

use super::site::{Site, running, succeed, worker_of};
use crate::kit::{Team, With, await_eq, condition, job};

fn unqueued(name: &str) -> Value {
    job(name, "1", 0).with(json!({"metadata": {"labels": null}}))
}

/// A Job that preempts ordinary ones, on any of the clusters.
fn urgent(site: &Site, team: &Team, name: &str) -> Value {
    site.api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": team.name}, "value": 10}));
    job(name, "2", 0).with(json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": team.name}}}))
}

pub(super) fn no_worker_takes_it(site: &Site) {
    let [home, east, west] = site.teams("nowhere", [4, 2, 4]);
    west.delete("LocalQueue", "main");
    home.create(job("large", "4", 1));
    let wanted = ["No worker has taken it", "east: ", "it needs 4 cpu", "west: ", "LocalQueue main"];
    await_eq(String::new(), || {
        let why = site.berth("why job/large -n nowhere");
        if wanted.iter().all(|words| why.contains(words)) { String::new() } else { why }
    });
    home.create(job("small", "2", 1));
    await_eq("True", || condition(&home.get("Job", "small"), "Complete")["status"].clone());
    west.add_local_queue("main");
    home.await_states("large=finished small=finished");
    site.await_no_copies(&east.name, &["Job"]);
    assert!(["large@west small@east", "large@west small@west"].contains(&&*site.runs("nowhere")));
}

pub(super) fn name_is_taken(site: &Site) {
    let [home, east, west] = site.teams("name", [9, 9, 1]);
    let theirs = east.create(unqueued("train"));
    west.create(job("first", "1", 0));
    west.await_states("first=admitted");
    home.create(job("train", "1", 1));
    await_eq(true, || site.berth("why job/train -n name").contains("east: It has another job of this name"));
    assert_eq!((home.states(), east.states()), ("train=reserved".into(), String::new()));
    succeed(&west, "first", 1);
    home.await_states("train=finished");
    assert_eq!(site.runs("name"), "train@west");
    assert_eq!(east.get("Job", "train")["metadata"]["uid"], theirs["metadata"]["uid"]);
}

pub(super) fn one_worker_preempts(site: &Site) {
    let [home, east, west] = site.teams("preemption", [9, 2, 2]);
    for worker in [&east, &west] {
        worker.create(job("local", "2", 0));
        worker.await_states("local=admitted");
    }
    home.create(urgent(site, &home, "urgent"));
    home.await_states("urgent=admitted");
    let (chosen, other) = if worker_of(&home, "urgent") == "east" { (east, west) } else { (west, east) };
    await_eq(1, || running(&chosen, "urgent").len());
    chosen.await_states("local=waiting urgent=admitted");
    other.await_states("local=admitted");
    assert_eq!(other.workload("local")["status"]["schedulingStats"], Value::Null, "it was never evicted");
}

pub(super) fn evicted_on_either_side(site: &Site) {
    let [home, east, west] = site.teams("evictions", [2, 2, 0]);
    home.create(job("low", "2", 0));
    await_eq(1, || home.get("Job", "low")["status"]["active"].clone());
    let status: Value = serde_json::from_str(&site.berth("status -o json")).unwrap();
    assert!(
        status["workers"][0]["connected"] == true && status["workers"][0]["running"].as_u64() > Some(0),
        "{status}"
    );
    await_eq(true, || site.berth("why job/low -n evictions").contains("It runs on worker east"));

    // The manager's quota passes on only once the pods have stopped on the worker.
    home.create(urgent(site, &home, "high"));
    await_eq(true, || home.states().starts_with("high=reserved") || home.states().starts_with("high=admitted"));
    assert_eq!(running(&east, "low"), [""; 0]);
    succeed(&east, "high", 1);
    await_eq(1, || running(&east, "low").len());

    west.api.patch(
        "ClusterQueue",
        &west.name,
        &json!({"spec": {"resourceGroups": east.cluster_queue()["spec"]["resourceGroups"]}}),
    );
    east.api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": east.name}, "value": 10}));
    east.create(
        job("theirs", "2", 0).with(json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": east.name}}})),
    );
    succeed(&west, "low", 1);
    home.await_states("high=finished low=finished");
    east.await_states("theirs=admitted");
    assert_eq!(site.runs("evictions"), "high@east low@east low@east low@west");
}
