//! A storm over work that has ample quota and too few GPUs, in which nodes are lost.

use std::time::Instant;

use anyhow::{Context, Result};
use berth_e2e::{SimulatedNode, SimulatedNodes};
use fastrand::Rng;
use serde_json::json;

use super::{
    facts::{GPU, GPU_HEALTH},
    kinds::Kind,
    site::Site,
    storms::{LENGTH, endure, users},
    user::{Plot, User},
};

const TEAM: &str = "gpus";

pub(super) fn lost(site: &mut Site) -> Result<()> {
    site.add_team_with(TEAM, 100, GPU);
    for seed in site.settings.seeds.clone() {
        let names = [0, 1, 2, 3, 4].map(|i| format!("gpu-{seed}-{i}"));
        let nodes = names.iter().map(|name| SimulatedNode::new(name).allocatable(GPU, "4"));
        let _nodes = SimulatedNodes::start(site.cluster, nodes)?;
        storm(site, seed, &names).and_then(|()| rest_while_full(site)).with_context(|| format!("seed {seed}"))?;
    }
    Ok(())
}

/// One node turns sick and another is cordoned. The three that are left can hold any job.
fn storm(site: &mut Site, seed: u64, nodes: &[String]) -> Result<()> {
    let (mut rng, began) = (Rng::with_seed(seed), Instant::now());
    let mut users = users(&mut rng, &[TEAM]);
    for user in &mut users {
        user.gpus = rng.choice([1, 2, 4]).unwrap();
    }
    let mut losses = vec![
        (LENGTH / 2, &nodes[1], json!({"spec": {"unschedulable": true}})),
        (LENGTH / 4, &nodes[0], json!({"metadata": {"labels": {GPU_HEALTH: "EVICT"}}})),
    ];
    let mut lose = |site: &Site, elapsed| {
        while let Some((_, node, patch)) = losses.pop_if(|(due, ..)| *due <= elapsed) {
            site.api.patch("Node", node, &patch);
        }
    };
    endure(site, rng, &mut users, true, |site| lose(site, began.elapsed()))?;
    lose(site, LENGTH);
    Ok(())
}

/// A job of each kind runs on ten of the twelve GPUs, and one that needs four waits.
fn rest_while_full(site: &mut Site) -> Result<()> {
    let user = |kind, gpus| {
        let mut user = User::new(kind, TEAM, 1, Plot::Stay);
        user.gpus = gpus;
        user
    };
    let mut users = Vec::from(Kind::ALL.map(|kind| user(kind, 2)));
    site.drive(&mut users, |_, _| Ok(()))?;
    users.push(user(Kind::Job, 4));
    site.turn(&mut users)?;
    site.settle()?;
    site.restart_at_rest()?;
    for user in &mut users {
        user.plot = Plot::Finish;
    }
    site.drive(&mut users, |_, _| Ok(()))?;
    site.settle()
}
