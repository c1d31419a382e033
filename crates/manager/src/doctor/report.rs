//! What the checks found, for people and for scripts.

use std::fmt::{self, Display};

use serde::Serialize;

use super::error::Read;

/// More would bury the next finding. The JSON has them all.
const OBJECTS_SHOWN: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    format_version: u32,
    checks: Vec<Check>,
}

#[derive(Serialize)]
pub(super) struct Check {
    name: &'static str,
    /// The worst of its findings.
    result: Severity,
    /// What is so if there is no finding.
    #[serde(skip)]
    all_clear: String,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    severity: Severity,
    problem: String,
    objects: Vec<String>,
    remedy: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Ok,
    Warn,
    Fail,
}

impl Report {
    pub(super) fn of(checks: Vec<Check>) -> Self {
        Self { format_version: 1, checks }
    }

    pub fn total(&self) -> usize {
        self.checks.len()
    }

    pub fn failed(&self) -> usize {
        self.checks.iter().filter(|check| check.result == Severity::Fail).count()
    }
}

impl Check {
    pub(super) fn new(name: &'static str, all_clear: impl Into<String>) -> Self {
        Self { name, result: Severity::Ok, all_clear: all_clear.into(), findings: Vec::new() }
    }

    pub(super) fn fail(&mut self, problem: impl Display, remedy: impl Display, object: impl Display) {
        self.note(Severity::Fail, problem.to_string(), remedy.to_string(), object.to_string());
    }

    pub(super) fn warn(&mut self, problem: impl Display, remedy: impl Display, object: impl Display) {
        self.note(Severity::Warn, problem.to_string(), remedy.to_string(), object.to_string());
    }

    /// What was read. A check that could not look does not pass.
    pub(super) fn read<'a, T>(&mut self, read: &'a Read<T>) -> &'a [T] {
        let remedy = "Run this as a cluster administrator";
        read.as_deref()
            .inspect_err(|cause| self.fail("Not everything could be read", remedy, cause))
            .unwrap_or_default()
    }

    /// Objects that share a problem share a finding.
    fn note(&mut self, severity: Severity, problem: String, remedy: String, object: String) {
        self.result = self.result.max(severity);
        match self.findings.iter_mut().find(|known| known.problem == problem && known.remedy == remedy) {
            Some(known) if known.objects.last() == Some(&object) => {}
            Some(known) => known.objects.push(object),
            None => self.findings.push(Finding { severity, problem, objects: vec![object], remedy }),
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, all_clear, findings, .. } in &self.checks {
            if findings.is_empty() {
                writeln!(f, "ok    {name:<11} {all_clear}")?;
            }
            for Finding { severity, problem, objects, remedy } in findings {
                writeln!(f, "{}  {name:<11} {problem}:", if *severity == Severity::Fail { "FAIL" } else { "warn" })?;
                let more =
                    (objects.len() > OBJECTS_SHOWN).then(|| format!("and {} more", objects.len() - OBJECTS_SHOWN));
                objects
                    .iter()
                    .take(OBJECTS_SHOWN)
                    .chain(&more)
                    .try_for_each(|object| writeln!(f, "{:20}{object}", ""))?;
                writeln!(f, "{:18}{remedy}", "")?;
            }
        }
        Ok(())
    }
}
