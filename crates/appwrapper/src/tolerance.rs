//! One wrapper's timers and limits: its annotations over the configuration.

use berth_api::{DurationError, Finding, Findings, GoDuration, Meta, appwrapper::names::ANNOTATION_PREFIX};
use jiff::SignedDuration;

use crate::config::FaultTolerance;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tolerance {
    pub(crate) admission_grace: SignedDuration,
    pub(crate) warmup_grace: SignedDuration,
    pub(crate) failure_grace: SignedDuration,
    /// The failure grace, which a wrapper that uses more than its quota cannot lengthen.
    pub(crate) overrun_grace: SignedDuration,
    pub(crate) retry_pause: SignedDuration,
    pub(crate) retry_limit: i32,
    pub(crate) forceful_deletion_grace: SignedDuration,
    pub(crate) failure_hold: SignedDuration,
    pub(crate) success_ttl: SignedDuration,
    terminal_codes: Vec<i32>,
    retryable_codes: Vec<i32>,
}

/// Why an annotation does not take effect as it is written.
#[derive(Debug, thiserror::Error)]
enum AnnotationError {
    #[error("is not an annotation of AppWrappers, and has no effect")]
    Unknown,
    #[error("{0}, so the default applies")]
    Duration(DurationError),
    #[error("{0:?} is not a whole number, so the default applies")]
    Number(String),
    #[error("must be more than 0, so {0:#} applies")]
    NotPositive(SignedDuration),
    #[error("{0} is out of range, so {1:#} applies")]
    OutOfRange(String, SignedDuration),
    #[error("{0:?} are not exit codes, and are left out")]
    ExitCodes(Vec<String>),
}

impl Tolerance {
    /// Also returns a warning for each annotation that does not take effect as it is written.
    pub(crate) fn of(wrapper: &Meta, defaults: &FaultTolerance) -> (Self, Vec<Finding>) {
        let mut this = Self {
            admission_grace: defaults.admission_grace_period.0,
            warmup_grace: defaults.warmup_grace_period.0,
            failure_grace: defaults.failure_grace_period.0,
            overrun_grace: defaults.failure_grace_period.0,
            retry_pause: defaults.reset_pause.0,
            retry_limit: defaults.retry_limit.into(),
            forceful_deletion_grace: defaults.deletion_grace_period.0,
            failure_hold: SignedDuration::ZERO,
            success_ttl: defaults.success_ttl_ceiling.0,
            terminal_codes: Vec::new(),
            retryable_codes: Vec::new(),
        };
        let mut findings = Findings::default();
        for (key, text) in &wrapper.annotations {
            let Some(name) = key.strip_prefix(ANNOTATION_PREFIX) else { continue };
            if let Err(reason) = this.set(name, text.trim(), defaults.grace_period_ceiling.0) {
                findings.warn(format_args!("metadata.annotations[{key}]"), reason);
            }
        }
        this.overrun_grace = this.overrun_grace.min(this.failure_grace);
        (this, findings.warnings)
    }

    fn set(&mut self, name: &str, text: &str, ceiling: SignedDuration) -> Result<(), AnnotationError> {
        match name {
            "admissionGracePeriodDuration" => period(&mut self.admission_grace, text, ceiling),
            "warmupGracePeriodDuration" => period(&mut self.warmup_grace, text, ceiling),
            "failureGracePeriodDuration" => period(&mut self.failure_grace, text, ceiling),
            "retryPausePeriodDuration" => period(&mut self.retry_pause, text, ceiling),
            "forcefulDeletionGracePeriodDuration" => period(&mut self.forceful_deletion_grace, text, ceiling),
            "deletionOnFailureGracePeriodDuration" => period(&mut self.failure_hold, text, ceiling),
            "successTTLDuration" => {
                // Until now it has been the ceiling.
                let ceiling = self.success_ttl;
                if !duration(text)?.is_positive() {
                    return Err(AnnotationError::NotPositive(ceiling));
                }
                period(&mut self.success_ttl, text, ceiling)
            }
            "retryLimit" => {
                self.retry_limit = text.parse().map_err(|_| AnnotationError::Number(text.to_owned()))?;
                Ok(())
            }
            "terminalExitCodes" => codes(&mut self.terminal_codes, text),
            "retryableExitCodes" => codes(&mut self.retryable_codes, text),
            _ => Err(AnnotationError::Unknown),
        }
    }

    /// Whether a container that ended with this code would fail the same way again.
    pub(crate) fn is_terminal(&self, code: i32) -> bool {
        let is_retryable = self.retryable_codes.is_empty() || self.retryable_codes.contains(&code);
        code != 0 && (self.terminal_codes.contains(&code) || !is_retryable)
    }
}

fn duration(text: &str) -> Result<SignedDuration, AnnotationError> {
    let (sign, size) = text.strip_prefix('-').map_or((1, text), |size| (-1, size));
    GoDuration::parse(size).map(|size| size.0 * sign).map_err(AnnotationError::Duration)
}

fn period(setting: &mut SignedDuration, text: &str, ceiling: SignedDuration) -> Result<(), AnnotationError> {
    let length = duration(text)?;
    *setting = length.clamp(SignedDuration::ZERO, ceiling);
    if *setting == length { Ok(()) } else { Err(AnnotationError::OutOfRange(text.to_owned(), *setting)) }
}

fn codes(setting: &mut Vec<i32>, text: &str) -> Result<(), AnnotationError> {
    let items = || text.split(',').map(str::trim).filter(|item| !item.is_empty());
    *setting = items().filter_map(|item| item.parse().ok()).collect();
    let wrong: Vec<_> = items().filter(|item| item.parse::<i32>().is_err()).map(str::to_owned).collect();
    if wrong.is_empty() { Ok(()) } else { Err(AnnotationError::ExitCodes(wrong)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, text: &str) -> (Tolerance, bool) {
        let annotations = [(format!("{ANNOTATION_PREFIX}{name}"), text.to_owned())].into();
        let (tolerance, warnings) = Tolerance::of(&Meta { annotations, ..Meta::default() }, &FaultTolerance::default());
        (tolerance, !warnings.is_empty())
    }

    #[test]
    fn an_annotation_takes_effect_as_written_or_draws_a_warning() {
        let week = 168 * 3600;
        for (text, period, ttl) in [
            ("1h30m", (5400, false), (5400, false)),
            ("0", (0, false), (week, true)),
            ("-5s", (0, true), (week, true)),
            ("25h", (86_400, true), (90_000, false)),
            ("200h", (86_400, true), (week, true)),
            ("1d", (90, true), (week, true)),
        ] {
            let (tolerance, warned) = read("retryPausePeriodDuration", text);
            assert_eq!((tolerance.retry_pause.as_secs(), warned), period, "{text}");
            let (tolerance, warned) = read("successTTLDuration", text);
            assert_eq!((tolerance.success_ttl.as_secs(), warned), ttl, "{text}");
        }
        for (name, text, want) in
            [("retryLimit", "0", (0, false)), ("retryLimit", "x", (3, true)), ("retries", "0", (3, true))]
        {
            let (tolerance, warned) = read(name, text);
            assert_eq!((tolerance.retry_limit, warned), want, "{name} {text}");
        }
    }

    #[test]
    fn a_code_is_terminal_if_listed_so_or_left_out_of_the_retryable_ones() {
        for (name, text, want, warns) in [
            ("terminalExitCodes", "1, 2", [false, true, true, false], false),
            ("terminalExitCodes", "0,two,3", [false, false, false, true], true),
            ("retryableExitCodes", "2", [false, true, false, true], false),
            ("retryableExitCodes", "", [false; 4], false),
        ] {
            let (tolerance, warned) = read(name, text);
            assert_eq!(([0, 1, 2, 3].map(|code| tolerance.is_terminal(code)), warned), (want, warns), "{name} {text}");
        }
    }
}
