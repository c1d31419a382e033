use jiff::Timestamp;

/// Of one listing. A task can fill a folder without end.
pub(crate) const MAX_LISTED: usize = 1_000_000;

/// A blob somewhere below a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// From that folder on.
    pub name: String,
    pub size: u64,
    pub modified: Timestamp,
}
