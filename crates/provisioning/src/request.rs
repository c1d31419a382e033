//! The autoscaler's kind, as far as Berth reads it.

use berth_api::{Conditions, Kind, Labels, Meta};
use berth_runtime::watched;
use serde::Deserialize;

pub(crate) const KIND: Kind = Kind::new("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests");

/// On a request: when its Workload got the quota that it was made for.
pub(crate) const RESERVED_AT: &str = "berth.dev/reserved-at";
/// These two tell the autoscaler which pods the nodes are for.
pub(crate) const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
pub(crate) const CLASS: &str = "autoscaling.x-k8s.io/provisioning-class-name";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    pub(crate) metadata: Meta,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

watched!(Request);

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) provisioning_class_name: String,
    pub(crate) parameters: Labels,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) conditions: Conditions,
    pub(crate) provisioning_class_details: Labels,
}
