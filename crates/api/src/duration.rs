use std::{borrow::Cow, fmt, time::Duration};

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Tenants choose durations, so the sum stops at the last time that there is.
pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    let limit = if duration.is_negative() { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_duration(time.as_duration().saturating_add(duration)).unwrap_or(limit)
}

/// A length of time that is not negative, written as Go writes it: `90s`, `5m`, `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoDuration(pub SignedDuration);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration such as 90s, 5m or 1h30m")]
    Malformed(String),
    #[error("{0:?} is negative")]
    Negative(String),
}

impl GoDuration {
    pub const fn from_secs(seconds: i64) -> Self {
        Self(SignedDuration::from_secs(seconds))
    }

    pub fn parse(text: &str) -> Result<Self, DurationError> {
        let invalid = || DurationError::Malformed(text.to_owned());
        let parsed: kube::core::Duration = text.parse().map_err(|_| invalid())?;
        if parsed.is_negative() {
            return Err(DurationError::Negative(text.to_owned()));
        }
        // Go's own limit, about 292 years, which keeps every sum with a time in range.
        let nanos = i64::try_from(Duration::from(parsed).as_nanos()).ok().filter(|_| !text.is_empty());
        nanos.map(|nanos| Self(SignedDuration::from_nanos(nanos))).ok_or_else(invalid)
    }

    pub fn to_std(self) -> Duration {
        self.0.unsigned_abs()
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{:#}", self.0).replace(' ', ""))
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string"})
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Self::parse(&text),
            other => Self::parse(&other.to_string()),
        }
        .map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_stops_at_the_first_and_the_last_time() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let durations = [SignedDuration::from_millis(1500), SignedDuration::MAX, SignedDuration::MIN];
        assert_eq!(durations.map(|it| after(at(-700), it)), [at(800), Timestamp::MAX, Timestamp::MIN]);
    }

    #[test]
    fn durations_need_a_unit_and_no_minus() {
        for (text, seconds) in [("90s", 90), ("1h30m", 5400), ("0", 0), ("1.5m", 90)] {
            assert_eq!(GoDuration::parse(text), Ok(GoDuration::from_secs(seconds)), "{text}");
        }
        for text in ["0s", "72h", "1h30m", "1m1s500ms"] {
            assert_eq!(GoDuration::parse(text).unwrap().to_string(), text);
        }
        for text in ["", "90", "-5s", "5 minutes", "1d", "99999999999999999999999999h"] {
            assert!(GoDuration::parse(text).is_err(), "{text}");
        }
    }
}
