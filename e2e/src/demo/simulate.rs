use anyhow::Result;

use super::session::{Scenario, Session};

pub(super) const SCENARIO: Scenario =
    Scenario { title: "An administrator tries a change of quota, and a policy, before making them", run };

fn run(session: &Session) -> Result<()> {
    let folder = "config/samples/simulate";
    let site = format!("-f {folder}/queues.yaml -f {folder}/nodes.yaml");
    session.berth(&format!("simulate {site} --jobs {folder}/jobs.csv --compare {folder}/reclaim.yaml"))?;
    session.berth(&format!("simulate {site} --jobs {folder}/users.csv --compare {folder}/policy.yaml"))
}
