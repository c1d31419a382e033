//! What is written to a worker.

use berth_api::kueue::{
    Eviction,
    names::{annotation, reason},
};
use berth_runtime::ApiError;

use super::*;
use crate::{
    job::Failure,
    worker::plan::{Step, plan},
};

impl Site {
    fn steps(&mut self, worker: &str) -> String {
        let (copies, job) = (self.copies(worker).clone(), self.job());
        let name = |step: &Step| match step {
            Step::Offer { .. } => "offer",
            Step::EditWorkload(_) => "edit-workload",
            Step::DeleteWorkload(_) => "delete-workload",
            Step::CreateObject(..) => "create-job",
            Step::EditObject(..) => "edit-job",
            Step::DeleteObject(_) => "delete-job",
        };
        plan(&job, &copies, route(worker), self.now).steps.iter().map(name).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn the_job_is_copied_only_once_the_choice_is_stored() {
    let mut site = Site::new(&json!({}));
    assert_eq!(site.steps("a"), "");
    site.decide();
    assert_eq!(site.steps("a"), "offer");
    let mut site = Site::offered();
    assert_eq!(site.copy("a", admit).copy("b", admit).steps("a"), "");
    site.decide();
    assert_eq!(WORKERS.map(|worker| site.steps(worker)), ["create-job", "delete-workload", "delete-workload"]);
}

#[test]
fn a_running_copy_follows_what_becomes_of_the_original() {
    type Event = fn(&mut Site);
    let cases: [(&str, Event, &str); 8] = [
        ("nothing", |_| {}, ""),
        ("its priority", |site| site.workload.spec.priority = Some(5), "edit-workload"),
        (
            "its size",
            |site| site.object.spec = (&json!({"managedBy": MULTIKUEUE, "parallelism": 2})).into(),
            "edit-job",
        ),
        ("evicted", |site| site.workload.evict(&Eviction::new(reason::PREEMPTED, ""), site.now), "edit-workload"),
        ("sent elsewhere", |site| site.workload.status.cluster_name = Some("b".into()), "delete-job delete-workload"),
        ("made again", |site| site.workload.metadata.uid = "another".into(), "delete-workload"),
        ("its copy is deleted", |site| site.copies("a").objects.clear(), ""),
        ("finished", |site| site.workload.finish("Succeeded", "", site.now), "delete-job delete-workload"),
    ];
    for (case, event, want) in cases {
        let mut site = Site::running();
        event(&mut site);
        assert_eq!(site.steps("a"), want, "{case}");
    }
}

#[test]
fn a_copy_that_has_ended_stays_until_the_manager_knows() {
    let mut site = Site::running();
    site.workload.wait(reason::PENDING, "", site.now);
    assert_eq!(site.steps("a"), "delete-job delete-workload");
    assert_eq!(site.copy("a", |copy, now| copy.finish("Failed", "", now)).steps("a"), "");
}

#[test]
fn only_the_gate_of_the_worker_whose_turn_it_is_opens() {
    let mut site = Site::offered();
    site.copy("b", ask_to_preempt).decide();
    site.copy("c", |copy, now| set_gate(copy, "Open", now));
    assert_eq!(WORKERS.map(|worker| site.steps(worker)), ["", "edit-workload", "edit-workload"]);
}

#[test]
fn a_worker_that_has_refused_is_not_asked_at_once_again() {
    let mut site = Site::new(&json!({}));
    site.decide();
    let error = ApiError::Refused { request: String::new(), code: 409, message: String::new() };
    site.copies("a").failure = Some(Failure { error, at: at(0) });
    assert_eq!([29, 30].map(|second| site.at(second).steps("a")), ["", "offer"]);
}

#[test]
fn a_replaced_slice_stays_until_the_job_names_the_next() {
    let mut site = Site::running();
    (site.workload.metadata.name, site.workload.metadata.uid) = ("larger".into(), "larger".into());
    let mut larger = parse(&route("a").workload(&site.workload));
    admit(&mut larger, site.now);
    site.copies("a").workloads.push(Arc::new(larger));
    site.copy("a", |base, now| {
        base.metadata.annotations.insert(annotation::SLICE_NAME.into(), "job-train".into());
        base.finish("WorkloadSliceReplaced", "", now);
    });
    assert_eq!(site.steps("a"), "edit-job");
    site.copies("a").objects = vec![Arc::new(parse(&route("a").object(&site.kind, &site.object, &site.workload)))];
    assert_eq!(site.steps("a"), "delete-workload");
}
