use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, GoDuration, Object, RawJson, schema::DateTime};

pub type WorkflowSchedule = Object<ScheduleSpec, ScheduleStatus>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// Five cron fields, a name such as `@daily`, or an interval such as `@every 90m`.
    #[schemars(length(max = 256))]
    pub schedule: String,
    /// Of the cron fields, such as `Europe/Paris`. UTC by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// No run starts, and the ticks that pass meanwhile are not made up.
    #[serde(default)]
    pub suspend: bool,
    /// What a tick does while `maxConcurrency` earlier runs have not ended: starts anyway, is skipped, waits, or aborts
    /// the oldest.
    #[serde(default)]
    pub overlap: Overlap,
    /// 1 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_concurrency: Option<u32>,
    /// Which of several ticks that are due get a run.
    #[serde(default)]
    pub catch_up: CatchUp,
    /// How late a tick's run may start, from 10s to 744h. 24h by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub starting_deadline: Option<String>,
    /// The input that gets the tick's time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kickoff_time_input: Option<String>,
    /// The launch plan that the template was compiled from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_plan: Option<String>,
    /// That launch plan's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// A FlyteWorkflow, of whose metadata only the labels and annotations count.
    pub template: RawJson,
}

impl ScheduleSpec {
    /// A run's name is 16 characters longer, and must be a label's value.
    pub const LONGEST_NAME: usize = 47;
    pub const DEFAULT_DEADLINE: GoDuration = GoDuration::from_secs(24 * 3600);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Overlap {
    #[default]
    Allow,
    Skip,
    Wait,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CatchUp {
    #[default]
    All,
    Latest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// The last tick that got a run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub last_schedule_time: Option<Timestamp>,
    /// That run's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<String>,
    /// The first tick that has neither got a run nor been skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub next_schedule_time: Option<Timestamp>,
    /// The schedule and time zone that `nextScheduleTime` was worked out from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_schedule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_skip: Option<Skip>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl ScheduleStatus {
    /// The condition that holds while ticks get runs.
    pub const ACTIVE: &str = "Active";
}

/// Ticks in a row that got no run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skip {
    /// The first of them.
    #[schemars(with = "DateTime")]
    pub from: Timestamp,
    pub reason: SkipReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SkipReason {
    StartingDeadline,
    CatchUp,
    Overlap,
}
