//! Which tasks Berth can run. The commands and the manager ask the same question.

use crate::{
    graph::{Definition, Node, NodeKind},
    proto::{
        TaskTemplate,
        io_strategy::{DownloadMode, UploadMode},
    },
    raw::outputs::Output,
};

/// The type of a task that has no pod, and gives back its input.
pub const ECHO: &str = "echo";

/// These have a container, which would do the wrong thing as a plain pod.
const NEED_A_BACKEND: [&str; 10] = [
    "airflow",
    "aws-batch",
    "container_array",
    "dask",
    "databricks",
    "mmcloud_task",
    "perian_task",
    "sagemaker_custom_training_job_task",
    "skypilot",
    "slurm_fn",
];

#[derive(Debug, thiserror::Error)]
#[error("node {node}: Berth does not run task {task} of type {kind:?}: {cause}")]
pub struct Unrunnable {
    node: String,
    task: String,
    kind: String,
    cause: Cause,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("an eager task starts its own executions through flyteadmin")]
    Eager,
    #[error("it needs a connector or a backend plugin")]
    Backend,
    #[error("an echo task takes one input at most, since a package does not keep their order")]
    SeveralEchoes,
    #[error("its output {0} cannot be a file; declare a FlyteDirectory, or a type that JSON can hold")]
    Output(String),
    #[error("its io_strategy asks for no copying")]
    NoCopying,
    #[error("the type is not in workflow.pods.taskTypes")]
    NotListed,
    #[error("workflow.pods.copier.image is not set")]
    NoCopier,
}

/// Whether any installation of Berth could run it.
pub fn check_task(node: &Node, task: &TaskTemplate) -> Result<(), Cause> {
    let has_pod = task.target.is_some() || node.pod_template.is_some() || task.r#type == "sidecar";
    match task.r#type.as_str() {
        _ if task.metadata.as_ref().is_some_and(|metadata| metadata.is_eager) => return Err(Cause::Eager),
        ECHO if task.inputs().len() > 1 => return Err(Cause::SeveralEchoes),
        ECHO => return Ok(()),
        kind if !has_pod || NEED_A_BACKEND.contains(&kind) => return Err(Cause::Backend),
        _ => {}
    }
    let Some(config) = task.data_config() else { return Ok(()) };
    let modes = config.io_strategy.unwrap_or_default();
    if modes.download_mode() == DownloadMode::DoNotDownload || modes.upload_mode() == UploadMode::DoNotUpload {
        return Err(Cause::NoCopying);
    }
    let unwritable = task.outputs().iter().find(|(_, variable)| Output::of(variable).is_none());
    unwritable.map_or(Ok(()), |(name, _)| Err(Cause::Output(name.clone())))
}

impl Definition {
    /// Fails for the first task that `check` refuses.
    pub fn check_tasks(&self, check: impl Fn(&Node, &TaskTemplate) -> Result<(), Cause>) -> Result<(), Unrunnable> {
        for node in self.all_nodes() {
            if let Ok(NodeKind::Task(_, task)) = self.kind_of(node)
                && let Err(cause) = check(node, task)
            {
                let (node, task, kind) = (node.id.clone(), task.name().to_owned(), task.r#type.clone());
                return Err(Unrunnable { node, task, kind, cause });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_a_pod_runs_and_what_needs_more_is_refused() {
        let files = json!({"outputs": {"variables": {"x": {"type": {"collectionType": {"blob": {}}}}}}});
        let raw = json!({"dataConfig": {"enabled": true}});
        let lazy = json!({"dataConfig": {"enabled": true, "ioStrategy": {"downloadMode": "DO_NOT_DOWNLOAD"}}});
        let cases = [
            (json!({"type": "sqlite", "container": {}}), Ok(())),
            (json!({"type": "pytorch", "container": {}}), Ok(())),
            (json!({"type": "python-task", "container": {}, "interface": files}), Ok(())),
            (json!({"type": "raw-container", "container": raw}), Ok(())),
            (json!({"type": "echo"}), Ok(())),
            (
                json!({"type": "echo", "interface": {"inputs": {"variables": {"a": {}, "b": {}}}}}),
                Err(Cause::SeveralEchoes),
            ),
            (json!({"type": "python-task", "container": {}, "metadata": {"isEager": true}}), Err(Cause::Eager)),
            (json!({"type": "bigquery_query_job_task"}), Err(Cause::Backend)),
            (json!({"type": "dask", "container": {}}), Err(Cause::Backend)),
            (json!({"type": "raw-container", "container": raw, "interface": files}), Err(Cause::Output("x".into()))),
            (json!({"type": "raw-container", "container": lazy}), Err(Cause::NoCopying)),
        ];
        for (task, want) in cases {
            assert_eq!(check_task(&Node::default(), &serde_json::from_value(task.clone()).unwrap()), want, "{task}");
        }
    }
}
