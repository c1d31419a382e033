//! What one pod is charged: what the kubelet will set aside for it, reshaped by the site's rules.

use std::collections::BTreeMap;

use foldhash::HashSet;

use berth_api::{
    Amount, Findings, Labels, MAX_AMOUNT, Quantity, ResourceList,
    devices::{DeviceClassMapping, DeviceError, PodDevices},
    pod::{Container, Limit, NodeSelectorTerm, PodSpec, Resources, Toleration},
};
use serde::Deserialize;

/// Thousandths by resource name, which is as fine as the API server keeps a pod's quantities.
type Millis = BTreeMap<String, Amount>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ResourcePolicy {
    exclude_resource_prefixes: Vec<String>,
    transformations: Vec<Transformation>,
    quota_check_strategy: QuotaCheck,
    /// Without them, even an empty list, no device is looked at.
    pub device_class_mappings: Option<Vec<DeviceClassMapping>>,
}

/// Charges `outputs` for each unit of `input`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Transformation {
    input: String,
    #[serde(default)]
    strategy: Keep,
    #[serde(default)]
    multiply_by: String,
    #[serde(default)]
    outputs: ResourceList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
enum Keep {
    #[default]
    Retain,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
enum QuotaCheck {
    #[default]
    BlockUndeclared,
    IgnoreUndeclared,
}

/// What the API server adds to a pod as it is created.
#[derive(Clone, Debug, Default)]
pub struct PodDefaults {
    /// From the namespace's LimitRanges, in order.
    pub limits: Vec<Limit>,
    /// These three are from the pod's RuntimeClass.
    pub overhead: ResourceList,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    /// For each of its claims that is bound, the node affinity of the volume. That is empty if any node will do.
    pub volumes: BTreeMap<String, Vec<NodeSelectorTerm>>,
    pub devices: PodDevices,
}

/// Why the API server would refuse to create a pod, or Berth to charge it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChargeError {
    #[error("It has {0} init containers; the most is {MAX_INIT_CONTAINERS}")]
    InitContainers(usize),
    #[error("Container {0}: {1}")]
    Container(String, OutOfBounds),
    #[error("The pod: {0}")]
    Pod(OutOfBounds),
    #[error(transparent)]
    Devices(DeviceError),
}

/// Each has the resource and the bound.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum OutOfBounds {
    #[error("its request for {0} is above its limit of {1}")]
    Limit(String, Quantity),
    #[error("its {0} is above the LimitRange maximum of {1}")]
    Maximum(String, Quantity),
    #[error("its {0} is below the LimitRange minimum of {1}")]
    Minimum(String, Quantity),
}

impl ResourcePolicy {
    /// Whether a request for a resource that the queue does not cover is let through uncharged.
    pub fn ignores_undeclared(&self) -> bool {
        self.quota_check_strategy == QuotaCheck::IgnoreUndeclared
    }

    /// Whether the charge for a resource can be other than what a pod requests of it.
    pub(crate) fn is_output(&self, resource: &str) -> bool {
        self.transformations.iter().any(|rule| rule.outputs.contains_key(resource))
    }

    pub fn check(&self, field: &str, findings: &mut Findings) {
        let mut inputs = HashSet::default();
        for (i, rule) in self.transformations.iter().enumerate() {
            let field = format!("{field}.transformations[{i}]");
            if !inputs.insert(&rule.input) {
                findings.refuse(format_args!("{field}.input"), format_args!("{:?} is transformed twice", rule.input));
            }
            for (name, _) in rule.outputs.iter().filter(|(_, factor)| factor.is_negative()) {
                findings.refuse(format_args!("{field}.outputs[{name}]"), "must not be negative");
            }
        }
    }

    /// What one such pod is charged, or why the API server would refuse to create it.
    pub fn charge(&self, spec: &PodSpec, defaults: &PodDefaults) -> Result<BTreeMap<String, Amount>, ChargeError> {
        let (mut requests, devices) = (pod_requests(spec, defaults)?, &defaults.devices);
        devices.obstacle.clone().map_or(Ok(()), |why| Err(ChargeError::Devices(why)))?;
        let extended = mapped(&requests, devices.extended.iter());
        requests.retain(|name, _| !self.exclude_resource_prefixes.iter().any(|prefix| name.starts_with(prefix)));
        // Devices are neither excluded nor transformed, as in Kueue.
        let mut charge = in_units(self.transform(&requests));
        charge.retain(|name, _| !devices.extended.contains_key(name));
        [&extended, &devices.charge].into_iter().for_each(|more| add_all(&mut charge, more));
        Ok(charge)
    }

    fn transform(&self, requests: &Millis) -> Millis {
        let mut charge = Millis::new();
        for (name, &millis) in requests {
            let rule = self.transformations.iter().find(|rule| rule.input == *name);
            if rule.is_none_or(|rule| rule.strategy == Keep::Retain) {
                add(&mut charge, name, millis);
            }
            let Some(rule) = rule else { continue };
            let input = requests.get(&rule.multiply_by).map_or(millis, |by| thousandths(millis.saturating_mul(*by)));
            for (output, factor) in &rule.outputs {
                add(&mut charge, output, thousandths(thousandths(thousandths(input.saturating_mul(factor.nanos())))));
            }
        }
        charge
    }
}

/// What one such pod takes of its node, whatever it is charged.
pub(crate) fn node_requests(spec: &PodSpec, defaults: &PodDefaults) -> Result<BTreeMap<String, Amount>, ChargeError> {
    let (requests, devices) = (pod_requests(spec, defaults)?, &defaults.devices);
    let extended = mapped(&requests, devices.extended.iter().filter(|(name, quota)| name != quota));
    let mut requests = in_units(requests);
    [&extended, &devices.on_node].into_iter().for_each(|more| add_all(&mut requests, more));
    Ok(requests)
}

/// The requests for some resources, in units and each under another name.
fn mapped<'a>(requests: &Millis, names: impl Iterator<Item = (&'a String, &'a String)>) -> BTreeMap<String, Amount> {
    let mut mapped = Millis::new();
    names.for_each(|(name, other)| add(&mut mapped, other, requests.get(name).copied().unwrap_or(0)));
    in_units(mapped)
}

/// CPU stays in thousandths.
fn in_units(mut millis: Millis) -> BTreeMap<String, Amount> {
    for (_, amount) in millis.iter_mut().filter(|(name, _)| *name != "cpu") {
        *amount = thousandths(*amount);
    }
    millis
}

/// Divides by a thousand, rounding up.
fn thousandths(amount: Amount) -> Amount {
    amount / 1000 + Amount::from(amount % 1000 > 0)
}

fn add(sum: &mut Millis, name: &str, millis: Amount) {
    let total = sum.entry(name.to_owned()).or_default();
    *total = total.saturating_add(millis.max(0)).min(MAX_AMOUNT);
}

fn add_all(sum: &mut Millis, more: &Millis) {
    more.iter().for_each(|(name, &millis)| add(sum, name, millis));
}

const MAX_INIT_CONTAINERS: usize = 100;

fn pod_requests(spec: &PodSpec, defaults: &PodDefaults) -> Result<Millis, ChargeError> {
    let limits_of = |r#type| defaults.limits.iter().filter(|limit| limit.r#type == r#type).collect::<Vec<_>>();
    let container_limits = limits_of("Container");
    let requests = |container: &Container| {
        container_requests(&container.resources, &container_limits)
            .map_err(|why| ChargeError::Container(container.name.clone(), why))
    };

    // Each is summed with every sidecar before it, and the scheduler waits meanwhile.
    if spec.init_containers.len() > MAX_INIT_CONTAINERS {
        return Err(ChargeError::InitContainers(spec.init_containers.len()));
    }
    // Init containers run one by one, each beside the sidecars declared before it.
    let (mut running, mut peak) = (Millis::new(), Millis::new());
    for container in &spec.init_containers {
        let mut during = running.clone();
        add_all(&mut during, &requests(container)?);
        if container.is_sidecar() {
            running = during;
        } else {
            raise(&mut peak, during);
        }
    }
    for container in &spec.containers {
        add_all(&mut running, &requests(container)?);
    }
    raise(&mut peak, running);

    let pod = spec.resources.clone().unwrap_or_default();
    raise(&mut peak, pod_level_requests(spec, &pod));
    let own = pod.requests.iter().map(|(name, quantity)| (name.clone(), quantity.millis())).collect();
    within_limits(&own, &pod.limits)
        .and_then(|()| within_bounds(&peak, &pod.limits, &limits_of("Pod")))
        .map_err(ChargeError::Pod)?;
    let overhead = if spec.overhead.is_empty() { &defaults.overhead } else { &spec.overhead };
    overhead.iter().for_each(|(name, quantity)| add(&mut peak, name, quantity.millis()));
    Ok(peak)
}

fn raise(peak: &mut Millis, at_least: Millis) {
    for (name, millis) in at_least {
        let highest = peak.entry(name).or_default();
        *highest = millis.max(*highest);
    }
}

/// A container's own limit stands in for a missing request before any LimitRange default does.
fn container_requests<'a>(own: &'a Resources, ranges: &[&'a Limit]) -> Result<Millis, OutOfBounds> {
    let first_of = |lists: &mut dyn Iterator<Item = &'a ResourceList>| {
        let mut merged = ResourceList::new();
        for (name, quantity) in lists.flatten() {
            merged.entry(name.clone()).or_insert_with(|| quantity.clone());
        }
        merged
    };
    let defaults = ranges.iter().flat_map(|range| [&range.default_request, &range.default]);
    let requests = first_of(&mut [&own.requests, &own.limits].into_iter().chain(defaults));
    let limits = first_of(&mut [&own.limits].into_iter().chain(ranges.iter().map(|range| &range.default)));
    let requests: Millis = requests.into_iter().map(|(name, quantity)| (name, quantity.millis())).collect();
    within_limits(&requests, &limits)?;
    within_bounds(&requests, &limits, ranges).map(|()| requests)
}

fn within_limits(requests: &Millis, limits: &ResourceList) -> Result<(), OutOfBounds> {
    match limits.iter().find(|(name, limit)| requests.get(*name) > Some(&limit.millis())) {
        Some((name, limit)) => Err(OutOfBounds::Limit(name.clone(), limit.clone())),
        None => Ok(()),
    }
}

fn within_bounds(requests: &Millis, limits: &ResourceList, ranges: &[&Limit]) -> Result<(), OutOfBounds> {
    for range in ranges {
        let highest = |name: &String| requests.get(name).copied().max(limits.get(name).map(Quantity::millis));
        if let Some((name, max)) = range.max.iter().find(|(name, max)| highest(name) > Some(max.millis())) {
            return Err(OutOfBounds::Maximum(name.clone(), max.clone()));
        }
        if let Some((name, min)) =
            range.min.iter().find(|(name, min)| requests.get(*name).is_some_and(|r| *r < min.millis()))
        {
            return Err(OutOfBounds::Minimum(name.clone(), min.clone()));
        }
    }
    Ok(())
}

/// These only ever raise the containers' total: an API server that does not know them drops them, and runs the pod.
/// A limit stands in for a missing request only for huge pages, or where no container asks for that resource.
fn pod_level_requests(spec: &PodSpec, pod: &Resources) -> Millis {
    let is_huge = |name: &str| name.starts_with("hugepages-");
    let asked = |name: &String| {
        let mut all = spec.containers.iter().chain(&spec.init_containers).map(|container| &container.resources);
        all.any(|own| own.requests.contains_key(name) || own.limits.contains_key(name))
    };
    let limits = pod.limits.iter().filter(|(name, _)| is_huge(name) || !asked(name));
    let known =
        limits.chain(&pod.requests).filter(|(name, _)| is_huge(name) || ["cpu", "memory"].contains(&name.as_str()));
    known.map(|(name, quantity)| (name.clone(), quantity.millis().clamp(0, MAX_AMOUNT))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn charged(policy: Value, spec: Value, limits: Value) -> String {
        let defaults = PodDefaults { limits: from_value(limits).unwrap(), ..PodDefaults::default() };
        match from_value::<ResourcePolicy>(policy).unwrap().charge(&from_value(spec).unwrap(), &defaults) {
            Ok(charge) => charge
                .iter()
                .map(|(name, &n)| format!("{name}={}", Quantity::of(name, n)))
                .collect::<Vec<_>>()
                .join(" "),
            Err(why) => why.to_string(),
        }
    }

    fn cpu(quantity: &str) -> Value {
        json!({"name": "c", "resources": {"requests": {"cpu": quantity}}})
    }

    #[test]
    fn a_pod_is_charged_what_the_kubelet_sets_aside() {
        let sidecar = |quantity| json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": quantity}}});
        let limit_only = json!({"resources": {"limits": {"cpu": 2, "gpu": 1}}});
        let most = json!({"resources": {"requests": {"gpu": i64::MAX}}});
        let cases = [
            (json!({"containers": [{}]}), ""),
            (json!({"containers": [cpu("1"), cpu("0.1m")]}), "cpu=1001m"),
            (json!({"containers": [limit_only]}), "cpu=2 gpu=1"),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}), "cpu=3"),
            (json!({"containers": [cpu("1")], "initContainers": [sidecar("1"), cpu("3")]}), "cpu=4"),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("3"), sidecar("1")]}), "cpu=3"),
            (json!({"containers": [cpu("3")], "initContainers": [cpu("3"), sidecar("1")]}), "cpu=4"),
            (json!({"containers": [cpu("1")], "overhead": {"cpu": "250m", "memory": "1Mi"}}), "cpu=1250m memory=1Mi"),
            (json!({"containers": [limit_only], "resources": {"requests": {"cpu": 4, "gpu": 9}}}), "cpu=4 gpu=1"),
            (
                json!({"containers": [cpu("1")], "resources": {"limits": {"cpu": 4, "memory": "1Gi"}}}),
                "cpu=1 memory=1Gi",
            ),
            (json!({"containers": [cpu("64")], "resources": {"requests": {"cpu": "1m"}}}), "cpu=64"),
            (json!({"containers": [{}], "initContainers": [cpu("8")], "resources": {"requests": {"cpu": 1}}}), "cpu=8"),
            (
                json!({"containers": [{"resources": {"limits": {"hugepages-2Mi": "4Mi"}}}], "resources": {"limits": {"hugepages-2Mi": "2Mi"}}}),
                "hugepages-2Mi=4Mi",
            ),
            (json!({"containers": [{}], "resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4}}}), "cpu=1"),
            (
                json!({"containers": [{}], "resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}),
                "The pod: its request for cpu is above its limit of 1",
            ),
            (json!({"containers": [most, most]}), "gpu=18446744073709551614"),
        ];
        for (spec, want) in cases {
            assert_eq!(charged(json!({}), spec.clone(), json!([])), want, "{spec}");
        }
    }

    #[test]
    fn limit_ranges_fill_in_and_bound() {
        let ranges = json!([
            {"type": "Container", "defaultRequest": {"cpu": "1"}, "default": {"cpu": "2"}, "max": {"cpu": "4"}},
            {"type": "Container", "defaultRequest": {"cpu": "9", "memory": "1Gi"}, "min": {"cpu": "100m"}},
            {"type": "Pod", "max": {"cpu": "5"}},
        ]);
        let limit = |quantity| json!({"name": "c", "resources": {"limits": {"cpu": quantity}}});
        let cases = [
            (json!([{}]), "cpu=1 memory=1Gi"),
            (json!([limit("3")]), "cpu=3 memory=1Gi"),
            (json!([cpu("3")]), "Container c: its request for cpu is above its limit of 2"),
            (json!([limit("5")]), "Container c: its cpu is above the LimitRange maximum of 4"),
            (json!([cpu("50m")]), "Container c: its cpu is below the LimitRange minimum of 100m"),
            (json!([limit("3"), limit("3")]), "The pod: its cpu is above the LimitRange maximum of 5"),
        ];
        for (containers, want) in cases {
            assert_eq!(charged(json!({}), json!({"containers": containers}), ranges.clone()), want, "{containers}");
        }
    }

    #[test]
    fn pod_level_resources_hide_no_default_and_keep_within_a_limit_range() {
        let ranges =
            json!([{"type": "Container", "defaultRequest": {"cpu": "3"}}, {"type": "Pod", "max": {"cpu": "5"}}]);
        let cases = [
            (json!({"limits": {"cpu": "1m"}}), "cpu=3"),
            (
                json!({"requests": {"cpu": 4}, "limits": {"cpu": 6}}),
                "The pod: its cpu is above the LimitRange maximum of 5",
            ),
        ];
        for (resources, want) in cases {
            assert_eq!(charged(json!({}), json!({"containers": [{}], "resources": resources}), ranges.clone()), want);
        }
    }

    #[test]
    fn devices_are_charged_once_under_the_names_of_their_quota() {
        let spec = json!({"containers": [{"resources": {"limits": {"x.com/gpu": 2, "x.com/nic": 1}}}]});
        let (spec, claimed) = (from_value(spec).unwrap(), BTreeMap::from([("gpus".to_owned(), 3)]));
        let extended = from_value(json!({"x.com/gpu": "gpus", "x.com/nic": "x.com/nic"})).unwrap();
        let devices = PodDevices { charge: claimed.clone(), on_node: claimed, extended, ..PodDevices::default() };
        let defaults = PodDefaults { devices, ..PodDefaults::default() };
        for policy in [json!({}), json!({"excludeResourcePrefixes": ["x.com/", "gpus"]})] {
            let charge = from_value::<ResourcePolicy>(policy).unwrap().charge(&spec, &defaults).unwrap();
            assert_eq!(json!(charge), json!({"gpus": 5, "x.com/nic": 1}));
        }
        assert_eq!(json!(node_requests(&spec, &defaults).unwrap()), json!({"gpus": 5, "x.com/gpu": 2, "x.com/nic": 1}));
    }

    #[test]
    fn the_site_can_exclude_and_transform_resources() {
        let spec = json!({"containers": [{"resources": {"requests": {"cpu": 2, "x.com/mig": 3, "x.com/mem": 4}}}]});
        let rule = |rule: Value| json!({"transformations": [rule]});
        let cases = [
            (json!({"excludeResourcePrefixes": ["x.com/"]}), "cpu=2"),
            (rule(json!({"input": "cpu", "outputs": {"credits": "1.2"}})), "cpu=2 credits=3 x.com/mem=4 x.com/mig=3"),
            (
                rule(json!({"input": "x.com/mig", "strategy": "Replace", "outputs": {"cpu": "500m"}})),
                "cpu=3500m x.com/mem=4",
            ),
            (
                rule(
                    json!({"input": "x.com/mem", "strategy": "Replace", "multiplyBy": "x.com/mig", "outputs": {"all": 1}}),
                ),
                "all=12 cpu=2 x.com/mig=3",
            ),
        ];
        for (policy, want) in cases {
            assert_eq!(charged(policy.clone(), spec.clone(), json!([])), want, "{policy}");
        }
    }
}
