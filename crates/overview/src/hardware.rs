//! The nodes behind the quota: which are sick, and who else holds their resources.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_api::{Amount, Key, Labels, ResourceList, pod::PodSpec};
use berth_nodes::Node;
use berth_nodes::{Outage, SickNode};
use berth_quota::{PodDefaults, ResourcePolicy};

use crate::{
    model::Model,
    views::{Amounts, HardwareRow, OutsidePod, QuotaNode, SickNodeRow},
    words::{figure, some_of, units},
    work::Work,
};

pub(crate) fn problem(node: &SickNode) -> String {
    let outage = node.outage.map(|outage| match outage {
        Outage::Cordoned => "cordoned".to_owned(),
        Outage::NotReady => "not ready".to_owned(),
        Outage::Unreachable => "unreachable".to_owned(),
    });
    let effects = node.effects.iter().map(|(resource, effect)| format!("{resource} is {effect:?}"));
    outage.into_iter().chain(effects).collect::<Vec<_>>().join(", ")
}

/// What the kubelet sets aside for a pod, whatever the site charges for it.
pub(crate) fn requests(spec: &PodSpec) -> BTreeMap<String, Amount> {
    let mut requests = ResourcePolicy::default().charge(spec, &PodDefaults::default()).unwrap_or_default();
    requests.retain(|_, amount| *amount > 0);
    requests
}

impl HardwareRow {
    /// Nothing while all of its quota could be used at once.
    pub fn warning(&self) -> Option<String> {
        let over = self.quota - (self.allocatable - self.unusable - self.outside);
        (over > 0.0005).then(|| format!("quota is {} above what work can have", figure(&self.resource, over)))
    }
}

impl Model<'_> {
    pub(crate) fn sick_nodes(&self) -> Vec<SickNodeRow> {
        let row = |(name, node): (&&str, &SickNode)| {
            let lost = node.unusable.iter().filter(|(_, loss)| loss.amount > 0);
            let unusable = lost.map(|(resource, loss)| (resource.clone(), units(resource, loss.amount))).collect();
            SickNodeRow { name: (*name).to_owned(), problem: problem(node), unusable }
        };
        self.sick.iter().map(row).collect()
    }

    pub(crate) fn sick_nodes_under(&self, work: &Work) -> Vec<String> {
        // A pod's node is decoded on demand, which a healthy cluster is spared.
        let pods = work.pods.iter().filter(|pod| !self.sick.is_empty() && !pod.has_ended());
        let nodes = pods.map(|pod| pod.node_name()).filter(|node| self.sick.contains_key(node.as_str()));
        nodes.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// What is said of a job that runs on these sick nodes.
    pub(crate) fn sickness_of(&self, nodes: &[String]) -> Option<String> {
        let each = nodes.iter().filter_map(|name| Some(format!("{name} ({})", problem(self.sick.get(name.as_str())?))));
        let noun = if nodes.len() == 1 { "node" } else { "nodes" };
        (!nodes.is_empty()).then(|| format!("It runs on the sick {noun} {}", some_of(each.collect::<Vec<_>>())))
    }

    /// Those with the flavor's labels. None if it does not exist.
    pub(crate) fn nodes_of(&self, flavor: &str) -> impl Iterator<Item = &Node> {
        self.snapshot.nodes.values().map(AsRef::as_ref).filter(self.is_of(flavor))
    }

    pub(crate) fn sick_nodes_of(&self, flavor: &str) -> impl Iterator<Item = &Node> {
        let nodes = self.sick.keys().filter_map(|name| self.snapshot.nodes.get(&Key::cluster(name)));
        nodes.map(AsRef::as_ref).filter(self.is_of(flavor))
    }

    fn is_of(&self, flavor: &str) -> impl Fn(&&Node) -> bool {
        let labels = self.snapshot.flavors.get(&Key::cluster(flavor)).map(|flavor| &flavor.spec.node_labels);
        move |node| {
            labels.is_some_and(|labels| labels.iter().all(|(key, value)| node.metadata.label(key) == Some(value)))
        }
    }

    /// What pods could have of a resource there if all were well.
    pub(crate) fn offer(&self, node: &Node, resource: &str) -> Option<Amount> {
        let mut devices = ResourceList::new();
        self.snapshot.inventory().add_to_node(&node.metadata.name, &mut Labels::new(), &mut devices);
        devices.get(resource).map(|it| it.amount(resource)).or_else(|| node.offer().get(resource).copied())
    }

    /// What a node has of a resource that no new pod can have.
    pub(crate) fn loss(&self, node: &Node, resource: &str) -> Option<Amount> {
        Some(self.sick.get(node.metadata.name.as_str())?.unusable.get(resource)?.amount)
    }

    /// The pods that run under no Workload and hold a resource that has quota, on a node of that quota's flavor.
    pub(crate) fn outside(&self) -> Vec<OutsidePod> {
        let mut quota = HashMap::<&str, BTreeMap<&str, Amount>>::new();
        let mut totals = BTreeMap::<_, Amount>::new();
        for row in self.replay.queues.values().flat_map(|queue| &queue.report.rows) {
            *totals.entry((&row.flavor, &row.resource)).or_default() += row.nominal;
        }
        for ((flavor, resource), total) in totals {
            for node in self.nodes_of(flavor) {
                quota.entry(&node.metadata.name).or_default().insert(resource, total);
            }
        }
        let mut pods = Vec::new();
        // The annotation that names a pod's Workload can be stale, or copied.
        let is_gone = |key: Key| self.snapshot.sees("Workload", key.namespace()) && self.work_of(&key).is_none();
        for pod in self.snapshot.pods.values().filter(|pod| !pod.has_ended() && pod.workload().is_none_or(is_gone)) {
            let spec: PodSpec = pod.spec.read().unwrap_or_default();
            let Some(quota) = quota.get(spec.node_name.as_str()) else { continue };
            let held = requests(&spec).into_iter().filter(|(resource, _)| quota.contains_key(resource.as_str()));
            let requests: Amounts = held.map(|(name, amount)| (name.clone(), units(&name, amount))).collect();
            let shares = requests.iter().map(|(name, held)| held / units(name, quota[name.as_str()].max(1)));
            let (namespace, name) = (pod.metadata.namespace.clone(), pod.metadata.name.clone());
            let share = shares.reduce(f64::max);
            pods.extend(share.map(|share| (share, OutsidePod { namespace, name, node: spec.node_name, requests })));
        }
        pods.sort_by(|a, b| b.0.total_cmp(&a.0));
        pods.into_iter().map(|(_, pod)| pod).collect()
    }

    pub(crate) fn hardware(&self, trees: &[QuotaNode], outside: &[OutsidePod]) -> Vec<HardwareRow> {
        let mut quotas = BTreeMap::<_, f64>::new();
        for quota in trees.iter().flat_map(|root| &root.quotas) {
            *quotas.entry((&quota.flavor, &quota.resource)).or_default() += quota.nominal;
        }
        let mut held = HashMap::<_, f64>::new();
        for pod in outside {
            pod.requests
                .iter()
                .for_each(|(resource, amount)| *held.entry((&pod.node, resource)).or_default() += amount);
        }
        let row = |((flavor, resource), quota): ((&String, &String), f64)| {
            let (mut nodes, mut allocatable, mut unusable, mut outside) = (0, 0, 0, 0.0);
            for node in self.nodes_of(flavor) {
                let Some(offer) = self.offer(node, resource) else { continue };
                (nodes, allocatable) = (nodes + 1, allocatable + offer);
                match self.loss(node, resource) {
                    Some(loss) => unusable += loss,
                    None => outside += held.get(&(&node.metadata.name, resource)).unwrap_or(&0.0),
                }
            }
            let (allocatable, unusable) = (units(resource, allocatable), units(resource, unusable));
            HardwareRow {
                flavor: flavor.clone(),
                resource: resource.clone(),
                nodes,
                quota,
                allocatable,
                unusable,
                outside,
            }
        };
        quotas
            .into_iter()
            .filter(|_| self.snapshot.has_all(&["Node", "ResourceFlavor", "ResourceSlice"]))
            .map(row)
            .collect()
    }
}
