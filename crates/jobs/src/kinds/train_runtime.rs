//! The JobSet that Trainer would make of a TrainJob and its runtime, as far as that decides quota and placement. Trainer
//! makes none for a job that is left to MultiKueue.

use berth_api::{Key, Kind, json};
use serde_json::Value;

const ANCESTOR: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The replicated Job that trains, and its container.
const NODE: &str = "node";

pub(super) fn runtime_of(job: &Value) -> Option<(Kind, Key)> {
    let (reference, version) = (&job["spec"]["runtimeRef"], "trainer.kubeflow.org/v1alpha1");
    let name = reference["name"].as_str().filter(|name| berth_api::syntax::dns_subdomain(name).is_ok())?;
    Some(match reference["kind"].as_str() {
        Some("TrainingRuntime") => (
            Kind::new(version, "TrainingRuntime", "trainingruntimes"),
            Key::new(job["metadata"]["namespace"].as_str()?, name),
        ),
        _ => (Kind::new(version, "ClusterTrainingRuntime", "clustertrainingruntimes"), Key::cluster(name)),
    })
}

pub(super) fn job_set(job: &Value, runtime: &Value) -> Result<Value, json::TypeError> {
    let (mut job_set, trainer, policy) =
        (runtime["spec"]["template"].clone(), &job["spec"]["trainer"], &runtime["spec"]["mlPolicy"]);
    let (asked, launcher_trains) = (trainer["numNodes"].as_i64(), policy["mpi"]["runLauncherAsNode"] == true);
    for replicated in json::list(&mut job_set, &["spec", "replicatedJobs"])? {
        for patch in patches_of(job, &replicated["name"].clone()) {
            place(replicated, &patch["template"]["spec"]["template"])?;
        }
        let (trains, is_node) =
            (replicated["template"]["metadata"]["labels"][ANCESTOR] == "trainer", replicated["name"] == NODE);
        let stated = policy["numNodes"].as_i64().filter(|_| trains);
        let count = match policy["mpi"].is_object() {
            true if is_node => asked.map(|nodes| if launcher_trains { (nodes - 1).max(1) } else { nodes }).or(stated),
            true => stated,
            false => asked.filter(|_| trains).or(stated),
        };
        for (field, count) in ["parallelism", "completions"].into_iter().zip([count; 2].into_iter().flatten()) {
            json::set(replicated, &["template", "spec"], field, count)?;
        }
        if trains {
            json::set(replicated, &[], "replicas", 1)?;
        }
        let resources = &trainer["resourcesPerNode"];
        let has_resources = !resources["requests"].is_null() || !resources["limits"].is_null();
        let containers = json::list(replicated, &["template", "spec", "template", "spec", "containers"])?;
        for container in containers.iter_mut().filter(|container| container["name"] == NODE) {
            if has_resources && (trains || (launcher_trains && is_node)) {
                json::set(container, &[], "resources", resources.clone())?;
            }
        }
    }
    Ok(job_set)
}

fn patches_of<'a>(job: &'a Value, name: &'a Value) -> impl Iterator<Item = &'a Value> {
    let entries = |list: &'a Value| list.as_array().into_iter().flatten();
    entries(&job["spec"]["runtimePatches"])
        .flat_map(move |patch| entries(&patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]))
        .filter(move |patch| patch["name"] == *name)
}

/// These merge as in any JSON merge patch. The patch's other lists merge by name, and bear on neither quota nor placement.
fn place(replicated: &mut Value, patch: &Value) -> Result<(), json::TypeError> {
    let fields = [("metadata", "annotations"), ("spec", "nodeSelector"), ("spec", "affinity"), ("spec", "tolerations")];
    for (section, field) in fields.into_iter().filter(|(section, field)| !patch[section][field].is_null()) {
        let stated = json::object(replicated, &["template", "spec", "template", section])?.entry(field);
        json_patch::merge(stated.or_insert(Value::Null), &patch[section][field]);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn replicated(name: &str, trains: bool) -> Value {
        let pods = json!({"spec": {"containers": [{"name": NODE}], "nodeSelector": {"a": "1"}}});
        let labels = if trains { json!({ANCESTOR: "trainer"}) } else { json!({}) };
        json!({"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pods}}})
    }

    #[test]
    fn the_job_sets_the_count_the_resources_and_the_placement_of_those_that_train() {
        let selector =
            json!({"name": NODE, "template": {"spec": {"template": {"spec": {"nodeSelector": {"b": "2"}}}}}});
        let job = json!({"spec": {
            "trainer": {"numNodes": 4, "resourcesPerNode": {"limits": {"cpu": "2"}}},
            "runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [selector]}}}}],
        }});
        let mpi = |launcher_trains| json!({"numNodes": 1, "mpi": {"runLauncherAsNode": launcher_trains}});
        let cases = [
            (json!({"numNodes": 1, "torch": {}}), [("data", false), (NODE, true)], ["null null 1", "4 \"2\" 2"]),
            (mpi(true), [("launcher", true), (NODE, false)], ["1 \"2\" 1", "3 \"2\" 2"]),
            (mpi(false), [("launcher", true), (NODE, false)], ["1 \"2\" 1", "4 null 2"]),
        ];
        for (policy, jobs, want) in cases {
            let jobs = jobs.map(|(name, trains)| replicated(name, trains));
            let runtime = json!({"spec": {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}});
            let job_set = job_set(&job, &runtime).unwrap();
            let describe = |i: usize| {
                let spec = &job_set["spec"]["replicatedJobs"][i]["template"]["spec"];
                let pods = &spec["template"]["spec"];
                let selectors = pods["nodeSelector"].as_object().unwrap().len();
                format!("{} {} {selectors}", spec["parallelism"], pods["containers"][0]["resources"]["limits"]["cpu"])
            };
            assert_eq!([0, 1].map(describe), want, "{policy}");
        }
    }
}
