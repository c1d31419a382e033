//! Whether a manager runs, once one is installed.

use berth_api::Key;

use super::{
    installation::{Installation, NAME},
    report::Check,
    state::{ClusterState, ManagerState},
};
use crate::controllers::QUEUE;

pub(super) fn check(state: &ClusterState, berth: &Installation) -> Check {
    let (ManagerState { leases, webhooks }, namespace) = (&state.manager, &berth.namespace);
    let lease = Key::new(namespace, NAME);
    let leads = leases.iter().flatten().any(|held| *held == lease);
    let is_installed = berth.deployment.is_some() || webhooks.is_some();
    let all_clear = if is_installed || leads { "A manager runs" } else { "No manager is installed yet" };
    let mut check = Check::new("manager", all_clear);
    check.read(leases);
    let remedy = match berth.deployment {
        Some(_) => format!("See why: kubectl logs deployment/{NAME} --namespace {namespace}"),
        None => "Start it with berth run, or remove its webhooks with berth uninstall".to_owned(),
    };
    if let Some(Err(cause)) = webhooks {
        check.fail("No manager answers the webhooks, so queued jobs are refused", &remedy, cause);
    }
    for service in state.api_services.iter().flatten().filter(|service| berth.serves(service)) {
        let mut conditions = service["status"]["conditions"].as_array().into_iter().flatten();
        if let Some(fault) = conditions.find(|it| it["type"] == "Available" && it["status"] != "True") {
            let [name, cause] =
                [&service["metadata"]["name"], &fault["message"]].map(|it| it.as_str().unwrap_or_default());
            let problem = "The visibility API does not answer, so no namespace can be deleted";
            check.fail(problem, format!("{remedy}; or switch visibility.enabled off"), format!("{name}: {cause}"));
        }
    }
    // Outside the chart, a manager may run without a Lease.
    if let Some(deployment) = &berth.deployment {
        if !leads && leases.is_ok() {
            check.fail("No manager holds the Lease, so nothing is admitted", &remedy, &lease);
        } else if let Some(count) = deployment["status"]["unavailableReplicas"].as_u64().filter(|count| *count > 0) {
            check.warn("Some replicas are not ready", &remedy, format!("{count} of Deployment {lease}"));
        }
    }
    let is_kueue_live = state.conflicts.iter().flatten().any(|other| other.controller == QUEUE);
    if !is_installed && !leads && !is_kueue_live {
        for queue in state.cluster_queues.iter().flatten() {
            let problem = "No manager is installed, so these admit nothing and new jobs start outside them";
            check.fail(problem, "Install Berth", format!("ClusterQueue {}", queue.metadata.name));
        }
    }
    check
}
