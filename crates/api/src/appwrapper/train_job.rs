//! A wrapped TrainJob has no pod templates, since those are its runtime's. One more entry of its `runtimePatches` stands
//! in for them, with a patch for each replicated Job that the TrainJob shows its runtime to have.

use serde_json::{Value, json};

use crate::json;

const MANAGER: &str = "berth.dev/appwrapper";
const JOBS: &str = "/trainingRuntimeSpec/template/spec/replicatedJobs";

/// The replicated Job that trains, and its container.
pub(super) const NODE: &str = "node";
/// In an MPI runtime, the replicated Job of the first node.
pub(super) const LAUNCHER: &str = "launcher";

fn patches(job: &Value) -> impl Iterator<Item = &Value> {
    job["spec"]["runtimePatches"].as_array().into_iter().flatten()
}

/// The path of the entry's replicated Jobs, if it has been added.
pub(super) fn replicated_jobs(job: &Value) -> Option<String> {
    let position = patches(job).position(|patch| patch["manager"] == MANAGER)?;
    Some(format!("template.spec.runtimePatches[{position}]{}", JOBS.replace('/', ".")))
}

/// Adds the entry. It repeats what earlier ones say of placement, so that the queue sees that, and because a later list
/// of tolerations replaces an earlier one.
pub(super) fn add_patch(job: &mut Value) -> Option<String> {
    json::list(job, &["spec", "runtimePatches"]).ok()?.retain(|patch| patch["manager"] != MANAGER);
    let stated: Vec<_> = patches(job).filter_map(|patch| patch.pointer(JOBS)?.as_array()).flatten().collect();
    let initializers = [("dataset", "dataset-initializer"), ("model", "model-initializer")];
    let initializers = initializers.into_iter().filter(|(field, _)| job["spec"]["initializer"][field].is_object());
    let mut names: Vec<_> = initializers.map(|(_, name)| name).chain([NODE]).collect();
    names.extend(stated.iter().filter_map(|patch| patch["name"].as_str()));
    names.sort_unstable();
    names.dedup();

    let mut jobs = Vec::new();
    for name in names {
        let mut pods = json!({"spec": {}});
        for patch in stated.iter().filter(|patch| patch["name"] == name) {
            let patch = &patch["template"]["spec"]["template"];
            for path @ [section, field] in [["metadata", "annotations"], ["spec", "nodeSelector"]] {
                if let Some(entries) = patch[section][field].as_object() {
                    json::object(&mut pods, &path).ok()?.extend(entries.clone());
                }
            }
            for field in ["affinity", "tolerations"].into_iter().filter(|field| !patch["spec"][field].is_null()) {
                pods["spec"][field] = patch["spec"][field].clone();
            }
        }
        jobs.push(json!({"name": name, "template": {"spec": {"template": pods}}}));
    }
    let patch = json!({"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}});
    json::list(job, &["spec", "runtimePatches"]).ok()?.push(patch);
    replicated_jobs(job)
}
