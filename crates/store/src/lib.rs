//! The blob store of workflows. Each namespace has a part of it, and every access names the namespace.

mod bucket;
mod error;
mod http;
mod path;
mod storage;
mod transfer;
mod volume;

pub use self::{
    error::{OpenError, PathError, StorageError},
    path::{Path, Root},
    storage::{Durability, Storage, StorePrefix},
    transfer::{Progress, Transfer, TransferError},
};
