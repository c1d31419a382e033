//! Executions after their objects are gone, and what retention leaves of them.

use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager};
use serde_json::{Value, json};

use super::{FLY, FOREVER, await_end, await_running, berth, config, field, of_nodes, plant, site, task};
use crate::kit::{Api, Team, With, await_eq, metric};

fn of_workflow(name: &str) -> Value {
    json!({"metadata": {"labels": {"workflow-name": name}}})
}

#[test]
fn a_deleted_execution_is_listed_shown_and_run_again() {
    let site = site();
    let (team, store) = (Team::without_queues(&site.api, "old"), format!("--store=file://{}", site.store.display()));
    let cli = |line: &str| berth(site.cluster, &team, &line.split(' ').chain([&*store]).collect::<Vec<_>>());
    let listed = |flags: &str| {
        let all: Value = cli(&format!("list -o json {flags}")).unwrap().parse().unwrap();
        let row = |it: &Value| format!("{}={}", it["name"].as_str().unwrap(), it["phase"].as_str().unwrap());
        let mut rows: Vec<_> = all["executions"].as_array().unwrap().iter().map(row).collect();
        rows.sort();
        rows.join(" ")
    };
    let inputs = json!({"inputs": {"literals": {"epochs": {"scalar": {"primitive": {"integer": "3"}}}}}});
    team.create(of_nodes("good", json!({"n0": task("true")})).with(of_workflow("ml-train")).with(inputs));
    plant(&site.store, &team, "bad", "b/data/0/error.pb", &field(1, field(1, "Boom")));
    let steps = json!({"spec": {"edges": {"upstream": {"b": ["a"]}}}});
    team.create(
        of_nodes("bad", json!({"a": task("true"), "b": task("true")})).with(of_workflow("ml-train")).with(steps),
    );
    await_end(&team, "good", "Success");
    await_end(&team, "bad", "Failed Boom");
    team.create(of_nodes("long", json!({"n0": task(FOREVER)})).with(of_workflow("ml-serve")));
    await_running(&team, 1);
    await_eq("bad=Failed good=Success long=Running", || listed("--since 1h"));

    let elsewhere = format!("--store=file://{}", site.store.join("old").display());
    assert!(berth(site.cluster, &team, &["list", &elsewhere]).unwrap().contains("\ngood "));

    cli("abort long --wait").unwrap();
    ["good", "bad"].iter().for_each(|name| team.delete(FLY, name));
    await_eq(0, || team.list(FLY).len());
    assert_eq!(listed("--workflow ml.train"), "bad=Failed good=Success");
    assert_eq!(listed("--phase aborted,failed"), "bad=Failed long=Aborted");
    assert_eq!(listed("--until 1h"), "");
    assert!(cli("get good").unwrap().contains("\ninput epochs = 3\n"));
    assert!(cli("get bad --wait").unwrap_err().contains("bad failed\nnode b: Boom"));
    assert!(cli("get bad --download").unwrap_err().contains("bad has no outputs to download"));
    assert!(cli("get other").unwrap_err().contains("there is no execution other"));
    assert!(berth(site.cluster, &team, &["get", "good"]).unwrap_err().contains("give --store or BERTH_STORE"));

    cli("retry bad --name mended").unwrap();
    let nodes = await_end(&team, "mended", "Success")["status"]["nodeStatus"].take();
    assert_eq!([&nodes["a"]["phase"], &nodes["b"]["phase"]], [12, 5], "recovered, and run");
    // A success is run whole, even if it was a retry itself.
    cli("retry mended --name anew").unwrap();
    assert_eq!(await_end(&team, "anew", "Success")["status"]["nodeStatus"]["a"]["phase"], 5);
    cli("retry long --name resumed").unwrap();
    assert!(cli("retry resumed").unwrap_err().contains("only an execution that has ended"));
    team.delete(FLY, "resumed");
    site.manager.ensure_within_rights().unwrap();
}

fn write(store: &Path, path: &str, contents: &str, days_ago: u64) {
    let path = store.join(path);
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, contents)).unwrap();
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_hours(24 * days_ago)).unwrap();
}

#[test]
fn retention_removes_only_what_is_old_and_that_nothing_refers_to() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let store = cluster.scratch_path("store");
    let retention = json!({"history": "720h", "data": "240h", "cache": "480h", "interval": "200ms"});
    let config = config(&store).with(json!({"retention": retention}));
    let mut manager = Manager::under_chart(&cluster, &["workflow"], &json!({"config": {"workflow": config}}))?;
    let api = Api::new(&cluster);
    let (team, part) = (Team::in_namespace(&api, "team"), store.join("team"));
    let uri = |path: &str| part.join(path).display().to_string();
    let file = |path: &str| json!({"inputs": {"literals": {"x": {"scalar": {"blob": {"uri": uri(path)}}}}}});
    let sleep =
        |length: &str| json!({"n0": {"kind": "gate", "gate": {"kind": "sleep", "sleep": {"duration": length}}}});

    let recovers =
        json!({"executionConfig": {"RecoveryExecution": {"project": "p", "domain": "d", "name": "earlier"}}});
    let live = team.create(of_nodes("live", sleep("9999s")).with(file("raw/uploads/live/content/f")).with(recovers));
    team.create(of_nodes("recent", sleep("0.1s")).with(file("raw/uploads/recent/content/f")));
    await_end(&team, "recent", "Success");
    team.delete(FLY, "recent");
    let package = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "WorkflowPackage", "metadata": {"name": "v1"}});
    let spec = json!({"formatVersion": 1, "project": "p", "domain": "d", "version": "1", "data": ""});
    team.create(package.with(json!({"spec": spec.with(json!({"code": uri("code/registered/fast.tar.gz")}))})));
    manager.kill()?;

    let own_raw = format!("raw/aa/live-n0-0-{}/f", &live["metadata"]["uid"].as_str().unwrap()[..8]);
    let offloaded = "metadata/propeller/p-d-source/n0/data/0/o0_offloaded_metadata.pb";
    let record = "history/v1/records/6/name_0123abcd_1500000000_1500000000000_Success_";
    let kept = [
        ("cache/v1/entry", format!("{} {}", uri("raw/bb/cached-00000001/f"), uri(offloaded)), 15),
        ("raw/bb/cached-00000001/f", String::new(), 99),
        (offloaded, uri("raw/bb/offloaded-00000002/f"), 99),
        ("raw/bb/offloaded-00000002/f", String::new(), 99),
        ("raw/uploads/live/content/f", String::new(), 99),
        (own_raw.as_str(), String::new(), 99),
        ("metadata/propeller/p-d-earlier/n0/data/0/outputs.pb", uri("raw/cc/earlier-00000003/f"), 99),
        ("raw/cc/earlier-00000003/f", String::new(), 99),
        ("raw/uploads/recent/content/f", String::new(), 99),
        ("code/registered/fast.tar.gz", String::new(), 99),
        ("raw/uploads/reused/used", String::new(), 1),
        ("raw/uploads/reused/content/f", String::new(), 99),
        ("raw/dd/made-by-hand/f", String::new(), 99),
        ("datasets/f", String::new(), 99),
        ("../metadata/code/flyteadmins/f", String::new(), 99),
    ];
    let removed = [
        ("cache/v1/expired", uri("raw/ee/expired-00000004/f"), 25),
        ("raw/ee/expired-00000004/f", String::new(), 99),
        ("metadata/propeller/p-d-name/n0/data/0/outputs.pb", uri("raw/ee/name-0123abcd/in/f"), 11),
        ("raw/ee/name-0123abcd/in/f", String::new(), 11),
        ("raw/uploads/unused/content/f", String::new(), 11),
        ("code/unused/fast.tar.gz", String::new(), 11),
        (record, String::new(), 99),
        ("history/v1/files/name_0123abcd/outputs.pb", String::new(), 99),
        ("history/v1/files/unrecorded_0123abcd/logs/n0/1_pod", String::new(), 99),
    ];
    kept.iter().chain(&removed).for_each(|(path, contents, days)| write(&part, path, contents, *days));
    manager.restart()?;
    let present = |all: &[(&str, String, u64)]| {
        all.iter()
            .filter(|(path, ..)| part.join(path).exists())
            .map(|(path, ..)| (*path).to_owned())
            .collect::<Vec<_>>()
    };
    await_eq(Vec::<String>::new(), || present(&removed));
    let passes = || metric(&manager, "berth_passes_total", &["retention"]);
    let before = passes();
    await_eq(true, || passes() > before + 1.0);
    assert_eq!(present(&kept), kept.iter().map(|(path, ..)| *path).collect::<Vec<_>>());
    let with_store = format!("--store=file://{}", store.display());
    assert!(berth(&cluster, &team, &["get", "recent", &with_store]).unwrap().starts_with("recent  Success"));
    assert!(metric(&manager, "berth_workflow_retention_errors_total", &[]) < 0.5, "{}", manager.log());
    manager.ensure_within_rights()
}
