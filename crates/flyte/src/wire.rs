//! A look at protobuf bytes before they are decoded.

use prost::encoding::decode_varint;

/// The depth past which decoding fails.
const MAX_DEPTH: usize = 100;

/// At least as many messages as decoding would make. With no schema, a string that reads as a message counts too.
pub fn count_messages(bytes: &[u8]) -> usize {
    count_within(bytes, 0)
}

fn count_within(mut bytes: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while let Some(field) = next_field(&mut bytes).filter(|_| depth <= MAX_DEPTH) {
        count += field.map_or(0, |inner| 1 + count_within(inner, depth + 1));
    }
    count
}

/// Steps over a field, and returns its contents if it has a length. Nothing at the end, or if it is no field.
#[expect(clippy::option_option, reason = "no field, or a field with no contents")]
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match decode_varint(bytes).ok()? & 7 {
        0 => decode_varint(bytes).ok().map(|_| None),
        1 => bytes.split_off(..8).map(|_| None),
        2 => {
            let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            bytes.split_off(..length).map(Some)
        }
        // The start or the end of a group, which a decoder skips.
        3 | 4 => Some(None),
        5 => bytes.split_off(..4).map(|_| None),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::proto::Literal;

    #[test]
    fn empty_items_count_each_and_damage_ends_the_count() {
        let list = Literal::list(vec![Literal::default(); 1000]).encode_to_vec();
        assert_eq!([&list[..], &list[..100], b"\xff\xff"].map(count_messages), [1001, 0, 0]);
    }
}
