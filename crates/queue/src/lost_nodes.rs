//! What is written to a Workload whose pods cannot stay on their nodes.

use std::collections::BTreeMap;

use berth_api::kueue::{Admission, Eviction, PodSetAssignment, Workload, names::reason};
use berth_runtime::Event;

const MOST_NAMED: usize = 5;

/// Replaces its admission. Giving up the places of finished pods is worth no Event.
pub(crate) fn reassign(workload: &mut Workload, admission: Admission) -> Option<Event> {
    let (old, new) = (workload.reservation().map(places).unwrap_or_default(), places(&admission));
    let is_first = workload.is_placement_delayed();
    workload.status.admission = Some(admission);
    workload.status.unhealthy_nodes.clear();
    let (from, to) = (with_more(&old, &new), with_more(&new, &old));
    (!to.is_empty() && !is_first)
        .then(|| Event::normal("Reassigned", format!("Its pods move from {} to {}", list(&from), list(&to))))
}

pub(crate) fn eviction(nodes: &[String]) -> Eviction {
    Eviction::new(reason::NODE_FAILURES, format!("There is no other room for its pods on {}", list(nodes)))
}

/// How many pods each node, or each wider domain, has.
fn places(admission: &Admission) -> BTreeMap<String, i64> {
    let mut places = BTreeMap::new();
    let assignments = admission.pod_set_assignments.iter().filter_map(PodSetAssignment::placement);
    for domain in assignments.flat_map(|assignment| assignment.domains) {
        *places.entry(domain.values.join("/")).or_default() += i64::from(domain.count);
    }
    places
}

fn with_more(places: &BTreeMap<String, i64>, than: &BTreeMap<String, i64>) -> Vec<String> {
    places.iter().filter(|(node, count)| Some(*count) > than.get(*node)).map(|(node, _)| node.clone()).collect()
}

fn list(nodes: &[String]) -> String {
    match nodes.split_at_checked(MOST_NAMED).filter(|(_, rest)| !rest.is_empty()) {
        Some((named, rest)) => format!("{} and {} more", named.join(", "), rest.len()),
        None => nodes.join(", "),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use berth_api::kueue::{ClusterQueueSpec, Domain, Named, TopologyAssignment, names::label};
    use jiff::Timestamp;

    use super::*;

    /// One pod of the set `main` for each letter, which names its node. With none, the set is not pinned.
    fn on(nodes: &str) -> Admission {
        let domain = |node: char| Domain { values: vec![node.into()], count: 1 };
        let placement =
            TopologyAssignment { levels: vec![label::HOSTNAME.into()], domains: nodes.chars().map(domain).collect() };
        let topology_assignment = (!nodes.is_empty()).then(|| placement.encode());
        let pod_set = PodSetAssignment { name: "main".into(), topology_assignment, ..PodSetAssignment::default() };
        Admission { cluster_queue: "q".into(), pod_set_assignments: vec![pod_set] }
    }

    pub(crate) fn admitted_on(nodes: &str, unhealthy: &str) -> Workload {
        let mut workload = Workload::default();
        workload.reserve(on(nodes), &ClusterQueueSpec::default(), Timestamp::UNIX_EPOCH);
        workload.status.unhealthy_nodes = unhealthy.chars().map(|node| Named { name: node.into() }).collect();
        workload
    }

    #[test]
    fn a_reassignment_changes_only_the_nodes_and_names_those_that_changed() {
        let cases = [
            ("ab", "ac", Some("b to c")),
            ("ab", "aa", Some("b to a")),
            ("abcdefg", "hijkl", Some("a, b, c, d, e and 2 more to h, i, j, k, l")),
            ("ab", "a", None),
        ];
        for (old, new, moves) in cases {
            let mut workload = admitted_on(old, "b");
            let event = reassign(&mut workload, on(new));
            assert_eq!(event, moves.map(|moves| Event::normal("Reassigned", format!("Its pods move from {moves}"))));
            assert_eq!(workload, admitted_on(new, ""));
        }
    }

    #[test]
    fn unhealthy_nodes_are_applied_with_the_admission_until_any_eviction() {
        for eviction in [eviction(&["a".into()]), Eviction::new(reason::PREEMPTED, "")] {
            let mut workload = admitted_on("a", "a");
            assert_eq!(workload.admission_status().unhealthy_nodes.len(), 1);
            workload.evict(&eviction, Timestamp::UNIX_EPOCH);
            assert_eq!(workload.status.unhealthy_nodes, []);
        }
    }
}
