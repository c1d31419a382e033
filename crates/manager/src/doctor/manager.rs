//! Whether a manager runs, once one is installed.

use berth_api::{Key, elastic, kinds};
use berth_runtime::Api;
use serde_json::Value;

use super::{
    Intent, OURS,
    report::Check,
    survey::{Read, Survey},
};
use crate::{
    controllers::QUEUE,
    rivals::{Rival, holders},
    webhooks::Probe,
};

pub(super) struct Signs {
    /// The Leases that managers hold, in any namespace.
    pub(super) leases: Read<Key>,
    /// Whether the webhooks answer, and if not, why. Nothing if none is registered.
    pub(super) webhooks: Option<Result<(), String>>,
}

pub(super) async fn ask(api: &Api, configurations: &[Value], intent: &Intent) -> Signs {
    let ours = configurations.iter().filter(|configuration| configuration["metadata"]["name"] == OURS);
    let registered: Vec<_> = ours.flat_map(|it| it["webhooks"].as_array().into_iter().flatten()).collect();
    let kind = [kinds::RESOURCE_FLAVOR, kinds::APP_WRAPPER, elastic::KIND]
        .into_iter()
        .find(|kind| registered.iter().any(|webhook| webhook["name"] == format!("{}.all.berth.dev", kind.crd_name())));
    let webhooks = match kind {
        Some(kind) => Some(Probe::mutating(kind).send(api, &intent.namespace).await.map_err(|error| error.to_string())),
        None => None,
    };
    let held = holders(api, vec![Rival::berth()]).await.map_err(|error| error.to_string());
    Signs { leases: held.map(|all| all.into_iter().map(|holder| holder.lease).collect()), webhooks }
}

pub(super) fn check(survey: &Survey, intent: &Intent) -> Check {
    let (Signs { leases, webhooks }, namespace) = (&survey.manager, &intent.namespace);
    let lease = Key::new(namespace, OURS);
    let leads = leases.iter().flatten().any(|held| *held == lease);
    let is_installed = intent.deployment.is_some() || webhooks.is_some();
    let all_clear = if is_installed || leads { "A manager runs" } else { "No manager is installed yet" };
    let mut check = Check::new("manager", all_clear);
    check.read(leases);
    let remedy = match intent.deployment {
        Some(_) => format!("See why: kubectl logs deployment/{OURS} --namespace {namespace}"),
        None => "Start it with berth run, or remove its webhooks with berth uninstall".to_owned(),
    };
    if let Some(Err(cause)) = webhooks {
        check.fail("No manager answers the webhooks, so queued jobs are refused", &remedy, cause);
    }
    // Outside the chart, a manager may run without a Lease.
    if let Some(deployment) = &intent.deployment {
        if !leads && leases.is_ok() {
            check.fail("No manager holds the Lease, so nothing is admitted", &remedy, &lease);
        } else if let Some(count) = deployment["status"]["unavailableReplicas"].as_u64().filter(|count| *count > 0) {
            check.warn("Some replicas are not ready", &remedy, format!("{count} of Deployment {lease}"));
        }
    }
    let is_kueue_live = survey.rivals.iter().flatten().any(|rival| rival.controller == QUEUE);
    if !is_installed && !leads && !is_kueue_live {
        for queue in survey.cluster_queues.iter().flatten() {
            let problem = "No manager is installed, so these admit nothing and new jobs start outside them";
            check.fail(problem, "Install Berth", format!("ClusterQueue {}", queue.metadata.name));
        }
    }
    check
}
