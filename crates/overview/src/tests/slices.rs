//! What is said of a job that is resized as it runs.

use berth_api::kueue::names::{annotation, reason};

use super::*;

#[test]
fn a_job_that_waits_to_grow_runs_and_asks_for_its_new_size() {
    let mut site = Site::new().gpus("a", 8).node("n1", "PASS").running("a/other", 3).running_on("a/train", 2, "n1");
    let mut base = Workload::clone(&site.0.workloads[&Key::cluster("a/train")]);
    base.metadata.annotations.insert(annotation::SLICE_NAME.into(), "train".into());
    let mut larger = Workload { metadata: base.metadata.clone(), spec: base.spec.clone(), ..Workload::default() };
    larger.metadata.annotations.insert(annotation::SLICE_REPLACEMENT_FOR.into(), "a/train".into());
    (larger.metadata.name, larger.metadata.uid, larger.spec.pod_sets[0].count) = ("larger".into(), "larger".into(), 3);
    for slice in [&base, &larger] {
        site.0.put("Workload", &json!(slice).to_string());
    }
    let Why { row, .. } = site.why("a/train");
    assert_eq!((row.state, row.cause, row.position), (State::Running, Some(Cause::QuotaFull), Some(1)));
    assert!(row.reason.starts_with("It waits to grow from 1 to 3 pods. "), "{}", row.reason);
    assert_eq!(json!(row.requests), json!({GPU: 6.0}));

    larger.finish(reason::OUT_OF_SYNC, "", now());
    base.finish("Succeeded", "", now());
    for slice in [&base, &larger] {
        site.0.put("Workload", &json!(slice).to_string());
    }
    assert_eq!(site.why("a/train").row.state, State::Succeeded);
}
