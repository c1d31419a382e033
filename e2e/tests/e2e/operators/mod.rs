//! Berth beside the operators' own programs. `make operators` and `make operator-tasks` run these.

mod programs;
pub(crate) mod simulated;
mod tasks;

pub(crate) use self::programs::Operator;
