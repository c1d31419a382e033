//! Which namespaces a command is about.

use berth_api::{Key, text::suggestion};
use berth_overview::Snapshot;

use crate::error::ReadError;

pub struct Scope {
    /// Where a kind is read if it may not be, or need not be, across the cluster.
    pub namespace: String,
    /// Whether the jobs and pods of all namespaces are wanted. Queues and Workloads always are.
    pub all_namespaces: bool,
    /// Whether the warnings about those jobs are.
    pub events: bool,
}

impl Scope {
    pub fn covers(&self, key: &Key) -> bool {
        self.all_namespaces || key.namespace() == self.namespace
    }

    pub fn describe(&self) -> String {
        if self.all_namespaces { "any namespace".to_owned() } else { format!("namespace {}", self.namespace) }
    }

    /// An answer for the wrong place would look like an empty one.
    pub fn check(&self, snapshot: &Snapshot) -> Result<(), ReadError> {
        let (name, known) = (&self.namespace, &snapshot.namespaces);
        if self.all_namespaces && !snapshot.has_all(&["Workload"]) {
            return Err(ReadError::ClusterForbidden);
        }
        if !self.all_namespaces && snapshot.has_all(&["Namespace"]) && !known.contains_key(&Key::cluster(name)) {
            let suggestion = suggestion(name, known.keys().map(Key::name));
            return Err(ReadError::NoNamespace { name: name.clone(), suggestion });
        }
        Ok(())
    }
}
