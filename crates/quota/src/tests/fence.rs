//! A new leader, and the admissions that the old one may still have in flight.

use berth_api::Key;
use serde_json::json;

use super::site::{Site, key};
use crate::{Decision, Policy, Urgency};

/// The old leader has sent the admission of `a1`, and never heard of `a2`.
fn taken_over() -> (Site, Decision) {
    let mut site = Site::new(Policy::default());
    site.queue("a", "1", &json!({})).submit("a0=1 a1=1 a-large=2");
    site.workloads.remove(&key("a0"));
    site.tell(&key("a0"));
    site.cycle();
    let late = site.scheduler.decision(&site.workloads[&key("a1")].metadata).unwrap();
    site.queue_up("a2=1^9").restart().scheduler.expect_late_admissions();
    (site, late)
}

fn fenced(site: &mut Site) -> Vec<Key> {
    site.cycle().to_fence
}

#[test]
fn nothing_is_admitted_until_those_that_fit_have_been_written() {
    let (mut site, _) = taken_over();
    assert_eq!(fenced(&mut site), [key("a1")]);
    assert_eq!(site.settle().holders(), "");
    assert_eq!(site.change("a1", |_, _| {}).holders(), "a2");
}

#[test]
fn a_late_admission_that_lands_first_keeps_the_quota() {
    let (mut site, late) = taken_over();
    fenced(&mut site);
    site.write(&key("a1"), &late);
    site.tell(&key("a1"));
    assert_eq!(site.settle().holders(), "a1");
    assert_eq!(site.finish("a1").holders(), "a2");
}

#[test]
fn a_workload_that_cannot_be_written_does_not_stop_the_queue() {
    let (mut site, _) = taken_over();
    fenced(&mut site);
    (0..5).for_each(|_| site.scheduler.fence_refused(&key("a1")));
    assert_eq!(site.settle().holders(), "a2");
}

#[test]
fn no_write_is_asked_for_at_rest_or_where_all_that_fit_are_admitted() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "3", &json!({"queueingStrategy": "StrictFIFO"})).submit("a1=2 a2=2 a3=1");
    site.restart().scheduler.expect_late_admissions();
    assert_eq!(fenced(&mut site), []);

    let mut site = Site::new(Policy::default());
    site.queue("a", "2", &json!({})).queue_up("a1=1 a2=1").scheduler.expect_late_admissions();
    assert_eq!(site.settle().holders(), "a1 a2");
}

#[test]
fn only_the_front_of_a_backlog_holds_up_admissions() {
    let mut site = Site::new(Policy::default());
    let backlog: Vec<_> = (0..200).map(|i| format!("a{i}=1")).collect();
    site.queue("a", "1", &json!({})).queue_up(&backlog.join(" ")).scheduler.expect_late_admissions();
    let due = fenced(&mut site);
    let urgency = |key: &Key| site.scheduler.needs_fence(&site.workloads[key].metadata);
    let front = due.iter().take_while(|key| urgency(key) == Some(Urgency::BeforeAnyAdmission)).count();
    assert_eq!((front, due.len()), (64, 199));
    for key in &due[..front] {
        site.change(key.name(), |_, _| {});
    }
    assert_eq!(site.holders(), "a0");
}
