//! Which requests a Workload needs, and what they mean for its checks.

use std::sync::Arc;

use berth_api::{
    Condition, Labels, Meta,
    kueue::{
        AdmissionCheckState, CheckState, PodSetUpdate, ProvisioningRequestConfig, ProvisioningSpec, RetryStrategy,
        Workload,
    },
};
use jiff::Timestamp;

use crate::{
    compose::{Flavors, Wanted, request_name},
    request::{CLASS, CONSUMES, Request},
};

pub(crate) struct Observed<'a> {
    pub(crate) workload: &'a Workload,
    /// Those that it owns.
    pub(crate) requests: &'a [Arc<Request>],
    /// Those of its checks that are ours, each with its config if that exists.
    pub(crate) checks: Vec<(&'a AdmissionCheckState, Option<Arc<ProvisioningRequestConfig>>)>,
    pub(crate) flavors: Flavors<'a>,
}

#[derive(Debug, Default)]
pub(crate) struct Plan<'a> {
    pub(crate) delete: Vec<&'a Meta>,
    /// These two are by check.
    pub(crate) create: Vec<(&'a str, Wanted<'a>)>,
    pub(crate) answers: Vec<(&'a str, Answer)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    pub(crate) state: CheckState,
    pub(crate) message: String,
    pub(crate) requeue_after_seconds: Option<i32>,
    pub(crate) pod_set_updates: Vec<PodSetUpdate>,
}

impl Answer {
    pub(crate) fn new(state: CheckState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), requeue_after_seconds: None, pod_set_updates: Vec::new() }
    }

    pub(crate) fn give(self, check: &mut AdmissionCheckState, now: Timestamp) {
        check.answer(self.state, &self.message, now);
        (check.requeue_after_seconds, check.pod_set_updates) = (self.requeue_after_seconds, self.pod_set_updates);
    }
}

pub(crate) fn plan<'a>(seen: &Observed<'a>) -> Plan<'a> {
    let (workload, mut plan, mut current) = (seen.workload, Plan::default(), Vec::new());
    let needs_nodes = workload.holds_quota() && workload.eviction().is_none();
    for &(check, ref config) in seen.checks.iter().filter(|_| needs_nodes) {
        let (name, config) = (request_name(workload, check), config.as_ref().map(|config| &config.spec));
        let request = seen.requests.iter().find(|request| request.metadata.name == name).map(Arc::as_ref);
        current.push(name.clone());
        let answer = match check.state {
            // The queue is about to evict it.
            CheckState::Retry | CheckState::Rejected => None,
            // Its pods have the nodes, whatever the config says by now.
            _ if workload.is_admitted() => {
                let strategy = config.map(|config| config.retry_strategy).unwrap_or_default();
                request.and_then(|request| failure(request, check, strategy, true))
            }
            _ => Some(plan.before_admission(seen, check, (name, request), config)),
        };
        plan.answers.extend(answer.map(|answer| (check.name.as_str(), answer)));
    }
    plan.delete.extend(seen.requests.iter().map(|it| &it.metadata).filter(|meta| !current.contains(&meta.name)));
    plan.delete.retain(|request| !request.is_deleting());
    plan
}

impl<'a> Plan<'a> {
    fn before_admission(
        &mut self,
        seen: &Observed<'a>,
        check: &'a AdmissionCheckState,
        (name, request): (String, Option<&'a Request>),
        config: Option<&ProvisioningSpec>,
    ) -> Answer {
        let Some(config) = config else {
            return Answer::new(CheckState::Pending, "Its ProvisioningRequestConfig does not exist");
        };
        let wanted = match Wanted::new(seen.workload, name, config, seen.flavors) {
            Ok(wanted) => wanted,
            Err(error) => return Answer::new(CheckState::Pending, format!("Its nodes cannot be asked for: {error}")),
        };
        let pending = Answer::new(CheckState::Pending, format!("It waits for ProvisioningRequest {}", wanted.name));
        match request {
            _ if wanted.groups.is_empty() => {
                self.delete.extend(request.map(|request| &request.metadata));
                Answer::new(CheckState::Ready, "None of its pods needs nodes to be provisioned")
            }
            None => {
                self.create.push((&check.name, wanted));
                pending
            }
            Some(request) if request.metadata.is_deleting() || !wanted.is_met_by(request) => {
                self.delete.push(&request.metadata);
                pending
            }
            Some(request) => failure(request, check, config.retry_strategy, false)
                .or_else(|| progress(request, &wanted, config))
                .unwrap_or(pending),
        }
    }
}

/// Once the pods have their nodes, the end of the booking does not matter.
fn failure(request: &Request, check: &AdmissionCheckState, retry: RetryStrategy, is_admitted: bool) -> Option<Answer> {
    let (conditions, retries) = (&request.status.conditions, check.retry_count.unwrap_or(0));
    let expired = || conditions.if_true("BookingExpired").filter(|_| !is_admitted);
    let failed = conditions.if_true("Failed").or(conditions.if_true("CapacityRevoked")).or_else(expired)?;
    let message = describe(request, failed);
    if failed.r#type == "CapacityRevoked" || retries >= retry.backoff_limit_count {
        return Some(Answer::new(CheckState::Rejected, message));
    }
    let doubled = retry.backoff_base_seconds.saturating_mul(2_i32.saturating_pow(retries.unsigned_abs()));
    let requeue_after_seconds = Some(doubled.min(retry.backoff_max_seconds).max(0));
    Some(Answer { requeue_after_seconds, ..Answer::new(CheckState::Retry, message) })
}

/// Until the nodes are there, the autoscaler may say when it expects them.
fn progress(request: &Request, wanted: &Wanted, config: &ProvisioningSpec) -> Option<Answer> {
    let (conditions, details) = (&request.status.conditions, &request.status.provisioning_class_details);
    let message = describe(request, conditions.get("Provisioned")?);
    if !conditions.is_true("Provisioned") {
        return Some(Answer::new(CheckState::Pending, message));
    }
    let selectors = config.pod_set_updates.iter().flat_map(|updates| &updates.node_selector);
    let node_selector: Labels = selectors
        .filter_map(|it| Some((it.key.clone(), details.get(&it.value_from_provisioning_class_detail)?.clone())))
        .collect();
    let annotations = [(CONSUMES, &request.metadata.name), (CLASS, &request.spec.provisioning_class_name)];
    let update = |name: &&str| PodSetUpdate {
        name: (*name).to_owned(),
        annotations: annotations.map(|(key, value)| (key.to_owned(), value.clone())).into(),
        node_selector: node_selector.clone(),
        ..PodSetUpdate::default()
    };
    let pod_set_updates = wanted.groups.iter().flat_map(|group| &group.pod_sets).map(update).collect();
    Some(Answer { pod_set_updates, ..Answer::new(CheckState::Ready, message) })
}

fn describe(request: &Request, Condition { reason, message, .. }: &Condition) -> String {
    format!("ProvisioningRequest {}: {}", request.metadata.name, if message.is_empty() { reason } else { message })
}
