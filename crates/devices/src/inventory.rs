//! The devices of pod sets, nodes and pods, as of one moment.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use berth_api::{
    Amount, Key, Labels, Quantity, ResourceList,
    devices::{DeviceClassMapping, DeviceError, HAS_DEVICES, PodDevices, ResourceClaim},
    pod::{PodResourceClaim, PodSpec},
};

use crate::{
    amounts::{Amounts, add_all},
    catalog::{Catalog, Listed, Objects},
    matches::Matches,
    templates::{self, Resolved},
};

/// The default is that of a site with no mappings, where no claim can be charged.
#[derive(Default)]
pub struct Inventory {
    /// The name of the quota of each extended resource that a class provides.
    extended: BTreeMap<String, Result<String, DeviceError>>,
    /// By node.
    offers: BTreeMap<String, Amounts>,
    /// By driver, pool and device.
    takes: HashMap<[String; 3], Amounts>,
    templates: Option<HashMap<Key, Resolved>>,
}

impl Inventory {
    pub fn new(mappings: &[DeviceClassMapping], objects: &Objects, matches: &mut Matches) -> Self {
        let catalog = Catalog::new(mappings, objects, matches);
        let templates = Some(templates::resolve(&catalog, &objects.templates, matches));
        matches.sweep();
        let quota_of = |resource: &str, class: &str| match mappings.iter().find(|mapping| mapping.has(class)) {
            Some(mapping) if mapping.counts_devices() => Ok(mapping.name.clone()),
            Some(_) => Err(DeviceError::NeedsClaim { resource: resource.into(), class: class.into() }),
            None => Ok(resource.to_owned()),
        };
        let extended = catalog.extended.into_iter().map(|(name, class)| (name.to_owned(), quota_of(name, class)));
        let takes = catalog.devices.into_iter().filter(|listed| !listed.takes.is_empty()).map(
            |Listed { slice, device, takes }| {
                ([&slice.driver, &slice.pool.name, &device.name].map(String::clone), takes)
            },
        );
        Self { extended: extended.collect(), offers: catalog.offers, takes: takes.collect(), templates }
    }

    pub fn is_configured(&self) -> bool {
        self.templates.is_some()
    }

    pub fn of_pod(&self, namespace: &str, pod: &PodSpec) -> PodDevices {
        let mut devices = PodDevices::default();
        for (resource, quota) in self.extended.iter().filter(|(resource, _)| pod.asks_for(resource)) {
            match quota {
                Ok(quota) => drop(devices.extended.insert(resource.clone(), quota.clone())),
                Err(obstacle) => devices.obstacle = Some(obstacle.clone()),
            }
        }
        for claim in &pod.resource_claims {
            match self.of_claim(namespace, claim) {
                Ok(claimed) => {
                    add_all(&mut devices.charge, &claimed.charge);
                    add_all(&mut devices.on_node, &claimed.on_node);
                    for nodes in &claimed.unsuitable_nodes {
                        // The scheduler hashes each, and a pod can name one template thousands of times.
                        if !devices.unsuitable_nodes.iter().any(|known| Arc::ptr_eq(known, nodes)) {
                            devices.unsuitable_nodes.push(nodes.clone());
                        }
                    }
                    devices.is_inexact |= claimed.is_inexact;
                }
                // The gate overlooks one that is temporary, which must then hide no other.
                Err(obstacle) if devices.obstacle.as_ref().is_none_or(DeviceError::is_temporary) => {
                    devices.obstacle = Some(obstacle)
                }
                Err(_) => {}
            }
        }
        devices
    }

    fn of_claim(&self, namespace: &str, claim: &PodResourceClaim) -> Result<&PodDevices, DeviceError> {
        let templates = self.templates.as_ref().ok_or(DeviceError::NotConfigured)?;
        let template = claim.template().ok_or_else(|| DeviceError::SharedClaim { claim: claim.name.clone() })?;
        let resolved = templates.get(&Key::new(namespace, template));
        resolved.ok_or_else(|| DeviceError::NoTemplate { template: template.into() })?.as_ref().map_err(Clone::clone)
    }

    /// What a device plugin offers stands where the node has no such devices in slices.
    pub fn add_to_node(&self, name: &str, labels: &mut Labels, allocatable: &mut ResourceList) {
        let mut offer = Amounts::new();
        for (resource, quota) in &self.extended {
            if let (Some(plugged), Ok(quota)) = (allocatable.get(resource), quota) {
                *offer.entry(quota.clone()).or_default() += plugged.amount(resource);
            }
        }
        if let Some(sliced) = self.offers.get(name) {
            labels.insert(HAS_DEVICES.to_owned(), String::new());
            offer.extend(sliced.clone());
        }
        allocatable.extend(offer.into_iter().map(|(name, amount)| (name.clone(), Quantity::of(&name, amount))));
    }

    /// Raises what a pod requests to what its claims were allocated. An extended resource shows in both.
    pub fn add_to_pod<'a>(
        &self,
        claims: impl IntoIterator<Item = &'a ResourceClaim>,
        requests: &mut BTreeMap<String, Amount>,
    ) {
        let mut taken = Amounts::new();
        for allocated in claims.into_iter().flat_map(ResourceClaim::devices) {
            if let Some(takes) =
                self.takes.get(&[&allocated.driver, &allocated.pool, &allocated.device].map(String::clone))
            {
                add_all(&mut taken, takes);
            }
        }
        for (resource, amount) in taken {
            let requested = requests.entry(resource).or_default();
            *requested = amount.max(*requested);
        }
    }

    /// Whether every node and every running pod comes to the same in both.
    pub fn has_same_nodes(&self, other: &Self) -> bool {
        (&self.extended, &self.offers, &self.takes) == (&other.extended, &other.offers, &other.takes)
    }

    /// The templates that come to something else than they did `before`. Nothing if any pod set may.
    pub fn changed_templates(&self, before: &Self) -> Option<Vec<Key>> {
        let (now, before) =
            self.templates.as_ref().zip(before.templates.as_ref()).filter(|_| self.extended == before.extended)?;
        let gone = before.keys().filter(|key| !now.contains_key(*key));
        Some(now.keys().filter(|key| now.get(*key) != before.get(*key)).chain(gone).cloned().collect())
    }
}
