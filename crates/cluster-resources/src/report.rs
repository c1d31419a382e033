//! What one sync of one target did.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Created,
    Updated,
    Orphaned,
    Pruned,
}

impl Action {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Orphaned => "orphaned",
            Self::Pruned => "pruned",
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) action: Action,
    /// Its kind and key.
    pub(crate) object: String,
    /// Only in a dry run.
    pub(crate) diff: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub(crate) cluster: String,
    pub(crate) is_dry_run: bool,
    pub(crate) entries: Vec<Entry>,
    pub(crate) already_there: usize,
    pub(crate) errors: Vec<String>,
    /// Why orphans were not looked for.
    pub(crate) prune_blocker: Option<&'static str>,
    /// Whether a request failed, so that the same sync may soon do better.
    pub(crate) is_worth_retrying: bool,
}

impl Report {
    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(crate) fn count(&self, action: Action) -> usize {
        self.entries.iter().filter(|entry| entry.action == action).count()
    }

    pub(crate) fn summary(&self) -> String {
        let [created, updated, orphaned, pruned] =
            [Action::Created, Action::Updated, Action::Orphaned, Action::Pruned].map(|action| self.count(action));
        let (there, errored) = (self.already_there, self.errors.len());
        format!(
            "{created} created, {updated} updated, {there} already there, {errored} errored, {orphaned} orphaned, {pruned} pruned"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { action, object, diff } in &self.entries {
            writeln!(f, "{} {object}", action.as_str())?;
            diff.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        self.errors.iter().try_for_each(|error| writeln!(f, "error: {error}"))?;
        if let Some(reason) = self.prune_blocker {
            writeln!(f, "nothing counts as orphaned, since {reason}")?;
        }
        writeln!(f, "{}{}: {}", self.cluster, if self.is_dry_run { " (dry run)" } else { "" }, self.summary())
    }
}
