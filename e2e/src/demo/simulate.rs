use anyhow::Result;

use super::{Scene, stage::Stage};

pub(super) const SCENE: Scene = Scene { title: "An administrator tries a change of quota before making it", play };

fn play(stage: &Stage) -> Result<()> {
    let folder = "config/samples/simulate";
    stage.berth(&format!("simulate -f {folder}/queues.yaml --jobs {folder}/jobs.csv --compare {folder}/reclaim.yaml"))
}
