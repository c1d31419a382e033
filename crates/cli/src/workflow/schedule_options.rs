//! What `register` can set on schedules, beyond what flytekit can say.

use berth_api::{
    GoDuration, json,
    kueue::names::label::{PRIORITY_CLASS, QUEUE_NAME},
    workflow::{CatchUp, Overlap, ScheduleSpec, WorkflowSchedule},
};
use berth_flyte::{
    schedule::{CheckedSchedule, PlanSchedule},
    time,
};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde_json::Value;

use super::submit::label_value;

#[derive(Args, Default)]
pub(super) struct ScheduleOptions {
    /// The LocalQueue whose quota the tasks use.
    #[arg(long, value_name = "QUEUE", value_parser = label_value)]
    pub(super) queue: Option<String>,
    /// The WorkloadPriorityClass of the tasks.
    #[arg(long, value_name = "CLASS", value_parser = label_value)]
    pub(super) priority_class: Option<String>,
    /// The ServiceAccount of the tasks' pods.
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// Of cron schedules, such as Europe/Paris [default: UTC].
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// What a tick does while an earlier run has not ended [default: allow, or skip with a concurrency policy].
    #[arg(long, value_name = "RULE", ignore_case = true, value_parser = one_of(&OVERLAPS))]
    overlap: Option<Overlap>,
    /// Which missed ticks get a run [default: all].
    #[arg(long, value_name = "RULE", ignore_case = true, value_parser = one_of(&CATCH_UPS))]
    catch_up: Option<CatchUp>,
    /// How late a tick's run may start [default: 24h].
    #[arg(long, value_name = "DURATION", value_parser = deadline)]
    starting_deadline: Option<GoDuration>,
    /// Start no runs until `resume`.
    #[arg(long)]
    paused: bool,
}

static OVERLAPS: [(&str, Overlap); 4] =
    [("allow", Overlap::Allow), ("skip", Overlap::Skip), ("wait", Overlap::Wait), ("replace", Overlap::Replace)];
static CATCH_UPS: [(&str, CatchUp); 2] = [("all", CatchUp::All), ("latest", CatchUp::Latest)];

fn one_of<T: Copy + Default + Send + Sync>(all: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|(word, _)| *word)).map(|given| {
        all.iter().find(|(word, _)| given.eq_ignore_ascii_case(word)).map(|(_, value)| *value).unwrap_or_default()
    })
}

fn deadline(text: &str) -> Result<GoDuration, &'static str> {
    time::duration(text).map(GoDuration).ok_or("it must be a duration such as 90m or 2d")
}

fn is_cron(schedule: &str) -> bool {
    !schedule.starts_with("@every ")
}

impl ScheduleOptions {
    /// An option wins over the launch plan, which wins over the schedule as it was.
    pub(super) fn apply(
        &self,
        plan: PlanSchedule,
        mut template: Value,
        old: Option<&WorkflowSchedule>,
    ) -> anyhow::Result<WorkflowSchedule> {
        let old = old.map(|old| old.spec.clone()).unwrap_or_default();
        let earlier = old.template.to_value();
        let fields = [
            (["metadata", "labels"], QUEUE_NAME, &self.queue),
            (["metadata", "labels"], PRIORITY_CLASS, &self.priority_class),
            (["securityContext", "run_as"], "k8s_service_account", &self.service_account),
        ];
        for (path, key, given) in fields {
            let read =
                |from: &Value| from[path[0]][path[1]][key].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
            if let Some(value) = given.clone().or_else(|| read(&template)).or_else(|| read(&earlier)) {
                json::set(&mut template, &path, key, value)?;
            }
        }

        let overlap = self.overlap.unwrap_or(match old.overlap {
            Overlap::Allow if plan.max_concurrency.is_some() => Overlap::Skip,
            kept => kept,
        });
        let schedule = plan.schedule.unwrap_or_default();
        let spec = ScheduleSpec {
            time_zone: self.time_zone.clone().or(old.time_zone).filter(|_| is_cron(&schedule)),
            suspend: self.paused || old.suspend,
            max_concurrency: plan.max_concurrency.or(old.max_concurrency).filter(|_| overlap != Overlap::Allow),
            catch_up: self.catch_up.unwrap_or(old.catch_up),
            starting_deadline: self.starting_deadline.map(|deadline| deadline.to_string()).or(old.starting_deadline),
            kickoff_time_input: plan.kickoff_time_input,
            template: (&template).into(),
            schedule,
            overlap,
            ..ScheduleSpec::default()
        };
        let schedule = WorkflowSchedule { spec, ..WorkflowSchedule::default() };
        CheckedSchedule::new(&schedule)?;
        Ok(schedule)
    }

    /// A warning, if some option does nothing for these schedules.
    pub(super) fn unused(&self, schedules: &[&WorkflowSchedule]) -> Option<&'static str> {
        let Self { queue, priority_class, service_account, time_zone, overlap, catch_up, starting_deadline, paused } =
            self;
        let is_any_given = [queue, priority_class, service_account, time_zone].iter().any(|it| it.is_some())
            || [overlap.is_some(), catch_up.is_some(), starting_deadline.is_some(), *paused].contains(&true);
        if schedules.is_empty() && is_any_given {
            Some("the package has no schedule, so the options for schedules have no effect; `run` takes its own")
        } else if time_zone.is_some() && !schedules.iter().any(|it| is_cron(&it.spec.schedule)) {
            Some("--time-zone has no effect, since every schedule has a fixed rate")
        } else if *catch_up == Some(CatchUp::All)
            && schedules.iter().any(|it| matches!(it.spec.overlap, Overlap::Skip | Overlap::Replace))
        {
            Some("a schedule that skips or replaces overlapping runs makes up only its latest missed tick")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schedule_keeps_what_neither_an_option_nor_the_launch_plan_sets() {
        let plan = |schedule: &str, max_concurrency| PlanSchedule {
            schedule: Some(schedule.into()),
            max_concurrency,
            ..PlanSchedule::default()
        };
        let options = ScheduleOptions {
            queue: Some("main".into()),
            time_zone: Some("Europe/Paris".into()),
            overlap: Some(Overlap::Wait),
            paused: true,
            ..ScheduleOptions::default()
        };
        let queue =
            |schedule: &WorkflowSchedule| schedule.spec.template.to_value()["metadata"]["labels"][QUEUE_NAME].clone();
        let labelled = json!({"metadata": {"labels": {QUEUE_NAME: "the-plans"}}});
        let first = options.apply(plan("@daily", None), labelled.clone(), None).unwrap();
        assert_eq!(queue(&first), "main");

        let none = ScheduleOptions::default();
        assert_eq!(none.apply(plan("@daily", None), json!({}), Some(&first)).unwrap(), first);
        let second = none.apply(plan("@every 1h", Some(2)), labelled, Some(&first)).unwrap();
        assert_eq!(queue(&second), "the-plans");
        let ScheduleSpec { time_zone, overlap, max_concurrency, suspend, .. } = second.spec;
        assert_eq!((time_zone, overlap, max_concurrency, suspend), (None, Overlap::Wait, Some(2), true));
        assert_eq!(none.apply(plan("@daily", Some(2)), json!({}), None).unwrap().spec.overlap, Overlap::Skip);
    }
}
