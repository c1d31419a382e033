//! Times and durations as people type them.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil, tz::Offset};
use serde_json::Value as Json;

use crate::proto::{LiteralType, SimpleType, literal_type::Type};

/// Such as `90s`, `1d12h`, `2 weeks` or `P1D`. A day has 24 hours, and months and years have no one length.
pub fn duration(text: &str) -> Option<SignedDuration> {
    let with_days = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    text.parse().ok().or_else(with_days)
}

/// A date is its midnight, and a time with no offset is in UTC.
pub(crate) fn instant(text: &str) -> Option<Timestamp> {
    // The parser of civil times would pass over the name of a zone.
    let civil = || text.parse::<civil::DateTime>().ok().filter(|_| !text.contains('['));
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(civil()?).ok())
}

/// `now` or `today`, perhaps with a duration added or taken away, as `pyflyte run` takes them.
fn relative(text: &str, now: Timestamp) -> Option<Timestamp> {
    let (word, rest) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let period = match word.trim().to_lowercase().as_str() {
        "now" => 1,
        "today" => 24 * 3600,
        _ => return None,
    };
    let start = Timestamp::from_second(now.as_second() - now.as_second().rem_euclid(period)).ok()?;
    match rest.split_at_checked(1) {
        None => Some(start),
        Some(("+", length)) => start.checked_add(duration(length.trim())?).ok(),
        Some((_, length)) => start.checked_sub(duration(length.trim())?).ok(),
    }
}

/// Replaces `now` and its like wherever the type wants a time, so that the value means the same whenever it is read.
pub fn fix_relative_times(json: &mut Json, r#type: &LiteralType, now: Timestamp) {
    let takes = |simple| r#type.variants().iter().any(|variant| variant.simple() == Some(simple));
    if let Json::String(text) = json {
        if let Some(time) = relative(text, now).filter(|_| takes(SimpleType::Datetime) && !takes(SimpleType::String)) {
            *text = time.to_string();
        }
        return;
    }
    for variant in r#type.variants() {
        match (&variant.r#type, &mut *json) {
            (Some(Type::CollectionType(item)), Json::Array(items)) => {
                items.iter_mut().for_each(|json| fix_relative_times(json, item, now));
            }
            (Some(Type::MapValueType(item)), Json::Object(entries)) => {
                entries.values_mut().for_each(|json| fix_relative_times(json, item, now));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn durations_may_have_days_and_weeks() {
        let hours = [("1d", 24), ("P1D", 24), ("1d12h", 36), ("2 days", 48), ("P1W", 168), ("PT2H", 2), ("-1d", -24)];
        for (text, want) in hours {
            assert_eq!(duration(text), Some(SignedDuration::from_hours(want)), "{text}");
        }
        for text in ["", "1", "P1M", "1 month", "1y", "soon"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }

    #[test]
    fn now_is_fixed_only_where_a_time_is_wanted() {
        let (time, text) = (json!({"simple": "DATETIME"}), json!({"simple": "STRING"}));
        let either = |other: &Json| json!({"unionType": {"variants": [time, other]}});
        let cases = [
            (json!("now"), time.clone(), json!("2026-01-31T12:30:45Z")),
            (json!("Today"), either(&json!({"simple": "NONE"})), json!("2026-01-31T00:00:00Z")),
            (json!("now - 1h"), time.clone(), json!("2026-01-31T11:30:45Z")),
            (
                json!({"k": ["today+P1D"]}),
                json!({"mapValueType": {"collectionType": time}}),
                json!({"k": ["2026-02-01T00:00:00Z"]}),
            ),
            (json!("now - soon"), time.clone(), json!("now - soon")),
            (json!("now"), text.clone(), json!("now")),
            (json!("now"), either(&text), json!("now")),
        ];
        for (mut given, r#type, want) in cases {
            fix_relative_times(
                &mut given,
                &serde_json::from_value(r#type).unwrap(),
                "2026-01-31T12:30:45.6Z".parse().unwrap(),
            );
            assert_eq!(given, want);
        }
    }
}
