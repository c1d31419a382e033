//! AppWrappers.

mod admission;
mod life;
mod queued;
mod recovery;

use serde_json::{Value, json};

use crate::kit::{Team, With, await_eq, condition, pods};

pub(crate) const WRAPPER: &str = "workload.codeflare.dev/v1beta2/AppWrapper";
const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const TRACKING: &str = "workload.codeflare.dev/appwrapper";

/// A standalone wrapper that does not pause between attempts.
pub(crate) fn wrapper(name: &str, objects: &[Value]) -> Value {
    let components: Vec<_> = objects.iter().map(|object| json!({"template": object})).collect();
    let wrapper = json!({
        "apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper",
        "metadata": {"name": name}, "spec": {"components": components},
    });
    wrapper.with(tuned(&[("retryPausePeriodDuration", "0s")]))
}

/// A patch that sets annotations, named without their prefix.
pub(crate) fn tuned(settings: &[(&str, &str)]) -> Value {
    let annotations =
        settings.iter().map(|(name, value)| (format!("workload.codeflare.dev.appwrapper/{name}"), *value));
    json!({"metadata": {"annotations": annotations.collect::<Value>()}})
}

pub(crate) fn in_queue() -> Value {
    json!({"metadata": {"labels": {QUEUE: "main"}}})
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let (version, kind) = kind.rsplit_once('/').unwrap();
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}).with(Value::from_iter([("spec", spec)]))
}

/// A pod template that asks for a tenth of a CPU.
fn running(script: &str) -> Value {
    let mut template = pods("100m", 0);
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    template
}

/// Its first failed pod fails it.
pub(crate) fn job(name: &str, script: &str) -> Value {
    object("batch/v1/Job", name, json!({"backoffLimit": 0, "template": running(script)}))
}

fn deployment(name: &str, replicas: u32) -> Value {
    let labels = json!({"app": name});
    let template =
        running("sleep infinity").with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": null}}));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "strategy": {"type": "Recreate"}, "template": template});
    object("apps/v1/Deployment", name, spec)
}

/// A patch to a Deployment whose pods then run but are never ready.
fn never_ready() -> Value {
    let mut containers = running("sleep infinity")["spec"]["containers"].clone();
    containers[0]["readinessProbe"] = json!({"exec": {"command": ["false"]}});
    json!({"spec": {"template": {"spec": {"containers": containers}}}})
}

fn config_map(name: &str) -> Value {
    object("v1/ConfigMap", name, Value::Null)
}

/// The phase, the reason if it is unhealthy, and the retries if any are spent: `Failed FailedComponent 2`.
pub(crate) fn summary(team: &Team, name: &str) -> String {
    let wrapper = team.get(WRAPPER, name);
    let unhealthy = Some(condition(&wrapper, "Unhealthy")).filter(|unhealthy| unhealthy["status"] == "True");
    let parts =
        [&wrapper["status"]["phase"], &unhealthy.unwrap_or_default()["reason"], &wrapper["status"]["resettingCount"]];
    let words = parts.iter().filter(|part| !part.is_null()).map(|part| part.to_string().replace('"', ""));
    words.collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(crate) fn await_summary(team: &Team, name: &str, want: &str) {
    await_eq(want, || summary(team, name));
}

/// Waits for a condition's status and reason, such as `False Failed`, and returns when it got that status.
#[track_caller]
pub(crate) fn await_condition(team: &Team, name: &str, r#type: &str, want: &str) -> i64 {
    let mut seen = Value::Null;
    await_eq(want, || {
        seen = condition(&team.get(WRAPPER, name), r#type);
        ["status", "reason"].map(|field| seen[field].as_str().unwrap_or_default()).join(" ")
    });
    seen["lastTransitionTime"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

#[track_caller]
pub(crate) fn await_ready(team: &Team, name: &str) -> i64 {
    await_condition(team, name, "PodsReady", "True SufficientPodsReady")
}

fn cause(team: &Team, name: &str) -> String {
    condition(&team.get(WRAPPER, name), "Unhealthy")["message"].as_str().unwrap().to_owned()
}

fn names(team: &Team, kind: &str) -> Vec<String> {
    team.list(kind).iter().map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn delete_and_await(team: &Team, name: &str) {
    team.delete(WRAPPER, name);
    await_eq(Value::Null, || team.get(WRAPPER, name));
}
