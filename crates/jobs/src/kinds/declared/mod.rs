//! Kinds of job that are described in YAML, and need no code.

mod adapter;
mod expression;
mod format;
mod path;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    adapter::{Declared, SHIPPED},
    format::Declaration,
};
