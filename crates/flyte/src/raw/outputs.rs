//! The outputs that a raw container has left as files.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prost::Message;
use serde_json::{Value as Json, json};

use crate::{
    literal,
    proto::{
        self, ContainerError, ErrorDocument, Literal, LiteralMap, LiteralType, SimpleType,
        blob_type::BlobDimensionality, container_error::Kind, execution_error::ErrorKind, literal_type::Type,
    },
    value_error::ValueError,
};

/// A container that writes this file has failed, for the reason in it.
pub const ERROR_FILE: &str = "_ERROR";
/// Of that file, and of one with JSON.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_SIMPLE_BYTES: u64 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("the container wrote no such file")]
    Missing,
    #[error("it could be any of {}", .0.join(", "))]
    Ambiguous(Vec<String>),
    #[error("its file is over the limit of {0} bytes; declare it as a FlyteFile")]
    TooLarge(u64),
    #[error("it must be a file, and is a folder")]
    NotAFile,
    #[error("it must be a folder, and is a file")]
    NotAFolder,
    #[error("it is not text: {0}")]
    NotText(#[from] std::str::Utf8Error),
    #[error("it is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error(transparent)]
    Value(#[from] ValueError),
}

/// How an output is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Simple(SimpleType),
    Json,
    File,
    Folder,
    FileOrFolder,
}

fn form(r#type: &LiteralType) -> Option<Form> {
    let mut variants = r#type.variants().iter().filter(|variant| variant.simple() != Some(SimpleType::None));
    let only = variants.next().filter(|_| variants.next().is_none())?;
    match only.r#type.as_ref()? {
        Type::Simple(_) => match only.simple()? {
            SimpleType::Struct => Some(Form::Json),
            SimpleType::Binary | SimpleType::Error | SimpleType::None => None,
            simple => Some(Form::Simple(simple)),
        },
        Type::EnumType(_) => Some(Form::Simple(SimpleType::String)),
        Type::CollectionType(item) | Type::MapValueType(item) => {
            matches!(form(item)?, Form::Simple(_) | Form::Json).then_some(Form::Json)
        }
        Type::Blob(blob) if blob.dimensionality() == BlobDimensionality::Single => Some(Form::File),
        Type::Blob(_) | Type::Schema(_) => Some(Form::Folder),
        Type::StructuredDatasetType(_) => Some(Form::FileOrFolder),
        Type::UnionType(_) => None,
    }
}

/// One of a task's declared outputs.
pub struct Output<'a> {
    r#type: &'a LiteralType,
    form: Form,
}

impl<'a> Output<'a> {
    /// Nothing if a file cannot stand for a value of this type.
    pub fn of(variable: &'a proto::Variable) -> Option<Self> {
        let r#type = variable.r#type.as_ref()?;
        Some(Self { r#type, form: form(r#type)? })
    }

    /// Which of a folder's entries it is: `NAME`, or else the only `NAME.*`. Nothing if it is optional and left out.
    pub fn find<'e>(&self, name: &str, entries: &'e [String]) -> Result<Option<&'e String>, OutputError> {
        let has_extension = |entry: &&String| entry.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
        let similar: Vec<_> = entries.iter().filter(has_extension).collect();
        match (entries.iter().find(|entry| *entry == name), &similar[..]) {
            (Some(entry), _) | (None, &[entry]) => Ok(Some(entry)),
            (None, []) if self.r#type.is_optional() => Ok(None),
            (None, []) => Err(OutputError::Missing),
            (None, _) => Err(OutputError::Ambiguous(similar.into_iter().cloned().collect())),
        }
    }

    /// Whether its entry is uploaded, rather than read as its value.
    pub fn is_uploaded(&self, is_folder: bool, bytes: u64) -> Result<bool, OutputError> {
        let limit = if self.form == Form::Json { MAX_FILE_BYTES } else { MAX_SIMPLE_BYTES };
        match (self.form, is_folder) {
            (Form::File, false) | (Form::Folder, true) | (Form::FileOrFolder, _) => Ok(true),
            (Form::Folder, false) => Err(OutputError::NotAFolder),
            (_, true) => Err(OutputError::NotAFile),
            _ if bytes > limit => Err(OutputError::TooLarge(limit)),
            _ => Ok(false),
        }
    }

    /// The output that was uploaded to this URI, or else left out.
    pub fn at(&self, uri: Option<&str>) -> Result<Literal, OutputError> {
        Ok(literal::from_json(&json!(uri), self.r#type)?)
    }

    pub fn parse(&self, bytes: &[u8]) -> Result<Literal, OutputError> {
        let text = str::from_utf8(bytes)?.trim_start_matches('\u{feff}').trim_matches([' ', '\t', '\r', '\n']);
        let read = match self.form {
            Form::Simple(SimpleType::String) => None,
            Form::Simple(_) if text == "null" => Some(Json::Null),
            Form::Simple(SimpleType::Integer) => text.parse::<i64>().ok().map(Json::from),
            Form::Simple(SimpleType::Float) => text.parse().ok().map(proto::float_to_json),
            Form::Simple(SimpleType::Boolean) => match text {
                "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true.into()),
                "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false.into()),
                _ => None,
            },
            Form::Simple(SimpleType::Datetime) => text.parse::<Timestamp>().ok().map(|time| json!(time)),
            Form::Simple(_) => (text == "0").then(|| "0s".into()),
            _ => Some(serde_json::from_str(text)?),
        };
        Ok(literal::from_json(&read.unwrap_or_else(|| text.into()), self.r#type)?)
    }
}

/// The contents of `outputs.pb`.
pub fn success(literals: BTreeMap<String, Literal>) -> Vec<u8> {
    LiteralMap { literals }.encode_to_vec()
}

/// The contents of `error.pb`, for a failure that spends one of the task's own retries.
pub fn failure(code: &str, message: String) -> Vec<u8> {
    let (kind, origin) = (Kind::Recoverable.into(), ErrorKind::User.into());
    let error = ContainerError { code: code.to_owned(), message, kind, origin, ..ContainerError::default() };
    ErrorDocument { error: Some(error) }.encode_to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variable(r#type: &Json) -> proto::Variable {
        proto::Variable { r#type: serde_json::from_value(r#type.clone()).unwrap() }
    }

    fn simple(name: &str) -> Json {
        json!({"simple": name})
    }

    fn optional(r#type: &Json) -> Json {
        json!({"unionType": {"variants": [r#type, simple("NONE")]}})
    }

    #[test]
    fn a_value_is_read_however_a_script_wrote_it() {
        let cases = [
            (" +7\n", simple("INTEGER"), Some(json!(7))),
            ("\u{feff}7\r\n", simple("INTEGER"), Some(json!(7))),
            ("7.5", simple("INTEGER"), None),
            ("", simple("INTEGER"), None),
            ("null", simple("INTEGER"), None),
            ("null", optional(&simple("INTEGER")), Some(json!(null))),
            (".5e1", simple("FLOAT"), Some(json!(5.0))),
            ("+Inf", simple("FLOAT"), Some(json!("inf"))),
            ("True\n", simple("BOOLEAN"), Some(json!(true))),
            ("maybe", simple("BOOLEAN"), None),
            ("\tnull and void\n", simple("STRING"), Some(json!("null and void"))),
            ("2026-01-31T00:30:00+01:00", simple("DATETIME"), Some(json!("2026-01-30T23:30:00Z"))),
            ("1h0m0.5s", simple("DURATION"), Some(json!("3600.5s"))),
            (r#"{"a": [1]}"#, simple("STRUCT"), Some(json!({"a": [1]}))),
            ("[1, 2]", json!({"collectionType": simple("INTEGER")}), Some(json!([1, 2]))),
            ("1 2", json!({"collectionType": simple("INTEGER")}), None),
        ];
        for (text, r#type, want) in cases {
            let got = Output::of(&variable(&r#type)).unwrap().parse(text.as_bytes());
            assert_eq!(got.ok().map(|literal| literal.to_json()), want, "{text:?}");
        }
    }

    #[test]
    fn an_output_is_its_own_name_or_the_only_one_with_an_extension() {
        let cases = [
            ("x.csv x", false, "Ok(Some(\"x\"))"),
            ("x.tar.gz xy.csv", false, "Ok(Some(\"x.tar.gz\"))"),
            ("x.csv x.txt", true, "Err(Ambiguous([\"x.csv\", \"x.txt\"]))"),
            ("xy", false, "Err(Missing)"),
            ("xy", true, "Ok(None)"),
        ];
        for (entries, is_optional, want) in cases {
            let (file, entries) = (json!({"blob": {}}), entries.split(' ').map(str::to_owned).collect::<Vec<_>>());
            let declared = variable(&if is_optional { optional(&file) } else { file });
            assert_eq!(format!("{:?}", Output::of(&declared).unwrap().find("x", &entries)), want);
        }
    }

    #[test]
    fn an_entry_must_suit_its_type() {
        let cases = [
            (simple("STRING"), false, 1024, "Some(Ok(false))"),
            (simple("STRING"), false, 1025, "Some(Err(TooLarge(1024)))"),
            (simple("STRUCT"), false, 1025, "Some(Ok(false))"),
            (json!({"blob": {}}), false, 1 << 40, "Some(Ok(true))"),
            (json!({"blob": {}}), true, 0, "Some(Err(NotAFile))"),
            (json!({"blob": {"dimensionality": "MULTIPART"}}), false, 0, "Some(Err(NotAFolder))"),
            (json!({"collectionType": {"blob": {}}}), true, 0, "None"),
            (json!({"unionType": {"variants": [simple("STRING"), simple("INTEGER")]}}), false, 0, "None"),
        ];
        for (r#type, is_folder, bytes, want) in cases {
            let got = Output::of(&variable(&r#type)).map(|output| output.is_uploaded(is_folder, bytes));
            assert_eq!(format!("{got:?}"), want, "{type}");
        }
    }
}
