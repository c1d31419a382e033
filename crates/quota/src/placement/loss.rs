//! What evicting some Workloads costs.

use std::cmp::Reverse;

/// The fields are compared in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Loss {
    /// The highest among them. Any number of a lower rank are cheaper than one of a higher.
    pub(crate) rank: i64,
    /// These two add up.
    pub(crate) size: i64,
    pub(crate) count: i64,
    /// The earliest second at which one of them started.
    pub(crate) started: Reverse<i64>,
}

impl Loss {
    pub(crate) const NONE: Self = Self { rank: i64::MIN, size: 0, count: 0, started: Reverse(i64::MAX) };

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            rank: self.rank.max(other.rank),
            size: self.size.saturating_add(other.size),
            count: self.count.saturating_add(other.count),
            started: self.started.max(other.started),
        }
    }

    /// In thousandths, for each of so many places.
    pub(super) fn per(self, places: i64) -> Self {
        let each = |amount: i64| amount.saturating_mul(1000) / places.max(1);
        Self { size: each(self.size), count: each(self.count), ..self }
    }
}
