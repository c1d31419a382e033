//! A throwaway cluster: its life, and the ways to talk to it.

pub(crate) mod cgroup;
mod control_plane;
mod credentials;
mod image;
mod node;
mod sandbox;
mod start;

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};

use self::{credentials::Credentials, sandbox::Sandbox};
use crate::{Output, Process, Run, keep_logs, programs, reaper::Reaper, wait};

pub use self::{image::BUSYBOX, sandbox::NODE_ADDRESS};

/// How much of Kubernetes runs. Each level includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Level {
    /// etcd and kube-apiserver.
    Api,
    /// Adds kube-controller-manager and kube-scheduler.
    Control,
    /// Adds containerd, a kubelet and kube-proxy, in a network with no way out. Needs root.
    Node,
}

/// What few tests need of the control plane.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    /// As for `--feature-gates`.
    pub feature_gates: &'static str,
    /// Lets an APIService lead to a local process, through a Service of the type ExternalName. The test must make no
    /// other sort of Service that the API server calls, since that call would go out on the machine's network.
    pub external_names: bool,
}

/// A running cluster. All of it is removed when it is dropped or when this process ends, however that happens.
pub struct Cluster {
    level: Level,
    extras: Extras,
    api_port: u16,
    credentials: Credentials,
    kubeconfig: PathBuf,
    serial: AtomicUsize,
    // Fields drop in order, and the reaper must come after the processes.
    components: Vec<Process>,
    sandbox: Option<Sandbox>,
    reaper: Reaper,
}

impl Cluster {
    pub fn level(&self) -> Level {
        self.level
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A kubeconfig that acts as an existing ServiceAccount.
    pub fn kubeconfig_for(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        let token = self.kubectl(&["create", "token", name, "--namespace", namespace, "--duration=24h"])?.stdout;
        self.write_file("kubeconfig", &self.credentials.kubeconfig(self.api_port, token.trim()))
    }

    /// An administrator's client, tied to the calling runtime. At [`Level::Node`], call it within [`Self::block_on`].
    #[expect(clippy::expect_used, reason = "only a mistake in the calling test makes this fail")]
    pub async fn client(&self) -> kube::Client {
        self.client_from(&self.kubeconfig).await.expect("making the administrator's client")
    }

    /// A client for one of this cluster's kubeconfigs.
    pub async fn client_from(&self, kubeconfig: &Path) -> Result<kube::Client> {
        if let Some(sandbox) = &self.sandbox {
            ensure!(sandbox.network.is_current()?, "this cluster can only be reached within Cluster::block_on");
        }
        let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        (config.proxy_url, config.read_timeout) = (None, Some(wait::command_limit()));
        Ok(config.try_into()?)
    }

    /// A client of an aggregated API on a loopback port, which shows the API server's certificate and names a user.
    pub fn front_proxy_client(&self, port: u16, user: &str) -> Result<kube::Client> {
        let base64 = |pem: &str| serde_json::json!(k8s_openapi::ByteString(pem.into()));
        let mut config = kube::Config::new(format!("https://127.0.0.1:{port}").parse()?);
        config.auth_info = serde_json::from_value(serde_json::json!({
            "client-certificate-data": base64(&self.credentials.proxy_certificate),
            "client-key-data": base64(&self.credentials.proxy_key),
        }))?;
        (config.accept_invalid_certs, config.proxy_url, config.read_timeout) =
            (true, None, Some(wait::command_limit()));
        config.headers.push(("x-remote-user".parse()?, user.parse()?));
        Ok(config.try_into()?)
    }

    /// Runs a future on a new runtime whose threads are in the cluster's network, where pod and Service addresses
    /// work. Call it from a plain `#[test]`, since runtimes do not nest.
    pub fn block_on<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.in_network(|| {
            // Threads start in their creator's namespace. Workers keep tasks going while the test blocks on kubectl.
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(future)
        });
        outcome.inspect_err(|_| keep_logs())
    }

    /// Runs `work` with the calling thread in the cluster's network. Its sockets and threads stay there.
    pub fn in_network<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _guard = self.sandbox.as_ref().map(|sandbox| sandbox.network.enter()).transpose()?;
        work()
    }

    /// The status and body of a plain HTTP GET in the cluster's network.
    pub fn get(&self, address: SocketAddr, path: &str) -> Result<(u16, String)> {
        self.get_as(address, path, "")
    }

    /// [`Self::get`], with a bearer token unless that is empty.
    pub fn get_as(&self, address: SocketAddr, path: &str, token: &str) -> Result<(u16, String)> {
        let authorization = if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
        let exchange = || {
            let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(3))?;
            stream.set_read_timeout(Some(Duration::from_secs(30)))?;
            // An HTTP/1.0 response is never chunked.
            stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n{authorization}\r\n").as_bytes())?;
            let (mut response, mut head, mut body) = (BufReader::new(stream), String::new(), String::new());
            while !head.ends_with("\r\n\r\n") {
                ensure!(response.read_line(&mut head)? > 0, "the response is cut short");
            }
            // Not every server closes the connection once it has sent that much.
            let length =
                head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            response.take(length.unwrap_or(u64::MAX)).read_to_string(&mut body)?;
            let status = head.split_whitespace().nth(1).context("the response has no status")?;
            Ok((status.parse()?, body))
        };
        self.in_network(exchange).with_context(|| format!("GET http://{address}{path}"))
    }

    /// A command that runs in the cluster's network, with `KUBECONFIG` set and the cluster's programs on `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.with_environment(match &self.sandbox {
            Some(sandbox) => sandbox.network.command(program.as_ref()),
            None => Command::new(program),
        })
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<Output> {
        self.kubectl_with_stdin(args, "")
    }

    pub fn kubectl_with_stdin(&self, args: &[&str], stdin: &str) -> Result<Output> {
        self.command("kubectl").args(args).run_with_stdin(stdin)
    }

    /// `kubectl apply`. Warnings are in the output's `stderr`, and a refusal is in the error.
    pub fn apply(&self, yaml: &str) -> Result<Output> {
        self.kubectl_with_stdin(&["apply", "--filename=-"], yaml)
    }

    pub fn helm(&self, args: &[&str]) -> Result<Output> {
        self.add_to_path("helm")?;
        self.command("helm").args(args).run()
    }

    /// Puts one of the harness's programs on the `PATH` of [`Self::command`].
    pub fn add_to_path(&self, program: &str) -> Result<()> {
        self.link(&programs::find(program)?, program.as_ref())
    }

    /// Starts a process, made with [`Self::command`], that logs beside the cluster's own and cannot outlive it.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let process = Process::spawn(name, command, self.logs().join(self.numbered(name) + ".log"))?;
        self.reaper.adopt(process.pid())?;
        Ok(process)
    }

    /// The folder of every process's log.
    pub fn logs(&self) -> PathBuf {
        self.reaper.dir().join("logs")
    }

    /// A new path, ending in `name`, that is removed with the cluster.
    pub fn scratch_path(&self, name: &str) -> PathBuf {
        self.state(&self.numbered(name))
    }

    /// Writes a file at a new [`Self::scratch_path`].
    pub fn write_file(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.scratch_path(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    fn numbered(&self, name: &str) -> String {
        format!("{:02}-{name}", self.serial.fetch_add(1, Ordering::Relaxed))
    }

    fn state(&self, name: &str) -> PathBuf {
        self.reaper.dir().join("state").join(name)
    }

    /// The first link of a name stays.
    fn link(&self, program: &Path, name: &OsStr) -> Result<()> {
        fs::create_dir_all(self.state("bin"))?;
        match symlink(program, self.state("bin").join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn with_environment(&self, mut command: Command) -> Command {
        let mut path = OsString::from(self.state("bin"));
        path.extend([":".into(), env::var_os("PATH").unwrap_or_default()]);
        command.env("PATH", path).env("KUBECONFIG", &self.kubeconfig).envs([("NO_PROXY", "*"), ("no_proxy", "*")]);
        for variable in ["KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            command.env(variable, self.state("home"));
        }
        // Memory is cheaper than the share of a small machine that Go's collector takes.
        command.env("GOGC", "300").env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command
    }

    /// A command that also sees the node's mounts and processes.
    fn node_command(&self, program: &str) -> Result<Command> {
        let sandbox = self.sandbox.as_ref().context("only a cluster at Level::Node has a real node")?;
        Ok(self.with_environment(sandbox.command(program)))
    }

    fn start_component(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let process = self.spawn(name, command)?;
        self.components.push(process);
        Ok(())
    }

    /// Repeats a command until it succeeds, unless a component exits first.
    fn wait_for(&mut self, what: &str, command: &mut Command) -> Result<()> {
        let all_running = || self.components.iter_mut().try_for_each(Process::ensure_running);
        wait::blocking(what, all_running, || command.run().map(drop))
    }

    /// Waits for a GET of an API path to succeed.
    fn wait_for_path(&mut self, path: &str) -> Result<()> {
        self.wait_for(path, self.command("kubectl").args(["get", "--request-timeout=10s", "--raw", path]))
    }
}

/// `--name=path`, for any path.
pub(crate) fn flag(name: &str, path: impl AsRef<Path>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(path.as_ref());
    flag
}
