//! A real node with a DNS server and the real operators, and the Python of `e2e/operators/fetch-python`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use berth_e2e::{BUSYBOX, Cluster, Level, Manager, Process, Run};
use serde_json::{Value, json};

use crate::{
    kit::{Api, Team, With},
    operators::programs::{Operator, folder},
    workflow::config,
};

pub(super) const COPIER: &str = "local/berth:1";

pub(super) struct Stage {
    _programs: [Process; 3],
    pub(super) api: Api,
    pub(super) cluster: Cluster,
    pub(super) store: PathBuf,
    python: PathBuf,
    /// The node's, at which pods reach the DNS server.
    address: String,
}

impl Stage {
    pub(super) fn start() -> Result<Self> {
        let (cluster, python) = (Cluster::start(Level::Node)?, folder()?.join("python"));
        let api = Api::new(&cluster);
        let address = api.list("Node", "")[0]["status"]["addresses"][0]["address"].as_str().unwrap().to_owned();

        let records = format!("kubernetes cluster.local {{\nkubeconfig {}\nttl 1\n}}", cluster.kubeconfig().display());
        let corefile = cluster.write_file("Corefile", &format!(".:53 {{\nbind {address}\n{records}\n}}\n"))?;
        let dns = cluster.spawn("coredns", cluster.command(python.join("bin/coredns")).arg("-conf").arg(corefile))?;
        let (mut kuberay, mut training) = (Operator::kuberay(&cluster, "kuberay-1.5")?, Operator::training(&cluster)?);
        kuberay.command.arg("--use-kubernetes-proxy");
        training.command.arg(format!("--pytorch-init-container-image={BUSYBOX}"));
        let programs = [dns, kuberay.start()?, training.start()?];
        Ok(Self { _programs: programs, store: cluster.scratch_path("store"), api, cluster, python, address })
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

        let python = self.python.display().to_string();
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
        let mut pyflyte = Command::new(self.python.join("bin/pyflyte"));
        pyflyte.current_dir(sources).env("PYTHONDONTWRITEBYTECODE", "1");
        pyflyte.args(["--pkgs", module, "package", "--image", BUSYBOX, "--output"]).arg(&archive).run()?;
        Ok(archive.display().to_string())
    }
}
