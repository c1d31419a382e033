//! Expected starts, as a user of one namespace reads them.

use berth_e2e::{Cluster, Level, Run};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{User, why::says};
use crate::kit::{Api, Team, With, await_eq, condition, job, manager, shared, workload};

fn limited(name: &str, cpu: &str, seconds: u32, limit: u32) -> Value {
    let labels = json!({"kueue.x-k8s.io/max-exec-time-seconds": limit.to_string()});
    job(name, cpu, seconds).with(json!({"metadata": {"labels": labels}}))
}

#[track_caller]
fn second(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

fn admitted_at(team: &Team, name: &str) -> i64 {
    second(&condition(&team.workload(name), "QuotaReserved")["lastTransitionTime"])
}

/// Waits until `why` gives an expected start.
fn forecast(user: &User, target: &str) -> Value {
    let mut why = Value::Null;
    await_eq(true, || {
        why = user.json(&format!("why {target}"));
        why["expectedStart"].is_string()
    });
    why
}

/// A namespace whose LocalQueue leads to the team's ClusterQueue.
fn neighbour<'a>(team: &Team<'a>, name: &str) -> Team<'a> {
    let other = Team::in_namespace(team.api, name);
    other.create(json!({"kind": "LocalQueue", "metadata": {"name": "main"}, "spec": {"clusterQueue": team.name}}));
    await_eq("True", || condition(&other.get("LocalQueue", "main"), "Active")["status"].take());
    other
}

#[test]
fn a_user_of_one_namespace_reads_when_her_job_will_start_and_it_starts_then() {
    const LIMIT: u32 = 45;
    let team = Team::new(&shared().api, "when", 2, json!({}));
    let (other, ada) = (neighbour(&team, "when-rivals"), User::tenant(shared().cluster, &team));
    await_eq(true, || ada.berth("list").is_ok());
    other.create(limited("secret", "2", 0, LIMIT));
    other.await_states("secret=admitted");
    team.create(job("hers", "2", 0));
    team.await_states("hers=waiting");

    let why = forecast(&ada, "job/hers");
    let expected = second(&why["expectedStart"]);
    assert_eq!(json!([why["position"], why["basis"], why["cause"]]), json!([1, ["Limits"], "QuotaFull"]));
    assert!((0..=5).contains(&(expected - admitted_at(&other, "secret") - i64::from(LIMIT))), "{why:#}");
    assert!(!why.to_string().contains("secret") && !why.to_string().contains("rivals"), "{why:#}");

    team.await_states("hers=admitted");
    let late = admitted_at(&team, "hers") - expected;
    assert!((-5..30).contains(&late), "it started {late} s after the time that was forecast");

    // Hers has no limit, so nothing is known of what comes after it.
    team.create(job("next", "2", 0));
    await_eq("NoRunTimes", || ada.json("why job/next")["noEstimate"].take());
    assert!(ada.json("why job/next")["expectedStart"].is_null());
}

#[test]
fn a_short_job_is_backfilled_and_a_long_one_is_not() {
    let team = Team::new(&shared().api, "backfill", 4, json!({}));
    team.api.patch("ClusterQueue", "backfill", &json!({"metadata": {"annotations": {"berth.dev/maximum-wait": "1s"}}}));
    let ada = User::tenant(shared().cluster, &team);
    team.create(limited("holder", "2", 0, 3600));
    team.await_states("holder=admitted");
    team.create(limited("large", "4", 0, 1800));
    team.await_states("holder=admitted large=waiting");
    let created = second(&team.workload("large")["metadata"]["creationTimestamp"]);
    await_eq(true, || Timestamp::now().as_second() > created + 2);
    let promised = forecast(&ada, "job/large")["expectedStart"].take();

    team.create(limited("long", "2", 0, 7200));
    says(&ada, "job/long", "QuotaKept", &["if it has a limit that ends in time"]);
    team.create(limited("short", "2", 0, 600));
    team.await_states("holder=admitted large=waiting long=waiting short=admitted");
    let line = || {
        let items = ada.json("list")["items"].take();
        let waiting = items.as_array().unwrap().iter().filter(|row| row["state"] == "Waiting");
        waiting.map(|row| json!([row["name"], row["position"], row["basis"]])).collect::<Value>()
    };
    await_eq(json!([["large", 1, ["Limits"]], ["long", 2, ["Limits"]]]), line);
    assert_eq!(forecast(&ada, "job/large")["expectedStart"], promised);
    let after_large = second(&forecast(&ada, "job/long")["expectedStart"]) - second(&promised);
    assert!((1800..1810).contains(&after_large), "{after_large}");
}

#[test]
fn a_forecast_is_never_stored_and_tells_only_of_the_uids_that_it_is_given() {
    let team = Team::new(&shared().api, "asking", 1, json!({}));
    let ada = User::tenant(shared().cluster, &team);
    let spec = json!({"clusterQueues": ["asking"], "budget": {"period": "Year", "resourceHours": {"cpu": 5000}}});
    team.api.create(&json!({"apiVersion": "berth.dev/v1alpha1", "kind": "QueuePolicy", "metadata": {"name": "asking"}, "spec": spec}));
    let uids = ["a", "b"].map(|name| team.create(workload(name, "1"))["metadata"]["uid"].take());
    let question = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Forecast", "metadata": {"name": "q"}, "spec": {"workloads": [uids[1], "b"]}});
    let ask =
        |flags: &[&str]| ada.kubectl(&[&["create", "--validate=false", "-o=json", "-f=-"], flags].concat(), &question);
    await_eq(Some(json!([[uids[1]], []])), || {
        let status = serde_json::from_str::<Value>(&ask(&["--dry-run=server"]).ok()?.stdout).unwrap()["status"].take();
        Some(json!([status["estimates"].as_object()?.keys().collect::<Vec<_>>(), status["budgets"]]))
    });
    let refusal = format!("{:#}", ask(&[]).unwrap_err());
    assert!(refusal.contains("a Forecast is never stored"), "{refusal}");

    // She may not read the policy.
    await_eq(true, || ada.json("status")["budgets"][0]["left"].as_f64() > Some(4990.0));
    assert!(ada.berth("why b").unwrap().contains("left of its 5000 CPU-hours"));
}

#[test]
fn among_many_workloads_why_reads_one_job_and_with_no_manager_the_commands_go_on() {
    let cluster = Cluster::start(Level::Api).unwrap();
    let (api, mut manager) = (Api::new(&cluster), manager(&cluster, ""));
    let team = Team::new(&api, "many", 1, json!({}));
    let admin = User::admin(&cluster, &team);
    let hourly = |name: &str| workload(name, "1").with(json!({"spec": {"maximumExecutionTimeSeconds": 3600}}));
    team.create(hourly("holder"));
    team.await_states("holder=admitted");
    for i in 0..1000 {
        team.create(hourly(&format!("w-{i}")).with(json!({"spec": {"priority": 1}})));
    }
    team.create(job("last", "1", 0));
    await_eq(1001, || team.cluster_queue()["status"]["pendingWorkloads"].take());

    await_eq(1001, || admin.json("why job/last")["position"].take());
    let why = says(&admin, "last", "QuotaFull", &["has none of its 1 free", "only this job's were read"]);
    assert_eq!(json!([why["kind"], why["name"]]), json!(["Job", "last"]));
    assert!(admin.berth("why job/last -o wide").unwrap().contains("It is 1001st in line, behind workload/w-"));
    assert!(admin.berth("why job/lsat").unwrap_err().contains("did you mean job/last?"));
    await_eq(true, || {
        let items = admin.json("list")["items"].take();
        items[1]["expectedStart"].is_string() && items[1001]["name"] == "last" && items[1001]["position"] == 1001
    });

    manager.kill().unwrap();
    let listed = admin.command("list").run().unwrap();
    assert!(listed.stdout.contains("job/last") && listed.stderr.contains("there is no forecast"), "{}", listed.stderr);
    assert!(admin.berth("why job/last").unwrap().contains("There is no forecast: the manager did not answer"));
}
