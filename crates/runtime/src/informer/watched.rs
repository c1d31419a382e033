//! What an informer needs to know of a kind.

use berth_api::{
    FlyteWorkflow, Meta, Object, RawJson, Unread,
    devices::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice},
    elastic::ElasticBatchJob,
    kueue::{
        AdmissionCheck, ClusterQueue, Cohort, LocalQueue, MultiKueueCluster, MultiKueueConfig,
        ProvisioningRequestConfig, ResourceFlavor, Topology, Workload, WorkloadPriorityClass,
    },
    pod::{LimitRange, PriorityClass, RuntimeClass},
    policy::{QueuePolicy, Reservation},
    workflow::{WorkflowNotification, WorkflowSchedule},
};
use serde::de::DeserializeOwned;

pub trait Watched: DeserializeOwned + Send + Sync + 'static {
    /// How much of an object a caller can ask to have cached.
    type Detail: Default + Ord;

    fn meta(&self) -> &Meta;

    fn meta_mut(&mut self) -> &mut Meta;

    /// Cuts the object down for the cache, or returns false to leave it out.
    fn trim(&mut self, _detail: Self::Detail) -> bool {
        true
    }
}

/// Implements [`Watched`] for a type with a `metadata` field.
#[macro_export]
macro_rules! watched {
    ($type:ty $(, $trim:item)?) => {
        impl $crate::Watched for $type {
            type Detail = ();

            fn meta(&self) -> &berth_api::Meta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut berth_api::Meta {
                &mut self.metadata
            }

            $($trim)?
        }
    };
}

// Rust lets no other crate implement the trait for the types of `api`.
watched!(Object<Unread>);
watched!(Object<RawJson, RawJson>);
watched!(AdmissionCheck);
watched!(FlyteWorkflow);
watched!(ClusterQueue);
watched!(Cohort);
watched!(DeviceClass);
watched!(ElasticBatchJob);
watched!(LimitRange);
watched!(LocalQueue);
watched!(MultiKueueCluster);
watched!(MultiKueueConfig);
watched!(PriorityClass);
watched!(ProvisioningRequestConfig);
watched!(QueuePolicy);
watched!(Reservation);
watched!(ResourceClaim);
watched!(ResourceClaimTemplate);
watched!(ResourceFlavor);
watched!(ResourceSlice);
watched!(RuntimeClass);
watched!(Topology);
watched!(WorkflowNotification);
watched!(WorkflowSchedule);
watched!(
    Workload,
    // A decoded list has room for four entries at least, and these are large and mostly of one.
    fn trim(&mut self, (): ()) -> bool {
        self.metadata.owner_references.shrink_to_fit();
        self.spec.pod_sets.shrink_to_fit();
        self.status.conditions.shrink_to_fit();
        if let Some(admission) = &mut self.status.admission {
            admission.pod_set_assignments.shrink_to_fit();
        }
        true
    }
);
watched!(WorkloadPriorityClass);
