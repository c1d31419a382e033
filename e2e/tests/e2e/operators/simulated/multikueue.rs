//! Each operator's kind is sent from a manager to a worker. The operators run on both, and some ignore `managedBy`.

use std::{fs, thread};

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, Process, SimulatedNode, SimulatedNodes, chart};
use serde_json::{Value, json};

use super::{
    batch::{job_sets, roles},
    leader_worker_set,
    life::{Case, FRAMEWORKS, live, summary},
    ray,
};
use crate::{
    declared::object,
    kit::{Api, Team, await_eq, condition},
    multikueue::FILES,
    operators::programs::Operator,
};

struct Side<'a> {
    api: Api,
    manager: Manager<'a>,
    _running: (Vec<Process>, (Process, tokio::runtime::Runtime), SimulatedNodes),
}

impl<'a> Side<'a> {
    fn start(cluster: &'a Cluster, controllers: &[&str], file: &str) -> Result<Self> {
        let operators = [Operator::job_set, Operator::trainer, Operator::leader_worker_set, Operator::training];
        let operators = operators.iter().map(|operator| operator(cluster)?.start()).collect::<Result<_>>()?;
        let nodes = SimulatedNodes::start(cluster, [SimulatedNode::new("node").allocatable("cpu", "99")])?;
        let running = (operators, ray::start_kuberay(cluster)?, nodes);
        let frameworks: Vec<_> =
            FRAMEWORKS.split_whitespace().chain(["leaderworkerset.x-k8s.io/leaderworkerset"]).collect();
        let queue =
            json!({"integrations": {"frameworks": frameworks}, "resources": {"excludeResourcePrefixes": ["memory"]}});
        let manager = Manager::under_chart(cluster, controllers, &json!({"config": {"queue": queue}}))?;
        cluster.kubectl(&["apply", "--filename", &format!("{FILES}/{file}")])?;
        Ok(Self { api: Api::new(cluster), manager, _running: running })
    }
}

#[test]
#[ignore = "needs what `make operators` fetches"]
fn each_kind_runs_on_a_worker_is_stopped_runs_again_and_ends() -> Result<()> {
    let clusters = [Cluster::start(Level::Control)?, Cluster::start(Level::Control)?];
    let home = Side::start(&clusters[0], &["queue", "multikueue"], "manager.yaml")?;
    let east = Side::start(&clusters[1], &["queue"], "worker.yaml")?;
    let rights = ["--clusterrole=multikueue-writer", "--serviceaccount=multikueue:manager"];
    clusters[1].kubectl(&[&["create", "clusterrolebinding", "writer"], &rights[..]].concat())?;
    let kubeconfig = fs::read_to_string(clusters[1].kubeconfig_for("multikueue", "manager")?)?;
    let metadata = json!({"namespace": chart::NAMESPACE, "name": "east"});
    home.api.create(&json!({"kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}}));

    let spec = json!({"jaxReplicaSpecs": roles("Worker=2", "jax")});
    let jax = Case { name: "jax", kind: "kubeflow.org/v1/JAXJob", spec, pods: "worker=2", ends_with: &["worker"] };
    job_sets(&east.api);
    let cases = job_sets(&home.api).into_iter().chain(ray::cases()).chain([jax, leader_worker_set::case()]);
    thread::scope(|scope| {
        for case in cases {
            let (home, east) = (&home.api, &east.api);
            thread::Builder::new().name(case.name.into()).spawn_scoped(scope, move || play(&case, home, east)).unwrap();
        }
    });
    home.manager.ensure_within_rights().and(east.manager.ensure_within_rights())
}

fn play(case: &Case, home: &Api, east: &Api) {
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}});
    let (east, home) = (Team::new(east, case.name, 9, json!({})), Team::new(home, case.name, 9, checks));
    let workload = || home.list("Workload").pop().unwrap_or_default();
    let set_active = |is_active| {
        home.patch("Workload", workload()["metadata"]["name"].as_str().unwrap(), json!({"spec": {"active": is_active}}))
    };
    let await_running = || {
        let running = || live(&east).into_iter().filter(|pod| pod["status"]["phase"] == "Running").collect::<Vec<_>>();
        await_eq(json!([case.pods, "True"]), || {
            json!([summary(&running()), condition(&workload(), "PodsReady")["status"]])
        });
        assert_eq!(summary(&live(&home)), "", "it runs on the manager too");
    };
    let await_no_copies = || await_eq([0; 3], || [case.kind, "Workload", "Pod"].map(|kind| east.list(kind).len()));

    home.create(object(case.kind, "job", &case.spec));
    await_running();
    set_active(false);
    await_eq("False", || condition(&workload(), "QuotaReserved")["status"].clone());
    assert_eq!(summary(&live(&east)), "", "its quota was given back too soon");
    await_no_copies();
    set_active(true);
    await_running();
    if case.ends_with.is_empty() {
        home.delete(case.kind, "job");
        await_eq(Value::Null, workload);
    } else {
        case.end_pods(&east, "Succeeded");
        await_eq("Succeeded", || condition(&workload(), "Finished")["reason"].clone());
        assert!(home.get(case.kind, "job")["status"].is_object());
    }
    await_no_copies();
}
