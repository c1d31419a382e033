//! The rules that a schema cannot state. Each function looks at one object, and at its old version on an update.
//!
//! The CRDs carry no CEL rules: the API server would run them on every status write, and the webhooks fail closed.

mod fields;
mod queues;
#[cfg(test)]
mod tests;
mod topology;
mod workload;

pub use queues::{admission_check, cluster_queue, cohort, local_queue, resource_flavor};
pub use topology::{misplaced_annotations, new_pod_sets, topology, topology_annotations};
pub use workload::{not_elastic, pod_set, unsupported_annotations, workload};
