//! Keeps the pods that Berth does not pin off the nodes of Reservations.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use berth_api::{
    Condition, Labels, Requirement, after,
    json::{self, TypeError},
    kinds,
    kueue::{
        Workload,
        names::{condition, label},
    },
    policy::{Reservation, ReservationSpec},
};
use berth_nodes::Node;
use berth_runtime::{Context, Source, Store};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Reserved {
    reservations: Store<Reservation>,
    nodes: Store<Node>,
    /// Counts the changes to the nodes' labels.
    generation: Arc<AtomicU64>,
    hosts: Arc<Mutex<Hosts>>,
}

/// The hostnames that each selector matched in one generation. Finding them decodes every Node.
#[derive(Default)]
struct Hosts {
    generation: u64,
    by_selector: HashMap<Labels, Vec<String>>,
}

impl Reserved {
    pub(crate) fn watch(context: &Context, nodes: &Store<Node>) -> Self {
        let generation = Arc::<AtomicU64>::default();
        let counted = generation.clone();
        nodes.on_change(move |old, new| {
            if old.map(|node| &node.metadata.labels) != new.map(|node| &node.metadata.labels) {
                counted.fetch_add(1, SeqCst);
            }
        });
        let reservations = context.watch(Source::optional(kinds::RESERVATION));
        Self { reservations, nodes: nodes.clone(), generation, hosts: Arc::default() }
    }

    /// What a node must meet to take a pod of this Workload that starts now.
    pub(crate) fn requirements(&self, workload: &Workload, now: Timestamp) -> Vec<Requirement> {
        let mut reservations = self.reservations.all();
        reservations.retain(|reservation| now < reservation.spec.end.0 && excludes(&reservation.spec, workload, now));
        reservations.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        reservations.iter().filter_map(|it| outside(&it.spec.node_selector, || self.hosts_of(&it.spec))).collect()
    }

    fn hosts_of(&self, reservation: &ReservationSpec) -> Vec<String> {
        let (mut hosts, generation) = (self.hosts.lock(), self.generation.load(SeqCst));
        if hosts.generation != generation {
            *hosts = Hosts { generation, ..Hosts::default() };
        }
        let find = || {
            let selected = self.nodes.each().filter(|node| reservation.selects(&node.metadata.labels));
            selected.filter_map(|node| node.metadata.label(label::HOSTNAME).map(str::to_owned)).collect()
        };
        hosts.by_selector.entry(reservation.node_selector.clone()).or_insert_with(find).clone()
    }
}

/// Its time counts from its admission, so that a pod which starts late may still go where the scheduler meant it to.
fn excludes(reservation: &ReservationSpec, workload: &Workload, now: Timestamp) -> bool {
    let Some(admission) = workload.reservation() else { return false };
    let admitted = workload.status.conditions.get(condition::QUOTA_RESERVED).map_or(now, Condition::since);
    let (run_time, gives_way) = (workload.run_time(), workload.is_movable() || workload.opportunist_of().is_some());
    let until = after(admitted, run_time.occupancy(gives_way)).max(after(now, run_time.notice()));
    reservation.excludes(&admission.cluster_queue, now, until)
}

/// One requirement that holds for just the nodes that a selector does not match. A single label can be negated, which
/// covers nodes that join later too. To negate several would take more terms, and a gated pod cannot gain any.
fn outside(selector: &Labels, hosts: impl FnOnce() -> Vec<String>) -> Option<Requirement> {
    let requirement =
        |key: &str, operator: &str, values| Requirement { key: key.into(), operator: operator.into(), values };
    match selector.first_key_value() {
        None => Some(requirement(label::HOSTNAME, "DoesNotExist", Vec::new())),
        Some((key, value)) if selector.len() == 1 => Some(requirement(key, "NotIn", vec![value.clone()])),
        Some(_) => Some(requirement(label::HOSTNAME, "NotIn", hosts())).filter(|it| !it.values.is_empty()),
    }
}

/// Adds to a pod's required node affinity. Any one term admits a node, so each gets them all.
pub(crate) fn require(pod: &mut Value, requirements: &[Requirement]) -> Result<(), TypeError> {
    if requirements.is_empty() {
        return Ok(());
    }
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let terms = json::list(pod, &["spec", "affinity", "nodeAffinity", required, "nodeSelectorTerms"])?;
    if terms.is_empty() {
        terms.push(json!({}));
    }
    for term in terms {
        json::list(term, &["matchExpressions"])?.extend(requirements.iter().map(|requirement| json!(requirement)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use berth_api::kueue::{Admission, ClusterQueueSpec};

    use super::*;

    #[test]
    fn a_pod_stays_off_if_its_workload_could_still_run_at_the_start() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let window = serde_json::from_value(json!({"start": at(1000), "end": at(2000), "nodeSelector": {}})).unwrap();
        let cases = [
            // (limit, movable, now, excluded); the grace period is 30 s
            (Some(970), false, 500, false),
            (Some(971), false, 0, true),
            (None, false, 0, true),
            (None, true, 965, false),
            (None, true, 966, true),
            (None, false, 2000, false),
        ];
        for (limit, is_movable, now, want) in cases {
            let mut workload = Workload::default();
            workload.spec.maximum_execution_time_seconds = limit;
            workload.metadata.labels.insert(label::MOVABLE.into(), is_movable.to_string());
            workload.reserve(Admission::default(), &ClusterQueueSpec::default(), at(0));
            assert_eq!(excludes(&window, &workload, at(now)), want, "{limit:?} {is_movable} {now}");
        }
    }

    #[test]
    fn the_requirement_holds_for_just_the_nodes_outside_the_selector() {
        let labels = |value: Value| serde_json::from_value::<Labels>(value).unwrap();
        let nodes = [("a", "r1", "x"), ("b", "r1", "y"), ("c", "r2", "x")]
            .map(|(host, rack, pool)| labels(json!({label::HOSTNAME: host, "rack": rack, "pool": pool})));
        let cases = [
            (json!({}), [false; 3]),
            (json!({"rack": "r1"}), [false, false, true]),
            (json!({"rack": "r1", "pool": "x"}), [false, true, true]),
        ];
        for (selector, want) in cases {
            let requirement = outside(&labels(selector), || vec!["a".into()]).unwrap();
            assert_eq!(nodes.each_ref().map(|node| requirement.matches(node)), want, "{requirement:?}");
        }
    }
}
