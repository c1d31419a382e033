//! How any kind of job asks for quota, starts, stops and gives it back.
//!
//! A kind is read into a [`Job`]. [`plan`] compares that with its Workload and picks one [`Step`]; the write that
//! the step makes wakes the next pass.

mod apply;
mod compose;
mod equivalence;
pub(crate) mod plan;
pub(crate) mod template;
#[cfg(test)]
pub(crate) mod tests;

use berth_api::kueue::{PodSet, PodSetUpdate};
use jiff::SignedDuration;

pub use self::{compose::Composer, equivalence::same_footprint};
pub(crate) use self::{
    compose::{Request, hex, max_execution_time, prebuilt_name, requested_name, workload_name},
    equivalence::{footprint, placement, reshaped},
    plan::{AtGate, Observed, Step, WorkloadStep, plan, retire},
};

/// What the protocol needs to know of a job, whatever its kind.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) roles: Vec<Role>,
    pub(crate) state: State,
    /// Whether its own status says that pods still run, or that its controller still means them to.
    pub(crate) active: bool,
    pub(crate) ready: bool,
    pub(crate) ending: Option<Ending>,
    /// A PriorityClass that goes before those of its templates; usually empty.
    pub(crate) priority_class: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Role {
    /// Where the template stands in the job, for messages.
    pub(crate) field: String,
    pub(crate) pod_set: PodSet,
    /// The most pods that will run at once from now on. A kind that may rerun finished pods reports its full count.
    pub(crate) needed: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Held back, and as the user wrote it.
    Suspended,
    /// Held back, but it still shows that it ran.
    Stopping,
    Running,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ending {
    pub(crate) succeeded: bool,
    pub(crate) message: String,
    /// For how long its owner has asked for its pods to stay.
    pub(crate) keep: SignedDuration,
}

impl Ending {
    pub(crate) fn new(succeeded: bool, message: &str) -> Self {
        Self { succeeded, message: message.to_owned(), keep: SignedDuration::ZERO }
    }
}

/// What an admission gives one pod set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub(crate) update: PodSetUpdate,
    pub(crate) count: i32,
}

impl Job {
    /// The pod sets, less the labels and annotations that a start adds.
    pub(crate) fn pod_sets(&self) -> Vec<PodSet> {
        let clean = |role: &Role| {
            let mut pods = role.pod_set.template.to_value();
            template::unmark(&mut pods);
            PodSet { template: (&pods).into(), ..role.pod_set.clone() }
        };
        self.roles.iter().map(clean).collect()
    }
}
