//! How long to wait before trying again.

use std::time::Duration;

use tokio::time::Instant;

/// A delay that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub base: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The wait after the given number of failures in a row, counting from 1.
    pub fn delay(&self, failures: u32) -> Duration {
        self.base.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.max)
    }

    /// Up to a quarter less, so that those who failed together do not come back together.
    pub(crate) fn jittered(&self, failures: u32) -> Duration {
        self.delay(failures).mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

/// Lets `burst` through at once, and then `per_second`.
#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    interval: Duration,
    burst: u32,
    /// When the bucket will be full again.
    full_at: Option<Instant>,
}

impl TokenBucket {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second.max(1), burst: burst.max(1), full_at: None }
    }

    pub(crate) fn refilled(self) -> Self {
        Self { full_at: None, ..self }
    }

    /// Takes a token, and returns how long to wait before using it.
    pub(crate) fn take(&mut self, now: Instant) -> Duration {
        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + self.interval;
        self.full_at = Some(full_at);
        (full_at - now).saturating_sub(self.interval * self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap() {
        let backoff = Backoff { base: Duration::from_secs(1), max: Duration::from_secs(60) };
        assert_eq!([1, 2, 3, 7, u32::MAX].map(|failures| backoff.delay(failures).as_secs()), [1, 2, 4, 60, 60]);
    }

    #[test]
    fn a_bucket_passes_a_burst_then_paces_and_refills() {
        let (mut bucket, start) = (TokenBucket::new(10, 2), Instant::now());
        let waits = [0, 0, 0, 0, 5000, 5000, 5000].map(|ms| bucket.take(start + Duration::from_millis(ms)).as_millis());
        assert_eq!(waits, [0, 0, 100, 200, 0, 0, 100]);
    }
}
