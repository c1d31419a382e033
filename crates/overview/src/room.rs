//! Why a Workload's pods have no room on a flavor's nodes. The scheduler gives the cause, and the nodes the figures.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{
    Amount, Key,
    kueue::{
        FlavorReason, PodSet, Workload,
        names::{annotation, label},
    },
    pod::{PodSpec, PodTemplate},
};
use berth_nodes::Node;
use berth_quota::{NodeInfo, NodeReport};

use crate::{
    finding::{BACKFILL, Finding},
    hardware::{problem, requests},
    model::Model,
    views::{Cause, State},
    words::{amount, number, some_of, span},
};

/// One pod set on one flavor.
struct Pods<'a> {
    flavor: &'a str,
    /// With the flavor's tolerations.
    spec: PodSpec,
    /// Of one pod, accelerators first.
    requests: Vec<(String, Amount)>,
    /// The fewest that it can start with.
    count: Amount,
    /// The label of the domain that must hold them all.
    required: Option<&'a str>,
    /// Those that it could use if all were well. None if the caller may not see what runs on them.
    nodes: Vec<(&'a Node, &'a NodeReport)>,
}

impl Pods<'_> {
    /// How many would fit in the roomiest domain, where `room` says what a node has of a resource.
    fn fitting(&self, level: Option<&str>, room: impl Fn(&Node, &NodeReport, &str) -> Amount) -> Amount {
        let mut domains = BTreeMap::<_, Amount>::new();
        for (node, report) in &self.nodes {
            let each = self.requests.iter().map(|(resource, request)| room(node, report, resource) / request);
            *domains.entry(level.and_then(|level| node.metadata.label(level))).or_default() +=
                each.min().unwrap_or(self.count);
        }
        domains.into_values().max().unwrap_or(0)
    }

    fn describe(&self) -> String {
        let pods = if self.count == 1 { "its pod".to_owned() } else { format!("its {} pods", self.count) };
        self.required.map_or(pods.clone(), |level| format!("{pods} within one {level}"))
    }

    /// What is free, and why that does not do.
    fn figures(&self) -> Option<String> {
        let free = |_: &Node, node: &NodeReport, resource: &str| node.resources.get(resource).map_or(0, |it| it.free);
        let on_each = |resource: &str| self.nodes.iter().map(|(node, it)| free(node, it, resource)).collect::<Vec<_>>();
        let in_all = |resource: &str| match on_each(resource).into_iter().sum() {
            1 => format!("{} is free", amount(resource, 1)),
            sum => format!("{} are free", amount(resource, sum)),
        };
        let (main, _) = self.requests.first().filter(|_| !self.nodes.is_empty())?;
        let is_short = |(resource, request): &&(String, Amount)| on_each(resource).iter().all(|free| free < request);
        if let Some((resource, request)) = self.requests.iter().find(is_short) {
            return Some(format!("{}, and no node has {}", in_all(resource), number(resource, *request)));
        }
        let why = match (self.fitting(None, free), self.fitting(self.required, free)) {
            (0, _) => "no node has all that a pod needs at once".to_owned(),
            (all, _) if all < self.count => format!("only {all} of its pods would fit"),
            (_, together) if together < self.count => format!("at most {together} of its pods would fit together"),
            _ => return None,
        };
        Some(format!("{}, and {why}", in_all(main)))
    }
}

impl<'a> Model<'a> {
    /// Nothing for a reason that is not about nodes.
    pub(crate) fn on_nodes(&self, workload: &Workload, pod_set: &str, reason: &FlavorReason) -> Option<Finding<'a>> {
        let pod_set = workload.spec.pod_sets.iter().find(|it| it.name == pod_set)?;
        let pods = |flavor| self.pods_on(flavor, &workload.metadata.namespace, pod_set);
        Some(match reason {
            FlavorReason::NoRoomOnNodes { flavor } => self.no_room(workload, &pods(flavor)),
            FlavorReason::TooFewNodes { flavor } => self.too_few_nodes(&pods(flavor)),
            FlavorReason::NoNodeMatches { flavor } => self.no_node_matches(&pods(flavor)),
            FlavorReason::NodesKept { flavor } => {
                let nodes = self.replay.nodes.iter().filter(|node| node.flavors.contains(flavor));
                let others = nodes.flat_map(|node| &node.kept_for).filter(|key| **key != workload.metadata.key());
                let names: BTreeSet<_> = others.map(|key| self.name_of(key, &workload.metadata.namespace)).collect();
                let whom = if names.is_empty() { "work that goes first".to_owned() } else { some_of(names) };
                let reason = format!("It would fit, but the free nodes of flavor {flavor} are kept for {whom}");
                Finding::new(State::Waiting, Cause::NodesKept, reason)
                    .remedy("It starts once that work has, or when other nodes have room".to_owned())
                    .remedy(BACKFILL.to_owned())
            }
            FlavorReason::Reserved { flavor, reservation, start, end } => {
                self.reserved(flavor, reservation, *start, *end)
            }
            FlavorReason::NodesTooSmall { flavor, resource, request, most } => {
                let (request, most) = (request.amount(resource), most.amount(resource));
                let has = match most {
                    0 => format!("no node of flavor {flavor} has any"),
                    _ => format!("the largest node of flavor {flavor} can give {}", number(resource, most)),
                };
                let reason =
                    format!("No node could ever hold its pod: it needs {}, and {has}", amount(resource, request));
                let split = format!("Ask for at most {} in each pod, and use more pods", amount(resource, most));
                Finding::new(State::Blocked, Cause::NoNodeFits, reason)
                    .remedy((most > 0).then_some(split))
                    .remedy(add_nodes(flavor))
            }
            _ => return None,
        })
    }

    fn pods_on<'s>(&'s self, flavor: &'s str, namespace: &str, pod_set: &'s PodSet) -> Pods<'s> {
        let mut spec = pod_set.template.read::<PodTemplate>().unwrap_or_default().spec;
        let known = self.snapshot.flavors.get(&Key::cluster(flavor));
        spec.tolerations.extend(known.iter().flat_map(|flavor| flavor.spec.tolerations.iter().cloned()));
        let devices = self.snapshot.inventory().of_pod(namespace, &spec);
        let has_devices = |node: &Node| devices.unsuitable_nodes.iter().all(|it| !it.contains(&node.metadata.name));
        let mut requests: Vec<_> = requests(&spec).into_iter().chain(devices.on_node.clone()).collect();
        requests.sort_by_key(|(resource, _)| !self.snapshot.policy.placement.is_accelerator(resource));
        let of_flavor = self.replay.nodes.iter().filter(|report| report.flavors.iter().any(|it| it == flavor));
        let nodes = of_flavor.filter_map(|it| Some((self.snapshot.nodes.get(&Key::cluster(&it.name))?.as_ref(), it)));
        Pods {
            flavor,
            requests,
            count: pod_set.min_count.unwrap_or(pod_set.count).into(),
            required: pod_set.topology_request.as_ref().and_then(|request| request.required.as_deref()),
            nodes: nodes.filter(|(node, _)| self.suits(node, &spec) && has_devices(node)).collect(),
            spec,
        }
    }

    /// Whether a pod could run on the node if it were well and idle.
    fn suits(&self, node: &Node, spec: &PodSpec) -> bool {
        let (meta, terms) = (&node.metadata, spec.required_node_terms());
        let mut taints = node.info(&self.snapshot.health).taints;
        taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        spec.node_selector.iter().all(|(key, value)| meta.label(key) == Some(value))
            && (terms.is_empty()
                || terms.iter().any(|it| it.match_expressions.iter().all(|it| it.matches(&meta.labels))))
            && NodeInfo { taints, is_schedulable: true, ..NodeInfo::default() }.takes(spec)
    }

    fn no_room(&self, workload: &Workload, pods: &Pods) -> Finding<'a> {
        let figures = pods.figures().map_or(String::new(), |figures| format!(": {figures}"));
        let reason = format!("The nodes of flavor {} have no room for {}{figures}", pods.flavor, pods.describe());
        let after = self.snapshot.policy.placement.keep_nodes_after.0.as_secs();
        let keeping =
            format!("After a wait of {}, nodes are kept for the first job of each queue that lacks room", span(after));
        Finding::new(State::Waiting, Cause::NoRoomOnNodes, reason)
            .detail(self.sick_among(pods))
            .remedy("It starts by itself when enough running work has ended".to_owned())
            .remedy(self.kept_for(workload).is_none().then_some(keeping))
            .remedy(format!("Running work that is labelled {}=true is moved, if that clears room", label::MOVABLE))
    }

    fn too_few_nodes(&self, pods: &Pods) -> Finding<'a> {
        let (flavor, sick) = (pods.flavor, self.sick_among(pods));
        let offer = |node: &Node, _: &NodeReport, resource: &str| self.offer(node, resource).unwrap_or(0);
        let most = pods.fitting(pods.required, offer);
        let reason = format!("The usable nodes of flavor {flavor} would not hold {} even if idle", pods.describe());
        if sick.is_some() && most >= pods.count {
            return Finding::new(State::Waiting, Cause::SickNodes, reason)
                .detail(sick)
                .remedy("It starts by itself when enough of those nodes are back".to_owned());
        }
        let unseen = "Some nodes may be sick or cordoned; not all that runs on them was read";
        Finding::new(State::Blocked, Cause::NoNodeFits, reason)
            .detail(sick)
            .detail((!self.snapshot.has_node_usage()).then(|| unseen.to_owned()))
            .remedy((1..pods.count).contains(&most).then(|| format!("Ask for at most {most} of these pods")))
            .remedy(pods.required.map(|level| format!("Prefer one {level} instead of requiring it")))
            .remedy(add_nodes(flavor))
    }

    fn no_node_matches(&self, Pods { flavor, spec, .. }: &Pods) -> Finding<'a> {
        let has_labels = |node: &Node| spec.node_selector.iter().all(|(key, it)| node.metadata.label(key) == Some(it));
        let labels = some_of(spec.node_selector.iter().map(|(key, value)| format!("{key}={value}")));
        let nodes: Vec<_> = self.nodes_of(flavor).collect();
        let labelled: Vec<_> = nodes.iter().filter(|node| has_labels(node)).collect();
        let taints = labelled.iter().flat_map(|node| node.info(&self.snapshot.health).taints);
        let taints =
            taints.filter(|it| it.effect != "PreferNoSchedule" && !spec.tolerations.iter().any(|t| t.tolerates(it)));
        let taints: BTreeSet<_> = taints.map(|taint| taint.to_string()).collect();
        let detail = match (nodes.len(), labelled.len()) {
            _ if !self.snapshot.has_all(&["Node", "ResourceFlavor"]) => None,
            (0, _) => Some("The flavor has no nodes".to_owned()),
            (_, 0) => Some(format!("No node is labelled {labels}")),
            _ => (!taints.is_empty()).then(|| format!("It does not tolerate {}", some_of(taints))),
        };
        let reason = format!("No node of flavor {flavor} matches its node selector, affinity, tolerations and volumes");
        Finding::new(State::Blocked, Cause::NoNodeFits, reason)
            .detail(detail)
            .detail(
                (!spec.resource_claims.is_empty())
                    .then(|| "A node must also have the devices of its claims".to_owned()),
            )
            .remedy("Change where its pods may run, and submit it again".to_owned())
            .remedy(add_nodes(flavor))
    }

    fn sick_among(&self, pods: &Pods) -> Option<String> {
        let is_lost = |node: &Node| pods.requests.iter().any(|(resource, _)| self.loss(node, resource).is_some());
        let names = pods.nodes.iter().filter(|(node, _)| is_lost(node)).map(|(_, report)| report.name.as_str());
        let nodes: Vec<_> =
            names.filter_map(|name| Some(format!("{name} ({})", problem(self.sick.get(name)?)))).collect();
        (!nodes.is_empty()).then(|| format!("Sick: {}", some_of(nodes)))
    }

    pub(crate) fn kept_for(&self, workload: &Workload) -> Option<String> {
        let nodes = self.replay.kept.get(&workload.metadata.key())?;
        Some(format!("Kept for it, as running work ends: {}", some_of(nodes.iter().cloned())))
    }
}

fn add_nodes(flavor: &str) -> String {
    format!(
        "An administrator can add nodes, or if an autoscaler would, annotate ResourceFlavor {flavor} with {}=Autoscaled",
        annotation::CAPACITY
    )
}
