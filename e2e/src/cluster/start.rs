//! Starts a cluster's parts in order.

use std::{fs, path::PathBuf, sync::atomic::AtomicUsize};

use anyhow::{Result, ensure};

use super::{Cluster, Extras, Level, control_plane, credentials::Credentials, node, sandbox::Sandbox};
use crate::{free_port, keep_logs, programs, reaper::Reaper, root};

impl Level {
    fn programs(self) -> impl Iterator<Item = &'static str> {
        let by_level: [(Self, &[&str]); 3] = [
            (Self::Api, &["etcd", "kube-apiserver", "kubectl"]),
            (Self::Control, &["kube-controller-manager", "kube-scheduler"]),
            (Self::Node, node::PROGRAMS),
        ];
        by_level.into_iter().filter(move |(level, _)| *level <= self).flat_map(|(_, programs)| programs).copied()
    }
}

impl Cluster {
    /// Starts a cluster and blocks until it is ready, fetching any program that is missing.
    pub fn start(level: Level) -> Result<Self> {
        Self::start_with_extras(level, Extras::default())
    }

    pub fn start_with_extras(level: Level, extras: Extras) -> Result<Self> {
        Self::start_with(level, extras, &[])
    }

    /// A cluster at [`Level::Control`] of the oldest Kubernetes that Berth supports.
    pub fn start_oldest() -> Result<Self> {
        Self::start_with(Level::Control, Extras::default(), &programs::oldest_control_plane()?)
    }

    /// `chosen` take the place of the programs of their names.
    fn start_with(level: Level, extras: Extras, chosen: &[PathBuf]) -> Result<Self> {
        ensure!(level < Level::Node || root::available(), "a cluster with a real node needs root");
        let reaper = Reaper::start()?;
        let mut cluster = Self {
            level,
            extras,
            api_port: free_port()?,
            credentials: Credentials::generate()?,
            kubeconfig: reaper.dir().join("state/kubeconfig"),
            serial: AtomicUsize::new(1),
            components: Vec::new(),
            sandbox: None,
            reaper,
        };
        chosen.iter().try_for_each(|program| cluster.link(program, program.file_name().unwrap_or_default()))?;
        level.programs().try_for_each(|program| cluster.add_to_path(program))?;
        cluster.boot().inspect_err(|_| keep_logs())?;
        Ok(cluster)
    }

    fn boot(&mut self) -> Result<()> {
        fs::write(&self.kubeconfig, self.credentials.kubeconfig(self.api_port, &self.credentials.admin_token))?;
        if self.level == Level::Node {
            self.sandbox = Some(Sandbox::create(self.command("unshare"), &self.state("sandbox-ready"), |holder| {
                self.spawn("sandbox", holder)
            })?);
            node::start_runtime(self)?;
        }
        control_plane::start_api(self)?;
        if self.level >= Level::Control {
            control_plane::start_controllers(self)?;
        }
        if self.level == Level::Node {
            node::join(self)?;
        }
        Ok(())
    }
}
