//! The scheduler and its ledger, with no I/O.

#![expect(clippy::unwrap_used, reason = "a benchmark's inputs are fixed")]

use std::hint::black_box;

use berth_api::{
    Key,
    kueue::{ClusterQueue, LocalQueue, ResourceFlavor, Workload},
};
use berth_quota::{Decision, PodDefaults, Policy, Scheduler, Strategy};
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const COUNT: usize = 10_000;
const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

fn object<T: DeserializeOwned>(namespace: &str, name: &str, spec: &Value) -> T {
    let metadata = json!({"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1"});
    serde_json::from_str(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
}

fn cluster_queue(name: &str, cpus: usize) -> ClusterQueue {
    let flavor = json!({"name": "default", "resources": [{"name": "cpu", "nominalQuota": cpus}]});
    let spec = json!({
        "namespaceSelector": {},
        "cohortName": "all",
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}],
    });
    object("", name, &spec)
}

fn workload(name: &str, queue: usize, priority: usize, cpus: usize) -> Workload {
    let template = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpus}}}]}});
    let spec = json!({"queueName": format!("q{queue}"), "priority": priority, "podSets": [{"template": template}]});
    object("team", name, &spec)
}

fn tell(scheduler: &mut Scheduler, workload: &Workload) {
    scheduler.set_workload(&workload.metadata.key(), Some(workload), &|_| PodDefaults::default());
}

/// A cohort whose queues have room for `COUNT` CPUs between them, and these Workloads.
fn site(policy: Policy, queues: usize, workloads: &[Workload]) -> Scheduler {
    let mut scheduler = Scheduler::new(policy);
    scheduler.set_flavor("default", Some(&object::<ResourceFlavor>("", "default", &json!({}))));
    for name in (0..queues).map(|queue| format!("q{queue}")) {
        scheduler.set_cluster_queue(&name, Some(&cluster_queue(&name, COUNT / queues)));
        let local: LocalQueue = object("team", &name, &json!({"clusterQueue": name}));
        scheduler.set_local_queue(&Key::new("team", &name), Some(&local));
    }
    workloads.iter().for_each(|workload| tell(&mut scheduler, workload));
    scheduler
}

/// Of one CPU each, spread over these queues and ten priorities.
fn backlog(queues: usize) -> Vec<Workload> {
    (0..COUNT).map(|i| workload(&format!("w{i}"), i % queues, i % 10, 1)).collect()
}

/// The backlog, once it holds quota in a cohort of `queues`.
fn running(queues: usize, mut workloads: Vec<Workload>) -> Vec<Workload> {
    let mut scheduler = site(Policy::default(), queues, &workloads);
    scheduler.schedule(NOW, &|| true);
    for workload in &mut workloads {
        if let Some(Decision::Admit(admission)) = scheduler.decision(&workload.metadata) {
            workload.reserve(admission, &cluster_queue("any", 0).spec, NOW);
        }
    }
    assert!(workloads.iter().all(Workload::holds_quota));
    workloads
}

fn ledger(criterion: &mut Criterion) {
    let workloads = running(25, backlog(25));
    let mut scheduler = site(Policy::default(), 25, &[]);
    criterion.benchmark_group("ledger").throughput(Throughput::Elements(COUNT as u64)).bench_function(
        "hold and release",
        |bencher| {
            bencher.iter(|| {
                workloads.iter().for_each(|workload| tell(&mut scheduler, workload));
                for workload in &workloads {
                    scheduler.set_workload(&workload.metadata.key(), None, &|_| PodDefaults::default());
                }
            });
        },
    );
}

fn admission(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("admission");
    group.throughput(Throughput::Elements(COUNT as u64)).sample_size(20);
    for queues in [1, 25] {
        let workloads = backlog(queues);
        let pass = |scheduler: &mut Scheduler| assert_eq!(scheduler.schedule(NOW, &|| true).admitted, COUNT);
        group.bench_function(format!("queues={queues}"), |bencher| {
            bencher.iter_batched_ref(|| site(Policy::default(), queues, &workloads), pass, BatchSize::PerIteration);
        });
    }
}

/// A Workload of 8 CPUs finds a full cohort. Each round withdraws it again, which lets its victims off.
fn preemption(criterion: &mut Criterion) {
    let fair = Policy {
        fair_sharing: Some(vec![Strategy::LessThanOrEqualToFinalShare, Strategy::LessThanInitialShare]),
        ..Policy::default()
    };
    let cases = [("own queue", Policy::default(), 1, 1), ("cohort", Policy::default(), 25, 24), ("fair", fair, 25, 24)];
    let mut group = criterion.benchmark_group("preemption");
    for (name, policy, queues, busy) in cases {
        let mut scheduler = site(policy, queues, &running(queues, backlog(busy)));
        scheduler.schedule(NOW, &|| true);
        let preemptor = workload("urgent", queues - 1, 100, 8);
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                tell(&mut scheduler, &preemptor);
                black_box(scheduler.schedule(NOW, &|| true));
                assert!(matches!(scheduler.decision(&preemptor.metadata), Some(Decision::Nominate(_))));
                scheduler.set_workload(&preemptor.metadata.key(), None, &|_| PodDefaults::default());
            });
        });
    }
}

criterion_group!(benches, ledger, admission, preemption);
criterion_main!(benches);
