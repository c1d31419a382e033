//! One round: from what is observed and the status so far, to the next status and what to do. No I/O.
//!
//! The walk over the graph never deletes anything. It notes the pods and Workloads that it has a use for, and
//! [`plan_cleanup`] stops the rest, so there is one way for work to stop whatever the cause.

mod admission;
mod array;
mod blobs;
mod branch;
mod children;
mod cleanup;
mod context;
mod echo;
mod events;
mod files;
mod gate;
mod graph;
mod job;
mod launch;
mod node;
mod observed;
mod output;
mod planner;
mod plugin;
mod pod;
mod pod_state;
mod query;
mod reuse;
mod scope;
mod status;
mod step;
mod task;
mod task_gang;
mod task_job;
mod task_pod;
#[cfg(test)]
mod tests;
mod workflow;

pub(crate) use self::{
    children::Children,
    cleanup::{Cleanup, Stage, is_clean, plan_cleanup},
    context::data_dir,
    events::report_workflow,
    job::Job,
    observed::{Blob, Execution, Fetched, Observed, OperatorError, QuotaBackoff, Refusal, Rejection, SpecError},
    output::{AdminEvent, Body, Creation, EventKind, InUse, Lookup, NewJob, Plan},
    plugin::{PLUGINS, Plugin, plugins_for},
    query::{Answer, Launch, Outputs, Query},
    status::{abandon, pause},
    workflow::plan_round,
};
