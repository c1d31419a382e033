//! Plain pods, pod groups, Deployments and StatefulSets.

use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use http::Method;
use serde_json::{Value, json};

use crate::{
    declared::{JOB_SET, child_of, install, job_set, object},
    kit::{Api, Team, With, await_eq, condition, job, manager, metric, pods, quota, shared, workload},
};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";

fn team(name: &str, cpu: u32) -> Team<'static> {
    Team::new(&shared().api, name, cpu, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))
}

fn pod(name: &str, cpu: &str) -> Value {
    pods(cpu, 0).with(json!({"kind": "Pod", "metadata": {"name": name, "labels": {QUEUE: "main"}}}))
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/{key}"): value}}})
}

/// One of `total` pods of the group `g`.
fn member(name: &str, cpu: &str, total: u32) -> Value {
    let group = json!({"metadata": {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}});
    pod(name, cpu).with(group).with(annotated("pod-group-total-count", &total.to_string()))
}

pub(crate) fn parent(kind: &str, name: &str, replicas: u32) -> Value {
    let template =
        pods("1", 0).with(json!({"metadata": {"labels": {"app": name}}, "spec": {"restartPolicy": "Always"}}));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"kind": kind, "metadata": {"name": name, "labels": {QUEUE: "main"}}, "spec": spec})
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn state(pod: &Value) -> String {
    let phase =
        if pod["spec"]["schedulingGates"].is_null() { pod["status"]["phase"].as_str().unwrap() } else { "gated" };
    if pod["metadata"]["deletionTimestamp"].is_null() { phase.to_lowercase() } else { "deleted".into() }
}

/// Such as `a=running b=gated`.
#[track_caller]
fn await_pods(team: &Team, want: &str) {
    await_eq(want, || {
        team.list("Pod").iter().map(|pod| format!("{}={}", name(pod), state(pod))).collect::<Vec<_>>().join(" ")
    });
}

fn end(team: &Team, pod: &str, phase: &str) {
    team.patch("Pod", pod, json!({"status": {"phase": phase}}));
}

fn urgent(cpu: &str) -> Value {
    workload("urgent", cpu).with(json!({"spec": {"priority": 9}}))
}

#[test]
fn a_pod_is_gated_until_it_is_admitted_and_starts_on_its_flavor() {
    let api = &shared().api;
    let spec = json!({"nodeLabels": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]});
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "pod-spot"}, "spec": spec}));
    let team = Team::new(api, "pod-plain", 0, json!({"resourceGroups": quota(&[("pod-spot", 1.into())])}));
    let created = team.create(pod("a", "1").with(json!({"spec": {"schedulingGates": [{"name": "example.com/own"}]}})));
    assert_eq!(created["spec"]["schedulingGates"].as_array().unwrap().len(), 3);
    assert_eq!(created["metadata"]["finalizers"], json!(["kueue.x-k8s.io/managed"]));
    await_eq(json!([{"name": "example.com/own"}]), || team.get("Pod", "a")["spec"]["schedulingGates"].clone());
    team.create(pod("b", "1"));
    team.await_states("a=admitted b=waiting");

    team.delete("Pod", "a");
    await_pods(&team, "b=running");
    let b = team.get("Pod", "b");
    assert_eq!(b["spec"]["nodeName"], "spot");
    assert_eq!(b["metadata"]["annotations"]["kueue.x-k8s.io/workload"], name(&team.workload("b")));
    await_eq("True", || condition(&team.workload("b"), "PodsReady")["status"].clone());
    let unmanaged = json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": null}}});
    assert!(api.try_patch("Pod", &team.key("b"), &unmanaged).refusal().contains("managed]: cannot change"));

    end(&team, "b", "Succeeded");
    await_eq("Succeeded", || condition(&team.workload("b"), "Finished")["reason"].clone());
    await_eq(Value::Null, || team.get("Pod", "b")["metadata"]["finalizers"].clone());
    let series = [r#"cluster_queue="pod-plain""#, r#"is_group="false""#, r#"name="kueue.x-k8s.io/admission""#];
    await_eq(2.0, || metric(&shared().manager, "kueue_pod_scheduling_gate_removal_seconds_count", &series));
}

#[test]
fn a_groups_workload_copies_the_labels_of_all_its_pods() {
    let team = team("pod-labels", 2);
    let copied = |value: &str| json!({"metadata": {"labels": {"copied": value}}});
    team.create(member("a", "1", 3));
    team.create(member("b", "1", 3).with(copied("one")));
    team.create(member("c", "1", 3).with(copied("another")));
    await_eq(true, || json!(team.list("Event")).to_string().contains("Pods b and c differ in the label copied"));
    team.patch("Pod", "c", copied("one"));
    await_eq("one", || team.workload("g")["metadata"]["labels"]["copied"].clone());
}

#[test]
fn a_group_starts_together_replaces_a_failed_pod_and_gives_back_the_quota_of_finished_ones() {
    let team = team("pod-group", 4);
    team.create(member("driver", "2", 3));
    team.create(member("w1", "1", 3));
    team.await_event("Pod", "driver", "ErrWorkloadCompose");
    assert_eq!(team.states(), "");
    team.create(member("w2", "1", 3));
    await_pods(&team, "driver=running w1=running w2=running");
    let group = team.workload("g");
    let counts = group["spec"]["podSets"].as_array().unwrap().iter().map(|set| set["count"].as_u64().unwrap());
    assert_eq!((counts.clone().min(), counts.max()), (Some(1), Some(2)));
    assert_eq!(group["metadata"]["ownerReferences"].as_array().unwrap().len(), 3);

    team.create(member("w3", "1", 3));
    team.await_event("Pod", "w3", "ExcessPodDeleted");
    end(&team, "w1", "Failed");
    await_eq("PodsFailed", || condition(&team.workload("g"), "WaitingForReplacementPods")["reason"].clone());
    let role = group["spec"]["podSets"].as_array().unwrap().iter().find(|set| set["count"] == 2).unwrap();
    team.create(member("cheat", "3", 3).with(annotated("role-hash", role["name"].as_str().unwrap())));
    team.await_event("Pod", "cheat", "NoMatchingWorkload");
    let ungated = team.api.try_patch("Pod", &team.key("cheat"), &json!({"spec": {"schedulingGates": null}}));
    assert!(ungated.refusal().contains("only admission lifts kueue.x-k8s.io/admission"));
    let spoilt = team.api.try_patch("Pod", &team.key("cheat"), &annotated("retriable-in-group", "no"));
    assert!(spoilt.refusal().contains("retriable-in-group]: must be"));
    team.delete("Pod", "cheat");
    team.create(member("w4", "1", 3));
    await_pods(&team, "driver=running w1=failed w2=running w4=running");

    ["w2", "w4"].into_iter().for_each(|pod| end(&team, pod, "Succeeded"));
    team.await_usage("2");
    end(&team, "driver", "Succeeded");
    await_eq("Pods succeeded: 3/3", || condition(&team.workload("g"), "Finished")["message"].clone());
    for pod in team.list("Pod") {
        team.delete("Pod", name(&pod));
    }
    await_pods(&team, "");
    team.create(member("again", "1", 1));
    await_pods(&team, "again=running");
}

#[test]
fn a_group_that_lacks_replacement_pods_is_not_admitted_again() {
    let team = team("pod-lacking", 2);
    for pod in ["a", "b"] {
        team.create(member(pod, "1", 2));
    }
    await_pods(&team, "a=running b=running");
    team.create(urgent("2"));
    team.await_states("g=waiting urgent=admitted");
    assert_eq!(condition(&team.get("Pod", "a"), "TerminationTarget")["reason"], "WorkloadEvictedDueToPreempted");
    assert_eq!(condition(&team.workload("g"), "WaitingForReplacementPods")["reason"], "Preempted");

    // The group is older, so it would take the quota first if it were in its queue.
    team.create(member("c", "1", 2));
    team.create(workload("later", "2"));
    team.await_states("g=waiting later=waiting urgent=admitted");
    team.delete("Workload", "urgent");
    team.await_states("g=waiting later=admitted");
    team.delete("Workload", "later");
    team.create(member("d", "1", 2));
    await_pods(&team, "c=running d=running");
    assert_eq!(team.workload("g")["status"]["schedulingStats"]["evictions"][0]["count"], 1);

    team.delete("Workload", "g");
    await_pods(&team, "");
    team.await_states("");
}

#[test]
fn the_evicted_pods_of_a_serving_group_make_way_for_their_namesakes() {
    let team = team("pod-serving", 3);
    let create_all =
        || (0..3).map(|i| team.create(member(&format!("p-{i}"), "1", 3).with(annotated("pod-group-serving", "true"))));
    create_all().for_each(drop);
    await_pods(&team, "p-0=running p-1=running p-2=running");
    team.create(urgent("3"));
    await_pods(&team, "");
    let uids = |pods: Vec<Value>| pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let replacements = uids(create_all().collect());
    team.await_states("g=waiting urgent=admitted");
    await_pods(&team, "p-0=gated p-1=gated p-2=gated");
    team.delete("Workload", "urgent");
    await_pods(&team, "p-0=running p-1=running p-2=running");
    assert_eq!(uids(team.list("Pod")), replacements);
}

#[test]
fn a_deployment_runs_as_many_pods_as_fit() {
    let team = team("pod-deployment", 2);
    let await_counts = |want: [usize; 2]| {
        await_eq(want, || {
            ["running", "gated"].map(|wanted| team.list("Pod").iter().filter(|pod| state(pod) == wanted).count())
        });
    };
    team.create(parent("Deployment", "web", 3));
    await_counts([2, 1]);
    await_eq(2, || team.get("Deployment", "web")["status"]["readyReplicas"].clone());
    let moved = team.api.try_patch("Deployment", &team.key("web"), &json!({"metadata": {"labels": {QUEUE: "other"}}}));
    assert!(moved.refusal().contains(QUEUE));

    team.create(urgent("1"));
    await_counts([1, 2]);
    team.delete("Workload", "urgent");
    await_counts([2, 1]);
    team.delete("Deployment", "web");
    await_pods(&team, "");
    team.await_usage("0");
}

#[test]
fn a_stateful_set_is_admitted_whole_and_keeps_its_workload_through_an_eviction() {
    let team = team("pod-stateful", 3);
    let scale = |replicas| team.api.try_patch("StatefulSet", &team.key("db"), &json!({"spec": {"replicas": replicas}}));
    team.create(parent("StatefulSet", "db", 2));
    await_pods(&team, "db-0=running db-1=running");
    let first = team.list("Workload").remove(0);
    assert!(name(&first).starts_with("statefulset-db-"));
    assert_eq!(json!([first["spec"]["podSets"][0]["name"], first["spec"]["podSets"][0]["count"]]), json!(["main", 2]));
    assert!(scale(3).refusal().contains("spec.replicas: can grow only from 0"));

    team.patch("Workload", name(&first), json!({"spec": {"active": false}}));
    await_pods(&team, "db-0=gated");
    team.await_usage("0");
    team.patch("Workload", name(&first), json!({"spec": {"active": true}}));
    await_pods(&team, "db-0=running db-1=running");
    assert_eq!(team.list("Workload")[0]["metadata"]["uid"], first["metadata"]["uid"]);

    scale(1).ok();
    team.await_usage("1");
    scale(0).ok();
    team.await_states("");
    scale(3).ok();
    await_pods(&team, "db-0=running db-1=running db-2=running");
    team.delete("StatefulSet", "db");
    team.await_usage("0");
}

#[test]
fn pods_whose_parent_has_a_workload_get_none_of_their_own() {
    const GANG: &str = "example.com/v1/Gang";
    let team = team("pod-covered", 9);
    team.add_default_queue();
    team.create(job("job", "1", 0).with(json!({"spec": {"template": {"metadata": {"labels": {QUEUE: "main"}}}}})));

    // A kind that Berth has no adapter for, whose own controller makes its Workload.
    install(team.api, GANG, None);
    let two = json!([{"count": 2, "template": pods("1", 0)}]);
    let gang = team.create(object(GANG, "gang", &json!({})).with(json!({"metadata": {"labels": null}})));
    team.create(child_of(&gang, workload("for-gang", "1").with(json!({"spec": {"podSets": two}}))));
    team.await_states("gang=admitted job=admitted");
    team.create(child_of(&gang, pod("worker", "1")));
    let marked = json!({"spec": {"template": annotated("workload", "for-gang")}});
    team.create(child_of(&gang, parent("Deployment", "server", 1).with(marked)));

    let driver = team.create(pod("driver", "1").with(json!({"metadata": {"labels": null}})));
    team.await_states("driver=admitted gang=admitted job=admitted");
    team.create(child_of(&driver, pod("executor", "1")));
    await_eq(["running"; 5], || team.list("Pod").iter().map(state).collect::<Vec<_>>());
    assert_eq!(team.states(), "driver=admitted executor=admitted gang=admitted job=admitted");
}

#[test]
fn a_workload_that_waits_covers_no_pod() {
    let team = team("pod-uncovered", 1);
    let huge = team.create(job("huge", "500", 0));
    team.await_states("huge=waiting");
    let map = team.create(json!({"kind": "ConfigMap", "metadata": {"name": "map"}}));
    let marked = annotated("workload", name(&team.workload("huge")));
    team.create(child_of(&map, pod("named", "100").with(marked)));
    let child = team.dry_run(child_of(&huge, pod("child", "100"))).ok();
    assert_eq!([state(&child), state(&team.get("Pod", "named"))], ["gated"; 2]);
    await_eq(true, || team.states().contains("named=waiting"));
}

#[test]
fn a_pod_with_unusable_marks_is_refused_with_the_field() {
    let team = team("pod-refused", 1);
    let labelled = |key: &str, value| json!({"metadata": {"labels": {format!("kueue.x-k8s.io/{key}"): value}}});
    let cases = [
        (pod("a", "1").with(labelled("pod-group-name", "g")), "pod-group-total-count]: is needed"),
        (pod("a", "1").with(annotated("pod-group-total-count", "2")), "needs kueue.x-k8s.io/pod-group-name"),
        (member("a", "1", 0), "\"0\" is not a positive whole number"),
        (member("a", "1", 2).with(annotated("pod-group-name", "Not/A/Name")), "pod-group-name: \"Not/A/Name\" must be"),
        (member("a", "1", 2).with(labelled("pod-group-pod-index", "2")), "must be a whole number below 2"),
        (member("a", "1", 2).with(annotated("pod-group-serving", "yes")), "serving]: must be"),
        (member("a", "1", 2).with(labelled("prebuilt-workload-name", "w")), "must be the name of the pod's group"),
        (pod("a", "1").with(json!({"spec": {"nodeName": "plain"}})), "spec.nodeName: "),
    ];
    for (pod, want) in cases {
        let refusal = team.dry_run(pod).refusal();
        assert!(refusal.contains(want), "{refusal}");
    }

    team.create(workload("g", "1"));
    team.await_states("g=admitted");
    team.create(member("a", "1", 1));
    team.await_event("Pod", "a", "WorkloadNameConflict");
    team.delete("Pod", "a");
    await_pods(&team, "");
    assert_eq!(team.states(), "g=admitted");

    team.create(pod("b", "1").with(labelled("prebuilt-workload-name", "g")));
    await_pods(&team, "b=running");
    assert_eq!(team.states(), "b=admitted");
}

#[test]
fn a_pod_that_never_gets_ready_leaves_no_workload_to_be_admitted_again() {
    let cluster = Cluster::start(Level::Api).unwrap();
    let config = "queue: {waitForPodsReady: {timeout: 3s, requeuingStrategy: {backoffBaseSeconds: 1}}}";
    let (manager, api) = (manager(&cluster, config), Api::new(&cluster));
    let team = Team::new(&api, "team", 10, json!({}));
    for round in 1..=5 {
        team.create(pod("a", "1"));
        await_eq(f64::from(round), || metric(&manager, "kueue_pod_scheduling_gate_removal_seconds_count", &[]));
        assert!(team.states().matches("=finished").count() + 1 >= team.list("Workload").len(), "{}", team.states());
        await_pods(&team, "");
    }
    team.await_states(["a=finished"; 5].join(" ").as_str());
    team.await_usage("0");
}

#[test]
fn an_evicted_pod_holds_its_quota_until_it_has_stopped() {
    let cluster = Cluster::start(Level::Api).unwrap();
    let (_manager, api) = (manager(&cluster, "{}"), Api::new(&cluster));
    let team = Team::new(&api, "team", 2, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    for each in [pod("a", "1"), member("b", "1", 1)] {
        team.create(each.with(json!({"spec": {"terminationGracePeriodSeconds": 600}})));
    }
    await_pods(&team, "a=pending b=pending");
    for pod in ["a", "b"] {
        team.create(json!({"kind": "Binding", "metadata": {"name": pod}, "target": {"name": "slow"}}));
    }
    team.create(urgent("2"));
    await_pods(&team, "a=deleted b=deleted");
    await_eq(true, || team.states().starts_with("a=evicted g=evicted"));
    end(&team, "a", "Failed");
    await_eq(true, || team.states().starts_with("a=finished g=evicted"));
    assert_ne!(condition(&team.workload("urgent"), "QuotaReserved")["status"], "True");
    end(&team, "b", "Failed");
    team.await_states("a=finished g=waiting urgent=admitted");
}

#[test]
fn churning_pods_never_exceed_the_quota_and_leave_nothing_behind() {
    const PODS: usize = 500;
    let cluster = Cluster::start(Level::Control).unwrap();
    let (mut manager, api) = (manager(&cluster, "{}"), Api::new(&cluster));
    let team = Team::new(&api, "team", 10, json!({}));
    let live = |query: &str| {
        let url = format!("/api/v1/namespaces/team/pods?fieldSelector=status.phase%3DPending&{query}");
        api.request(Method::GET, &url, "", &Value::Null).ok()["items"].as_array().unwrap().clone()
    };
    let finish_those_started = || {
        let mut started = live("labelSelector=kueue.x-k8s.io/podset");
        started.retain(|pod| state(pod) == "pending");
        assert!(started.len() <= 10, "{} pods run", started.len());
        started.iter().for_each(|pod| end(&team, name(pod), "Succeeded"));
    };

    // Each third pod is deleted some way behind the newest, where it may be new, waiting, running or finished.
    let mut random = fastrand::Rng::with_seed(1);
    let doomed: Vec<_> = (0..PODS).step_by(3).map(|i| ((i + random.usize(0..40)).min(PODS - 1), i)).collect();
    for i in 0..PODS {
        team.create(pod(&format!("p{i}"), "1"));
        doomed.iter().filter(|(when, _)| *when == i).for_each(|(_, pod)| team.delete("Pod", &format!("p{pod}")));
        if i % 12 == 0 {
            finish_those_started();
        }
        if i == PODS / 2 {
            manager.restart().unwrap();
        }
    }
    await_eq(0, || {
        finish_those_started();
        live("").len()
    });
    team.await_usage("0");
    for kind in ["Pod", "Workload"] {
        await_eq(0, || team.list(kind).iter().filter(|each| !each["metadata"]["finalizers"].is_null()).count());
    }
    assert_eq!(team.list("Pod").len(), PODS - doomed.len());
}

#[test]
fn the_charts_rights_are_enough_for_pods_and_declared_kinds() {
    let cluster = Cluster::start(Level::Control).unwrap();
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("node")]).unwrap();
    let (manager, api) = (Manager::under_chart(&cluster, &["queue"], &json!({})).unwrap(), Api::new(&cluster));
    let team = Team::new(&api, "team", 10, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let await_suspended = |want: bool| await_eq(want, || team.get(JOB_SET, "set")["spec"]["suspend"].clone());
    install(&api, JOB_SET, None);
    for each in [member("a", "1", 2), member("b", "1", 2), pod("c", "1"), parent("StatefulSet", "db", 1)] {
        team.create(each);
    }
    team.create(object(JOB_SET, "set", &job_set()));
    await_pods(&team, "a=running b=running c=running db-0=running");
    await_suspended(false);

    team.create(urgent("10"));
    await_pods(&team, "a=deleted b=deleted db-0=gated");
    await_suspended(true);
    await_eq(true, || team.states().contains("urgent=admitted"));
    team.delete("Workload", "urgent");
    for each in [member("d", "1", 2), member("e", "1", 2), parent("Deployment", "web", 1)] {
        team.create(each);
    }
    await_eq(["running"; 4], || team.list("Pod").iter().map(state).collect::<Vec<_>>());
    await_suspended(false);

    ["d", "e"].into_iter().for_each(|pod| end(&team, pod, "Succeeded"));
    team.patch(JOB_SET, "set", json!({"status": {"conditions": [{"type": "Completed", "status": "True"}]}}));
    team.await_usage("2");
    manager.ensure_within_rights().unwrap();
}
