use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{MULTIKUEUE, condition};
use crate::{Conditions, Kind, Object, schema::Reference};

pub type AdmissionCheck = Object<AdmissionCheckSpec, AdmissionCheckStatus>;

impl AdmissionCheck {
    /// Whether it sends the work to another cluster.
    pub fn dispatches(&self) -> bool {
        self.spec.controller_name == MULTIKUEUE
    }

    /// Whether it has an autoscaler provide the nodes.
    pub fn provisions(&self) -> bool {
        self.spec.controller_name == "kueue.x-k8s.io/provisioning-request"
    }

    /// The name in its parameters, if they are of this kind.
    pub fn parameters_of(&self, kind: &Kind) -> Option<&str> {
        let parameters = self.spec.parameters.as_ref()?;
        (parameters.api_group == kind.group() && parameters.kind == kind.name).then_some(&parameters.name)
    }

    pub fn is_active(&self) -> bool {
        self.status.conditions.is_true(condition::ACTIVE)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckSpec {
    /// The controller that runs the check. It cannot be changed.
    #[schemars(length(min = 1, max = 253))]
    pub controller_name: String,
    pub parameters: Option<CheckParameters>,
}

/// An object that holds settings for the check's controller.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckParameters {
    #[schemars(with = "Reference")]
    pub api_group: String,
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    #[schemars(with = "crate::schema::DnsLabel")]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AdmissionCheckStatus {
    /// The check's controller sets `Active`.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
