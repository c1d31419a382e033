use anyhow::Result;
use serde_json::Value;

use super::session::{Scenario, Session, States, condition, key, sample};

pub(super) const SCENARIO: Scenario = Scenario { title: "An AppWrapper starts again when its Job breaks", run };

fn run(session: &Session) -> Result<()> {
    session.apply(sample!("appwrapper.yaml"))?;
    session.follow("appwrappers", wrappers, "running, attempt 1")?;
    // A Job whose deadline has passed fails.
    session.show(r#"patch job evaluate --namespace vision --patch {"spec":{"activeDeadlineSeconds":1}}"#)?;
    session.follow("appwrappers", wrappers, "succeeded")?;
    session.show("get appwrappers --all-namespaces")
}

fn wrappers(objects: &[Value]) -> States {
    let state = |wrapper: &Value| match wrapper["status"]["phase"].as_str()? {
        "Running" => {
            let attempt = wrapper["status"]["resettingCount"].as_u64().unwrap_or(0) + 1;
            condition(wrapper, "PodsReady", "True").map(|_| format!("running, attempt {attempt}"))
        }
        "Resetting" => Some(format!("resetting: {}", condition(wrapper, "Unhealthy", "True")?["message"].as_str()?)),
        phase => Some(phase.to_lowercase()),
    };
    objects.iter().map(|wrapper| (key(wrapper), state(wrapper))).collect()
}
