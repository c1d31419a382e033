//! `berth why`, for a job that no longer exists.

use berth_api::usage::Entry;
use berth_overview::gone::{Gone, gone};
use berth_reader::{ReadError, Reader, Scope};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    output::Format,
    target::{NotFound, is_named},
    terminal::{BOLD, PLAIN, Text},
};

#[derive(Serialize)]
struct Answer {
    state: &'static str,
    #[serde(flatten)]
    gone: Gone,
}

/// Whether the error says that the job, or its namespace, does not exist.
pub(crate) fn may_explain(error: &anyhow::Error) -> bool {
    error.is::<NotFound>() || matches!(error.downcast_ref(), Some(ReadError::NoNamespace { .. }))
}

/// Says what became of it, and returns whether the records knew. Those that cannot be read know nothing.
pub(crate) async fn tell(reader: &Reader, scope: &Scope, target: &[String], format: Format) -> anyhow::Result<bool> {
    let target = target.join("/");
    let (kind, name) = target.split_once('/').map_or((None, &*target), |(kind, name)| (Some(kind), name));
    let is = |its_kind: &str, its_name: &str| its_name == name && kind.is_none_or(|kind| is_named(its_kind, kind));
    let is_wanted = |entry: &&Entry| is(&entry.kind, &entry.name) || is("Workload", &entry.workload);
    let (namespace, mut entries) = (Some(scope.namespace.as_str()).filter(|_| !scope.all_namespaces), Vec::new());
    let read = reader.usage(namespace, |records| entries.extend(records.entries.iter().filter(is_wanted).cloned()));
    let Some(gone) = read.await.ok().and_then(|_| gone(entries, Timestamp::now())) else { return Ok(false) };

    let answer = Answer { state: "Gone", gone };
    format.print(&answer, |page| {
        let Gone { row, reason, details } = &answer.gone;
        page.line(Text::styled(BOLD, &row.name).then(PLAIN, " is gone."));
        page.gap();
        for line in std::iter::once(reason).chain(details) {
            page.line(format!("{}.", line.trim_end_matches('.')));
        }
    })?;
    Ok(true)
}
