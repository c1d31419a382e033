//! Dynamic resource allocation: the `resource.k8s.io` kinds, Kueue's mappings, and what a pod's claims come to.

mod charge;
mod mapping;
mod objects;

pub use self::{charge::*, mapping::*, objects::*};
