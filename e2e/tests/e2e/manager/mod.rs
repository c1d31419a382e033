//! The manager's own life: start-up, election, shutdown and removal.

mod certificates;

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, Run, berth_binary, chart, check_metrics};
use serde_json::{Value, json};

use crate::{
    chart::client_configs,
    kit::{Api, Team, With, await_eq, cluster_queue, manager, metric, workload},
};

const LEASE: &str = "berth-system/berth";
const OLD: &str = "kueue.x-k8s.io/v1beta1";

/// Installs the CRDs as a release that stores `v1beta1` would, and makes a team with a cohort in that version.
pub(crate) fn store_old_versions<'a>(cluster: &Cluster, api: &'a Api, cpu: &str) -> Result<Team<'a>> {
    let mut crds = chart::render(&chart::with_only(&["queue"], &json!({}))?)?;
    crds.retain(|object| object["kind"] == "CustomResourceDefinition");
    for crd in &mut crds {
        let old = crd["spec"]["versions"][0].clone().with(json!({"storage": true}));
        *crd = crd.take().with(json!({"spec": {"conversion": null, "versions": [old]}}));
    }
    chart::apply(cluster, &crds)?;
    api.create(&json!({"kind": "Namespace", "metadata": {"name": "old"}}));
    for object in [
        json!({"kind": "ResourceFlavor", "metadata": {"name": "default"}}),
        cluster_queue("old", cpu.into()).with(json!({"spec": {"cohort": "all"}})),
        json!({"kind": "LocalQueue", "metadata": {"namespace": "old", "name": "main"}, "spec": {"clusterQueue": "old"}}),
    ] {
        api.create(&object.with(json!({"apiVersion": OLD})));
    }
    Ok(Team { api, name: "old".into() })
}

/// The versions that any of the kinds that need conversion may be stored in.
pub(crate) fn stored_versions(api: &Api) -> Value {
    let of = |plural| {
        api.get("CustomResourceDefinition", &format!("{plural}.kueue.x-k8s.io"))["status"]["storedVersions"].take()
    };
    let all = ["clusterqueues", "cohorts", "localqueues", "workloads"].map(of);
    all.into_iter().max_by_key(|versions| versions.to_string().len()).unwrap()
}

#[track_caller]
fn await_leader(replica: &Manager) {
    await_eq(1.0, || metric(replica, "berth_leader", &[]));
}

#[test]
fn a_warm_standby_takes_over_from_a_leader_that_stops_or_is_lost() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    // No test outlasts this lease, so only a hand-over lets the standby in.
    let options = ManagerOptions {
        config: Some("leaderElection: {leaseDuration: 1h, renewDeadline: 50m, retryPeriod: 1s}".into()),
        args: vec!["--log-format=json".into()],
        leader_elect: true,
        ..ManagerOptions::default()
    };
    let mut first = Manager::start(&cluster, options.clone())?;
    await_leader(&first);
    let mut second = Manager::start(&cluster, options)?;

    let team = Team::new(&api, "team", 1, json!({}));
    team.create(workload("a", "1"));
    team.await_states("a=admitted");
    team.create(workload("b", "1"));
    team.await_states("a=admitted b=waiting");
    await_eq(2.0, || metric(&second, "berth_cached_objects", &[r#"kind="Workload""#]));
    let acted =
        [metric(&second, "berth_leader", &[]), metric(&second, "berth_api_writes_total", &[r#"controller="queue""#])];
    assert!(acted.iter().all(|count| *count == 0.0), "{acted:?}");
    check_metrics(&first.metrics()?)?;

    assert_eq!(first.terminate()?.code(), Some(0));
    await_leader(&second);
    team.create(workload("c", "1"));
    team.await_states("a=admitted b=waiting c=waiting");
    team.delete("Workload", "a");
    team.await_states("b=admitted c=waiting");

    // To both replicas this is a third that took the Lease and then died.
    first.restart()?;
    api.patch("Lease", LEASE, &json!({"spec": {"holderIdentity": "third", "leaseDurationSeconds": 2}}));
    assert_eq!(second.wait()?.code(), Some(1));
    await_leader(&first);
    team.delete("Workload", "b");
    team.await_states("c=admitted");

    let log = second.log();
    let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()), "{log}");
    assert_eq!(lines.last().unwrap()["message"], "the lease is lost");
    Ok(())
}

#[test]
fn a_controller_that_is_off_starts_no_watch_and_needs_no_crd_or_right() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let mut manager = Manager::under_chart(&cluster, &[], &json!({}))?;
    await_leader(&manager);
    assert_eq!(Api::new(&cluster).list("CustomResourceDefinition", ""), [] as [Value; 0]);
    assert!(!manager.metrics()?.contains("berth_watch_"));
    assert_eq!(manager.get("/healthz")?, (200, "ok\n".into()));
    assert_eq!(manager.terminate()?.code(), Some(0));
    manager.ensure_within_rights()
}

#[test]
fn old_objects_are_converted_and_rewritten_so_that_they_outlast_an_uninstall() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let team = store_old_versions(&cluster, &api, "1")?;
    team.create(workload("a", "1").with(json!({"apiVersion": OLD})));
    let mut running = manager(&cluster, "");
    team.await_states("a=admitted");
    await_eq(json!(["v1beta2"]), || stored_versions(&api));
    assert_eq!(api.get(&format!("{OLD}/ClusterQueue"), "old")["spec"]["cohort"], "all");
    assert_eq!(running.terminate()?.code(), Some(0));

    let uninstall = || cluster.command(berth_binary()?).arg("uninstall").run();
    let record = |versions: &[&str]| {
        api.patch(
            "CustomResourceDefinition",
            "workloads.kueue.x-k8s.io",
            &json!({"status": {"storedVersions": versions}}),
        )
    };
    record(&["v1beta1", "v1beta2"]);
    let refusal = uninstall().unwrap_err().to_string();
    assert!(refusal.contains("workloads.kueue.x-k8s.io may hold objects stored as v1beta1"), "{refusal}");
    record(&["v1beta2"]);
    uninstall()?;
    assert_eq!(client_configs(&api), [] as [Value; 0]);
    await_eq(Value::Null, || api.get(&format!("{OLD}/ClusterQueue"), "old"));
    assert_eq!(team.cluster_queue()["spec"]["cohortName"], "all");
    assert_eq!(team.states(), "a=admitted");

    running.restart()?;
    await_eq("all", || api.get(&format!("{OLD}/ClusterQueue"), "old")["spec"]["cohort"].clone());
    Ok(())
}
