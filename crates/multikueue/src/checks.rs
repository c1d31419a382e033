//! Keeps the condition `Active` of each MultiKueue check. A queue admits nothing while one of its checks lacks it.

use std::sync::Arc;

use berth_api::{
    kinds,
    kueue::{AdmissionCheck, MultiKueueConfigSpec, QuotaManagement, names::condition::ACTIVE},
};
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit};
use jiff::Timestamp;
use serde_json::json;

use crate::state::MultiKueue;

pub(crate) fn start(this: &Arc<MultiKueue>) {
    let (declared, [of_config, of_cluster]) = (&this.declared, [(); 2].map(|()| this.declared.checks.clone()));
    Controller::new(&this.context, "multikueue-check", RateLimit::workers(1))
        .of(&declared.checks)
        .related(&declared.configs, move |_| of_config.each().map(|check| check.metadata.key()))
        .related(&declared.clusters, move |_| of_cluster.each().map(|check| check.metadata.key()))
        .run(this.clone(), |this, key| async move {
            let Some(check) = this.declared.checks.get(&key).filter(|check| check.dispatches()) else {
                return Ok(None);
            };
            reconcile(&this, &check).await
        });
}

async fn reconcile(this: &MultiKueue, check: &AdmissionCheck) -> Outcome {
    let declared = &this.declared;
    let is_usable = |name: &str| {
        declared.clusters.named(name).map(|it| it.status.conditions.is_true(ACTIVE) && !it.metadata.is_deleting())
    };
    let (is_active, reason, message) = match (check.parameters_of(&kinds::MULTIKUEUE_CONFIG), declared.config_of(check))
    {
        (None, _) => (false, "BadConfig", "spec.parameters must name a MultiKueueConfig of kueue.x-k8s.io".into()),
        (Some(name), None) => (false, "BadConfig", format!("There is no MultiKueueConfig {name}")),
        (_, Some(config)) => condition(&config.spec, is_usable),
    };
    let mut status = check.status.clone();
    status.conditions.set(&check.metadata, ACTIVE, is_active, reason, &message, Timestamp::now());
    if status != check.status {
        let change = Change::merge(&check.metadata, json!({"status": status})).to_status();
        this.context.writer.send(&declared.checks, change, Priority::Routine).await?;
    }
    Ok(None)
}

/// `is_usable` gives nothing for a cluster that does not exist.
fn condition(config: &MultiKueueConfigSpec, is_usable: impl Fn(&str) -> Option<bool>) -> (bool, &'static str, String) {
    let those = |state| config.clusters.iter().filter(|name| is_usable(name) == state).cloned().collect::<Vec<_>>();
    let lists = [("Connected", Some(true)), ("Inactive", Some(false)), ("Missing", None)]
        .map(|(word, state)| (word, those(state)));
    let mut sentences: Vec<_> = lists
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(word, names)| format!("{word}: {}", names.join(", ")))
        .collect();
    if config.quota_management == Some(QuotaManagement::Automated) {
        sentences.push("quotaManagement has no effect: set the ClusterQueue's quota by hand".into());
    }
    let usable = lists[0].1.len();
    let reason = match usable {
        0 => "NoUsableClusters",
        _ if usable < config.clusters.len() => "SomeActiveClusters",
        _ => ACTIVE,
    };
    (usable > 0, reason, sentences.join(". "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_connected_worker_is_enough() {
        let cases = [
            ("up", "true Active Connected: up"),
            ("down up gone", "true SomeActiveClusters Connected: up. Inactive: down. Missing: gone"),
            ("down", "false NoUsableClusters Inactive: down"),
        ];
        for (clusters, want) in cases {
            let config = MultiKueueConfigSpec {
                clusters: clusters.split(' ').map(Into::into).collect(),
                quota_management: None,
            };
            let (is_active, reason, message) = condition(&config, |name| (name != "gone").then_some(name == "up"));
            assert_eq!(format!("{is_active} {reason} {message}"), want);
        }
    }
}
