use anyhow::Result;
use serde_json::Value;

use super::{
    Scene,
    stage::{Stage, States, condition, key, sample},
};

pub(super) const SCENE: Scene = Scene { title: "An elastic job spreads over idle quota", play };

fn play(stage: &Stage) -> Result<()> {
    stage.apply(sample!("elastic-batch.yaml"))?;
    stage.follow("elasticbatchjobs", progress, "succeeded")?;
    stage.show("get elasticbatchjobs --all-namespaces")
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
