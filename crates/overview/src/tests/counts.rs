//! What counts as admitted, and as waiting.

use super::*;

#[test]
fn a_workload_that_waits_for_an_admission_check_is_not_admitted() {
    let mut site = Site::new().gpus("a", 8).running("a/runs", 2).running("a/checked", 2).waiting("a/huge", 9);
    let checked = std::sync::Arc::make_mut(site.0.workloads.get_mut(&Key::new("a", "checked")).unwrap());
    let reserved =
        json!([{"type": "QuotaReserved", "status": "True", "reason": "", "message": "", "lastTransitionTime": now()}]);
    checked.status.conditions = serde_json::from_value(reserved).unwrap();

    let model = Model::new(&site.0, now());
    let QuotaNode { admitted, waiting, .. } = model.status().quota[0];
    assert_eq!((admitted, waiting, site.0.count_admitted(|_| true)), (1, 2, 1));
    let flags =
        ["a/runs", "a/checked", "a/huge"].map(|key| site.why(key).row).map(|it| (it.is_admitted, it.is_waiting));
    assert_eq!(flags, [(true, false), (false, true), (false, true)]);
}

#[test]
fn a_queues_status_is_counted_in_the_same_way() {
    let status = json!({"status": {"pendingWorkloads": 4, "reservingWorkloads": 3, "admittedWorkloads": 1}});
    let mut site = Site::new().queue("a", &json!({"nominalQuota": 8}), &status).put("LocalQueue", "a/main", &status);
    site.0.limits.insert("Workload".into(), Some("a".into()));
    let Status { quota, local_queues, .. } = Model::new(&site.0, now()).status();
    assert_eq!(
        [(quota[0].admitted, quota[0].waiting), (local_queues[0].admitted, local_queues[0].waiting)],
        [(1, 6); 2]
    );
}
