//! The job's status: what has succeeded and failed, and whether that ends it.

use berth_api::elastic::{JobCondition, Role, State, names::annotation, stored};
use berth_runtime::Event;

use super::{
    Step,
    planner::{Planner, count},
    quota::{Quota, charged},
};
use crate::{
    check::NOT_ELASTIC,
    member::{Exit, Member, Phase},
    render,
};

const ELASTIC: &str = "berth.dev/Elastic";

impl Planner<'_> {
    pub(super) fn record_results(&mut self) {
        if self.has_ended() {
            return;
        }
        if self.plan.status.state().is_none() {
            self.plan.status.enter(State::Created, "The job is created", self.now);
        }
        let mut failure =
            (!self.seen.errors.is_empty()).then(|| format!("The job is invalid: {}", self.seen.errors.join("; ")));
        for pod in &self.seen.pods {
            let fatal = self.record_pod(pod);
            failure = failure.or(fatal);
        }
        // Work that is all done stays done, whatever else happened in the same moment.
        if self.seen.errors.is_empty() && self.has_succeeded() {
            self.end(State::Succeeded, "The job's work is done".to_owned());
        } else if let Some(why) = failure.or_else(|| self.has_restarted_too_often()) {
            self.end(State::Failed, why);
        }
    }

    /// Returns why the job fails, if this pod's result makes it fail.
    fn record_pod(&mut self, pod: &Member) -> Option<String> {
        let (role, index) = pod.replica.filter(|&(role, index)| index < self.job.spec.replicas(role))?;
        let (is_monitored, status) = (self.is_monitored(), &mut self.plan.status);
        let (is_retryable, how) = match (&pod.phase, role) {
            // A server that is told to stop often exits with 0.
            (Phase::Succeeded, Role::Master) if !pod.meta.is_deleting() => {
                status.of_mut(role).succeeded = 1;
                return None;
            }
            (Phase::Succeeded, Role::Worker) => {
                status.succeeded_indexes.insert(index);
                status.set_failures(index, 0, self.now);
                return None;
            }
            // A pod that was deleted ends as failed, through no fault of its own.
            (Phase::Failed { is_retryable, how }, _) if !pod.meta.is_deleting() => (*is_retryable, how),
            _ => return None,
        };
        if role == Role::Worker {
            if status.succeeded_indexes.contains(index) || pod.attempt < status.failures(index) {
                return None;
            }
            status.set_failures(index, pod.attempt.saturating_add(1), self.now);
        }
        status.of_mut(role).failed = status.of(role).failed.saturating_add(1);
        let what = format!("Pod {} {how}", pod.meta.name);
        self.plan
            .events
            .push(Event::normal(if matches!(how, Exit::Code(_)) { "ExitedWithCode" } else { "PodFailed" }, &what));

        let retries = status.retries.unwrap_or(0);
        match self.job.spec.backoff_limit {
            _ if role == Role::Worker && is_monitored => None,
            _ if role == Role::Master || !is_retryable => Some(what),
            Some(limit) if i64::from(retries) >= limit.into() => {
                Some(format!("{what}, and the backoffLimit of {limit} is used up"))
            }
            _ => {
                status.retries = Some(retries.saturating_add(1));
                self.plan.annotations.insert(annotation::LAST_FAILOVER, stored(self.now).0.to_string());
                None
            }
        }
    }

    fn has_succeeded(&self) -> bool {
        let spec = &self.job.spec;
        let master_has = self.plan.status.of(Role::Master).succeeded > 0;
        match spec.replica(Role::Worker) {
            None => master_has,
            Some(_) if master_has && spec.success_policy.as_deref() == Some("") => true,
            // With no workers yet, the AIMaster may be about to say how many there are.
            Some(_) => {
                self.unfinished(Role::Worker) == 0 && (spec.replicas(Role::Worker) > 0 || self.workers_may_start())
            }
        }
    }

    fn has_restarted_too_often(&self) -> Option<String> {
        let live = self.seen.pods.iter().filter(|pod| pod.replica.is_some() && pod.is_live());
        let restarts: i64 = live.map(|pod| i64::from(pod.restarts)).sum();
        let all = restarts + i64::from(self.plan.status.retries.unwrap_or(0));
        let limit = self.job.spec.backoff_limit.filter(|&limit| restarts > 0 && all >= limit.into())?;
        Some(format!("Its containers have restarted {restarts} times, which reaches the backoffLimit of {limit}"))
    }

    fn end(&mut self, state: State, message: String) {
        self.plan.status.enter(state, &message, self.now);
        self.plan.status.completion_time = Some(stored(self.now));
        let event = if state == State::Failed { Event::warning } else { Event::normal };
        self.plan.events.push(event(state.reason(), message));
    }

    /// The clock runs only while the job may, so waiting for quota uses up none of its deadline.
    pub(super) fn check_deadline(&mut self, quota: &Quota) {
        if self.has_ended() {
            return;
        }
        if !quota.allows_pods() {
            self.plan.status.start_time = None;
            return;
        }
        let start = self.plan.status.start_time.get_or_insert(stored(self.now)).0;
        if let Some(seconds) = self.job.spec.active_deadline_seconds
            && self.has_elapsed(seconds, start)
        {
            self.end(State::Failed, format!("It has been active for longer than its deadline of {seconds}s"));
        }
    }

    pub(super) fn report(&mut self, quota: &Quota) {
        let (pods, spec) = (&self.seen.pods, &self.job.spec);
        let live = |role| pods.iter().filter(move |pod| pod.is(role) && pod.is_live());
        let is_held_back = self.unfinished(Role::Worker) > 0 && !self.workers_may_start();
        let (is_monitored, status) = (self.is_monitored(), &mut self.plan.status);
        for role in Role::ALL.into_iter().filter(|&role| spec.replica(role).is_some()) {
            status.of_mut(role).active = count(live(role).filter(|pod| pod.phase != Phase::Unscheduled));
        }
        if spec.replica(Role::Worker).is_some() && !self.job.status.has_ended() {
            status.of_mut(Role::Worker).succeeded = status.succeeded_indexes.count_below(spec.replicas(Role::Worker));
        }
        status.current_workers = Some(count(live(Role::Worker)));
        let selector = render::labels(&self.job.metadata, Role::Worker).map(|(key, value)| format!("{key}={value}"));
        status.selector = Some(selector.join(","));
        if status.has_ended() {
            return;
        }

        let replicas = spec.replicas(Role::Worker);
        let failing: u32 = status.failing_indexes.iter().map(|tier| tier.indexes.count_below(replicas)).sum();
        let is_retry =
            |pod: &&Member| !pod.has_failed() && pod.replica.is_some_and(|(_, index)| status.failing(index).is_some());
        let has_run = Role::ALL.iter().any(|&role| status.of(role).active + status.of(role).succeeded > 0);
        let lost = pods.iter().filter(|pod| pod.replica.is_some() && pod.is_lost()).map(|pod| &pod.meta.name).min();
        let lost = lost.map(|name| {
            format!(
                "Pod {name} may still run, so it is not replaced yet; if its node is down for good, delete that node"
            )
        });
        let (state, message) = match quota {
            Quota::Suspended => (State::Suspended, "The job is suspended"),
            Quota::Pending(why) => (State::Queuing, why.as_str()),
            _ if let Some(message) = &lost => (State::Running, message.as_str()),
            _ if failing > count(live(Role::Worker).filter(is_retry)) => match is_monitored {
                true => (State::Restarting, "A worker has failed, and waits for the AIMaster to restart it"),
                false => (State::Restarting, "A worker has failed, and will be tried again"),
            },
            _ if has_run && is_held_back => {
                (State::Running, "The workers wait for the AIMaster to run and set the annotation aimaster: ready")
            }
            _ if has_run || status.state() != Some(State::Created) => (State::Running, "The job is running"),
            _ => return,
        };
        if status.state() != Some(state) {
            self.plan.events.push(Event::normal(state.reason(), message));
        }
        status.enter(state, message, self.now);
        self.report_if_not_elastic(quota);
    }

    /// The condition goes first, since the last one is the job's state.
    fn report_if_not_elastic(&mut self, quota: &Quota) {
        let gang = quota.gang().map_or(self.gang_size(Role::Worker), |gang| charged(gang, Role::Worker));
        let wants_more = gang < self.unfinished(Role::Worker).min(self.job.spec.most_workers());
        let conditions = &mut self.plan.status.conditions;
        if self.seen.is_elastic || self.seen.request.is_none() || !wants_more {
            conditions.retain(|condition| condition.r#type != ELASTIC);
        } else if conditions.iter().all(|condition| condition.r#type != ELASTIC) {
            let (reason, message, now) =
                ("QueueControllerOff", format!("For now {NOT_ELASTIC}"), Some(stored(self.now)));
            self.plan.events.push(Event::warning(reason, &message));
            let condition = JobCondition {
                r#type: ELASTIC.to_owned(),
                status: "False".to_owned(),
                reason: Some(reason.to_owned()),
                message: Some(message),
                last_update_time: now.clone(),
                last_transition_time: now,
            };
            conditions.insert(0, condition);
        }
    }

    pub(super) fn expire(&mut self) {
        if !self.has_ended() {
            return;
        }
        let end = self.plan.status.completion_time.get_or_insert(stored(self.now)).0;
        if self.job.spec.ttl_seconds_after_finished.is_some_and(|ttl| ttl >= 0 && self.has_elapsed(ttl.into(), end)) {
            self.plan.steps.push(Step::DeleteJob);
        }
    }
}
