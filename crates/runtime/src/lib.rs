//! What every controller stands on: caches fed by watches, work queues, one writer, and leader election.

mod api;
mod channel;
mod context;
mod controller;
mod health;
mod informer;
mod leader;
mod metrics;
mod pods;
mod recorder;
mod tasks;
pub mod webhook;
mod work_queue;
mod writer;

pub use api::{Api, ApiError};
pub use channel::{Channel, Listener, Wake};
pub use context::Context;
pub use controller::{Controller, Outcome, until};
pub use health::{Effect, Health, HealthKeeper, HealthPolicy, Loss, Outage, SickNode};
pub use informer::{Index, Informers, Source, Store, Watched};
pub use leader::{Election, LeaseTimes, Role};
pub use metrics::{Counters, Gauges, Histograms, Metrics};
pub use pods::LivePods;
pub use recorder::{Event, Recorder};
pub use tasks::Tasks;
pub use work_queue::{Backoff, Pace, SubQueue, TokenBucket, WorkQueue};
pub use writer::{Change, OWN_WRITE, Priority, WriteLimits, Writer};
