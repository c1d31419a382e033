//! Error monitoring: the AIMaster, and not the controller, decides when a worker runs again.

use std::collections::BTreeMap;

use berth_api::{
    Meta,
    elastic::{Role, names::annotation, stored},
};
use berth_runtime::Event;
use jiff::Timestamp;

use super::Draft;

/// The pods that the AIMaster wants restarted, written as `{"worker":[1,3]}`.
pub(crate) fn restart_request(job: &Meta) -> Result<Vec<(Role, u32)>, String> {
    let Some(text) = job.annotation(annotation::RESTART_PODS).filter(|text| !text.is_empty()) else {
        return Ok(Vec::new());
    };
    let by_type: BTreeMap<String, Vec<u32>> =
        berth_api::decode(text).map_err(|_| format!(r#"{text:?} is not of the form {{"worker":[1,3]}}"#))?;
    let mut places = Vec::new();
    for (name, indexes) in by_type {
        let role = Role::ALL.into_iter().find(|role| name.eq_ignore_ascii_case(role.label()));
        let role = role.ok_or_else(|| format!("{name:?} is not a replica type"))?;
        places.extend(indexes.into_iter().map(|index| (role, index)));
    }
    Ok(places)
}

impl Draft<'_> {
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
            Ok(places) if meta.annotation(annotation::RESTART_PODS).is_some_and(|text| !text.is_empty()) => {
                self.plan.annotations.insert(annotation::RESTART_PODS, String::new());
                self.plan
                    .events
                    .push(Event::normal("SucceedRestartPods", "Restarting the pods that the AIMaster named"));
                places
            }
            Ok(none) => none,
            Err(why) => {
                self.plan.events.push(Event::warning("InvalidRestartRequest", why));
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
        let failover = failover.filter(|&time| self.has_passed(0, time));
        for pod in &self.seen.pods {
            let is_from_before =
                pod.is(Role::Worker) && failover.is_some_and(|time| pod.meta.created() < stored(time).0);
            let is_named = pod.place.is_some_and(|place| requested.contains(&place));
            if (is_from_before || is_named) && (pod.is_live() || pod.has_failed()) {
                self.stop(pod);
            }
        }
    }
}
