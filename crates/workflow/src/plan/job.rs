//! The object of an operator that runs a task, with the pods that were made for it.

use std::sync::Arc;

use berth_api::{Meta, kueue::names::annotation, pod::Pod};
use berth_flyte::names::{NODE_ANNOTATION, fixed_length_id};
use serde_json::Value;

use super::plugin::{JobState, Plugin};

#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) plugin: &'static Plugin,
    pub(crate) metadata: Meta,
    pub(super) state: JobState,
    /// Whether its operator has written to it.
    pub(super) has_status: bool,
    pub(crate) pods: Vec<Arc<Pod>>,
}

impl Job {
    pub(crate) fn new(plugin: &'static Plugin, metadata: Meta, status: &Value) -> Self {
        let has_status = status.as_object().is_some_and(|fields| !fields.is_empty());
        Self { plugin, metadata, state: (plugin.state)(status), has_status, pods: Vec::new() }
    }

    /// Whether its operator may still make pods for it.
    pub(super) fn is_live(&self) -> bool {
        matches!(self.state, JobState::Live { .. }) && !self.metadata.is_deleting()
    }

    pub(super) fn workload(&self) -> Option<&str> {
        self.metadata.annotation(annotation::WORKLOAD)
    }

    pub(super) fn node(&self) -> &str {
        self.metadata.annotation(NODE_ANNOTATION).unwrap_or_default()
    }

    /// Such as `PyTorchJob w-n0-0`.
    pub(super) fn title(&self) -> String {
        format!("{} {}", self.plugin.kind.name, self.metadata.name)
    }
}

/// From the name that a pod would have. Operators name Services after it, and KubeRay takes no more than 47 characters.
pub(super) fn job_name(pod: &str) -> String {
    fixed_length_id(if pod.starts_with(|c: char| c.is_ascii_alphabetic()) { 47 } else { 0 }, &[pod])
}
