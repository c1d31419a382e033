//! Objects as Kueue v0.19.2 and AppWrapper v1.2.1 leave them, each part written under the field manager that owns it.

use anyhow::Result;
use berth_e2e::{Cluster, chart};
use http::Method;
use serde_json::{Value, json};

use crate::{
    appwrapper::WRAPPER,
    kit::{Api, Team, With, cluster_queue, job, pods},
};

pub(crate) const KUEUE_LEASE: &str = "kueue-system/c1f6bfd2.kueue.x-k8s.io";
pub(super) const WRAPPER_LEASE: &str = "appwrapper-system/f134c674.codeflare.dev";
pub(super) const IN_USE: &str = "kueue.x-k8s.io/resource-in-use";
const MANAGED: &str = "kueue.x-k8s.io/managed";

/// The CRDs under Kueue's Helm release, a webhook of each controller that no request reaches, and their Leases.
pub(super) fn installation(cluster: &Cluster, api: &Api) -> Result<()> {
    installation_with(cluster, api, &[])
}

/// With the CRDs of these controllers of Berth's too.
pub(super) fn installation_with(cluster: &Cluster, api: &Api, more: &[&str]) -> Result<()> {
    let mut crds = chart::render(&chart::with_only(&[&["queue", "appwrapper"], more].concat(), &json!({}))?)?;
    crds.retain(|object| object["kind"] == "CustomResourceDefinition");
    for crd in &mut crds {
        let release = json!({"meta.helm.sh/release-name": "kueue", "meta.helm.sh/release-namespace": "kueue-system"});
        crd["metadata"]["annotations"] = if crd["spec"]["group"] == "kueue.x-k8s.io" { release } else { json!({}) };
        crd["spec"]["conversion"] = json!({"strategy": "None"});
    }
    chart::apply(cluster, &crds)?;
    for (owner, hook, lease) in [("kueue", "mclusterqueue", KUEUE_LEASE), ("appwrapper", "mappwrapper", WRAPPER_LEASE)]
    {
        let service = json!({"name": format!("{owner}-webhook-service"), "namespace": format!("{owner}-system")});
        api.create(&json!({"kind": "Namespace", "metadata": {"name": service["namespace"]}}));
        api.create(&json!({"kind": "MutatingWebhookConfiguration", "metadata": {"name": owner}, "webhooks": [{
            "name": format!("{hook}.kb.io"), "clientConfig": {"service": service},
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
        }]}));
        hold(api, lease, "manager", 3600);
    }
    Ok(())
}

/// Takes a Lease, or with no holder, gives it up.
pub(crate) fn hold(api: &Api, lease: &str, holder: &str, seconds: u32) {
    let (namespace, name) = lease.split_once('/').unwrap();
    let now = format!("{:.6}", jiff::Timestamp::now());
    let spec = json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}});
    if api.try_patch("Lease", lease, &spec).code == 404 {
        api.create(&spec.with(json!({"kind": "Lease", "metadata": {"namespace": namespace, "name": name}})));
    }
}

fn condition(r#type: &str, status: &str, reason: &str) -> Value {
    json!({"type": r#type, "status": status, "reason": reason, "message": "", "lastTransitionTime": jiff::Timestamp::now()})
}

pub(super) fn owned_by(owner: &Value, is_controller: bool) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]});
    reference.with(if is_controller { json!({"controller": true, "blockOwnerDeletion": true}) } else { json!({}) })
}

/// That of a set's Workload, where `name` stands for the set or one of its replicas.
pub(super) fn workload_name(set: &Value, name: &str) -> String {
    let [version, kind, uid] =
        [&set["apiVersion"], &set["kind"], &set["metadata"]["uid"]].map(|it| it.as_str().unwrap());
    let identity = format!("{kind}\n{}\n{name}\n{uid}", version.split('/').next().unwrap());
    let [a, b, c, ..] = <[u8; 20]>::from(<sha1::Sha1 as sha1::Digest>::digest(identity));
    format!("{}-{name}-{a:02x}{b:02x}{:x}", kind.to_lowercase(), c >> 4)
}

/// What a start adds to a pod or its template.
pub(super) fn started(workload: &str, pod_set: &str) -> Value {
    let labels = json!({
        "kueue.x-k8s.io/cluster-queue-name": "team", "kueue.x-k8s.io/local-queue-name": "main",
        "kueue.x-k8s.io/podset": pod_set,
    });
    let metadata = json!({"labels": labels, "annotations": {"kueue.x-k8s.io/workload": workload}});
    json!({"metadata": metadata, "spec": {"nodeSelector": {"pool": "a"}}})
}

/// A queue and its work. Every pod asks for one CPU.
pub(super) struct Site<'a>(pub(super) Team<'a>);

impl<'a> Site<'a> {
    pub(super) fn new(api: &'a Api, cpu: u32) -> Self {
        let (team, guarded) = (Team::in_namespace(api, "team"), json!({"metadata": {"finalizers": [IN_USE]}}));
        let flavor =
            json!({"kind": "ResourceFlavor", "metadata": {"name": "default"}, "spec": {"nodeLabels": {"pool": "a"}}});
        api.create(&flavor.with(guarded.clone()));
        api.create(&cluster_queue("team", cpu.into()).with(guarded));
        team.add_local_queue("main");
        Self(team)
    }

    pub(super) fn create(&self, object: Value) -> Value {
        self.0.api.post(&object.with(json!({"metadata": {"namespace": "team"}})), "fieldManager=kueue").ok()
    }

    /// One with no controller among its owners is a pod group's.
    pub(super) fn workload(&self, name: &str, owners: &[Value], pod_set: (&str, u32), is_admitted: bool) {
        self.workload_with(name, owners, pod_set, is_admitted, (json!({}), json!({})));
    }

    /// With patches for its template and its assignment.
    pub(super) fn workload_with(
        &self,
        name: &str,
        owners: &[Value],
        (pod_set, count): (&str, u32),
        is_admitted: bool,
        patches: (Value, Value),
    ) {
        let marks = match owners[0]["controller"] == true {
            true => json!({"labels": {"kueue.x-k8s.io/job-uid": owners[0]["uid"]}}),
            false => json!({"annotations": {"kueue.x-k8s.io/is-group-workload": "true"}}),
        };
        let topology = json!({"podIndexLabel": "batch.kubernetes.io/job-completion-index"});
        let pod_sets = json!([{"name": pod_set, "count": count, "template": pods("1", 0).with(patches.0), "topologyRequest": topology}]);
        self.create(json!({
            "kind": "Workload",
            "metadata": marks.with(json!({"name": name, "ownerReferences": owners, "finalizers": [IN_USE]})),
            "spec": {"active": true, "priority": 0, "queueName": "main", "podSets": pod_sets},
        }));

        let usage = json!({"cpu": count.to_string()});
        let assignment =
            json!({"name": pod_set, "count": count, "flavors": {"cpu": "default"}, "resourceUsage": usage})
                .with(patches.1);
        let (admission, ready) = match is_admitted {
            true => (
                json!({
                    "admission": {"clusterQueue": "team", "podSetAssignments": [assignment]},
                    "conditions": (["QuotaReserved", "Admitted"].map(|r#type| condition(r#type, "True", r#type))),
                }),
                condition("PodsReady", "True", "Started"),
            ),
            false => (
                json!({
                    "resourceRequests": [{"name": pod_set, "resources": usage}],
                    "conditions": [condition("QuotaReserved", "False", "Pending")],
                }),
                condition("PodsReady", "False", "WaitForStart"),
            ),
        };
        for (manager, status) in
            [("kueue-admission", admission), ("kueue-job-controller-PodsReady", json!({"conditions": [ready]}))]
        {
            self.0.api.apply_status("Workload", &self.0.key(name), manager, &status).ok();
        }
    }

    pub(super) fn run_pod(&self, name: &str, template: Value) -> Value {
        self.create(template.with(json!({"kind": "Pod", "metadata": {"name": name}})));
        self.0.patch(
            "Pod",
            name,
            json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
        )
    }

    fn run_job(&self, job: Value) -> Value {
        let job = self.create(job);
        let name = job["metadata"]["name"].as_str().unwrap();
        let owners = json!({"metadata": {"ownerReferences": [owned_by(&job, true)]}});
        self.run_pod(&format!("{name}-x7k2p"), job["spec"]["template"].clone().with(owners));
        self.0.patch("Job", name, json!({"status": {"startTime": jiff::Timestamp::now(), "active": 1, "ready": 1}}))
    }

    pub(super) fn job(&self, name: &str, is_admitted: bool) {
        let (workload, job) = (format!("job-{name}-07954"), job(name, "1", 0));
        let job = match is_admitted {
            true => self.run_job(job.with(json!({"spec": {"template": started(&workload, "main")}}))),
            false => self.create(job.with(json!({"spec": {"suspend": true}}))),
        };
        self.workload(&workload, &[owned_by(&job, true)], ("main", 1), is_admitted);
    }

    pub(super) fn managed_pod() -> Value {
        pods("1", 0).with(json!({"metadata": {
            "labels": {"kueue.x-k8s.io/queue-name": "main", MANAGED: "true"},
            "annotations": {"kueue.x-k8s.io/role-hash": "36033dd2"},
            "finalizers": [MANAGED],
        }}))
    }

    pub(super) fn pod(&self, name: &str, is_admitted: bool) {
        let workload = format!("pod-{name}-1f494");
        let gates = json!([{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]);
        let gated = json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"schedulingGates": gates}});
        let pod = match is_admitted {
            true => self.run_pod(name, Self::managed_pod().with(started(&workload, "main"))),
            false => self.create(Self::managed_pod().with(gated)),
        };
        self.workload(&workload, &[owned_by(&pod, true)], ("main", 1), is_admitted);
    }

    /// Of two running pods.
    pub(super) fn group(&self, name: &str) {
        let marks = json!({"metadata": {
            "labels": {"kueue.x-k8s.io/pod-group-name": name},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
        }});
        let pod = Self::managed_pod().with(marks).with(started(name, "36033dd2"));
        let owners = [0, 1].map(|i| owned_by(&self.run_pod(&format!("{name}-{i}"), pod.clone()), false));
        self.workload(name, &owners, ("36033dd2", 2), true);
    }

    /// Of one running pod. Returns its Workload's name, which depends on its UID.
    pub(super) fn stateful_set(&self, name: &str) -> String {
        let (labels, parent) = (json!({"app": name}), json!({"kueue.x-k8s.io/pod-suspending-parent": "statefulset"}));
        let template = pods("1", 0)
            .with(json!({"metadata": {"labels": labels, "annotations": parent}, "spec": {"restartPolicy": "Always"}}));
        let set = self.create(json!({
            "kind": "StatefulSet", "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}},
            "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template},
        }));
        let workload = workload_name(&set, name);
        let annotations = json!({
            "kueue.x-k8s.io/pod-group-name": workload, "kueue.x-k8s.io/prebuilt-workload-name": workload,
            "kueue.x-k8s.io/pod-group-fast-admission": "true", "kueue.x-k8s.io/pod-group-serving": "true",
            "kueue.x-k8s.io/pod-group-total-count": "1", "kueue.x-k8s.io/role-hash": "main",
        });
        let marks = json!({"annotations": annotations, "ownerReferences": [owned_by(&set, true)], "finalizers": null});
        let pod = Self::managed_pod().with(template).with(json!({"metadata": marks})).with(started(&workload, "main"));
        let pod = self.run_pod(&format!("{name}-0"), pod);
        self.workload(&workload, &[owned_by(&set, false), owned_by(&pod, false)], ("main", 1), true);
        workload
    }

    /// Its Job has a RuntimeClass, which Kueue leaves out of the Workload.
    pub(super) fn wrapper(&self, name: &str, is_admitted: bool) {
        self.0.api.post(&json!({"kind": "RuntimeClass", "metadata": {"name": "vm"}, "handler": "vm"}), "");
        let (workload, pod_set, child) =
            (format!("appwrapper-{name}-1ab99"), format!("{name}-0"), format!("{name}-job"));
        let template = pods("1", 0).with(json!({"spec": {"runtimeClassName": "vm"}}));
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": child}, "spec": {"template": template}});
        let start = started(&workload, &pod_set);
        let infos = is_admitted.then(|| [start["metadata"].clone().with(start["spec"].clone())]);
        let wrapper = self.create(json!({
            "apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper",
            "metadata": {
                "name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"},
                "finalizers": is_admitted.then_some(["workload.codeflare.dev/finalizer"]),
            },
            "spec": {"suspend": (!is_admitted).then_some(true), "components": [{"template": job, "podSetInfos": infos}]},
        }));

        let pod_sets = json!([{"path": "template.spec.template", "replicas": 1}]);
        let component = json!({"apiVersion": "", "kind": "", "name": "", "podSets": pod_sets});
        let mut status = json!({"phase": "Suspended", "componentStatus": [component]});
        if is_admitted {
            let tracked = json!({"metadata": {"labels": {"workload.codeflare.dev/appwrapper": name}}});
            let owners = json!({"ownerReferences": [owned_by(&wrapper, true)]});
            self.run_job(
                job.with(tracked.clone()).with(json!({"metadata": owners, "spec": {"template": start.with(tracked)}})),
            );
            let created = [condition("ResourcesDeployed", "True", "ComponentCreatedSuccessfully")];
            let conditions = [
                condition("QuotaReserved", "True", "Resuming"),
                condition("ResourcesDeployed", "True", "Resuming"),
                condition("PodsReady", "True", "SufficientPodsReady"),
                condition("Unhealthy", "False", "Resuming"),
            ];
            let component =
                component.with(json!({"apiVersion": "batch/v1", "kind": "Job", "name": child, "conditions": created}));
            status = json!({"phase": "Running", "conditions": conditions, "componentStatus": [component]});
        }
        let (version, _) = WRAPPER.rsplit_once('/').unwrap();
        let url = format!("/apis/{version}/namespaces/team/appwrappers/{name}/status?fieldManager=manager");
        self.0.api.request(Method::PATCH, &url, "application/merge-patch+json", &json!({"status": status})).ok();
        self.workload(&workload, &[owned_by(&wrapper, true)], (&pod_set, 1), is_admitted);
    }
}
