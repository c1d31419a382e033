//! Which queues, flavors and resources `berth status` shows.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use berth_api::text::suggestion;
use berth_overview::{QuotaNode, QuotaUse, Status};
use clap::Args;

/// From this share of its quota on, another resource may be what keeps work from idle accelerators.
const NEARLY_FULL: f64 = 0.9;

#[derive(Args, Default)]
pub(crate) struct Filter {
    /// Only these ClusterQueues and cohorts, with all that is below them.
    #[arg(value_name = "QUEUE", value_parser = without_kind)]
    queues: Vec<String>,
    /// Only these flavors.
    #[arg(long = "flavor", value_name = "NAME", value_delimiter = ',')]
    flavors: Vec<String>,
    /// Only these resources, such as memory. gpu stands for nvidia.com/gpu and the like.
    #[arg(long = "resource", value_name = "NAME", value_delimiter = ',')]
    resources: Vec<String>,
}

/// As the other commands name a queue, or by its name alone.
fn without_kind(text: &str) -> anyhow::Result<String> {
    let (kind, name) = text.split_once('/').unwrap_or(("cq", text));
    let is_known = ["cq", "clusterqueue", "cohort"].contains(&kind.to_lowercase().trim_end_matches('s'));
    ensure!(is_known, "{kind} is neither clusterqueue nor cohort; -n shows a namespace's LocalQueues");
    Ok(name.to_owned())
}

fn descendants(nodes: &[QuotaNode]) -> Vec<&QuotaNode> {
    nodes.iter().flat_map(|node| [node].into_iter().chain(descendants(&node.children))).collect()
}

fn quotas(nodes: &[QuotaNode]) -> impl Iterator<Item = &QuotaUse> {
    descendants(nodes).into_iter().flat_map(|node| &node.quotas)
}

fn for_each_node(nodes: &mut [QuotaNode], change: &mut impl FnMut(&mut QuotaNode)) {
    for node in nodes {
        change(node);
        for_each_node(&mut node.children, change);
    }
}

fn without_domain(resource: &str) -> &str {
    resource.rsplit_once('/').map_or(resource, |(_, name)| name)
}

impl Filter {
    pub(crate) fn names_resources(&self) -> bool {
        !self.resources.is_empty()
    }

    /// Refuses a name that would choose nothing.
    pub(crate) fn check(&self, status: &Status) -> anyhow::Result<()> {
        let is_set = !(self.queues.is_empty() && self.flavors.is_empty() && self.resources.is_empty());
        if is_set && status.hidden.iter().any(|kind| kind == "ClusterQueue") {
            bail!("choosing queues, flavors or resources takes the right to list ClusterQueues");
        }
        let queues = descendants(&status.quota).into_iter().map(|node| node.name.as_str()).collect();
        let flavors = quotas(&status.quota).map(|quota| quota.flavor.as_str()).collect();
        let resources = quotas(&status.quota).flat_map(|it| [&it.resource, without_domain(&it.resource)]).collect();
        let choices: [(_, _, BTreeSet<&str>); 3] = [
            ("there is no ClusterQueue or cohort", &self.queues, queues),
            ("no queue has quota in flavor", &self.flavors, flavors),
            ("no queue has quota of", &self.resources, resources),
        ];
        for (complaint, wanted, known) in choices {
            if let Some(name) = wanted.iter().find(|name| !known.contains(name.as_str())) {
                bail!("{complaint} {name}{}", suggestion(name, known));
            }
        }
        Ok(())
    }

    pub(crate) fn apply(&self, status: &mut Status) {
        if !self.queues.is_empty() {
            status.quota = self.subtrees(std::mem::take(&mut status.quota));
            let queues: BTreeSet<_> = descendants(&status.quota).into_iter().map(|node| &node.name).collect();
            let flavors: BTreeSet<_> = quotas(&status.quota).map(|quota| &quota.flavor).collect();
            status.local_queues.retain(|queue| queues.contains(&queue.cluster_queue));
            status.budgets.retain(|budget| queues.contains(&budget.cluster_queue));
            status.hardware.retain(|row| flavors.contains(&row.flavor));
            status.flavors.retain(|row| flavors.contains(&row.name));
        }
        if !(self.flavors.is_empty() && self.resources.is_empty()) {
            status.quota.retain_mut(|root| self.narrow(root));
            status.budgets.retain(|budget| self.takes_resource(&budget.resource));
            status.hardware.retain(|row| self.takes_flavor(&row.flavor) && self.takes_resource(&row.resource));
            status.flavors.retain(|row| self.takes_flavor(&row.name));
        }
    }

    fn subtrees(&self, nodes: Vec<QuotaNode>) -> Vec<QuotaNode> {
        let chosen = |node: QuotaNode| match self.queues.contains(&node.name) {
            true => vec![node],
            false => self.subtrees(node.children),
        };
        nodes.into_iter().flat_map(chosen).collect()
    }

    /// Returns whether any of its quota is left.
    fn narrow(&self, node: &mut QuotaNode) -> bool {
        node.quotas.retain(|quota| self.takes_flavor(&quota.flavor) && self.takes_resource(&quota.resource));
        node.children.retain_mut(|child| self.narrow(child));
        !(node.quotas.is_empty() && node.children.is_empty())
    }

    fn takes_flavor(&self, flavor: &str) -> bool {
        self.flavors.is_empty() || self.flavors.iter().any(|name| name == flavor)
    }

    fn takes_resource(&self, resource: &str) -> bool {
        let is_named = |name: &String| name == resource || name == without_domain(resource);
        self.resources.is_empty() || self.resources.iter().any(is_named)
    }
}

pub(crate) fn put_accelerators_first(status: &mut Status, is_accelerator: impl Fn(&str) -> bool) {
    for_each_node(&mut status.quota, &mut |node| node.quotas.sort_by_key(|quota| !is_accelerator(&quota.resource)));
    status.hardware.sort_by_key(|row| !is_accelerator(&row.resource));
}

/// Leaves out the other resources of a queue or flavor that has accelerators, except those that run short before the
/// accelerators do. Returns the names of those left out.
pub(crate) fn keep_accelerators(status: &mut Status, is_accelerator: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let mut left_out = BTreeSet::new();
    let share = |quota: &QuotaUse| if quota.used > 0.0 { quota.used / quota.nominal } else { 0.0 };
    for_each_node(&mut status.quota, &mut |node| {
        let accelerators = node.quotas.iter().filter(|quota| is_accelerator(&quota.resource));
        let Some(fullest) = accelerators.map(share).reduce(f64::max) else { return };
        let is_short = |quota: &QuotaUse| share(quota) >= NEARLY_FULL && share(quota) > fullest;
        let others = node.quotas.extract_if(.., |quota| !is_accelerator(&quota.resource) && !is_short(quota));
        left_out.extend(others.map(|quota| quota.resource));
    });
    let with_accelerators = status.hardware.iter().filter(|row| is_accelerator(&row.resource));
    let flavors: BTreeSet<_> = with_accelerators.map(|row| row.flavor.clone()).collect();
    let others = status.hardware.extract_if(.., |row| flavors.contains(&row.flavor) && !is_accelerator(&row.resource));
    left_out.extend(others.map(|row| row.resource));
    left_out
}

#[cfg(test)]
mod tests {
    use berth_overview::{Model, Snapshot};
    use clap::Parser;
    use serde_json::json;

    use super::*;

    const GPU: &str = "nvidia.com/gpu";

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        filter: Filter,
    }

    /// Two queues of GPUs in a cohort, and one of CPUs on its own.
    fn site() -> Status {
        let mut snapshot = Snapshot::default();
        let queues = [
            ("speech", Some("lab"), "l4", vec!["cpu", GPU]),
            ("vision", Some("lab"), "a100", vec!["cpu", "memory", GPU]),
            ("web", None, "plain", vec!["cpu"]),
        ];
        for (name, cohort, flavor, covered) in queues {
            let resources: Vec<_> = covered.iter().map(|name| json!({"name": name, "nominalQuota": "10"})).collect();
            let group = json!({"coveredResources": covered, "flavors": [{"name": flavor, "resources": resources}]});
            let queue = json!({"metadata": {"name": name}, "spec": {"cohortName": cohort, "resourceGroups": [group]}});
            snapshot.put("ClusterQueue", &queue.to_string());
        }
        Model::new(&snapshot, jiff::Timestamp::UNIX_EPOCH).status()
    }

    fn rows(status: &Status) -> String {
        let row = |node: &QuotaNode| {
            let resources: Vec<_> = node.quotas.iter().map(|quota| without_domain(&quota.resource)).collect();
            format!("{}:{}", node.name, resources.join(","))
        };
        descendants(&status.quota).into_iter().map(row).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_filter_chooses_rows_or_says_which_name_is_unknown() {
        let cases = [
            ("cq/vision web", "vision:cpu,memory,gpu web:cpu"),
            ("lab --resource gpu", "lab:gpu,gpu speech:gpu vision:gpu"),
            ("--resource memory,nvidia.com/gpu --flavor a100", "lab:memory,gpu vision:memory,gpu"),
            ("--flavor plain", "web:cpu"),
            ("vison", "there is no ClusterQueue or cohort vison; did you mean vision?"),
            ("--flavor h200", "no queue has quota in flavor h200"),
            ("--resource memroy", "no queue has quota of memroy; did you mean memory?"),
        ];
        for (line, want) in cases {
            let (Line { filter }, mut status) =
                (Line::parse_from(["status"].into_iter().chain(line.split(' '))), site());
            let checked = filter.check(&status);
            filter.apply(&mut status);
            assert_eq!(checked.map_or_else(|error| error.to_string(), |()| rows(&status)), want, "{line}");
        }
    }

    #[test]
    fn another_resource_is_shown_beside_accelerators_only_when_it_runs_short_first() {
        for (cpus, gpus, want) in [(8.0, 1.0, "gpu"), (9.0, 1.0, "gpu,cpu"), (10.0, 10.0, "gpu")] {
            let mut status = site();
            let vision = &mut status.quota[0].children[1].quotas;
            (vision[0].used, vision[2].used) = (cpus, gpus);
            put_accelerators_first(&mut status, |resource| resource == GPU);
            let left_out = keep_accelerators(&mut status, |resource| resource == GPU);
            assert_eq!(rows(&status), format!("lab:gpu,gpu speech:gpu vision:{want} web:cpu"), "{cpus} and {gpus}");
            assert_eq!(Vec::from_iter(left_out), ["cpu", "memory"]);
        }
    }
}
