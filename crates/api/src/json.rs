//! Handles a tenant's JSON, whatever is in it. Unlike indexing, nothing here can panic.

use std::fmt::Write;

use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TypeError {
    #[error("{path}: must be an object")]
    NotAnObject { path: String },
    #[error("{path}: must be a list")]
    NotAList { path: String },
}

/// The object at `path`, which is made if it is missing or null.
pub fn object<'a>(root: &'a mut Value, path: &[&str]) -> Result<&'a mut Map<String, Value>, TypeError> {
    let found = reach(root, path, Map::new().into()).and_then(Value::as_object_mut);
    found.ok_or_else(|| TypeError::NotAnObject { path: path.join(".") })
}

/// The list at `path`, which is made if it is missing or null.
pub fn list<'a>(root: &'a mut Value, path: &[&str]) -> Result<&'a mut Vec<Value>, TypeError> {
    let found = reach(root, path, Value::Array(Vec::new())).and_then(Value::as_array_mut);
    found.ok_or_else(|| TypeError::NotAList { path: path.join(".") })
}

/// Sets a field of the object at `path`.
pub fn set(root: &mut Value, path: &[&str], field: &str, value: impl Into<Value>) -> Result<(), TypeError> {
    object(root, path)?.insert(field.to_owned(), value.into());
    Ok(())
}

fn reach<'a>(mut place: &'a mut Value, path: &[&str], empty: Value) -> Option<&'a mut Value> {
    for field in path {
        if place.is_null() {
            *place = Map::new().into();
        }
        place = place.as_object_mut()?.entry(*field).or_insert(Value::Null);
    }
    if place.is_null() {
        *place = empty;
    }
    Some(place)
}

/// The body of a request. The API server reads an apply as YAML, which refuses some characters that JSON allows and
/// takes others for line breaks.
pub fn body(value: &Value) -> Vec<u8> {
    let is_special =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let text = serde_json::to_string(value).unwrap_or_default();
    if text.is_ascii() && !text.contains('\u{7f}') {
        return text.into_bytes();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        let _ = if is_special(c) { write!(escaped, "\\u{:04x}", u32::from(c)) } else { escaped.write_char(c) };
    }
    escaped.into_bytes()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_body_escapes_what_yaml_would_refuse_or_fold() {
        let value = json!({"é\u{7f}": "\u{1b}\u{85}\u{9b}\u{2028}\u{ffff}😀"});
        assert_eq!(body(&value), r#"{"é\u007f":"\u001b\u0085\u009b\u2028\uffff😀"}"#.as_bytes());
    }

    #[test]
    fn what_is_missing_is_made_and_what_is_in_the_way_is_an_error() {
        let mut root = json!({"a": null, "text": ""});
        list(&mut root, &["a", "b"]).unwrap().push(1.into());
        assert_eq!(object(&mut root, &["a", "b"]).unwrap_err().to_string(), "a.b: must be an object");
        assert_eq!(list(&mut root, &["text", "c"]).unwrap_err().to_string(), "text.c: must be a list");
        assert_eq!(root, json!({"a": {"b": [1]}, "text": ""}));
    }
}
