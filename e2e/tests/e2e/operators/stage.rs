//! A real node with a DNS server and the real operators, from the folder that `e2e/operators/fetch` has filled.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use berth_e2e::{BUSYBOX, Cluster, Level, Manager, Process, Run, until};
use serde_json::{Value, json};

use crate::{
    kit::{Api, Team, With},
    workflow::config,
};

pub(super) const COPIER: &str = "local/berth:1";
/// The Training Operator has no flag for it.
const CERTIFICATES: &str = "/tmp/k8s-webhook-server/serving-certs";

pub(super) struct Stage {
    _programs: Vec<Process>,
    pub(super) api: Api,
    pub(super) cluster: Cluster,
    pub(super) store: PathBuf,
    folder: PathBuf,
    /// The node's, at which pods and the API server reach the programs.
    address: String,
}

impl Stage {
    pub(super) fn start() -> Result<Self> {
        let folder = PathBuf::from(env::var_os("BERTH_OPERATORS").context("run this by `make operators`")?);
        let cluster = Cluster::start(Level::Node)?;
        let api = Api::new(&cluster);
        let address = api.list("Node", "")[0]["status"]["addresses"][0]["address"].as_str().unwrap().to_owned();
        cluster.kubectl(&["create", "--filename", &folder.join("crds").display().to_string()])?;
        cluster.kubectl(&["wait", "--for=condition=Established", "--all", "customresourcedefinitions"])?;
        let stage = Self { _programs: Vec::new(), store: cluster.scratch_path("store"), api, cluster, folder, address };

        let kubeconfig = stage.cluster.kubeconfig().display();
        let records = format!("kubernetes cluster.local {{\nkubeconfig {kubeconfig}\nttl 1\n}}");
        let zone = format!(".:53 {{\nbind {}\n{records}\n}}\n", stage.address);
        let corefile = stage.cluster.write_file("Corefile", &zone)?.display().to_string();
        let programs = vec![
            stage.spawn("coredns", &["-conf", &corefile])?,
            stage.spawn("ray-operator", &["--enable-leader-election=false", "--use-kubernetes-proxy"])?,
            stage.start_training_operator()?,
        ];
        Ok(Self { _programs: programs, ..stage })
    }

    fn spawn(&self, name: &str, args: &[&str]) -> Result<Process> {
        self.cluster.spawn(name, self.cluster.command(self.folder.join("bin").join(name)).args(args))
    }

    /// With its webhooks, and the Secret that it fills and then expects to be mounted.
    fn start_training_operator(&self) -> Result<Process> {
        let (team, name) = (Team::in_namespace(&self.api, "kubeflow"), json!({"name": "training-operator"}));
        team.create(json!({"kind": "Secret", "metadata": {"name": "training-operator-webhook-cert"}}));
        team.create(json!({"kind": "Service", "metadata": name, "spec": {"ports": [{"port": 443}]}}));
        let subset = json!({"addresses": [{"ip": self.address}], "ports": [{"port": 9443}]});
        let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": name, "subsets": [subset]});
        self.cluster.kubectl_with_stdin(&["create", "--namespace=kubeflow", "--filename=-"], &endpoints.to_string())?;
        let webhooks = fs::read_to_string(self.folder.join("webhooks.yaml"))?
            .replace("validating-webhook-configuration", "validator.training-operator.kubeflow.org")
            .replace("webhook-service", "training-operator")
            .replace("namespace: system", "namespace: kubeflow");
        self.cluster.apply(&webhooks)?;

        let init_image = format!("--pytorch-init-container-image={BUSYBOX}");
        let args = ["--metrics-bind-address=0", "--health-probe-bind-address=:8091", &init_image];
        let _ = fs::remove_dir_all(CERTIFICATES);
        let operator = self.spawn("training-operator.v1", &args)?;
        fs::create_dir_all(CERTIFICATES)?;
        for file in ["tls.key", "tls.crt"] {
            let template = format!("--output=go-template={{{{index .data {file:?} | base64decode}}}}");
            let get = ["get", "--namespace=kubeflow", "secret/training-operator-webhook-cert", &template];
            fs::write(Path::new(CERTIFICATES).join(file), until(file, || self.cluster.kubectl(&get))?.stdout)?;
        }
        until("the Training Operator", || {
            let (status, body) = self.cluster.get("127.0.0.1:8091".parse()?, "/readyz")?;
            anyhow::ensure!(status == 200, "{body}");
            Ok(())
        })?;
        Ok(operator)
    }

    pub(super) fn manager(&self) -> Result<Manager<'_>> {
        let pods = json!({"pods": {"defaultPodTemplateName": "python", "copier": {"image": COPIER}}});
        let workflow = config(&self.store).with(pods);
        Manager::under_chart(&self.cluster, &["queue", "workflow"], &json!({"config": {"workflow": workflow}}))
    }

    /// A team with two CPUs. Its pods get Python and `sources` from this machine, in place of an image that has them.
    pub(super) fn team(&self, name: &str, sources: &str) -> Team<'_> {
        let quota = [("cpu", "2"), ("memory", "9Gi")].map(|(name, most)| json!({"name": name, "nominalQuota": most}));
        let group =
            json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": "default", "resources": quota}]});
        let spec = json!({"resourceGroups": [group], "preemption": {"withinClusterQueue": "LowerPriority"}});
        let team = Team::new(&self.api, name, 0, spec);

        let python = self.folder.display().to_string();
        let paths = ["/usr", "/lib", "/lib64", "/bin/bash", &python, sources];
        let paths = || paths.iter().filter(|path| Path::new(path).exists()).enumerate();
        let mounts = paths().map(|(i, path)| json!({"name": format!("host-{i}"), "mountPath": path, "readOnly": true}));
        let volumes = paths().map(|(i, path)| json!({"name": format!("host-{i}"), "hostPath": {"path": path}}));
        let env = [
            ("PATH", &*format!("{python}/bin:/usr/bin:/bin")),
            ("PYTHONPATH", sources),
            ("HOME", "/tmp"),
            ("USER", "root"),
        ];
        let container = json!({
            "name": "primary",
            "image": BUSYBOX,
            "workingDir": sources,
            "env": env.map(|(name, value)| json!({"name": name, "value": value})),
            "volumeMounts": mounts.collect::<Value>(),
        });
        let searches = [format!("{name}.svc.cluster.local")];
        let spec = json!({
            "containers": [container],
            "volumes": volumes.collect::<Value>(),
            "terminationGracePeriodSeconds": 5,
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": [self.address], "searches": searches},
        });
        team.create(json!({"kind": "PodTemplate", "metadata": {"name": "python"}, "template": {"spec": spec}}));
        team
    }

    pub(super) fn package(&self, sources: &str, module: &str) -> Result<String> {
        let archive = self.cluster.scratch_path(&format!("{module}.tgz"));
        let mut pyflyte = Command::new(self.folder.join("bin/pyflyte"));
        pyflyte.current_dir(sources).env("PYTHONDONTWRITEBYTECODE", "1");
        pyflyte.args(["--pkgs", module, "package", "--image", BUSYBOX, "--output"]).arg(&archive).run()?;
        Ok(archive.display().to_string())
    }
}
