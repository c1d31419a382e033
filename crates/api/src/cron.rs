//! Schedules as cron writes them. They know no time zone.

use chrono::{DateTime, Utc};
use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, Seconds, Year},
};
use jiff::Timestamp;

use crate::{DurationError, GoDuration};

pub enum Schedule {
    Calendar(Box<Cron>),
    /// In seconds, counted from the creation of the object that has the schedule.
    Every(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error(transparent)]
    Interval(#[from] DurationError),
    #[error("@every needs at least 1s")]
    TooOften,
    #[error("{0:?} is not five cron fields with no time zone, such as \"0 3 * * *\": {1}")]
    Malformed(String, CronError),
    #[error("{0:?} never comes")]
    Never(String),
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, ScheduleError> {
        if let Some(interval) = text.strip_prefix("@every ") {
            let seconds = GoDuration::parse(interval.trim())?.0.as_secs();
            return if seconds > 0 { Ok(Self::Every(seconds)) } else { Err(ScheduleError::TooOften) };
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let cron = parser.parse(if text == "@midnight" { "@daily" } else { text });
        let cron = cron.map_err(|why| ScheduleError::Malformed(text.to_owned(), why))?;
        let schedule = Self::Calendar(Box::new(cron));
        let start = Timestamp::UNIX_EPOCH;
        schedule.next(start, start).map(|_| schedule).ok_or_else(|| ScheduleError::Never(text.to_owned()))
    }

    /// The last time that is not after `now`.
    pub fn last(&self, created: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let second = match self {
            Self::Every(seconds) => now.as_second() - (now.as_second() - created.as_second()).rem_euclid(*seconds),
            Self::Calendar(cron) => cron.find_previous_occurrence(&as_chrono(now)?, true).ok()?.timestamp(),
        };
        Timestamp::from_second(second).ok()
    }

    /// The first time that is after `now`.
    pub fn next(&self, created: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let second = match self {
            Self::Every(seconds) => self.last(created, now)?.as_second().checked_add(*seconds)?,
            Self::Calendar(cron) => cron.find_next_occurrence(&as_chrono(now)?, false).ok()?.timestamp(),
        };
        Timestamp::from_second(second).ok()
    }
}

fn as_chrono(time: Timestamp) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(time.as_second(), 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_read_as_cron_reads_them() {
        let [created, now] = ["2030-01-01T00:00:00Z", "2030-01-02T10:20:30Z"].map(|time| time.parse().unwrap());
        let cases = [
            ("*/15 * * * *", "2030-01-02T10:30:00Z"),
            ("0 3 * * 0", "2030-01-06T03:00:00Z"),
            ("0 3 ? * MON-TUE", "2030-01-07T03:00:00Z"),
            // Either of the two days will do.
            ("0 0 20 * 5", "2030-01-04T00:00:00Z"),
            ("@midnight", "2030-01-03T00:00:00Z"),
            ("@every 90m", "2030-01-02T10:30:00Z"),
        ];
        for (text, want) in cases {
            assert_eq!(Schedule::parse(text).unwrap().next(created, now), want.parse().ok(), "{text}");
        }
        for text in
            ["", "* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *", "@every 0s", "@every day", "TZ=UTC 0 0 * * *"]
        {
            assert!(Schedule::parse(text).is_err(), "{text}");
        }
    }
}
