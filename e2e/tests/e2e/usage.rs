//! The records of usage and the budgets. The fault suite holds the records to the pods' own times.

use std::path::Path;

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, Run, berth_binary};
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, condition, job, metric, shared, workload};

const RECORD: &str = "berth.dev/v1alpha1/ClusterUsageRecord";
const COPY: &str = "berth.dev/v1alpha1/UsageRecord";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// What it prints, and then its errors.
fn berth(cluster: &Cluster, kubeconfig: &Path, line: &str) -> String {
    let mut command = cluster.command(berth_binary().unwrap());
    let output = command.env("KUBECONFIG", kubeconfig).args(line.split(' ')).capture().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn rows(cluster: &Cluster, kubeconfig: &Path, line: &str) -> Value {
    let printed = berth(cluster, kubeconfig, &format!("usage {line} -o json"));
    serde_json::from_str::<Value>(&printed).map_or(printed.into(), |report| report["rows"].clone())
}

#[test]
fn the_record_of_a_job_outlives_it_and_its_namespace() {
    let site = shared();
    let (cluster, admin) = (site.cluster, site.cluster.kubeconfig());
    let team = Team::new(&site.api, "usage-gone", 2, json!({}));
    team.create(job("train", "2", 2));
    team.await_states("train=finished");
    let submitter = team.workload("train")["metadata"]["annotations"]["berth.dev/submitter"].clone();
    site.api.delete("Namespace", "usage-gone");
    await_eq(true, || team.list("Workload").is_empty() && team.list("Job").is_empty() && team.list("Pod").is_empty());

    await_eq("Succeeded", || rows(cluster, admin, "-n usage-gone --by job")[0]["outcome"].clone());
    await_eq(true, || site.api.get("Namespace", "usage-gone").is_null());
    let submitter = submitter.as_str().unwrap();
    for (by, name) in [("queue", "usage-gone"), ("user", submitter), ("flavor", "default"), ("job", "job/train")] {
        let row = rows(cluster, admin, &format!("-n usage-gone --by {by}"))[0].clone();
        assert!(row["resourceHours"]["cpu"].as_f64().unwrap() * 3600.0 > 1.9, "{row}");
        assert_eq!([&row["name"], &row["workloads"], &row["succeeded"]], [&json!(name), &json!(1), &json!(1)]);
    }
    let why = berth(cluster, admin, "why job/train -n usage-gone");
    assert!(why.starts_with("job/train is gone.\n\nIt succeeded ") && why.contains("and ran for "), "{why}");
    let sheet = berth(cluster, admin, "usage -A --by namespace -o csv");
    assert!(sheet.starts_with("namespace,") && sheet.contains("\nusage-gone,"), "{sheet}");
    let cases = [
        ("usage -n usage-gone --until 2020-01", "Nothing is on record in namespace usage-gone from 2019-12-02T"),
        ("usage --since 1h --until 2h", "must be before --until"),
        ("usage --since 2027-01-31T08:00", "it has no time zone"),
        ("why job/other -n usage-gone", "there is no namespace usage-gone"),
    ];
    for (line, want) in cases {
        let said = berth(cluster, admin, line);
        assert!(said.contains(want), "{line}: {said}");
    }
}

fn budget(api: &Api) -> Value {
    api.get("berth.dev/v1alpha1/QueuePolicy", "vision")["status"]["budgets"][0].clone()
}

fn a_spent_budget_holds_the_queue_and_stops_nothing(api: &Api, manager: &Manager, team: &Team) {
    let spec = |hours: &str| json!({"budget": {"period": "Year", "resourceHours": {"cpu": hours}}});
    let metadata = json!({"name": "vision"});
    let policy =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "QueuePolicy", "metadata": metadata, "spec": spec("0.002")});
    api.create(&policy.with(json!({"spec": {"clusterQueues": ["vision"]}})));
    await_eq("vision", || budget(api)["clusterQueue"].clone());
    team.create(workload("first", "3"));
    await_eq("cpu", || budget(api)["spent"]["resource"].clone());
    await_eq(0.0, || metric(manager, "berth_budget_left_seconds", &[]));

    team.create(workload("second", "1"));
    team.await_states("first=admitted second=waiting");
    let waiting = condition(&team.workload("second"), "QuotaReserved");
    assert!(waiting["message"].as_str().unwrap().contains("budget"), "{waiting}");
    api.patch("berth.dev/v1alpha1/QueuePolicy", "vision", &json!({"spec": spec("1000")}));
    team.await_states("first=admitted second=admitted");
    assert!((3_500_000.0..3_600_000.0).contains(&metric(manager, "berth_budget_left_seconds", &[r#"resource="cpu""#])));
}

fn each_admission_and_eviction_is_one_log_line(manager: &Manager, team: &Team) {
    team.patch("Workload", "second", json!({"spec": {"active": false}}));
    team.await_states("first=admitted second=evicted");
    await_eq(["admitted first cpu=3", "admitted second cpu=1", "evicted second cpu=1"], || {
        let log = manager.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let words =
            |line: Value| ["message", "workload", "resources"].map(|field| line[field].as_str().unwrap().to_owned());
        lines.filter(|line| line["cluster_queue"] == "vision").map(|line| words(line).join(" ")).collect::<Vec<_>>()
    });
}

#[test]
fn old_jobs_become_totals_tenants_read_their_own_and_budgets_hold() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let values = json!({"config": {"accounting": {"interval": "200ms", "keepTotals": "876000h"}}});
    let mut manager =
        Manager::under_chart_with(&cluster, &["queue", "accounting"], &values, vec!["--log-format=json".into()])?;
    let (api, admin) = (Api::new(&cluster), cluster.kubeconfig());
    let team = Team::autoscaled(&api, "vision", 4);

    // A full page with 16 GPU-hours of one job from 2025, and one more in its totals.
    manager.kill()?;
    let mut page: Value = serde_json::from_str(include_str!("../../../crates/api/fixtures/usage-record-v1.json"))?;
    api.create(&page);
    let old = |kubeconfig: &Path| rows(&cluster, kubeconfig, "-n vision --since 2025-01 --until 2026-01 --by job");
    let hours =
        |rows: Value| json!([0, 1].map(|row| json!([rows[row]["name"], rows[row]["resourceHours"]["nvidia.com/gpu"]])));
    assert_eq!(hours(old(admin)), json!([["job/train", 16.0], ["(older jobs)", 1.0]]));
    manager.restart()?;
    let summed = json!([["(older jobs)", 17.0], [null, null]]);
    await_eq(summed, || hours(old(admin)));
    assert!(api.get(RECORD, "vision.000003")["spec"]["oldestEntry"].is_null());

    team.create(json!({"kind": "ServiceAccount", "metadata": {"name": "ada"}}));
    let (subjects, role) = (
        json!([{"kind": "ServiceAccount", "name": "ada"}]),
        json!({"kind": "ClusterRole", "name": "berth-accounting-viewer"}),
    );
    team.create(json!({"apiVersion": RBAC, "kind": "RoleBinding", "metadata": {"name": "ada"}, "subjects": subjects, "roleRef": role}));
    let tenant = cluster.kubeconfig_for("vision", "ada")?;
    // That use was of an earlier namespace of this name.
    await_eq(1, || team.list(COPY).len());
    await_eq(json!([]), || old(&tenant));
    assert!(berth(&cluster, &tenant, "usage -A").contains("you may not read the usage of all namespaces"));
    assert!(berth(&cluster, &tenant, "usage -n default").contains("you may not read the usage of namespace default"));

    a_spent_budget_holds_the_queue_and_stops_nothing(&api, &manager, &team);
    each_admission_and_eviction_is_one_log_line(&manager, &team);
    await_eq(2, || rows(&cluster, &tenant, "-n vision --by queue")[0]["workloads"].clone());
    assert_eq!(team.list(COPY).len(), 2, "new entries go to the page after a full one");
    manager.ensure_within_rights()?;

    page["metadata"]["name"] = "vision.000001".into();
    api.create(&page.with(json!({"spec": {"formatVersion": 2}})));
    let said = berth(&cluster, admin, "usage -n vision");
    assert!(said.contains("\nvision ") && said.contains("vision.000001 has formatVersion 2"), "{said}");
    Ok(())
}
