use anyhow::Result;

use super::session::{Scenario, Session};

pub(super) const SCENARIO: Scenario =
    Scenario { title: "An administrator tries a change of quota before making it", run };

fn run(session: &Session) -> Result<()> {
    let folder = "config/samples/simulate";
    session.berth(&format!("simulate -f {folder}/queues.yaml --jobs {folder}/jobs.csv --compare {folder}/reclaim.yaml"))
}
