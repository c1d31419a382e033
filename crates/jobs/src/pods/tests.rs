use std::sync::Arc;

use berth_api::{
    GoDuration, Meta, RawJson,
    kueue::{
        Admission, ClusterQueueSpec, Domain, Eviction, PodSet, PodSetAssignment, PodSetUpdate, TopologyAssignment,
        Workload, WorkloadSpec,
        names::{RESOURCE_IN_USE, condition, label, reason, topology},
    },
    pod::names,
};
use berth_quota::NodeInfo;
use berth_workload::{PodSetInfo, Request, Step as WorkloadStep};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{from_value, json};

use super::{
    group::{Form, Group, Member},
    plan::{Observed, Step, plan},
};
use crate::gate::Recharge;

const NOW: Timestamp = Timestamp::constant(1000, 0);

/// Pods are written `name:trait+trait`, oldest first, and a name's first letter is the pod's role. A pod has the
/// finalizer, a node and a place among the Workload's owners unless a trait says otherwise.
#[derive(Clone)]
struct Scene {
    form: Form,
    size: usize,
    pods: &'static str,
    workload: Option<Workload>,
    is_queued: bool,
    /// Whether it is a replica of a LeaderWorkerSet, with one pod of the role `l` and the rest of `w`.
    is_replica: bool,
}

/// A lone pod, or a group of two of role `w`, with a waiting Workload.
fn waiting(form: Form, pods: &'static str) -> Scene {
    let mut scene = Scene {
        form,
        size: if form == Form::Lone { 1 } else { 2 },
        pods: "w1:gated w2:gated",
        workload: None,
        is_queued: true,
        is_replica: false,
    };
    scene.workload = Some(Workload {
        metadata: Meta { finalizers: vec![RESOURCE_IN_USE.into()], ..Meta::default() },
        spec: WorkloadSpec { pod_sets: scene.group(None).pod_sets(&[]).unwrap(), ..WorkloadSpec::default() },
        ..Workload::default()
    });
    Scene { pods, ..scene }
}

fn alone(form: Form, pods: &'static str) -> Scene {
    Scene { workload: None, ..waiting(form, pods) }
}

fn admitted(form: Form, pods: &'static str) -> Scene {
    waiting(form, pods).with(|workload| workload.reserve(Admission::default(), &ClusterQueueSpec::default(), NOW))
}

fn evicted(form: Form, pods: &'static str) -> Scene {
    admitted(form, pods).with(|workload| workload.evict(&Eviction::new(reason::PREEMPTED, ""), NOW))
}

fn finished(form: Form, pods: &'static str) -> Scene {
    admitted(form, pods).with(|workload| workload.finish("Succeeded", "", NOW))
}

fn deleted(form: Form, pods: &'static str) -> Scene {
    admitted(form, pods).with(|workload| workload.metadata.deletion_timestamp = from_value(json!(NOW)).ok())
}

fn owner(uid: &str) -> OwnerReference {
    OwnerReference { kind: "Pod".into(), uid: uid.into(), ..OwnerReference::default() }
}

impl Scene {
    fn with(mut self, change: impl FnOnce(&mut Workload)) -> Self {
        change(self.workload.as_mut().unwrap());
        self
    }

    fn lacking(self, why: &str) -> Self {
        self.with(|workload| workload.set_condition(condition::WAITING_FOR_REPLACEMENT_PODS, true, why, "", NOW))
    }

    fn unheld(self) -> Self {
        self.with(|workload| workload.metadata.finalizers.clear())
    }

    /// Pins the role `w` to two nodes.
    fn on(self, hosts: [&str; 2]) -> Self {
        let domains = hosts.map(|host| Domain { values: vec![host.into()], count: 1 }).into();
        let topology_assignment = Some(TopologyAssignment { levels: vec![label::HOSTNAME.into()], domains }.encode());
        let assignment = PodSetAssignment { name: "w".into(), topology_assignment, ..PodSetAssignment::default() };
        self.with(|workload| workload.status.admission.as_mut().unwrap().pod_set_assignments.push(assignment))
    }

    fn sized(self, size: usize) -> Self {
        Self { size, ..self }
    }

    fn member(&self, age: usize, text: &str) -> Member {
        let (name, traits) = text.split_once(':').unwrap();
        let has = |wanted| traits.split('+').any(|each| each == wanted);
        let second = |second: usize| Timestamp::from_second(second.try_into().unwrap()).unwrap();
        let phases = [("succeeded", "Succeeded"), ("failed", "Failed")];
        let gate =
            [("gated", names::ADMISSION_GATE), ("kueue", names::TOPOLOGY_GATE)].into_iter().find(|(it, _)| has(*it));
        let host = traits.split('+').find_map(|each| each.strip_prefix('@')).map(|host| json!({label::HOSTNAME: host}));
        let claim = |name: &str| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        let mut pod = json!({
            "metadata": {
                "labels": {label::POD_SET: &name[..1], label::MOVABLE: has("movable").to_string()},
                "ownerReferences": if has("owned") { vec![Meta::default().as_controller(&berth_api::kinds::JOB)] } else { vec![] },
                "name": name, "uid": name, "creationTimestamp": second(age),
                "deletionTimestamp": has("deleting").then_some(NOW).or(has("lost").then(|| second(0))),
                "finalizers": if has("free") { vec![] } else { vec![names::FINALIZER] },
                "annotations": {
                    names::GROUP_NAME: if self.form == Form::Lone { "" } else { "g" },
                    names::GROUP_TOTAL_COUNT: if has("odd") { 9 } else { self.size }.to_string(),
                    names::GROUP_SERVING: (self.form == Form::Serving).to_string(),
                    names::GROUP_FAST_ADMISSION: has("fast").to_string(),
                    names::RETRIABLE_IN_GROUP: (!has("final")).to_string(),
                    names::ROLE_HASH: &name[..1],
                },
            },
            "spec": {
                "schedulingGates": gate.map(|(_, gate)| [json!({"name": gate})]),
                "nodeName": (gate.is_none() && !has("unbound")).then_some("node"),
                "nodeSelector": has("pinned").then(|| json!({"zone": "b"})).or(host),
                "volumes": has("claims").then(|| [claim("shared"), claim(&format!("data-{name}"))]),
            },
            "status": {
                "phase": phases.into_iter().find(|(word, _)| has(word)).map_or("Running", |(_, phase)| phase),
                "conditions": [{"type": "Ready", "status": if has("ready") { "True" } else { "False" }}],
            },
        });
        if has("racked") {
            pod["metadata"]["annotations"][topology::REQUIRED] = "rack".into();
        }
        Member {
            is_oversized: has("large"),
            recharge: has("large").then(|| Recharge { pod_set: "w".into(), excess: [].into(), message: String::new() }),
            ..Member::new(Arc::new(berth_api::decode(&pod.to_string()).unwrap()), NOW)
        }
    }

    fn group(&self, workload: Option<&Workload>) -> Group {
        let members = self.pods.split_whitespace().enumerate().map(|(age, text)| self.member(age, text)).collect();
        let stated = [("l", 1), ("w", 2)].map(|(name, count)| PodSet::new(name.into(), RawJson::default(), count));
        let stated = if self.is_replica { stated.into() } else { Vec::new() };
        Group { stated, ..Group::new(members, workload, (self.form == Form::StatefulSet).then_some(self.size)) }
    }

    /// The step, in a few words.
    fn plan(&self) -> String {
        let mut workload = self.workload.clone();
        let owners = self.pods.split_whitespace().filter(|pod| !pod.contains("new"));
        if let Some(workload) = &mut workload {
            workload.metadata.owner_references = owners.map(|pod| owner(&pod[..2])).collect();
        }
        let group = self.group(workload.as_ref());
        let pod_sets = group.pod_sets(workload.as_ref().map_or(&[], |workload| &workload.spec.pod_sets));
        let owner_references = group.members.iter().map(|member| owner(&member.meta().uid)).collect();
        let request = Request {
            metadata: Meta { owner_references, ..Meta::default() },
            spec: WorkloadSpec { pod_sets: pod_sets.clone().unwrap_or_default(), ..WorkloadSpec::default() },
            obstacle: None,
            prebuilt: false,
        };
        let update = PodSetUpdate {
            name: "w".into(),
            node_selector: [("zone".into(), "a".into())].into(),
            ..PodSetUpdate::default()
        };
        let seen = Observed {
            group: &group,
            request: &request,
            group_error: pod_sets.err(),
            workload: workload.as_ref(),
            infos: Ok(vec![PodSetInfo { update, count: 2, ..PodSetInfo::default() }]),
            is_queued: self.is_queued,
            keep_deactivated: Some(GoDuration::from_secs(0)),
            hosts: &|host| Some(NodeInfo { is_schedulable: host != "off", ..NodeInfo::default() }),
        };
        let list = |verb: &str, pods: Vec<&Member>| {
            pods.iter().fold(verb.to_owned(), |text, pod| text + " " + &pod.meta().name)
        };
        let sizes = |sets: &[PodSet]| {
            sets.iter().map(|set| format!("{}={}", set.name, set.count)).collect::<Vec<_>>().join(" ")
        };
        match plan(&seen, NOW) {
            Step::Start(pods) => list("start", pods.into_iter().map(|(member, _)| member).collect()),
            Step::Stop { pods, reason, .. } => list(&reason, pods),
            Step::DeleteExcess(pods) => list("excess", pods),
            Step::Replace(pods) => pods.iter().fold("replace".to_owned(), |text, pod| text + " " + &pod.metadata.name),
            Step::DropFinalizers(pods) => list("free", pods),
            Step::Unmanage(pods) => list("unmanage", pods),
            Step::Refuse(pods) => list("refuse", pods),
            Step::Own(owners) => format!("{} owners", owners.len()),
            Step::AwaitReplacements(wanted) => {
                self.describe(WorkloadStep::SetStatus(wanted, berth_runtime::Priority::Urgent))
            }
            Step::Recharge(_) => "recharge".into(),
            Step::Workload(WorkloadStep::Create(_)) => format!("create {}", sizes(&request.spec.pod_sets)),
            Step::Workload(WorkloadStep::Update(_, patch)) => {
                format!("update {}", sizes(&from_value::<Vec<_>>(patch["spec"]["podSets"].clone()).unwrap()))
            }
            Step::Workload(step) => self.describe(step),
        }
    }

    fn describe(&self, step: WorkloadStep) -> String {
        crate::plan::tests::describe(step, self.workload.as_ref())
    }
}

#[track_caller]
fn check<const N: usize>(cases: [(Scene, &str); N]) {
    for (i, (scene, want)) in cases.into_iter().enumerate() {
        assert_eq!(scene.plan(), want, "case {i}: {:?} {}", scene.form, scene.pods);
    }
}

const RELEASED: &str = "QuotaReserved=False/Pending Admitted=False/NoReservation Requeued=True/Preempted";

#[test]
fn a_replica_asks_for_all_its_pods_as_soon_as_its_leader_exists() {
    let replica = |scene: Scene| {
        let mut scene = Scene { is_replica: true, size: 3, ..scene };
        let stated = scene.group(None).stated;
        scene.workload.iter_mut().for_each(|workload| workload.spec.pod_sets.clone_from(&stated));
        scene
    };
    let form = Form::StatefulSet;
    check([
        (replica(alone(form, "l1:gated+free")), "create l=1 w=2"),
        (replica(waiting(form, "l1:gated+free")), "wait"),
        (replica(waiting(form, "")), "WaitingForReplacementPods=True/PodsFailed"),
        (replica(evicted(form, "l1:free w1:free w2:gated+free")), "WorkloadEvictedDueToPreempted l1 w1"),
        (replica(admitted(form, "l1:deleting+free")).sized(0).lacking("PodsFailed"), "wait a while"),
        (replica(admitted(form, "")).sized(0), "discard"),
    ]);
}

#[test]
fn a_lone_pod_runs_once_and_its_workload_ends_with_it() {
    use Form::Lone;
    let expired = |workload: &mut Workload| {
        workload.spec.active = false;
        workload.evict(&Eviction { cause: "AdmissionCheck".into(), ..Eviction::new(reason::DEACTIVATED, "") }, NOW);
    };
    check([
        (alone(Lone, "w1:gated"), "create main=1"),
        (alone(Lone, "w1:gated+deleting"), "free w1"),
        (alone(Lone, "w1:"), "NoMatchingWorkload w1"),
        (Scene { is_queued: false, ..alone(Lone, "w1:gated") }, "unmanage w1"),
        (Scene { is_queued: false, ..alone(Lone, "w1:free") }, "wait"),
        (waiting(Lone, "w1:gated"), "wait"),
        (waiting(Lone, "w1:gated+pinned"), "update main=1"),
        (waiting(Lone, "w1:"), "NotAdmitted w1"),
        (waiting(Lone, "w1:gated+deleting"), "Finished=True/OwnerNotFound"),
        (waiting(Lone, "w1:gated").with(expired), "delete"),
        (admitted(Lone, "w1:gated"), "start w1"),
        (admitted(Lone, "w1:gated").with(|workload| workload.spec.queue_name = "old".into()), "discard"),
        (admitted(Lone, "w1:gated+pinned"), "Finished=True/FailedToStart"),
        (admitted(Lone, "w1:ready").with(|workload| workload.set_pods_ready(false, NOW)), "PodsReady=True/Started"),
        (admitted(Lone, "w1:ready"), "wait"),
        (admitted(Lone, "w1:large"), "NoMatchingWorkload w1"),
        (admitted(Lone, "w1:deleting"), "wait a while"),
        (admitted(Lone, "w1:deleting+unbound"), "Finished=True/OwnerNotFound"),
        (admitted(Lone, "w1:lost"), "Finished=True/OwnerNotFound"),
        (admitted(Lone, "w1:succeeded"), "Finished=True/Succeeded"),
    ]);
    check([
        (evicted(Lone, "w1:gated"), RELEASED),
        (evicted(Lone, "w1:"), "WorkloadEvictedDueToPreempted w1"),
        (evicted(Lone, "w1:deleting"), "wait a while"),
        (evicted(Lone, "w1:deleting+failed"), "Finished=True/Failed"),
        (finished(Lone, "w1:succeeded"), "free w1"),
        (finished(Lone, "w1:succeeded+free"), "drop finalizer"),
        (deleted(Lone, "w1:gated"), "WorkloadDeleted w1"),
        (deleted(Lone, "w1:deleting+free"), "wait a while"),
    ]);
}

#[test]
fn a_group_asks_once_it_is_whole_and_keeps_to_its_size() {
    use Form::Batch;
    check([
        (alone(Batch, "w1:gated"), "blocked: The group has 1 of its 2 pods"),
        (alone(Batch, "w1:succeeded+free w2:gated"), "blocked: The group has 1 of its 2 pods"),
        (
            alone(Batch, "w1:gated w2:gated+odd"),
            "blocked: Pods w1 and w2 differ in their queue or their group's total count",
        ),
        (alone(Batch, "w1:gated+fast"), "create w=2"),
        (alone(Batch, "w1:gated d1:gated w2:gated"), "create d=1 w=1"),
        (waiting(Batch, "w1:gated w2:gated w3:gated+new"), "3 owners"),
        (waiting(Batch, "w1:gated d1:gated").lacking("PodsFailed"), "update d=1 w=1"),
        (admitted(Batch, "w1:gated w2: w3:gated"), "excess w3"),
        (admitted(Batch, "w1: w2: w3:gated+deleting"), "free w3"),
        (admitted(Batch, "w1:gated w2:gated"), "start w1 w2"),
        (admitted(Batch, "w1:gated+fast"), "start w1"),
        (admitted(Batch, "w1: w2:gated+large"), "refuse w2"),
        (admitted(Batch, "w1: w2:gated+pinned"), "refuse w2"),
        (admitted(Batch, "w1: w2: d1:gated"), "refuse d1"),
        (admitted(Batch, "w1: w2: d1:"), "NoMatchingWorkload d1"),
    ]);
    check([
        (admitted(Batch, "w1:ready w2:"), "wait"),
        (admitted(Batch, "w1:ready w2:succeeded"), "reclaim 1"),
        (admitted(Batch, "w1:succeeded w2:succeeded"), "Finished=True/Succeeded"),
        (finished(Batch, "w1:succeeded+free w3:gated+new").unheld(), "refuse w3"),
        (finished(Batch, "w3:gated+new").unheld(), "discard"),
        (deleted(Batch, "w1:succeeded w2: w3:gated+new"), "WorkloadDeleted w1 w2"),
    ]);
}

#[test]
fn a_group_that_lacks_pods_waits_for_replacements_outside_its_queue() {
    use Form::Batch;
    check([
        (admitted(Batch, "w1:failed w2:"), "WaitingForReplacementPods=True/PodsFailed"),
        (admitted(Batch, "w1:failed w2:").lacking("PodsFailed"), "wait"),
        (admitted(Batch, "w1:failed w2: w3:gated"), "free w1"),
        (admitted(Batch, "w2: w3:gated").lacking("PodsFailed"), "WaitingForReplacementPods=False/PodsReady"),
        (admitted(Batch, "w1:deleting+free w2: w3:gated"), "wait a while"),
        (admitted(Batch, "w1:deleting+free+succeeded w2: w3:gated"), "start w3"),
        (admitted(Batch, "w1:failed+final w2:").lacking("PodsFailed"), "wait"),
        (admitted(Batch, "w1:failed+final w2:succeeded"), "Finished=True/Failed"),
        (admitted(Batch, "w1:failed+deleting w2:failed+deleting"), "Finished=True/OwnerNotFound"),
        (evicted(Batch, "w1: w2:gated"), "WorkloadEvictedDueToPreempted w1"),
        (evicted(Batch, "w1:deleting w2:gated"), "WaitingForReplacementPods=True/Preempted"),
        (evicted(Batch, "w1:deleting w2:gated").lacking("Preempted"), "wait a while"),
        (evicted(Batch, "w1:failed+deleting w2:lost").lacking("Preempted"), RELEASED),
    ]);
}

#[test]
fn serving_pods_make_way_for_their_namesakes_and_a_stateful_set_keeps_its_workload() {
    use Form::{Serving, StatefulSet};
    check([
        (evicted(Serving, "w1:failed+deleting w2:succeeded+deleting"), "free w1 w2"),
        (admitted(Serving, "w1:succeeded+free w2: w3:gated"), "start w3"),
        (deleted(Serving, "w1:gated w2:"), "WorkloadDeleted w2"),
        (deleted(Serving, "w1:gated"), "drop finalizer"),
        (alone(StatefulSet, ""), "wait"),
        (alone(StatefulSet, "w1:gated"), "create w=2"),
        (evicted(StatefulSet, "").lacking("Preempted"), RELEASED),
        (waiting(StatefulSet, "w1:gated").sized(3), "update w=3"),
        (admitted(StatefulSet, "w1:gated").sized(3), "discard"),
        (admitted(StatefulSet, "w1: w2: w3:gated").sized(3), "NoMatchingWorkload w1 w2"),
        (admitted(StatefulSet, "w1:gated w2:deleting+free").sized(3), "wait a while"),
        (
            admitted(StatefulSet, "w1:").with(|workload| workload.spec.queue_name = "old".into()),
            "NoMatchingWorkload w1",
        ),
        (admitted(StatefulSet, "w1: w2:gated+large"), "recharge"),
        (admitted(StatefulSet, "w1: w2:gated+pinned"), "NoMatchingWorkload w1"),
        (admitted(StatefulSet, "w1: w2: w3:").sized(3), "excess w3"),
        (admitted(StatefulSet, "w1: w2:deleting+free").sized(1), "wait a while"),
        (admitted(StatefulSet, "w1:").sized(1), "update w=1"),
        (admitted(StatefulSet, "").sized(0), "discard"),
        (finished(StatefulSet, "w1:gated+new").unheld(), "wait"),
    ]);
}

#[test]
fn the_pods_of_a_pinned_group_start_in_its_places_and_follow_them() {
    check([
        (admitted(Form::Batch, "w1:gated w2:kueue").on(["a", "b"]), "start w1 w2"),
        (admitted(Form::Batch, "w1:gated w2:gated").on(["off", "b"]), "start w1"),
        (admitted(Form::Batch, "w1:@b w2:gated").on(["off", "b"]), "wait a while"),
        (admitted(Form::StatefulSet, "w1:@a+owned w2:@old+owned").on(["a", "b"]), "replace w2"),
        // A bare pod that is misplaced holds up no other.
        (admitted(Form::Batch, "w1:@old w2:gated").on(["a", "b"]), "start w2"),
        (alone(Form::Batch, "w1:gated+racked w2:gated+racked"), "create w=2"),
    ]);
    let odd = alone(Form::Batch, "w1:gated+racked w2:gated").group(None).pod_sets(&[]).unwrap_err();
    assert_eq!(odd.to_string(), "Pods w1 and w2 have the same role, and ask for different topologies");
}

#[test]
fn a_claim_that_only_one_pod_mounts_does_not_stand_for_the_others() {
    for (form, pods) in [(Form::StatefulSet, "w1:gated+claims"), (Form::Batch, "w1:gated+claims w2:gated+claims")] {
        let pod_sets = alone(form, pods).group(None).pod_sets(&[]).unwrap();
        let want = json!([
            {"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}},
            {"name": "data-w1", "ephemeral": {}},
        ]);
        assert_eq!(pod_sets[0].template.to_value()["spec"]["volumes"], want, "{form:?}");
    }
}

#[test]
fn only_pods_that_would_be_made_again_are_movable() {
    let cases = [
        (Form::Lone, "w1:movable", false),
        (Form::Lone, "w1:movable+owned", true),
        (Form::Lone, "w1:owned", false),
        (Form::Serving, "w1:movable+owned w2:movable+owned", true),
        (Form::Batch, "w1:movable+owned w2:movable", false),
        (Form::Batch, "w1:movable+owned w2:owned", false),
    ];
    for (form, pods, want) in cases {
        let group = alone(form, pods).group(None);
        assert_eq!(group.is_movable(group.members[0].meta()), want, "{form:?} {pods}");
    }
}
