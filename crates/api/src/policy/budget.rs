use jiff::{Span, Timestamp, ToSpan, civil::Date, tz::TimeZone};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{ResourceList, schema::DateTime};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    pub period: Period,
    /// What each queue of the policy may use in one period.
    pub resource_hours: ResourceList,
    #[serde(default)]
    pub when_spent: WhenSpent,
}

/// A period of the calendar, in UTC. A week starts on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Period {
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Period {
    /// The start and the end of the period that `time` falls in.
    pub fn around(self, time: Timestamp) -> (Timestamp, Timestamp) {
        let day = TimeZone::UTC.to_datetime(time).date();
        let (first, length): (Date, Span) = match self {
            Self::Day => (day, 1.day()),
            Self::Week => (day.saturating_sub(day.weekday().to_monday_zero_offset().days()), 1.week()),
            Self::Month => (day.first_of_month(), 1.month()),
            Self::Quarter => (day.first_of_month().saturating_sub(((day.month() - 1) % 3).months()), 3.months()),
            Self::Year => (day.first_of_year(), 1.year()),
        };
        let midnight = |day: Date| TimeZone::UTC.to_timestamp(day.into());
        (midnight(first).unwrap_or(Timestamp::MIN), midnight(first.saturating_add(length)).unwrap_or(Timestamp::MAX))
    }
}

/// Until the period ends, `Hold` admits nothing, and `Opportunistic` admits only to idle quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenSpent {
    #[default]
    Hold,
    Opportunistic,
}

/// What one queue has used of its budget.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetStatus {
    pub cluster_queue: String,
    #[schemars(with = "DateTime")]
    pub period_start: Time,
    #[schemars(with = "DateTime")]
    pub period_end: Time,
    /// When `used` was counted.
    #[schemars(with = "DateTime")]
    pub as_of: Time,
    /// In resource-hours.
    #[serde(default)]
    pub used: ResourceList,
    pub spent: Option<Spent>,
}

/// The resource that ran out first, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    pub resource: String,
    #[schemars(with = "DateTime")]
    pub at: Time,
}
