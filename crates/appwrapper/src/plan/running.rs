//! The health of a running wrapper.

use berth_api::{
    Condition, Truth, after,
    appwrapper::{
        Phase, Role, infer,
        names::condition::{COMPLETED, MOVING, PODS_READY, QUOTA_RESERVED, RESOURCES_DEPLOYED, UNHEALTHY},
    },
    elastic::Indexes,
};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Found, Member, Pod,
    PodState::{self, Failed, Ready, Succeeded, Unready, Unscheduled},
    phases::Planner,
    seen::total,
};
use crate::signal::{Signal, is_batch, signal};

/// The longest that a Job waits before it replaces a failed pod.
const JOB_BACKOFF: SignedDuration = SignedDuration::from_mins(6);

impl Planner<'_> {
    pub(super) fn run(&mut self) {
        let seen = self.seen;
        let mut unfinished = Vec::new();
        for (i, member) in seen.members.iter().enumerate() {
            if self.plan.status.component_status[i].conditions.is_true(COMPLETED) {
                continue;
            }
            if member.has_completed() {
                // Recorded, so that the component and its pods may go away.
                self.set_component(i, COMPLETED, Truth::True, "Completed", "");
                self.plan.is_final = true;
            } else {
                unfinished.push(member);
            }
        }
        self.check_health(&unfinished);
        if self.plan.status.phase == Phase::Running {
            self.expire_components();
        } else {
            self.plan.is_final = true;
        }
    }

    fn check_health(&mut self, unfinished: &[&Member]) {
        let first = |fault: &dyn Fn(&Member) -> Option<String>| unfinished.iter().find_map(|member| fault(member));
        let missing = unfinished.iter().find(|member| !member.is_present() && member.found != Found::Hidden);
        // First, since a drain of the sick node deletes a wrapped Pod.
        let sickness = self.sickness(unfinished, &[Unready, Ready]).or_else(|| self.sickness(&[missing?], &[Failed]));
        if let Some(sickness) = sickness {
            return self.leave_node(&sickness);
        }
        if let Some(pod) = unfinished.iter().flat_map(|member| member.current_pods()).find(|pod| pod.is_misplaced()) {
            return self.move_pods("NodeFailures", &format!("Pod {} has its place on another node", pod.metadata.name));
        }
        if let Some(member) = missing {
            self.unhealthy("MissingComponent", &format!("{} has been deleted", member.title()));
            return self.fail();
        }
        if let Some(failure) = first(&Member::failure) {
            return self.reset_or_fail("FailedComponent", &failure, unfinished);
        }
        let has_work = |member: &&Member| is_batch(&member.part) || member.part.roles.iter().any(|role| role.count > 0);
        let is_done = unfinished.len() < self.seen.members.len() && !unfinished.iter().any(has_work);
        if is_done && self.seen.live_pods().have_stopped() {
            return self.succeed();
        }
        if is_done {
            self.stop_lingering();
        }
        if let Some(deadline) = self.seen.live_pods().deadline() {
            self.wake_at(deadline);
        }

        let tolerance = &self.seen.tolerance;
        let overrun = self.seen.overrun().map(|overrun| (overrun, tolerance.overrun_grace));
        let failed_pod =
            || Some((("FoundFailedPods", first(&|member| self.failed_pod(member))?), tolerance.failure_grace));
        if let Some(((reason, message), grace)) = overrun.or_else(failed_pod) {
            // A pod that a sick node has killed need not wait out the grace.
            if let Some(sickness) = self.sickness(unfinished, &[Failed]) {
                return self.leave_node(&sickness);
            }
            self.unhealthy(reason, &message);
            if self.has_lasted(UNHEALTHY, grace) {
                self.reset_or_fail(reason, &message, unfinished);
            }
            return;
        }
        self.clear(UNHEALTHY, "FoundNoFailedPods");
        self.await_pods(unfinished);
    }

    fn await_pods(&mut self, unfinished: &[&Member]) {
        let short: Vec<_> = unfinished.iter().filter(|member| member.lacks(&[Ready])).collect();
        if short.is_empty() {
            self.plan.status.conditions.remove(MOVING);
            return self.set(PODS_READY, true, "SufficientPodsReady", "");
        }
        self.clear(PODS_READY, "InsufficientPodsReady");
        if short.iter().all(|member| !member.lacks(&[Ready, Unready])) {
            self.clear(MOVING, "PodsScheduled");
        }
        for member in short {
            if self.deadline(member).is_some_and(|deadline| self.is_due(deadline)) {
                let (ready, expected) = (member.present(&[Ready]), member.expected());
                let message = format!("{} has {ready} of {expected} pods ready", member.title());
                return self.reset_or_fail("InsufficientPodsReady", &message, unfinished);
            }
        }
    }

    /// By when a component that is short of ready pods must have them. The clock starts anew whenever the wrapper
    /// stops being ready, so a replacement pod gets as long as the first one did.
    fn deadline(&self, member: &Member) -> Option<Timestamp> {
        let (tolerance, is_missing_pods) = (&self.seen.tolerance, member.lacks(&[Ready, Unready, Unscheduled]));
        // That no healthy node has room is not the job's fault either.
        if self.is(MOVING) && !is_missing_pods {
            return None;
        }
        let mut start = self.since(RESOURCES_DEPLOYED).max(self.since(PODS_READY)).max(self.since(MOVING));
        // If the manager was away, the components were created long after the attempt began.
        let created =
            self.plan.status.component_status.iter().filter_map(|it| it.conditions.if_true(RESOURCES_DEPLOYED));
        start = created.map(Condition::since).fold(start, Timestamp::max);
        let mut grace = if is_missing_pods { tolerance.admission_grace } else { tolerance.warmup_grace };
        if is_batch(&member.part) && member.count(&[Failed]) > 0 {
            start = start.max(member.newest_pod().unwrap_or(start));
            grace = grace.saturating_add(if is_missing_pods { JOB_BACKOFF } else { SignedDuration::ZERO });
        }
        Some(after(start, grace))
    }

    /// A failed pod that matters: nothing has taken its place or will, or its exit code rules out another try.
    fn failed_pod(&self, member: &Member) -> Option<String> {
        let is_missed = !is_batch(&member.part) && member.lacks(&[Ready, Unready, Unscheduled]);
        let failed = member.current_pods().filter(|pod| pod.state == Failed);
        let names = failed.filter(|pod| is_missed || self.terminal_code(pod).is_some()).map(|pod| &pod.metadata.name);
        names.min().map(|name| format!("Pod {name} has failed"))
    }

    fn terminal_code(&self, pod: &Pod) -> Option<i32> {
        let codes = pod.exit_codes.iter().copied().filter(|_| [Failed, Unready].contains(&pod.state));
        codes.into_iter().find(|code| self.seen.tolerance.is_terminal(*code))
    }

    fn reset_or_fail(&mut self, reason: &str, message: &str, unfinished: &[&Member]) {
        if let Some(sickness) = self.sickness(unfinished, &[Failed]) {
            return self.leave_node(&sickness);
        }
        let code = unfinished.iter().flat_map(|member| member.current_pods()).find_map(|pod| self.terminal_code(pod));
        let remark = code.map(|code| format!("; exit code {code} is terminal")).unwrap_or_default();
        self.unhealthy(reason, &format!("{message}{remark}"));
        self.plan.status.conditions.remove(MOVING);
        self.retry(code.is_some());
    }

    /// Why a pod in one of these states must move. One that is being deleted counts, unless an earlier attempt left it.
    fn sickness(&self, members: &[&Member], states: &[PodState]) -> Option<String> {
        let is_current =
            |pod: &&Pod| !pod.metadata.is_deleting() || pod.metadata.created() >= self.since(RESOURCES_DEPLOYED);
        let sick = |pod: &Pod| Some(format!("Pod {} uses {}", pod.metadata.name, pod.sickness.as_ref()?));
        let pods = members.iter().flat_map(|member| &member.pods).filter(is_current);
        pods.filter(|pod| states.contains(&pod.state)).filter_map(sick).min()
    }

    fn leave_node(&mut self, sickness: &str) {
        self.move_pods("AutopilotNoExecute", sickness);
    }

    /// Resets without spending a retry, however few are left.
    fn move_pods(&mut self, reason: &str, message: &str) {
        self.unhealthy(reason, message);
        self.set(MOVING, true, reason, message);
        self.begin_reset();
    }

    fn succeed(&mut self) {
        self.enter(Phase::Succeeded);
        self.set(QUOTA_RESERVED, false, "Succeeded", "");
        self.set(RESOURCES_DEPLOYED, true, "Succeeded", "");
        self.clear(UNHEALTHY, "FoundNoFailedPods");
        self.plan.status.conditions.remove(MOVING);
    }
}

impl Member {
    fn signal(&self) -> Option<Signal> {
        let Found::Own { object, .. } = &self.found else { return None };
        signal(&self.part, &object["status"])
    }

    fn failure(&self) -> Option<String> {
        let Signal::Failed(cause) = self.signal()? else { return None };
        Some(format!("{} has failed: {cause}", self.title()))
    }

    fn has_completed(&self) -> bool {
        let (all, succeeded) = (total(&self.part.roles, |role| role.count), self.count(&[Succeeded]));
        let by_pods =
            !is_batch(&self.part) && all > 0 && succeeded >= all && self.count(&[Ready, Unready, Unscheduled]) == 0;
        self.signal().map_or(by_pods, |signal| signal == Signal::Completed)
    }

    /// Its pod sets as they are now, which differ from those in the wrapper if it has been scaled.
    pub(super) fn current_roles(&self) -> Option<Vec<Role>> {
        let Found::Own { object, .. } = &self.found else { return None };
        infer(&self.part.api_version, &self.part.kind, object)?.ok()
    }

    fn expected(&self) -> i64 {
        let least = |roles: &[Role]| total(roles, |role| role.least);
        least(&self.part.roles).min(self.current_roles().map_or(i64::MAX, |roles| least(&roles)))
    }

    /// The pods that are in one of these states or have succeeded. A Job counts those that are gone by now, too, and
    /// the indexes that it has given up.
    fn present(&self, states: &[PodState]) -> i64 {
        let status = match &self.found {
            Found::Own { object, .. } if is_batch(&self.part) => &object["status"],
            _ => &Value::Null,
        };
        let succeeded = self.count(&[Succeeded]).max(status["succeeded"].as_i64().unwrap_or(0));
        let given_up = Indexes::deserialize(&status["failedIndexes"]).unwrap_or_default().count_below(u32::MAX);
        self.count(states).saturating_add(succeeded).saturating_add(given_up.into())
    }

    fn lacks(&self, states: &[PodState]) -> bool {
        self.present(states) < self.expected()
    }
}
