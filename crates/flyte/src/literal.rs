//! Literals, and the plain JSON in which people write and read them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};

use crate::{
    attribute,
    proto::{
        self, Blob, BlobMetadata, Literal, LiteralCollection, LiteralMap, LiteralType, Primitive, Scalar, Schema,
        SimpleType, StructuredDataset, StructuredDatasetMetadata, TypeStructure, Union, Void, literal::Value,
        literal_type::Type, primitive, scalar,
    },
};

impl From<Value> for Literal {
    fn from(value: Value) -> Self {
        Self { value: Some(value), ..Self::default() }
    }
}

impl From<scalar::Value> for Literal {
    fn from(value: scalar::Value) -> Self {
        Value::Scalar(Scalar { value: Some(value) }.into()).into()
    }
}

impl From<primitive::Value> for Literal {
    fn from(value: primitive::Value) -> Self {
        scalar::Value::Primitive(Primitive { value: Some(value) }).into()
    }
}

impl Literal {
    pub fn none() -> Self {
        scalar::Value::NoneType(Void {}).into()
    }

    pub fn list(literals: Vec<Self>) -> Self {
        Value::Collection(LiteralCollection { literals }).into()
    }

    pub(crate) fn map(literals: BTreeMap<String, Self>) -> Self {
        Value::Map(LiteralMap { literals }).into()
    }

    /// What a failure node gets as `err`.
    pub fn error(failed_node_id: String, message: String) -> Self {
        let structure = Some(TypeStructure { tag: "FlyteError".into(), ..TypeStructure::default() });
        let error = scalar::Value::Error(proto::Error { failed_node_id, message });
        Self::from(error).in_union(LiteralType { structure, ..SimpleType::Error.into() })
    }

    fn in_union(self, r#type: LiteralType) -> Self {
        scalar::Value::Union(Union { value: Some(self.into()), r#type: Some(r#type) }.into()).into()
    }

    pub fn scalar(&self) -> Option<&scalar::Value> {
        match &self.value {
            Some(Value::Scalar(scalar)) => scalar.value.as_ref(),
            _ => None,
        }
    }

    /// The value inside any unions.
    pub fn plain(&self) -> &Self {
        match self.scalar() {
            Some(scalar::Value::Union(union)) => union.value.as_deref().map_or(self, Self::plain),
            _ => self,
        }
    }

    pub fn items(&self) -> Option<&[Self]> {
        match &self.plain().value {
            Some(Value::Collection(list)) => Some(&list.literals),
            _ => None,
        }
    }

    /// Where the value is kept, if it was too large to travel inline.
    pub fn offloaded(&self) -> Option<&str> {
        match &self.plain().value {
            Some(Value::OffloadedMetadata(offloaded)) => Some(&offloaded.uri),
            _ => None,
        }
    }

    /// Files, datasets and offloaded values become their URIs.
    pub fn to_json(&self) -> Json {
        let literal = self.plain();
        match (&literal.value, literal.scalar()) {
            (Some(Value::Collection(list)), _) => list.literals.iter().map(Self::to_json).collect(),
            (Some(Value::Map(map)), _) => map.to_json(),
            (Some(Value::OffloadedMetadata(offloaded)), _) => json!({"offloaded": offloaded.uri}),
            (_, Some(scalar::Value::Primitive(primitive))) => {
                primitive.value.as_ref().map_or(Json::Null, primitive_json)
            }
            (_, Some(scalar::Value::Blob(Blob { uri, .. }) | scalar::Value::Schema(Schema { uri, .. }))) => json!(uri),
            (_, Some(scalar::Value::StructuredDataset(dataset))) => json!(dataset.uri),
            (_, Some(scalar::Value::Generic(fields))) => proto::struct_to_json(fields),
            (_, Some(scalar::Value::Error(error))) => json!(error),
            (_, Some(scalar::Value::Binary(binary))) => attribute::unpack(binary).map_or_else(
                |_| serde_json::to_value(literal).unwrap_or_default()["scalar"]["binary"].take(),
                |value| attribute::to_json(&value),
            ),
            (_, Some(scalar::Value::NoneType(_) | scalar::Value::Union(_)) | None) => Json::Null,
        }
    }
}

impl LiteralMap {
    pub fn to_json(&self) -> Json {
        self.literals.iter().map(|(name, literal)| (name.clone(), literal.to_json())).collect()
    }
}

fn primitive_json(value: &primitive::Value) -> Json {
    match value {
        primitive::Value::Integer(number) => json!(number),
        primitive::Value::FloatValue(number) if number.is_finite() => json!(number),
        primitive::Value::FloatValue(number) => json!(number.to_string()),
        primitive::Value::StringValue(text) => json!(text),
        primitive::Value::Boolean(truth) => json!(truth),
        primitive::Value::Datetime(time) => {
            json!(Timestamp::new(time.seconds, time.nanos.clamp(0, 999_999_999)).ok())
        }
        primitive::Value::Duration(length) => json!(format!("{}s", proto::duration(length).as_secs_f64())),
    }
}

/// The value that was typed on a command line: JSON if that gives the type, and otherwise the text itself.
pub fn typed(text: &str, r#type: &LiteralType) -> Json {
    let is_text = |variant: &LiteralType| variant.simple() == Some(SimpleType::String);
    match serde_json::from_str::<Json>(text) {
        Ok(Json::String(_)) if r#type.variants().iter().any(is_text) => text.into(),
        Ok(json) if from_json(&json, r#type).is_ok() || from_json(&text.into(), r#type).is_err() => json,
        _ => text.into(),
    }
}

pub fn from_json(json: &Json, r#type: &LiteralType) -> Result<Literal, String> {
    let misfit = || {
        let text = json.to_string();
        let end = text.floor_char_boundary(80);
        format!("{}{} is not of type {type}", &text[..end], if end < text.len() { "..." } else { "" })
    };
    let uri = || match json.as_str() {
        Some(uri) if uri.starts_with('/') || uri.contains("://") => Ok(uri.to_owned()),
        _ => Err(format!("{}: give a URI or an absolute path that the task's pod can read", misfit())),
    };
    match r#type.r#type.as_ref().ok_or_else(misfit)? {
        Type::Simple(_) => r#type.simple().and_then(|simple| simple_from_json(json, simple)).ok_or_else(misfit),
        Type::CollectionType(item) => {
            let each = |(index, json)| from_json(json, item).map_err(|cause| format!("item {index}: {cause}"));
            json.as_array()
                .ok_or_else(misfit)?
                .iter()
                .enumerate()
                .map(each)
                .collect::<Result<_, _>>()
                .map(Literal::list)
        }
        Type::MapValueType(item) => {
            let each = |(key, json): (&String, _)| {
                from_json(json, item).map(|value| (key.clone(), value)).map_err(|cause| format!("key {key}: {cause}"))
            };
            json.as_object().ok_or_else(misfit)?.iter().map(each).collect::<Result<_, _>>().map(Literal::map)
        }
        Type::EnumType(all) => {
            let chosen = all.values.iter().find(|value| json == *value).ok_or_else(misfit)?;
            Ok(primitive::Value::StringValue(chosen.clone()).into())
        }
        Type::UnionType(union) => {
            // A whole number is an integer, wherever a float stands in the union.
            let mut variants: Vec<_> = union.variants.iter().collect();
            variants.sort_by_key(|variant| variant.simple() == Some(SimpleType::Float));
            let fit = |variant: &LiteralType| Some(from_json(json, variant).ok()?.in_union(variant.clone()));
            variants.into_iter().find_map(fit).ok_or_else(misfit)
        }
        Type::Blob(blob) => {
            let metadata = Some(BlobMetadata { r#type: Some(blob.clone()) });
            Ok(scalar::Value::Blob(Blob { metadata, uri: uri()? }).into())
        }
        Type::Schema(schema) => Ok(scalar::Value::Schema(Schema { uri: uri()?, r#type: Some(schema.clone()) }).into()),
        Type::StructuredDatasetType(dataset) => {
            let metadata = Some(StructuredDatasetMetadata { structured_dataset_type: Some(dataset.clone()) });
            Ok(scalar::Value::StructuredDataset(StructuredDataset { uri: uri()?, metadata }).into())
        }
    }
}

fn simple_from_json(json: &Json, simple: SimpleType) -> Option<Literal> {
    let primitive = match simple {
        SimpleType::None => return json.is_null().then(Literal::none),
        SimpleType::Struct => return json.is_object().then(|| attribute::pack(&attribute::from_json(json))),
        SimpleType::Binary => return serde_json::from_value(json!({"scalar": {"binary": json.as_object()?}})).ok(),
        SimpleType::Error => return None,
        SimpleType::Integer => primitive::Value::Integer(json.as_i64()?),
        SimpleType::Float => primitive::Value::FloatValue(json.as_f64()?),
        SimpleType::String => primitive::Value::StringValue(json.as_str()?.to_owned()),
        SimpleType::Boolean => primitive::Value::Boolean(json.as_bool()?),
        SimpleType::Datetime => {
            let time: Timestamp = json.as_str()?.parse().ok()?;
            let exact = prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() };
            primitive::Value::Datetime(exact.normalized())
        }
        SimpleType::Duration => {
            let length: SignedDuration = json.as_str()?.parse().ok()?;
            primitive::Value::Duration(prost_types::Duration {
                seconds: length.as_secs(),
                nanos: length.subsec_nanos(),
            })
        }
    };
    Some(primitive.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_text_becomes_a_literal_of_the_type_or_says_why_not() {
        let simple = |name: &str| json!({"simple": name});
        let either = json!({"unionType": {"variants": [simple("STRING"), simple("INTEGER"), simple("NONE")]}});
        let cases = [
            ("7", simple("INTEGER"), Ok(json!(7))),
            ("7", simple("FLOAT"), Ok(json!(7.0))),
            ("7", simple("STRING"), Ok(json!("7"))),
            (r#""a""#, simple("STRING"), Ok(json!("\"a\""))),
            ("1.5", simple("INTEGER"), Err("1.5 is not of type integer")),
            ("yes", simple("BOOLEAN"), Err("\"yes\" is not of type boolean")),
            ("1h30m", simple("DURATION"), Ok(json!("5400s"))),
            ("1969-12-31T23:59:59.5Z", simple("DATETIME"), Ok(json!("1969-12-31T23:59:59.5Z"))),
            (r#"{"a":[1,2.5,null]}"#, simple("STRUCT"), Ok(json!({"a": [1, 2.5, null]}))),
            (r#"[1,"x"]"#, json!({"collectionType": simple("INTEGER")}), Err("item 1: \"x\" is not of type integer")),
            (r#"{"k":true}"#, json!({"mapValueType": simple("BOOLEAN")}), Ok(json!({"k": true}))),
            ("7", either.clone(), Ok(json!(7))),
            ("null", either.clone(), Ok(json!(null))),
            ("word", either, Ok(json!("word"))),
            ("c", json!({"enumType": {"values": ["a", "b"]}}), Err("\"c\" is not of type enum[a, b]")),
            ("s3://b/k", json!({"blob": {}}), Ok(json!("s3://b/k"))),
        ];
        for (text, r#type, want) in cases {
            let r#type: LiteralType = serde_json::from_value(r#type).unwrap();
            let literal = from_json(&typed(text, &r#type), &r#type);
            assert!(literal.iter().all(|literal| r#type.holds(literal)), "{text} as {type}");
            assert_eq!(literal.map(|literal| literal.to_json()), want.map_err(str::to_owned), "{text} as {type}");
        }
    }
}
