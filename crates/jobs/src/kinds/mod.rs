//! The kinds of job that have a suspend flag. An adapter says how to read and change one; it makes no decisions.

mod adapter;
mod appwrapper;
mod batch;
mod declared;
mod ray_service;
mod shipped;
mod spark;
#[cfg(test)]
mod tests;
mod train_job;
mod train_runtime;

pub(crate) use self::{
    adapter::{Adapter, JobObject, framework, is_suspended, to_value, with_children},
    appwrapper::Wrapper,
    batch::BatchJob,
    declared::{Declaration, Declared},
    shipped::shipped,
};
