use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Labels, RawJson, schema::DateTime};

/// At this size even the most scattered set of finished indexes fits in the object.
pub const MAX_WORKERS: i32 = 100_000;

// Choices are strings, so that a job that was stored with a wrong one can still be read, and told so.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    /// `Worker`, and optionally `AIMaster`.
    pub elastic_batch_replica_specs: BTreeMap<String, ReplicaSpec>,
    /// `AllWorkers`, the default; or empty, with which the AIMaster's success also ends the job.
    pub success_policy: Option<String>,
    /// Which pods to delete when the job ends: `None`, the default, `Running` or `All`.
    pub clean_pod_policy: Option<String>,
    /// The job is deleted this long after it ends.
    pub ttl_seconds_after_finished: Option<i32>,
    /// The job fails this long after `status.startTime`.
    pub active_deadline_seconds: Option<i64>,
    /// The most retries, over all workers. There is no limit if it is left out.
    pub backoff_limit: Option<i32>,
    pub scheduling_policy: Option<SchedulingPolicy>,
    /// Makes this job a template that runs nothing itself, and is copied on a schedule.
    pub cron_policy: Option<CronPolicy>,
    /// Stops every pod and gives back the quota. Finished indexes are remembered.
    pub suspend: Option<bool>,
    /// The most workers that run at once. The scale subresource sets it.
    #[schemars(extend("default" = MAX_WORKERS))]
    pub parallelism: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSpec {
    /// For `Worker`, the number of indexes that must each succeed once; 1 if left out. There is always one AIMaster.
    pub replicas: Option<i32>,
    /// `Never`, `ExitCode`, `OnFailure` or `Always`. It is `ExitCode` for workers and `Never` for the AIMaster if left out.
    pub restart_policy: Option<String>,
    /// A pod template.
    pub template: Option<RawJson>,
    pub spot_replica_spec: Option<SpotReplicaSpec>,
}

/// The highest indexes get these labels and this priority class.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpotReplicaSpec {
    pub spot_replica_number: Option<i32>,
    pub priority_class_name: Option<String>,
    pub labels: Option<Labels>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulingPolicy {
    /// How many workers are admitted together with the AIMaster; all if left out. The rest run on idle quota.
    pub min_available: Option<i32>,
    /// The PriorityClass of the job's Workloads.
    pub priority_class_name: Option<String>,
    /// Stored, but not acted on.
    pub priority: Option<i32>,
    /// Stored, but not acted on.
    pub queue: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronPolicy {
    /// Five cron fields in UTC, a name such as `@daily`, or `@every 90m`.
    pub schedule: String,
    /// What to do if an earlier run has not ended: `Allow`, the default, `Forbid` or `Replace`.
    pub concurrency_policy: Option<String>,
    pub suspend: Option<bool>,
    /// No run starts after this time.
    #[schemars(with = "Option<DateTime>")]
    pub deadline: Option<Time>,
    /// How many ended runs to keep; all if left out.
    pub history_limit: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Master,
    Worker,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Master, Self::Worker];

    /// As in the spec and the status.
    pub fn replica_type(self) -> &'static str {
        match self {
            Self::Master => "AIMaster",
            Self::Worker => "Worker",
        }
    }

    /// As in the names and labels of pods, and the names of pod sets.
    pub fn label(self) -> &'static str {
        match self {
            Self::Master => "aimaster",
            Self::Worker => "worker",
        }
    }

    /// `Worker` may be written in any case.
    pub fn of(replica_type: &str) -> Option<Self> {
        let is_worker = replica_type.eq_ignore_ascii_case("worker");
        (replica_type == "AIMaster").then_some(Self::Master).or(is_worker.then_some(Self::Worker))
    }
}

impl JobSpec {
    pub fn replica(&self, role: Role) -> Option<&ReplicaSpec> {
        let mut specs = self.elastic_batch_replica_specs.iter();
        specs.find(|(name, _)| Role::of(name) == Some(role)).map(|(_, spec)| spec)
    }

    pub fn replicas(&self, role: Role) -> u32 {
        let count = |spec: &ReplicaSpec| spec.replicas.filter(|_| role == Role::Worker).unwrap_or(1);
        self.replica(role).map_or(0, count).clamp(0, MAX_WORKERS).unsigned_abs()
    }

    pub fn restart_policy(&self, role: Role) -> &str {
        let written =
            self.replica(role).and_then(|spec| spec.restart_policy.as_deref()).filter(|text| !text.is_empty());
        written.unwrap_or(if role == Role::Worker { "ExitCode" } else { "Never" })
    }

    pub fn most_workers(&self) -> u32 {
        self.parallelism.unwrap_or(MAX_WORKERS).max(0).unsigned_abs()
    }

    pub fn min_available(&self) -> Option<i32> {
        self.scheduling_policy.as_ref()?.min_available
    }

    pub fn is_suspended(&self) -> bool {
        self.suspend == Some(true)
    }
}
