//! The files and directories that literals refer to, on a volume.
//!
//! flytekit works on a plain path in place, and makes a private copy of anything that has another scheme than `file`.
//! `local` is its file system library's second name for plain paths, so a task treats such a URI as it does a bucket's.

use rmpv::Value as Pack;

use crate::{
    attribute,
    proto::{Literal, LiteralMap, literal::Value, scalar},
};

const COPIED: &str = "local://";

/// The new form of a URI, if it has one.
type Rewrite<'a> = &'a dyn Fn(&str) -> Option<String>;

impl LiteralMap {
    /// Has a task that opens a file from within this folder get a copy of its own.
    pub fn copy_files_in(&mut self, folder: &str) {
        let rewrite = |uri: &str| {
            let path = uri.strip_prefix("file://").unwrap_or(uri);
            path.strip_prefix(folder)?.starts_with('/').then(|| format!("{COPIED}{path}"))
        };
        self.literals.values_mut().for_each(|literal| rewrite_files(literal, &rewrite));
    }

    /// Undoes [`Self::copy_files_in`]. A task that passes a file on returns the URI that it was given.
    pub fn restore_paths(&mut self) {
        self.literals.values_mut().for_each(Literal::restore_paths);
    }
}

impl Literal {
    pub fn restore_paths(&mut self) {
        rewrite_files(self, &|uri| uri.strip_prefix(COPIED).map(str::to_owned));
    }
}

fn rewrite_files(literal: &mut Literal, rewrite: Rewrite) {
    let scalar = match &mut literal.value {
        Some(Value::Collection(list)) => return list.literals.iter_mut().for_each(|each| rewrite_files(each, rewrite)),
        Some(Value::Map(map)) => return map.literals.values_mut().for_each(|each| rewrite_files(each, rewrite)),
        Some(Value::Scalar(scalar)) => &mut scalar.value,
        Some(Value::OffloadedMetadata(_)) | None => return,
    };
    match scalar {
        Some(scalar::Value::Blob(blob)) => {
            if let Some(uri) = rewrite(&blob.uri) {
                blob.uri = uri;
            }
        }
        Some(scalar::Value::Union(union)) => {
            if let Some(inner) = &mut union.value {
                rewrite_files(inner, rewrite);
            }
        }
        // Decoding takes far more memory than the bytes do, so it is left out where there can be no file.
        Some(scalar::Value::Binary(binary)) if binary.value.windows(5).any(|bytes| bytes == b"\xa4path") => {
            if let Ok(mut value) = attribute::unpack(binary)
                && rewrite_fields(&mut value, rewrite)
            {
                literal.value = attribute::pack(&value).value;
            }
        }
        _ => {}
    }
}

/// Within a dataclass, a file is a map of `path` and perhaps `metadata`. Returns whether anything changed.
fn rewrite_fields(value: &mut Pack, rewrite: Rewrite) -> bool {
    let mut has_changed = false;
    match value {
        Pack::Array(items) => {
            for item in items {
                has_changed |= rewrite_fields(item, rewrite);
            }
        }
        Pack::Map(fields) => {
            let is_file = fields.iter().all(|(name, _)| matches!(name.as_str(), Some("path" | "metadata")));
            for (name, field) in fields {
                match field.as_str().filter(|_| is_file && name.as_str() == Some("path")).and_then(rewrite) {
                    Some(uri) => (*field, has_changed) = (uri.into(), true),
                    None => has_changed |= rewrite_fields(field, rewrite),
                }
            }
        }
        _ => {}
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    #[test]
    fn only_files_within_the_folder_are_copied_at_any_depth() {
        let blob = |uri: &str| json!({"scalar": {"blob": {"uri": uri}}});
        let class = |fields: Json| json!(attribute::pack(&attribute::from_json(&fields)));
        let cases = [
            (blob("/s/raw/f"), json!("local:///s/raw/f")),
            (blob("/s/rawer/f"), json!("/s/rawer/f")),
            (json!({"scalar": {"primitive": {"stringValue": "/s/raw/f"}}}), json!("/s/raw/f")),
            (
                json!({"collection": {"literals": [{"scalar": {"union": {"value": blob("/s/raw/f")}}}]}}),
                json!(["local:///s/raw/f"]),
            ),
            (class(json!({"all": [{"path": "/s/raw/f"}]})), json!({"all": [{"path": "local:///s/raw/f"}]})),
            (class(json!({"path": "/s/raw/f", "size": 1})), json!({"path": "/s/raw/f", "size": 1})),
        ];
        for (literal, want) in cases {
            let given: LiteralMap = serde_json::from_value(json!({"literals": {"x": literal}})).unwrap();
            let mut inputs = given.clone();
            inputs.copy_files_in("/s/raw");
            assert_eq!(inputs.to_json()["x"], want);
            inputs.restore_paths();
            assert_eq!(inputs, given);
        }
    }
}
