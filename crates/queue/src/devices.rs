//! The caches of dynamic resource allocation, and the pods that may hold devices.

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    Key,
    devices::{CLAIM, CLASS, DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice, SLICE, TEMPLATE},
    kueue::Workload,
    pod::{Pod, PodTemplate},
};
use berth_devices::{Inventory, Objects};
use berth_quota::PodInfo;
use berth_runtime::{Context, Indexer, Source, Store};
use parking_lot::Mutex;

pub(crate) struct Devices {
    pub(crate) classes: Store<DeviceClass>,
    pub(crate) slices: Store<ResourceSlice>,
    pub(crate) templates: Store<ResourceClaimTemplate>,
    pub(crate) claims: Store<ResourceClaim>,
    claims_by_pod: Indexer<ResourceClaim>,
    pub(crate) workloads_by_template: Indexer<Workload>,
    /// With no devices added. Most are not cached, and a claim changes apart from its pod.
    pub(crate) pods: Mutex<HashMap<Key, PodInfo>>,
}

impl Devices {
    pub(crate) fn watch(context: &Context, workloads: &Store<Workload>) -> Self {
        let claims: Store<ResourceClaim> = context.watch(Source::optional(CLAIM));
        Self {
            classes: context.watch(Source::optional(CLASS)),
            slices: context.watch(Source::optional(SLICE)),
            templates: context.watch(Source::optional(TEMPLATE)),
            claims_by_pod: claims.index("pod", ResourceClaim::pod),
            workloads_by_template: workloads.index("claim-template", templates),
            pods: Mutex::default(),
            claims,
        }
    }

    pub(crate) fn objects(&self) -> Objects {
        Objects { classes: self.classes.all(), slices: self.slices.all(), templates: self.templates.all() }
    }

    /// Nothing unless it is one of [`Self::pods`].
    pub(crate) fn pod(&self, key: &Key, inventory: &Inventory) -> Option<PodInfo> {
        let mut pod = self.pods.lock().get(key)?.clone();
        inventory.add_to_pod(self.claims_by_pod.get(key).iter().map(Arc::as_ref), &mut pod.requests);
        Some(pod)
    }
}

/// With whether it may hold devices. kube-scheduler makes a claim for an extended resource that a class provides.
pub(crate) fn digest(pod: &Pod) -> Option<(PodInfo, bool)> {
    let info = PodInfo::of(pod)?;
    let may_hold = pod.spec.get().contains("resourceClaims") || info.requests.keys().any(|name| name.contains('/'));
    Some((info, may_hold))
}

fn templates(workload: &Workload) -> Vec<Key> {
    let pods = workload.spec.pod_sets.iter().map(|pod_set| &pod_set.template);
    let pods = pods.filter(|pod| pod.get().contains("resourceClaims") && !workload.is_finished());
    let claims = pods.filter_map(|pod| pod.read::<PodTemplate>().ok()).flat_map(|pod| pod.spec.resource_claims);
    claims.filter_map(|claim| Some(Key::new(&workload.metadata.namespace, claim.template()?))).collect()
}
