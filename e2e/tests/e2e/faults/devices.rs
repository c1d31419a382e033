//! Jobs that have ample quota, and claim the two devices of one node.

use anyhow::Result;
use berth_e2e::{SimulatedNode, SimulatedNodes};
use serde_json::json;

use super::{
    facts::DEVICES,
    kinds::Kind,
    site::{DRIVER, Site},
    user::{Plot, User},
};
use crate::{
    devices::{claims, class, slice, template},
    kit::With,
};

/// That of the team and of the node.
const NAME: &str = "crash-claims";

/// One job is preempted for another, which only a manager that has counted the devices would do.
pub(super) fn life_cycles(site: &Site) -> Result<(SimulatedNodes, [User; 2])> {
    let node = SimulatedNodes::start(site.cluster, [SimulatedNode::new(NAME).label(DEVICES, "2")])?;
    site.add_team_with(NAME, 100, DEVICES);
    let one = template("one", DRIVER, 1, "").with(json!({"metadata": {"namespace": NAME}}));
    for object in [class(DRIVER, None), slice(NAME, DRIVER, &["A"; 2]), one] {
        site.api.create(&object);
    }
    let user = |plot| User::new(Kind::Job, NAME, 2, plot).patched(json!({"spec": {"template": claims("one")}}));
    Ok((node, [Plot::Yield, Plot::Preempt].map(user)))
}
