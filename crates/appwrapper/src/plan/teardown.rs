//! Deleting a wrapper's objects, and knowing when that is over.

use berth_api::{
    Truth, after,
    appwrapper::names::condition::{COMPLETED, DELETING_RESOURCES, DELETION_FORCED, RESOURCES_DEPLOYED},
};
use berth_runtime::Event;
use berth_workload::LivePods;

use super::{Action, Found, Member, Pod, phases::Planner};
use crate::signal::ttl;

const FORCED: &str = "The grace period is over, and what is left has been deleted by force";

impl Planner<'_> {
    /// Takes the next step of the teardown. Returns whether it is over, and then `ResourcesDeployed` is false.
    pub(super) fn tear_down(&mut self, reason: &str) -> bool {
        if !self.is(RESOURCES_DEPLOYED) {
            self.delete_leftovers();
        } else if self.remains().is_empty() || self.give_up() {
            self.plan.is_final = true;
            self.set(DELETING_RESOURCES, false, "DeletionComplete", "");
            self.plan.status.conditions.remove(DELETION_FORCED);
            for i in 0..self.seen.members.len() {
                if self.plan.status.component_status[i].conditions.if_false(RESOURCES_DEPLOYED).is_none() {
                    // Misspelt as clients know it.
                    self.set_component(i, RESOURCES_DEPLOYED, Truth::False, "CompononetDeleted", "");
                }
            }
        } else {
            return false;
        }
        if self.plan.status.conditions.if_false(RESOURCES_DEPLOYED).is_none() {
            self.set(RESOURCES_DEPLOYED, false, reason, "");
        }
        true
    }

    /// Deletes what is left. Returns whether nothing more can be done about it, and it no longer uses quota.
    fn give_up(&mut self) -> bool {
        if !self.is(DELETING_RESOURCES) {
            self.set(DELETING_RESOURCES, true, "DeletionInitiated", "");
            self.plan.status.conditions.remove(DELETION_FORCED);
        }
        let was_forced = self.is(DELETION_FORCED);
        let is_present = |pod: &Pod| !pod.metadata.is_deleting();
        if was_forced {
            self.delete(|_, member| member.is_present(), is_present, true);
        } else if self.has_lasted(DELETING_RESOURCES, self.seen.tolerance.forceful_deletion_grace) {
            self.set(DELETING_RESOURCES, true, "DeletionInitiated", FORCED);
            self.set(DELETION_FORCED, true, "GracePeriodOver", "");
            self.delete(|_, member| member.own().is_some(), |_| true, true);
            // A pod that the cache has not heard of would be missed.
            self.plan.is_final = true;
        } else {
            // The garbage collector takes the pods that have an owner.
            let is_ownerless = |pod: &Pod| is_present(pod) && pod.metadata.controller().is_none();
            self.delete(|_, member| member.is_present(), is_ownerless, false);
        }
        if !was_forced || self.plan.action.is_some() {
            return false;
        }
        let pods = self.seen.live_pods();
        if let Some(deadline) = pods.deadline() {
            self.wake_at(deadline);
            return false;
        }
        let note = format!("Finalizers still hold {}; nothing waits for them any more", self.remains().join(", "));
        self.plan.event = Some(Event::warning("DeletionAbandoned", note));
        true
    }

    fn remains(&self) -> Vec<String> {
        let components = self.seen.members.iter().filter(|member| member.own().is_some()).map(Member::title);
        components.chain(self.seen.pods().map(|pod| format!("pod {}", pod.metadata.name))).collect()
    }

    /// Deletes the components with pods that a restore has brought back. Returns whether there are any.
    pub(super) fn delete_restored(&mut self) -> bool {
        let is_restored = |member: &Member| matches!(&member.found, Found::Restored(copy) if !copy.is_deleting());
        self.delete(|_, member| is_restored(member), |_| false, false);
        self.plan.action.is_some()
    }

    /// A create whose answer was lost can take effect after the teardown.
    pub(super) fn delete_leftovers(&mut self) {
        self.delete(|_, member| member.is_present(), |_| false, false);
    }

    /// Once all work is done, deletes the components whose pods run on, such as a RayJob that keeps its cluster, and
    /// then the pods that are left. Their own controllers get the failure grace to stop them.
    pub(super) fn stop_lingering(&mut self) {
        let runs = |pod: &&Pod| pod.life == LivePods::Some;
        let (mut components, mut pods, mut done) = (Vec::new(), Vec::new(), None);
        for (i, member) in self.seen.members.iter().enumerate() {
            let Some(completion) = self.plan.status.component_status[i].conditions.if_true(COMPLETED) else { continue };
            done = done.max(Some(completion.since()));
            let mut running = member.pods.iter().filter(runs).map(|pod| pod.metadata.name.clone());
            if member.is_present() {
                components.extend(running.next().map(|_| i));
            } else {
                pods.extend(running);
            }
        }
        let lingers = !components.is_empty() || !pods.is_empty();
        if lingers && done.is_some_and(|done| self.is_due(after(done, self.seen.tolerance.failure_grace))) {
            self.plan.is_final = true;
            self.act(Action::Delete { components, pods, by_force: false });
        }
    }

    /// Deletes the completed components whose own time to live has passed.
    pub(super) fn expire_components(&mut self) {
        let mut expired = Vec::new();
        for (i, member) in self.seen.members.iter().enumerate().filter(|(_, member)| member.is_present()) {
            let completion =
                self.seen.wrapper.status.component_status.get(i).and_then(|s| s.conditions.if_true(COMPLETED));
            if completion.zip(ttl(&member.part)).is_some_and(|(done, ttl)| self.is_due(after(done.since(), ttl))) {
                expired.push(i);
            }
        }
        self.delete(|i, _| expired.contains(&i), |_| false, false);
    }

    fn delete(&mut self, component: impl Fn(usize, &Member) -> bool, pod: impl Fn(&Pod) -> bool, by_force: bool) {
        let members = self.seen.members.iter().enumerate();
        let components: Vec<_> = members.filter(|(i, member)| component(*i, member)).map(|(i, _)| i).collect();
        let pods: Vec<_> = self.seen.pods().filter(|each| pod(each)).map(|pod| pod.metadata.name.clone()).collect();
        if !components.is_empty() || !pods.is_empty() {
            self.act(Action::Delete { components, pods, by_force });
        }
    }
}
