//! The harness's own tests.

use std::{
    collections::HashMap,
    env, fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    BUSYBOX, Cluster, Level, Output, Prometheus, Run, SimulatedNode, SimulatedNodes, await_exit, check_metrics,
    eventually, lines, programs, require_root,
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, Service},
};
use kube::{Api, api::DeleteParams};
use rustix::process::{Pid, Signal, kill_process_group};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const HARNESS: &str = env!("CARGO_BIN_EXE_berth-e2e");

fn job(name: &str, container: &str) -> String {
    format!(
        "
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{{name: main, {container}}}]
"
    )
}

async fn job_becomes(cluster: &Cluster, name: &str, want: &str) -> Result<()> {
    let jobs = Api::<Job>::default_namespaced(cluster.client().await);
    eventually(&format!("the Job {name} to be {want}"), async || {
        let status = jobs.get(name).await?.status.unwrap_or_default();
        ensure!(status.conditions.iter().flatten().any(|condition| condition.type_ == want), "{status:?}");
        Ok(())
    })
    .await
}

/// What real and simulated nodes must agree on.
async fn pods_follow_their_commands(cluster: &Cluster) -> Result<()> {
    cluster.apply(&job("good", &format!("image: '{BUSYBOX}', command: [sleep, '1']")))?;
    cluster.apply(&job("bad", &format!("image: '{BUSYBOX}', command: [sh, -c, 'sleep 1; exit 3']")))?;
    cluster.apply(&format!(
        "
apiVersion: v1
kind: Pod
metadata: {{name: unready}}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{{name: main, image: '{BUSYBOX}', readinessProbe: {{exec: {{command: ['false']}}}}}}]
"
    ))?;
    job_becomes(cluster, "good", "Complete").await?;
    job_becomes(cluster, "bad", "Failed").await?;
    let exit_code = "--output=jsonpath={.items[0].status.containerStatuses[0].state.terminated.exitCode}";
    assert_eq!(cluster.kubectl(&["get", "pods", "--selector=job-name=bad", exit_code])?.stdout, "3");

    let pods = Api::<Pod>::default_namespaced(cluster.client().await);
    let conditions = eventually("the pod to run", async || {
        let status = pods.get("unready").await?.status.unwrap_or_default();
        ensure!(status.phase.as_deref() == Some("Running"), "{status:?}");
        Ok(status.conditions.unwrap_or_default())
    })
    .await?;
    assert!(conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "False"));
    pods.delete("unready", &DeleteParams::default()).await?;
    eventually("the pod to go", async || {
        let pod = pods.get_opt("unready").await?;
        ensure!(pod.is_none(), "{pod:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn jobs_run_on_simulated_nodes() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let gpu = SimulatedNode::new("gpu").allocatable("example.com/gpu", "8").taint("gpu", "yes", "NoSchedule");
    let nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("cpu"), gpu])?;
    pods_follow_their_commands(&cluster).await?;
    assert_eq!(cluster.kubectl(&["get", "pods", "--output=jsonpath={..nodeName}"])?.stdout, "cpu cpu");
    drop(nodes);
    assert_eq!(cluster.kubectl(&["get", "nodes", "--output=name"])?.stdout, "");
    Ok(())
}

#[test]
fn a_real_node_runs_jobs_and_services() -> Result<()> {
    require_root!();
    let sysctls = || ["vm/overcommit_memory", "kernel/panic"].map(|key| fs::read(format!("/proc/sys/{key}")).ok());
    let before = sysctls();
    let cluster = Cluster::start(Level::Node)?;
    assert_eq!(sysctls(), before);

    cluster.load_image("local/harness:1", Path::new(HARNESS))?;
    let locked_down = "securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}";
    cluster.apply(&job("own-image", &format!("image: 'local/harness:1', args: [--help], {locked_down}")))?;
    let serve = "echo 'answer 42' >/tmp/metrics.txt; exec httpd -f -p 8080 -h /tmp";
    cluster.kubectl(&["run", "web", "--image", BUSYBOX, "--port=8080", "--expose", "--", "sh", "-c", serve])?;

    cluster.block_on(async {
        pods_follow_their_commands(&cluster).await?;
        job_becomes(&cluster, "own-image", "Complete").await?;
        assert!(cluster.kubectl(&["logs", "job/own-image"])?.stdout.contains("Usage:"));

        let service = Api::<Service>::default_namespaced(cluster.client().await).get("web").await?;
        let address = SocketAddr::new(service.spec.unwrap().cluster_ip.unwrap().parse()?, 8080);
        let answer = eventually("the Service to answer", async || cluster.get(address, "/metrics.txt")).await?;
        assert_eq!(answer, (200, "answer 42\n".into()));
        let from_a_pod = format!("image: '{BUSYBOX}', command: [wget, -O-, 'http://{address}/metrics.txt']");
        cluster.apply(&job("client", &from_a_pod))?;
        job_becomes(&cluster, "client", "Complete").await?;

        let scrape =
            format!("- {{job_name: web, metrics_path: /metrics.txt, static_configs: [targets: ['{address}']]}}");
        let prometheus = Prometheus::start(&cluster, &scrape)?;
        let query = r#"answer{job="web"} == 42"#;
        eventually("a scrape", async || prometheus.query(query)?.pop().context("no such series")).await.map(drop)
    })
}

#[test]
fn a_service_account_has_only_its_own_rights() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    cluster.kubectl(&["create", "serviceaccount", "nobody"])?;
    let kubeconfig = cluster.kubeconfig_for("default", "nobody")?;
    let refusal = cluster.command("kubectl").env("KUBECONFIG", kubeconfig).args(["get", "pods"]).run().unwrap_err();
    assert!(refusal.to_string().contains(r#""system:serviceaccount:default:nobody" cannot list"#), "{refusal}");

    let dir = cluster.logs();
    drop(cluster);
    assert!(!dir.with_file_name("state").exists());
    Ok(())
}

#[test]
fn promtool_judges_metrics() -> Result<()> {
    check_metrics("# HELP jobs_total Jobs.\n# TYPE jobs_total counter\njobs_total 1\n")?;
    let complaint = check_metrics("# HELP jobs Jobs.\n# TYPE jobs counter\njobs 1\n").unwrap_err();
    assert!(complaint.to_string().contains("_total"), "{complaint}");
    Ok(())
}

#[test]
fn ctrl_c_leaves_nothing_behind() -> Result<()> {
    leaves_nothing_behind(Level::Control, Signal::INT)
}

#[test]
fn sigkill_leaves_no_container_behind() -> Result<()> {
    require_root!();
    leaves_nothing_behind(Level::Node, Signal::KILL)
}

fn leaves_nothing_behind(level: Level, signal: Signal) -> Result<()> {
    let temp = TempDir::new()?;
    let marker = format!("MARKER={}", temp.path().display());
    let run_a_pod = format!(
        "kubectl run p --image={BUSYBOX} --env={marker} >/dev/null
         kubectl wait --for=condition=Ready --timeout=2m pod/p >/dev/null"
    );
    let (level, prepare) = if level == Level::Node { ("node", run_a_pod.as_str()) } else { ("control", "") };
    let mut owner = Command::new(HARNESS)
        .args(["up", level, "--", "sh", "-ec", &format!("{prepare}\necho up; exec sleep 600")])
        .envs([("TMPDIR", temp.path()), ("MARKER", temp.path())])
        .env_remove("BERTH_KEEP_LOGS")
        .process_group(0)
        .stdout(Stdio::piped())
        .spawn()?;
    let first_line = lines(owner.stdout.take().unwrap()).next();
    assert_eq!(first_line.as_deref(), Some("up"));
    let folder = fs::read_dir(temp.path())?.next().context("the cluster has no folder")??;
    let processes = processes_with(&marker).len();

    kill_process_group(Pid::from_child(&owner), signal)?;
    await_exit(&mut owner)?;
    assert!(processes > 5, "only {processes} processes were seen while the cluster ran");
    tokio::runtime::Runtime::new()?.block_on(eventually("the clean-up", async || {
        let cgroups = ["/sys/fs/cgroup", "/sys/fs/cgroup/pids"].map(|root| Path::new(root).join(folder.file_name()));
        let mut left = processes_with(&marker);
        left.extend(cgroups.into_iter().chain([folder.path()]).filter(|path| path.exists()));
        ensure!(left.is_empty(), "{left:?} remain");
        Ok(())
    }))
}

/// The processes that have inherited a variable. Containers' mounts and networks last only as long as these.
fn processes_with(variable: &str) -> Vec<PathBuf> {
    let has_it = |environment: Vec<u8>| environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes());
    let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    all.filter(|process| fs::read(process.join("environ")).is_ok_and(has_it)).collect()
}

/// A machine with no package manager, whose only source of programs is a mirror on loopback.
struct BareMachine {
    dir: TempDir,
    mirror: SocketAddr,
}

impl BareMachine {
    /// The mirror serves each of `files` under any path that ends with its key.
    fn new(files: HashMap<&'static str, Vec<u8>>) -> Result<Self> {
        let dir = TempDir::new()?;
        let path = env::var_os("PATH").unwrap_or_default();
        for program in ["curl", "wget", "gzip", "sha256sum", "tar"] {
            if let Some(found) = env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.exists()) {
                symlink(found, dir.path().join(program))?;
            }
        }
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mirror = listener.local_addr()?;
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = request[0].split(' ').nth(1).unwrap();
                let response = match files.iter().find(|(name, _)| path.ends_with(**name)) {
                    Some((_, body)) => [b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat(),
                    None => b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(),
                };
                stream.write_all(&response).unwrap();
            }
        });
        Ok(Self { dir, mirror })
    }

    fn cache(&self) -> PathBuf {
        self.dir.path().join("cache")
    }

    fn tool(&self, name: &str) -> Result<Output> {
        Command::new(HARNESS)
            .args(["tool", name])
            .env_clear()
            .env("PATH", self.dir.path())
            .env("BERTH_CACHE_DIR", self.cache())
            .env("BERTH_MIRROR_URL", format!("http://{}", self.mirror))
            .run()
    }
}

fn sha256(bytes: &[u8]) -> Vec<u8> {
    Sha256::digest(bytes).iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect()
}

#[test]
fn releases_come_from_a_mirror_once_however_many_ask() -> Result<()> {
    let script = b"#!/bin/sh\necho mirrored\n";
    let source = TempDir::new()?;
    fs::create_dir(source.path().join("etcd-v3"))?;
    fs::write(source.path().join("etcd-v3/etcd"), script)?;
    let archive = Command::new("tar").args(["-cz", "--mode=755", "etcd-v3"]).current_dir(&source).capture()?.stdout;
    let machine = BareMachine::new(HashMap::from([
        ("/kubectl.sha256", sha256(script)),
        ("/kubectl", script.to_vec()),
        ("/SHA256SUMS", sha256(&archive)),
        (".tar.gz", archive),
    ]))?;

    for program in ["kubectl", "etcd"] {
        let outputs = thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| machine.tool(program))).map(|asker| asker.join().unwrap().unwrap())
        });
        assert_eq!(outputs.iter().filter(|output| output.stderr.contains("Fetching")).count(), 1, "{program}");
        for output in outputs {
            assert_eq!(Command::new(output.stdout.trim()).run()?.stdout, "mirrored\n");
        }
    }
    Ok(())
}

#[test]
fn a_download_with_the_wrong_checksum_is_refused_and_leaves_nothing() -> Result<()> {
    let files = [("/kubectl.sha256", sha256(b"genuine")), ("/kubectl", b"tampered".to_vec())];
    let machine = BareMachine::new(files.into())?;
    let refusal = machine.tool("kubectl").unwrap_err();
    assert!(refusal.to_string().contains("kubectl has the checksum"), "{refusal}");
    let left: Vec<_> = fs::read_dir(machine.cache())?.flatten().map(|entry| entry.file_name()).collect();
    assert_eq!(left, ["lock"]);
    Ok(())
}

#[test]
fn an_unknown_program_is_refused_with_the_known_ones() {
    let refusal = programs::find("kubeclt").unwrap_err();
    assert!(refusal.to_string().contains("kubectl, kubelet"), "{refusal}");
}
