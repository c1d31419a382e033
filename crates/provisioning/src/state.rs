//! What this controller's two loops share.

use std::sync::Arc;

use berth_api::{
    kinds,
    kueue::{AdmissionCheck, ProvisioningRequestConfig, ResourceFlavor, Workload},
};
use berth_runtime::{Context, Source, Store};

use crate::request::{self, Request};

pub(crate) struct Provisioning {
    pub(crate) context: Context,
    pub(crate) checks: Store<AdmissionCheck>,
    pub(crate) configs: Store<ProvisioningRequestConfig>,
    pub(crate) flavors: Store<ResourceFlavor>,
    pub(crate) workloads: Store<Workload>,
    pub(crate) requests: Store<Request>,
}

impl Provisioning {
    pub(crate) fn watch(context: &Context) -> Self {
        let workloads: Store<Workload> = context.watch(Source::optional(kinds::WORKLOAD));
        workloads.pack_unless(Workload::holds_quota);
        Self {
            checks: context.watch(Source::optional(kinds::ADMISSION_CHECK)),
            configs: context.watch(Source::optional(kinds::PROVISIONING_REQUEST_CONFIG)),
            flavors: context.watch(Source::optional(kinds::RESOURCE_FLAVOR)),
            requests: context.watch(Source::optional(request::KIND).labelled("kueue.x-k8s.io/managed=true")),
            context: context.clone(),
            workloads,
        }
    }

    pub(crate) fn config_of(&self, check: &AdmissionCheck) -> Option<Arc<ProvisioningRequestConfig>> {
        self.configs.named(config_name(check)?)
    }
}

/// Nothing unless it is a check of ours, and its parameters are of the right kind.
pub(crate) fn config_name(check: &AdmissionCheck) -> Option<&str> {
    check.parameters_of(&kinds::PROVISIONING_REQUEST_CONFIG).filter(|_| check.provisions())
}
