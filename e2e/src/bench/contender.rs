//! The managers that take turns.

use std::{fs, str::FromStr};

use anyhow::{Context, Result, bail};
use berth_e2e::{Cluster, Manager, ManagerOptions, Process};
use serde_json::json;

#[derive(Clone)]
pub(super) struct Peer {
    name: String,
    command: String,
}

impl FromStr for Peer {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, command) = text.split_once('=').context("a peer is written NAME=COMMAND")?;
        Ok(Self { name: name.into(), command: command.into() })
    }
}

pub(super) enum Contender<'a> {
    Berth,
    Peer(&'a Peer),
}

pub(super) const BERTH: &str = "Berth";

impl Contender<'_> {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Berth => BERTH,
            Self::Peer(peer) => &peer.name,
        }
    }

    /// A peer need not be ready yet: each scenario begins by waiting until it is served.
    pub(super) fn start<'c>(&self, cluster: &'c Cluster, scenario: &str) -> Result<Running<'c>> {
        let folder = cluster.scratch_path("store");
        fs::create_dir_all(&folder)?;
        let Self::Peer(peer) = self else {
            // Only what the controllers need in order not to stay idle.
            let storage =
                json!({"url": format!("file://{}", folder.display()), "volume": {"hostPath": {"path": folder}}});
            let config = json!({"workflow": {"storage": storage}, "slackQueue": {"name": "slack"}});
            let options =
                ManagerOptions { config: Some(config.to_string()), leader_elect: true, ..ManagerOptions::default() };
            return Ok(Running::Berth(Box::new(start_installed(cluster, options)?)));
        };
        let mut command = cluster.command("sh");
        command.args(["-c", &format!("exec {}", peer.command)]).env("SCRATCH", folder).env("SCENARIO", scenario);
        // A peer runs as it is shipped, not with the collector's setting that the cluster's programs have.
        command.env_remove("GOGC");
        Ok(Running::Peer(cluster.spawn("peer", &mut command)?))
    }
}

/// Leaves the installing to an earlier process, as the chart does, and as a peer's command does.
fn start_installed(cluster: &Cluster, options: ManagerOptions) -> Result<Manager<'_>> {
    let mut installer = Manager::start(cluster, options.clone())?;
    installer.terminate()?;
    let address = installer.webhook_address();
    let args = vec![format!("--webhook-url=https://{address}")];
    Manager::start(cluster, ManagerOptions { args, skip_install: true, webhook_port: Some(address.port()), ..options })
}

pub(super) enum Running<'c> {
    Berth(Box<Manager<'c>>),
    Peer(Process),
    Given(u32),
}

impl<'c> Running<'c> {
    pub(super) fn pid(&self) -> u32 {
        match self {
            Self::Berth(manager) => manager.pid(),
            Self::Peer(process) => process.pid(),
            Self::Given(pid) => *pid,
        }
    }

    pub(super) fn berth(&mut self) -> Result<&mut Manager<'c>> {
        match self {
            Self::Berth(manager) => Ok(manager),
            _ => bail!("this scenario stops the manager, so it must have started it"),
        }
    }
}
