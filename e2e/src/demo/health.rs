use anyhow::Result;
use serde_json::Value;

use super::session::{Scenario, Session, States, condition, key, sample};

pub(super) const SCENARIO: Scenario =
    Scenario { title: "Work leaves a sick node, and the slack queue lends less", run };

const RUNNING: &str = "running, 0 retries spent";

fn run(session: &Session) -> Result<()> {
    // A pod that only sleeps needs no real device.
    let gpus = r#"{"status":{"capacity":{"nvidia.com/gpu":"4"},"allocatable":{"nvidia.com/gpu":"4"}}}"#;
    session.show(&format!("patch node node-1 --subresource status --patch {gpus}"))?;
    session.apply(sample!("node-health.yaml"))?;
    session.follow("appwrappers,workloads", wrappers, RUNNING)?;
    let set_health = |health, lending, wrapper| {
        session.show(&format!("label node node-1 --overwrite autopilot.ibm.com/gpuhealth={health}"))?;
        session.follow("clusterqueues", slack, lending)?;
        session.follow("appwrappers,workloads", wrappers, wrapper)
    };
    set_health("EVICT", "lends 2 GPUs", "waiting for a healthy node")?;
    session.berth("status")?;
    session.berth("why appwrapper/pretrain --namespace language")?;
    set_health("PASS", "lends all its GPUs", RUNNING)
}

fn wrappers(objects: &[Value]) -> States {
    let state = |wrapper: &Value| {
        let is_its = |it: &&Value| it["metadata"]["ownerReferences"][0]["uid"] == wrapper["metadata"]["uid"];
        let (status, eviction) = (&wrapper["status"], condition(objects.iter().find(is_its)?, "Evicted", "True"));
        match (status["phase"].as_str()?, eviction) {
            ("Suspended", Some(_)) => Some("waiting for a healthy node".to_owned()),
            (_, Some(eviction)) => Some(format!("evicted: {}", eviction["message"].as_str()?)),
            _ => condition(wrapper, "PodsReady", "True")
                .map(|_| format!("running, {} retries spent", status["resettingCount"].as_u64().unwrap_or(0))),
        }
    };
    let ours = objects.iter().filter(|wrapper| wrapper["metadata"]["name"] == "pretrain");
    ours.map(|wrapper| (key(wrapper), state(wrapper))).collect()
}

fn slack(queues: &[Value]) -> States {
    let state = |queue: &Value| {
        let limit = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["lendingLimit"].as_str();
        format!("lends {} GPUs", limit.unwrap_or("all its"))
    };
    let ours = queues.iter().filter(|queue| queue["metadata"]["name"] == "slack");
    ours.map(|queue| ("slack".to_owned(), Some(state(queue)))).collect()
}
