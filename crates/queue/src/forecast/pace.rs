//! How often forecasts are made, and how long a question waits for the next.

use std::time::Duration;

use tokio::time::Instant;

/// Forecasts take one part in this many of the time.
const SHARE: u32 = 25;
/// The most rest that is saved up, so that a few cheap forecasts can follow each other at once.
const SAVED_REST: Duration = Duration::from_secs(5);
/// A forecast is reused for this long, unless the next comes quickly.
const RECENT: Duration = Duration::from_secs(60);
/// The API server waits 10 seconds for a webhook.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(7);

/// When the next forecast may begin, after one that could begin at `allowed`, began at `began` and took `cost`.
pub(super) fn next_allowed(allowed: Instant, began: Instant, cost: Duration) -> Instant {
    allowed.max(began.checked_sub(SAVED_REST).unwrap_or(began)) + cost * SHARE
}

/// How long a question waits for a new forecast, when the last has this age and may lack some of its Workloads.
pub(super) fn patience(age: Duration, has_all: bool) -> Duration {
    match (age < RECENT, has_all) {
        (true, true) => Duration::from_millis(400),
        (true, false) => Duration::from_secs(2),
        (false, _) => LONGEST_WAIT,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forecasts_that_are_asked_for_without_pause_take_under_a_twentieth_of_the_time() {
        for cost in [1, 40, 1000, 4000].map(Duration::from_millis) {
            let start = Instant::now() + Duration::from_secs(3600);
            let (mut now, mut allowed, mut busy) = (start, Instant::now(), Duration::ZERO);
            while now - start < Duration::from_secs(600) {
                allowed = next_allowed(allowed, now, cost);
                (now, busy) = (allowed.max(now + cost), busy + cost);
            }
            assert!(busy * 20 < now - start && busy * 30 > now - start, "{cost:?}: {busy:?} of {:?}", now - start);
        }
    }

    #[test]
    fn after_a_rest_a_cheap_forecast_can_follow_at_once() {
        let (long_ago, now) = (Instant::now(), Instant::now() + Duration::from_secs(60));
        assert!(next_allowed(long_ago, now, Duration::from_millis(50)) < now);
        assert_eq!(next_allowed(long_ago, now, Duration::from_secs(1)), now + Duration::from_secs(20));
    }
}
