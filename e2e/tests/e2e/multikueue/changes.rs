//! What a job keeps when it is sent again, or its queue or the manager's rights change under it.

use serde_json::json;

use super::{
    kinds::{ELASTIC, member},
    site::{Site, running, succeed, worker_of},
};
use crate::{
    declared::object,
    kit::{Team, await_eq, condition, job, pods},
};

pub(super) fn group_is_sent_again(site: &Site) {
    let [home, east, _] = site.teams("group", [2, 2, 0]);
    for name in ["done", "left"] {
        home.create(member(name, 0));
    }
    succeed(&east, "done", 1);
    home.await_usage("1");
    east.patch_workload("group", json!({"spec": {"active": false}}));
    await_eq("done@east left@east left@east", || site.runs("group"));
    succeed(&east, "left", 1);
    home.await_states("group=finished");
}

fn set_check(team: &Team, is_on: bool) {
    let checks = is_on.then(|| json!({"admissionChecks": [{"name": "workers"}]}));
    team.api.patch("ClusterQueue", &team.name, &json!({"spec": {"admissionChecksStrategy": checks}}));
    // A job is refused if the check goes between the two webhooks.
    await_eq((201, is_on), || {
        let reply = team.dry_run(job("probe", "1", 0));
        (reply.code, reply.body["spec"]["managedBy"].is_string())
    });
}

pub(super) fn check_comes_and_goes(site: &Site) {
    let [home, east, _] = site.teams("check", [9, 9, 0]);
    home.create(job("held", "1", 0));
    await_eq(1, || running(&east, "held").len());
    let held = home.patch_workload("held", json!({"spec": {"active": false}}));
    home.await_states("held=waiting");
    set_check(&home, false);
    home.patch("Job", "held", json!({"metadata": {"annotations": {"touched": "yes"}}}));
    home.await_event("Job", "held", "ErrWorkloadCompose");

    let workers =
        |replicas| json!({"elasticBatchReplicaSpecs": {"Worker": {"replicas": replicas, "template": pods("100m", 0)}}});
    home.create(object(ELASTIC, "local", &workers(1)));
    await_eq(1, || running(&home, "local").len());
    set_check(&home, true);
    home.patch(ELASTIC, "local", json!({"spec": workers(2)}));
    await_eq(2, || running(&home, "local").len());
    assert_eq!(
        (site.runs("check"), &home.workload("held")["metadata"]["uid"]),
        ("held@east".into(), &held["metadata"]["uid"])
    );
    home.delete(ELASTIC, "local");
}

pub(super) fn rights_are_taken_away(site: &Site) {
    const BINDING: &str = "rbac.authorization.k8s.io/v1/RoleBinding";
    let [home, east, _] = site.teams("rights", [1, 1, 0]);
    home.create(job("a", "1", 0));
    await_eq(1, || running(&east, "a").len());
    let mut binding = east.get(BINDING, "multikueue-writer");
    east.delete(BINDING, "multikueue-writer");
    let asked =
        ["auth", "can-i", "patch", "workloads", "--namespace=rights", "--as=system:serviceaccount:multikueue:manager"];
    await_eq(true, || site.workers[0].cluster.kubectl(&asked).is_err());
    home.patch_workload("a", json!({"spec": {"active": false}}));
    await_eq(true, || site.berth("why job/a -n rights").contains("Worker east does not let the manager stop it"));
    assert_eq!(
        (worker_of(&home, "a"), condition(&home.workload("a"), "QuotaReserved")["status"].clone()),
        (json!("east"), json!("True"))
    );
    binding["metadata"] = json!({"name": "multikueue-writer"});
    east.create(binding);
    home.await_states("a=waiting");
    site.await_no_copies("rights", &["Job"]);
}
