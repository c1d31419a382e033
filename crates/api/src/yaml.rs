//! YAML that people write, with limits that no real site reaches.

use serde_json::{Map, Value};
use serde_saphyr::{Error, Options, budget::BudgetBreach};

/// 5,000 Nodes, as `kubectl get` prints them, come to under 100 MiB.
pub const MAX_BYTES: usize = 512 << 20;
/// Real objects are about 20 deep. The parser recurses, and this many levels fit the stack of any thread.
const MAX_DEPTH: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum YamlError {
    #[error("it is larger than {} MiB; split it into several files", MAX_BYTES >> 20)]
    TooLarge,
    #[error("line {line}: it is nested more than {MAX_DEPTH} levels deep")]
    TooDeep { line: u64 },
    #[error("line {line}: its aliases expand to far more than the file's own size; write out some of what they repeat")]
    TooManyAliases { line: u64 },
    #[error("line {line}: the key {key:?} is given twice")]
    DuplicateKey { line: u64, key: String },
    #[error("line {line}: a second document starts here; the file must hold one")]
    SecondDocument { line: usize },
    #[error("{0}")]
    Syntax(Box<Error>),
}

impl From<Error> for YamlError {
    fn from(error: Error) -> Self {
        let line = error.location().map_or(1, |location| location.line());
        let mut cause = &error;
        while let Error::AliasError { error, .. } = cause {
            cause = error;
        }
        match cause {
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => Self::TooDeep { line },
            Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => Self::TooManyAliases { line },
            Error::DuplicateMappingKey { key: Some(key), .. } => Self::DuplicateKey { line, key: key.clone() },
            _ => Self::Syntax(error.into()),
        }
    }
}

/// The documents that are not empty. Only `true` and `false` are booleans.
pub fn documents(text: &str) -> Result<Vec<Value>, YamlError> {
    read(text, serde_saphyr::options! { strict_booleans: true })
}

/// The same in YAML 1.1, as Kubernetes reads it: 0644 is octal, and `yes` is true.
pub fn documents_1_1(text: &str) -> Result<Vec<Value>, YamlError> {
    read(text, serde_saphyr::options! { legacy_octal_numbers: true })
}

/// The only document. An empty file reads as an empty object.
pub fn document(text: &str) -> Result<Value, YamlError> {
    only(text, documents(text)?)
}

/// The same, where `.inf` and `.nan` read as those strings.
pub fn document_with_infinities(text: &str) -> Result<Value, YamlError> {
    let non_finite = serde_saphyr::NonFiniteFloatPolicy::AsString;
    only(text, read(text, serde_saphyr::options! { strict_booleans: true, non_finite_float_policy: non_finite })?)
}

fn only(text: &str, mut documents: Vec<Value>) -> Result<Value, YamlError> {
    if documents.len() > 1 {
        let is_content = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with(['#', '%']);
        let mut later = text.lines().zip(1..).filter(|(line, _)| is_content(line)).skip(1);
        let marker = later.find(|(line, _)| line.starts_with("---") || line.starts_with("..."));
        return Err(YamlError::SecondDocument { line: marker.map_or(1, |(_, line)| line) });
    }
    Ok(documents.pop().unwrap_or_else(|| Map::new().into()))
}

/// A key with nothing after it, as when its contents are commented out, reads as if it were not there.
pub fn drop_empty_keys(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_empty_keys);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_keys),
        _ => {}
    }
}

fn read(text: &str, mut options: Options) -> Result<Vec<Value>, YamlError> {
    if text.len() > MAX_BYTES {
        return Err(YamlError::TooLarge);
    }
    // The size of the text bounds all but what aliases repeat. That limit grows with it, so a small bomb fails fast.
    let expanded = (200_000 + text.len() * 50).min(50_000_000);
    options.alias_limits = serde_saphyr::alias_limits! { max_total_replayed_events: expanded };
    options.budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_recorded_anchor_events: expanded,
        max_recorded_anchor_bytes: MAX_BYTES,
        max_total_scalar_bytes: text.len() + expanded * 20,
        max_documents: usize::MAX,
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_anchors: usize::MAX,
        max_aliases: usize::MAX,
        max_merge_keys: usize::MAX,
        enforce_alias_anchor_ratio: false,
    };
    (options.with_snippet, options.emit_comments) = (false, false);
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_site_is_read() {
        assert_eq!(documents(&"---\nkind: Node\n".repeat(20_000)).unwrap().len(), 20_000);
        let shared = format!("- &queue {{a: [{}]}}\n{}", "1, ".repeat(20), "- <<: *queue\n".repeat(12_000));
        assert_eq!(document(&shared).unwrap()[12_000]["a"][19], 1);
        let commented = format!("a:\n{0}-\n{0}  b\n", "# note\n".repeat(100));
        assert_eq!(document(&commented).unwrap()["a"][0], "b");
    }

    #[test]
    fn what_no_site_brings_is_refused_in_plain_words() {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
        let cases = [
            (format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>()), "its aliases expand to far more"),
            (format!("a:\n  {}x", "- ".repeat(5000)), "line 2: it is nested more than 64 levels deep"),
            ("[".repeat(65) + &"]".repeat(65), "line 1: it is nested more than 64 levels deep"),
            ("a: 1\na: 2".into(), "line 2: the key \"a\" is given twice"),
        ];
        for (text, want) in cases {
            let error = document(&text).unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
