//! A pod's devices as ordinary resources, or why they cannot be charged.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::Amount;

/// A label that the scheduler sees on each node that has ResourceSlices. No real label can have this key.
pub const HAS_DEVICES: &str = "has devices";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodDevices {
    /// For its claims, in quota.
    pub charge: BTreeMap<String, Amount>,
    /// And of its node.
    pub on_node: BTreeMap<String, Amount>,
    /// The extended resources that it asks for and that a DeviceClass provides, each with the name of its quota.
    pub extended: BTreeMap<String, String>,
    /// For each request, the nodes that have devices and lack those. A node that is yet to come may have them.
    pub unsuitable_nodes: Vec<Arc<BTreeSet<String>>>,
    /// Whether a node that has the amounts free may still be unable to allocate the claims.
    pub is_inexact: bool,
    pub obstacle: Option<DeviceError>,
}

/// This is part of a stored format: the reason why a Workload waits.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "reason")]
pub enum DeviceError {
    #[error("It has resourceClaims, and queue.resources.deviceClassMappings is not set")]
    NotConfigured,
    #[error("Its claim {claim} names no ResourceClaimTemplate, and a ResourceClaim can be shared with other pods")]
    SharedClaim { claim: String },
    #[error("ResourceClaimTemplate {template} does not exist")]
    NoTemplate { template: String },
    #[error("ResourceClaimTemplate {template} has {field}, so what it will take is not known")]
    Unsupported { template: String, field: String },
    #[error("DeviceClass {class} is not in queue.resources.deviceClassMappings")]
    UnmappedClass { class: String },
    #[error("DeviceClass {class} does not exist")]
    NoClass { class: String },
    #[error("A selector for DeviceClass {class} cannot be evaluated: {message}")]
    Selector { class: String, message: String },
    #[error("It asks for {count} of DeviceClass {class}, and {matching} in the cluster match its selectors")]
    TooFewDevices { class: String, count: u64, matching: usize },
    #[error("No device of DeviceClass {class} that it selects consumes the counter {counter}")]
    NoCounter { class: String, counter: String },
    #[error("{resource} stands for DeviceClass {class}, which is charged by counters and so needs a claim")]
    NeedsClaim { resource: String, class: String },
}

impl DeviceError {
    /// Whether it ends when some object appears.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self,
            Self::NoTemplate { .. } | Self::NoClass { .. } | Self::TooFewDevices { .. } | Self::NoCounter { .. }
        )
    }
}
