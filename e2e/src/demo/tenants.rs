use anyhow::Result;

use super::{Scene, stage::Stage};

pub(super) const SCENE: Scene = Scene { title: "A project gets its namespaces and queues from templates", play };

const SYNC: &str = "resources sync --config config/samples/tenants/berth.yaml";

fn play(stage: &Stage) -> Result<()> {
    stage.berth(SYNC)?;
    stage.show("get clusterqueues --selector berth.dev/templated")?;
    stage.show(
        r#"patch resourcequota project-pods --namespace search-development --patch {"spec":{"hard":{"pods":"9"}}}"#,
    )?;
    stage.berth(&format!("{SYNC} --dry-run"))?;
    stage.berth(SYNC)
}
