//! The `Retry-After` header, by which a server asks to be left alone for a while.

use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;

/// One wrong header must not stop the calls for good.
const LONGEST: Duration = Duration::from_secs(15 * 60);

/// Until when one server wants no requests.
#[derive(Debug, Default)]
pub struct RetryAfter(Mutex<Option<Instant>>);

impl RetryAfter {
    pub fn observe(&self, status: StatusCode, headers: &HeaderMap) {
        if let Some(delay) = delay(status, headers, Timestamp::now()) {
            let mut until = self.0.lock();
            *until = until.max(Some(Instant::now() + delay));
        }
    }

    pub fn remaining(&self) -> Duration {
        self.0.lock().map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }
}

fn delay(status: StatusCode, headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    if !status.is_client_error() && !status.is_server_error() {
        return None;
    }
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(now).try_into().ok()?,
    };
    Some(delay.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_holds_seconds_or_a_date() {
        let cases = [
            (503, "7", Some(7)),
            (429, "Thu, 01 Jan 1970 00:01:00 GMT", Some(50)),
            (429, "Thu, 01 Jan 1970 00:00:01 GMT", None),
            (503, "18446744073709551615", Some(900)),
            (503, "soon", None),
            (200, "7", None),
        ];
        for (status, text, want) in cases {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            let got = delay(status.try_into().unwrap(), &headers, Timestamp::from_second(10).unwrap());
            assert_eq!(got, want.map(Duration::from_secs), "{status} {text}");
        }
    }
}
