//! Each queued kind on simulated nodes. These need neither root nor Python.

pub(crate) mod batch;
pub(crate) mod leader_worker_set;
mod life;
mod multikueue;
pub(crate) mod ray;

pub(crate) use self::life::{Case, live, summary};
