//! `mpi` tasks, as MPIJobs. Two operators define that kind, and a cluster can have only one of them.

use berth_api::{Kind, json as edit};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    gang::{Gang, Plugin, PluginError, Request},
    kubeflow::{self, Job, Replica, RunPolicy, TRAINING_OPERATOR},
    role::{primary, take_command},
};

pub(super) static V2: Plugin = Plugin {
    task_type: "mpi",
    kind: Kind::new("kubeflow.org/v2beta1", "MPIJob", "mpijobs"),
    operator: "Kubeflow's MPI Operator",
    build: over_ssh,
    state: kubeflow::state,
};

pub(super) static V1: Plugin = Plugin {
    task_type: "mpi",
    kind: Kind::new("kubeflow.org/v1", "MPIJob", "mpijobs"),
    operator: TRAINING_OPERATOR,
    build: over_exec,
    state: kubeflow::state,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    launcher_replicas: Replica,
    worker_replicas: Replica,
    slots: u32,
    run_policy: RunPolicy,
}

fn job(request: &Request) -> Result<Job, PluginError> {
    let Settings { launcher_replicas: launcher, worker_replicas: worker, slots, run_policy } =
        kubeflow::settings(request, &[("numLauncherReplicas", "launcherReplicas"), ("numWorkers", "workerReplicas")])?;
    if worker.count() == 0 {
        return Err(PluginError::NoWorkers);
    }
    if launcher.count() > 1 {
        return Err(PluginError::Setting("launcher.replicas".into(), "must be 1"));
    }
    let mut job = Job::new("mpiReplicaSpecs", &run_policy);
    job.spec["slotsPerWorker"] = slots.max(1).into();
    for (name, count, replica) in [("Launcher", 1, &launcher), ("Worker", worker.count(), &worker)] {
        let mut template = (request.pod)(&replica.role("mpi"))?;
        // A worker with no command is given one that waits for the launcher.
        if name == "Worker" {
            take_command(&mut template);
        }
        if !replica.command.is_empty() {
            primary(&mut template)["args"] = json!(replica.command);
        }
        job.add(name, count, replica, template);
    }
    Ok(job)
}

fn over_exec(request: &Request) -> Result<Gang, PluginError> {
    job(request)?.finish()
}

fn over_ssh(request: &Request) -> Result<Gang, PluginError> {
    let mut job = job(request)?;
    // Otherwise the launcher runs six more times in the same output folder.
    edit::object(&mut job.spec, &["runPolicy"])?.entry("backoffLimit").or_insert(0.into());
    // What sshd starts does not get the variables of its container.
    let launcher = primary(&mut job.spec["mpiReplicaSpecs"]["Launcher"]["template"]);
    let variables = launcher["env"].as_array().into_iter().flatten();
    let exports: Vec<_> = variables.flat_map(|variable| [json!("-x"), variable["name"].clone()]).collect();
    if let Some(args) = launcher.get_mut("args").and_then(Value::as_array_mut)
        && let Some(next) = args.iter().position(|word| word == "mpirun").map(|index| index + 1)
    {
        args.splice(next..next, exports);
    }
    job.finish()
}
