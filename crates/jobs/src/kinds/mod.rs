//! The kinds of job that have a suspend flag. An adapter says how to read and change one; it makes no decisions.

mod adapter;
mod appwrapper;
mod batch;
mod declared;

pub(crate) use self::{
    adapter::{Adapter, JobObject, check_manager, framework, to_value},
    appwrapper::Wrapper,
    batch::BatchJob,
    declared::{Declaration, Declared, SHIPPED},
};
