//! The `inference.kubedl.io` group: the ElasticBatchJob.

mod crd;
mod indexes;
mod job;
pub mod names;
mod spec;
mod status;

pub use crd::crds;
pub use indexes::{Indexes, IndexesError};
pub use job::{ElasticBatchJob, KIND, job_of};
pub use spec::*;
pub use status::*;
