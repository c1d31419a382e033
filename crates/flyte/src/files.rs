//! The files and directories that literals refer to.
//!
//! On a volume, flytekit works on a plain path in place, and makes a private copy of anything that has another scheme than `file`.
//! `local` is its file system library's second name for plain paths, so a task treats such a URI as it does a bucket's.

use std::{cell::RefCell, collections::BTreeSet};

use rmpv::Value as Pack;
use serde_json::Value as Json;

use crate::{
    attribute,
    proto::{Literal, LiteralMap, Schema, StructuredDataset, literal::Value, scalar},
    value_error::{ValueError, brief, check_uri},
};

const COPIED: &str = "local://";

/// A file or folder on the machine where an input was typed.
pub struct Local {
    /// Absolute.
    pub path: String,
    pub is_folder: bool,
}

/// Finds the one that an input names, if there is one.
pub type FindLocal = fn(&str) -> Option<Local>;

/// The URI of an input that is a file, a folder, or with `wants_folder` unset, a dataset. Only a local one's starts with
/// `file://`, and that must be replaced before a task gets it, since flytekit would not find it.
pub(crate) fn input_uri(json: &Json, wants_folder: Option<bool>, find: FindLocal) -> Result<String, ValueError> {
    let (uri, is_folder) = if let Some(Local { path, is_folder }) = json.as_str().and_then(find) {
        (format!("file://{path}"), Some(is_folder))
    } else {
        let plain = json.as_str().and_then(|uri| uri.strip_prefix("file://")).map(Json::from);
        let uri = check_uri(plain.as_ref().unwrap_or(json))?;
        (uri.to_owned(), uri.ends_with('/').then_some(true))
    };
    match (is_folder, wants_folder) {
        (Some(true), Some(false)) => Err(ValueError::IsAFolder(brief(json))),
        (Some(false), Some(true)) => Err(ValueError::IsAFile(brief(json))),
        _ => Ok(uri),
    }
}

#[derive(Clone, Copy)]
struct Rewrite<'a> {
    /// The new form of a URI, if it has one.
    uri: &'a dyn Fn(&str) -> Option<String>,
    with_datasets: bool,
}

impl Rewrite<'_> {
    fn apply(self, uri: &mut String) {
        if let Some(new) = (self.uri)(uri) {
            *uri = new;
        }
    }
}

impl LiteralMap {
    /// Has a task that opens a file from within this folder get a copy of its own.
    pub fn copy_files_in(&mut self, folder: &str) {
        let rewrite = |uri: &str| {
            let path = uri.strip_prefix("file://").unwrap_or(uri);
            path.strip_prefix(folder)?.starts_with('/').then(|| format!("{COPIED}{path}"))
        };
        let rewrite = Rewrite { uri: &rewrite, with_datasets: false };
        self.literals.values_mut().for_each(|literal| rewrite_files(literal, rewrite));
    }

    /// Undoes [`Self::copy_files_in`]. A task that passes a file on returns the URI that it was given.
    pub fn restore_paths(&mut self) {
        self.literals.values_mut().for_each(Literal::restore_paths);
    }
}

impl Literal {
    pub fn restore_paths(&mut self) {
        rewrite_files(self, Rewrite { uri: &|uri| uri.strip_prefix(COPIED).map(str::to_owned), with_datasets: false });
    }

    /// Of its files, directories and datasets, at any depth.
    pub fn uris(&self) -> BTreeSet<String> {
        let found = RefCell::new(BTreeSet::new());
        self.clone().replace_uris(|uri| {
            found.borrow_mut().insert(uri.to_owned());
            None
        });
        found.into_inner()
    }

    pub fn replace_uris(&mut self, replace: impl Fn(&str) -> Option<String>) {
        rewrite_files(self, Rewrite { uri: &replace, with_datasets: true });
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
        Some(scalar::Value::Blob(blob)) => rewrite.apply(&mut blob.uri),
        Some(
            scalar::Value::Schema(Schema { uri, .. }) | scalar::Value::StructuredDataset(StructuredDataset { uri, .. }),
        ) if rewrite.with_datasets => rewrite.apply(uri),
        Some(scalar::Value::Union(union)) => {
            if let Some(inner) = &mut union.value {
                rewrite_files(inner, rewrite);
            }
        }
        // Decoding takes far more memory than the bytes do, so it is left out where there can be no file.
        Some(scalar::Value::Binary(binary))
            if rewrite.with_datasets || binary.value.windows(5).any(|bytes| bytes == b"\xa4path") =>
        {
            if let Ok(mut value) = attribute::unpack(binary)
                && rewrite_fields(&mut value, rewrite)
            {
                literal.value = attribute::pack(&value).value;
            }
        }
        _ => {}
    }
}

/// Within a dataclass, a file is a map of `path` and perhaps `metadata`, and a dataset one of `uri` and perhaps
/// `file_format`. Returns whether anything changed.
fn rewrite_fields(value: &mut Pack, rewrite: Rewrite) -> bool {
    let mut has_changed = false;
    match value {
        Pack::Array(items) => {
            for item in items {
                has_changed |= rewrite_fields(item, rewrite);
            }
        }
        Pack::Map(fields) => {
            let has_only = |names: [&str; 2]| fields.iter().all(|(it, _)| names.map(Some).contains(&it.as_str()));
            let (is_file, is_dataset) =
                (has_only(["path", "metadata"]), rewrite.with_datasets && has_only(["uri", "file_format"]));
            for (name, field) in fields {
                let is_uri = (is_file || is_dataset) && matches!(name.as_str(), Some("path" | "uri"));
                match field.as_str().filter(|_| is_uri).and_then(rewrite.uri) {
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
    use serde_json::json;

    use super::*;

    #[test]
    fn an_input_is_a_file_or_a_folder_by_what_it_names() {
        let find: FindLocal = |text| {
            let name = text.strip_prefix("file:///home/").unwrap_or(text);
            ["a.csv", "images"]
                .contains(&name)
                .then(|| Local { path: format!("/home/{name}"), is_folder: name == "images" })
        };
        let [file, folder] = ["SINGLE", "MULTIPART"].map(|kind| json!({"blob": {"dimensionality": kind}}));
        let either = json!({"unionType": {"variants": [file, folder]}});
        let field = json!({"type": "object", "title": "FlyteFile", "properties": {"path": {"type": "string"}}});
        let class = json!({"simple": "STRUCT", "metadata": {"type": "object", "properties": {"f": field}}});
        let cases = [
            (json!("a.csv"), &file, Ok(("file:///home/a.csv", false))),
            (json!("file:///home/a.csv"), &either, Ok(("file:///home/a.csv", false))),
            (json!("images"), &either, Ok(("file:///home/images", true))),
            (json!("s3://b/images/"), &either, Ok(("s3://b/images/", true))),
            (json!("file:///mnt/a.csv"), &file, Ok(("/mnt/a.csv", false))),
            (json!("images"), &json!({"structuredDatasetType": {}}), Ok(("file:///home/images", false))),
            (json!({"f": "a.csv"}), &class, Ok(("file:///home/a.csv", false))),
            (json!({"f": "images"}), &class, Err("field f: \"images\" is a folder, and a file is wanted")),
            (json!("a.csv"), &folder, Err("\"a.csv\" is a file, and a folder is wanted")),
            (json!("b.csv"), &file, Err("\"b.csv\" is not a file or folder here")),
        ];
        for (given, r#type, want) in cases {
            match (crate::literal::with_files(&given, &serde_json::from_value(r#type.clone()).unwrap(), find), want) {
                (Ok(literal), Ok((uri, is_folder))) => {
                    assert_eq!(Vec::from_iter(literal.uris()), [uri]);
                    assert_eq!(json!(literal.plain()).to_string().contains("MULTIPART"), is_folder, "{given}");
                }
                (Err(cause), Err(want)) => assert!(cause.to_string().starts_with(want), "{cause}"),
                (got, _) => panic!("{given}: {got:?}"),
            }
        }
    }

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
