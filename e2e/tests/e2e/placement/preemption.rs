//! Victims are chosen by node, and only for a job that can then run.

use berth_e2e::{Cluster, Level, SimulatedNode, SimulatedNodes};
use serde_json::json;

use super::{
    GPU, assert_nothing_evicted, await_reason, await_running, evictions, flavor, gpu_job, gpu_pod, gpu_pods, node_of,
    priority, run, site, team,
};
use crate::kit::{Api, With, manager, workload};

#[test]
fn an_urgent_pod_clears_one_node_and_one_that_no_node_can_hold_evicts_nothing() {
    let (_nodes, team) = (site().pool("urgent", 2), team(&site().api, &["urgent"], 16));
    // Quota alone would choose the two newest of the lowest priority, `b` and `c`, which are on different nodes.
    let jobs = [("a", 1), ("b", 1), ("c", 1), ("d", 2)];
    let nodes = jobs.map(|(name, value)| run(&team, gpu_job(name, 4).with(priority(team.api, value))));
    assert_eq!([&nodes[0], &nodes[2]], [&nodes[1], &nodes[3]]);

    team.create(gpu_pod("huge", 16).with(priority(team.api, 9)));
    await_reason(&team, "huge", "NodesTooSmall");
    assert_nothing_evicted(&team);

    assert_eq!(run(&team, gpu_pod("urgent", 8).with(priority(team.api, 9))), nodes[0]);
    team.await_states("a=waiting b=waiting c=admitted d=admitted huge=waiting urgent=admitted");
    await_running(&team, "c d urgent");
    assert_eq!(evictions(&team), ["a:Preempted", "b:Preempted"]);
}

#[test]
fn a_claim_keeps_its_node_across_a_restart() -> anyhow::Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let node = SimulatedNode::new("node").label("pool", "claim").allocatable(GPU, "8");
    let (api, _nodes) = (Api::new(&cluster), SimulatedNodes::start(&cluster, [node])?);
    let mut manager = manager(&cluster, "queue: {}");
    api.create(&flavor("claim"));
    // There is quota for all, so only the claim on the node can hold anyone back.
    let team = team(&api, &["claim"], 64);
    for name in ["quick", "slow"] {
        team.create(workload(name, "1").with(json!({"spec": {"podSets": [{"template": gpu_pods(name, 4)}]}})));
    }
    team.await_states("quick=admitted slow=admitted");
    team.create(gpu_job("urgent", 8).with(priority(&api, 5)));
    team.await_states("quick=evicted slow=evicted urgent=waiting");
    team.release("quick");

    manager.restart()?;
    // It fits in the half that has come free.
    team.create(gpu_job("newcomer", 4).with(priority(&api, 5)));
    team.await_states("newcomer=waiting quick=waiting slow=evicted urgent=waiting");
    team.release("slow");
    assert_eq!(node_of(&team, "urgent"), "node");
    team.await_states("newcomer=waiting quick=waiting slow=waiting urgent=admitted");
    assert_eq!(evictions(&team), ["quick:Preempted", "slow:Preempted"]);
    Ok(())
}
