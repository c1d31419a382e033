//! What is written to a page. Each change is to one page, and making it twice does no harm.

use std::{collections::HashSet, sync::Arc};

use berth_api::usage::{Entry, Page, RecordSpec, Records, Total, start_of_day};

use crate::config::Cutoffs;

/// A page with this many ended entries and totals is full. One write adds at most as many again.
pub(crate) const PAGE_SIZE: usize = 1000;

/// Adds entries, or replaces those of the same Workloads.
pub(crate) fn add(page: &mut Page, entries: &[Arc<Entry>]) {
    let (all, replaced): (_, HashSet<_>) = (&mut page.records.entries, entries.iter().map(|it| &it.uid).collect());
    all.retain(|entry| !replaced.contains(&entry.uid));
    all.extend(entries.iter().map(|entry| Entry::clone(entry)));
    // In this order like entries stand together, and compress better.
    all.sort_unstable_by(|a, b| (&a.name, &a.uid).cmp(&(&b.name, &b.uid)));
    let ended = page.records.entries.iter().filter(|entry| entry.ended.is_some()).count();
    page.is_full = ended + page.records.totals.len() >= PAGE_SIZE;
}

/// The start of the page after a full one. Takes out of `entries` those that ended on the full one, as they have if
/// the answer to its last write was lost.
pub(crate) fn next(full: Page, entries: &mut Vec<Arc<Entry>>) -> Page {
    let (ended, unended): (Vec<_>, _) = full.records.entries.into_iter().partition(|entry| entry.ended.is_some());
    let ended: HashSet<_> = ended.into_iter().map(|entry| entry.uid).collect();
    entries.retain(|entry| !ended.contains(&entry.uid));
    let records = Records { entries: unended, totals: Vec::new(), ..full.records };
    Page { number: full.number + 1, is_full: false, records, ..full }
}

/// Leaves out what is of an earlier namespace of the same name, which may have been another tenant's.
pub(crate) fn drop_before(page: &mut Page, created: i64) {
    let (Records { entries, totals, .. }, first_day) = (&mut page.records, start_of_day(created));
    let had_predecessor = entries.iter().any(|it| it.created < created) || totals.iter().any(|it| it.day < first_day);
    entries.retain(|entry| entry.created >= created);
    totals.retain(|total| total.day >= created || !had_predecessor);
}

pub(crate) fn has_expired_parts(spec: &RecordSpec, cutoffs: Cutoffs) -> bool {
    spec.oldest_entry.is_some_and(|ended| ended < cutoffs.entries)
        || spec.oldest_total.is_some_and(|day| day < cutoffs.totals)
}

/// Turns old entries into totals, and drops old totals.
pub(crate) fn expire(page: &mut Page, cutoffs: Cutoffs, is_last: bool) {
    let Records { entries, totals, summed_until } = &mut page.records;
    entries.retain(|entry| is_last || entry.ended.is_some());
    let old = entries.extract_if(.., |entry| entry.ended.is_some_and(|ended| ended < cutoffs.entries));
    totals.extend(old.flat_map(|entry| entry.totals(&(0..i64::MAX), 0)));
    totals.retain(|total| total.day >= cutoffs.totals);
    *totals = Total::merged(std::mem::take(totals));
    *summed_until = cutoffs.entries.max(*summed_until);
}
