//! The schedule that a launch plan asks for.

use berth_api::workflow::ScheduleSpec;
use jiff::Timestamp;
use serde_json::{Map, json};

use crate::{
    execution::{CompiledLaunchPlan, InputError},
    names::sanitize,
    package::Package,
    proto::{
        LiteralMap,
        admin::{FixedRateUnit, LaunchPlanSpec, schedule::ScheduleExpression},
    },
    registry::hash,
};

#[derive(Debug, thiserror::Error)]
pub enum PlanScheduleError {
    #[error("its schedule is a cron_expression in the form of AWS; write it as CronSchedule(schedule=...)")]
    AwsExpression,
    #[error("{0}; a schedule needs a default or a fixed value for every input but its kickoff_time_input_arg")]
    Input(#[from] InputError),
}

/// What a launch plan says about when it runs.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PlanSchedule {
    /// As a `WorkflowSchedule` has it. Nothing if the plan has no schedule.
    pub schedule: Option<String>,
    pub kickoff_time_input: Option<String>,
    /// From its `ConcurrencyPolicy`, whose one behaviour is to skip.
    pub max_concurrency: Option<u32>,
    /// Flyte's own scheduler takes no notice of one either.
    pub has_offset: bool,
}

impl Package {
    /// Each launch plan's name, with its schedule.
    pub fn schedules(&self) -> impl Iterator<Item = (&str, Result<PlanSchedule, PlanScheduleError>)> {
        let plans = self.launch_plans.iter();
        plans.map(|(name, plan)| (name.as_str(), PlanSchedule::of(plan.spec.clone().unwrap_or_default())))
    }
}

impl PlanSchedule {
    fn of(plan: LaunchPlanSpec) -> Result<Self, PlanScheduleError> {
        let given = plan.entity_metadata.and_then(|metadata| metadata.schedule).unwrap_or_default();
        let mut has_offset = false;
        let schedule = match given.schedule_expression {
            None => None,
            Some(ScheduleExpression::CronExpression(_)) => return Err(PlanScheduleError::AwsExpression),
            Some(ScheduleExpression::CronSchedule(cron)) => {
                has_offset = !cron.offset.is_empty();
                Some(with_standard_alias(cron.schedule.trim()))
            }
            Some(ScheduleExpression::Rate(rate)) => Some(match rate.unit() {
                FixedRateUnit::Minute => format!("@every {}m", rate.value),
                FixedRateUnit::Hour => format!("@every {}h", rate.value),
                FixedRateUnit::Day => format!("@every {}h", u64::from(rate.value) * 24),
            }),
        };
        Ok(Self {
            schedule,
            kickoff_time_input: Some(given.kickoff_time_input_arg).filter(|name| !name.is_empty()),
            max_concurrency: plan.concurrency_policy.and_then(|it| it.max.try_into().ok()).filter(|max| *max > 0),
            has_offset,
        })
    }

    /// The inputs of the template, in which the kick-off time has a value for each run to replace.
    pub fn inputs(&self, plan: &CompiledLaunchPlan) -> Result<LiteralMap, PlanScheduleError> {
        let kickoff = self.kickoff_time_input.iter().map(|name| (name.clone(), json!(Timestamp::UNIX_EPOCH)));
        Ok(plan.inputs(kickoff.collect::<Map<_, _>>(), &[], Timestamp::UNIX_EPOCH)?)
    }
}

/// flytekit has more names for the periods than cron does.
fn with_standard_alias(text: &str) -> String {
    let alias = match text.to_lowercase().trim_start_matches('@') {
        "hourly" | "hours" => "@hourly",
        "daily" | "days" => "@daily",
        "weekly" | "weeks" => "@weekly",
        "monthly" | "months" => "@monthly",
        "yearly" | "years" | "annually" => "@yearly",
        _ => text,
    };
    alias.to_owned()
}

/// The name of a launch plan's `WorkflowSchedule`.
pub fn name_for(launch_plan: &str) -> String {
    let name = sanitize(launch_plan);
    if name.is_empty() || launch_plan.len() > ScheduleSpec::LONGEST_NAME {
        let start = &name[..name.len().min(ScheduleSpec::LONGEST_NAME - 9)];
        return sanitize(&format!("{start}-{}", &hash(launch_plan)[..8]));
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::admin::LaunchPlan;

    #[test]
    fn flytekits_schedules_are_written_as_cron_writes_them() {
        let cases = [
            (json!(null), None),
            (json!({"cronSchedule": {"schedule": "0 3 * * MON"}}), Some("0 3 * * MON")),
            (json!({"cronSchedule": {"schedule": "Days"}}), Some("@daily")),
            (json!({"cronSchedule": {"schedule": "@annually"}}), Some("@yearly")),
            (json!({"rate": {"value": 90}}), Some("@every 90m")),
            (json!({"rate": {"value": 2, "unit": "DAY"}}), Some("@every 48h")),
        ];
        for (schedule, want) in cases {
            let plan = json!({"spec": {"entityMetadata": {"schedule": schedule}}});
            let plan: LaunchPlan = serde_json::from_value(plan).unwrap();
            assert_eq!(PlanSchedule::of(plan.spec.unwrap()).unwrap().schedule.as_deref(), want);
        }
    }

    #[test]
    fn long_names_stay_apart() {
        assert_eq!(name_for("vision.Nightly_run"), "vision-nightly-run");
        let [first, second] = ["a", "b"].map(|end| name_for(&format!("{}{end}", "x".repeat(70))));
        assert!(first != second && first.len() == ScheduleSpec::LONGEST_NAME, "{first}");
        assert_eq!(name_for("日本").len(), 8);
    }
}
