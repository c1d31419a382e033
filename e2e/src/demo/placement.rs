use anyhow::{Context, Result};
use berth_e2e::{SimulatedNode, SimulatedNodes};
use serde_json::Value;

use super::session::{Scenario, Session, States, condition, key, sample};

pub(super) const SCENARIO: Scenario = Scenario { title: "A large job starts on a fragmented cluster", run };

const MOVED: &str = "running, after a move";

fn run(session: &Session) -> Result<()> {
    println!("\nTwo simulated nodes of 8 GPUs join the cluster.");
    let node = |name| SimulatedNode::new(name).label("pool", "gpu").allocatable("nvidia.com/gpu", "8");
    let _nodes = SimulatedNodes::start(session.cluster, ["gpu-1", "gpu-2"].map(node))?;
    for sample in [sample!("placement/queue.yaml"), sample!("placement/sweeps.yaml")] {
        session.apply(sample)?;
        session.follow("jobs,workloads,pods", jobs, "running")?;
    }
    session.show("delete job evaluate --namespace robotics --cascade=foreground")?;
    session.follow("clusterqueues", usage, "6 GPUs in use")?;
    session.berth("nodes")?;

    session.apply(sample!("placement/train.yaml"))?;
    session.follow("jobs,workloads,pods", jobs, "running")?;
    session.berth("nodes")?;
    let moved = jobs(&session.list("jobs,workloads,pods")?).into_iter().find(|(_, it)| it.as_deref() == Some(MOVED));
    let (job, _) = moved.context("no job was moved")?;
    session.berth(&format!("why {} --namespace robotics", job.replace("robotics", "job")))?;
    session.show("delete jobs --all --namespace robotics --cascade=foreground")
}

fn jobs(objects: &[Value]) -> States {
    let state = |job: &Value| {
        let owned = |kind: &'static str| {
            let is_owned = |it: &&Value| it["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"];
            objects.iter().filter(move |it| it["kind"] == kind).filter(is_owned)
        };
        let workload = owned("Workload").next()?;
        let runs = |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        if condition(workload, "Evicted", "True").is_some() {
            return Some("moving".to_owned());
        }
        let state = if condition(workload, "Preempted", "False").is_some() { MOVED } else { "running" };
        (job["spec"]["parallelism"] == owned("Pod").filter(runs).count()).then(|| state.to_owned())
    };
    let ours = objects.iter().filter(|object| object["kind"] == "Job" && object["metadata"]["namespace"] == "robotics");
    ours.map(|job| (key(job), state(job))).collect()
}

fn usage(queues: &[Value]) -> States {
    let state = |queue: &Value| {
        Some(format!("{} GPUs in use", queue["status"]["flavorsReservation"][0]["resources"][0]["total"].as_str()?))
    };
    let ours = queues.iter().filter(|queue| queue["metadata"]["name"] == "robotics");
    ours.map(|queue| ("robotics".to_owned(), state(queue))).collect()
}
