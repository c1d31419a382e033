use anyhow::Result;
use serde_json::Value;

use super::{
    Scene,
    stage::{Stage, States, condition, key, sample},
};

pub(super) const SCENE: Scene = Scene { title: "An AppWrapper starts again when its Job breaks", play };

fn play(stage: &Stage) -> Result<()> {
    stage.apply(sample!("appwrapper.yaml"))?;
    stage.follow("appwrappers", wrappers, "running, attempt 1")?;
    // A Job whose deadline has passed fails.
    stage.show(r#"patch job evaluate --namespace vision --patch {"spec":{"activeDeadlineSeconds":1}}"#)?;
    stage.follow("appwrappers", wrappers, "succeeded")?;
    stage.show("get appwrappers --all-namespaces")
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
