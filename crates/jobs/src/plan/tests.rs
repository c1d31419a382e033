use std::sync::Arc;

use berth_api::{
    GoDuration, Meta,
    kueue::{
        Admission, ClusterQueueSpec, Eviction, PodSet, PodSetAssignment, PodSetUpdate, ReclaimablePods,
        TopologyRequest, Workload, WorkloadSpec,
        names::{RESOURCE_IN_USE, reason},
    },
};
use berth_workload::{ComposeError, Lifecycle, LivePods, PodSetInfo, Request, Step as WorkloadStep};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::job::{Ending, Job, Role, State};

const NOW: Timestamp = Timestamp::constant(1000, 0);

/// A suspended job of three pods, and the waiting Workload that matches it.
struct Scene {
    job: Job,
    workload: Option<Workload>,
    pods: LivePods,
    obstacle: Option<ComposeError>,
    prebuilt: bool,
    flavor_zone: &'static str,
    has_infos: bool,
    in_use: usize,
    gate: GateState,
    replacements: Vec<Arc<Workload>>,
}

fn pods(cpu: &str, zone: Option<&str>) -> Value {
    let selector = zone.map(|zone| json!({"zone": zone}));
    json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}], "nodeSelector": selector}})
}

impl Scene {
    fn waiting() -> Self {
        let pod_set = PodSet::new("main".into(), (&pods("1", None)).into(), 3);
        let workload = Workload {
            metadata: Meta { finalizers: vec![RESOURCE_IN_USE.into()], ..Meta::default() },
            spec: WorkloadSpec { pod_sets: vec![pod_set.clone()], ..WorkloadSpec::default() },
            ..Workload::default()
        };
        let roles = vec![Role { field: String::new(), pod_set, needed: 3 }];
        let job = Job {
            roles,
            state: State::Suspended,
            active: false,
            ready: false,
            ending: None,
            priority_class: String::new(),
            deadline: None,
        };
        Self {
            job,
            workload: Some(workload),
            pods: LivePods::None,
            obstacle: None,
            prebuilt: false,
            flavor_zone: "a",
            has_infos: true,
            in_use: 0,
            gate: GateState::Nothing,
            replacements: Vec::new(),
        }
    }

    fn admitted_with(self, count: i32) -> Self {
        let assignment = PodSetAssignment { name: "main".into(), count: Some(count), ..PodSetAssignment::default() };
        let admission = Admission { cluster_queue: "q".into(), pod_set_assignments: vec![assignment] };
        self.workload(|workload| workload.reserve(admission, &ClusterQueueSpec::default(), NOW))
    }

    fn admitted() -> Self {
        Self::waiting().admitted_with(3)
    }

    fn running() -> Self {
        Self::admitted().job(|job| (job.state, job.active) = (State::Running, true)).pods(LivePods::Some)
    }

    fn evicted(self) -> Self {
        self.workload(|workload| workload.evict(&Eviction::new(reason::PREEMPTED, ""), NOW))
    }

    fn job(mut self, change: impl FnOnce(&mut Job)) -> Self {
        change(&mut self.job);
        self
    }

    fn template(self, template: &Value) -> Self {
        self.job(|job| job.roles[0].pod_set.template = template.into())
    }

    fn workload(mut self, change: impl FnOnce(&mut Workload)) -> Self {
        change(self.workload.as_mut().unwrap());
        self
    }

    fn pods(self, pods: LivePods) -> Self {
        Self { pods, ..self }
    }

    /// A running job with slices, which now has so many pods.
    fn resized(count: i32) -> Self {
        let sliced =
            Self::running().workload(|workload| workload.metadata.annotations = first_slice(&workload.metadata));
        Self { in_use: 3, ..sliced }.job(|job| (job.roles[0].pod_set.count, job.roles[0].needed) = (count, count))
    }

    fn with_replacement(self, count: i32, state: Self) -> Self {
        let mut replacement = state.workload.unwrap();
        (replacement.metadata.name, replacement.spec.pod_sets[0].count) = ("larger".into(), count);
        Self { replacements: vec![Arc::new(replacement)], ..self }
    }

    /// The step, in a few words.
    fn plan(&self) -> String {
        let spec = WorkloadSpec { pod_sets: self.job.pod_sets(), ..WorkloadSpec::default() };
        let request =
            Request { metadata: Meta::default(), spec, obstacle: self.obstacle.clone(), prebuilt: self.prebuilt };
        let update = PodSetUpdate {
            node_selector: [("zone".into(), self.flavor_zone.into())].into(),
            ..PodSetUpdate::default()
        };
        let seen = Observed {
            job: &self.job,
            request: &request,
            workload: self.workload.as_ref(),
            infos: Ok(vec![PodSetInfo { update, count: 3, ..PodSetInfo::default() }]),
            has_infos: self.has_infos,
            is_immutable: false,
            pods: self.pods,
            in_use: [("main", self.in_use)].into(),
            gate: self.gate,
            keep_deactivated: Some(GoDuration::from_secs(0)),
        };
        let (mut step, replacements) = (plan(&seen, NOW), &self.replacements);
        if let Some(base) = &self.workload {
            step =
                Growth { job: &self.job, base, replacements, is_copy: false, now: NOW }.plan(step, || "larger".into());
        }
        match step {
            Step::Workload(step) if step.target().is_some_and(|it| it.name == "larger") => {
                format!("larger: {}", describe(step, replacements.first().map(Arc::as_ref)))
            }
            Step::Start(_) => "start".into(),
            Step::Stop { .. } => "stop".into(),
            Step::DeleteJob => "delete job".into(),
            Step::Workload(step) => describe(step, self.workload.as_ref()),
        }
    }
}

/// `stored` is the Workload before the step.
pub(crate) fn describe(step: WorkloadStep, stored: Option<&Workload>) -> String {
    match step {
        WorkloadStep::SetStatus(wanted, _) => {
            let before = &stored.unwrap().status.conditions;
            let changed = wanted.status.conditions.iter().filter(|new| before.get(&new.r#type) != Some(new));
            changed.map(|new| format!("{}={:?}/{}", new.r#type, new.status, new.reason)).collect::<Vec<_>>().join(" ")
        }
        WorkloadStep::Update(_, patch) => {
            let sections = patch.as_object().unwrap().values();
            format!(
                "update {}",
                sections.flat_map(|s| s.as_object().unwrap().keys().cloned()).collect::<Vec<_>>().join(" ")
            )
        }
        WorkloadStep::Reclaim(_, pods) => format!("reclaim {}", pods.first().map_or(0, |pods| pods.count)),
        WorkloadStep::Blocked(event) => format!("blocked: {}", event.note),
        WorkloadStep::Delete(..) => "delete".into(),
        WorkloadStep::Discard(_) => "discard".into(),
        WorkloadStep::Wait(None) => "wait".into(),
        WorkloadStep::Wait(Some(_)) => "wait a while".into(),
        WorkloadStep::Create(_) => "create".into(),
        WorkloadStep::RemoveFinalizer(_) => "drop finalizer".into(),
    }
}

#[test]
fn only_a_job_that_has_not_started_is_placed_anew_for_another_topology() {
    // These Workloads have no `topologyRequest`, as those of 0.1 do not.
    let asking = |scene: Scene, required: Option<&str>| {
        let request = TopologyRequest { required: required.map(str::to_owned), ..TopologyRequest::ranked_by("index") };
        scene.job(|job| job.roles[0].pod_set.topology_request = Some(request)).plan()
    };
    let plans = |required| [Scene::waiting(), Scene::admitted(), Scene::running()].map(|scene| asking(scene, required));
    assert_eq!(plans(None), ["update podSets", "start", "wait"]);
    assert_eq!(plans(Some("rack")), ["update podSets", "delete", "wait"]);
}

#[track_caller]
fn check<const N: usize>(cases: [(&str, Scene, &str); N]) {
    for (case, scene, want) in cases {
        assert_eq!(scene.plan(), want, "{case}");
    }
}

#[test]
fn a_job_asks_waits_runs_and_finishes() {
    let alone = || Scene { workload: None, ..Scene::waiting() };
    let ended = |scene: Scene| scene.job(|job| job.ending = Some(Ending::new(true, "")));
    let finished = |scene: Scene| scene.workload(|workload| workload.finish("Succeeded", "", NOW));
    let no_class = ComposeError::PriorityClassNotFound { kind: "PriorityClass", name: "a".into() };
    let awaited = || Scene::running().workload(|workload| workload.set_pods_ready(false, NOW));
    check([
        ("new", alone(), "create"),
        (
            "no priority class",
            Scene { obstacle: Some(no_class), ..alone() },
            "blocked: PriorityClass \"a\" does not exist",
        ),
        ("slipped past the webhook", alone().job(|job| job.state = State::Running), "stop"),
        ("its pods are still stopping", alone().job(|job| job.active = true), "wait"),
        ("waiting", Scene::waiting(), "wait"),
        ("unsuspended by its user", Scene::waiting().job(|job| job.state = State::Running), "stop"),
        ("admitted", Scene::admitted(), "start"),
        ("suspended by its user", Scene::running().job(|job| job.state = State::Stopping), "start"),
        ("starting", Scene::running(), "wait"),
        ("ready", awaited().job(|job| job.ready = true), "PodsReady=True/Started"),
        ("ready, and nothing waits for that", Scene::running().job(|job| job.ready = true), "wait"),
        ("a pod failed", Scene::running().workload(|w| w.set_pods_ready(true, NOW)), "PodsReady=False/WaitForRecovery"),
        ("one pod is done", Scene::running().job(|job| job.roles[0].needed = 2), "reclaim 1"),
    ]);
    check([
        ("ended, with a pod left", ended(Scene::running()), "wait"),
        ("ended", ended(Scene::running()).pods(LivePods::None), "Finished=True/Succeeded"),
        ("finished", finished(ended(Scene::running())), "drop finalizer"),
        ("finished by someone else", finished(Scene::running()), "stop"),
        ("ended, and its Workload was cleaned up", ended(alone()), "wait"),
    ]);
}

#[test]
fn quota_is_held_until_the_pods_have_stopped() {
    let stopped = |scene: Scene| scene.job(|job| (job.state, job.active) = (State::Suspended, false));
    let deleted =
        || Scene::running().workload(|w| w.metadata.deletion_timestamp = serde_json::from_value(json!(NOW)).ok());
    let ignored = || stopped(Scene::admitted().evicted()).job(|job| job.active = true);
    let released = "QuotaReserved=False/Pending Admitted=False/NoReservation Requeued=True/Preempted";
    check([
        ("evicted", Scene::running().evicted(), "stop"),
        ("not yet restored", Scene::running().evicted().job(|job| job.state = State::Stopping), "stop"),
        ("its status lags", stopped(Scene::running().evicted()), "wait"),
        ("a pod is terminating", stopped(Scene::running().evicted()).pods(LivePods::Until(NOW)), "wait a while"),
        (
            "its node is lost",
            stopped(Scene::running().evicted()).job(|job| job.active = true).pods(LivePods::Lost),
            released,
        ),
        ("its controller ignores the stop", ignored(), "wait"),
        ("and has had its time", Scene { gate: GateState::Overdue, ..ignored() }, released),
        ("but a pod still runs", Scene { gate: GateState::Overdue, ..ignored() }.pods(LivePods::Some), "wait"),
        (
            "it was ready",
            stopped(Scene::running().workload(|w| w.set_pods_ready(true, NOW)).evicted()),
            "PodsReady=False/WaitForRecovery",
        ),
        ("all stopped", stopped(Scene::running().evicted()).pods(LivePods::None), released),
        ("Workload deleted", deleted(), "stop"),
        ("Workload deleted, pods left", stopped(deleted()), "wait"),
        ("Workload deleted, all stopped", stopped(deleted()).pods(LivePods::None), "drop finalizer"),
    ]);
    let workload = &Scene::running().workload.unwrap();
    let finish = |pods| Lifecycle { workload, pods, now: NOW }.finish(reason::OWNER_NOT_FOUND, "");
    let finished = |pods| describe(finish(pods), Some(workload));
    assert_eq!([LivePods::Some, LivePods::None].map(finished), ["wait", "Finished=True/OwnerNotFound"]);
}

#[test]
fn edits_follow_a_waiting_job_and_requeue_one_that_holds_quota() {
    let grown = |scene: Scene| scene.job(|job| (job.roles[0].pod_set.count, job.roles[0].needed) = (4, 4));
    let reclaimed = |scene: Scene| {
        scene.workload(|w| w.status.reclaimable_pods = vec![ReclaimablePods { name: "main".into(), count: 2 }])
    };
    let in_part = || Scene::waiting().workload(|w| w.spec.pod_sets[0].min_count = Some(1)).admitted_with(2);
    let shrunk = |job: &mut Job| (job.state, job.roles[0].pod_set.count, job.roles[0].needed) = (State::Running, 2, 2);
    check([
        ("grown while waiting", grown(Scene::waiting()), "update podSets"),
        ("moved while waiting", Scene::waiting().template(&pods("1", Some("b"))), "update podSets"),
        ("queue changed", Scene::waiting().workload(|w| w.spec.queue_name = "old".into()), "update queueName"),
        ("grown while running", grown(Scene::running()), "delete"),
        ("more CPU while running", Scene::running().template(&pods("2", None)), "delete"),
        ("the same CPU, spelled otherwise", Scene::running().template(&pods("1000m", Some("a"))), "wait"),
        ("moved between admission and start", Scene::admitted().template(&pods("1", Some("b"))), "delete"),
        ("finished pods will run again", reclaimed(Scene::running()), "delete"),
        ("the same, while waiting", reclaimed(Scene::waiting()), "reclaim 0"),
        ("admitted in part", in_part(), "start"),
        ("running in part", in_part().job(shrunk), "wait"),
    ]);
}

#[test]
fn a_running_job_that_is_scaled_down_gives_quota_back_as_its_pods_stop() {
    let scaled = |in_use| Scene {
        in_use,
        ..Scene::running().job(|job| (job.roles[0].pod_set.count, job.roles[0].needed) = (2, 2))
    };
    let one_done = |scene: Scene| scene.job(|job| job.roles[0].needed = 2);
    let reclaimed =
        |w: &mut Workload| w.status.reclaimable_pods = vec![ReclaimablePods { name: "main".into(), count: 1 }];
    check([
        ("the third pod still runs", scaled(3), "wait"),
        ("it has stopped", scaled(2), "update podSets"),
        ("and its quota has gone back", scaled(2).workload(|w| w.spec.pod_sets[0].count = 2), "wait"),
        ("its quota had gone back already", scaled(2).workload(reclaimed), "wait"),
        ("a pod that is not needed still runs", Scene { in_use: 3, ..one_done(Scene::running()) }, "wait"),
    ]);
}

#[test]
fn a_job_whose_pods_cannot_start_on_its_flavor_any_more_is_queued_again() {
    let refused = |zone| Scene { gate: GateState::Conflict, ..Scene::running().template(&pods("1", Some(zone))) };
    check([
        ("the flavor was edited", refused("b"), "delete"),
        ("the pod is not from its template", refused("a"), "wait"),
    ]);
}

#[test]
fn prebuilt_conflicting_and_deactivated_jobs() {
    let prebuilt = || Scene { prebuilt: true, ..Scene::waiting() };
    let adopted =
        || prebuilt().workload(|w| w.metadata.owner_references = vec![serde_json::from_value(json!({})).unwrap()]);
    let in_zone_b = pods("1", Some("b"));
    let pinned = Scene::admitted().template(&in_zone_b).workload(|w| w.spec.pod_sets[0].template = (&in_zone_b).into());
    let deactivated = |cause: &str| {
        let eviction = Eviction { cause: cause.into(), ..Eviction::new(reason::DEACTIVATED, "") };
        Scene::waiting().workload(|w| w.spec.active = false).workload(|w| w.evict(&eviction, NOW))
    };
    check([
        ("prebuilt, not there yet", Scene { workload: None, ..prebuilt() }, "blocked: Workload  does not exist"),
        ("prebuilt", prebuilt(), "update finalizers labels ownerReferences"),
        ("adopted", adopted(), "wait"),
        ("adopted, but different", adopted().template(&pods("2", None)), "Finished=True/OutOfSync"),
        ("the flavor contradicts the job", pinned, "Finished=True/FailedToStart"),
        ("deactivated by its user", deactivated(""), "wait"),
        ("deactivated by the queue", deactivated("RequeuingLimitExceeded"), "delete job"),
    ]);
}

#[test]
fn a_running_job_that_has_lost_its_pod_set_infos_gets_them_back() {
    let lost = |scene| Scene { has_infos: false, ..scene };
    check([("admitted", lost(Scene::running()), "start"), ("evicted", lost(Scene::running().evicted()), "stop")]);
}

#[test]
fn a_job_with_slices_asks_for_a_larger_one_and_withdraws_that_before_it_gives_anything_up() {
    const WITHDRAW: &str = "larger: Finished=True/OutOfSync";
    let growing = |count| Scene::resized(count).with_replacement(5, Scene::waiting());
    let ended = |job: &mut Job| job.ending = Some(Ending::new(true, ""));
    check([
        ("as it was", Scene::resized(3), "wait"),
        ("grown", Scene::resized(5), "larger: create"),
        ("grown, with no work for more pods", Scene::resized(5).job(|job| job.roles[0].needed = 3), "wait"),
        ("grown in size too", Scene::resized(5).template(&pods("2", None)), "delete"),
        ("waiting", growing(5), "wait"),
        ("grown again", growing(6), "larger: update podSets"),
        ("grown again while checks run", Scene::resized(6).with_replacement(5, Scene::admitted()), WITHDRAW),
        ("back at its size", growing(3), WITHDRAW),
        ("shrunk", Scene { in_use: 2, ..growing(2) }, WITHDRAW),
        ("shrunk, while its pods stop", Scene::resized(2), "wait"),
        ("shrunk, once they have", Scene { in_use: 2, ..Scene::resized(2) }, "update podSets"),
        ("evicted", growing(5).evicted(), WITHDRAW),
        ("ended", growing(5).job(ended).pods(LivePods::None), WITHDRAW),
        (
            "on hold",
            growing(5).workload(|it| it.metadata.annotations.extend([("berth.dev/hold".into(), String::new())])),
            WITHDRAW,
        ),
    ]);
    let retried = Scene::resized(5).with_replacement(5, Scene::admitted().evicted()).plan();
    assert!(retried.starts_with("larger: QuotaReserved=False"), "{retried}");
}

#[test]
fn a_job_that_waits_to_grow_is_ready_once_the_pods_that_it_has_places_for_are() {
    let pod = |ready: &str| {
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let pod = json!({"metadata": {"labels": {"kueue.x-k8s.io/podset": "main"}}, "status": status});
        Arc::new(serde_json::from_value(pod).unwrap())
    };
    for (count, third, want) in [(5, "True", true), (5, "False", false), (3, "True", false)] {
        let scene = Scene::resized(count);
        let growth = Growth {
            job: &scene.job,
            base: scene.workload.as_ref().unwrap(),
            replacements: &[],
            is_copy: false,
            now: NOW,
        };
        assert_eq!(growth.is_ready_as_admitted(&["True", "True", third, "False"].map(pod)), want, "{count} {third}");
    }
}
