//! Berth's own kinds around a FlyteWorkflow: registered packages, schedules, and notifications yet to be sent.

mod crds;
mod notification;
mod package;
mod schedule;

pub use self::{
    crds::crds,
    notification::{Channel, NotificationSpec, Recipients, WorkflowNotification},
    package::{PackageSpec, WorkflowPackage},
    schedule::{CatchUp, Overlap, ScheduleSpec, ScheduleStatus, Skip, SkipReason, WorkflowSchedule},
};
