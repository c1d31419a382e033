//! Numbers, amounts and times as people write them. What could mean two things is refused.

use berth_api::Quantity;
use berth_overview::is_bytes;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

/// About 30 years.
const MOST_SECONDS: f64 = 1e9;

/// Each follows the cell that it is about.
#[derive(Debug, thiserror::Error)]
pub(super) enum CellError {
    #[error("could be {whole}{last} or {whole}.{last}; write it as one of {whole}{last} and {whole}{mark}{last}0")]
    AmbiguousMark { whole: String, mark: char, last: String },
    #[error("could be hours or minutes; write it as 1:30:00 or 1h30m")]
    AmbiguousTime,
    #[error("would be bytes; give it a unit, as in {0}Gi")]
    NoUnit(String),
    #[error("is not a number")]
    NotANumber,
    #[error("is not a whole number")]
    NotWhole,
    #[error("is not an amount such as 2, 500m or 16Gi")]
    NotAnAmount,
    #[error("is not a length of time such as 90, 1h30m or 1:30:00")]
    NotADuration,
    #[error("is not a date with the year first, such as 2030-01-31 08:00")]
    NotADate,
    #[error("is not a priority class{suggestion}")]
    NotAClass { suggestion: String },
    #[error("is not yes or no")]
    NotYesOrNo,
    #[error("is not a level of any Topology{suggestion}")]
    NotALevel { suggestion: String },
    #[error("could be any of {0}")]
    AmbiguousLevel(String),
    #[error("is negative")]
    Negative,
    #[error("is under a second; leave the cell empty for none")]
    TooShort,
    #[error("is too long")]
    TooLong,
}

#[derive(Clone, Copy)]
pub(super) struct Notation {
    pub(super) decimal_comma: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Moment {
    After(SignedDuration),
    At(Timestamp),
}

pub(super) fn yes_or_no(text: &str) -> Result<bool, CellError> {
    match text.to_lowercase().as_str() {
        "yes" | "y" | "true" | "1" | "x" => Ok(true),
        "no" | "n" | "false" | "0" => Ok(false),
        _ => Err(CellError::NotYesOrNo),
    }
}

impl Notation {
    /// The digits with a point as the decimal mark, and no other.
    fn plain(self, text: &str) -> Result<String, CellError> {
        let digits = text.replace(|c: char| c.is_whitespace() || matches!(c, '\'' | '’'), "").replace('−', "-");
        let Some((whole, last)) = digits.rsplit_once([',', '.']) else { return Ok(digits) };
        let mark = if digits[whole.len()..].starts_with(',') { ',' } else { '.' };
        let groups: Vec<_> = whole.trim_start_matches(['-', '+']).split([',', '.']).collect();
        let is_grouped = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
        let may_group = is_grouped && last.len() == 3 && !groups[0].starts_with('0');
        let bare = whole.replace([',', '.'], "");
        match (groups.len(), whole.contains(mark)) {
            (1, _) if may_group && (mark == ',') != self.decimal_comma => {
                Err(CellError::AmbiguousMark { whole: bare, mark, last: last.to_owned() })
            }
            (1, _) => Ok(format!("{whole}.{last}")),
            (_, true) if may_group => Ok(bare + last),
            (_, false) if is_grouped => Ok(format!("{bare}.{last}")),
            _ => Err(CellError::NotANumber),
        }
    }

    fn number(self, text: &str) -> Result<f64, CellError> {
        self.plain(text)?.parse().ok().filter(|number: &f64| number.is_finite()).ok_or(CellError::NotANumber)
    }

    /// A spreadsheet may give it decimals that are zeros.
    pub(super) fn whole(self, text: &str) -> Result<i32, CellError> {
        self.number(text)?.to_string().parse().map_err(|_| CellError::NotWhole)
    }

    pub(super) fn quantity(self, resource: &str, text: &str) -> Result<Quantity, CellError> {
        let (digits, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let unit = unit.to_lowercase();
        let unit = match (is_bytes(resource), unit.trim_end_matches('b')) {
            (false, _) => unit.clone(),
            (true, "k") => "k".to_owned(),
            (true, unit) => unit.to_uppercase().replace('I', "i"),
        };
        let quantity: Quantity =
            format!("{}{unit}", self.plain(digits)?).parse().map_err(|_| CellError::NotAnAmount)?;
        match quantity.to_f64() {
            amount if amount < 0.0 || digits.is_empty() => Err(CellError::NotAnAmount),
            amount if is_bytes(resource) && unit.is_empty() && amount > 0.0 && amount < 1e6 => {
                Err(CellError::NoUnit(text.to_owned()))
            }
            _ => Ok(quantity),
        }
    }

    /// Seconds, or `1h30m`, or `1:30:00`, which may follow days as in `2-01:30:00`.
    pub(super) fn duration(self, text: &str) -> Result<SignedDuration, CellError> {
        let (mut rest, mut parts) = (text.trim(), Vec::new());
        match text.split(':').collect::<Vec<_>>()[..] {
            [_, _] => return Err(CellError::AmbiguousTime),
            [hours, minutes, seconds] => {
                let (days, hours) = hours.split_once('-').unwrap_or(("0", hours));
                parts = vec![(days, 86_400.0), (hours, 3600.0), (minutes, 60.0), (seconds, 1.0)];
            }
            _ if self.number(text).is_ok() || !text.contains(char::is_alphabetic) => parts.push((text, 1.0)),
            _ => {
                while !rest.is_empty() {
                    let (digits, tail) = rest.split_at(rest.find(char::is_alphabetic).ok_or(CellError::NotADuration)?);
                    let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
                    let unit = match unit.to_lowercase().as_str() {
                        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
                        "d" | "day" | "days" => 86_400.0,
                        _ => return Err(CellError::NotADuration),
                    };
                    parts.push((digits, unit));
                    rest = tail;
                }
            }
        }
        let mut seconds = 0.0;
        for (digits, unit) in parts {
            let number = self.number(digits).map_err(|error| match error {
                CellError::NotANumber => CellError::NotADuration,
                other => other,
            })?;
            seconds += Some(number * unit).filter(|part| *part >= 0.0).ok_or(CellError::Negative)?;
        }
        SignedDuration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= MOST_SECONDS).ok_or(CellError::TooLong)
    }

    /// In whole seconds. Nothing for the words that say that there is none.
    pub(super) fn run_time(self, text: &str) -> Result<Option<i32>, CellError> {
        if ["none", "unlimited", "infinite", "partition_limit"].contains(&text.to_lowercase().as_str()) {
            return Ok(None);
        }
        match self.duration(text)?.as_secs() {
            0 => Err(CellError::TooShort),
            seconds => seconds.try_into().map(Some).map_err(|_| CellError::TooLong),
        }
    }

    /// Spreadsheets count days from 1900. As seconds, these would all lie in the same few minutes, 11 to 16 hours in.
    pub(super) fn may_be_serial_dates<'a>(self, cells: impl Iterator<Item = &'a str>) -> bool {
        let day = |cell| self.number(cell).ok().filter(|day| (40_000.0..60_000.0).contains(day));
        let Some(mut days) = cells.map(day).collect::<Option<Vec<_>>>() else { return false };
        days.sort_by(f64::total_cmp);
        matches!(days[..], [first, .., last] if first < last && last - first < 1000.0)
    }

    /// A time after the start, or a date and time, in UTC unless it says otherwise.
    pub(super) fn moment(self, text: &str) -> Result<Moment, CellError> {
        let dates = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y"];
        let formats = dates.iter().flat_map(|date| [" %H:%M:%S", " %H:%M", ""].map(|time| format!("{date}{time}")));
        let civil = || {
            text.parse::<DateTime>()
                .ok()
                .or_else(|| formats.into_iter().find_map(|it| DateTime::strptime(it, text).ok()))
        };
        let is_date =
            text.matches(['-', '/']).count() >= 2 || (text.matches('.').count() >= 2 && self.number(text).is_err());
        if !is_date {
            let unix = text
                .parse()
                .ok()
                .filter(|seconds| *seconds > 1_000_000_000)
                .and_then(|it| Timestamp::from_second(it).ok());
            return unix.map_or_else(|| self.duration(text).map(Moment::After), |time| Ok(Moment::At(time)));
        }
        // A year of two digits would be read as one in antiquity.
        let time =
            text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(civil().filter(|it| it.year() > 1900)?).ok());
        time.map(Moment::At).ok_or(CellError::NotADate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINT: Notation = Notation { decimal_comma: false };
    const COMMA: Notation = Notation { decimal_comma: true };

    #[test]
    fn amounts_read_as_they_were_meant_or_not_at_all() {
        let cases = [
            (POINT, "cpu", "1.250", Ok("1250m")),
            (COMMA, "cpu", "1,250", Ok("1250m")),
            (POINT, "cpu", "0,5", Ok("500m")),
            (POINT, "cpu", "500M", Ok("500m")),
            (COMMA, "cpu", "1.234,5", Ok("1234500m")),
            (POINT, "memory", "1,000,000", Ok("1M")),
            (COMMA, "memory", "1,5 GiB", Ok("1536Mi")),
            (POINT, "memory", "16gb", Ok("16G")),
            (POINT, "cpu", "1,250", Err("could be 1250 or 1.250")),
            (COMMA, "cpu", "1.250", Err("could be 1250 or 1.250")),
            (POINT, "memory", "16", Err("would be bytes")),
            (POINT, "cpu", "-1", Err("is not an amount")),
            (POINT, "cpu", "many", Err("is not an amount")),
        ];
        for (notation, resource, text, want) in cases {
            match (notation.quantity(resource, text), want) {
                (Err(got), Err(want)) => assert!(got.to_string().starts_with(want), "{text}: {got}"),
                (got, want) => assert_eq!(got.ok(), want.ok().map(|want| want.parse().unwrap()), "{text}"),
            }
        }
    }

    #[test]
    fn times_read_as_they_were_meant_or_not_at_all() {
        let after = Some(Moment::After(SignedDuration::from_mins(90)));
        for text in ["5400", "5 400,0", "1h30m", "1H 30M", "1,5 hours", "1:30:00", "0-01:30:00"] {
            assert_eq!(COMMA.moment(text).ok(), after, "{text}");
        }
        let at = Some(Moment::At("2030-01-31T08:00:00Z".parse().unwrap()));
        for text in
            ["2030-01-31 08:00", "2030-01-31T09:00:00+01:00", "31.01.2030 8:00", "2030/01/31 08:00:00", "1896076800"]
        {
            assert_eq!(COMMA.moment(text).ok(), at, "{text}");
        }
        for text in ["1:30", "5.400", "01/02/2030 08:00", "31.01.30 08:00", "-5m", "soon", "1h30", "1e30"] {
            assert_eq!(COMMA.moment(text).ok(), None, "{text}");
        }
    }
}
