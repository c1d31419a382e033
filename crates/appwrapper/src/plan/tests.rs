use berth_api::{
    Meta, RawJson,
    appwrapper::{
        AppWrapper, Layout, Phase,
        names::{ANNOTATION_PREFIX, FINALIZER, FIRST_UID, condition::*},
    },
};
use berth_runtime::ApiError;
use berth_workload::LivePods;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    PodState::{Failed, Ready, Succeeded, Unready, Unscheduled},
    *,
};
use crate::{config::FaultTolerance, tolerance::Tolerance};

fn refused(code: u16) -> CreateError {
    ApiError::Refused { request: "POST".into(), code, message: "no".into() }.into()
}

/// One wrapper, a clock, and a cluster that does at once what it is asked.
#[derive(Clone)]
struct Scene {
    seen: Observed,
    now: i64,
    /// Finalizers hold whatever is deleted.
    is_stuck: bool,
    refusal: Option<CreateError>,
    /// The phases entered and the forced deletes since the last look.
    log: Vec<String>,
    wake: Option<i64>,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn sized(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}})
}

fn component(kind: &str, mut spec: Value) -> Value {
    let (api_version, kind) = kind.rsplit_once('/').unwrap();
    spec["template"] = sized("1");
    let template = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec});
    let declared =
        if kind == "Custom" { json!([{"path": "template.spec.template", "replicas": 2}]) } else { json!([]) };
    json!({"template": template, "podSets": declared, "podSetInfos": [{}]})
}

fn job() -> Value {
    component("batch/v1/Job", json!({"parallelism": 2, "completions": 4}))
}

fn custom() -> Value {
    component("example.com/v1/Custom", json!({}))
}

impl Scene {
    fn new(components: &[Value], annotations: &[(&str, &str)]) -> Self {
        let text = json!({"spec": {"components": components}}).to_string();
        let mut wrapper: AppWrapper = serde_json::from_str(&text).unwrap();
        let annotation = |(name, text): &(&str, &str)| (format!("{ANNOTATION_PREFIX}{name}"), (*text).to_owned());
        wrapper.metadata.annotations = annotations.iter().map(annotation).collect();
        let Layout { parts, errors } = Layout::of(&wrapper);
        let member = |part| Member { part, name: "x".into(), found: Found::Absent, pods: Vec::new(), creation: None };
        let tolerance = Tolerance::of(&wrapper.metadata, &FaultTolerance::default()).0;
        let seen = Observed { wrapper, tolerance, errors, members: parts.into_iter().map(member).collect() };
        Self { seen, now: 0, is_stuck: false, refusal: None, log: Vec::new(), wake: None }
    }

    /// Has been running with two ready pods for an hour.
    fn running(component: Value, annotations: &[(&str, &str)]) -> Self {
        let mut scene = Self::new(&[component], annotations);
        assert_eq!(scene.settle(), "Suspended Resuming Running");
        assert_eq!(scene.pods(&[Ready, Ready]).settle(), "");
        assert_eq!((scene.condition(PODS_READY).as_str(), scene.wake), ("True SufficientPodsReady", None));
        scene.now = 3600;
        scene
    }

    fn pods(&mut self, states: &[PodState]) -> &mut Self {
        let pod = |(i, &state): (usize, &PodState)| Pod {
            metadata: serde_json::from_value(json!({"name": format!("p{i}"), "creationTimestamp": at(self.now)}))
                .unwrap(),
            life: if [Succeeded, Failed].contains(&state) { LivePods::None } else { LivePods::Some },
            exit_codes: if state == Failed { vec![7] } else { Vec::new() },
            sickness: None,
            spec: RawJson::default(),
            state,
        };
        self.seen.members[0].pods = states.iter().enumerate().map(pod).collect();
        self
    }

    fn sicken(&mut self) -> &mut Self {
        self.seen.members[0].pods[0].sickness = Some("a bad GPU".into());
        self
    }

    fn edit(&mut self, pointer: &str, value: Value) -> &mut Self {
        let Found::Own { object, metadata } = &mut self.seen.members[0].found else { panic!("it does not exist") };
        metadata.generation = Some(metadata.generation.unwrap_or(1) + i64::from(pointer.starts_with("/spec")));
        *object.pointer_mut(pointer).unwrap() = value;
        self
    }

    fn reports(&mut self, r#type: &str) -> &mut Self {
        self.edit("/status", json!({"conditions": [{"type": r#type, "status": "True"}]}))
    }

    fn condition(&self, r#type: &str) -> String {
        let condition = self.seen.wrapper.status.conditions.get(r#type);
        condition.map(|condition| format!("{:?} {}", condition.status, condition.reason)).unwrap_or_default()
    }

    fn retries(&self) -> i32 {
        self.seen.wrapper.status.resetting_count
    }

    /// Plans until nothing more is written.
    fn settle(&mut self) -> String {
        for _ in 0..30 {
            let mut next = plan(&self.seen, at(self.now));
            if let Some(Action::Create(indexes)) = &next.action {
                self.create(indexes);
                next = plan(&self.seen, at(self.now));
                self.seen.members.iter_mut().for_each(|member| member.creation = None);
            }
            self.wake = next.wake.map(Timestamp::as_second);
            if next.action.is_none() && next.status == self.seen.wrapper.status {
                return std::mem::take(&mut self.log).join(" ");
            }
            if let Some(action) = next.action {
                self.act(action);
            }
            if next.status.phase != self.seen.wrapper.status.phase {
                self.log.push(format!("{:?}", next.status.phase));
            }
            self.seen.wrapper.status = next.status;
        }
        panic!("it does not settle: {:?}", self.log);
    }

    /// Checks that nothing happens before the wake-up that the plan asked for, which is this far off, and goes there.
    #[track_caller]
    fn after(&mut self, seconds: i64) -> String {
        assert_eq!((self.settle().as_str(), self.wake), ("", Some(self.now + seconds)));
        self.now += seconds - 1;
        assert_eq!(self.settle(), "");
        self.now += 1;
        self.settle()
    }

    fn create(&mut self, indexes: &[usize]) {
        for &i in indexes {
            let member = &mut self.seen.members[i];
            member.creation = Some(self.refusal.clone().map_or(Ok(()), Err));
            if self.refusal.is_none() {
                let object = json!({"spec": member.part.object["spec"], "status": {}});
                member.found = Found::Own { metadata: Box::default(), object };
            }
        }
    }

    fn act(&mut self, action: Action) {
        let deleting: Meta = serde_json::from_value(json!({"deletionTimestamp": at(self.now)})).unwrap();
        match action {
            Action::AddFinalizer => {
                self.seen.wrapper.metadata.finalizers.push(FINALIZER.into());
                self.seen.wrapper.metadata.annotations.insert(FIRST_UID.into(), String::new());
            }
            Action::DropFinalizer => self.seen.wrapper.metadata.finalizers.retain(|name| name != FINALIZER),
            Action::Create(_) => panic!("it creates twice"),
            Action::Delete { components, pods, by_force } => {
                if !self.is_stuck {
                    self.seen.members[0].pods.retain(|pod| !pods.contains(&pod.metadata.name));
                }
                self.log.extend(by_force.then(|| "forced".to_owned()));
                for i in components {
                    let member = &mut self.seen.members[i];
                    member.found = Found::Own { metadata: Box::new(deleting.clone()), object: Value::Null };
                    for pod in &mut member.pods {
                        (pod.metadata, pod.life) = (deleting.clone(), LivePods::Until(at(self.now + 30)));
                    }
                    if !self.is_stuck {
                        (member.found, member.pods) = (Found::Absent, Vec::new());
                    }
                }
            }
        }
    }

    fn delete_wrapper(&mut self) -> &mut Self {
        let deleting: Meta = serde_json::from_value(json!({"deletionTimestamp": at(self.now)})).unwrap();
        self.seen.wrapper.metadata.deletion_timestamp = deleting.deletion_timestamp;
        self
    }
}

#[test]
fn the_time_to_make_pods_counts_from_the_components_creation_however_long_the_manager_was_away() {
    let mut scene = Scene::new(&[job()], &[("retryLimit", "0")]);
    scene.refusal = Some(CreateError::StillDeleting);
    assert_eq!(scene.settle(), "Suspended Resuming");
    (scene.now, scene.refusal) = (300, None);
    assert_eq!((scene.settle().as_str(), scene.wake), ("Running", Some(360)));
}

#[test]
fn an_index_that_its_job_has_given_up_is_no_missing_pod() {
    let mut scene = Scene::running(job(), &[]);
    scene.edit("/status", json!({"failedIndexes": "1"})).pods(&[Ready, Failed]).settle();
    assert_eq!((scene.condition(PODS_READY).as_str(), scene.wake), ("True SufficientPodsReady", None));
}

#[test]
fn a_suspended_wrapper_has_no_conditions_and_no_finalizer_until_it_has_run() {
    let mut scene = Scene::new(&[job()], &[]);
    scene.seen.wrapper.spec.suspend = true;
    assert_eq!(scene.settle(), "Suspended");
    assert!(scene.seen.wrapper.status.conditions.is_empty() && scene.seen.wrapper.metadata.finalizers.is_empty());
    assert_eq!(scene.seen.wrapper.status.component_status[0].pod_sets[0].replicas, Some(2));

    let mut scene = Scene::running(job(), &[]);
    (scene.seen.wrapper.spec.suspend, scene.is_stuck) = (true, true);
    assert_eq!((scene.settle().as_str(), scene.condition(QUOTA_RESERVED).as_str()), ("Suspending", "True Resuming"));
    (scene.seen.members[0].found, scene.seen.members[0].pods) = (Found::Absent, Vec::new());
    assert_eq!(scene.settle(), "Suspended");
    for r#type in [QUOTA_RESERVED, RESOURCES_DEPLOYED, PODS_READY] {
        assert_eq!(scene.condition(r#type), "False Suspended");
    }
}

#[test]
fn success_is_the_components_own_word_and_its_time_to_live_starts_then() {
    let mut scene = Scene::running(job(), &[("successTTLDuration", "10m")]);
    assert_eq!(scene.pods(&[Succeeded, Succeeded]).settle(), "", "between two waves");
    assert_eq!(scene.pods(&[Succeeded, Ready]).reports("Complete").settle(), "", "a pod still runs");
    assert_eq!(scene.pods(&[Succeeded, Failed, Succeeded]).settle(), "Succeeded");
    assert_eq!(scene.condition(QUOTA_RESERVED), "False Succeeded");
    assert_eq!(scene.condition(RESOURCES_DEPLOYED), "True Succeeded");
    scene.after(600);
    assert_eq!(scene.condition(RESOURCES_DEPLOYED), "False Succeeded");
    assert_eq!(scene.seen.members[0].found, Found::Absent);

    assert_eq!(Scene::running(custom(), &[]).pods(&[Succeeded, Succeeded]).settle(), "Succeeded");
    let idle = component("apps/v1/Deployment", json!({"replicas": 0}));
    assert_eq!(Scene::new(&[idle], &[]).settle(), "Suspended Resuming Running");
}

#[test]
fn a_job_that_would_delete_itself_goes_only_once_its_success_is_recorded() {
    let mut scene = Scene::new(&[component("batch/v1/Job", json!({"ttlSecondsAfterFinished": 5})), custom()], &[]);
    scene.settle();
    scene.reports("Complete").after(5);
    assert_eq!((&scene.seen.members[0].found, scene.seen.wrapper.status.phase), (&Found::Absent, Phase::Running));
}

#[test]
fn a_failure_is_retried_after_the_pause_until_the_limit() {
    let mut scene = Scene::running(job(), &[("retryLimit", "2")]);
    for retry in 1..=2 {
        assert_eq!((scene.reports("Failed").settle().as_str(), scene.retries()), ("Resetting", retry));
        assert_eq!(scene.condition(UNHEALTHY), "True FailedComponent");
        assert_eq!(scene.condition(QUOTA_RESERVED), "True Resuming");
        assert_eq!(scene.after(90), "Resuming Running");
    }
    assert_eq!((scene.reports("Failed").settle().as_str(), scene.retries()), ("Failed", 2));
    assert_eq!(scene.condition(QUOTA_RESERVED), "False Failed");
}

#[test]
fn each_fault_has_its_own_grace() {
    type Case = (&'static str, fn() -> Value, &'static [PodState], i64, &'static str);
    let cases: [Case; 6] = [
        ("a failed pod", custom, &[Ready, Failed], 60, "FoundFailedPods"),
        ("a missing pod", custom, &[Ready], 60, "InsufficientPodsReady"),
        ("a pending pod", custom, &[Ready, Unscheduled], 300, "InsufficientPodsReady"),
        ("a replacement that crashes", custom, &[Ready, Failed, Unready], 300, "InsufficientPodsReady"),
        ("a Job that backs off", job, &[Ready, Failed], 420, "InsufficientPodsReady"),
        ("more pods than declared", custom, &[Ready, Ready, Ready], 60, "TooManyPods"),
    ];
    for (case, component, pods, grace, reason) in cases {
        let mut scene = Scene::running(component(), &[]);
        assert_eq!(scene.pods(pods).after(grace), "Resetting", "{case}");
        assert_eq!((scene.condition(UNHEALTHY), scene.retries()), (format!("True {reason}"), 1), "{case}");
    }
    assert_eq!(Scene::running(job(), &[]).edit("/spec/parallelism", 3.into()).after(60), "Resetting");
}

#[test]
fn a_component_that_has_recovered_or_shrunk_is_healthy() {
    for component in [job(), custom()] {
        let mut scene = Scene::running(component, &[]);
        scene.pods(&[Ready, Failed]).settle();
        assert_eq!((scene.pods(&[Ready, Failed, Ready]).settle().as_str(), scene.wake), ("", None));
    }
    let mut scene = Scene::running(job(), &[]);
    assert_eq!((scene.edit("/spec/parallelism", 1.into()).pods(&[Ready]).settle().as_str(), scene.wake), ("", None));
}

#[test]
fn a_terminal_exit_code_and_a_deleted_component_are_not_retried() {
    let mut scene = Scene::running(job(), &[("terminalExitCodes", "7")]);
    assert_eq!(scene.pods(&[Ready, Failed, Ready]).after(60), "Failed");
    let mut scene = Scene::running(job(), &[]);
    scene.seen.members[0].found = Found::Absent;
    assert!(plan(&scene.seen, at(0)).is_final);
    assert_eq!((scene.settle().as_str(), scene.condition(UNHEALTHY).as_str()), ("Failed", "True MissingComponent"));
}

#[test]
fn a_move_spends_no_retry_and_waits_for_a_healthy_node() {
    let strict = [("retryLimit", "0"), ("terminalExitCodes", "7")];
    for (pods, job_failed) in [([Ready, Ready], false), ([Failed, Ready], false), ([Failed, Failed], true)] {
        let mut scene = Scene::running(job(), &strict);
        scene.pods(&pods).sicken().reports(if job_failed { "Failed" } else { "Other" });
        assert_eq!((scene.settle().as_str(), scene.retries()), ("Resetting", 0), "{pods:?}");
        assert_eq!(scene.condition(UNHEALTHY), "True AutopilotNoExecute");
        assert_eq!(scene.after(90), "Resuming Running");
        scene.pods(&[Ready, Unscheduled]).now += 86_400;
        assert_eq!((scene.settle().as_str(), scene.wake), ("", None));
        assert_eq!(scene.pods(&[Ready, Unready]).after(300), "Failed", "once placed, it must start as any other");
    }
    assert_eq!(Scene::running(job(), &[]).pods(&[Failed, Ready, Ready]).sicken().settle(), "", "it left by itself");
}

#[test]
fn a_pod_whose_place_has_moved_resets_its_wrapper_and_spends_no_retry() {
    let mut scene = Scene::running(job(), &[("retryLimit", "0")]);
    let marks = &mut scene.pods(&[Unscheduled, Ready]).seen.members[0].pods[0].metadata.annotations;
    marks.insert(berth_api::pod::names::MISPLACED.into(), "true".into());
    assert_eq!((scene.settle().as_str(), scene.retries()), ("Resetting", 0));
    assert_eq!(scene.condition(UNHEALTHY), "True NodeFailures");
}

#[test]
fn a_pod_that_is_being_drained_off_a_sick_node_moves_its_wrapper() {
    for (state, is_the_component) in [(Ready, false), (Ready, true), (Failed, false), (Failed, true)] {
        let mut scene = Scene::running(job(), &[("retryLimit", "0")]);
        let member = &mut scene.pods(&[state, Ready]).sicken().reports("Failed").seen.members[0];
        member.pods[0].metadata.deletion_timestamp = serde_json::from_value(json!(at(3600))).unwrap();
        if is_the_component {
            member.found = Found::Absent;
        }
        assert_eq!((scene.settle().as_str(), scene.retries()), ("Resetting", 0), "{state:?} {is_the_component}");
        assert_eq!(scene.condition(UNHEALTHY), "True AutopilotNoExecute");
    }
    let mut scene = Scene::running(job(), &[]);
    let times = json!({"creationTimestamp": at(-9), "deletionTimestamp": at(-5)});
    scene.pods(&[Ready; 3]).sicken().seen.members[0].pods[0].metadata = serde_json::from_value(times).unwrap();
    assert_eq!(scene.settle(), "", "an earlier attempt left it");
}

#[test]
fn pods_that_outlive_their_finished_component_are_stopped_and_the_wrapper_succeeds() {
    for is_gone in [false, true] {
        let mut scene = Scene::running(job(), &[]);
        scene.pods(&[Succeeded, Ready]).reports("Complete").settle();
        if is_gone {
            scene.seen.members[0].found = Found::Absent;
        }
        assert_eq!(scene.after(60), "Succeeded");
        assert_eq!((&scene.seen.members[0].found, scene.seen.live_pods()), (&Found::Absent, LivePods::None));
    }
}

#[test]
fn an_overrun_gets_neither_a_longer_grace_nor_the_failure_hold() {
    type Case = (fn(&mut Scene) -> &mut Scene, &'static str);
    let cases: [Case; 4] = [
        (|scene| scene.pods(&[Ready; 3]), "TooManyPods"),
        (|scene| scene.pods(&[Ready, Ready, Ready, Failed]), "TooManyPods"),
        (|scene| scene.edit("/spec/template", sized("100")), "PodsTooLarge"),
        (
            |scene| {
                let pod = &mut scene.seen.members[0].pods[0];
                (pod.spec, pod.metadata.generation) = ((&sized("2")["spec"]).into(), Some(2));
                scene
            },
            "PodsTooLarge",
        ),
    ];
    let hold = ("deletionOnFailureGracePeriodDuration", "24h");
    for (grow, reason) in cases {
        for (asked, grace) in [("24h", 60), ("5s", 5)] {
            let settings =
                [("failureGracePeriodDuration", asked), ("retryLimit", "0"), ("terminalExitCodes", "7"), hold];
            let mut scene = Scene::running(custom(), &settings);
            assert_eq!(grow(&mut scene).after(grace), "Failed", "{reason}");
            assert_eq!(scene.condition(UNHEALTHY), format!("True {reason}"));
            assert_eq!(scene.condition(QUOTA_RESERVED), "False Failed", "{reason}");
        }
    }
    let mut scene = Scene::running(job(), &[("retryLimit", "0"), hold]);
    assert_eq!(scene.reports("Failed").settle(), "Failed");
    scene.edit("/spec/parallelism", 3.into()).settle();
    assert_eq!(scene.condition(QUOTA_RESERVED), "False Failed", "growth ends a hold that has begun");
}

#[test]
fn the_failure_hold_runs_once_from_the_failure() {
    let mut scene = Scene::running(job(), &[("retryLimit", "1"), ("deletionOnFailureGracePeriodDuration", "1h")]);
    scene.reports("Failed").settle();
    scene.after(90);
    assert_eq!(scene.reports("Failed").settle(), "Failed");
    assert_eq!(scene.condition(DELETING_RESOURCES), "False DeletionPaused");
    let mut evicted = scene.clone();
    evicted.seen.wrapper.spec.suspend = true;
    evicted.settle();
    scene.after(3600);
    assert_eq!([scene, evicted].map(|scene| scene.condition(QUOTA_RESERVED)), ["False Failed"; 2]);
}

#[test]
fn a_create_is_tried_again_during_the_admission_grace_unless_it_is_hopeless() {
    let mut scene = Scene::new(&[job()], &[]);
    scene.refusal = Some(refused(403));
    assert_eq!((scene.settle().as_str(), scene.wake), ("Suspended Resuming", Some(1)));
    scene.now = 60;
    assert_eq!((scene.settle().as_str(), scene.retries()), ("Resetting", 1));
    scene.refusal = Some(refused(422));
    assert_eq!(scene.after(90), "Resuming Failed");
    assert_eq!(scene.condition(UNHEALTHY), "True CreateFailed");

    let mut scene = Scene::new(&[component("batch/v1/Job", json!({"parallelism": -1}))], &[]);
    assert_eq!((scene.settle().as_str(), scene.condition(QUOTA_RESERVED).as_str()), ("Failed", "False Failed"));
}

#[test]
fn a_teardown_that_hangs_is_forced_and_ends_when_the_pods_have_stopped() {
    let mut scene = Scene::running(job(), &[]);
    scene.is_stuck = true;
    assert_eq!(scene.delete_wrapper().settle(), "Terminating");
    assert_eq!(scene.after(600), "forced");
    // A status with only the message of `DeletingResources` to show for it is forced once more.
    scene.seen.wrapper.status.conditions.remove(DELETION_FORCED);
    assert_eq!(
        (scene.settle().as_str(), scene.condition(DELETION_FORCED).as_str()),
        ("forced", "True GracePeriodOver")
    );
    assert_eq!((scene.wake, scene.condition(QUOTA_RESERVED).as_str()), (Some(scene.now + 30), "True Resuming"));
    scene.seen.members[0].pods.iter_mut().for_each(|pod| pod.life = LivePods::Lost);
    scene.settle();
    assert_eq!(scene.condition(QUOTA_RESERVED), "False Terminating");
    assert!(scene.seen.wrapper.metadata.finalizers.is_empty());
}

#[test]
fn components_stay_if_the_deletion_orphans_them() {
    let mut scene = Scene::running(job(), &[]);
    scene.delete_wrapper().seen.wrapper.metadata.finalizers.push("orphan".into());
    scene.settle();
    assert!(scene.seen.members[0].is_present() && !scene.seen.wrapper.metadata.has_finalizer(FINALIZER));
}
