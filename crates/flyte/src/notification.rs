//! The notifications that a launch plan asks for, which its executions carry as JSON in one annotation.

use berth_api::workflow::{Channel, Recipients};
use serde::{Deserialize, Serialize};

use crate::{
    proto::admin::{LaunchPlanSpec, notification::Type},
    status::Phase,
};

#[derive(Debug, thiserror::Error)]
pub enum NotificationError {
    #[error("{annotation}: version {0} is not known", annotation = Notifications::ANNOTATION)]
    Version(u32),
    #[error("{annotation}: {0}", annotation = Notifications::ANNOTATION)]
    Malformed(#[from] serde_json::Error),
}

/// Flyte's names and numbers for the ends of an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum End {
    Succeeded = 4,
    Failed = 6,
    Aborted = 7,
    /// A failure that a node's timeout caused.
    TimedOut = 8,
}

impl End {
    pub fn of(phase: Phase) -> Option<Self> {
        match phase {
            Phase::Success => Some(Self::Succeeded),
            Phase::Failed => Some(Self::Failed),
            Phase::Aborted => Some(Self::Aborted),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "SUCCEEDED",
            Self::Failed => "FAILED",
            Self::Aborted => "ABORTED",
            Self::TimedOut => "TIMED_OUT",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Notifications {
    version: u32,
    rules: Vec<Rule>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Rule {
    phases: Vec<End>,
    #[serde(flatten)]
    recipients: Recipients,
}

impl Notifications {
    pub const ANNOTATION: &str = "berth.dev/notifications";

    /// Nothing if the plan asks for none.
    pub(crate) fn of(plan: &LaunchPlanSpec) -> Option<Self> {
        let mut rules = Vec::new();
        for notification in &plan.entity_metadata.as_ref()?.notifications {
            let (channel, addresses) = match notification.r#type.clone() {
                Some(Type::Email(to)) => (Channel::Email, to.recipients_email),
                Some(Type::PagerDuty(to)) => (Channel::PagerDuty, to.recipients_email),
                Some(Type::Slack(to)) => (Channel::Slack, to.recipients_email),
                None => continue,
            };
            let mut phases = vec![End::Succeeded, End::Failed, End::Aborted, End::TimedOut];
            phases.retain(|end| notification.phases.contains(&(*end as i32)));
            rules.push(Rule { phases, recipients: Recipients { channel, addresses } });
        }
        (!rules.is_empty()).then_some(Self { version: 1, rules })
    }

    pub fn read(annotation: &str) -> Result<Self, NotificationError> {
        match serde_json::from_str(annotation)? {
            notifications @ Self { version: 1, .. } => Ok(notifications),
            Self { version, .. } => Err(NotificationError::Version(version)),
        }
    }

    /// Those who asked to hear of any of these ends.
    pub fn recipients(self, ends: &[End]) -> Vec<Recipients> {
        let rules = self.rules.into_iter().filter(|rule| rule.phases.iter().any(|phase| ends.contains(phase)));
        rules.map(|rule| rule.recipients).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::proto::admin::LaunchPlan;

    #[test]
    fn a_plans_notifications_are_kept_in_version_1() {
        let notifications = json!([
            {"phases": [6, 8], "slack": {"recipientsEmail": ["ops@example.com"]}},
            {"phases": [4], "email": {"recipientsEmail": ["ada@example.com"]}},
        ]);
        let plan = json!({"spec": {"entityMetadata": {"notifications": notifications}}});
        let plan: LaunchPlan = serde_json::from_value(plan).unwrap();
        let stored = include_str!("../fixtures/notifications-v1.json").trim();
        assert_eq!(serde_json::to_string(&Notifications::of(&plan.spec.unwrap())).unwrap(), stored);

        let channels = |ends: &[End]| {
            let recipients = Notifications::read(stored).unwrap().recipients(ends);
            recipients.iter().map(|it| it.channel).collect::<Vec<_>>()
        };
        assert_eq!(channels(&[End::Failed, End::TimedOut]), [Channel::Slack]);
        assert_eq!(channels(&[End::Succeeded]), [Channel::Email]);
        assert_eq!(channels(&[End::Aborted]), []);
        assert!(matches!(Notifications::read(r#"{"version":2,"rules":[]}"#), Err(NotificationError::Version(2))));
    }
}
