//! A `WorkflowSchedule` once it has been checked, and the run that it makes for a tick.

use berth_api::{
    DecodeError, DurationError, GoDuration, Key, Labels, Meta,
    kueue::names::annotation::{ACTIVE_DEADLINE_SECONDS, SUBMITTER, SUBMITTER_GROUPS},
    workflow::{Overlap, ScheduleSpec, WorkflowSchedule},
};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::timetable::{Timetable, TimetableError};
use crate::execution;

/// On a run: the name of its schedule.
pub const SCHEDULE_LABEL: &str = "berth.dev/schedule";
/// The annotation that holds a run's tick.
const SCHEDULED_TIME: &str = "berth.dev/scheduled-time";

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error(transparent)]
    Timetable(#[from] TimetableError),
    #[error("the starting deadline: {0}")]
    Deadline(#[from] DurationError),
    #[error("the starting deadline must be from 10s to 744h")]
    DeadlineRange,
    #[error("maxConcurrency has no effect while overlap is Allow")]
    UnusedConcurrency,
    #[error("template.{0}")]
    Template(#[from] DecodeError),
    #[error("the template has no datetime {0} among its inputs, for the kick-off time to replace")]
    NoKickoffInput(String),
}

/// What a run must be able to change in a template.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope {
    metadata: TemplateMeta,
    execution_id: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateMeta {
    labels: Labels,
    annotations: Labels,
}

pub struct CheckedSchedule<'a> {
    pub timetable: Timetable,
    pub starting_deadline: SignedDuration,
    schedule: &'a WorkflowSchedule,
    envelope: Envelope,
}

impl<'a> CheckedSchedule<'a> {
    pub fn new(schedule: &'a WorkflowSchedule) -> Result<Self, SpecError> {
        let spec = &schedule.spec;
        let timetable = Timetable::new(&spec.schedule, spec.time_zone.as_deref(), schedule.metadata.created())?;
        let deadline = spec.starting_deadline.as_deref().map(GoDuration::parse).transpose()?;
        let starting_deadline = deadline.unwrap_or(ScheduleSpec::DEFAULT_DEADLINE).0;
        if !(10..=744 * 3600).contains(&starting_deadline.as_secs()) {
            return Err(SpecError::DeadlineRange);
        }
        if spec.overlap == Overlap::Allow && spec.max_concurrency.is_some() {
            return Err(SpecError::UnusedConcurrency);
        }
        let envelope = spec.template.read()?;
        if let Some(input) = &spec.kickoff_time_input
            && kickoff_time(&mut spec.template.to_value(), input).is_none()
        {
            return Err(SpecError::NoKickoffInput(input.clone()));
        }
        Ok(Self { timetable, starting_deadline, schedule, envelope })
    }

    /// The FlyteWorkflow of a tick. No webhook reviews it, so it takes its submitter from the schedule itself.
    pub fn run(&self, tick: Timestamp, now: Timestamp) -> (Key, Value) {
        let WorkflowSchedule { metadata: own, spec, .. } = self.schedule;
        let TemplateMeta { labels, annotations } = &self.envelope.metadata;
        let (mut labels, mut annotations) = (labels.clone(), annotations.clone());
        for key in [SUBMITTER, SUBMITTER_GROUPS, ACTIVE_DEADLINE_SECONDS] {
            annotations.remove(key);
            annotations.extend(own.annotation(key).map(|value| (key.to_owned(), value.to_owned())));
        }
        labels.insert(SCHEDULE_LABEL.into(), own.name.clone());
        annotations.insert(SCHEDULED_TIME.into(), tick.to_string());

        let mut run = spec.template.to_value();
        if let Some(time) = spec.kickoff_time_input.as_ref().and_then(|input| kickoff_time(&mut run, input)) {
            *time = json!(tick);
        }
        run["metadata"] = json!({"labels": labels, "annotations": annotations});
        run["executionId"] = json!(self.envelope.execution_id);
        let name = run_name(&own.name, tick);
        execution::rename(&mut run, &name, now);
        (Key::new(&own.namespace, &name), run)
    }
}

/// The place of an input's time, inside its union if it is optional.
fn kickoff_time<'a>(template: &'a mut Value, input: &str) -> Option<&'a mut Value> {
    let literal = template.pointer_mut("/inputs/literals")?.get_mut(input)?;
    let wrapper = if literal.pointer("/scalar/union").is_some() { "/scalar/union/value" } else { "" };
    literal.pointer_mut(&format!("{wrapper}/scalar/primitive/datetime"))
}

fn run_name(schedule: &str, tick: Timestamp) -> String {
    format!("{schedule}-{}", tick.strftime("%Y%m%d-%H%M%S"))
}

/// The tick that a schedule made this run for. A retry has the label and the annotation, but another name.
pub fn tick_of(run: &Meta) -> Option<Timestamp> {
    let tick = run.annotation(SCHEDULED_TIME)?.parse().ok()?;
    (run.name == run_name(run.label(SCHEDULE_LABEL)?, tick)).then_some(tick)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(more: &Value) -> WorkflowSchedule {
        let mut spec = json!({"schedule": "@daily", "template": {}});
        spec.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        let metadata = json!({"name": "nightly", "namespace": "team", "annotations": {SUBMITTER: "ada"}});
        berth_api::decode(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
    }

    #[test]
    fn a_run_has_the_ticks_time_and_the_schedules_submitter_whatever_the_template_says() {
        let time = |text: &str| json!({"scalar": {"primitive": {"datetime": text}}});
        let optional = |text| json!({"scalar": {"union": {"value": time(text)}}});
        let metadata = json!({
            "name": "other", "namespace": "other", "finalizers": ["other"], "ownerReferences": [{"name": "other"}],
            "labels": {"kept": "yes", SCHEDULE_LABEL: "other"},
            "annotations": {SUBMITTER: "root", SUBMITTER_GROUPS: "[\"on-call\"]"},
        });
        let (earlier, tick) = ("1970-01-01T00:00:00Z", "2026-01-31T03:00:00Z");
        for (given, want) in [(time(earlier), time(tick)), (optional(earlier), optional(tick))] {
            let template = json!({"metadata": metadata, "inputs": {"literals": {"at": given}}, "status": {"phase": 3}});
            let schedule = schedule(&json!({"kickoffTimeInput": "at", "template": template}));
            let (key, run) = CheckedSchedule::new(&schedule).unwrap().run(tick.parse().unwrap(), Timestamp::MAX);
            assert_eq!(key.as_str(), "team/nightly-20260131-030000");
            assert_eq!((&run["inputs"]["literals"]["at"], &run["status"]), (&want, &json!({"phase": 0})));

            let mut meta: Meta = serde_json::from_value(run["metadata"].clone()).unwrap();
            assert_eq!([SUBMITTER, SUBMITTER_GROUPS].map(|key| meta.annotation(key)), [Some("ada"), None]);
            assert_eq!((meta.label("kept"), &*meta.namespace, meta.owner_references.len()), (Some("yes"), "", 0));
            assert_eq!(meta.finalizers, [crate::names::FINALIZER]);
            assert_eq!(tick_of(&meta), tick.parse().ok());
            meta.name = "a-retry".into();
            assert_eq!(tick_of(&meta), None);
        }
    }

    #[test]
    fn a_spec_that_could_not_be_followed_says_why() {
        let cases = [
            (json!({"schedule": "0 3 * *"}), "is not five cron fields"),
            (json!({"startingDeadline": "soon"}), "the starting deadline: \"soon\" is not a duration"),
            (json!({"startingDeadline": "0s"}), "from 10s to 744h"),
            (json!({"maxConcurrency": 2}), "has no effect while overlap is Allow"),
            (json!({"template": {"metadata": {"labels": 1}}}), "template.metadata.labels"),
            (json!({"template": {"executionId": "x"}}), "template.executionId"),
            (json!({"kickoffTimeInput": "at", "template": {"inputs": 1}}), "has no datetime at"),
        ];
        for (spec, want) in cases {
            let error = CheckedSchedule::new(&schedule(&spec)).err().unwrap().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
