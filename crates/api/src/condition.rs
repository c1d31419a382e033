//! Status conditions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub(crate) const MAX_MESSAGE: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = crate::schema::atomic)]
pub struct Condition {
    #[schemars(length(max = 316))]
    pub r#type: String,
    pub status: Truth,
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When `status` last changed.
    #[schemars(with = "crate::schema::DateTime")]
    pub last_transition_time: Time,
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn since(&self) -> Timestamp {
        self.last_transition_time.0
    }
}

/// An object's conditions, at most one of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"], "maxItems" = 16))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }

    pub fn get(&self, r#type: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn if_true(&self, r#type: &str) -> Option<&Condition> {
        self.get(r#type).filter(|condition| condition.status == Truth::True)
    }

    pub fn if_false(&self, r#type: &str) -> Option<&Condition> {
        self.get(r#type).filter(|condition| condition.status == Truth::False)
    }

    pub fn is_true(&self, r#type: &str) -> bool {
        self.if_true(r#type).is_some()
    }

    /// Sets a condition. Its time moves only if its status does, so setting it again changes nothing.
    pub fn set(&mut self, meta: &crate::Meta, r#type: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
        self.set_to(meta, r#type, if holds { Truth::True } else { Truth::False }, reason, message, now);
    }

    pub fn set_to(
        &mut self,
        meta: &crate::Meta,
        r#type: &str,
        status: Truth,
        reason: &str,
        message: &str,
        now: Timestamp,
    ) {
        // Stored times have whole seconds; rounding here keeps a written status equal to the one read back.
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let since = self.get(r#type).filter(|old| old.status == status).map_or(now, Condition::since);
        let condition = Condition {
            r#type: r#type.to_owned(),
            status,
            reason: reason.to_owned(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE)].to_owned(),
            last_transition_time: Time(since),
            observed_generation: meta.generation,
        };
        match self.0.iter_mut().find(|old| old.r#type == r#type) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, r#type: &str) {
        self.retain(|condition| condition.r#type != r#type);
    }

    pub fn retain(&mut self, keep: impl FnMut(&Condition) -> bool) {
        self.0.retain(keep);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Meta;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = Conditions::default();
        let mut set = |holds, reason, second| {
            conditions.set(&Meta::default(), "Active", holds, reason, "", at(second));
            conditions.get("Active").unwrap().since()
        };
        assert_eq!([set(false, "A", 1), set(false, "B", 2), set(true, "B", 3)], [at(1), at(1), at(3)]);
    }
}
