//! Error monitoring: the AIMaster, and not the controller, decides when a worker runs again.

use berth_api::elastic::{Role, names::annotation, stored};
use berth_runtime::Event;
use jiff::Timestamp;

use super::planner::Planner;
use crate::restart::restart_request;

impl Planner<'_> {
    pub(super) fn is_monitored(&self) -> bool {
        self.job.metadata.annotation(annotation::ERROR_MONITORING) == Some("true")
    }

    /// Whether the AIMaster has asked for something that has yet to be acknowledged. No pod starts meanwhile, or a
    /// lost acknowledgement would restart the new pods too.
    pub(super) fn is_failing_over(&self) -> bool {
        self.is_monitored() && !self.plan.annotations.is_empty()
    }

    pub(super) fn follow_monitor(&mut self) {
        if !self.is_monitored() || self.has_ended() {
            return;
        }
        let meta = &self.job.metadata;
        let requested = match restart_request(meta) {
            Ok(replicas) if meta.annotation(annotation::RESTART_PODS).is_some_and(|text| !text.is_empty()) => {
                self.plan.annotations.insert(annotation::RESTART_PODS, String::new());
                self.plan
                    .events
                    .push(Event::normal("SucceedRestartPods", "Restarting the pods that the AIMaster named"));
                replicas
            }
            Ok(none) => none,
            Err(why) => {
                self.plan.events.push(Event::warning("InvalidRestartRequest", why.to_string()));
                Vec::new()
            }
        };
        if meta.annotation(annotation::START_WORKERS) == Some("true") {
            self.plan.annotations.insert(annotation::START_WORKERS, "false".to_owned());
            self.plan.annotations.insert(annotation::LAST_FAILOVER, stored(self.now).0.to_string());
            self.plan.events.push(Event::normal("RestartAllPods", "Restarting every unfinished worker"));
        }

        // A time that is still to come would have each new pod deleted as it is made.
        let failover = meta.annotation(annotation::LAST_FAILOVER).and_then(|text| text.parse::<Timestamp>().ok());
        let failover = failover.filter(|&time| self.has_elapsed(0, time));
        for pod in &self.seen.pods {
            let is_from_before =
                pod.is(Role::Worker) && failover.is_some_and(|time| pod.meta.created() < stored(time).0);
            let is_named = pod.replica.is_some_and(|replica| requested.contains(&replica));
            if (is_from_before || is_named) && (pod.is_live() || pod.has_failed()) {
                self.stop(pod);
            }
        }
    }
}
