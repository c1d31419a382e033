//! Workflows. Most of these are written as Flyte's control plane writes them, and run on simulated nodes.

mod alone;
mod bucket;
mod credentials;
mod distributed;
mod flyteadmin;
mod history;
mod pods;
mod quota;
mod recursion;
mod reports;
pub(crate) mod schedules;
mod upgrade;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use berth_e2e::{BUSYBOX, Cluster, Level, Manager, Run, SimulatedNode, SimulatedNodes, berth_binary};
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq};

pub(crate) const FLY: &str = "flyte.lyft.com/v1alpha1/FlyteWorkflow";
const FOREVER: &str = "sleep infinity";

/// A cluster whose manager has the chart's rights, and lets maps share the parallelism.
struct Site {
    cluster: &'static Cluster,
    api: Api,
    store: PathBuf,
    /// Where the manager reads the URL for notifications.
    url_file: PathBuf,
    manager: Manager<'static>,
    _nodes: SimulatedNodes,
}

fn site() -> &'static Site {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Level::Control).unwrap());
    static SITE: LazyLock<Site> = LazyLock::new(|| {
        let store = CLUSTER.scratch_path("store");
        let url_file = CLUSTER.scratch_path("url");
        let notifications = json!({"urlLocation": url_file});
        let config = config(&store).with(json!({"arrayParallelism": "hybrid", "notifications": notifications}));
        let values = json!({"config": {"workflow": config}});
        let gpu_node = |name| SimulatedNode::new(name).allocatable("nvidia.com/gpu", "8").allocatable("pods", "500");
        let gpu_node = |name| gpu_node(name).allocatable("example.com/gpu", "2");
        Site {
            cluster: &CLUSTER,
            api: Api::new(&CLUSTER),
            manager: Manager::under_chart(&CLUSTER, &["queue", "node-health", "workflow"], &values).unwrap(),
            _nodes: SimulatedNodes::start(&CLUSTER, ["a", "b"].map(gpu_node)).unwrap(),
            store,
            url_file,
        }
    });
    &SITE
}

/// The `workflow` section, for a store in a folder that this makes.
pub(crate) fn config(store: &Path) -> Value {
    fs::create_dir_all(store).unwrap();
    let storage = json!({"url": format!("file://{}", store.display()), "volume": {"hostPath": {"path": store}}});
    json!({"storage": storage, "pods": {"defaultResources": {"cpu": "10m"}}})
}

/// A node whose task is this script.
pub(crate) fn task(script: &str) -> Value {
    json!({"kind": "task", "task": script, "resources": {}})
}

fn map(script: &str, size: usize) -> Value {
    let items = vec![json!({"scalar": {"primitive": {"integer": "1"}}}); size];
    let array = json!({"SubNodeSpec": task(script), "Parallelism": null, "MinSuccesses": null, "BoundInputs": null});
    json!({"kind": "array", "array": array, "inputBindings": [{"var": "x", "binding": {"collection": {"bindings": items}}}]})
}

fn call(key: &str) -> Value {
    json!({"kind": "workflow", "workflow": {"subWorkflowRef": key}})
}

/// `parts` has the `spec`, and whatever else is to differ. Each script that a node names becomes a task.
fn workflow(name: &str, parts: Value) -> Value {
    fn scripts(value: &Value) -> Vec<&str> {
        let inner = value.as_object().into_iter().flat_map(|fields| fields.values()).flat_map(scripts);
        value["task"].as_str().into_iter().chain(inner).collect()
    }
    let template = |script: &str| {
        let container = json!({"image": BUSYBOX, "command": ["sh", "-c", script]});
        (script.to_owned(), json!({"id": {"name": "step"}, "type": "container", "container": container}))
    };
    let base = json!({
        "apiVersion": "flyte.lyft.com/v1alpha1",
        "kind": "FlyteWorkflow",
        "metadata": {"name": name, "finalizers": ["flyte.org/finalizer"]},
        "executionId": {"project": "p", "domain": "d", "name": name},
        "executionConfig": {"MaxParallelism": 0, "Interruptible": null, "EnvironmentVariables": null},
        "tasks": scripts(&parts).into_iter().map(template).collect::<Value>(),
        "status": {"phase": 0},
    });
    base.with(parts)
}

pub(crate) fn of_nodes(name: &str, nodes: Value) -> Value {
    workflow(name, Value::from_iter([("spec", Value::from_iter([("nodes", nodes)]))]))
}

pub(crate) fn in_queue() -> Value {
    json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}})
}

/// A protobuf field of a string or a message.
fn field(number: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | 2], contents.as_ref().len());
    while length > 127 {
        bytes.push(length.to_le_bytes()[0] | 128);
        length >>= 7;
    }
    [&bytes, &length.to_le_bytes()[..1], contents.as_ref()].concat()
}

/// Leaves a file where a task of the workflow would. A simulated pod writes none.
fn plant(store: &Path, team: &Team, workflow: &str, path: &str, contents: &[u8]) -> PathBuf {
    let path = store.join(&team.name).join(format!("metadata/propeller/p-d-{workflow}/{path}"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

/// The pods that have not ended.
fn live_pods(team: &Team) -> Vec<Value> {
    let mut pods = team.list("Pod");
    pods.retain(|pod| pod["status"]["phase"] != "Succeeded" && pod["status"]["phase"] != "Failed");
    pods
}

#[track_caller]
fn await_running(team: &Team, count: usize) -> Vec<Value> {
    await_eq(count, || team.list("Pod").iter().filter(|pod| pod["status"]["phase"] == "Running").count());
    live_pods(team)
}

/// Waits for the end and the history, checks that nothing is left behind, and returns the object.
#[track_caller]
pub(crate) fn await_end(team: &Team, name: &str, want: &str) -> Value {
    await_eq(true, || team.get(FLY, name)["metadata"]["labels"]["berth.dev/history"].is_string());
    let object = team.get(FLY, name);
    assert_eq!(object["metadata"]["labels"]["termination-status"], "terminated");
    let status = &object["status"];
    let ending =
        format!("{} {}", status["berth"]["state"].as_str().unwrap(), status["error"]["code"].as_str().unwrap_or(""));
    assert_eq!(ending.trim_end(), want, "{}", status["message"]);
    assert!(object["metadata"]["finalizers"].is_null() && object["metadata"]["labels"]["completed-time"].is_string());
    for pod in team.list("Pod").iter().filter(|pod| pod["metadata"]["ownerReferences"][0]["name"] == name) {
        let has_ended = pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
        assert!(has_ended && pod["metadata"]["finalizers"].is_null(), "{pod}");
    }
    object
}

/// Runs `berth workflow`. Returns its standard output, or if it fails, its standard error.
pub(crate) fn berth(cluster: &Cluster, team: &Team, args: &[&str]) -> Result<String, String> {
    let mut command = cluster.command(berth_binary().unwrap());
    let output = command.args(["workflow", "--namespace", &team.name]).args(args).capture().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}
