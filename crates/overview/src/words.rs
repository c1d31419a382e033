//! Amounts, times, counts and lists as a person would say them.

use std::fmt::Write as _;

use berth_api::{Amount, Quantity};
use jiff::Timestamp;

/// In plain units: cores, bytes or devices.
pub fn units(resource: &str, amount: Amount) -> f64 {
    Quantity::of(resource, amount).to_f64()
}

pub fn is_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

/// Such as `8`, `0.5` or `1.5Gi`. A short whole number such as `2050Gi` is not rounded to a larger unit.
pub fn figure(resource: &str, mut value: f64) -> String {
    let mut suffix = "";
    for next in ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"] {
        let would_round = !suffix.is_empty() && value < 100_000.0 && value.fract() == 0.0 && value % 256.0 != 0.0;
        if is_bytes(resource) && value >= 1024.0 && !would_round {
            (value, suffix) = (value / 1024.0, next);
        }
    }
    let digits = if suffix.is_empty() { format!("{value:.3}") } else { format!("{value:.2}") };
    digits.trim_end_matches('0').trim_end_matches('.').to_owned() + suffix
}

pub(crate) fn number(resource: &str, amount: Amount) -> String {
    figure(resource, units(resource, amount))
}

/// Such as `8 GPUs` or `1Gi of memory`.
pub fn measure(resource: &str, value: f64) -> String {
    let figure = figure(resource, value);
    let plural = if figure == "1" { "" } else { "s" };
    match resource {
        "cpu" => format!("{figure} CPU{plural}"),
        "nvidia.com/gpu" => format!("{figure} GPU{plural}"),
        "pods" => format!("{figure} pod{plural}"),
        _ => format!("{figure} of {resource}"),
    }
}

/// Such as `1.5 GPU-hours` or `2Gi hours of memory`.
pub fn hours(resource: &str, value: f64) -> String {
    let figure = figure(resource, value);
    match resource {
        "cpu" => format!("{figure} CPU-hours"),
        "nvidia.com/gpu" => format!("{figure} GPU-hours"),
        _ => format!("{figure} hours of {resource}"),
    }
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

pub(crate) fn amount(resource: &str, amount: Amount) -> String {
    measure(resource, units(resource, amount))
}

/// The two largest units, as in `45s`, `3m20s` or `2d5h`.
pub fn span(seconds: i64) -> String {
    let seconds = seconds.max(0);
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let shown = parts.into_iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    shown.map(|(count, unit)| format!("{count}{unit}")).reduce(|a, b| a + &b).unwrap_or("0s".into())
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn ordinal(number: usize) -> String {
    const WORDS: [&str; 9] = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth"];
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    WORDS.get(number.wrapping_sub(1)).map_or_else(|| format!("{number}{suffix}"), |word| (*word).to_owned())
}

/// `a, b and c`.
pub fn all_of(items: impl IntoIterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// Like [`all_of`], or the first few `and 7 more`.
pub fn some_of(items: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>) -> String {
    let items = items.into_iter();
    let (all, most) = (items.len(), if items.len() > 4 { 3 } else { 4 });
    all_of(items.take(most).chain((all > most).then(|| format!("{} more", all - most))))
}

/// Sorts `r9` before `r10`.
pub(crate) fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    parts.map(|part| (if part[0].is_ascii_digit() { part.len() } else { usize::MAX }, part.to_vec())).collect()
}

/// A sentence as the second half of another. A name that starts it keeps its capital.
pub(crate) fn clause(sentence: &str) -> String {
    match sentence.split_once(' ') {
        Some((first @ ("It" | "Its" | "The" | "No" | "Pod" | "Container" | "Waiting"), rest)) => {
            format!("{} {rest}", first.to_lowercase())
        }
        _ => sentence.to_owned(),
    }
}

/// Controls, and the marks that reorder text or break a line.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with anything that a terminal would act on spelled out.
pub fn safe(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, c| {
        match c {
            '\n' | '\t' => safe.push(' '),
            // As JSON and YAML spell it.
            c if is_unsafe(c) => drop(write!(safe, "\\u{:04x}", u32::from(c))),
            c => safe.push(c),
        }
        safe
    })
}

#[cfg(test)]
mod tests {
    use berth_api::text::suggestion;

    use super::*;

    #[test]
    fn names_sort_by_the_numbers_in_them() {
        assert!(["a100-2", "h100-9", "h100-10", "r1", "r2", "r10", "r10b"].is_sorted_by_key(|it| natural_order(it)));
    }

    #[test]
    fn figures_read_as_people_say_them() {
        let names = |count: usize| some_of((0..count).map(|i| i.to_string()));
        let cases = [
            (amount("cpu", 1500), "1.5 CPUs"),
            (amount("cpu", 100_000), "100 CPUs"),
            (amount("nvidia.com/gpu", 1), "1 GPU"),
            (amount("memory", 3 << 29), "1.5Gi of memory"),
            (amount("memory", 2050 << 30), "2050Gi of memory"),
            (amount("memory", 2304 << 30), "2.25Ti of memory"),
            (amount("memory", 263_846_044 << 10), "251.62Gi of memory"),
            (amount("x.com/nic", 0), "0 of x.com/nic"),
            ([-5, 45, 200, 3601, 190_000].map(span).join(" "), "0s 45s 3m20s 1h 2d4h"),
            ([3, 11, 22, 113].map(ordinal).join(" "), "third 11th 22nd 113th"),
            ([1, 2, 4, 9].map(names).join("; "), "0; 0 and 1; 0, 1, 2 and 3; 0, 1, 2 and 6 more"),
            (suggestion("trian", ["job/test", "job/train"]), "; did you mean job/train?"),
            (suggestion("train", ["train-0a1b2c3d4e"]), "; did you mean train-0a1b2c3d4e?"),
            (suggestion("embed", ["job/train"]), ""),
        ];
        for (got, want) in cases {
            assert_eq!(got, want);
        }
    }
}
