//! The manager's forecast: when work is expected to start and end, and what that rests on.

use berth_api::{
    forecast::{Basis, ComingEviction, Estimate, Unknown},
    kueue::Workload,
};
use jiff::Timestamp;

use crate::{
    finding::Finding,
    model::Model,
    views::{Expectation, State},
    words::{moment, some_of, span},
    work::Work,
};

impl<'a> Model<'a> {
    /// For work of several Workloads: the start of the one that it is described by, and the end of the last.
    pub(crate) fn expectation(&self, work: &Work<'a>, described_by: Option<&Workload>) -> Expectation {
        let Some((workload, estimate)) = described_by.and_then(|it| Some((it, self.snapshot.estimate(it)?))) else {
            return Expectation::default();
        };
        let needed = work.unfinished().filter(|it| it.opportunist_of().is_none());
        let ends: Option<Vec<_>> = needed.map(|it| self.snapshot.estimate(it)?.expected_end).collect();
        // A workflow's later tasks have no Workloads yet.
        let end = ends.filter(|_| work.kind != "FlyteWorkflow").and_then(|ends| ends.into_iter().max());
        let waits = !workload.holds_quota();
        Expectation {
            expected_start: estimate.expected_start.filter(|_| waits).map(to_second),
            expected_end: end.map(to_second),
            basis: estimate.basis.iter().copied().collect(),
            no_estimate: estimate.unknown.filter(|_| waits),
        }
    }

    pub(crate) fn estimate_details(&self, workload: &Workload, finding: &Finding) -> Option<String> {
        let is_in_line = !workload.holds_quota() && matches!(finding.state, State::Waiting | State::Running);
        let Some(estimate) = self.snapshot.estimate(workload) else {
            return match self.snapshot.forecast.as_ref().filter(|_| is_in_line && workload.spec.active)? {
                Ok(_) => Some("It has no expected start yet, since it is not in the manager's last forecast".into()),
                Err(why) => Some(format!("There is no forecast: {why}")),
            };
        };
        if let Some(ComingEviction { reservation, at }) = &estimate.eviction
            && workload.is_admitted()
            && workload.eviction().is_none()
        {
            let when = self.when(*at);
            return Some(format!("Reservation {reservation} needs its nodes, and evicts it {when}, if it still runs"));
        }
        if workload.holds_quota() {
            let end = estimate.expected_end.filter(|_| workload.eviction().is_none())?;
            return Some(format!("It is expected to end {}{}", self.when(end), own_basis(estimate)));
        }
        Some(match (estimate.expected_start, estimate.unknown) {
            (Some(start), _) => format!("It is expected to start {}{}", self.when(start), basis_of_start(estimate)),
            (None, Some(Unknown::NoRunTimes)) => {
                "It has no expected start, since work that it waits for has no limit, and has no known run time or has outrun it".into()
            }
            (None, Some(Unknown::OutOfTime)) => {
                "It has no expected start, since it lies further ahead than the forecast could look".into()
            }
            (None, Some(Unknown::Blocked)) if is_in_line => {
                "It has no expected start, since what holds it back does not end with time".into()
            }
            _ => return None,
        })
    }

    fn when(&self, time: Timestamp) -> String {
        match time.as_second() - self.now.as_second() {
            ..=0 => "at any moment".to_owned(),
            left => format!("at {}, in {}", moment(time), span(left)),
        }
    }
}

fn to_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn basis_of_start(estimate: &Estimate) -> String {
    let words = estimate.basis.iter().map(|basis| match basis {
        Basis::Limits => "the limits of other work".to_owned(),
        Basis::StatedRunTimes => "the run times that other work states".to_owned(),
        Basis::History => "how long similar jobs have run".to_owned(),
    });
    if estimate.basis.is_empty() { String::new() } else { format!(", going by {}", some_of(words)) }
}

fn own_basis(estimate: &Estimate) -> &'static str {
    estimate.basis.first().map_or("", |basis| match basis {
        Basis::Limits => ", going by its limit",
        Basis::StatedRunTimes => ", going by the run time that it states",
        Basis::History => ", going by how long similar jobs have run",
    })
}
