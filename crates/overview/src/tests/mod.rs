//! What is said of small clusters. No manager has looked at these, so every cause comes from the replay.

mod counts;
mod evictions;
mod forecasts;
mod placement;
mod slices;

use berth_api::{
    Key,
    kueue::{FlavorReason, PendingReason, Workload},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;

const GPU: &str = "nvidia.com/gpu";

fn now() -> Timestamp {
    Timestamp::from_second(1_900_000_000).unwrap()
}

fn with(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// Each queue has a namespace of its name, with the LocalQueue `main`.
struct Site(Snapshot, i64);

impl Site {
    fn new() -> Self {
        Self(Snapshot::default(), 0).put("ResourceFlavor", "a100", &json!({}))
    }

    /// Each object is made a minute after the last.
    fn put(mut self, kind: &str, key: &str, object: &Value) -> Self {
        self.1 += 1;
        let (key, created) = (Key::cluster(key), now() - jiff::SignedDuration::from_mins(60 - self.1));
        let metadata = json!({"name": key.name(), "namespace": key.namespace(), "uid": format!("{kind}-{}", key.name()), "creationTimestamp": created});
        self.0.put(kind, &with(json!({"metadata": metadata}), object).to_string());
        self
    }

    fn queue(self, name: &str, quota: &Value, patch: &Value) -> Self {
        let flavor = json!({"name": "a100", "resources": [with(json!({"name": GPU}), quota)]});
        let groups = json!([{"coveredResources": [GPU], "flavors": [flavor]}]);
        let queue = json!({"spec": {"cohortName": "lab", "namespaceSelector": {}, "resourceGroups": groups}});
        let local = json!({"spec": {"clusterQueue": name}});
        self.put("ClusterQueue", name, &with(queue, patch)).put("LocalQueue", &format!("{name}/main"), &local)
    }

    fn gpus(self, name: &str, nominal: u32) -> Self {
        self.queue(name, &json!({"nominalQuota": nominal}), &json!({}))
    }

    /// A Job and its Workload.
    fn job(self, key: &str, gpus: u32, workload: &Value) -> Self {
        let name = key.rsplit('/').next().unwrap();
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": format!("Job-{name}"), "controller": true});
        let template = json!({"spec": {"containers": [{"resources": {"requests": {GPU: gpus}}}]}});
        let base = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"queueName": "main", "podSets": [{"template": template}]}});
        let job = json!({"metadata": {"annotations": {"berth.dev/submitter": "ada"}}});
        self.put("Job", key, &job).put("Workload", key, &with(base, workload))
    }

    fn waiting(self, key: &str, gpus: u32) -> Self {
        self.job(key, gpus, &json!({}))
    }

    fn running(self, key: &str, gpus: u32) -> Self {
        let assignment = json!({"flavors": {GPU: "a100"}, "resourceUsage": {GPU: gpus}, "count": 1});
        let admission = json!({"clusterQueue": key.split('/').next(), "podSetAssignments": [assignment]});
        let mut workload = Workload::default();
        workload.reserve(
            serde_json::from_value(admission).unwrap(),
            &berth_api::kueue::ClusterQueueSpec::default(),
            now(),
        );
        workload.set_pods_ready(true, now());
        self.job(key, gpus, &json!({"status": workload.status}))
    }

    fn node(self, name: &str, health: &str) -> Self {
        self.node_with(name, &json!({"metadata": {"labels": {"autopilot.ibm.com/gpuhealth": health}}}))
    }

    /// It is ready, and has 8 GPUs.
    fn node_with(self, name: &str, patch: &Value) -> Self {
        let status = json!({"allocatable": {GPU: 8, "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"labels": {"kubernetes.io/hostname": name}}, "status": status});
        self.put("Node", name, &with(node, patch))
    }

    /// A Job that runs one pod, which is named after it, on this node.
    fn running_on(self, key: &str, gpus: u32, node: &str) -> Self {
        let annotations = json!({"kueue.x-k8s.io/workload": key.rsplit('/').next()});
        let metadata = json!({"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": annotations});
        let pod = json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}});
        self.running(key, gpus).pod(key, gpus, &pod)
    }

    /// As a tenant of namespace `a` sees it.
    fn for_tenant(mut self) -> Self {
        for kind in ["ClusterQueue", "Cohort", "Node", "ResourceFlavor", "Topology"] {
            self.0.clear(kind);
            self.0.limits.insert(kind.into(), None);
        }
        self.0.limits.extend(["Workload", "LocalQueue", "Pod"].map(|kind| (kind.into(), Some("a".into()))));
        self.0.workloads.retain(|key, _| key.namespace() == "a");
        self.0.pods.retain(|key, _| key.namespace() == "a");
        self
    }

    fn pod(self, key: &str, gpus: u32, patch: &Value) -> Self {
        let spec = json!({"containers": [{"resources": {"requests": {GPU: gpus}}}]});
        self.put("Pod", key, &with(json!({"spec": spec}), patch))
    }

    /// It would lend 16, and two sick nodes have taken that.
    fn slack(self) -> Self {
        let memory = json!({"version": 1, "lowered": {"a100/nvidia.com/gpu": {"from": null, "to": "0"}}});
        let annotations = json!({"metadata": {"annotations": {"berth.dev/slack": memory.to_string()}}});
        let site = self.queue("slack", &json!({"nominalQuota": 16, "lendingLimit": 0}), &annotations);
        site.node("n1", "EVICT").node("n2", "TESTING").node("n3", "PASS").node("n4", "PASS")
    }

    fn why(&self, key: &str) -> Why {
        Model::new(&self.0, now()).why("Job", &Key::cluster(key)).unwrap()
    }
}

#[test]
fn a_higher_priority_is_offered_only_where_it_would_help() {
    let preempting = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
    // (the queue's quota, what it uses, what the other queue uses of its 8)
    for (nominal, own, others, helps) in [(8, 6, 8, true), (0, 6, 0, false), (8, 2, 12, false)] {
        let site = Site::new().queue("a", &json!({"nominalQuota": nominal}), &preempting).gpus("b", 8);
        let remedies = site.running("a/r", own).running("b/s", others).waiting("a/it", 8).why("a/it").remedies;
        assert_eq!(remedies.iter().any(|remedy| remedy.contains("higher priority")), helps, "{remedies:?}");
    }
}

#[test]
fn a_shortage_is_told_with_the_figures_that_matter() {
    let alone =
        |nominal| Site::new().queue("a", &json!({"nominalQuota": nominal}), &json!({"spec": {"cohortName": null}}));
    let limited = Site::new().queue("a", &json!({"nominalQuota": 4, "borrowingLimit": 2}), &json!({})).gpus("b", 16);
    let two = || Site::new().gpus("a", 8).gpus("b", 8);
    let cases = [
        (alone(16).running("a/r", 14), Cause::QuotaFull, "It needs 8 GPUs; ClusterQueue a has 2 of its 16 free"),
        (
            alone(4),
            Cause::NeverFits,
            "It can never fit as the quotas stand: it needs 8 GPUs; ClusterQueue a can give at most 4, even when idle",
        ),
        (
            two().running("a/r", 6).running("b/s", 7),
            Cause::QuotaFull,
            "It needs 8 GPUs; ClusterQueue a has 2 of its 8 free and may borrow only 1, because cohort lab has no more to lend",
        ),
        (
            two().running("b/s", 13),
            Cause::QuotaFull,
            "It needs 8 GPUs; ClusterQueue a has 3 of its 8 free, since other queues have borrowed 5",
        ),
        (
            two().running("a/r", 11),
            Cause::QuotaFull,
            "It needs 8 GPUs; ClusterQueue a has none of its 8 free, has borrowed 3 and may borrow only 5 more, because cohort lab has no more to lend",
        ),
        (
            Site::new()
                .gpus("a", 8)
                .queue("b", &json!({"nominalQuota": 8, "lendingLimit": 1}), &json!({}))
                .running("a/r", 6),
            Cause::QuotaFull,
            "It needs 8 GPUs; ClusterQueue a has 2 of its 8 free and may borrow only 1, because cohort lab has no more to lend (ClusterQueue b has a lendingLimit of 1)",
        ),
        (
            limited,
            Cause::NeverFits,
            "It can never fit as the quotas stand: it needs 8 GPUs; ClusterQueue a can give at most 6, even when idle",
        ),
        (
            Site::new().gpus("a", 16).slack().running("a/r", 14),
            Cause::SickNodes,
            "It needs 8 GPUs; ClusterQueue a has 2 of its 16 free and may borrow none, because the slack queue does not lend 16 GPUs while 2 nodes are sick",
        ),
        (
            Site::new().gpus("a", 4).slack(),
            Cause::SickNodes,
            "It needs 8 GPUs; ClusterQueue a can give at most 4, because the slack queue does not lend 16 GPUs while 2 nodes are sick",
        ),
        (
            two().running("a/r", 6).waiting("b/first", 8),
            Cause::QuotaFull,
            "It needs 8 GPUs; what ClusterQueue a has free goes to other work first",
        ),
        (alone(8), Cause::NotYetTried, "It fits, and has yet to be admitted"),
    ];
    for (site, cause, reason) in cases {
        let row = site.waiting("a/it", 8).why("a/it").row;
        assert_eq!((row.reason.as_str(), row.cause), (reason, Some(cause)));
    }
}

#[test]
fn what_can_never_fit_is_ahead_of_no_one_unless_the_line_is_strict() {
    for (strategy, want) in [("BestEffortFIFO", [None, Some(2), Some(1)]), ("StrictFIFO", [Some(2), Some(3), Some(1)])]
    {
        let site =
            Site::new().queue("a", &json!({"nominalQuota": 4}), &json!({"spec": {"queueingStrategy": strategy}}));
        let site = site.running("a/r", 4).waiting("a/huge", 9).waiting("a/small", 1);
        let site = site.job("a/urgent", 1, &json!({"spec": {"priority": 5}}));
        let positions = ["a/huge", "a/small", "a/urgent"].map(|key| site.why(key).row.position);
        // In a strict line nothing behind the head is tried, so nothing is known against it.
        assert_eq!(positions, want, "{strategy}");
    }
}

#[test]
fn the_managers_word_stands_where_we_lack_its_settings_or_the_right_to_look() {
    let said = |reason: &PendingReason| {
        let mut workload = Workload::default();
        workload.wait_for(reason, now());
        json!({"status": workload.status})
    };
    let in_use = FlavorReason::InUse { flavor: "a100".into(), resource: GPU.into(), request: "2".parse().unwrap() };
    let full = said(&PendingReason::NoFlavor { pod_set: "main".into(), flavors: vec![in_use] });
    let mut by_kueue = Workload::default();
    by_kueue.wait("Pending", "couldn't assign flavors", now());
    let site = Site::new().gpus("a", 4).job("a/it", 2, &said(&PendingReason::WaitingForPodsReady));
    let site = site.job("a/other", 1, &json!({"status": by_kueue.status}));
    assert_eq!(site.why("a/it").row.cause, Some(Cause::PodsNotReadyElsewhere));
    assert_eq!(site.why("a/other").row.reason, "couldn't assign flavors");

    // Someone who may read the queues, but only their own Workloads, gets the figures from the queues' status.
    let used = json!({"status": {"flavorsReservation": [{"name": "a100", "resources": [{"name": GPU, "total": 3}]}]}});
    let mut site = Site::new().queue("a", &json!({"nominalQuota": 4}), &used).job("a/it", 2, &full);
    site.0.limits.insert("Workload".into(), Some("a".into()));
    let row = site.why("a/it").row;
    assert!(
        row.reason.starts_with("It needs 2 GPUs; ClusterQueue a has 1 of its 4 free") && row.position.is_none(),
        "{row:?}"
    );
}

#[test]
fn admitted_work_is_followed_to_its_pods() {
    let waits = |reason, message| json!({"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason, "message": message}}}]});
    let unplaced = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes."}]});
    let cases = [
        (json!({"phase": "Running"}), State::Running, "", None),
        (waits("ContainerCreating", ""), State::Starting, "0 of 1 pods have started", None),
        (
            waits("ImagePullBackOff", "no such tag"),
            State::Blocked,
            "It has its quota, but pod p cannot pull its image: no such tag",
            None,
        ),
        (
            waits("CrashLoopBackOff", ""),
            State::Starting,
            "It has its quota, but container main of pod p keeps crashing",
            None,
        ),
        (
            unplaced,
            State::Starting,
            "It has its quota, but no node can take pod p: 0/1 nodes",
            Some("Pods outside any queue hold what it needs: default/notebook (1 GPU)"),
        ),
    ];
    for (status, state, reason, detail) in cases {
        let marks =
            json!({"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": "it"}});
        let pod = json!({"metadata": marks, "status": status});
        let site = Site::new().gpus("a", 8).node("n", "PASS").running("a/it", 8).pod("a/p", 8, &pod);
        let site = site.pod("default/notebook", 1, &json!({"spec": {"nodeName": "n"}}));
        let why = Model::new(&site.0, now()).why("Pod", &Key::new("a", "p")).unwrap();
        assert_eq!((why.row.name.as_str(), why.row.state, why.row.reason.as_str()), ("it", state, reason));
        assert_eq!(why.details.first().map(String::as_str), detail);
    }
}

#[test]
fn what_is_borrowed_is_put_down_to_those_with_idle_quota_all_the_way_up() {
    let within = |cohort: &str| json!({"spec": {"cohortName": cohort}});
    let site = Site::new().put("Cohort", "lab", &json!({"spec": {"parentName": "all"}})).gpus("a", 2).gpus("b", 3);
    let site = site.queue("c", &json!({"nominalQuota": 8}), &within("all"));
    let site = site.queue("d", &json!({"nominalQuota": 8, "lendingLimit": 4}), &within("all")).running("a/r", 11);
    let (mut nodes, mut figures) = (Model::new(&site.0, now()).status().quota, Vec::new());
    while let Some(node) = nodes.pop() {
        let QuotaUse { nominal, used, borrowed, lent, .. } = node.quotas[0];
        figures.push(format!("{} {used}/{nominal} +{borrowed} -{lent}", node.name));
        nodes.extend(node.children);
    }
    let want = ["all 11/21 +0 -0", "d 0/8 +0 -2", "c 0/8 +0 -4", "lab 11/5 +6 -0", "b 0/3 +0 -3", "a 11/2 +9 -0"];
    assert_eq!(figures, want);
}

#[test]
fn owners_and_cohorts_that_go_round_in_a_circle_are_still_shown() {
    let owned = |kind: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": "", "kind": kind, "name": "x", "uid": "", "controller": true}]}});
    let site = Site::new().put("Cohort", "lab", &json!({"spec": {"parentName": "lab"}})).gpus("a", 1);
    let site = site.put("Job", "a/x", &owned("AppWrapper")).put("AppWrapper", "a/x", &owned("Job"));
    let model = Model::new(&site.0, now());
    assert_eq!((model.status().quota[0].children.len(), model.rows(|_| true).len()), (1, 1));
}

#[test]
fn a_pod_behind_the_quota_gate_is_explained() {
    let of_job = json!({"metadata": {
        "labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": "job"},
    }});
    let running = with(of_job.clone(), &json!({"status": {"phase": "Running"}}));
    let stopping = with(running.clone(), &json!({"metadata": {"deletionTimestamp": now()}}));
    let gated = with(of_job, &json!({"spec": {"schedulingGates": [{"name": "berth.dev/quota"}]}}));
    let cases = [
        (
            vec![(2, &running), (2, &gated), (2, &gated)],
            State::Running,
            "2 pods wait behind the gate berth.dev/quota: pod set main is full",
        ),
        (vec![(2, &stopping), (2, &gated)], State::Starting, "the pod that is being deleted"),
        (vec![(8, &gated)], State::Starting, "pod p0 asks for 8 GPUs, and pod set main has 2 GPUs for each"),
        (vec![(2, &gated)], State::Starting, "0 of 1 pods have started"),
    ];
    for (pods, state, words) in cases {
        let mut site = Site::new().gpus("a", 16).running("a/job", 2);
        for (i, (gpus, pod)) in pods.into_iter().enumerate() {
            site = site.pod(&format!("a/p{i}"), gpus, pod);
        }
        let why = site.why("a/job");
        assert!(why.row.state == state && json!(why).to_string().contains(words), "{}", json!(why));
    }
}
