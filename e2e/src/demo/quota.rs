use anyhow::Result;
use serde_json::Value;

use super::session::{Scenario, Session, States, condition, key, sample};

pub(super) const SCENARIO: Scenario = Scenario { title: "A Job waits while its team's quota is full", run };

fn run(session: &Session) -> Result<()> {
    session.apply(sample!("queues.yaml"))?;
    session.apply(sample!("jobs.yaml"))?;
    session.await_some(4, "workloads", |workload| workload["status"]["conditions"].is_array())?;
    session.berth("list --all-namespaces")?;
    session.berth("why job/train-3 --namespace vision")?;
    session.follow("jobs,workloads", jobs, "finished")
}

fn jobs(objects: &[Value]) -> States {
    let state = |job: &Value| {
        let workload =
            objects.iter().find(|each| each["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"])?;
        Some(if condition(workload, "Finished", "True").is_some() && condition(job, "Complete", "True").is_some() {
            "finished".to_owned()
        } else if job["status"]["ready"].as_u64() > Some(0) {
            "running".to_owned()
        } else {
            format!("waiting: {}", condition(workload, "QuotaReserved", "False")?["message"].as_str()?)
        })
    };
    let jobs = objects.iter().filter(|object| object["kind"] == "Job");
    jobs.map(|job| (key(job), state(job))).collect()
}
