//! The Nodes of a random site, and the invariants on them. Like the checker, it shares no code with the scheduler.

use std::collections::BTreeMap;

use berth_api::kueue::{Admission, PodSetAssignment, Workload, names::label};
use fastrand::Rng;
use serde_json::{from_value, json};

use super::{
    outcome::{Outcome, require},
    resources::{FLAVORS, RESOURCES, per_pod},
};
use crate::{NodeInfo, PodInfo, PodState, tests::site::Site};

#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub(super) name: String,
    /// Nodes may be of both flavors.
    flavors: [bool; 2],
    rack: u32,
    capacity: [i64; 2],
    /// What a pod of no queue takes.
    foreign: i64,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    Cordoned,
    Deleted,
}

/// By node and resource.
type Booked = BTreeMap<String, [i64; 2]>;

#[derive(Clone, Debug, Default)]
pub(super) struct Machines(pub(super) Vec<Machine>);

impl Machine {
    pub(super) fn declare(&self, site: &mut Site) {
        let labels = json!({
            label::HOSTNAME: self.name,
            "rack": self.rack.to_string(),
            FLAVORS[0]: self.flavors[0].to_string(),
            FLAVORS[1]: self.flavors[1].to_string(),
        });
        let node = NodeInfo {
            labels: from_value(labels).unwrap(),
            allocatable: from_value(json!({RESOURCES[0]: self.capacity[0], RESOURCES[1]: self.capacity[1]})).unwrap(),
            is_schedulable: self.state == State::Ready,
            ..NodeInfo::default()
        };
        site.set_node(&self.name, (self.state != State::Deleted).then_some(node));
        let requests = [(RESOURCES[0].to_owned(), self.foreign.into())].into();
        let pod = PodInfo { node: self.name.clone(), requests, owner: None, state: PodState::Bound, is_daemon: false };
        site.set_pod(&self.name, (self.foreign > 0).then_some(pod));
    }

    fn free(&self, booked: &Booked) -> [i64; 2] {
        let booked = booked.get(&self.name).copied().unwrap_or_default();
        [self.capacity[0] - self.foreign - booked[0], self.capacity[1] - booked[1]]
    }
}

/// Each pod set's nodes, with their numbers of pods.
fn places(admission: &Admission) -> impl Iterator<Item = (usize, String, i64)> {
    let of_set = |(i, set): (usize, &PodSetAssignment)| {
        let domains = set.placement().map(|assignment| assignment.domains).unwrap_or_default();
        domains.into_iter().map(move |domain| (i, domain.values[0].clone(), domain.count.into()))
    };
    admission.pod_set_assignments.iter().enumerate().flat_map(of_set)
}

fn booked<'a>(admissions: impl Iterator<Item = (&'a Workload, &'a Admission)>) -> Booked {
    let mut booked = Booked::new();
    for (workload, admission) in admissions {
        for (set, node, count) in places(admission) {
            let sums = booked.entry(node).or_default();
            *sums = [0, 1].map(|resource| sums[resource] + per_pod(workload, set)[resource] * count);
        }
    }
    booked
}

fn held<'a>(workloads: &[&'a Workload]) -> impl Iterator<Item = (&'a Workload, &'a Admission)> {
    workloads.iter().filter(|each| each.holds_quota()).map(|each| (*each, each.reservation().unwrap()))
}

fn requires_rack(workload: &Workload, set: usize) -> bool {
    workload.spec.pod_sets[set].topology_request.as_ref().is_some_and(|request| request.required.is_some())
}

impl Machines {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let machine = |i| Machine {
            name: format!("n{i}"),
            flavors: [[true, false], [false, true], [true, true]][rng.usize(..3)],
            rack: rng.u32(..3),
            capacity: [rng.i64(2..9), rng.i64(0..5)],
            foreign: i64::from(rng.u32(..6) == 0),
            state: State::Ready,
        };
        Self((0..8).map(machine).collect())
    }

    fn named(&self, name: &str) -> &Machine {
        self.0.iter().find(|machine| machine.name == name).unwrap()
    }

    pub(super) fn uses_rack(&self, admission: &Admission, rack: u32) -> bool {
        places(admission).any(|(_, node, _)| self.named(&node).rack == rack)
    }

    /// Whether the nodes of an admission hold it beside these.
    pub(super) fn hold(&self, others: &[&Workload], workload: &Workload, admission: &Admission) -> bool {
        let booked = booked(held(others).chain([(workload, admission)]));
        places(admission).all(|(_, node, _)| self.named(&node).free(&booked).iter().all(|&free| free >= 0))
    }

    /// No node is booked twice. Evicted Workloads count until they are released, since their pods may still run.
    pub(super) fn admission(&self, all: &[&Workload], workload: &Workload, admission: &Admission) -> Outcome {
        for (i, set) in admission.pod_set_assignments.iter().enumerate().filter(|_| !self.0.is_empty()) {
            let nodes =
                || places(admission).filter(|(set, ..)| *set == i).map(|(_, node, count)| (self.named(&node), count));
            let flavor = FLAVORS.iter().position(|name| *name == set.flavors[RESOURCES[0]]).unwrap();
            let pods = nodes().map(|(_, count)| count).sum::<i64>();
            require(pods == i64::from(set.count.unwrap()), || format!("{pods} pods of {} are placed", set.name))?;
            require(nodes().all(|(node, _)| node.flavors[flavor]), || "it is on another flavor's node".to_owned())?;
            let is_in_one_rack = nodes().all(|(node, _)| nodes().all(|(other, _)| other.rack == node.rack));
            require(is_in_one_rack || !requires_rack(workload, i), || "it is in several racks".to_owned())?;
        }
        let others: Vec<_> = all.iter().copied().filter(|other| other.metadata.uid != workload.metadata.uid).collect();
        require(self.hold(&others, workload, admission), || format!("{} books a node twice", workload.metadata.name))
    }

    /// No admitted pod stays unschedulable.
    pub(super) fn rest(&self, all: &[&Workload]) -> Outcome {
        for (workload, admission) in held(all) {
            let is_usable = places(admission).all(|(_, node, _)| self.named(&node).state == State::Ready);
            require(is_usable, || format!("{} keeps a node that is lost", workload.metadata.name))?;
        }
        Ok(())
    }

    /// Whether the fewest pods of one pod set would have room beside these, with no other pod set.
    pub(super) fn have_room(&self, others: &[&Workload], workload: &Workload, set: usize, flavor: usize) -> bool {
        let (booked, pods, each) = (booked(held(others)), &workload.spec.pod_sets[set], per_pod(workload, set));
        let room = |machine: &Machine| {
            let asked = machine.free(&booked).into_iter().zip(each).filter(|(_, each)| *each > 0);
            asked.map(|(free, each)| free.max(0) / each).min().unwrap()
        };
        let usable = || self.0.iter().filter(|machine| machine.state == State::Ready && machine.flavors[flavor]);
        let within =
            |rack| usable().filter(|it| it.rack == rack || !requires_rack(workload, set)).map(room).sum::<i64>();
        (0..3).any(|rack| within(rack) >= pods.min_count.unwrap_or(pods.count).into())
    }
}
