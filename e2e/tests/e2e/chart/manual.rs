//! The commands of `docs/install.md` as they are printed, on the files of `make dist`, with a registry and a real node.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, Level, NODE_ADDRESS, Process, Run, berth_binary, chart, programs, require_root, until};
use serde_json::{Value, json};

use super::{REPOSITORY, client_configs, packing::pack};
use crate::kit::{Api, await_eq, condition};

const MANUAL: &str = include_str!("../../../../docs/install.md");
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The cluster has a network of its own, so the port is free.
const REGISTRY: &str = "127.0.0.1:5000";

/// An administrator's shell, in a home folder that has `dist` and `config`.
struct Shell<'a> {
    cluster: &'a Cluster,
    home: PathBuf,
}

impl<'a> Shell<'a> {
    fn new(cluster: &'a Cluster) -> Result<Self> {
        let home = cluster.scratch_path("home");
        let settings = home.join(".config/containers");
        fs::create_dir_all(&settings)?;
        fs::write(settings.join("policy.json"), r#"{"default": [{"type": "insecureAcceptAnything"}]}"#)?;
        fs::write(settings.join("registries.conf"), format!("[[registry]]\nlocation = '{REGISTRY}'\ninsecure = true"))?;
        symlink(format!("{REPOSITORY}/config"), home.join("config"))?;
        ["helm", "skopeo"].into_iter().try_for_each(|program| cluster.add_to_path(program))?;
        Ok(Self { cluster, home })
    }

    fn run(&self, script: &str) -> Result<String> {
        let script = format!("PATH=~/.local/bin:$PATH\n{script}");
        let mut bash = self.cluster.command("bash");
        bash.args(["-eo", "pipefail", "-c", &script]).current_dir(&self.home).env("HOME", &self.home);
        Ok(bash.run()?.stdout)
    }

    /// Runs the first block of commands under a heading of the manual.
    fn follow(&self, heading: &str) -> Result<String> {
        let (_, section) = MANUAL.split_once(&format!("# {heading}\n")).context("no such heading")?;
        let (block, _) =
            section.split_once("```sh\n").and_then(|(_, rest)| rest.split_once("```")).context(heading.to_owned())?;
        self.run(&block.replace("REGISTRY", REGISTRY).replace("amd64", programs::architecture()))
    }
}

/// `make test` links it so, and plain `cargo test` does not.
fn binary_is_static_or_report() -> Result<bool> {
    let headers = Command::new("readelf").arg("--program-headers").arg(berth_binary()?).run()?.stdout;
    if !headers.contains("INTERP") {
        return Ok(true);
    }
    let reason = "chart::manual needs a static berth: run `make test TESTS=chart::manual`, or set BERTH_DIST";
    ensure!(env::var_os("CI").is_none(), reason);
    // The test runner would capture `eprintln!` and show a plain pass.
    writeln!(io::stderr(), "\nSKIPPED: {reason}")?;
    Ok(false)
}

fn start_registry(cluster: &Cluster) -> Result<Process> {
    let storage = json!({"filesystem": {"rootdirectory": cluster.scratch_path("registry")}});
    let config = json!({"version": "0.1", "storage": storage, "http": {"addr": REGISTRY}});
    let mut command = cluster.command(programs::find("docker-registry")?);
    command.arg("serve").arg(cluster.write_file("registry.yaml", &config.to_string())?);
    let registry = cluster.spawn("registry", &mut command)?;
    until("the registry to answer", || cluster.get(REGISTRY.parse()?, "/v2/"))?;
    Ok(registry)
}

#[test]
fn the_manual_installs_upgrades_and_removes_the_packed_image_and_chart() -> Result<()> {
    require_root!();
    let ready = env::var_os("BERTH_DIST");
    if ready.is_none() && !binary_is_static_or_report()? {
        return Ok(());
    }
    let cluster = Cluster::start(Level::Node)?;
    let (api, shell) = (Api::new(&cluster), Shell::new(&cluster)?);
    let dist = shell.home.join("dist");
    match ready {
        // A copy, since the upgrade changes the chart. Tests do not run in the repository's top folder.
        Some(ready) => Command::new("cp").arg("-RL").arg(Path::new(REPOSITORY).join(ready)).arg(&dist).run()?,
        None => pack(&dist, &[(&format!("linux-{}", programs::architecture()), &berth_binary()?)]).run()?,
    };
    let _registry = start_registry(&cluster)?;

    shell.follow("Install")?;
    let finished = |workload: &Value| ["Admitted", "Finished"].map(|it| condition(workload, it)["status"] == "True");
    await_eq([[true; 2]; 3], || api.list("Workload", "vision").iter().map(finished).collect::<Vec<_>>());

    assert!(shell.follow("The command line")?.contains("vision"));
    assert!(shell.run("kubectl berth --help")?.contains("Usage: kubectl berth"));
    the_image_looks_up_host_names(&cluster, &api)?;
    an_upgrade_keeps_the_image_and_takes_new_defaults(&shell, &api)?;

    shell.follow("Uninstall")?;
    assert_eq!(client_configs(&api), [] as [Value; 0]);
    assert_eq!(api.list("ClusterQueue", "").len(), 2);
    // The second time there is nothing to wait for, as for someone who comes back to this step later.
    for _ in 0..2 {
        shell.follow("Deleting the data")?;
        assert_eq!(api.list("CustomResourceDefinition", ""), [] as [Value; 0]);
    }
    Ok(())
}

/// It finds the API server through DNS, even if `nsswitch.conf` names only a module, as a desktop's may.
fn the_image_looks_up_host_names(cluster: &Cluster, api: &Api) -> Result<()> {
    let mut dnsmasq = cluster.command(programs::find("dnsmasq")?);
    dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/svc/"]);
    let _dns = cluster.spawn("dnsmasq", dnsmasq.arg("--host-record=kubernetes.default.svc,10.96.0.1"))?;
    let metadata = json!({"name": "look-up", "namespace": chart::NAMESPACE});
    api.create(&json!({"kind": "ConfigMap", "metadata": metadata, "data": {"nsswitch.conf": "hosts: myhostname\n"}}));
    let container = json!({
        "name": "main",
        "image": format!("{REGISTRY}/berth:{VERSION}"),
        "args": ["status"],
        "env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "kubernetes.default.svc"}],
        "volumeMounts": [{"name": "etc", "mountPath": "/etc/nsswitch.conf", "subPath": "nsswitch.conf"}],
    });
    let spec = json!({
        "serviceAccountName": "berth",
        "restartPolicy": "Never",
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": [NODE_ADDRESS]},
        "containers": [container],
        "volumes": [{"name": "etc", "configMap": {"name": "look-up"}}],
    });
    api.create(&json!({"kind": "Pod", "metadata": metadata, "spec": spec}));
    let phase = || api.get("Pod", "berth-system/look-up")["status"]["phase"].take();
    await_eq(true, || phase() == "Succeeded" || phase() == "Failed");
    let log = cluster.kubectl(&["logs", "--namespace", chart::NAMESPACE, "look-up"])?.stdout;
    assert!(phase() == "Succeeded" && log.contains("vision"), "{log}");
    Ok(())
}

fn an_upgrade_keeps_the_image_and_takes_new_defaults(shell: &Shell, api: &Api) -> Result<()> {
    let chart = format!("dist/berth-{VERSION}.tgz");
    shell.run(&format!(
        "tar -xf {chart}; sed -i 's/level: info/level: warn/' berth/values.yaml; tar -czf {chart} berth"
    ))?;
    shell.follow("Upgrade")?;
    let manager = api.get("Deployment", "berth-system/berth")["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!(manager["image"], format!("{REGISTRY}/berth:{VERSION}"));
    assert!(manager["args"].as_array().unwrap().contains(&json!("--log-level=warn")), "{manager}");
    Ok(())
}
