//! Which namespaces a command is about.

use anyhow::{bail, ensure};
use berth_api::Key;
use berth_overview::{Snapshot, suggestion};

pub struct Reach {
    /// Where a kind is read if it may not be, or need not be, across the cluster.
    pub namespace: String,
    /// Whether the jobs and pods of all namespaces are wanted. Queues and Workloads always are.
    pub everywhere: bool,
    /// Whether the warnings about those jobs are.
    pub events: bool,
}

impl Reach {
    pub fn covers(&self, key: &Key) -> bool {
        self.everywhere || key.namespace() == self.namespace
    }

    pub fn words(&self) -> String {
        if self.everywhere { "any namespace".to_owned() } else { format!("namespace {}", self.namespace) }
    }

    /// An answer for the wrong place would look like an empty one.
    pub fn check(&self, snapshot: &Snapshot) -> anyhow::Result<()> {
        let Self { namespace, everywhere, .. } = self;
        if *everywhere {
            ensure!(
                snapshot.has_all(&["Workload"]),
                "you may not list Workloads in all namespaces; choose one with -n"
            );
        } else if snapshot.has_all(&["Namespace"]) && !snapshot.namespaces.contains_key(&Key::cluster(namespace)) {
            bail!(
                "there is no namespace {namespace}{}",
                suggestion(namespace, snapshot.namespaces.keys().map(Key::name))
            );
        }
        Ok(())
    }
}
