use std::path::PathBuf;

use berth_api::Findings;
use http::Uri;
use serde::Deserialize;

use crate::error::TransportError;

/// The `flyteadmin` section. Its keys are those of the `admin` section of Flyte's own clients.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub(crate) endpoint: String,
    pub(crate) insecure: bool,
    pub(crate) ca_cert_file_path: Option<PathBuf>,
    pub(crate) client_id: String,
    pub(crate) client_secret_location: Option<PathBuf>,
    pub(crate) client_secret_env_var: Option<String>,
    pub(crate) token_url: String,
    pub(crate) scopes: Vec<String>,
    pub(crate) audience: String,
    pub(crate) authorization_header: String,
}

impl Config {
    pub fn is_set(&self) -> bool {
        !self.endpoint.is_empty()
    }

    pub fn check(&self, section: &str, findings: &mut Findings) {
        if self.is_set() {
            findings.check(format!("{section}.endpoint"), self.origin());
        } else if *self != Self::default() {
            findings.warn(section, "has no effect without endpoint");
        }
        let secrets =
            usize::from(self.client_secret_location.is_some()) + usize::from(self.client_secret_env_var.is_some());
        if secrets != usize::from(!self.client_id.is_empty()) {
            findings.refuse(section, "a login needs clientId, and one of clientSecretLocation and clientSecretEnvVar");
        }
    }

    pub(crate) fn origin(&self) -> Result<Uri, TransportError> {
        let address = self.endpoint.strip_prefix("dns:///").unwrap_or(&self.endpoint);
        let origin = format!("{}://{address}", if self.insecure { "http" } else { "https" }).parse::<Uri>().ok();
        origin.filter(|_| !address.contains('/')).ok_or_else(|| TransportError::Endpoint(self.endpoint.clone()))
    }
}
