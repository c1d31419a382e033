//! The three clusters. The manager reaches each through a proxy, with the rights that the chart and the manual give it.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::Result;
use berth_e2e::{Cluster, Manager, ManagerOptions, Run, SimulatedNode, SimulatedNodes, berth_binary, chart, free_port};
use http::Method;
use serde_json::{Value, json};

use crate::{
    declared::{JOB_SET, install},
    faults::proxy::{Fate, Proxy, Write},
    kit::{Api, Team, With, await_eq, condition},
};

pub(crate) const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/multikueue");
pub(super) const TOKEN: &str = "t0ken-of-the-worker";
pub(super) const LOST_AFTER_SECONDS: i64 = 12;
/// A kind that Berth only carries. Its own controller makes its Workloads.
pub(super) const RUN: &str = "example.com/v1/Run";
const NAMES: [&str; 2] = ["east", "west"];
const OF_WORKERS: [&str; 3] = ["queue", "appwrapper", "elastic-batch"];

pub(super) struct Site<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) api: Api,
    pub(super) proxy: Proxy,
    pub(super) manager: Manager<'a>,
    pub(super) workers: [Worker<'a>; 2],
    /// The folder from which it may read kubeconfigs.
    pub(super) kubeconfigs: PathBuf,
    _nodes: SimulatedNodes,
}

pub(super) struct Worker<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) api: Api,
    pub(super) proxy: Proxy,
    pub(super) kubeconfig: String,
    _manager: Manager<'a>,
    _nodes: SimulatedNodes,
}

fn values() -> Value {
    json!({"config": {"queue": {"integrations": {"externalFrameworks": ["Run.v1.example.com"]}}}})
}

fn node(cpu: &str) -> [SimulatedNode; 1] {
    [SimulatedNode::new("node").allocatable("cpu", cpu).allocatable("pods", "1000")]
}

impl<'a> Worker<'a> {
    fn start(cluster: &'a Cluster) -> Result<Self> {
        let api = Api::new(cluster);
        [JOB_SET, RUN].iter().for_each(|kind| install(&api, kind, None));
        let manager = Manager::under_chart(cluster, &OF_WORKERS, &values())?;
        cluster.kubectl(&["apply", "--filename", &format!("{FILES}/worker.yaml")])?;
        cluster.kubectl(&["create", "clusterrole", "runs", "--verb=*", "--resource=runs.example.com"])?;
        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            "runs",
            "--clusterrole=runs",
            "--serviceaccount=multikueue:manager",
        ])?;
        let proxy = Proxy::start(cluster, &cluster.kubeconfig_for("multikueue", "manager")?)?;
        let (kubeconfig, nodes) = (proxy.secure_kubeconfig(TOKEN)?, SimulatedNodes::start(cluster, node("1000"))?);
        Ok(Self { cluster, api, proxy, kubeconfig, _manager: manager, _nodes: nodes })
    }
}

impl<'a> Site<'a> {
    pub(super) fn start(cluster: &'a Cluster, workers: &'a [Cluster; 2]) -> Result<Self> {
        let [east, west] = thread::scope(|scope| {
            workers.each_ref().map(|it| scope.spawn(|| Worker::start(it))).map(|start| start.join().unwrap())
        });
        let (api, workers, kubeconfigs) = (Api::new(cluster), [east?, west?], cluster.scratch_path("kubeconfigs"));
        std::fs::create_dir(&kubeconfigs)?;
        [JOB_SET, RUN].iter().for_each(|kind| install(&api, kind, None));

        let settings = json!({"workerLostTimeout": format!("{LOST_AFTER_SECONDS}s"), "kubeconfigDirectory": kubeconfigs, "externalFrameworks": [{"name": "Run.v1.example.com"}]});
        let (controllers, port) = ([&OF_WORKERS[..], &["multikueue"]].concat(), free_port()?);
        let rules = json!([{"apiGroups": ["example.com"], "resources": ["runs", "runs/status"], "verbs": ["list", "watch", "patch"]}]);
        let values = values().with(json!({"config": {"queue": {"multiKueue": settings}}}));
        let values =
            chart::with_only(&controllers, &values)?.with(json!({"controllers": {"multikueue": {"rules": rules}}}));
        let mut objects = chart::render(&values)?;
        let config = Some(chart::config(&objects)?.to_owned());
        objects.retain(|object| object["kind"] != "Deployment");
        chart::apply(cluster, &objects)?;
        let proxy = Proxy::start(cluster, &cluster.kubeconfig_for(chart::NAMESPACE, "berth")?)?;
        let options = ManagerOptions {
            config,
            args: vec![
                format!("--controllers={}", controllers.join(",")),
                format!("--webhook-url=https://127.0.0.1:{port}"),
            ],
            skip_install: true,
            kubeconfig: Some(cluster.write_file("kubeconfig", &proxy.kubeconfig())?),
            webhook_port: Some(port),
            ..ManagerOptions::default()
        };
        let manager = Manager::start(cluster, options)?;
        chart::await_webhooks(cluster, &objects)?;
        cluster.kubectl(&["apply", "--filename", &format!("{FILES}/manager.yaml")])?;

        // It is too small for most of the jobs, which must not matter, and would show a pod that is let run here.
        let nodes = SimulatedNodes::start(cluster, node("1"))?;
        let site = Self { cluster, api, proxy, manager, workers, kubeconfigs, _nodes: nodes };
        for (name, worker) in NAMES.iter().zip(&site.workers) {
            site.add_secret(name, &worker.kubeconfig);
        }
        await_eq("Active", || condition(&site.api.get("AdmissionCheck", "workers"), "Active")["reason"].clone());
        Ok(site)
    }

    pub(super) fn add_secret(&self, name: &str, kubeconfig: &str) {
        let metadata = json!({"namespace": chart::NAMESPACE, "name": name});
        self.api.create(&json!({"kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}}));
    }

    /// The condition `Active` of a MultiKueueCluster.
    pub(super) fn connection(&self, worker: &str) -> Value {
        condition(&self.api.get("MultiKueueCluster", worker), "Active")
    }

    /// A namespace and its queues on the manager, on east and on west, with so many CPUs.
    pub(super) fn teams(&self, name: &str, cpus: [u32; 3]) -> [Team<'_>; 3] {
        let spec = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
        let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}});
        let [east, west] = [0, 1].map(|i| Team::new(&self.workers[i].api, name, cpus[i + 1], spec.clone()));
        for team in [&east, &west] {
            let mut binding = team.api.get("rbac.authorization.k8s.io/v1/RoleBinding", "research/multikueue-writer");
            binding["metadata"] = json!({"name": "multikueue-writer"});
            team.create(binding);
        }
        [Team::new(&self.api, name, cpus[0], spec.with(checks)), east, west]
    }

    /// The same, for those that exist.
    pub(super) fn teams_named(&self, name: &str) -> [Team<'_>; 3] {
        [&self.api, &self.workers[0].api, &self.workers[1].api].map(|api| Team { api, name: name.to_owned() })
    }

    /// One rule for the manager's writes to all three.
    pub(super) fn on_write(&self, rule: impl FnMut(&Write) -> Fate + Send + 'static) {
        let rule = Arc::new(Mutex::new(rule));
        for proxy in self.proxies() {
            let rule = rule.clone();
            proxy.on_write(move |write, _| rule.lock().unwrap()(write));
        }
    }

    pub(super) fn proxies(&self) -> [&Proxy; 3] {
        [&self.proxy, &self.workers[0].proxy, &self.workers[1].proxy]
    }

    /// Every copy of a job that has ever been made in a namespace, such as `a@east a@west b@east`.
    pub(super) fn runs(&self, namespace: &str) -> String {
        let is_run = |write: &Write| {
            let is_made = write.method == Method::POST && write.answer.is_some_and(|answer| answer.code == 201);
            is_made && write.namespace == namespace && write.resource != "workloads"
        };
        let of_worker = |(name, worker): (&'static str, &Worker)| {
            let writes = worker.proxy.writes().into_iter().filter(is_run);
            writes.map(move |write| format!("{}@{name}", write.body["metadata"]["name"].as_str().unwrap()))
        };
        let mut runs: Vec<_> = NAMES.into_iter().zip(&self.workers).flat_map(of_worker).collect();
        runs.sort();
        runs.join(" ")
    }

    /// Waits until neither worker has anything left in a namespace.
    #[track_caller]
    pub(super) fn await_no_copies(&self, namespace: &str, kinds: &[&str]) {
        for (worker, kind) in
            self.workers.iter().flat_map(|it| ["Workload", "Pod"].iter().chain(kinds).map(move |kind| (it, kind)))
        {
            await_eq(Vec::<Value>::new(), || worker.api.list(kind, namespace));
        }
    }

    /// But for the two namespaces in which a scenario withholds them.
    pub(super) fn ensure_within_rights(&self) -> Result<()> {
        let (log, is_planted) =
            (self.manager.log(), |line: &str| ["key=stranger/", "key=rights/"].iter().any(|key| line.contains(key)));
        chart::ensure_nothing_denied(&log.lines().filter(|line| !is_planted(line)).collect::<Vec<_>>().join("\n"))
    }

    /// What a command prints against the manager cluster.
    pub(super) fn berth(&self, line: &str) -> String {
        self.cluster.command(berth_binary().unwrap()).args(line.split(' ')).run().unwrap().stdout
    }
}

/// The worker that a job's Workload was sent to.
pub(super) fn worker_of(team: &Team, job: &str) -> Value {
    team.workload(job)["status"]["clusterName"].clone()
}

/// Has the simulated pods of a job succeed, once there are `count` of them running.
#[track_caller]
pub(super) fn succeed(team: &Team, job: &str, count: usize) {
    await_eq(count, || running(team, job).len());
    for pod in running(team, job) {
        team.patch("Pod", &pod, json!({"status": {"phase": "Succeeded"}}));
    }
}

/// The names of a job's pods that run and are not being deleted.
pub(super) fn running(team: &Team, job: &str) -> Vec<String> {
    let runs = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    let names =
        team.list("Pod").into_iter().filter(runs).map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with(job)).collect()
}
