//! Throwaway Kubernetes clusters made of the real programs, and what tests need around them.
//!
//! A [`Cluster`] owns processes and files but no runtime, so one can be shared by many tests through a static.

mod browser;
mod checksum;
mod cluster;
mod logs;
mod manager;
mod ports;
mod process;
mod prometheus;
mod simulated;
mod wait;

pub mod chart;
pub mod programs;
pub mod reaper;
pub mod root;

pub use browser::Browser;
pub use cluster::{BUSYBOX, Cluster, Extras, Level, NODE_ADDRESS};
pub use logs::keep_logs;
pub use manager::{Manager, ManagerOptions, berth_binary};
pub use ports::free_port;
pub use process::{Output, Process, Run, await_exit};
pub use prometheus::{Prometheus, Sample, check_metrics};
pub use simulated::{SimulatedNode, SimulatedNodes};
pub use wait::{eventually, eventually_within, lines, until};
