//! Schedules: from a launch plan's to a `WorkflowSchedule`, and from that to its ticks and their runs.

mod launch_plan;
mod runs;
mod timetable;

pub use self::{
    launch_plan::{PlanSchedule, PlanScheduleError, name_for},
    runs::{CheckedSchedule, SCHEDULE_LABEL, SpecError, tick_of},
    timetable::{Timetable, TimetableError},
};
