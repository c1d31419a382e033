//! Text files, however an editor saved them.

/// Decodes UTF-8, or UTF-16 with a byte-order mark. Every line of the result ends in a line feed alone.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let letters = char::decode_utf16(pairs.iter().copied().map(unit)).map(|letter| letter.unwrap_or('\0'));
        letters.chain(odd.iter().map(|_| '\0')).collect()
    };
    // No text has a NUL, so one stands for whatever cannot be decoded.
    let text: String = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => {
            let chunks = bytes.utf8_chunks();
            chunks.flat_map(|chunk| [chunk.valid(), if chunk.invalid().is_empty() { "" } else { "\0" }]).collect()
        }
    };
    // Files that were joined have a byte-order mark at the start of each.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    match text.split('\n').position(|line| line.contains('\0')) {
        Some(index) => Err(format!("line {} is not UTF-8; save the file in that encoding", index + 1)),
        None => Ok(text.trim_start_matches('\u{feff}').to_owned()),
    }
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
            assert_eq!(decode(bytes), Err(format!("line {line} is not UTF-8; save the file in that encoding")));
        }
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
