//! The values of `--since` and `--until`.

use berth_api::GoDuration;
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    At(Timestamp),
    Ago(SignedDuration),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WhenError {
    #[error("it has no time zone; end it with Z for UTC, or with an offset such as +01:00")]
    NoZone,
    #[error(
        "give a month (2027-01), a day (2027-01-31), a time (2027-01-31T08:00:00Z), or how long ago (90m, 12h, 7d)"
    )]
    Malformed,
}

impl When {
    /// Months and days begin at midnight in UTC, as budgets do.
    pub(crate) fn parse(text: &str) -> Result<Self, WhenError> {
        let text = text.trim();
        let time = |suffix| format!("{text}{suffix}").parse::<Timestamp>().ok();
        let days = text.strip_suffix('d').and_then(|days| days.parse::<u16>().ok());
        // The parser of times would take 202701 for a month too, and people type that for many things.
        if let Some(time) = ["", "T00:00Z", "-01T00:00Z"].into_iter().find_map(time).filter(|_| text.contains('-')) {
            Ok(Self::At(time))
        } else if let Some(days) = days {
            Ok(Self::Ago(SignedDuration::from_hours(24 * i64::from(days))))
        } else if let Ok(duration) = GoDuration::parse(text) {
            Ok(Self::Ago(duration.0))
        } else {
            Err(if time("Z").is_some() { WhenError::NoZone } else { WhenError::Malformed })
        }
    }

    pub(crate) fn time(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(duration) => now.saturating_sub(duration).unwrap_or(Timestamp::MIN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_type_it_or_refused() {
        let cases = [
            ("2027-01", Ok("2027-01-01T00:00:00Z")),
            (" 2027-01-31 ", Ok("2027-01-31T00:00:00Z")),
            ("2027-01-31T08:00:00+01:00", Ok("2027-01-31T07:00:00Z")),
            ("2027-01-31 08:00Z", Ok("2027-01-31T08:00:00Z")),
            ("7d", Ok("2027-02-03T12:00:00Z")),
            ("1h30m", Ok("2027-02-10T10:30:00Z")),
            ("2027-01-31T08:00", Err(WhenError::NoZone)),
            ("2027-02-30", Err(WhenError::Malformed)),
            ("01/02/2027", Err(WhenError::Malformed)),
            ("7", Err(WhenError::Malformed)),
            ("-7d", Err(WhenError::Malformed)),
            ("", Err(WhenError::Malformed)),
        ];
        let now = "2027-02-10T12:00:00Z".parse().unwrap();
        for (text, want) in cases {
            assert_eq!(When::parse(text).map(|when| when.time(now).to_string()), want.map(str::to_owned), "{text:?}");
        }
    }
}
