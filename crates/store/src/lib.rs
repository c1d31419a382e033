//! The blob store of workflows. Each namespace has a part of it, and every access names the namespace.

mod bucket;
mod error;
pub mod history;
mod http;
mod listed;
mod path;
mod storage;
mod transfer;
mod volume;
mod volume_tree;

pub use self::{
    error::{OpenError, PathError, StorageError},
    listed::Listed,
    path::{Path, Root},
    storage::{Durability, Storage, StorePrefix},
    transfer::{Progress, Transfer, TransferError},
};
