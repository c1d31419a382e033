//! Text that people write: files, however an editor saved them, and names with typos.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not UTF-8; save the file in that encoding")]
pub struct NotText {
    pub line: usize,
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. Every line of the result ends in a line feed alone.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, is_lossy) = to_unicode(bytes);
    refuse(text, if is_lossy { &['\0', char::REPLACEMENT_CHARACTER] } else { &['\0'] })
}

/// Like [`decode`], but a letter of another encoding becomes U+FFFD.
pub fn decode_lossy(bytes: &[u8]) -> Result<String, NotText> {
    refuse(to_unicode(bytes).0, &['\0'])
}

/// Also says whether anything was replaced.
fn to_unicode(bytes: &[u8]) -> (String, bool) {
    let (text, _, is_lossy) = encoding_rs::UTF_8.decode(bytes);
    // Files that were joined have a byte-order mark at the start of each.
    (text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"), is_lossy)
}

fn refuse(text: String, forbidden: &[char]) -> Result<String, NotText> {
    match text.split('\n').position(|line| line.contains(forbidden)) {
        Some(index) => Err(NotText { line: index + 1 }),
        None => Ok(text),
    }
}

/// What to add to an error about an unknown name: the known ones that it may be a typo of.
pub fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // A kind or a namespace in front of the name makes any two names look alike.
    let bare = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let wrong = bare(wrong);
    let likeness = |name: &'a str| {
        let begins = wrong.len() > 2 && bare(name).starts_with(&wrong);
        (strsim::normalized_damerau_levenshtein(&wrong, &bare(name)).max(if begins { 0.6 } else { 0.0 }), name)
    };
    let mut near: Vec<_> = known.into_iter().map(likeness).filter(|(likeness, _)| *likeness >= 0.6).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup_by_key(|(_, name)| *name);
    let names: Vec<_> = near.into_iter().take(3).map(|(_, name)| name).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

/// The valid name that is most like a wrong one, however little.
pub fn closest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn another_encoding_is_refused_at_its_first_line() {
        let cases: [(&[u8], _); 4] =
            [(b"a\r\ncaf\xe9\r\n\xe9", 2), (b"a\0\n\0", 1), (b"\xff\xfe\n\0a", 2), (b"\xfe\xff\0\n\0\n\xd8\0", 3)];
        for (bytes, line) in cases {
            assert_eq!(decode(bytes), Err(NotText { line }));
        }
        assert_eq!(decode_lossy(b"caf\xe9").unwrap(), "caf\u{fffd}");
    }

    proptest! {
        #[test]
        fn text_reads_the_same_however_it_was_saved(text in r"(\PC{0,8}\n){0,4}", end in "\n|\r\n|\r") {
            let saved = format!("\u{feff}{}", text.replace('\n', &end));
            let utf16 = |unit: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(unit).collect();
            for bytes in [text.clone().into_bytes(), saved.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                prop_assert_eq!(decode(&bytes), Ok(text.clone()));
            }
        }
    }
}
