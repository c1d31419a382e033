//! What a schedule does next.

use std::{collections::VecDeque, fmt, iter::successors};

use berth_api::{
    Key, Meta,
    workflow::{CatchUp, Overlap, ScheduleSpec, ScheduleStatus, Skip, SkipReason, WorkflowSchedule},
};
use berth_flyte::schedule::{CheckedSchedule, tick_of};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// The most missed ticks that get a run.
const MAX_CATCH_UP: usize = 100;
/// How far ahead an earlier leader's clock may have been.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, Default)]
pub(super) struct Step<'a> {
    pub(super) abort: Vec<&'a Meta>,
    pub(super) start: Option<Start>,
    /// As long as nothing has started.
    pub(super) status: ScheduleStatus,
    pub(super) state: State,
    pub(super) skipped: Vec<Skipped>,
    pub(super) wake: Option<Timestamp>,
}

#[derive(Debug)]
pub(super) struct Start {
    pub(super) key: Key,
    pub(super) run: Value,
    /// Once the run exists.
    pub(super) status: ScheduleStatus,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Scheduled,
    /// A tick is due, and earlier runs are in its way.
    Waiting,
    Paused,
    Invalid(String),
    /// By the API server, which would not create the run.
    Refused(String),
}

impl State {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::Scheduled => "Scheduled",
            Self::Waiting => "Waiting",
            Self::Paused => "Paused",
            Self::Invalid(_) => "Invalid",
            Self::Refused(_) => "RunRefused",
        }
    }

    pub(super) fn message(&self) -> &str {
        match self {
            Self::Scheduled => "Each tick gets a run",
            Self::Waiting => "A tick waits for an earlier run to end",
            Self::Paused => "No run starts until it is resumed",
            Self::Invalid(cause) | Self::Refused(cause) => cause,
        }
    }
}

#[derive(Debug)]
pub(super) struct Skipped(pub(super) Skip);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Skip { from, reason } = self.0;
        match reason {
            SkipReason::StartingDeadline => write!(f, "Ticks from {from} on got no run: they were past the deadline"),
            SkipReason::CatchUp => write!(f, "Ticks from {from} on got no run: later ones were due too"),
            SkipReason::Overlap => write!(f, "The tick of {from} got no run: an earlier run had not ended"),
        }
    }
}

/// The tick of a run that this schedule has made, and has yet to write into its status.
pub(super) fn unrecorded_tick(schedule: &WorkflowSchedule, run: &Meta, now: Timestamp) -> Option<Timestamp> {
    let recorded = schedule.status.last_schedule_time.unwrap_or(schedule.metadata.created());
    tick_of(run).filter(|tick| *tick > recorded && tick.duration_since(now) < CLOCK_SKEW)
}

/// `runs` are those of the schedule that have not ended.
pub(super) fn plan<'a>(schedule: &WorkflowSchedule, runs: &[&'a Meta], now: Timestamp) -> Step<'a> {
    let (spec, mut step) = (&schedule.spec, Step { status: schedule.status.clone(), ..Step::default() });
    let unrecorded = runs.iter().filter_map(|run| Some((unrecorded_tick(schedule, run, now)?, &run.name)));
    if let Some((tick, name)) = unrecorded.max() {
        (step.status.last_schedule_time, step.status.last_run) = (Some(tick), Some(name.clone()));
    }
    let observed = [Some(spec.schedule.as_str()), spec.time_zone.as_deref()].into_iter().flatten();
    let observed = observed.collect::<Vec<_>>().join(" ");
    let (earlier, next) =
        (step.status.observed_schedule.replace(observed.clone()), step.status.next_schedule_time.take());

    let checked = match CheckedSchedule::new(schedule) {
        Err(cause) => return Step { state: State::Invalid(cause.to_string()), ..step },
        Ok(_) if spec.suspend || schedule.metadata.is_deleting() => return Step { state: State::Paused, ..step },
        Ok(checked) => checked,
    };
    let after = |time| checked.timetable.after(time);
    let next = match (earlier, next) {
        (None, _) => after(schedule.metadata.created()),
        (Some(earlier), Some(next)) if earlier == observed => Some(next),
        // It has been paused or changed, and owes nothing for the time before.
        _ => after(now),
    };
    step.status.next_schedule_time = next.max(step.status.last_schedule_time.and_then(after));
    step.skip_missed(&checked, spec, now);
    step.wake = step.status.next_schedule_time;
    let Some(tick) = step.status.next_schedule_time.filter(|tick| *tick <= now) else { return step };

    let excess = (runs.len() + 1).saturating_sub(spec.max_concurrency.unwrap_or(1).max(1) as usize);
    if excess == 0 || spec.overlap == Overlap::Allow {
        let (key, run) = checked.run(tick, now);
        let status = ScheduleStatus {
            last_schedule_time: Some(tick),
            last_run: Some(key.name().to_owned()),
            next_schedule_time: after(tick),
            ..step.status.clone()
        };
        step.start = Some(Start { key, run, status });
        return step;
    }
    step.wake = after(now);
    if spec.overlap == Overlap::Skip {
        step.skip_to(after(tick), SkipReason::Overlap);
        return step;
    }
    step.state = State::Waiting;
    if spec.overlap == Overlap::Replace {
        step.abort = runs.to_vec();
        step.abort.sort_by_key(|run| (!run.is_deleting(), run.created(), &run.name));
        step.abort.truncate(excess);
        step.abort.retain(|run| !run.is_deleting());
    }
    step
}

impl Step<'_> {
    /// Moves on to the first tick that is still owed a run.
    fn skip_missed(&mut self, checked: &CheckedSchedule, spec: &ScheduleSpec, now: Timestamp) {
        let after = |time| checked.timetable.after(time);
        let oldest = now.checked_sub(checked.starting_deadline).unwrap_or(now);
        if self.status.next_schedule_time.is_some_and(|next| next <= oldest) {
            self.skip_to(after(oldest), SkipReason::StartingDeadline);
        }
        // Under Skip and Replace, runs that were made up together would only be in each other's way.
        let wants_all = spec.catch_up == CatchUp::All && matches!(spec.overlap, Overlap::Allow | Overlap::Wait);
        let (most, mut kept) = (if wants_all { MAX_CATCH_UP } else { 1 }, VecDeque::new());
        for tick in successors(self.status.next_schedule_time, |tick| after(*tick)).take_while(|tick| *tick <= now) {
            if kept.len() == most {
                kept.pop_front();
            }
            kept.push_back(tick);
        }
        if let Some(&first) = kept.front().filter(|first| Some(**first) != self.status.next_schedule_time) {
            self.skip_to(Some(first), SkipReason::CatchUp);
        }
    }

    fn skip_to(&mut self, next: Option<Timestamp>, reason: SkipReason) {
        if let Some(from) = std::mem::replace(&mut self.status.next_schedule_time, next) {
            self.status.last_skip = Some(Skip { from, reason });
            self.skipped.push(Skipped(Skip { from, reason }));
        }
    }
}
