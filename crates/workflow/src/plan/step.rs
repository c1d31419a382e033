//! What advancing a node comes to.

use std::fmt::Display;

use berth_flyte::{binding::BindingError, status::Failure};

pub(super) const MALFORMED: &str = "BadSpecification";

/// How far a node is. A graph is as far as the greatest of its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Ended,
    /// For quota or for a slot, which counts against no deadline.
    Waiting,
    Unknown,
    Running,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Stop {
    /// A lookup has been noted, or the round is full.
    NeedsData,
    Retry(Failure),
    Fail(Failure),
}

pub(super) type Advance = Result<Progress, Stop>;

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

impl From<BindingError> for Stop {
    fn from(cause: BindingError) -> Self {
        Self::unresolved(cause)
    }
}

impl Stop {
    /// A failure that is the user's, and that no retry would fix.
    pub(super) fn user(code: &str, message: impl Display) -> Self {
        Self::Fail(Failure::user(code, message))
    }

    pub(super) fn system(code: &str, message: impl Display) -> Self {
        Self::Fail(Failure::system(code, message))
    }

    pub(super) fn unresolved(cause: impl Display) -> Self {
        Self::system("BindingResolutionFailure", cause)
    }
}

/// An entry that is damaged, or that a tenant has replaced with a link, is as good as none.
pub(super) fn or_miss<T>(found: Result<Option<T>, Stop>) -> Result<Option<T>, Stop> {
    found.or_else(|stop| if stop == Stop::NeedsData { Err(stop) } else { Ok(None) })
}
