//! The life that a job of each kind leads beside its operator, on simulated nodes.

use std::{collections::BTreeSet, thread};

use anyhow::Result;
use berth_e2e::{Cluster, Manager, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use crate::{
    declared::object,
    kinds::await_why,
    kit::{Api, Team, With, await_eq, condition, pods, workload},
};

/// Enough for any one job.
const CPUS: u32 = 8;
pub(super) const FRAMEWORKS: &str = "batch/job pod jobset.x-k8s.io/jobset trainer.kubeflow.org/trainjob ray.io/raycluster \
    ray.io/rayjob ray.io/rayservice kubeflow.org/mpijob kubeflow.org/pytorchjob kubeflow.org/tfjob \
    kubeflow.org/xgboostjob kubeflow.org/paddlejob kubeflow.org/jaxjob";

pub(crate) struct Case {
    /// That of its namespace.
    pub(crate) name: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) spec: Value,
    /// Such as `head=1 workers=2`. So many pods of each pod set must run.
    pub(crate) pods: &'static str,
    /// The pod sets whose pods end by themselves, which ends the job. Empty for a kind that never ends.
    pub(crate) ends_with: &'static [&'static str],
}

/// A pod of one CPU that takes a second to stop, in which quota that is given back too soon shows.
pub(super) fn template(container: &str) -> Value {
    let mut template = pods("1", 0);
    let main = &mut template["spec"]["containers"][0];
    main["name"] = container.into();
    main["resources"]["requests"]["memory"] = "1Gi".into();
    main["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 1}}});
    template.with(json!({"spec": {"terminationGracePeriodSeconds": 5}}))
}

/// Two flavors that give a pod different things: `spot` a toleration, and `racks` a node.
pub(super) struct Site<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) api: Api,
    pub(super) manager: Manager<'a>,
    _nodes: SimulatedNodes,
}

impl<'a> Site<'a> {
    pub(super) fn start(cluster: &'a Cluster) -> Result<Self> {
        let node = |pool: &str, name: &str| SimulatedNode::new(name).label("pool", pool).label("rack", name);
        let spot = node("spot", "spot").taint("spot", "yes", "NoSchedule").allocatable("cpu", "64");
        let nodes = SimulatedNodes::start(cluster, [spot, node("racks", "a"), node("racks", "b")])?;
        let frameworks: Vec<_> = FRAMEWORKS.split_whitespace().collect();
        let values = json!({"config": {"queue": {"integrations": {"frameworks": frameworks}}}});
        let (api, manager) = (Api::new(cluster), Manager::under_chart(cluster, &["queue"], &values)?);
        let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]);
        api.create(&json!({"kind": "Topology", "metadata": {"name": "racks"}, "spec": {"levels": levels}}));
        for (name, spec) in [
            ("spot", json!({"tolerations": [{"key": "spot", "operator": "Exists"}]})),
            ("racks", json!({"topologyName": "racks"})),
        ] {
            let spec = spec.with(json!({"nodeLabels": {"pool": name}}));
            api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": name}, "spec": spec}));
        }
        Ok(Self { cluster, api, manager, _nodes: nodes })
    }

    pub(super) fn team(&self, name: &str) -> Team<'_> {
        let queue = quota(CPUS, 0).with(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        Team::new(&self.api, name, 0, queue)
    }

    /// Takes the cases through their lives side by side.
    pub(super) fn play(&mut self, cases: &[Case]) -> Result<()> {
        // A default queue must take nothing that an operator makes.
        cases.iter().for_each(|case| self.team(case.name).add_default_queue());
        self.each(cases, |case, team| case.start_and_preempt(self.cluster, team));
        self.manager.ensure_within_rights()?;
        self.manager.restart()?;
        self.each(cases, |case, team| {
            case.resume(team);
            case.end_in_each_way(team);
        });
        self.manager.ensure_within_rights()
    }

    fn each(&self, cases: &[Case], act: impl Fn(&Case, &Team) + Sync) {
        let (api, act) = (&self.api, &act);
        thread::scope(|scope| {
            for case in cases {
                let thread = thread::Builder::new().name(case.name.into());
                thread.spawn_scoped(scope, move || act(case, &Team { api, name: case.name.into() })).unwrap();
            }
        });
    }
}

impl Case {
    fn start_and_preempt(&self, cluster: &Cluster, team: &Team) {
        let job = format!("{}/job", self.kind.rsplit('/').next().unwrap().to_lowercase());
        team.create(object(self.kind, "job", &self.spec));
        self.await_running(team, "spot");
        await_why(cluster, team, &job, "is running in queue main");
        self.preempt(team, "spot");
        await_why(cluster, team, &job, "urgent");
    }

    /// On the other flavor, and then on the same one as soon as it has stopped.
    fn resume(&self, team: &Team) {
        set_quota(team, CPUS, CPUS);
        self.await_running(team, "racks");
        set_quota(team, 0, CPUS);
        team.delete("Workload", "urgent");
        await_eq("0", || team.cluster_queue()["status"]["flavorsReservation"][0]["resources"][0]["total"].clone());
        self.preempt(team, "racks");
        team.delete("Workload", "urgent");
        self.await_running(team, "racks");
    }

    /// It succeeds, a namesake fails, and a third is deleted as it runs.
    fn end_in_each_way(&self, team: &Team) {
        for phase in ["Succeeded", "Failed"].into_iter().filter(|_| !self.ends_with.is_empty()) {
            self.end(team, phase);
            self.delete(team);
            team.create(object(self.kind, "job", &self.spec));
            self.await_running(team, "racks");
        }
        self.delete(team);
    }

    pub(crate) fn end(&self, team: &Team, phase: &str) {
        self.end_pods(team, phase);
        await_eq(phase, || condition(&team.workload("job"), "Finished")["reason"].clone());
        assert_eq!(summary(&live(team)), "", "they outlive their quota");
    }

    pub(super) fn end_pods(&self, team: &Team, phase: &str) {
        for pod in live(team).iter().filter(|pod| self.ends_with.contains(&pod_set(pod))) {
            end_pod(team, pod, phase);
        }
    }

    /// Every pod must run and be the job's, and the job must count as ready.
    #[track_caller]
    pub(super) fn await_running(&self, team: &Team, flavor: &str) {
        await_eq(json!([self.pods, [flavor], "job=admitted", "True"]), || {
            let mut pods = live(team);
            pods.retain(|pod| pod["status"]["phase"] == "Running");
            let pools: BTreeSet<_> =
                pods.iter().filter_map(|pod| pod["spec"]["nodeSelector"]["pool"].as_str()).collect();
            let states = team.states().replace(" urgent=admitted", "");
            json!([summary(&pods), pools, states, condition(&team.workload("job"), "PodsReady")["status"]])
        });
        for pod in live(team) {
            let is_pinned = pod["spec"]["nodeSelector"]["kubernetes.io/hostname"].is_string();
            assert_eq!(is_pinned, flavor == "racks", "{pod}");
        }
    }

    #[track_caller]
    pub(super) fn preempt(&self, team: &Team, flavor: &str) {
        let mut urgent = workload("urgent", &CPUS.to_string()).with(json!({"spec": {"priority": 9}}));
        urgent["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] = json!({"pool": flavor});
        team.create(urgent);
        team.await_states("job=waiting urgent=admitted");
        assert_eq!(summary(&live(team)), "", "{} has given its quota back too soon", self.name);
    }

    #[track_caller]
    pub(crate) fn delete(&self, team: &Team) {
        team.delete(self.kind, "job");
        await_eq([0; 2], || ["Pod", "Workload"].map(|kind| team.list(kind).len()));
        await_eq(0, || team.cluster_queue()["status"]["reservingWorkloads"].clone());
    }
}

/// Returns once the manager knows of it.
fn set_quota(team: &Team, spot: u32, racks: u32) {
    let queue = team.api.patch("ClusterQueue", &team.name, &json!({"spec": quota(spot, racks)}));
    await_eq(queue["metadata"]["generation"].clone(), || {
        condition(&team.cluster_queue(), "Active")["observedGeneration"].take()
    });
}

fn quota(spot: u32, racks: u32) -> Value {
    let flavor = |(name, cpus)| {
        let resources = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": "99Gi"}]);
        json!({"name": name, "resources": resources})
    };
    let flavors = [("spot", spot), ("racks", racks)].map(flavor);
    json!({"resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": flavors}]})
}

/// The pods that have been let through their gates, and have not ended.
pub(crate) fn live(team: &Team) -> Vec<Value> {
    let has_ended = |pod: &Value| pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
    team.list("Pod").into_iter().filter(|pod| pod["spec"]["schedulingGates"].is_null() && !has_ended(pod)).collect()
}

fn pod_set(pod: &Value) -> &str {
    pod["metadata"]["labels"]["kueue.x-k8s.io/podset"].as_str().unwrap_or("none")
}

pub(crate) fn summary(pods: &[Value]) -> String {
    let sets: BTreeSet<_> = pods.iter().map(pod_set).collect();
    let count = |set: &str| format!("{set}={}", pods.iter().filter(|pod| pod_set(pod) == set).count());
    sets.into_iter().map(count).collect::<Vec<_>>().join(" ")
}

/// The operator may have deleted it on seeing another end.
fn end_pod(team: &Team, pod: &Value, phase: &str) {
    let ended =
        json!({"ready": false, "state": {"running": null, "terminated": {"exitCode": u8::from(phase == "Failed")}}});
    let containers = pod["status"]["containerStatuses"].as_array().unwrap().iter();
    let containers: Value = containers.map(|container| container.clone().with(ended.clone())).collect();
    let patch = json!({"status": {"phase": phase, "containerStatuses": containers}});
    let reply = team.api.try_patch("Pod", &team.key(pod["metadata"]["name"].as_str().unwrap()), &patch);
    assert!([200, 404].contains(&reply.code), "{reply:?}");
}
