//! The job's side of a Workload, for every controller that runs pods under quota.
//!
//! | Stage | Where |
//! |---|---|
//! | Create | [`Workloads::request`] says what a job asks for, and [`Request::create`] asks |
//! | Wait | [`Lifecycle::update`] keeps a Workload in line with its job |
//! | Start | [`PodSetInfo`] is what an admission adds to a pod; every pod gets it, and its node, from [`Pins::start`] |
//! | Stop | [`StopReason`] says when pods may not run; stopping them is the controller's part, as is replacing those that are [`misplaced`] |
//! | Count pods | [`LivePods`], [`pods_in_use`] |
//! | Release, finish | [`Lifecycle`], which gives nothing back while pods are live |
//!
//! Each decision is a pure function that returns a [`Step`], and [`Workloads::apply`] makes its writes.

mod client;
mod dispatching;
mod footprint;
mod inventory;
mod lifecycle;
mod limits;
mod live_pods;
mod members;
mod pinning;
mod pod_set_info;
mod policies;
mod request;
mod reserved;
mod status;
mod step;
mod stores;
pub mod template;

pub use self::{
    client::Workloads,
    dispatching::Dispatching,
    footprint::{footprint, placement, same_footprint, same_topology},
    inventory::SharedInventory,
    lifecycle::{Lifecycle, StopReason, is_over, may_run},
    limits::{DEADLINE_IS_FIXED, StatedLimit, check_expected_run_time},
    live_pods::{LivePods, pod_set_of, pods_in_use},
    members::Members,
    pinning::{Hosts, NODE_RETRY, Pins, StartError, misplaced},
    pod_set_info::{PodSetInfo, without_gates},
    policies::{ClassDenied, Policies, User},
    request::{
        ComposeError, Request, is_movable, max_execution_time, prebuilt_name, raises_deadline, requested_name,
        slice_name, workload_name,
    },
    status::write_status,
    step::Step,
    stores::Stores,
    template::InjectError,
};
