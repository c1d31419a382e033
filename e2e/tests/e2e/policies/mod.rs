//! QueuePolicies, and the users that they are about.

mod classes;
mod rules;
mod submitters;

use serde_json::{Value, json};

use crate::kit::{Api, Reply, Team, With, await_eq, condition, job, pods, shared};

const POLICY: &str = "berth.dev/v1alpha1/QueuePolicy";
const SUBMITTER: &str = "berth.dev/submitter";

/// A ServiceAccount that may run work in one namespace.
struct User {
    api: Api,
    namespace: String,
    name: String,
}

impl User {
    fn new(team: &Team, name: &str) -> Self {
        let resources =
            ["appwrappers", "cronjobs", "deployments", "elasticbatchjobs", "jobs", "pods", "replicasets", "workloads"];
        let named =
            |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
        team.create(json!({"kind": "ServiceAccount", "metadata": {"name": name}}));
        team.create(
            named("Role").with(json!({"rules": [{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]})),
        );
        let binding =
            json!({"subjects": [{"kind": "ServiceAccount", "name": name}], "roleRef": {"kind": "Role", "name": name}});
        team.create(named("RoleBinding").with(binding));
        let cluster = shared().cluster;
        let user = Self {
            api: Api::with(cluster, &cluster.kubeconfig_for(&team.name, name).unwrap()),
            namespace: team.name.clone(),
            name: format!("system:serviceaccount:{}:{name}", team.name),
        };
        await_eq(201, || user.dry_run(job("probe", "1", 0)).code);
        user
    }

    fn post(&self, object: Value, query: &str) -> Reply {
        self.api.post(&object.with(json!({"metadata": {"namespace": self.namespace}})), query)
    }

    #[track_caller]
    fn create(&self, object: Value) -> Value {
        self.post(object, "").ok()
    }

    fn dry_run(&self, object: Value) -> Reply {
        self.post(object, "dryRun=All")
    }

    fn patch(&self, kind: &str, name: &str, patch: &Value) -> Reply {
        self.api.try_patch(kind, &format!("{}/{name}", self.namespace), patch)
    }
}

fn policy(name: &str, queue: &str, spec: Value) -> Value {
    let spec = json!({"clusterQueues": [queue]}).with(spec);
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "QueuePolicy", "metadata": {"name": name}, "spec": spec})
}

/// Puts the team's queue under a policy of its name, and waits until the manager knows.
#[track_caller]
fn enact(team: &Team, spec: Value) {
    team.api.create(&policy(&team.name, &team.name, spec));
    await_eq("Ready", || condition(&team.api.get(POLICY, &team.name), "Active")["reason"].clone());
}

/// It makes one Job at a time, the first within seconds.
fn cron_job(name: &str, job: &Value) -> Value {
    let template = json!({"metadata": {"labels": job["metadata"]["labels"]}, "spec": job["spec"]});
    let spec = json!({"schedule": "@every 2s", "concurrencyPolicy": "Forbid", "jobTemplate": template});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec})
}

fn deployment(name: &str) -> Value {
    let template =
        pods("1", 0).with(json!({"metadata": {"labels": {"app": name}}, "spec": {"restartPolicy": "Always"}}));
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"kind": "Deployment", "metadata": job(name, "1", 0)["metadata"], "spec": spec})
}

fn lone_pod(name: &str) -> Value {
    pods("1", 0).with(json!({"kind": "Pod", "metadata": job(name, "1", 0)["metadata"]}))
}

fn submitter(object: &Value) -> Value {
    object["metadata"]["annotations"][SUBMITTER].clone()
}

/// The submitters of the team's Workloads whose names start so.
fn submitters(team: &Team, prefix: &str) -> Value {
    let is_sought = |workload: &&Value| workload["metadata"]["name"].as_str().unwrap().starts_with(prefix);
    team.list("Workload").iter().filter(is_sought).map(submitter).collect()
}
