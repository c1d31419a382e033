//! The `workload.codeflare.dev` group: an AppWrapper runs any set of objects as one unit.

mod crd;
mod layout;
pub mod names;
mod object;
mod roles;
mod train_job;

pub use self::{
    crd::crds,
    layout::{Layout, Part},
    object::*,
    roles::{CountError, Role, infer},
};
