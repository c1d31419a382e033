//! What the flags of `run` add to every task of an execution.

use anyhow::{Context, ensure};
use berth_api::{kueue::names::label as queue_label, pod::names::WORKFLOW, syntax};
use berth_flyte::{names::label, schedule::SCHEDULE_LABEL};
use clap::Args;
use serde_json::Value;

/// Berth sets or reads these, on the execution or on its pods.
const RESERVED: [&str; 14] = [
    label::COMPLETED_TIME,
    label::EXECUTION_ID,
    label::HISTORY,
    label::HOUR_OF_DAY,
    label::SHARD_KEY,
    label::TERMINATION_STATUS,
    label::WORKFLOW_NAME,
    SCHEDULE_LABEL,
    WORKFLOW,
    "domain",
    "interruptible",
    "node-id",
    "project",
    "task-name",
];

#[derive(Args)]
pub(super) struct Overrides {
    /// A variable for every task. It wins over the launch plan's and the task's own, and is no place for a secret.
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    environment: Vec<(String, String)>,
    /// A label for the execution and its pods. It wins over the launch plan's.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label_pair)]
    labels: Vec<(String, String)>,
}

fn variable(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text.split_once('=').context("it must be NAME=VALUE")?;
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(is_plain, "a name has letters, digits, '.', '_' and '-', and does not start with a digit");
    Ok((name.to_owned(), value.to_owned()))
}

fn label_pair(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("it must be KEY=VALUE")?;
    syntax::qualified_name(key)?;
    syntax::label_value(value)?;
    ensure!(!RESERVED.contains(&key), "Berth sets the label {key} itself");
    let asks_for_queue =
        [queue_label::QUEUE_NAME, queue_label::PRIORITY_CLASS, queue_label::MAX_EXEC_TIME_SECONDS].contains(&key);
    ensure!(asks_for_queue || !key.starts_with("kueue.x-k8s.io/"), "the label {key} has no meaning on a workflow");
    Ok((key.to_owned(), value.to_owned()))
}

impl Overrides {
    pub(super) fn apply(&self, object: &mut Value) {
        for (name, value) in &self.environment {
            object["executionConfig"]["EnvironmentVariables"][name] = value.as_str().into();
        }
        for (key, value) in &self.labels {
            object["metadata"]["labels"][key] = value.as_str().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_pod_would_refuse_or_berth_would_replace_is_refused() {
        assert_eq!(variable("OPTS=a=b,c").unwrap(), ("OPTS".into(), "a=b,c".into()));
        for text in ["NAME", "=1", "1A=1", "A B=1"] {
            assert!(variable(text).is_err(), "{text}");
        }
        for text in ["team=vision", "example.com/tier=", "berth.dev/movable=true"] {
            assert!(label_pair(text).is_ok(), "{text}");
        }
        for text in ["team", "team=a b", "a/b/c=d", "termination-status=terminated", "kueue.x-k8s.io/managed=true"] {
            assert!(label_pair(text).is_err(), "{text}");
        }
    }
}
