//! The steps from one phase to the next.

use berth_api::{
    Truth, after,
    appwrapper::{
        AppWrapperStatus, ComponentStatus, Phase,
        names::{
            FINALIZER, FIRST_UID,
            condition::{
                COMPLETED, DELETING_RESOURCES, MOVING, PODS_READY, QUOTA_RESERVED, RESOURCES_DEPLOYED, UNHEALTHY,
            },
        },
    },
};
use berth_runtime::Event;
use jiff::{SignedDuration, Timestamp};

use super::{CreateError, Found, Member, Observed};

const CREATE_AGAIN: SignedDuration = SignedDuration::from_secs(1);

/// The action comes first, and then the status is written if it has changed.
#[derive(Debug, PartialEq)]
pub(crate) struct Plan {
    pub(crate) action: Option<Action>,
    pub(crate) status: AppWrapperStatus,
    /// Recorded once the status is written.
    pub(crate) event: Option<Event>,
    pub(crate) wake: Option<Timestamp>,
    /// It cannot be taken back, so it must not rest on a cache.
    pub(crate) is_final: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    AddFinalizer,
    DropFinalizer,
    /// Create these components in order, up to the first refusal, and plan again with the results.
    Create(Vec<usize>),
    /// Components by index, and pods by name.
    Delete {
        components: Vec<usize>,
        pods: Vec<String>,
        by_force: bool,
    },
}

pub(crate) fn plan(seen: &Observed, now: Timestamp) -> Plan {
    let plan = Plan { action: None, status: seen.wrapper.status.clone(), event: None, wake: None, is_final: false };
    let mut planner = Planner { seen, now, plan };
    planner.decide();
    planner.plan
}

pub(super) struct Planner<'a> {
    pub(super) seen: &'a Observed,
    now: Timestamp,
    pub(super) plan: Plan,
}

impl Planner<'_> {
    fn decide(&mut self) {
        let (meta, suspend) = (&self.seen.wrapper.metadata, self.seen.wrapper.spec.suspend);
        if meta.is_deleting() {
            return self.terminate();
        }
        self.list_components();
        let phase = self.plan.status.phase;
        let is_about_to_run = phase == Phase::Suspended && !suspend;
        let has_finalizer = meta.has_finalizer(FINALIZER) && meta.annotations.contains_key(FIRST_UID);
        if (is_about_to_run || self.is(RESOURCES_DEPLOYED)) && !has_finalizer {
            return self.act(Action::AddFinalizer);
        }
        if self.delete_restored() {
            return;
        }
        let is_invalid = !self.seen.errors.is_empty();
        match phase {
            Phase::New if is_invalid => self.refuse(),
            // Only a status that someone else wrote can say Terminating here.
            Phase::New | Phase::Terminating => self.enter(Phase::Suspended),
            Phase::Suspended if suspend && !self.is(QUOTA_RESERVED) => self.delete_leftovers(),
            Phase::Suspended | Phase::Resuming | Phase::Running | Phase::Resetting if suspend => {
                self.enter(Phase::Suspending);
                self.plan.event = Some(Event::normal("Suspending", "spec.suspend is true"));
            }
            Phase::Suspended | Phase::Resuming if is_invalid => self.refuse(),
            Phase::Suspended => self.resume(),
            Phase::Resuming => self.create(),
            Phase::Running => self.run(),
            Phase::Suspending => self.suspend(),
            Phase::Resetting => self.reset(),
            Phase::Failed => self.clean_up_failure(),
            Phase::Succeeded => self.clean_up_success(),
        }
    }

    fn list_components(&mut self) {
        let statuses = &mut self.plan.status.component_status;
        if statuses.len() != self.seen.members.len() {
            let status = |member: &Member| ComponentStatus { pod_sets: member.part.pod_sets(), ..Default::default() };
            *statuses = self.seen.members.iter().map(status).collect();
        }
    }

    fn refuse(&mut self) {
        self.unhealthy("CreateFailed", &self.seen.errors.join("; "));
        self.fail();
    }

    fn resume(&mut self) {
        self.enter(Phase::Resuming);
        for (r#type, holds) in
            [(QUOTA_RESERVED, true), (RESOURCES_DEPLOYED, true), (PODS_READY, false), (UNHEALTHY, false)]
        {
            self.set(r#type, holds, "Resuming", "");
        }
        for (i, member) in self.seen.members.iter().enumerate() {
            let status = &mut self.plan.status.component_status[i];
            status.name.clone_from(&member.name);
            status.kind.clone_from(&member.part.kind);
            status.api_version.clone_from(&member.part.api_version);
            status.conditions.remove(COMPLETED);
            self.set_component(i, RESOURCES_DEPLOYED, Truth::Unknown, "ComponentCreationInitiated", "");
        }
    }

    fn create(&mut self) {
        let mut untried = Vec::new();
        for (i, member) in self.seen.members.iter().enumerate() {
            match &member.creation {
                None if self.plan.status.component_status[i].conditions.is_true(RESOURCES_DEPLOYED) => {}
                None => untried.push(i),
                Some(Ok(())) => {
                    self.set_component(i, RESOURCES_DEPLOYED, Truth::True, "ComponentCreatedSuccessfully", "")
                }
                Some(Err(error)) => return self.cannot_create(i, error),
            }
        }
        if untried.is_empty() { self.enter(Phase::Running) } else { self.act(Action::Create(untried)) }
    }

    fn cannot_create(&mut self, index: usize, error: &CreateError) {
        let message = format!("{} cannot be created: {error}", self.seen.members[index].title());
        self.set_component(index, RESOURCES_DEPLOYED, Truth::False, "ComponentCreationErrored", &message);
        let is_fatal = error.is_fatal();
        // The components before it run meanwhile.
        let has_overrun = self.seen.overrun().is_some();
        if is_fatal || has_overrun || self.has_lasted(RESOURCES_DEPLOYED, self.seen.tolerance.admission_grace) {
            self.unhealthy("CreateFailed", &message);
            self.retry(is_fatal);
        } else {
            self.wake_at(after(self.now, CREATE_AGAIN));
        }
    }

    /// Spends a retry, or fails if there is none or it would be of no use.
    pub(super) fn retry(&mut self, is_terminal: bool) {
        if is_terminal || self.plan.status.resetting_count >= self.seen.tolerance.retry_limit {
            return self.fail();
        }
        self.plan.status.resetting_count += 1;
        self.begin_reset();
    }

    pub(super) fn begin_reset(&mut self) {
        self.enter(Phase::Resetting);
        self.clear(PODS_READY, "Resetting");
    }

    fn reset(&mut self) {
        if self.is(RESOURCES_DEPLOYED) {
            self.tear_down("Resetting");
        } else if self.has_lasted(UNHEALTHY, self.seen.tolerance.retry_pause) {
            self.resume();
        }
    }

    fn suspend(&mut self) {
        if self.tear_down("Suspended") {
            self.enter(Phase::Suspended);
            self.set(QUOTA_RESERVED, false, "Suspended", "");
            self.clear(PODS_READY, "Suspended");
            self.clear(UNHEALTHY, "Suspended");
            self.plan.status.conditions.remove(MOVING);
        }
    }

    pub(super) fn fail(&mut self) {
        self.enter(Phase::Failed);
        self.plan.status.conditions.remove(MOVING);
        if self.is(RESOURCES_DEPLOYED) && self.seen.tolerance.failure_hold.is_positive() {
            // Left in place, the condition would keep the time of an earlier reset.
            self.plan.status.conditions.remove(DELETING_RESOURCES);
            self.set(DELETING_RESOURCES, false, "DeletionPaused", "The objects and the quota are kept for debugging");
        }
    }

    fn clean_up_failure(&mut self) {
        let deletion = self.plan.status.conditions.if_false(DELETING_RESOURCES);
        let is_held = deletion.is_some_and(|deletion| deletion.reason == "DeletionPaused")
            && !self.seen.wrapper.spec.suspend
            && self.seen.overrun().is_none()
            && !self.has_lasted(DELETING_RESOURCES, self.seen.tolerance.failure_hold);
        if !is_held && self.tear_down("Failed") {
            self.set(QUOTA_RESERVED, false, "Failed", "");
        }
    }

    fn clean_up_success(&mut self) {
        // The quota went back at the moment of success.
        if !self.is(RESOURCES_DEPLOYED) || self.has_lasted(QUOTA_RESERVED, self.seen.tolerance.success_ttl) {
            self.tear_down("Succeeded");
        } else {
            self.expire_components();
        }
    }

    fn terminate(&mut self) {
        let meta = &self.seen.wrapper.metadata;
        if !meta.has_finalizer(FINALIZER) {
            return;
        }
        let keeps_components =
            meta.has_finalizer("orphan") || self.seen.members.iter().any(|member| member.found == Found::Orphan);
        if keeps_components || !self.is(RESOURCES_DEPLOYED) {
            return self.act(Action::DropFinalizer);
        }
        self.list_components();
        self.enter(Phase::Terminating);
        if self.tear_down("Terminating") {
            self.set(QUOTA_RESERVED, false, "Terminating", "");
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        self.plan.action = Some(action);
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        self.plan.status.phase = phase;
    }

    pub(super) fn is(&self, r#type: &str) -> bool {
        self.plan.status.conditions.is_true(r#type)
    }

    pub(super) fn set(&mut self, r#type: &str, holds: bool, reason: &str, message: &str) {
        self.plan.status.conditions.set(&self.seen.wrapper.metadata, r#type, holds, reason, message, self.now);
    }

    /// A condition that is absent or false already keeps its reason.
    pub(super) fn clear(&mut self, r#type: &str, reason: &str) {
        if self.is(r#type) {
            self.set(r#type, false, reason, "");
        }
    }

    pub(super) fn set_component(&mut self, index: usize, r#type: &str, status: Truth, reason: &str, message: &str) {
        let conditions = &mut self.plan.status.component_status[index].conditions;
        conditions.set_to(&self.seen.wrapper.metadata, r#type, status, reason, message, self.now);
    }

    pub(super) fn unhealthy(&mut self, reason: &str, message: &str) {
        if self.plan.status.conditions.if_true(UNHEALTHY).is_none_or(|told| told.reason != reason) {
            self.plan.event = Some(Event::normal("Unhealthy", format!("{reason}: {message}")));
        }
        self.set(UNHEALTHY, true, reason, message);
    }

    pub(super) fn since(&self, r#type: &str) -> Timestamp {
        self.plan.status.conditions.get(r#type).map_or(Timestamp::UNIX_EPOCH, berth_api::Condition::since)
    }

    /// Whether a condition has had its status for this long. If not, the next reconcile comes when it has.
    pub(super) fn has_lasted(&mut self, r#type: &str, period: SignedDuration) -> bool {
        self.is_due(after(self.since(r#type), period))
    }

    pub(super) fn is_due(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }
}
