use std::sync::Arc;

use berth_api::{
    kueue::{
        Admission, ClusterQueueSpec, Domain, Eviction, PodSet, PodSetUpdate, ReclaimablePods, TopologyAssignment,
        Workload, WorkloadSpec,
        names::{label, reason},
    },
    pod::{Pod, names},
};
use berth_quota::{NodeInfo, ResourcePolicy};
use berth_workload::PodSetInfo;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, from_value, json};

use super::{
    JobState, Places,
    plan::{Observed, STOP_GRACE, Step, plan},
    webhook::attach,
};

const NOW: Timestamp = Timestamp::constant(1000, 0);
const ENDED: JobState = JobState::Ended { keep: SignedDuration::ZERO };

/// An admitted Workload with one place of 2 CPUs in pod set `h`, and two of 1 CPU in `w`, in a queue that has quota
/// for CPU alone. Pods are written `name:trait+trait`, oldest first, and a name's first letter is the pod's set.
struct Scene {
    workload: Workload,
    job: JobState,
    pods: &'static str,
    stopping_since: Option<Timestamp>,
}

fn container(name: &str, resource: &str, amount: u32) -> Value {
    json!({"name": name, "resources": {"requests": {resource: amount}}})
}

fn admitted(pods: &'static str) -> Scene {
    let sets = [("h", 1, 2), ("w", 2, 1)];
    let pod_sets = sets.map(|(name, count, cpu)| {
        PodSet::new(name.into(), (&json!({"spec": {"containers": [container("main", "cpu", cpu)]}})).into(), count)
    });
    let assignments = sets.map(|(name, count, _)| json!({"name": name, "count": count, "resourceUsage": {"cpu": "2"}}));
    let admission: Admission = from_value(json!({"podSetAssignments": assignments})).unwrap();
    let spec = WorkloadSpec { pod_sets: pod_sets.into(), ..WorkloadSpec::default() };
    let mut workload = Workload { spec, ..Workload::default() };
    workload.reserve(admission, &ClusterQueueSpec::default(), NOW);
    Scene { workload, job: JobState::Active, pods, stopping_since: None }
}

fn evicted(pods: &'static str) -> Scene {
    admitted(pods).with(|workload| workload.evict(&Eviction::new(reason::PREEMPTED, ""), NOW))
}

fn pod(age: i64, text: &str) -> Arc<Pod> {
    let (name, traits) = text.split_once(':').unwrap();
    let has = |wanted| traits.split('+').any(|each| each == wanted);
    let mut containers = vec![container("main", "cpu", if has("large") { 2 } else { 1 })];
    for (word, resource) in [("sidecar", "cpu"), ("memory", "memory"), ("gpu", "example.com/gpu")] {
        containers.extend(has(word).then(|| container("added", resource, 1)));
    }
    let phase = [("ended", "Failed"), ("pending", "Pending")].into_iter().find(|(word, _)| has(word));
    let gates = [("gated", names::QUOTA_GATE), ("kueue", names::TOPOLOGY_GATE)];
    let gates: Value = gates.iter().filter(|(word, _)| has(word)).map(|(_, gate)| json!({"name": gate})).collect();
    let host = traits.split('+').find_map(|each| each.strip_prefix('@')).map(|host| json!({label::HOSTNAME: host}));
    let pod = json!({
        "metadata": {
            "name": name, "creationTimestamp": Timestamp::from_second(if has("old") { age } else { 990 + age }).unwrap(), "labels": {label::POD_SET: &name[..1]},
            "annotations": if has("cleans") { json!({names::CLEANS_UP: "true"}) } else { json!({}) },
            "deletionTimestamp": has("deleting").then_some(NOW).or(has("lost").then_some(Timestamp::UNIX_EPOCH)),
        },
        "spec": {
            "containers": containers, "nodeSelector": has("pinned").then(|| json!({"zone": "b"})).or(host),
            "schedulingGates": gates,
        },
        "status": {"phase": phase.map_or("Running", |(_, phase)| phase)},
    });
    Arc::new(berth_api::decode(&pod.to_string()).unwrap())
}

impl Scene {
    fn with(mut self, change: impl FnOnce(&mut Workload)) -> Self {
        change(&mut self.workload);
        self
    }

    fn job(self, job: JobState) -> Self {
        Self { job, ..self }
    }

    /// Pins the pod set `w` to two nodes.
    fn on(self, hosts: [&str; 2]) -> Self {
        let domains = hosts.map(|host| Domain { values: vec![host.into()], count: 1 }).into();
        let placement = TopologyAssignment { levels: vec![label::HOSTNAME.into()], domains }.encode();
        self.with(|it| {
            it.status.admission.as_mut().unwrap().pod_set_assignments[1].topology_assignment = Some(placement)
        })
    }

    fn overdue(self) -> Self {
        Self { stopping_since: Some(NOW - STOP_GRACE), ..self }
    }

    /// The step, in a few words.
    fn plan(&self) -> String {
        let pods: Vec<_> = self.pods.split_whitespace().zip(0..).map(|(text, age)| pod(age, text)).collect();
        let queue = json!({"spec": {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": []}]}});
        let info = |name: &str| {
            let (labels, node_selector) =
                ([(label::POD_SET.into(), name.into())].into(), [("zone".into(), "a".into())].into());
            PodSetInfo {
                update: PodSetUpdate { name: name.into(), labels, node_selector, ..PodSetUpdate::default() },
                ..PodSetInfo::default()
            }
        };
        let seen = Observed {
            places: Places {
                workload: &self.workload,
                policy: &ResourcePolicy::default(),
                inventory: Arc::default(),
                queue: Some(from_value(queue).unwrap()),
            },
            job: self.job,
            pods: &pods,
            infos: &[info("h"), info("w")],
            stopping_since: self.stopping_since,
            hosts: &|host| Some(NodeInfo { is_schedulable: host != "off", ..NodeInfo::default() }),
        };
        match plan(&seen, NOW) {
            Step::Start(starts) => {
                let started = starts.pods.iter().map(|(pod, started)| {
                    assert_eq!(started["spec"]["schedulingGates"], json!([]));
                    let host = started["spec"]["nodeSelector"][label::HOSTNAME].as_str().map(|it| format!(" on {it}"));
                    format!(
                        "{} in {}{}",
                        pod.metadata.name,
                        started["metadata"]["labels"][label::POD_SET].as_str().unwrap(),
                        host.unwrap_or_default()
                    )
                });
                let refused = starts.refused.iter().map(|(pod, why)| format!("{}: {why}", pod.metadata.name));
                let misplaced = starts.misplaced.iter().map(|pod| format!("replace {}", pod.metadata.name));
                started.chain(refused).chain(misplaced).collect::<Vec<_>>().join("; ")
            }
            Step::Recharge(recharge) => format!("recharge: {}", recharge.message),
            Step::AwaitStop(starts) => {
                let wait = format!("wait {}s", starts.wake.unwrap().duration_since(NOW).as_secs());
                starts.pods.iter().fold(wait, |text, (pod, _)| text + ", start " + &pod.metadata.name)
            }
            Step::Stop { pods, .. } => {
                pods.iter().fold("delete".to_owned(), |text, pod| text + " " + &pod.metadata.name)
            }
        }
    }
}

#[track_caller]
fn check<const N: usize>(cases: [(Scene, &str); N]) {
    for (i, (scene, want)) in cases.into_iter().enumerate() {
        assert_eq!(scene.plan(), want, "case {i}: {:?} {}", scene.job, scene.pods);
    }
}

#[test]
fn a_pod_starts_only_in_a_free_place() {
    let full = "w3: Pod set w is charged for 2 pods, and that many have started and not stopped";
    let one_done =
        |it: &mut Workload| it.status.reclaimable_pods = vec![ReclaimablePods { name: "w".into(), count: 1 }];
    check([
        (admitted("w1:gated h1:gated w2:gated"), "w1 in w; h1 in h; w2 in w"),
        (admitted("w1: w2:gated w3:gated"), &format!("w2 in w; {full}")),
        (admitted("w1: w2:deleting w3:gated"), full),
        (admitted("w1: w2:lost w3:gated"), "w3 in w"),
        (admitted("w1: w2:ended w3:gated"), "w3 in w"),
        (admitted("w1: w2:gated+deleting w3:gated"), "w3 in w"),
        (admitted("w1: w3:gated").with(one_done), &full.replace('2', "1")),
        (admitted("x1:gated x2:gated+large"), "x1 in w; x2 in h"),
        (admitted("x1:gated w1:gated w2:gated"), &format!("w1 in w; w2 in w; {}", full.replace("w3", "x1"))),
        (
            admitted("w1:gated+pinned"),
            r#"w1: It contradicts its admission: spec.nodeSelector[zone] is "b", and must be "a""#,
        ),
        (admitted("w1:gated").job(JobState::Gone), ""),
    ]);
}

#[test]
fn the_write_that_lifts_the_gates_pins_the_pod() {
    let waits = "w2: Its place is on node off, which does not take it now";
    check([
        (admitted("w1:gated h1:gated w2:gated+kueue").on(["a", "b"]), "w1 in w on a; h1 in h; w2 in w on b"),
        (admitted("w1:@a w2:kueue").on(["a", "b"]), "w2 in w on b"),
        (admitted("w1:@a w2:gated").on(["a", "off"]), waits),
        (admitted("w1:@a w2:@old").on(["a", "b"]), "replace w2"),
        (admitted("w1:@a w2:@old").on(["a", "b"]).job(JobState::Gone), ""),
    ]);
}

#[test]
fn a_pod_is_no_larger_than_its_place_and_what_is_added_to_all_pods_is_charged() {
    let too_large = "requests 2 cpu, and pod set w is charged 1 for each pod";
    check([
        (admitted("h1:gated+large"), "h1 in h"),
        (admitted("w1:gated+large w2:gated"), &format!("w2 in w; w1: It {too_large}")),
        (admitted("w1:gated+sidecar"), &format!("recharge: Pod w1 {too_large}")),
        (admitted("w1:gated+large"), &format!("w1: It {too_large}")),
        (admitted("w1:gated+large+old"), &format!("recharge: Pod w1 {too_large}")),
        (admitted("w1:gated+large+old w2:"), &format!("w1: It {too_large}")),
        (admitted("w1:gated+sidecar w2:gated w3:gated"), &format!("w2 in w; w3 in w; w1: It {too_large}")),
        (admitted("x1:gated+sidecar"), &format!("recharge: Pod x1 {too_large}")),
        (admitted("w1:gated+memory"), "w1 in w"),
        (
            admitted("w1:gated+gpu"),
            "recharge: Pod w1 requests 1 example.com/gpu, and pod set w is charged 0 for each pod",
        ),
        (
            admitted("h1: h2:gated+sidecar+large"),
            "h2: Pod set h is charged for 1 pods, and that many have started and not stopped",
        ),
        (admitted("w1:pending+sidecar").job(JobState::RunByBerth), &format!("recharge: Pod w1 {too_large}")),
        (admitted("w1:sidecar w2:pending").job(JobState::RunByBerth), ""),
    ]);
}

#[test]
fn pods_that_their_controller_does_not_stop_in_time_are_deleted() {
    let finished = |pods| admitted(pods).with(|workload| workload.finish("Succeeded", "", NOW));
    let kept = JobState::Ended { keep: SignedDuration::from_secs(600) };
    check([
        (evicted("w1: w2:gated"), "wait 30s"),
        (evicted("h1:deleting w1: w2:gated w3:ended").overdue(), "delete w1"),
        (evicted("h1:gated+cleans w1:gated"), "wait 30s, start h1"),
        (evicted("h1:deleting h2:gated+cleans"), "wait 30s"),
        (admitted("h1:gated+cleans w1:gated").job(JobState::Gone), "h1 in h"),
        (evicted("").overdue(), "delete"),
        (evicted("w1:").job(JobState::Gone).overdue(), "delete w1"),
        (evicted("w1:").job(JobState::RunByBerth).overdue(), ""),
        (evicted("w1:gated").with(|workload| workload.release(NOW)), ""),
        (admitted("w1:").job(JobState::Gone).overdue(), ""),
        (admitted("w1: w2:gated").job(ENDED), "wait 30s"),
        (admitted("w1: w2:gated").job(ENDED).overdue(), "delete w1"),
        (admitted("w1:").job(kept).overdue(), "wait 600s"),
        (evicted("w1:").job(kept).overdue(), "delete w1"),
        (finished("w1: w2:gated").overdue(), "delete w1 w2"),
        (finished("w1:ended"), ""),
    ]);
}

#[test]
fn a_pod_that_names_its_node_is_gated_and_still_goes_there() {
    let mut pod = json!({"metadata": {"labels": {label::MANAGED: "true"}}, "spec": {"nodeName": "n"}});
    attach(&mut pod, "w", None, false).unwrap();
    let once = pod.clone();
    attach(&mut pod, "w", None, false).unwrap();
    assert_eq!(pod, once);
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]);
    let want = json!({
        "schedulingGates": [{"name": names::QUOTA_GATE}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
    });
    assert_eq!((&pod["spec"], &pod["metadata"]["labels"]), (&want, &json!({label::POD_SET: ""})));
}
