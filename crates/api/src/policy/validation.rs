//! What is wrong with a QueuePolicy or a Reservation whatever else the cluster holds.

use super::{QueuePolicy, QueuePolicySpec, Reservation, RunTimePolicy};
use crate::{Findings, GoDuration, ResourceList, syntax};

pub fn queue_policy(policy: &QueuePolicy) -> Findings {
    let QueuePolicySpec { cluster_queues, per_user, run_time, priority_classes, budget } = &policy.spec;
    let mut findings = Findings::default();
    if cluster_queues.is_empty() {
        findings.refuse("spec.clusterQueues", "must name at least one ClusterQueue");
    }
    check_queues(cluster_queues, &mut findings);
    check_amounts("spec.perUser.resources", &per_user.resources, &mut findings);
    if per_user.running_jobs.is_some_and(i32::is_negative) {
        findings.refuse("spec.perUser.runningJobs", "must not be negative");
    }
    check_run_time(run_time, &mut findings);
    for (i, rule) in priority_classes.iter().enumerate() {
        findings.check(format_args!("spec.priorityClasses[{i}].name"), syntax::dns_subdomain(&rule.name));
        if rule.groups.is_empty() && rule.users.is_empty() {
            findings
                .warn(format_args!("spec.priorityClasses[{i}]"), "has no groups and no users, so no one may use it");
        }
    }
    if let Some(budget) = budget {
        if budget.resource_hours.is_empty() {
            findings.refuse("spec.budget.resourceHours", "must name at least one resource");
        }
        check_amounts("spec.budget.resourceHours", &budget.resource_hours, &mut findings);
    }
    findings
}

pub fn reservation(Reservation { spec, .. }: &Reservation) -> Findings {
    let mut findings = Findings::default();
    if spec.end.0 <= spec.start.0 {
        findings.refuse("spec.end", format_args!("{} is not after the start, {}", spec.end.0, spec.start.0));
    }
    syntax::check_labels("spec.nodeSelector", &spec.node_selector, &mut findings);
    if spec.node_selector.is_empty() {
        findings.warn("spec.nodeSelector", "is empty, which reserves every node");
    }
    check_queues(&spec.cluster_queues, &mut findings);
    findings
}

fn check_queues(names: &[String], findings: &mut Findings) {
    for (i, name) in names.iter().enumerate() {
        let field = format!("spec.clusterQueues[{i}]");
        findings.check(&field, syntax::dns_subdomain(name));
        if names[..i].contains(name) {
            findings.refuse(field, format_args!("{name:?} is listed twice"));
        }
    }
}

fn check_amounts(field: &str, amounts: &ResourceList, findings: &mut Findings) {
    for (resource, amount) in amounts {
        findings.check(format_args!("{field}[{resource}]"), syntax::qualified_name(resource));
        if amount.is_negative() {
            findings.refuse(format_args!("{field}[{resource}]"), "must not be negative");
        }
    }
}

fn check_run_time(&RunTimePolicy { default, maximum }: &RunTimePolicy, findings: &mut Findings) {
    for (field, limit) in [("spec.runTime.default", default), ("spec.runTime.maximum", maximum)] {
        if limit.is_some_and(|limit| limit < GoDuration::from_secs(1)) {
            findings.refuse(field, "must be at least 1s; leave it out for no limit");
        }
    }
    if let Some((default, maximum)) = default.zip(maximum).filter(|(default, maximum)| default > maximum) {
        findings.refuse("spec.runTime.default", format_args!("{default} is above the maximum, {maximum}"));
    }
}
