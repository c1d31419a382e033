//! What is wrong with QueuePolicies and Reservations in the site that they are tried on.

use anyhow::{bail, ensure};
use berth_api::{
    Key,
    policy::{QueuePolicy, Reservation},
    text::suggestion,
};
use berth_overview::{Snapshot, moment};
use berth_quota::forecast::Job;

use super::manifests::Manifest;

/// Only of those that were given. The cluster's own have conditions that say so.
pub(super) fn check(site: &Snapshot, given: &[Manifest]) -> anyhow::Result<()> {
    for Manifest { kind, json } in given {
        match *kind {
            "QueuePolicy" => check_policy(site, &serde_json::from_str(json)?)?,
            "Reservation" => check_reservation(site, &serde_json::from_str(json)?)?,
            _ => {}
        }
    }
    Ok(())
}

fn check_queues(site: &Snapshot, title: &str, queues: &[String]) -> anyhow::Result<()> {
    if let Some(unknown) = queues.iter().find(|name| site.cluster_queue(name).is_none()) {
        let near = suggestion(unknown, site.cluster_queues.keys().map(Key::name));
        bail!("{title}: there is no ClusterQueue {unknown}{near}");
    }
    Ok(())
}

fn check_policy(site: &Snapshot, QueuePolicy { metadata, spec, .. }: &QueuePolicy) -> anyhow::Result<()> {
    let title = format!("QueuePolicy {}", metadata.name);
    check_queues(site, &title, &spec.cluster_queues)?;
    for (other, policy) in site.policies.iter().filter(|(other, _)| other.name() != metadata.name) {
        if let Some(queue) = spec.cluster_queues.iter().find(|queue| policy.spec.cluster_queues.contains(queue)) {
            bail!("{title}: QueuePolicy {other} also names ClusterQueue {queue}; give both one name to replace it");
        }
    }
    let budgeted = spec.budget.iter().flat_map(|budget| budget.resource_hours.keys());
    for resource in spec.per_user.resources.keys().chain(budgeted) {
        let mut queues = spec.cluster_queues.iter().filter_map(|name| site.cluster_queue(name));
        ensure!(
            queues.any(|queue| queue.spec.covers(resource)),
            "{title}: none of its queues has quota for {resource}"
        );
    }
    Ok(())
}

fn check_reservation(site: &Snapshot, Reservation { metadata, spec, .. }: &Reservation) -> anyhow::Result<()> {
    let title = format!("Reservation {}", metadata.name);
    check_queues(site, &title, &spec.cluster_queues)?;
    let nodes: Vec<_> = site.nodes.iter().filter(|(_, node)| spec.selects(&node.metadata.labels)).collect();
    ensure!(!nodes.is_empty(), "{title}: its nodeSelector matches no Node; give some with -f");
    for (other, it) in site.reservations.iter().filter(|(other, _)| other.name() != metadata.name) {
        let shared = nodes.iter().find(|(_, node)| it.spec.selects(&node.metadata.labels));
        if let Some((node, _)) = shared.filter(|_| spec.conflicts_with(&it.spec)) {
            bail!("{title}: Reservation {other} has Node {node} at the same time, for other queues");
        }
    }
    Ok(())
}

/// A warning for each part that a run of this many seconds cannot have tried.
pub(super) fn without_effect(site: &Snapshot, jobs: &[Job], seconds: i64) -> Vec<String> {
    let start = jobs.iter().map(|job| job.workload.metadata.created()).min().unwrap_or_default();
    let mut warnings = Vec::new();
    for (name, reservation) in &site.reservations {
        if reservation.spec.end.0 <= start || reservation.spec.start.0.as_second() > start.as_second() + seconds {
            warnings.push(format!(
                "Reservation {name} lies outside the run, which begins at {}; --start moves a list that has no dates",
                moment(start)
            ));
        }
    }
    for (name, _) in site.flavors.iter().filter(|(_, it)| it.spec.topology_name.is_some() && site.nodes.is_empty()) {
        warnings.push(format!("flavor {name} has a Topology, so nothing runs on it without Nodes; give some with -f"));
    }
    let has_users = jobs.iter().any(|job| job.workload.submitter().is_some());
    for (name, policy) in &site.policies {
        if !policy.spec.priority_classes.is_empty() {
            warnings
                .push(format!("QueuePolicy {name}: priorityClasses are not tried, since users have no groups here"));
        }
        if !has_users && policy.spec.per_user != berth_api::policy::PerUser::default() {
            warnings.push(format!("QueuePolicy {name} has perUser, and no job has a user; add that column"));
        }
    }
    warnings
}
