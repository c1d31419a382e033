//! The headline figures as bars: a small panel for each, since they share no unit.

use std::fmt::Write;

use super::report::{Record, real, rounded};

/// A scenario, one of its figures, and a title. Less is better in all of them.
const PANELS: [(&str, &str, &str); 8] = [
    ("drain", "time (s)", "Admitting 2,000 Workloads (s)"),
    ("drain", "manager CPU (s)", "CPU for that (s)"),
    ("drain", "peak memory (MiB)", "Peak memory for that (MiB)"),
    ("idle", "idle memory (MiB)", "Idle memory (MiB)"),
    ("latency", "latency, p50 (ms)", "Starting one Job, median (ms)"),
    ("mixed", "time (s)", "3,000 mixed Workloads (s)"),
    ("workflows", "peak memory (MiB)", "Peak memory for 500 workflows (MiB)"),
    ("slow-chain", "pod's end to next pod, p50 (ms)", "Between two tasks of a workflow, median (ms)"),
];
const WIDTH: usize = 400;
const HEIGHT: usize = 84;
const LONGEST_BAR: f64 = 220.0;

/// Berth beside the best of its peers, for each figure that has one.
pub(super) fn draw(record: &Record) -> String {
    let pairs = PANELS.iter().filter_map(|(scenario, figure, title)| {
        let medians = record.medians(scenario, figure);
        let (berth, peers) = medians.split_first()?;
        Some((title, [*berth, *peers.iter().min_by(|a, b| a.1.total_cmp(&b.1))?]))
    });
    let (mut body, mut height) = (String::new(), 0);
    for (index, (title, pair)) in pairs.enumerate() {
        let (x, y) = (16 + WIDTH * (index % 2), 26 + HEIGHT * (index / 2));
        let _ = writeln!(body, r#"<g transform="translate({x} {y})"><text font-weight="600">{title}</text>"#);
        for (row, ((manager, value), colour)) in pair.into_iter().zip(["#0b6e99", "#a9b1ba"]).enumerate() {
            let (top, length) = (10.0 + 22.0 * real(row), LONGEST_BAR * value / pair[0].1.max(pair[1].1));
            let (baseline, end, value) = (top + 13.0, 116.0 + length, rounded(value));
            let _ = writeln!(
                body,
                r#"<text y="{baseline}">{manager}</text><rect x="110" y="{top}" width="{length:.1}" height="17" fill="{colour}"/><text x="{end:.1}" y="{baseline}">{value}</text>"#
            );
        }
        body.push_str("</g>\n");
        height = y + HEIGHT - 20;
    }
    let style = r##"font-family="sans-serif" font-size="13" fill="#1f2328""##;
    let size = format!(r#"width="{}" height="{height}""#, 2 * WIDTH);
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size} {style}>\n<rect {size} fill=\"#fff\"/>\n{body}</svg>\n")
}
