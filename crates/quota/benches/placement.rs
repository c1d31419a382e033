//! Placing pods and finding victims among many nodes, with no I/O.

#![expect(clippy::unwrap_used, reason = "a benchmark's inputs are fixed")]

use berth_api::{
    Key,
    kueue::{ClusterQueueSpec, Workload, names::label},
};
use berth_quota::{Decision, NodeInfo, PodDefaults, Policy, Scheduler};
use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
const GPU: &str = "nvidia.com/gpu";

fn decode<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn object<T: DeserializeOwned>(namespace: &str, name: &str, spec: &Value) -> T {
    let metadata = json!({"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1"});
    decode(&json!({"metadata": metadata, "spec": spec}))
}

/// Nodes of 8 GPUs, 20 to a rack and `block` to a block, with one queue whose quota exceeds them.
fn site(nodes: usize, block: usize, has_topology: bool) -> Scheduler {
    let mut scheduler = Scheduler::new(Policy::default());
    let levels = ["block", "rack", label::HOSTNAME].map(|level| json!({"nodeLabel": level}));
    scheduler.set_topology("all", Some(&object("", "all", &json!({"levels": levels}))));
    scheduler.set_flavor("gpu", Some(&object("", "gpu", &json!({"topologyName": has_topology.then_some("all")}))));
    let resources = ["cpu", "memory", GPU];
    let quotas = resources.map(|name| json!({"name": name, "nominalQuota": "9P"}));
    let spec = json!({
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": resources, "flavors": [{"name": "gpu", "resources": quotas}]}],
    });
    scheduler.set_cluster_queue("q", Some(&object("", "q", &spec)));
    scheduler.set_local_queue(&Key::new("team", "q"), Some(&object("team", "q", &json!({"clusterQueue": "q"}))));
    for i in 0..nodes {
        let name = format!("node-{i}");
        let labels = json!({label::HOSTNAME: name, "rack": format!("r{}", i / 20), "block": format!("b{}", i / block)});
        let allocatable = decode(&json!({"cpu": 96, "memory": "1Ti", GPU: 8, "pods": 110}));
        let node = NodeInfo { labels: decode(&labels), allocatable, is_schedulable: true, ..NodeInfo::default() };
        scheduler.set_node(&name, Some(node));
    }
    scheduler
}

fn workload(name: &str, priority: usize, (count, gpus): (usize, usize), request: &Value) -> Workload {
    let requests = json!({"cpu": gpus * 8 + priority % 3, "memory": format!("{}Gi", gpus * 100), GPU: gpus});
    let template = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}});
    let pod_set = json!({"count": count, "template": template, "topologyRequest": request});
    object("team", name, &json!({"queueName": "q", "priority": priority, "podSets": [pod_set]}))
}

fn tell(scheduler: &mut Scheduler, workload: &Workload) {
    scheduler.set_workload(&workload.metadata.key(), Some(workload), &|_| PodDefaults::default());
}

fn decide(scheduler: &mut Scheduler, workload: &Workload) -> Decision {
    tell(scheduler, workload);
    scheduler.schedule(NOW, &|| true);
    scheduler.decision(&workload.metadata).unwrap()
}

/// Runs single pods of these sizes in turn, with ten priorities, until they have so many GPUs.
fn fill(scheduler: &mut Scheduler, sizes: &[usize], mut gpus: usize) {
    for (i, &size) in sizes.iter().cycle().enumerate() {
        let mut running = workload(&format!("w{i}"), i * 7 % 10, (1, size), &Value::Null);
        let Decision::Admit(admission) = decide(scheduler, &running) else { return };
        running.reserve(admission, &ClusterQueueSpec::default(), NOW);
        tell(scheduler, &running);
        let Some(left) = gpus.checked_sub(size + 1) else { return };
        gpus = left + 1;
    }
}

/// From a Workload's arrival to its decision. Each round first withdraws it again, which is not timed.
fn time(criterion: &mut Criterion, name: &str, scheduler: Scheduler, workload: &Workload) {
    let scheduler = std::cell::RefCell::new(scheduler);
    let withdraw = || {
        scheduler.borrow_mut().set_workload(&workload.metadata.key(), None, &|_| PodDefaults::default());
        scheduler.borrow_mut().schedule(NOW, &|| true);
    };
    criterion.bench_function(name, |bencher| {
        bencher.iter_batched(withdraw, |()| decide(&mut scheduler.borrow_mut(), workload), BatchSize::PerIteration);
    });
}

fn gang(criterion: &mut Criterion) {
    let slices = json!({"preferred": "block", "podSetSliceRequiredTopology": "rack", "podSetSliceSize": 16});
    for (name, request) in
        [("no topology", Value::Null), ("required block", json!({"required": "block"})), ("slices", slices)]
    {
        let mut scheduler = site(5000, 1250, !request.is_null());
        fill(&mut scheduler, &[1, 8, 2, 4, 3], 10_000);
        let gang = workload("gang", 0, (1024, 8), &request);
        assert!(matches!(decide(&mut scheduler, &gang), Decision::Admit(_)));
        time(criterion, &format!("1,024 pods among 5,000 nodes/{name}"), scheduler, &gang);
    }
}

fn victims(criterion: &mut Criterion) {
    for (name, request) in [("no topology", Value::Null), ("required block", json!({"required": "block"}))] {
        let mut scheduler = site(2000, 500, !request.is_null());
        fill(&mut scheduler, &[4, 4, 4, 2, 2, 4, 4], 16_000);
        let urgent = workload("urgent", 100, (350, 8), &request);
        let Decision::Nominate(nomination) = decide(&mut scheduler, &urgent) else {
            unreachable!("the nodes are full")
        };
        let victims = nomination.victims.unwrap().len();
        assert!(victims >= 700, "there are only {victims} victims");
        time(criterion, &format!("{victims} victims among 2,000 nodes/{name}"), scheduler, &urgent);
    }
}

criterion_group!(name = benches; config = Criterion::default().sample_size(30); targets = gang, victims);
criterion_main!(benches);
