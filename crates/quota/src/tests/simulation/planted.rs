//! Faults that the checker must catch.

use berth_api::{
    Key,
    kueue::{FlavorReason, PendingReason, Workload, names::annotation},
};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::{checker::Checker, machines::State, model::Model, outcome::Outcome, resources::FLAVORS, rules::Window};
use crate::tests::site::Site;

/// A site at rest, with one Workload that holds quota and nodes.
fn one_running() -> (Model, Site, Key) {
    let of_seed = |seed| {
        let mut rng = Rng::with_seed(seed);
        let model = Model::random(&mut rng).with_machines(&mut rng);
        let (mut site, (name, spec)) = (model.site(), model.workload(&mut rng, 0));
        let key = site.create(&name, &spec);
        site.tell(&key);
        let workload = &site.settle().workloads[&key];
        let is_plain =
            workload.spec.pod_sets.len() == 1 && model.keep_nodes_after.is_none() && model.time.window.is_none();
        (workload.holds_quota() && is_plain).then_some((model, site, key))
    };
    (0..100).find_map(of_seed).unwrap()
}

fn checker<'a>(model: &'a Model, site: &'a Site) -> Checker<'a> {
    Checker { model, workloads: site.workloads.values().collect(), now: site.now }
}

fn violation(outcome: Outcome) -> String {
    outcome.unwrap_err().to_string()
}

#[test]
fn a_node_that_is_booked_twice_is_caught() {
    let (model, site, key) = one_running();
    let workload = &site.workloads[&key];
    let twin = |i: usize| {
        let mut twin = workload.clone();
        twin.metadata.uid = i.to_string();
        twin
    };
    let (twins, admission): (Vec<Workload>, _) = ((0..8).map(twin).collect(), workload.reservation().unwrap());
    model.machines.admission(&[workload], workload, admission).unwrap();
    let outcome = model.machines.admission(&twins.iter().collect::<Vec<_>>(), workload, admission);
    assert!(violation(outcome).ends_with("books a node twice"));
}

#[test]
fn a_pod_that_stays_on_a_lost_node_is_caught() {
    let (mut model, site, _) = one_running();
    checker(&model, &site).rest().unwrap();
    model.machines.0.iter_mut().for_each(|machine| machine.state = State::Cordoned);
    assert!(violation(checker(&model, &site).rest()).ends_with("keeps a node that is lost"));
}

#[test]
fn a_reason_that_is_untrue_is_caught() {
    let (model, mut site, key) = one_running();
    let admission = site.workloads[&key].reservation().unwrap();
    let flavor = FLAVORS.into_iter().find(|name| admission.flavors().contains(name)).unwrap().to_owned();
    let in_use = FlavorReason::InUse { flavor: flavor.clone(), resource: "gpu".into(), request: "1".parse().unwrap() };
    for reason in [in_use, FlavorReason::NoRoomOnNodes { flavor }] {
        let why = PendingReason::NoFlavor { pod_set: "main".into(), flavors: vec![reason.clone()] };
        site.edit(&key, |workload, now| workload.wait_for(&why, now));
        assert!(violation(checker(&model, &site).rest()).ends_with(&format!("is told that {reason}")));
    }
}

#[test]
fn work_on_a_reserved_node_a_needless_eviction_for_one_and_a_broken_cap_are_caught() {
    let (mut model, mut site, key) = one_running();
    let is_used = |rack: &u32| model.machines.uses_rack(site.workloads[&key].reservation().unwrap(), *rack);
    let rack = (0..3).find(is_used).unwrap();
    model.time.window = Some(Window { rack, start: site.now, end: Timestamp::MAX, queue: "z" });
    assert!(violation(checker(&model, &site).rest()).ends_with("is on a reserved node"));
    let early = site.now - SignedDuration::from_mins(1);
    assert!(violation(model.time.eviction(&site.workloads[&key], early)).ends_with("too early"));

    model.time.cap = Some(0);
    site.edit(&key, |it, _| {
        it.spec.queue_name = "a".into();
        it.metadata.annotations.insert(annotation::SUBMITTER.into(), "ann".into());
    });
    let workload = &site.workloads[&key];
    assert!(violation(model.time.admission(&[], workload, workload.reservation().unwrap())).ends_with("cap"));
}
