//! Caches that watches keep up to date. They know no controller: each registers the indexes and the detail that it needs.

mod digests;
mod echoes;
mod entry;
mod index;
mod list_watch;
mod origin;
mod packing;
mod pods;
mod shared;
mod sink;
mod source;
mod store;
#[cfg(test)]
mod tests;
mod watched;

pub(crate) use self::origin::Origin;
pub use self::{
    index::Indexer, list_watch::Informer, pods::PodDetail, shared::Informers, source::Source, store::Store,
    watched::Watched,
};
