//! The demo: a local cluster, Berth, and a scenario for each controller.

mod appwrapper;
mod elastic;
mod forecast;
mod health;
mod placement;
mod quota;
mod session;
mod simulate;
mod tenants;
mod workflow;

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process, thread,
};

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, SimulatedNode, SimulatedNodes, berth_binary, root};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::session::{Scenario, Session};

const SCENARIOS: &[Scenario] = &[
    quota::SCENARIO,
    appwrapper::SCENARIO,
    elastic::SCENARIO,
    workflow::SCENARIO,
    placement::SCENARIO,
    forecast::SCENARIO,
    health::SCENARIO,
    tenants::SCENARIO,
    simulate::SCENARIO,
];

pub(crate) fn run(stay: bool) -> Result<()> {
    exit_on_interrupt()?;
    println!("Starting a local cluster.");
    let cluster = start_cluster()?;
    let _nodes = (cluster.level() < Level::Node)
        .then(|| SimulatedNodes::start(&cluster, [SimulatedNode::new("node-1")]))
        .transpose()?;
    let config = json!({"workflow": workflow::config(&cluster)?, "slackQueue": {"name": "slack"}}).to_string();
    let projects = cluster.write_file("projects.yaml", "{}")?;
    let args = vec![format!("--resources-config={}", projects.display())];
    let _manager =
        Manager::start(&cluster, ManagerOptions { config: Some(config), args, ..ManagerOptions::default() })?;
    println!("Berth is running.");

    for scenario in SCENARIOS {
        println!("\n== {}", scenario.title);
        (scenario.run)(&Session::new(&cluster, &projects))?;
    }
    if stay {
        let folder = commands_folder(&cluster)?;
        println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
        println!("  export PATH={}:\"$PATH\"\n  kubectl get workloads --all-namespaces", quoted(folder.as_os_str()));
        // A browser cannot reach into a real node's network.
        println!("  berth {}", if cluster.level() < Level::Node { "ui" } else { "status" });
        loop {
            thread::park();
        }
    }
    println!("\nRemoving the cluster.");
    Ok(())
}

/// A process in the background of a script starts with SIGINT ignored. The cluster's reaper does the clean-up.
fn exit_on_interrupt() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut interrupts = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
    thread::spawn(move || {
        runtime.block_on(interrupts.recv());
        process::exit(130)
    });
    Ok(())
}

fn start_cluster() -> Result<Cluster> {
    if root::available() {
        // Root in a container often may not make namespaces or cgroups.
        match Cluster::start(Level::Node) {
            Ok(cluster) => {
                println!("Pods are real containers.");
                return Ok(cluster);
            }
            Err(error) => println!("Pods are simulated, since a real node does not start here: {error:#}"),
        }
    } else {
        println!("Pods are simulated. Real containers need root.");
    }
    Cluster::start(Level::Control)
}

/// A folder with a `kubectl` and a `berth` that reach the cluster, which may be in a network of its own.
fn commands_folder(cluster: &Cluster) -> Result<PathBuf> {
    let folder = cluster.scratch_path("commands");
    fs::create_dir(&folder)?;
    for (name, command) in [("kubectl", cluster.command("kubectl")), ("berth", cluster.command(berth_binary()?))] {
        let variables =
            command.get_envs().filter_map(|(name, value)| Some(format!("{}={}", name.display(), quoted(value?))));
        let words = [command.get_program()].into_iter().chain(command.get_args()).map(quoted);
        let line = variables.chain(words).collect::<Vec<_>>().join(" ");
        fs::write(folder.join(name), format!("#!/bin/sh\nexec env {line} \"$@\"\n"))?;
        fs::set_permissions(folder.join(name), Permissions::from_mode(0o700))?;
    }
    Ok(folder)
}

fn quoted(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}
