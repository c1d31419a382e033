//! The parts of the `resource.k8s.io` kinds that decide quota and placement.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Key, Kind, Object, Quantity, RawJson, Unread};

const VERSION: &str = "resource.k8s.io/v1";
pub const CLAIM: Kind = Kind::new(VERSION, "ResourceClaim", "resourceclaims");
pub const CLASS: Kind = Kind::new(VERSION, "DeviceClass", "deviceclasses");
pub const SLICE: Kind = Kind::new(VERSION, "ResourceSlice", "resourceslices");
pub const TEMPLATE: Kind = Kind::new(VERSION, "ResourceClaimTemplate", "resourceclaimtemplates");
pub const KINDS: [Kind; 4] = [CLAIM, CLASS, SLICE, TEMPLATE];

pub type DeviceClass = Object<ClassSpec>;
pub type ResourceClaim = Object<Unread, ClaimStatus>;
pub type ResourceClaimTemplate = Object<TemplateSpec>;
pub type ResourceSlice = Object<SliceSpec>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    pub selectors: Vec<Selector>,
    pub extended_resource_name: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Selector {
    pub cel: Cel,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Cel {
    pub expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TemplateSpec {
    pub spec: ClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClaimSpec {
    pub devices: DeviceClaim,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub requests: Vec<Request>,
    pub constraints: Vec<Unread>,
}

#[derive(Deserialize)]
pub struct Request {
    /// Nothing if it has `firstAvailable`.
    pub exactly: Option<ExactRequest>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExactRequest {
    pub device_class_name: String,
    pub selectors: Vec<Selector>,
    /// Nothing with `allocationMode: All`. The API server fills it in for `ExactCount`.
    pub count: Option<u64>,
    pub admin_access: bool,
    pub tolerations: Vec<Unread>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    pub driver: String,
    pub pool: Pool,
    pub node_name: Option<String>,
    pub devices: Vec<Device>,
    pub shared_counters: Vec<CounterSet>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    pub name: String,
    pub generation: i64,
    pub resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    /// These two are most of a slice, and only selectors read them.
    pub attributes: RawJson,
    pub capacity: RawJson,
    pub consumes_counters: Vec<CounterSet>,
    pub node_name: Option<String>,
    pub taints: Vec<DeviceTaint>,
    pub allow_multiple_allocations: bool,
}

#[derive(Deserialize)]
pub struct DeviceTaint {
    pub effect: String,
}

/// What a pool has of some counters, or what a device takes of those.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CounterSet {
    #[serde(alias = "counterSet")]
    pub name: String,
    pub counters: BTreeMap<String, Counter>,
}

/// A capacity has the same form.
#[derive(Deserialize)]
pub struct Counter {
    pub value: Quantity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    allocation: Allocation,
    reserved_for: Vec<Consumer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocation {
    devices: Results,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<AllocatedDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    pub driver: String,
    pub pool: String,
    pub device: String,
    admin_access: bool,
}

#[derive(Deserialize)]
struct Consumer {
    resource: String,
    name: String,
}

impl ResourceClaim {
    /// The pod that its devices are counted for. Of several that share it, the first.
    pub fn pod(&self) -> Option<Key> {
        let pod = self.status.reserved_for.iter().find(|consumer| consumer.resource == "pods")?;
        Some(Key::new(&self.metadata.namespace, &pod.name))
    }

    /// Those that no other claim can have meanwhile.
    pub fn devices(&self) -> impl Iterator<Item = &AllocatedDevice> {
        self.status.allocation.devices.results.iter().filter(|device| !device.admin_access)
    }
}
