/// Where a version of an object came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Listed,
    Changed,
    Deleted,
    Written,
}

impl Origin {
    /// Whether `version` replaces the `known` one. Moves on `position`, up to which the watch has told us everything.
    pub(super) fn supersedes(self, version: u64, known: u64, position: &mut u64) -> bool {
        if matches!(self, Self::Changed | Self::Deleted) {
            *position = version;
        }
        match self {
            // The watch may have reported the object's deletion since this write.
            Self::Written => version > known.max(*position),
            Self::Deleted => version >= known,
            Self::Listed | Self::Changed => version > known,
        }
    }
}
