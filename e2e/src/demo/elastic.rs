use anyhow::Result;
use serde_json::Value;

use super::session::{Scenario, Session, States, condition, key, sample};

pub(super) const SCENARIO: Scenario = Scenario { title: "An elastic job spreads over idle quota", run };

fn run(session: &Session) -> Result<()> {
    session.apply(sample!("elastic-batch.yaml"))?;
    session.follow("elasticbatchjobs", progress, "succeeded")?;
    session.show("get elasticbatchjobs --all-namespaces")
}

fn progress(jobs: &[Value]) -> States {
    let state = |job: &Value| {
        let count = |field: &str| job["status"]["replicaStatuses"]["Worker"][field].as_u64().unwrap_or(0);
        let running = condition(job, "Running", "True")
            .map(|_| format!("{} running, {} done", count("active"), count("succeeded")));
        running.or(condition(job, "Succeeded", "True").map(|_| "succeeded".to_owned()))
    };
    jobs.iter().map(|job| (key(job), state(job))).collect()
}
