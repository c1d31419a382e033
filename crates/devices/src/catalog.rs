//! The cluster's devices in one list, with what each takes of its node and what each node offers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use berth_api::{
    Amount,
    devices::{
        CounterSet, CounterSource, Device, DeviceClass, DeviceClassMapping, ResourceClaimTemplate, ResourceSlice,
        Selector, SliceSpec,
    },
};

use crate::{
    amounts::{Amounts, add},
    matches::Matches,
};

#[derive(Default)]
pub struct Objects {
    pub classes: Vec<Arc<DeviceClass>>,
    pub slices: Vec<Arc<ResourceSlice>>,
    pub templates: Vec<Arc<ResourceClaimTemplate>>,
}

pub(crate) struct Catalog<'a> {
    pub(crate) mappings: &'a [DeviceClassMapping],
    pub(crate) classes: HashMap<&'a str, &'a DeviceClass>,
    /// The class behind each extended resource.
    pub(crate) extended: BTreeMap<&'a str, &'a str>,
    pub(crate) slices: Vec<&'a ResourceSlice>,
    /// In the order of the slices.
    pub(crate) devices: Vec<Listed<'a>>,
    /// Of each node that has devices, even if no resource counts them.
    pub(crate) offers: BTreeMap<String, Amounts>,
}

pub(crate) struct Listed<'a> {
    pub(crate) slice: &'a SliceSpec,
    pub(crate) device: &'a Device,
    /// Once it is allocated. Empty unless it is offered.
    pub(crate) takes: Amounts,
}

impl<'a> Listed<'a> {
    /// Nothing if several nodes can use it, or several claims at once.
    pub(crate) fn node(&self) -> Option<&'a str> {
        let node = self.slice.node_name.as_deref().or(self.device.node_name.as_deref());
        node.filter(|_| !self.device.allow_multiple_allocations)
    }

    /// Its node, unless a taint keeps claims away.
    pub(crate) fn offered_on(&self) -> Option<&'a str> {
        self.node().filter(|_| self.device.taints.iter().all(|taint| taint.effect == "None"))
    }

    /// Each counter set from which it takes this counter, and how much.
    pub(crate) fn consumes(&self, source: &CounterSource) -> impl Iterator<Item = (&'a str, Amount)> {
        amounts(&self.device.consumes_counters, &source.name).filter(|_| self.slice.driver == source.driver)
    }
}

fn amounts<'a>(sets: &'a [CounterSet], counter: &str) -> impl Iterator<Item = (&'a str, Amount)> {
    sets.iter().filter_map(move |set| Some((set.name.as_str(), set.counters.get(counter)?.value.amount(""))))
}

pub(crate) fn expressions<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> Vec<String> {
    selectors.into_iter().map(|selector| selector.cel.expression.clone()).collect()
}

impl<'a> Catalog<'a> {
    pub(crate) fn new(mappings: &'a [DeviceClassMapping], objects: &'a Objects, matches: &mut Matches) -> Self {
        let slices = complete_pools(&objects.slices);
        let listed = |slice: &'a ResourceSlice| {
            slice.spec.devices.iter().map(|device| Listed { slice: &slice.spec, device, takes: Amounts::new() })
        };
        let devices: Vec<_> = slices.iter().copied().flat_map(listed).collect();
        let offers = devices.iter().filter_map(Listed::node).map(|node| (node.to_owned(), Amounts::new())).collect();
        // As kube-scheduler chooses among rivals: the newest, and then the first by name.
        let mut classes: Vec<&DeviceClass> = objects.classes.iter().map(Arc::as_ref).collect();
        classes.sort_by_key(|&class| (class.metadata.created(), Reverse(&class.metadata.name)));
        let extended = classes
            .iter()
            .filter_map(|&it| Some((it.spec.extended_resource_name.as_deref()?, &*it.metadata.name)))
            .collect();
        let classes = classes.into_iter().map(|class| (&*class.metadata.name, class)).collect();
        let mut catalog = Self { mappings, classes, extended, slices, devices, offers };
        catalog.count_devices(matches);
        for mapping in mappings {
            mapping.counters().for_each(|source| catalog.count_counter(&mapping.name, source));
        }
        catalog
    }

    fn count_devices(&mut self, matches: &mut Matches) {
        let whole = self.mappings.iter().filter(|mapping| mapping.counts_devices());
        let mapped = whole.flat_map(|it| it.device_class_names.iter().map(|class| (it.name.as_str(), class.as_str())));
        let mut members = BTreeSet::new();
        for (resource, class) in mapped.chain(self.extended.clone()) {
            // A claim on a class that cannot be evaluated is told why.
            let selectors = self.classes.get(class).map(|class| expressions(&class.spec.selectors));
            let selected = selectors.and_then(|it| matches.select(&it, &self.slices).ok()).unwrap_or_default();
            members.extend(selected.into_iter().map(|position| (resource, position)));
        }
        for (resource, position) in members {
            let listed = &mut self.devices[position];
            if let Some(offer) = listed.offered_on().and_then(|node| self.offers.get_mut(node)) {
                add(offer, resource, 1);
                add(&mut listed.takes, resource, 1);
            }
        }
    }

    /// Any device that consumes the counter takes of the resource, whatever its class.
    fn count_counter(&mut self, resource: &str, source: &CounterSource) {
        let mut sets = HashMap::new();
        for ResourceSlice { spec, .. } in self.slices.iter().filter(|slice| slice.spec.driver == source.driver) {
            sets.extend(amounts(&spec.shared_counters, &source.name).map(|(set, all)| ((&spec.pool.name, set), all)));
        }
        for listed in &mut self.devices {
            let Some(offer) = listed.offered_on().and_then(|node| self.offers.get_mut(node)) else { continue };
            for (set, amount) in listed.consumes(source).collect::<Vec<_>>() {
                add(offer, resource, sets.remove(&(&listed.slice.pool.name, set)).unwrap_or(0));
                add(&mut listed.takes, resource, amount);
            }
        }
    }
}

/// Of each pool the newest generation, once all its slices are there. They are sorted, so that every replica agrees.
fn complete_pools(slices: &[Arc<ResourceSlice>]) -> Vec<&ResourceSlice> {
    let mut pools = BTreeMap::<_, Vec<&ResourceSlice>>::new();
    for slice in slices {
        pools.entry((&slice.spec.driver, &slice.spec.pool.name)).or_default().push(slice);
    }
    for slices in pools.values_mut() {
        let newest = slices.iter().map(|slice| slice.spec.pool.generation).max();
        slices.retain(|slice| Some(slice.spec.pool.generation) == newest);
        slices.sort_by_key(|&slice| &slice.metadata.name);
    }
    let is_complete =
        |slices: &Vec<&ResourceSlice>| slices.iter().all(|it| it.spec.pool.resource_slice_count == slices.len());
    pools.into_values().filter(is_complete).flatten().collect()
}
