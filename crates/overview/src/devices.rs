//! Why a pod set's devices cannot be charged, and what would mend that.

use berth_api::devices::DeviceError;

use crate::{
    finding::Finding,
    views::{Cause, State},
    words::clause,
};

const MAPPINGS: &str = "queue.resources.deviceClassMappings";

pub(crate) fn not_charged<'a>(pod_set: &str, why: &DeviceError) -> Finding<'a> {
    let remedy = match why {
        DeviceError::NotConfigured => format!("An administrator can set {MAPPINGS}"),
        DeviceError::UnmappedClass { class } => {
            format!("Use another class, or have an administrator add {class} to {MAPPINGS}")
        }
        DeviceError::SharedClaim { .. } => "Give the claim a resourceClaimTemplateName, and submit it again".to_owned(),
        DeviceError::NeedsClaim { .. } => "Ask through a ResourceClaimTemplate, and submit it again".to_owned(),
        DeviceError::NoTemplate { template } => {
            format!("It joins its queue once {template} is created in its namespace")
        }
        DeviceError::NoClass { class } => format!("It joins its queue once DeviceClass {class} is created"),
        DeviceError::Unsupported { template, .. } => {
            format!("Create {template} again, with an exact count in each request")
        }
        DeviceError::Selector { .. } => "Create its ResourceClaimTemplate again with other selectors".to_owned(),
        DeviceError::TooFewDevices { .. } | DeviceError::NoCounter { .. } => {
            "It joins its queue once a driver publishes such devices; see kubectl get resourceslices".to_owned()
        }
    };
    let reason = format!("The devices of pod set {pod_set} cannot be charged: {}", clause(&why.to_string()));
    Finding::new(State::Blocked, Cause::DevicesNotCharged, reason).remedy(remedy)
}
