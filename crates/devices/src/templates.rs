//! What one claim from each ResourceClaimTemplate is charged, and what it takes of a node.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_api::{
    Amount, Key,
    devices::{DeviceClassMapping, DeviceError, ExactRequest, PodDevices, ResourceClaimTemplate},
};

use crate::{
    amounts::{Amounts, add},
    catalog::{Catalog, Listed, expressions},
    matches::Matches,
    selector::SelectorError,
};

/// What the different selectors of one namespace may cost for each device, so that no tenant holds up the others.
const NAMESPACE_BUDGET: u64 = 25_000;
/// For reading the device, and the selectors of its class.
const COST_OF_A_REQUEST: u64 = 200;

pub(crate) type Resolved = Result<PodDevices, DeviceError>;

pub(crate) fn resolve(
    catalog: &Catalog,
    templates: &[Arc<ResourceClaimTemplate>],
    matches: &mut Matches,
) -> HashMap<Key, Resolved> {
    // Oldest first, so that a new template cannot take the budget of one that is in use.
    let mut templates: Vec<_> = templates.iter().collect();
    templates.sort_by_key(|&template| (template.metadata.created(), &template.metadata.name));
    let mut resolver = Resolver { catalog, matches, budgets: HashMap::new(), selections: HashMap::new() };
    templates.into_iter().map(|template| (template.metadata.key(), resolver.template(template))).collect()
}

/// The expressions of a class and a request, and the count.
type Asked = (Vec<String>, u64);

struct Resolver<'a> {
    catalog: &'a Catalog<'a>,
    matches: &'a mut Matches,
    /// By namespace: what it has spent, and on what.
    budgets: HashMap<&'a str, (u64, HashSet<Asked>)>,
    /// Many templates are alike.
    selections: HashMap<Asked, Result<Arc<Selection>, SelectorError>>,
}

/// The devices from which a request is met.
struct Selection {
    positions: Vec<usize>,
    /// Nothing if some belong to no one node.
    on_nodes: Option<OnNodes>,
}

struct OnNodes {
    /// Of each resource that they all take, the most that one does.
    takes: Amounts,
    unsuitable: Arc<BTreeSet<String>>,
    /// The resources of which, on each suitable node, any free unit is one of these devices.
    exact: BTreeSet<String>,
}

impl<'a> Resolver<'a> {
    fn template(&mut self, template: &'a ResourceClaimTemplate) -> Resolved {
        let (claim, mut promised) = (&template.spec.spec.devices, HashSet::new());
        let mut devices = PodDevices { is_inexact: !claim.constraints.is_empty(), ..PodDevices::default() };
        let unsupported =
            |field: &str| DeviceError::Unsupported { template: template.metadata.name.clone(), field: field.into() };
        for request in &claim.requests {
            let request = request.exactly.as_ref().ok_or_else(|| unsupported("firstAvailable"))?;
            let count = request.count.ok_or_else(|| unsupported("allocationMode: All"))?;
            if request.admin_access {
                return Err(unsupported("adminAccess"));
            }
            self.request(&template.metadata.namespace, request, count, &mut promised, &mut devices)?;
        }
        Ok(devices)
    }

    /// `promised` are the devices that earlier requests of the claim need.
    fn request(
        &mut self,
        namespace: &'a str,
        request: &ExactRequest,
        count: u64,
        promised: &mut HashSet<usize>,
        devices: &mut PodDevices,
    ) -> Result<(), DeviceError> {
        let (catalog, name) = (self.catalog, &request.device_class_name);
        let mappings: Vec<_> = catalog.mappings.iter().filter(|mapping| mapping.has(name)).collect();
        let first = mappings.first().ok_or_else(|| DeviceError::UnmappedClass { class: name.clone() })?;
        let class = catalog.classes.get(name.as_str()).ok_or_else(|| DeviceError::NoClass { class: name.clone() })?;
        let selectors = expressions(class.spec.selectors.iter().chain(&request.selectors));
        let selection = self
            .spend(namespace, request, (selectors.clone(), count))
            .and_then(|()| self.select(selectors.clone(), count));
        let selection = selection.map_err(|cause| unevaluated(name, &cause))?;
        // With no selectors, the devices may be those of a node that an autoscaler has yet to add.
        if !request.selectors.is_empty() {
            let free = selection.positions.iter().filter(|position| !promised.contains(*position));
            let taken: Vec<_> = free.take(count.try_into().unwrap_or(usize::MAX)).copied().collect();
            ensure_enough(name, count, taken.len())?;
            promised.extend(taken);
        }
        for mapping in &mappings {
            let each = if mapping.counts_devices() { 1 } else { self.counters(mapping, name, &selectors, count)? };
            add(&mut devices.charge, &mapping.name, each.saturating_mul(count.into()));
        }
        let Some(on_nodes) = selection.on_nodes.as_ref().filter(|_| request.tolerations.is_empty()) else {
            devices.is_inexact = true;
            return Ok(());
        };
        let mut takes = on_nodes.takes.clone();
        takes.extend(first.counts_devices().then(|| (first.name.clone(), 1)));
        for (resource, each) in takes {
            add(&mut devices.on_node, &resource, each.saturating_mul(count.into()));
        }
        devices.unsuitable_nodes.push(on_nodes.unsuitable.clone());
        devices.is_inexact |= !on_nodes.exact.contains(&first.name);
        Ok(())
    }

    /// For one device: the most that any which it could get consumes.
    fn counters(
        &mut self,
        mapping: &DeviceClassMapping,
        class: &str,
        selectors: &[String],
        count: u64,
    ) -> Result<Amount, DeviceError> {
        let mut sum = 0;
        for source in mapping.counters() {
            let selectors = [&expressions([&source.device_selector]), selectors].concat();
            let selection = self.select(selectors, count).map_err(|cause| unevaluated(class, &cause))?;
            let selected = selection.positions.iter().map(|&position| &self.catalog.devices[position]);
            let selected = selected.filter(|listed| listed.slice.driver == source.driver);
            ensure_enough(class, count, selected.clone().count())?;
            let most = selected.flat_map(|listed| listed.consumes(source)).map(|(_, amount)| amount.max(0)).max();
            sum += most.ok_or_else(|| DeviceError::NoCounter { class: class.into(), counter: source.name.clone() })?;
        }
        Ok(sum)
    }

    fn spend(&mut self, namespace: &'a str, request: &ExactRequest, asked: Asked) -> Result<(), SelectorError> {
        let (spent, paid_for) = self.budgets.entry(namespace).or_default();
        if request.selectors.is_empty() || paid_for.contains(&asked) {
            return Ok(());
        }
        // Before it is compiled, which takes time too.
        *spent += COST_OF_A_REQUEST;
        for selector in &request.selectors {
            if *spent <= NAMESPACE_BUDGET {
                *spent += self.matches.cost(&selector.cel.expression)?;
            }
        }
        if *spent > NAMESPACE_BUDGET {
            return Err(SelectorError::TooMany);
        }
        paid_for.insert(asked);
        Ok(())
    }

    fn select(&mut self, selectors: Vec<String>, count: u64) -> Result<Arc<Selection>, SelectorError> {
        // Past the most that a claim can be allocated, every count finds the same nodes too small.
        let selection = self.selections.entry((selectors, count.min(32))).or_insert_with_key(|(selectors, count)| {
            let positions = self.matches.select(selectors, &self.catalog.slices)?;
            Ok(Arc::new(Selection { on_nodes: OnNodes::of(self.catalog, &positions, (*count).into()), positions }))
        });
        selection.clone()
    }
}

fn unevaluated(class: &str, cause: &SelectorError) -> DeviceError {
    DeviceError::Selector { class: class.into(), message: cause.to_string() }
}

fn ensure_enough(class: &str, count: u64, matching: usize) -> Result<(), DeviceError> {
    if matching as u64 >= count {
        Ok(())
    } else {
        Err(DeviceError::TooFewDevices { class: class.into(), count, matching })
    }
}

impl OnNodes {
    fn of(catalog: &Catalog, positions: &[usize], count: Amount) -> Option<Self> {
        let (mut offered, mut by_node) = (Vec::<&Listed>::new(), HashMap::<_, Amount>::new());
        for listed in positions.iter().map(|&position| &catalog.devices[position]) {
            listed.node()?;
            if let Some(node) = listed.offered_on() {
                *by_node.entry(node).or_default() += 1;
                offered.push(listed);
            }
        }
        let most = |resource: &String| offered.iter().try_fold(0, |most, it| Some(most.max(*it.takes.get(resource)?)));
        let resources = offered.first().into_iter().flat_map(|listed| listed.takes.keys());
        let takes: Amounts = resources.filter_map(|resource| Some((resource.clone(), most(resource)?))).collect();
        let are_whole = offered.iter().all(|listed| listed.device.consumes_counters.is_empty());
        let mut exact: BTreeSet<_> = takes.keys().filter(|_| are_whole).cloned().collect();
        let mut unsuitable = BTreeSet::new();
        for (node, offer) in &catalog.offers {
            let matching = by_node.get(node.as_str()).copied().unwrap_or(0);
            let has_no_others = |resource: &String| offer.get(resource) == Some(&matching);
            // Where they are all that a node has, its amount already says that it is too small, and in better words.
            if matching >= count || takes.keys().any(has_no_others) {
                exact.retain(has_no_others);
            } else {
                unsuitable.insert(node.clone());
            }
        }
        Some(Self { takes, unsuitable: Arc::new(unsuitable), exact })
    }
}
