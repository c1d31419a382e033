//! What a user with the role `berth-user` in one namespace can get a manager with the chart's rights to do.

mod limits;
mod quota;
mod reach;

use std::sync::LazyLock;

use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use crate::{
    appwrapper::wrapper,
    kit::{Api, Team, With, await_eq, job, pods},
};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const ELASTIC: &str = "inference.kubedl.io/v1alpha1/ElasticBatchJob";
const WORKFLOW: &str = "flyte.lyft.com/v1alpha1/FlyteWorkflow";
const JOB_SET: &str = "jobset.x-k8s.io/v1alpha2/JobSet";

struct Site {
    cluster: &'static Cluster,
    admin: Api,
    manager: Manager<'static>,
    _nodes: SimulatedNodes,
}

fn site() -> &'static Site {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Level::Control).unwrap());
    static SITE: LazyLock<Site> = LazyLock::new(|| {
        let (admin, store) = (Api::new(&CLUSTER), CLUSTER.scratch_path("store"));
        std::fs::create_dir_all(&store).unwrap();
        // It stands for every declared kind. Nothing runs it.
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        admin.create(
            &json!({"kind": "CustomResourceDefinition", "metadata": {"name": "jobsets.jobset.x-k8s.io"}, "spec": {
                "group": "jobset.x-k8s.io", "scope": "Namespaced", "names": {"kind": "JobSet", "plural": "jobsets"},
                "versions": [{"name": "v1alpha2", "served": true, "storage": true, "schema": schema}],
            }}),
        );
        let storage = json!({"url": format!("file://{}", store.display()), "volume": {"hostPath": {"path": store}}});
        let controllers = ["queue", "accounting", "appwrapper", "elastic-batch", "workflow"];
        let queue = json!({"resources": {"excludeResourcePrefixes": ["memory"]}});
        let values = json!({"config": {"queue": queue, "workflow": {"storage": storage}}});
        Site {
            cluster: &CLUSTER,
            manager: Manager::under_chart(&CLUSTER, &controllers, &values).unwrap(),
            _nodes: SimulatedNodes::start(&CLUSTER, [SimulatedNode::new("node").allocatable("cpu", "1000")]).unwrap(),
            admin,
        }
    });
    &SITE
}

/// A namespace whose queue serves it alone, and the client of its one user.
struct Tenant {
    admin: Team<'static>,
    api: Api,
}

impl Tenant {
    fn new(name: &str, cpu: u32) -> Self {
        let Site { cluster, admin, .. } = site();
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
        let admin = Team::new(admin, name, cpu, json!({"namespaceSelector": selector}));
        admin.create(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "user"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "berth-user"},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": name}],
        }));
        let tenant = Self { api: Api::with(cluster, &cluster.kubeconfig_for(name, "default").unwrap()), admin };
        await_eq(201, || tenant.user().dry_run(workflow("probe", "1")).code);
        tenant
    }

    fn user(&self) -> Team<'_> {
        Team { api: &self.api, name: self.admin.name.clone() }
    }

    /// The names of the pods that have a node and are not being deleted.
    fn running(&self) -> Vec<String> {
        let is_up = |pod: &Value| pod["spec"]["nodeName"].is_string() && pod["metadata"]["deletionTimestamp"].is_null();
        let pods = self.admin.list("Pod").into_iter().filter(is_up);
        pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let (version, kind) = kind.rsplit_once('/').unwrap();
    let metadata = json!({"name": name, "labels": {QUEUE: "main"}});
    json!({"apiVersion": version, "kind": kind, "metadata": metadata}).with(Value::from_iter([("spec", spec)]))
}

fn replicated(kind: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let template = pods("1", 0).with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": null}}));
    object(kind, name, json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template}))
}

fn job_set(name: &str, replicas: u32) -> Value {
    let jobs = json!({"name": "all", "replicas": replicas, "template": {"spec": {"template": pods("1", 0)}}});
    object(JOB_SET, name, json!({"replicatedJobs": [jobs]}))
}

fn wrapped(name: &str, objects: &[Value]) -> Value {
    wrapper(name, objects).with(crate::appwrapper::in_queue())
}

fn inner_job(name: &str) -> Value {
    job(name, "1", 0).with(json!({"apiVersion": "batch/v1", "metadata": {"labels": null}}))
}

fn workers(spec: Value) -> Value {
    json!({"spec": {"elasticBatchReplicaSpecs": Value::from_iter([("Worker", spec)])}})
}

fn elastic(name: &str) -> Value {
    object(ELASTIC, name, json!({})).with(workers(json!({"template": pods("1", 0)})))
}

/// A patch that sets the pod of a workflow's one task.
fn task(cpu: &str) -> Value {
    let pod = json!({"podSpec": pods(cpu, 0)["spec"], "primaryContainerName": "main"});
    json!({"tasks": {"t": {"id": {"name": "t"}, "type": "sidecar", "taskTypeVersion": 2, "k8sPod": pod}}})
}

fn workflow(name: &str, cpu: &str) -> Value {
    let nodes = json!({"nodes": {"n0": {"kind": "task", "task": "t"}}});
    let id = json!({"executionId": {"project": "p", "domain": "d", "name": name}});
    object(WORKFLOW, name, nodes).with(id).with(task(cpu))
}

/// One of each kind, with one pod of one CPU.
fn every_kind() -> [Value; 8] {
    [
        job("job", "1", 0),
        object("v1/Pod", "pod", pods("1", 0)["spec"].take()),
        replicated("apps/v1/Deployment", "deployment"),
        replicated("apps/v1/StatefulSet", "set"),
        job_set("jobset", 1),
        wrapped("wrapper", &[inner_job("wrapped")]),
        elastic("elastic"),
        workflow("workflow", "1"),
    ]
}
