//! What the slack queue has stopped lending for sick nodes. It is kept in an annotation of the queue, so one write
//! stores it and the limits.

use std::collections::BTreeMap;

use berth_api::{DecodeError, Meta, Quantity, ResourceList, kueue::ClusterQueue};
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "berth.dev/slack";
const VERSION: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SlackState {
    version: u32,
    /// By `flavor/resource`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lowered: BTreeMap<String, Lowered>,
    /// By sick node: what it had of the devices that it now reports fewer of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<String, ResourceList>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Lowered {
    /// The administrator's own limit.
    pub from: Option<Quantity>,
    /// Any other value in the queue is the administrator's new limit.
    pub to: Quantity,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("version {0} is not known")]
    UnknownVersion(u32),
}

impl Default for SlackState {
    fn default() -> Self {
        Self { version: VERSION, lowered: BTreeMap::new(), devices: BTreeMap::new() }
    }
}

impl SlackState {
    pub fn of(queue: &Meta) -> Result<Self, StateError> {
        let state = queue.annotation(ANNOTATION).map_or_else(|| Ok(Self::default()), berth_api::decode)?;
        if state.version == VERSION { Ok(state) } else { Err(StateError::UnknownVersion(state.version)) }
    }

    /// Nothing if there is nothing to remember.
    pub fn annotation(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| *self != Self::default())
    }
}

/// The queue as it will be once every node is well. Nothing if it lends no less than that now.
pub fn healed(queue: &ClusterQueue) -> Option<ClusterQueue> {
    let state = SlackState::of(&queue.metadata).ok().filter(|state| !state.lowered.is_empty())?;
    let mut healed = queue.clone();
    for flavor in healed.spec.resource_groups.iter_mut().flat_map(|group| &mut group.flavors) {
        for quota in &mut flavor.resources {
            let lowered = state.lowered.get(&format!("{}/{}", flavor.name, quota.name));
            if let Some(lowered) = lowered.filter(|lowered| quota.lending_limit.as_ref() == Some(&lowered.to)) {
                quota.lending_limit.clone_from(&lowered.from);
            }
        }
    }
    Some(healed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_stays_as_it_is() {
        let stored = include_str!("../fixtures/slack-v1.json").trim();
        let read = |text: &str| {
            SlackState::of(&Meta { annotations: [(ANNOTATION.into(), text.into())].into(), ..Meta::default() })
        };
        let state = read(stored).unwrap();
        assert_eq!(state.lowered["a100/nvidia.com/gpu"].from, "5".parse().ok());
        assert_eq!(state.annotation().unwrap(), stored);
        assert_eq!(read(r#"{"version": 2}"#), Err(StateError::UnknownVersion(2)));
    }
}
