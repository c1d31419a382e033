//! A LeaderWorkerSet with its real operator, on simulated nodes in two racks.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use super::life::{Case, template};
use crate::{
    declared::object,
    kinds::LEADER_WORKER_SET as SET,
    kit::{Api, Team, With, await_eq, condition, pods, quota},
    operators::programs::Operator,
};

const WRAPPER: &str = "workload.codeflare.dev/v1beta2/AppWrapper";

fn spec(replicas: u32, version: &str) -> Value {
    let together =
        json!({"kueue.x-k8s.io/podset-required-topology": "rack", "kueue.x-k8s.io/podset-group-name": "replica"});
    let metadata = json!({"labels": {"version": version}, "annotations": together});
    let pods = pods("1", 0).with(json!({"metadata": metadata, "spec": {"restartPolicy": "Always"}}));
    json!({"replicas": replicas, "leaderWorkerTemplate": {"size": 3, "leaderTemplate": pods, "workerTemplate": pods}})
}

/// One of a single replica.
pub(crate) fn case() -> Case {
    let pods = template("main").with(json!({"spec": {"restartPolicy": "Always"}}));
    let spec = json!({"leaderWorkerTemplate": {"size": 3, "leaderTemplate": pods, "workerTemplate": pods}});
    Case { name: "leader-worker-set", kind: SET, spec, pods: "leader=1 worker=2", ends_with: &[] }
}

/// The pods of this version that run.
fn running(team: &Team, version: &str) -> Vec<Value> {
    let mut pods = team.list("Pod");
    pods.retain(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["labels"]["version"] == version);
    pods
}

#[test]
#[ignore = "needs what `make operators` fetches"]
fn a_leader_worker_set_is_placed_preempted_rolled_and_wrapped() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let api = Api::new(&cluster);
    let node =
        |name: &str| SimulatedNode::new(name).label("pool", "racks").label("rack", &name[..1]).allocatable("cpu", "2");
    let _nodes = SimulatedNodes::start(&cluster, ["a1", "a2", "b1", "b2", "c1", "c2"].map(node))?;
    let _operator = Operator::leader_worker_set(&cluster)?.start()?;
    let mut manager = Manager::under_chart(&cluster, &["queue", "appwrapper"], &json!({}))?;
    let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]);
    api.create(&json!({"kind": "Topology", "metadata": {"name": "racks"}, "spec": {"levels": levels}}));
    let flavor = json!({"nodeLabels": {"pool": "racks"}, "topologyName": "racks"});
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "racks"}, "spec": flavor}));
    api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}, "value": 9}));
    let queue =
        json!({"resourceGroups": quota(&[("racks", 9.into())]), "preemption": {"withinClusterQueue": "LowerPriority"}});
    let team = Team::new(&api, "team", 0, queue);
    team.add_default_queue();
    let await_running = |version, pods| await_eq(pods, || running(&team, version).len());

    team.create(object(SET, "llm", &spec(2, "first")));
    await_running("first", 6);
    let place = |pod: &Value| {
        let replica = pod["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/group-index"].to_string();
        (replica, pod["spec"]["nodeName"].as_str().unwrap()[..1].to_owned())
    };
    assert_eq!(running(&team, "first").iter().map(place).collect::<BTreeSet<_>>().len(), 2, "a rack for each replica");

    // Its workers are made only once its leaders run, and it takes the quota of one replica.
    let urgent = object(SET, "urgent", &spec(2, "urgent").with(json!({"startupPolicy": "LeaderReady"})));
    team.create(urgent.with(json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "urgent"}}})));
    await_running("urgent", 6);
    await_running("first", 3);
    manager.restart()?;
    team.delete(SET, "urgent");
    await_running("first", 6);

    let surge = json!({"type": "RollingUpdate", "rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}});
    team.patch(SET, "llm", json!({"spec": spec(2, "second").with(json!({"rolloutStrategy": surge}))}));
    await_running("first", 0);
    await_eq([6, 2], || ["Pod", "Workload"].map(|kind| team.list(kind).len()));
    await_running("second", 6);
    team.delete(SET, "llm");
    await_eq([0; 2], || ["Pod", "Workload"].map(|kind| team.list(kind).len()));

    let plain = json!({"metadata": {"annotations": null}});
    let unplaced =
        spec(2, "wrapped").with(json!({"leaderWorkerTemplate": {"leaderTemplate": plain, "workerTemplate": plain}}));
    let component = object(SET, "wrapped", &unplaced).with(json!({"metadata": {"labels": null}}));
    team.create(object(WRAPPER, "wrapped", &json!({"components": [{"template": component}]})));
    await_eq("True", || condition(&team.get(WRAPPER, "wrapped"), "PodsReady")["status"].clone());
    assert_eq!((team.states(), running(&team, "wrapped").len()), ("wrapped=admitted".into(), 6));
    manager.ensure_within_rights()
}
