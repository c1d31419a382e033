//! How the scheduler's CPU grows with its work, in the replay that `berth simulate` runs. Arguments choose cases by name.

#![expect(clippy::unwrap_used, reason = "a benchmark's inputs are fixed")]

use berth_api::Key;
use berth_quota::{
    PodDefaults, Policy, Scheduler, Strategy,
    forecast::{Job, replay},
};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

struct Site {
    /// The CPUs of each queue, in jobs of average size.
    queues: Vec<usize>,
    is_fair: bool,
    jobs: Vec<Submission>,
}

#[derive(Clone, Copy, Default)]
struct Submission {
    queue: usize,
    second: usize,
    priority: usize,
    mebibytes: usize,
}

type Case = (&'static str, &'static [usize], fn(usize) -> Site);

const CASES: [Case; 5] = [
    ("memory", &[200, 2000, 20_000], |n| {
        one_queue(10, (0..n).map(|i| Submission { mebibytes: 1 + i * 7919 % n, ..Submission::default() }))
    }),
    ("storm", &[200, 2000, 20_000], |n| {
        let late = Submission { second: 10, priority: 100, ..Submission::default() };
        one_queue(n / 2, (0..n).map(|i| if i < n / 2 { Submission::default() } else { late }))
    }),
    ("priorities", &[200, 2000, 20_000], |n| {
        one_queue(
            n / 10,
            (0..n).map(|i| Submission { second: i * 600 / n, priority: i * 7919 % n, ..Submission::default() }),
        )
    }),
    ("reclaim", &[20, 200, 2000], |n| cohort(n, n, false)),
    ("fair", &[20, 200, 2000], |n| cohort(n, n / 2, true)),
];

fn one_queue(cpus: usize, jobs: impl Iterator<Item = Submission>) -> Site {
    Site { queues: vec![cpus], is_fair: false, jobs: jobs.collect() }
}

/// The busy queues submit ten jobs each, one queue after another, so that the first borrow and the last reclaim.
fn cohort(queues: usize, busy: usize, is_fair: bool) -> Site {
    let jobs = (0..busy * 10).map(|i| Submission { queue: i / 10, second: i * 60 / busy, ..Submission::default() });
    Site { queues: vec![2; queues], is_fair, jobs: jobs.collect() }
}

fn object<T: DeserializeOwned>(name: &str, second: usize, spec: &Value) -> T {
    let created = Timestamp::from_second(second.try_into().unwrap()).unwrap();
    let metadata = json!({"namespace": "team", "name": name, "uid": name, "creationTimestamp": created});
    serde_json::from_str(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
}

/// Mixed jobs ask for 1 to 7 CPUs and any amount of memory, and have ten priorities more.
fn cpu_seconds(site: &Site, is_mixed: bool) -> f64 {
    let mut rng = Rng::with_seed(1);
    let job = |(i, job): (usize, &Submission)| {
        let (cpus, mebibytes, priority) = (rng.usize(1..8), rng.usize(1..16_384), rng.usize(..10));
        let (cpus, mebibytes, priority) = if is_mixed { (cpus, mebibytes, priority) } else { (1, 1, 0) };
        let requests = json!({"cpu": cpus, "memory": format!("{}Mi", job.mebibytes + mebibytes)});
        let template = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}});
        let spec = json!({"queueName": format!("q{}", job.queue), "priority": job.priority + priority, "podSets": [{"template": template}]});
        let duration = SignedDuration::from_millis(rng.i64(600_000..1_200_000));
        Job { workload: object(&format!("w{i}"), job.second, &spec), duration }
    };
    let jobs: Vec<_> = site.jobs.iter().enumerate().map(job).collect();
    let queue = |(i, &jobs): (usize, &usize)| {
        let quota = |name, amount| json!({"name": name, "nominalQuota": amount});
        let resources = [
            quota("cpu", json!(jobs * if is_mixed { 4 } else { 1 })),
            quota("memory", json!(format!("{}Gi", jobs * 64))),
        ];
        let spec = json!({
            "namespaceSelector": {},
            "cohortName": (site.queues.len() > 1).then_some("all"),
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "f", "resources": resources}]}],
        });
        let name = format!("q{i}");
        (object(&name, 0, &spec), object(&name, 0, &json!({"clusterQueue": name})), name)
    };
    let queues: Vec<_> = site.queues.iter().enumerate().map(queue).collect();
    let strategies = vec![Strategy::LessThanOrEqualToFinalShare, Strategy::LessThanInitialShare];

    let (began, mut runs) = (thread_cpu(), 0.0);
    while thread_cpu() - began < 0.5 {
        let mut scheduler =
            Scheduler::new(Policy { fair_sharing: site.is_fair.then(|| strategies.clone()), ..Policy::default() });
        scheduler.set_flavor("f", Some(&object("f", 0, &json!({}))));
        for (cluster_queue, local_queue, name) in &queues {
            scheduler.set_cluster_queue(name, Some(cluster_queue));
            scheduler.set_local_queue(&Key::new("team", name), Some(local_queue));
        }
        assert!(replay(scheduler, &jobs, &|_, _| PodDefaults::default()).iter().all(|result| result.ended.is_some()));
        runs += 1.0;
    }
    (thread_cpu() - began) / runs
}

fn thread_cpu() -> f64 {
    let stat = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, sizes, site) in
        CASES.into_iter().filter(|case| chosen.is_empty() || chosen.iter().any(|it| it == case.0))
    {
        for (is_mixed, jobs) in [(false, "equal"), (true, "mixed")] {
            print!("{name:<11}{jobs}");
            let mut before = None;
            for &n in sizes {
                let seconds = cpu_seconds(&site(n), is_mixed);
                print!("{n:>8}: {:>8.1} ms", seconds * 1000.0);
                if let Some(growth) = before.replace(seconds).map(|before| seconds / before) {
                    print!(" (x{growth:.1})");
                }
            }
            println!();
        }
    }
}
