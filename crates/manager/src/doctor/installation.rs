//! The manager that the cluster is checked for, whether it is installed yet or not.

use std::path::Path;

use berth_api::{Key, kinds};
use berth_runtime::Api;
use serde_json::Value;

use super::error::DoctorError;
use crate::{
    config::Config,
    controllers::{Selection, WORKFLOW},
    webhooks::leads_to_manager,
};

/// The chart's Deployment, ServiceAccount and webhook configurations all have this name.
pub(super) const NAME: &str = "berth";

pub(super) struct Installation {
    pub(super) namespace: String,
    /// The name of its Helm release.
    pub(super) release: String,
    /// The chart's, once it is installed.
    pub(super) deployment: Option<Value>,
    pub(super) config: Config,
    pub(super) controllers: Selection,
}

impl Installation {
    /// What is not given is taken from the installed manager.
    pub(super) async fn of(
        api: &Api,
        namespace: String,
        config: Option<&Path>,
        controllers: Option<Selection>,
    ) -> Result<Self, DoctorError> {
        // Someone who may not read it is told so by the checks.
        let installed =
            api.get::<Value>(&kinds::DEPLOYMENT, &Key::new(&namespace, NAME)).await.ok().flatten().unwrap_or_default();
        let release = installed["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str().unwrap_or(NAME).into();
        let pod = &installed["spec"]["template"];
        let config = match (config, pod["metadata"]["annotations"]["berth.dev/config"].as_str()) {
            (None, Some(yaml)) => Config::decode("of the installed manager".as_ref(), yaml.as_bytes())?,
            (file, _) => Config::load(file)?,
        };
        let mut arguments = pod["spec"]["containers"][0]["args"].as_array().into_iter().flatten();
        let list = arguments.find_map(|argument| argument.as_str()?.strip_prefix("--controllers="));
        // The chart leaves it off, and a takeover must hear of that.
        let list = list.unwrap_or("*,-multikueue,-provisioning");
        let controllers = controllers.map_or_else(|| list.parse(), Ok)?;
        Ok(Self { namespace, release, deployment: Some(installed).filter(Value::is_object), config, controllers })
    }

    /// Without a store, `workflow` stays idle.
    pub(super) fn runs(&self, controller: &str) -> bool {
        self.controllers.has(controller) && (controller != WORKFLOW || self.config.workflow.has_store())
    }

    pub(super) fn has_visibility(&self) -> bool {
        let arguments =
            self.deployment.iter().filter_map(|it| it["spec"]["template"]["spec"]["containers"][0]["args"].as_array());
        arguments.flatten().filter_map(Value::as_str).any(|it| it.starts_with("--visibility-bind-address"))
    }

    /// Whether an APIService leads to this manager.
    pub(super) fn serves(&self, api_service: &Value) -> bool {
        leads_to_manager(&api_service["spec"], &self.namespace)
    }

    /// The Helm release that owns a CRD, unless that is Berth's.
    pub(super) fn foreign_release(&self, crd: &Value) -> Option<Key> {
        let annotation = |name: &str| crd["metadata"]["annotations"][name].as_str();
        let namespace = annotation("meta.helm.sh/release-namespace").unwrap_or_default();
        let release = Key::new(namespace, annotation("meta.helm.sh/release-name")?);
        (release != Key::new(&self.namespace, &self.release)).then_some(release)
    }
}
