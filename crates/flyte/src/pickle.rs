//! A plain value for an input of type `Any`, which flytekit reads as a pickle from a URI.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value as Json;

use crate::proto::{self, LiteralType, literal_type::Type};

/// The URI holds the pickle itself, so it needs no store. flytekit takes a URI with no `://` for a local path, and
/// fsspec wants a colon before the media type.
const PREFIX: &str = "data://pickle:application/octet-stream;base64,";

/// Whether the type is `Any` or `object`. Other classes that flytekit does not know are pickled too.
pub(crate) fn is_any(r#type: &LiteralType) -> bool {
    let class = r#type.metadata.as_ref().map(|metadata| proto::struct_to_json(metadata)["python_class_name"].take());
    matches!(&r#type.r#type, Some(Type::Blob(blob)) if blob.format == "PythonPickle")
        && class.is_none_or(|class| class == "typing.Any" || class == "<class 'object'>")
}

/// Nothing if the value is a URI or an absolute path, which is that of a pickle.
pub(crate) fn uri_of(json: &Json) -> Option<String> {
    if json.as_str().is_some_and(|text| text.starts_with('/') || text.contains("://")) {
        return None;
    }
    let mut bytes = b"\x80\x02".to_vec();
    write(json, &mut bytes);
    bytes.push(b'.');
    Some(format!("{PREFIX}{}", BASE64_STANDARD.encode(bytes)))
}

/// In protocol 2, which every Python reads.
fn write(json: &Json, bytes: &mut Vec<u8>) {
    match json {
        Json::Null => bytes.push(b'N'),
        Json::Bool(truth) => bytes.push(if *truth { 0x88 } else { 0x89 }),
        Json::Number(number) if number.is_f64() => {
            bytes.push(b'G');
            bytes.extend(number.as_f64().unwrap_or_default().to_be_bytes());
        }
        Json::Number(number) => bytes.extend(format!("L{number}\n").bytes()),
        Json::String(text) => write_text(text, bytes),
        Json::Array(items) => {
            bytes.extend(b"](");
            items.iter().for_each(|item| write(item, bytes));
            bytes.push(b'e');
        }
        Json::Object(entries) => {
            bytes.extend(b"}(");
            for (key, value) in entries {
                write_text(key, bytes);
                write(value, bytes);
            }
            bytes.push(b'u');
        }
    }
}

fn write_text(text: &str, bytes: &mut Vec<u8>) {
    bytes.push(b'X');
    bytes.extend(u32::try_from(text.len()).unwrap_or(u32::MAX).to_le_bytes());
    bytes.extend(text.bytes());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::literal::{from_json, typed};

    #[test]
    fn any_takes_a_plain_value_or_the_place_of_a_pickle() {
        let class = |name| json!({"blob": {"format": "PythonPickle"}, "metadata": {"python_class_name": name}});
        let read = |text, r#type| {
            let r#type = serde_json::from_value(r#type).unwrap();
            from_json(&typed(text, &r#type), &r#type).map(|literal| literal.to_json()).ok()
        };
        let pickled = |base64| Some(json!(format!("{}{base64}", super::PREFIX)));
        let union = |other| json!({"unionType": {"variants": [class("typing.Any"), {"simple": other}]}});
        assert_eq!(read("3", class("typing.Any")), pickled("gAJMMwou"));
        assert_eq!(read("a", class("typing.Any")), pickled("gAJYAQAAAGEu"));
        assert_eq!(read("s3://b/k", class("typing.Any")), Some(json!("s3://b/k")));
        assert_eq!(read("3", class("<class 'Model'>")), None);
        assert_eq!(read("3", union("INTEGER")), Some(json!(3)));
        assert_eq!(read("null", union("NONE")), Some(json!(null)));
    }
}
