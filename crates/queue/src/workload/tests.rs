use berth_api::kueue::PendingReason;
use berth_api::{
    Labels,
    kueue::{
        Admission, CheckState, ClusterQueue, Eviction, LocalQueue, PodSetAssignment, StopPolicy, Workload,
        names::{RESOURCE_IN_USE, annotation, condition, label, reason},
    },
};
use berth_workload::LivePods;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, from_value, json};

use super::plan::{Observed, Step, plan};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A Workload and its queues. Whatever is done to the Workload happens at second 0.
struct Scene {
    workload: Workload,
    local_queue: LocalQueue,
    cluster_queue: ClusterQueue,
    config: Value,
    cause: Option<PendingReason>,
    pods: LivePods,
    leading_since: i64,
}

impl Scene {
    fn waiting() -> Self {
        let config = json!({
            "waitForPodsReady": {"timeout": "100s", "recoveryTimeout": "10s", "requeuingStrategy": {"backoffLimitCount": 2}},
            "objectRetentionPolicies": {"workloads": {"afterFinished": "50s"}},
        });
        let (local_queue, cluster_queue) = Default::default();
        Self {
            workload: Workload::default(),
            local_queue,
            cluster_queue,
            config,
            cause: None,
            pods: LivePods::None,
            leading_since: 0,
        }
    }

    fn reserved(mut self) -> Self {
        let pod_set = PodSetAssignment { flavors: Labels::from([("cpu".into(), "spot".into())]), ..Default::default() };
        let admission = Admission { cluster_queue: "q".into(), pod_set_assignments: vec![pod_set] };
        self.workload.reserve(admission, &self.cluster_queue.spec, at(0));
        self
    }

    fn admitted() -> Self {
        Self::waiting().reserved()
    }

    fn ready() -> Self {
        Self::admitted().with(|scene| scene.workload.set_pods_ready(true, at(0)))
    }

    fn checked(state: CheckState) -> Self {
        let spec = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}, {"name": "x", "onFlavors": ["other"]}]}});
        let spec = json!({"resourceGroups": two_flavors(), "admissionChecksStrategy": spec["admissionChecksStrategy"]});
        let scene = Self::waiting().with(|scene| scene.cluster_queue.spec = from_value(spec).unwrap()).reserved();
        assert_eq!(scene.workload.status.admission_checks.len(), 1, "only the checks of its own flavors apply");
        scene.with(|scene| scene.workload.status.admission_checks[0].state = state)
    }

    fn released(reason: &'static str) -> Self {
        Self::admitted().with(|scene| {
            scene.workload.evict(&Eviction::new(reason, ""), at(0));
            scene.workload.release(at(0));
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn requeue_state(self, state: Value) -> Self {
        self.with(|scene| scene.workload.status.requeue_state = from_value(state).unwrap())
    }

    fn step(&self, second: i64) -> Step {
        let seen = Observed {
            workload: &self.workload,
            successor: None,
            local_queue: Some(&self.local_queue),
            cluster_queue: Some(&self.cluster_queue),
            waiting: self.cause.clone().map(|cause| (cause, Vec::new())),
            pods: self.pods,
            unschedulable: None,
            leading_since: at(self.leading_since),
        };
        plan(&seen, &from_value(self.config.clone()).unwrap(), at(second))
    }

    /// Stores the status that is planned at a given second.
    #[track_caller]
    fn advanced(mut self, second: i64) -> Self {
        let Step::Status(next, _) = self.step(second) else { panic!("no status is planned") };
        self.workload = *next;
        self
    }

    /// Each check's state, retry count and delay.
    fn checks(&self) -> Value {
        let checks = self.workload.status.admission_checks.iter();
        checks.map(|check| json!([check.state, check.retry_count, check.requeue_after_seconds])).collect()
    }

    /// The step at a given second, in a few words.
    fn plan(&self, second: i64) -> String {
        match self.step(second) {
            Step::Requeue(None) => "rest".into(),
            Step::Requeue(Some(until)) => format!("rest until {}", until.as_second()),
            Step::Patch(patch) => patch.to_string(),
            Step::Status(next, _) => {
                let changed = next
                    .status
                    .conditions
                    .iter()
                    .filter(|new| self.workload.status.conditions.get(&new.r#type) != Some(new));
                let until = next.status.requeue_state.as_ref().and_then(|state| state.requeue_at.as_ref());
                let changed = changed.map(|new| format!("{}={:?}/{}", new.r#type, new.status, new.reason));
                changed.chain(until.map(|until| format!("until {}", until.0.as_second()))).collect::<Vec<_>>().join(" ")
            }
            other => format!("{other:?}"),
        }
    }
}

fn two_flavors() -> Value {
    json!([{"coveredResources": [], "flavors": [{"name": "spot", "resources": []}, {"name": "other", "resources": []}]}])
}

#[track_caller]
fn check(cases: Vec<(&str, Scene, i64, &str)>) {
    for (case, scene, second, want) in cases {
        assert_eq!(scene.plan(second), want, "{case}");
    }
}

#[test]
fn pods_that_are_not_ready_in_time_are_evicted_with_a_growing_backoff() {
    let failing = || Scene::ready().with(|scene| scene.workload.set_pods_ready(false, at(20)));
    let with_choice = || {
        Scene::admitted().with(|scene| scene.cluster_queue.spec.resource_groups = from_value(two_flavors()).unwrap())
    };
    let noted = with_choice()
        .with(|s| s.workload.metadata.annotations = [(annotation::TIMED_OUT_FLAVORS.into(), "spot".into())].into());
    let backing_off =
        || Scene::released(reason::PODS_READY_TIMEOUT).requeue_state(json!({"count": 1, "requeueAt": at(60)}));
    check(vec![
        ("starting", Scene::admitted(), 99, "rest until 100"),
        ("too slow", Scene::admitted(), 100, "Evicted=True/PodsReadyTimeout until 160"),
        (
            "too slow again",
            Scene::admitted().requeue_state(json!({"count": 1})),
            100,
            "Evicted=True/PodsReadyTimeout until 220",
        ),
        (
            "too often",
            Scene::admitted().requeue_state(json!({"count": 2})),
            100,
            "DeactivationTarget=True/RequeuingLimitExceeded",
        ),
        (
            "switched off",
            Scene::admitted().with(|s| s.config["featureGates"] = json!({"DisableWaitForPodsReady": true})),
            100,
            "rest",
        ),
        (
            "too slow, for all that a new leader knows",
            Scene::admitted().with(|s| s.leading_since = 500),
            500,
            "rest until 510",
        ),
        ("ready", Scene::ready(), 100, "rest"),
        ("recovering", failing(), 29, "rest until 30"),
        ("not recovered", failing(), 30, "Evicted=True/PodsReadyTimeout until 90"),
        (
            "may recover for ever",
            failing().with(|s| s.config["waitForPodsReady"]["recoveryTimeout"] = "0s".into()),
            999,
            "rest",
        ),
        (
            "the flavor is noted first",
            with_choice(),
            100,
            r#"{"metadata":{"annotations":{"berth.dev/timed-out-flavors":"spot"}}}"#,
        ),
        ("and then it is evicted", noted, 100, "Evicted=True/PodsReadyTimeout until 160"),
        ("backing off", backing_off(), 59, "rest until 60"),
        ("backoff over", backing_off(), 60, "Requeued=True/BackoffFinished"),
    ]);
}

#[test]
fn checks_admit_retry_or_deactivate() {
    let delayed = Scene::checked(CheckState::Retry)
        .with(|s| s.workload.status.admission_checks[0].requeue_after_seconds = Some(30));
    check(vec![
        ("pending", Scene::checked(CheckState::Pending), 500, "rest"),
        ("ready", Scene::checked(CheckState::Ready), 1, "Admitted=True/Admitted"),
        ("retry", Scene::checked(CheckState::Retry), 1, "Evicted=True/AdmissionCheck"),
        ("retry later", delayed, 1, "Evicted=True/AdmissionCheck until 30"),
        ("rejected", Scene::checked(CheckState::Rejected), 1, "DeactivationTarget=True/AdmissionCheck"),
    ]);
}

/// Evicted and released, after its first check said Retry with a delay of 30 s. Its second check then says `state`.
fn answered_late(state: CheckState, delay: Option<i32>) -> Scene {
    let spec = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "a"}, {"name": "b"}]}});
    let answer = |scene: Scene, i: usize, state, delay| {
        scene.with(|scene| {
            let check = &mut scene.workload.status.admission_checks[i];
            (check.state, check.requeue_after_seconds) = (state, delay);
        })
    };
    let reserved = Scene::waiting().with(|scene| scene.cluster_queue.spec = from_value(spec).unwrap()).reserved();
    let released = answer(reserved, 0, CheckState::Retry, Some(30)).advanced(0).with(|s| s.workload.release(at(0)));
    answer(released, 1, state, delay)
}

#[test]
fn a_retry_after_the_eviction_is_waited_out_and_then_reset() {
    let prompt = answered_late(CheckState::Retry, None);
    assert_eq!(prompt.plan(29), "rest until 30");
    assert_eq!(prompt.advanced(30).checks(), json!([["Pending", 1, 30], ["Pending", 1, null]]));

    let slow = answered_late(CheckState::Retry, Some(90));
    assert_eq!(slow.plan(1), "until 90");
    let slow = slow.advanced(1);
    assert_eq!([slow.plan(30), slow.plan(90)], ["rest until 90", "Requeued=True/BackoffFinished"]);
    let requeued = slow.advanced(90);
    assert_eq!(
        (requeued.checks(), requeued.plan(91)),
        (json!([["Pending", 1, 30], ["Pending", 1, 90]]), "rest".into())
    );
}

#[test]
fn a_rejection_after_the_eviction_does_not_outlast_a_reactivation() {
    let targeted = answered_late(CheckState::Rejected, None).advanced(1);
    let inactive = targeted.with(|scene| scene.workload.spec.active = false).advanced(2);
    assert_eq!(inactive.with(|scene| scene.workload.spec.active = true).plan(3), "Requeued=True/BackoffFinished");
}

#[test]
fn a_jobs_workload_has_pods_ready_just_while_the_feature_is_on() {
    let of_job = |scene: Scene| {
        scene.with(|scene| {
            scene.workload.metadata.labels.insert(label::JOB_UID.into(), "u".into());
            scene.workload.metadata.owner_references.push(OwnerReference::default());
        })
    };
    assert_eq!(of_job(Scene::waiting()).plan(1), "rest");
    assert_eq!(of_job(Scene::admitted()).plan(1), "PodsReady=False/WaitForStart");
    let off = of_job(Scene::ready()).with(|s| s.config["featureGates"] = json!({"DisableWaitForPodsReady": true}));
    let off = off.advanced(1);
    assert_eq!((off.workload.status.conditions.get(condition::PODS_READY), off.plan(2)), (None, "rest".into()));
}

#[test]
fn stopped_queues_hold_or_drain() {
    let cluster = |scene: Scene, policy| scene.with(|scene| scene.cluster_queue.spec.stop_policy = policy);
    let local = |scene: Scene, policy| scene.with(|scene| scene.local_queue.spec.stop_policy = policy);
    let unchecked = || Scene::checked(CheckState::Pending);
    let deleted =
        unchecked().with(|scene| scene.cluster_queue.metadata.deletion_timestamp = from_value(json!(at(0))).unwrap());
    check(vec![
        ("hold", cluster(Scene::ready(), StopPolicy::Hold), 1, "rest"),
        ("hold, before it started", cluster(unchecked(), StopPolicy::Hold), 1, "QuotaReserved=False/Inadmissible"),
        ("deleted, before it started", deleted, 1, "QuotaReserved=False/Inadmissible"),
        ("drain", cluster(Scene::ready(), StopPolicy::HoldAndDrain), 1, "Evicted=True/ClusterQueueStopped"),
        ("drain locally", local(Scene::ready(), StopPolicy::HoldAndDrain), 1, "Evicted=True/LocalQueueStopped"),
        ("still stopped", cluster(Scene::released(reason::CLUSTER_QUEUE_STOPPED), StopPolicy::Hold), 1, "rest"),
        ("restarted", Scene::released(reason::CLUSTER_QUEUE_STOPPED), 1, "Requeued=True/ClusterQueueRestarted"),
        ("restarted locally", Scene::released(reason::LOCAL_QUEUE_STOPPED), 1, "Requeued=True/LocalQueueRestarted"),
    ]);
}

#[test]
fn deactivation_evicts_and_never_releases() {
    let inactive = |scene: Scene| scene.with(|scene| scene.workload.spec.active = false);
    let limited = |past| {
        Scene::ready().with(|scene| {
            scene.workload.spec.maximum_execution_time_seconds = Some(60);
            scene.workload.status.accumulated_past_execution_time_seconds = Some(past);
        })
    };
    let targeted =
        || Scene::ready().with(|s| s.workload.set_condition(condition::DEACTIVATION_TARGET, true, "Why", "", at(0)));
    let evicted = Scene::ready().with(|scene| scene.workload.evict(&Eviction::new(reason::DEACTIVATED, ""), at(0)));
    check(vec![
        ("time left", limited(45), 14, "rest until 15"),
        ("out of time", limited(45), 15, "DeactivationTarget=True/MaximumExecutionTimeExceeded"),
        ("targeted", targeted(), 1, r#"{"spec":{"active":false}}"#),
        ("deactivated for a cause", inactive(targeted()), 1, "Evicted=True/DeactivatedDueToWhy"),
        ("deactivated", inactive(Scene::ready()), 1, "Evicted=True/Deactivated"),
        ("its quota is for its job to release", inactive(evicted), 9999, "rest"),
        ("reactivated", Scene::released(reason::DEACTIVATED), 1, "Requeued=True/Reactivated"),
    ]);
}

#[test]
fn waiting_finished_and_orphaned_workloads() {
    let behind = || Scene::waiting().with(|scene| scene.cause = Some(PendingReason::BehindHead));
    let told = behind().with(|scene| scene.workload.wait_for(&PendingReason::BehindHead, at(0)));
    let gated = Scene::waiting()
        .with(|s| s.workload.metadata.annotations = [(annotation::ADMISSION_GATED_BY.into(), "x".into())].into());
    let finished = |scene: Scene| scene.with(|scene| scene.workload.finish("Succeeded", "", at(0)));
    let orphan = || {
        Scene::ready().with(|scene| {
            scene.workload.metadata.labels.insert(label::JOB_UID.into(), "u".into());
            scene.workload.metadata.finalizers.push(RESOURCE_IN_USE.into());
        })
    };
    check(vec![
        ("not tried yet", Scene::waiting(), 1, "rest"),
        ("tried", behind(), 1, "QuotaReserved=False/Pending berth.dev/PendingReason=True/Pending"),
        ("told already", told, 1, "rest"),
        ("gated", gated, 1, "QuotaReserved=False/AdmissionGated"),
        ("kept", finished(Scene::ready()), 49, "rest until 50"),
        ("kept long enough", finished(Scene::ready()), 50, "Delete"),
        ("orphaned, with pods", orphan().with(|scene| scene.pods = LivePods::Some), 1, "rest"),
        ("orphaned", orphan(), 1, "Finished=True/OwnerNotFound"),
        ("orphaned and finished", finished(orphan()), 1, "DropFinalizer"),
    ]);
}
