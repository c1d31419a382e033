//! Bounds on what a review may cost. They are checked on the text, before anything is built from it.

use berth_api::Finding;

/// Real jobs, with their `managedFields`, are about 20 deep. JSON loads to 128, which leaves room for the Workload and
/// the review that a job's template is put into.
const MAX_DEPTH: usize = 100;
/// Any more would not be read, and the API server relays the whole text.
const MAX_FINDINGS: usize = 20;
const MAX_FINDING_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("the object is nested more than {MAX_DEPTH} levels deep")]
pub(super) struct TooDeep;

pub(super) fn check_nesting(json: &str) -> Result<(), TooDeep> {
    let (mut depth, mut is_text, mut bytes) = (0_usize, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match (is_text, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => is_text = !is_text,
            (false, b'{' | b'[') => depth += 1,
            (false, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(TooDeep);
        }
    }
    Ok(())
}

/// The first few findings, and how many more there are.
pub(super) fn truncate(findings: &[Finding]) -> Vec<String> {
    let shorten = |text: &Finding| match text.split_at(text.floor_char_boundary(MAX_FINDING_BYTES)) {
        (whole, "") => whole.to_owned(),
        (start, _) => format!("{start}..."),
    };
    let more = (findings.len() > MAX_FINDINGS).then(|| format!("and {} more", findings.len() - MAX_FINDINGS));
    findings.iter().take(MAX_FINDINGS).map(shorten).chain(more).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_refusal_is_cut() {
        let said = truncate(&vec![Finding::general("é".repeat(1000)); 25]);
        assert_eq!((said.len(), said[0].len(), said[20].as_str()), (21, 1027, "and 5 more"));
    }

    proptest! {
        #[test]
        fn only_lists_and_objects_count_as_levels(text in r#"[\[\]{}"\\a]{0,8}"#, depth in 95..105_usize) {
            let wrap = |inner, level| if level % 2 == 0 { json!([text, inner]) } else { json!({&text: inner}) };
            let json = (0..depth).fold(json!(text), wrap).to_string();
            prop_assert_eq!(check_nesting(&json).is_ok(), depth <= MAX_DEPTH);
        }
    }
}
