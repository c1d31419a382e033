//! What every controller stands on: caches fed by watches, work queues, one writer, and leader election.

mod api;
mod channel;
mod context;
mod controller;
mod election;
mod informer;
mod leadership;
mod metrics;
mod reconcile;
mod recorder;
mod tasks;
pub mod webhook;
mod work_queue;
mod writer;

pub use api::{Api, ApiError, ApiResource};
pub use channel::{Channel, Listener, Wake};
pub use context::Context;
pub use controller::Controller;
pub use election::{Election, LeaseTimes};
pub use informer::{Indexer, Informer, Informers, PodDetail, Source, Store, Watched};
pub use leadership::Role;
pub use metrics::{Counters, Gauges, Histograms, Metrics};
pub use reconcile::{Outcome, until};
pub use recorder::{Event, Recorder};
pub use tasks::{Failure, Tasks};
pub use work_queue::{Backoff, RateLimit, SubQueue, TokenBucket, WorkQueue};
pub use writer::{Change, OWN_WRITE, Priority, WriteLimits, Writer, write_all};
