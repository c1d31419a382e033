//! The names of metrics in the manual, against a scrape and the source.

use std::{collections::BTreeSet, fs};

use super::page::{Page, files};

const PREFIXES: [&str; 4] = ["appwrapper_", "berth_", "kubedl_", "kueue_"];
/// Other projects' metrics, which the manual names as missing.
const ABSENT: [&str; 2] = ["kubedl_job_status", "kueue_unadmitted_workloads"];

fn is_name(word: &str) -> bool {
    PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_')
}

fn documented() -> BTreeSet<String> {
    let text: String = Page::manual().into_iter().map(|page| page.text).collect();
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| is_name(word)).map(str::to_owned).collect()
}

/// The names that stand whole in a string of the source. A counter's lacks `_total` there.
fn declared() -> BTreeSet<String> {
    let source: String = files("crates", "rs").into_iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let strings = source.split('"').filter(|text| is_name(text) && !text.ends_with('_'));
    strings.map(str::to_owned).collect()
}

/// A metric with no series is left out of a scrape, so the source answers for those that this one lacks.
pub(super) fn assert_documented(scrape: &str) {
    let families = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let served: BTreeSet<_> = families.collect();
    assert!(served.contains("berth_leader"), "{scrape}");
    let (documented, declared) = (documented(), declared());

    let unlisted = served.iter().copied().filter(|name| !documented.contains(*name));
    let is_unlisted = |name: &&str| !documented.contains(*name) && !documented.contains(&format!("{name}_total"));
    let unlisted: Vec<_> = unlisted.chain(declared.iter().map(String::as_str).filter(is_unlisted)).collect();
    assert!(unlisted.is_empty(), "the manual lacks {unlisted:#?}");

    let exists = |name: &str| served.contains(name) || declared.contains(name.trim_end_matches("_total"));
    let unknown: Vec<_> = documented.iter().filter(|name| !exists(name)).collect();
    assert_eq!(unknown, ABSENT, "the manual names metrics that Berth does not serve");
}
