//! The operators' own programs, from the folder that `e2e/operators/fetch` has filled.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use berth_e2e::{Cluster, Process, free_port, until};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, condition};

/// Where controller-runtime looks for a webhook's certificate, below the temporary folder.
const CERTIFICATES: &str = "k8s-webhook-server/serving-certs";

pub(super) fn folder() -> Result<PathBuf> {
    Ok(env::var_os("BERTH_OPERATORS").context("run this by `make operators`")?.into())
}

/// One that is installed and has yet to start. Add to `command` what only one test needs.
pub(crate) struct Operator<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    pub(super) command: Command,
    webhook_port: u16,
    webhook_paths: Vec<String>,
    certificates: PathBuf,
}

impl<'a> Operator<'a> {
    pub(crate) fn job_set(cluster: &'a Cluster) -> Result<Self> {
        let own = json!({"apiVersion": "config.jobset.x-k8s.io/v1alpha1", "internalCertManagement": {"enable": false}});
        Self::install(cluster, "jobset")?.configure(own)
    }

    pub(crate) fn leader_worker_set(cluster: &'a Cluster) -> Result<Self> {
        let own = json!({"apiVersion": "config.lws.x-k8s.io/v1alpha1", "internalCertManagement": {"enable": false}});
        let this = Self::install(cluster, "lws")?;
        let own = own.with(json!({"webhook": {"certDir": this.certificates}}));
        this.configure(own)
    }

    /// It needs JobSet's.
    pub(crate) fn trainer(cluster: &'a Cluster) -> Result<Self> {
        let own = json!({"apiVersion": "config.trainer.kubeflow.org/v1alpha1", "certManagement": {"enable": false}});
        Self::install(cluster, "trainer")?.configure(own)
    }

    pub(crate) fn training(cluster: &'a Cluster) -> Result<Self> {
        let mut this = Self::install(cluster, "training")?;
        // It always makes a certificate of its own, and starts once it sees a file where that would be mounted.
        let secret = json!({"kind": "Secret", "metadata": {"name": "training-operator-webhook-cert"}});
        Team::in_namespace(&Api::new(cluster), "kubeflow").create(secret);
        let mount = Path::new("/tmp").join(CERTIFICATES);
        fs::create_dir_all(&mount)?;
        fs::OpenOptions::new().create(true).append(true).open(mount.join("tls.crt"))?;

        this.command.arg(format!("--webhook-server-port={}", this.webhook_port));
        this.command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0"]);
        Ok(this)
    }

    /// `name` is that of its folder, of which there is one for each version.
    pub(crate) fn kuberay(cluster: &'a Cluster, name: &'static str) -> Result<Self> {
        let mut this = Self::install(cluster, name)?;
        this.command.args(["--enable-leader-election=false", "--metrics-addr=0", "--health-probe-bind-address=0"]);
        Ok(this)
    }

    /// It listens on port 8080, and has no flag for that.
    pub(crate) fn mpi(cluster: &'a Cluster) -> Result<Self> {
        let mut this = Self::install(cluster, "mpi")?;
        this.command.arg("--lock-namespace=default");
        Ok(this)
    }

    /// Returns once its webhooks are served, which not every `/readyz` waits for.
    pub(crate) fn start(mut self) -> Result<Process> {
        let mut process = self.cluster.spawn(self.name, &mut self.command)?;
        let server = format!("--server=https://127.0.0.1:{}", self.webhook_port);
        for path in &self.webhook_paths {
            until(self.name, || {
                process.ensure_running()?;
                self.cluster.kubectl(&["get", &server, "--insecure-skip-tls-verify", "--raw", path])
            })?;
        }
        Ok(process)
    }

    /// Its CRDs, and its webhooks on loopback.
    fn install(cluster: &'a Cluster, name: &'static str) -> Result<Self> {
        let (folder, webhook_port) = (folder()?.join(name), free_port()?);
        cluster.kubectl(&["create", "--filename", &folder.join("crds").display().to_string()])?;
        let (api, is_served) = (Api::new(cluster), |crd: &Value| condition(crd, "Established")["status"] == "True");
        await_eq(true, || api.list("CustomResourceDefinition", "").iter().all(is_served));

        let keys = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let temporary = cluster.scratch_path(name);
        let certificates = temporary.join(CERTIFICATES);
        fs::create_dir_all(&certificates)?;
        fs::write(certificates.join("tls.key"), keys.signing_key.serialize_pem())?;
        fs::write(certificates.join("tls.crt"), keys.cert.pem())?;
        let webhooks = folder.join("webhooks.yaml");
        let webhooks = if webhooks.exists() { fs::read_to_string(webhooks)? } else { String::new() };
        let mut webhook_paths = Vec::new();
        for mut configuration in serde_saphyr::from_multiple::<Value>(&webhooks)? {
            configuration["metadata"]["name"] = name.into();
            for webhook in configuration["webhooks"].as_array_mut().unwrap() {
                let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap();
                let url = format!("https://127.0.0.1:{webhook_port}{path}");
                webhook_paths.push(path.to_owned());
                webhook["clientConfig"] = json!({"url": url, "caBundle": ByteString(keys.cert.pem().into_bytes())});
            }
            api.create(&configuration);
        }

        let mut command = cluster.command(folder.join("operator"));
        command.env("TMPDIR", temporary);
        Ok(Self { cluster, name, command, webhook_port, webhook_paths, certificates })
    }

    /// For those that read a file.
    fn configure(mut self, own: Value) -> Result<Self> {
        let config = own.with(json!({
            "kind": "Configuration",
            "webhook": {"host": "127.0.0.1", "port": self.webhook_port},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "leaderElection": {"leaderElect": false},
        }));
        self.command.arg("--config").arg(self.cluster.write_file("config.yaml", &config.to_string())?);
        Ok(self)
    }
}
