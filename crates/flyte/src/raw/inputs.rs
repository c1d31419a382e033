//! The files that a raw container finds its inputs in.

use jiff::SignedDuration;
use prost::Message;
use serde_json::Value as Json;

use crate::proto::{
    self, Blob, Literal, LiteralMap, Primitive, Schema, StructuredDataset, blob_type::BlobDimensionality,
    data_loading_config::LiteralMapFormat, literal::Value, primitive, scalar,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Content {
    Bytes(Vec<u8>),
    Folder,
    /// Of the file at this URI.
    File(String),
    /// Of the folder at this URI, or of the one file that a dataset may be.
    Files(String),
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("{0}: the key {1:?} cannot be the name of a file")]
    BadKey(String, String),
    #[error("{0}: it has no value")]
    NoValue(String),
    #[error(transparent)]
    Damaged(#[from] prost::DecodeError),
    #[error(transparent)]
    Yaml(#[from] serde_saphyr::ser::Error),
}

/// A node's inputs.
pub struct Inputs(LiteralMap);

impl Inputs {
    pub fn read(bytes: &[u8]) -> Result<Self, InputError> {
        let mut inputs = LiteralMap::decode(bytes)?;
        inputs.restore_paths();
        Ok(Self(inputs))
    }

    /// The values that are kept elsewhere, each to be replaced by [`Literal::load`].
    pub fn offloaded(&mut self) -> Vec<&mut Literal> {
        let (mut open, mut found): (Vec<_>, _) = (self.0.literals.values_mut().collect(), Vec::new());
        while let Some(literal) = open.pop() {
            if literal.offloaded().is_some() {
                found.push(literal);
                continue;
            }
            match &mut literal.value {
                Some(Value::Collection(list)) => open.extend(&mut list.literals),
                Some(Value::Map(map)) => open.extend(map.literals.values_mut()),
                _ => {}
            }
        }
        found
    }

    /// What each path is to hold.
    pub fn files(self, folder: &str, format: i32) -> Result<Vec<(String, Content)>, InputError> {
        let (Self(mut inputs), mut files) = (self, Vec::new());
        add_map(&mut inputs, folder, &mut files)?;
        let mut add = |extension, bytes| files.push((format!("{folder}/inputs.{extension}"), Content::Bytes(bytes)));
        add("pb", inputs.encode_to_vec());
        match LiteralMapFormat::try_from(format).unwrap_or_default() {
            LiteralMapFormat::Json => add("json", inputs.to_json().to_string().into()),
            LiteralMapFormat::Yaml => add("yaml", serde_saphyr::to_string(&inputs.to_json())?.into()),
            LiteralMapFormat::Proto => {}
        }
        Ok(files)
    }
}

impl Literal {
    /// Takes the value of an offloaded literal's file.
    pub fn load(&mut self, bytes: &[u8]) -> Result<(), InputError> {
        *self = Self::decode(bytes)?;
        self.restore_paths();
        Ok(())
    }
}

fn add_map(map: &mut LiteralMap, folder: &str, files: &mut Vec<(String, Content)>) -> Result<(), InputError> {
    for (key, literal) in &mut map.literals {
        if matches!(key.as_str(), "" | "." | "..") || key.len() > 255 || key.contains(['/', '\0']) {
            return Err(InputError::BadKey(folder.to_owned(), key.clone()));
        }
        add(literal, format!("{folder}/{key}"), files)?;
    }
    Ok(())
}

/// Leaves the local paths of files in the place of their URIs.
fn add(literal: &mut Literal, path: String, files: &mut Vec<(String, Content)>) -> Result<(), InputError> {
    let value = match &mut literal.value {
        Some(Value::Scalar(scalar)) => scalar.value.as_mut(),
        Some(Value::Collection(list)) => {
            files.push((path.clone(), Content::Folder));
            let mut items = list.literals.iter_mut().enumerate();
            return items.try_for_each(|(index, item)| add(item, format!("{path}/{index}"), files));
        }
        Some(Value::Map(map)) => {
            files.push((path.clone(), Content::Folder));
            return add_map(map, &path, files);
        }
        Some(Value::OffloadedMetadata(_)) | None => None,
    };
    let localize = |uri: &mut String| std::mem::replace(uri, path.clone());
    let content = match value {
        Some(scalar::Value::Union(union)) => {
            let inner = union.value.as_mut().ok_or_else(|| InputError::NoValue(path.clone()))?;
            return add(inner, path, files);
        }
        Some(scalar::Value::Blob(blob)) if is_single(blob) => Content::File(localize(&mut blob.uri)),
        Some(
            scalar::Value::Blob(Blob { uri, .. })
            | scalar::Value::Schema(Schema { uri, .. })
            | scalar::Value::StructuredDataset(StructuredDataset { uri, .. }),
        ) => Content::Files(localize(uri)),
        Some(scalar::Value::Primitive(primitive)) => Content::Bytes(text(primitive).into()),
        Some(scalar::Value::Binary(binary)) => Content::Bytes(binary.value.clone()),
        Some(scalar::Value::Error(error)) => Content::Bytes(error.message.clone().into()),
        Some(scalar::Value::Generic(fields)) => Content::Bytes(proto::struct_to_json(fields).to_string().into()),
        Some(scalar::Value::NoneType(_)) => Content::Bytes("null".into()),
        None => return Err(InputError::NoValue(path)),
    };
    files.push((path, content));
    Ok(())
}

fn is_single(blob: &Blob) -> bool {
    let r#type = blob.metadata.as_ref().and_then(|metadata| metadata.r#type.as_ref());
    r#type.is_none_or(|r#type| r#type.dimensionality() == BlobDimensionality::Single)
}

/// As Go writes it, with no exponent.
pub fn text(primitive: &Primitive) -> String {
    match &primitive.value {
        Some(primitive::Value::FloatValue(number)) if number.is_infinite() => {
            format!("{}Inf", if *number > 0.0 { '+' } else { '-' })
        }
        Some(primitive::Value::FloatValue(number)) => number.to_string(),
        Some(primitive::Value::Duration(length)) => go_duration(proto::duration(length)),
        Some(other) => match Literal::from(other.clone()).to_json() {
            Json::String(text) => text,
            json => json.to_string(),
        },
        None => "null".to_owned(),
    }
}

fn go_duration(length: SignedDuration) -> String {
    const SECOND: u128 = 1_000_000_000;
    let decimal = |nanos: u128, unit: u128| {
        let exact = format!("{}.{:09}", nanos / unit, nanos % unit * (SECOND / unit));
        exact.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let (sign, nanos) = (if length.is_negative() { "-" } else { "" }, length.as_nanos().unsigned_abs());
    let (minutes, seconds) = (nanos / SECOND / 60, decimal(nanos % (60 * SECOND), SECOND));
    match (nanos, minutes) {
        (1..1000, _) => format!("{sign}{nanos}ns"),
        (1000..1_000_000, _) => format!("{sign}{}µs", decimal(nanos, 1000)),
        (1_000_000..SECOND, _) => format!("{sign}{}ms", decimal(nanos, 1_000_000)),
        (_, 0) => format!("{sign}{seconds}s"),
        (_, 1..60) => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn files(x: &Json, format: LiteralMapFormat) -> Result<Vec<(String, Content)>, InputError> {
        let inputs: LiteralMap = serde_json::from_value(json!({"literals": {"x": x}})).unwrap();
        Inputs::read(&inputs.encode_to_vec())?.files("/in", format.into())
    }

    #[test]
    fn a_simple_value_is_written_as_go_writes_it() {
        let cases = [
            (json!({"integer": -3}), "-3"),
            (json!({"boolean": true}), "true"),
            (json!({"stringValue": " a\n"}), " a\n"),
            (json!({"floatValue": 3.0}), "3"),
            (json!({"floatValue": 1e-7}), "0.0000001"),
            (json!({"floatValue": "Infinity"}), "+Inf"),
            (json!({"datetime": "2026-01-31T12:00:00.5Z"}), "2026-01-31T12:00:00.5Z"),
            (json!({"duration": "0s"}), "0s"),
            (json!({"duration": "0.0015s"}), "1.5ms"),
            (json!({"duration": "-70s"}), "-1m10s"),
            (json!({"duration": "86400.25s"}), "24h0m0.25s"),
        ];
        for (primitive, want) in cases {
            let files = files(&json!({"scalar": {"primitive": primitive}}), LiteralMapFormat::Proto).unwrap();
            assert_eq!((&files[0], files.len()), (&("/in/x".to_owned(), Content::Bytes(want.into())), 2));
        }
    }

    #[test]
    fn lists_and_maps_are_folders_and_files_are_known_by_their_local_paths() {
        let folder = json!({"blob": {"uri": "s3://b/d", "metadata": {"type": {"dimensionality": "MULTIPART"}}}});
        let file = json!({"union": {"value": {"scalar": {"blob": {"uri": "local:///s/f"}}}}});
        let items = [folder, file, json!({"noneType": {}})].map(|scalar| json!({"scalar": scalar}));
        let map = |key: &str| json!({"map": {"literals": {key: {"collection": {"literals": items}}}}});
        let mut got = files(&map("k"), LiteralMapFormat::Json).unwrap();
        got.retain(|(path, _)| path != "/in/inputs.pb");
        let want = [
            ("/in/x", Content::Folder),
            ("/in/x/k", Content::Folder),
            ("/in/x/k/0", Content::Files("s3://b/d".into())),
            ("/in/x/k/1", Content::File("/s/f".into())),
            ("/in/x/k/2", Content::Bytes("null".into())),
            ("/in/inputs.json", Content::Bytes(r#"{"x":{"k":["/in/x/k/0","/in/x/k/1",null]}}"#.into())),
        ];
        assert_eq!(got, want.map(|(path, content)| (path.to_owned(), content)));

        let yaml = files(&json!({"scalar": {"primitive": {"integer": 1}}}), LiteralMapFormat::Yaml).unwrap().pop();
        assert_eq!(yaml, Some(("/in/inputs.yaml".to_owned(), Content::Bytes("x: 1\n".into()))));
        for key in ["..", "a/b", ""] {
            assert!(matches!(files(&map(key), LiteralMapFormat::Json), Err(InputError::BadKey(..))), "{key}");
        }
    }

    #[test]
    fn an_offloaded_value_is_found_within_a_list() {
        let x = json!({"collection": {"literals": [{"offloadedMetadata": {"uri": "/s/large"}}]}});
        let mut inputs = Inputs(serde_json::from_value(json!({"literals": {"x": x}})).unwrap());
        inputs.offloaded()[0].load(&Literal::from(primitive::Value::Integer(4)).encode_to_vec()).unwrap();
        assert_eq!(inputs.0.to_json(), json!({"x": [4]}));
    }
}
