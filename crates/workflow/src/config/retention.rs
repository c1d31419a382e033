use berth_api::{Findings, GoDuration};
use jiff::Timestamp;
use serde::Deserialize;

const DAY: i64 = 24 * 3600;

/// How long the store keeps each thing. 0 is for ever.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retention {
    history: GoDuration,
    data: GoDuration,
    cache: GoDuration,
    pub(crate) interval: GoDuration,
}

impl Default for Retention {
    fn default() -> Self {
        let [history, data, cache, interval] = [90 * DAY, 0, 0, DAY].map(GoDuration::from_secs);
        Self { history, data, cache, interval }
    }
}

/// What is older than these has expired. Nothing is older than [`Timestamp::MIN`].
#[derive(Clone, Copy)]
pub(crate) struct Cutoffs {
    pub(crate) history: Timestamp,
    pub(crate) data: Timestamp,
    pub(crate) cache: Timestamp,
}

impl Retention {
    pub(crate) fn is_off(&self) -> bool {
        [self.history, self.data, self.cache].iter().all(|age| age.0.is_zero())
    }

    pub(crate) fn cutoffs(&self, now: Timestamp) -> Cutoffs {
        let cutoff = |age: GoDuration| now.checked_sub(age.0).ok().filter(|_| !age.0.is_zero());
        let [history, data, cache] =
            [self.history, self.data, self.cache].map(|age| cutoff(age).unwrap_or(Timestamp::MIN));
        Cutoffs { history, data, cache }
    }

    pub(super) fn check(&self, field: &str, findings: &mut Findings) {
        if self.interval.0.is_zero() {
            findings.refuse(format_args!("{field}.interval"), "must be more than 0");
        }
        if self.data > self.history && !self.history.0.is_zero() {
            let reason = format!("must be at most history, {}, whose records say what data a run needs", self.history);
            findings.refuse(format_args!("{field}.data"), reason);
        }
    }
}
