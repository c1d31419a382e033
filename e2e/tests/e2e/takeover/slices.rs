//! From a Kueue that had resized a Job, and that stopped while the Job waited to grow again.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager};
use serde_json::{Value, json};

use super::{
    doctor,
    left::{self, KUEUE_LEASE, Site, hold, owned_by, started},
};
use crate::kit::{Api, With, await_eq, elastic, job, pods, sized};

const FIRST: &str = "kueue.x-k8s.io/workload-slice-name";
const BASE: &str = "kueue.x-k8s.io/workload-slice-replacement-for";

#[test]
fn berth_goes_on_with_kueues_slices_and_leaves_its_own_as_kueue_would() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    left::installation(&cluster, &api)?;
    let site = Site::new(&api, 4);
    let team = &site.0;
    let gates = json!([{"name": "kueue.x-k8s.io/elastic-job"}]);
    let marks = json!({"metadata": {"annotations": {FIRST: "one"}}, "spec": {"schedulingGates": gates}});
    let template = pods("1", 0).with(started("one", "main")).with(marks);
    let job =
        site.create(job("j", "1", 0).with(elastic()).with(sized(3)).with(json!({"spec": {"template": template}})));
    // The first was never finished.
    for (name, base, count) in [("one", None, 1), ("two", Some("team/one"), 2), ("three", Some("team/two"), 3)] {
        site.workload(name, &[owned_by(&job, true)], ("main", count), count < 3);
        team.patch("Workload", name, elastic().with(json!({"metadata": {"annotations": {FIRST: "one"}}})));
        team.patch("Workload", name, json!({"metadata": {"annotations": {BASE: base}}}));
    }
    let pod = |name: &str| {
        let metadata = json!({"name": name, "ownerReferences": [owned_by(&job, true)]});
        job["spec"]["template"].clone().with(json!({"kind": "Pod", "metadata": metadata}))
    };
    let bound = json!({"spec": {"schedulingGates": null, "nodeName": "a"}});
    let running = ["j-0", "j-1"].map(|name| site.run_pod(name, pod(name).with(bound.clone())));
    site.create(pod("j-2"));
    let (findings, report) = doctor(&cluster, &[]);
    assert!(!findings.contains("features"), "{report}");

    let mut manager = Manager::under_chart(&cluster, &["queue"], &json!({}))?;
    hold(&api, KUEUE_LEASE, "", 1);
    team.await_slices("1=WorkloadSliceReplaced 2=WorkloadSliceReplaced 3=admitted");
    await_eq(Value::Null, || team.get("Pod", "j-2")["spec"]["schedulingGates"].take());
    team.await_usage("3");
    assert_eq!((["j-0", "j-1"].map(|name| team.get("Pod", name)), &team.get("Job", "j")), (running, &job));

    // Kueue comes back while a slice of Berth's waits. The pod that has no quota must stay behind Kueue's gate.
    team.patch("Job", "j", sized(5));
    team.create(pod("j-3"));
    team.await_slices("1=WorkloadSliceReplaced 2=WorkloadSliceReplaced 3=admitted 5=waiting");
    let waiting = team.list("Workload").into_iter().find(|it| it["spec"]["podSets"][0]["count"] == 5).unwrap();
    let want = elastic().with(json!({"metadata": {"annotations": {FIRST: "one", BASE: "team/three"}}}));
    assert_eq!(waiting["metadata"]["annotations"], want["metadata"]["annotations"]);
    manager.ensure_within_rights()?;
    manager.kill()?;
    hold(&api, KUEUE_LEASE, "manager", 3600);
    manager.restart()?;
    await_eq(gates.clone(), || team.get("Pod", "j-3")["spec"]["schedulingGates"].take());
    let later = team.create(pod("j-4"));
    assert_eq!((&later["spec"]["schedulingGates"], &later["metadata"]["annotations"][FIRST]), (&gates, &json!("one")));
    Ok(())
}
