//! Keeps the condition `Active` of each provisioning check. A queue admits nothing while one of its checks lacks it.

use std::sync::Arc;

use berth_api::{
    Key, after,
    kueue::{AdmissionCheck, names::condition::ACTIVE},
};
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    request::KIND,
    state::{Provisioning, config_name},
};

/// How often it looks for the autoscaler's CRD while a check waits for that.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(10);

pub(crate) fn start(this: &Arc<Provisioning>) {
    let by_config = this.checks.index("provisioning-config", |check| config_name(check).map(Key::cluster));
    Controller::new(&this.context, "provisioning-check", RateLimit::workers(1))
        .related(&this.checks, |check| check.provisions().then(|| check.metadata.key()))
        .related(&this.configs, move |config| by_config.keys(&config.metadata.name))
        .run(this.clone(), |this, key| async move {
            let Some(check) = this.checks.get(&key).filter(|check| check.provisions()) else { return Ok(None) };
            reconcile(&this, &check).await
        });
}

async fn reconcile(this: &Provisioning, check: &AdmissionCheck) -> Outcome {
    let (is_served, now) =
        (this.context.api.discover(&KIND.api_version, &KIND.name).await?.is_some(), Timestamp::now());
    let (reason, message) = match config_name(check) {
        None => ("BadParametersRef", "spec.parameters must name a ProvisioningRequestConfig of kueue.x-k8s.io".into()),
        Some(name) if this.config_of(check).is_none() => {
            ("BadParametersRef", format!("There is no ProvisioningRequestConfig {name}"))
        }
        Some(_) if !is_served => {
            ("NoAutoscaler", format!("The cluster serves no {} of {}", KIND.name, KIND.api_version))
        }
        Some(_) => (ACTIVE, "It asks the autoscaler for nodes".into()),
    };
    let mut status = check.status.clone();
    status.conditions.set(&check.metadata, ACTIVE, reason == ACTIVE, reason, &message, now);
    if status != check.status {
        let change = Change::merge(&check.metadata, json!({"status": status})).to_status();
        this.context.writer.send(&this.checks, change, Priority::Routine).await?;
    }
    Ok((!is_served).then(|| after(now, LOOK_AGAIN)))
}
