//! What a QueuePolicy gives a Workload as it is admitted, and asks of one that Berth did not make.

use berth_api::{
    Finding, Findings, GoDuration,
    kueue::{PolicyLimit, Workload},
    policy::QueuePolicy,
};
use berth_workload::{ClassDenied, User, check_expected_run_time};
use jiff::SignedDuration;

use crate::queueing::Queueing;

/// How long a job's own controller has to enforce a deadline that is as long as the maximum.
const LEEWAY: SignedDuration = SignedDuration::from_mins(1);

/// Opportunistic work needs none, since it gives way to anything.
pub(crate) fn policy_limit(policy: &QueuePolicy, workload: &Workload) -> Option<PolicyLimit> {
    if workload.spec.maximum_execution_time_seconds.is_some() || workload.opportunist_of().is_some() {
        return None;
    }
    let limit = match workload.own_limit() {
        None => policy.spec.run_time.fallback()?,
        // A job's deadline starts again whenever the job is resumed, which its owner can bring about.
        Some(_) => policy.spec.run_time.maximum?.0.saturating_add(LEEWAY),
    };
    Some(PolicyLimit { policy: policy.metadata.name.clone(), limit: GoDuration(limit) })
}

/// Only what a write changes is checked.
pub(crate) fn check_workload(
    this: &Queueing,
    new: &Workload,
    old: Option<&Workload>,
    user: &User,
    findings: &mut Findings,
) {
    let (queue, spec) = (new.local_queue(), &new.spec);
    check_expected_run_time(&new.metadata, old.map(|old| &old.metadata), findings);
    let old = old.filter(|old| old.spec.queue_name == spec.queue_name);
    if old.is_none_or(|old| old.own_limit() != new.own_limit()) {
        findings.errors.extend(this.policies.check_limit(&queue, new.own_limit()));
    }
    if old.is_none_or(|old| old.priority() != new.priority() || old.priority_class() != new.priority_class()) {
        let value = |name: &str| {
            let of_pods = || this.stores.pod_classes.named(name).map(|class| class.value);
            this.stores.workload_classes.named(name).map(|class| class.value).or_else(of_pods)
        };
        findings.errors.extend(check_priority(new, &this.policies.denied_classes(&queue, user), &value));
    }
}

/// A priority that is written as a number is held to the classes that it reaches, unless an open class gives it.
pub(super) fn check_priority(
    workload: &Workload,
    denied: &[ClassDenied],
    value: &dyn Fn(&str) -> Option<i32>,
) -> Option<Finding> {
    let (class, priority) = (workload.priority_class(), workload.priority());
    if let Some(denied) = denied.iter().find(|denied| denied.class == class) {
        return Some(Finding::new("spec.priorityClassRef", denied));
    }
    if priority <= value(class).unwrap_or(0).max(0) {
        return None;
    }
    let reached =
        denied.iter().find(|denied| value(&denied.class).is_some_and(|value| (1..=priority).contains(&value)))?;
    Some(Finding::new("spec.priority", format_args!("{priority} is as high as a class that is restricted: {reached}")))
}
