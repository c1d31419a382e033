#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Violation(String);

pub(super) type Outcome = Result<(), Violation>;

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Violation(otherwise())) }
}

pub(super) fn seeds(default: u64) -> std::ops::Range<u64> {
    let seeds = std::env::var("BERTH_SEEDS").unwrap_or(format!("0..{default}"));
    let (first, end) = seeds.split_once("..").expect("BERTH_SEEDS is written A..B");
    first.parse().unwrap()..end.parse().unwrap()
}
