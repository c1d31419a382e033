//! Which part of a long list is shown.

use std::ops::Range;

use serde::Serialize;
use serde_json::{Value, json};

/// The most rows in one answer, so that the browser's work does not grow with the cluster.
pub(crate) const PAGE: usize = 50;

pub(crate) fn page<T: Serialize>(all: &[T], from: Option<usize>, size: usize) -> Value {
    let shown = bounds(all.len(), from.unwrap_or(0), size);
    json!({"total": all.len(), "from": shown.start, "size": size, "rows": all[shown]})
}

/// A start beyond the end gives the last page, since a list can shrink while it is read.
pub(crate) fn bounds(total: usize, from: usize, size: usize) -> Range<usize> {
    let from = from.min(total.saturating_sub(1) / size * size);
    from..total.min(from + size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_stays_within_its_list() {
        let cases = [(0, 0, 0..0), (0, 50, 0..0), (120, 50, 50..100), (100, 100, 50..100), (120, usize::MAX, 100..120)];
        for (total, from, want) in cases {
            assert_eq!(bounds(total, from, 50), want, "{from} of {total}");
        }
    }
}
