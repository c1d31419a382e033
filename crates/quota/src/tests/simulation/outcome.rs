#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Violation(String);

pub(super) type Outcome = Result<(), Violation>;

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Violation(otherwise())) }
}
