//! Literals, and the plain JSON in which people write and read them.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil, tz::Offset};
use serde_json::{Value as Json, json};

use crate::{
    attribute,
    dataclass::{self, Budget},
    files::FindLocal,
    pickle,
    proto::{
        self, Blob, BlobMetadata, Literal, LiteralCollection, LiteralMap, LiteralType, Primitive, Scalar, Schema,
        SimpleType, StructuredDataset, StructuredDatasetMetadata, TypeStructure, Union, Void,
        blob_type::BlobDimensionality, literal::Value, literal_type::Type, primitive, scalar,
    },
    time,
    value_error::{ValueError, brief},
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
        primitive::Value::FloatValue(number) => proto::float_to_json(*number),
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
    let takes_text = r#type.variants().iter().any(is_text);
    match serde_json::from_str::<Json>(text).ok().or_else(|| python_scalar(text).filter(|_| !takes_text)) {
        Some(Json::String(_)) if takes_text => text.into(),
        Some(json) if from_json(&json, r#type).is_ok() || from_json(&text.into(), r#type).is_err() => json,
        _ => text.into(),
    }
}

/// Those that JSON spells in another way.
fn python_scalar(text: &str) -> Option<Json> {
    let is_number = text.contains(['_', '.']) && !text.starts_with('_') && !text.ends_with('_');
    match (text, text.replace('_', "")) {
        ("True" | "False", _) => Some((text == "True").into()),
        ("None", _) => Some(Json::Null),
        (_, digits) if is_number && digits.contains('.') => {
            serde_json::Number::from_f64(digits.parse().ok()?).map(Json::from)
        }
        (_, digits) => digits.parse::<i64>().ok().filter(|_| is_number).map(Json::from),
    }
}

pub fn from_json(json: &Json, r#type: &LiteralType) -> Result<Literal, ValueError> {
    read(json, r#type, &mut Budget::new())
}

/// Like [`from_json`], where a file or a folder may be a local one.
pub(crate) fn with_files(json: &Json, r#type: &LiteralType, find: FindLocal) -> Result<Literal, ValueError> {
    read(json, r#type, &mut Budget::with_files(find))
}

fn read(json: &Json, r#type: &LiteralType, budget: &mut Budget) -> Result<Literal, ValueError> {
    let mismatch = || ValueError::WrongType { value: brief(json), wanted: r#type.to_string() };
    match r#type.r#type.as_ref().ok_or_else(mismatch)? {
        Type::Simple(_) => match (r#type.simple(), json) {
            (Some(SimpleType::Struct), Json::Object(_)) => dataclass::from_json(json, r#type, budget),
            (Some(SimpleType::Datetime), Json::String(text)) => read_time(text, r#type),
            (Some(SimpleType::Duration), _) => read_duration(json),
            (simple, _) => simple.and_then(|simple| simple_from_json(json, simple)).ok_or_else(mismatch),
        },
        Type::CollectionType(item) => {
            let each =
                |(index, json)| read(json, item, budget).map_err(|cause| ValueError::InItem(index, cause.into()));
            json.as_array()
                .ok_or_else(mismatch)?
                .iter()
                .enumerate()
                .map(each)
                .collect::<Result<_, _>>()
                .map(Literal::list)
        }
        Type::MapValueType(item) => {
            let each = |(key, json): (&String, _)| {
                let value = read(json, item, budget).map_err(|cause| ValueError::InKey(key.clone(), cause.into()))?;
                Ok((key.clone(), value))
            };
            json.as_object().ok_or_else(mismatch)?.iter().map(each).collect::<Result<_, _>>().map(Literal::map)
        }
        Type::EnumType(all) => {
            let chosen = all.values.iter().find(|value| json == *value).ok_or_else(mismatch)?;
            Ok(primitive::Value::StringValue(chosen.clone()).into())
        }
        Type::UnionType(union) => {
            // A whole number is an integer, and a time of day is a datetime, wherever a float or a date stands.
            let has_time = json.as_str().is_some_and(|text| text.contains(':'));
            let mut variants: Vec<_> = union.variants.iter().collect();
            variants.sort_by_key(|it| it.simple() == Some(SimpleType::Float) || (has_time && it.tag() == "date"));
            variants.sort_by_key(|it| pickle::is_any(it));
            let mut causes = Vec::new();
            for variant in variants {
                match read(json, variant, budget) {
                    Ok(literal) => return Ok(literal.in_union(variant.clone())),
                    Err(cause) if variant.simple() != Some(SimpleType::None) => causes.push(cause),
                    Err(_) => {}
                }
            }
            // With one type besides None, or an object, the cause says more than the type's name.
            let shows_causes = causes.len() == 1 || json.is_object();
            Err(if shows_causes { ValueError::no_variant(&causes) } else { mismatch() })
        }
        Type::Blob(blob)
            if pickle::is_any(r#type)
                && let Some(uri) = pickle::uri_of(json) =>
        {
            let metadata = Some(BlobMetadata { r#type: Some(blob.clone()) });
            Ok(scalar::Value::Blob(Blob { metadata, uri }).into())
        }
        Type::Blob(blob) => {
            let metadata = Some(BlobMetadata { r#type: Some(blob.clone()) });
            let uri = budget.uri(json, Some(blob.dimensionality() == BlobDimensionality::Multipart))?;
            Ok(scalar::Value::Blob(Blob { metadata, uri }).into())
        }
        Type::Schema(schema) => {
            Ok(scalar::Value::Schema(Schema { uri: budget.uri(json, None)?, r#type: Some(schema.clone()) }).into())
        }
        Type::StructuredDatasetType(dataset) => {
            let metadata = Some(StructuredDatasetMetadata { structured_dataset_type: Some(dataset.clone()) });
            Ok(scalar::Value::StructuredDataset(StructuredDataset { uri: budget.uri(json, None)?, metadata }).into())
        }
    }
}

/// A `date` travels as a time, of which the task takes the day in UTC. Only within a union does its type say so.
fn read_time(text: &str, r#type: &LiteralType) -> Result<Literal, ValueError> {
    let mismatch = || ValueError::NotATime(brief(&json!(text)));
    let written = text.strip_suffix(['Z', 'z']).unwrap_or(text).parse::<civil::DateTime>().map_err(|_| mismatch())?;
    let day = written.date();
    let time = if r#type.tag() == "date" {
        Offset::UTC.to_timestamp(day.into()).map_err(|_| mismatch())?
    } else {
        time::instant(text).ok_or_else(mismatch)?
    };
    let is_another_day = Offset::UTC.to_datetime(time).date() != day;
    if is_another_day && r#type.tag() != "datetime" {
        return Err(ValueError::AmbiguousDay { text: text.to_owned(), day, time });
    }
    Ok(primitive::Value::Datetime(proto::timestamp(time).normalized()).into())
}

fn read_duration(json: &Json) -> Result<Literal, ValueError> {
    let length = json.as_str().and_then(time::duration).ok_or_else(|| ValueError::NotADuration(brief(json)))?;
    let length = prost_types::Duration { seconds: length.as_secs(), nanos: length.subsec_nanos() };
    Ok(primitive::Value::Duration(length).into())
}

fn simple_from_json(json: &Json, simple: SimpleType) -> Option<Literal> {
    let primitive = match simple {
        SimpleType::None => return json.is_null().then(Literal::none),
        SimpleType::Binary => return serde_json::from_value(json!({"scalar": {"binary": json.as_object()?}})).ok(),
        SimpleType::Error | SimpleType::Struct | SimpleType::Datetime | SimpleType::Duration => return None,
        SimpleType::Integer => primitive::Value::Integer(json.as_i64()?),
        SimpleType::Float => primitive::Value::FloatValue(proto::float_from_json(json)?),
        SimpleType::String => primitive::Value::StringValue(json.as_str()?.to_owned()),
        SimpleType::Boolean => primitive::Value::Boolean(json.as_bool()?),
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
            ("None", either.clone(), Ok(json!("None"))),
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
            ("1d", simple("DURATION"), Ok(json!("86400s"))),
            ("90", simple("DURATION"), Err("90 is not a duration such as 90s, 1h30m, 7d or P1D")),
            ("True", simple("BOOLEAN"), Ok(json!(true))),
            ("True", simple("STRING"), Ok(json!("True"))),
            ("1_000", simple("INTEGER"), Ok(json!(1000))),
            (".5", simple("FLOAT"), Ok(json!(0.5))),
            ("-.inf", simple("FLOAT"), Ok(json!("-inf"))),
            ("inf", simple("FLOAT"), Ok(json!("inf"))),
            ("-inf", simple("FLOAT"), Ok(json!("-inf"))),
            ("nan", simple("FLOAT"), Ok(json!("NaN"))),
        ];
        for (text, r#type, want) in cases {
            let r#type: LiteralType = serde_json::from_value(r#type).unwrap();
            let literal = from_json(&typed(text, &r#type), &r#type);
            assert!(literal.iter().all(|literal| r#type.holds(literal)), "{text} as {type}");
            let got = literal.map(|literal| literal.to_json()).map_err(|error| error.to_string());
            assert_eq!(got, want.map_err(str::to_owned), "{text} as {type}");
        }
    }

    #[test]
    fn a_date_is_never_taken_for_another_day() {
        let tagged = |tags: &[&str]| {
            let variant = |tag| json!({"simple": "DATETIME", "structure": {"tag": tag}});
            json!({"unionType": {"variants": tags.iter().map(variant).collect::<Json>()}})
        };
        let (either, midnight) = (json!({"simple": "DATETIME"}), "2026-01-31T00:00:00+01:00");
        let cases = [
            ("2026-01-31", either.clone(), Ok("2026-01-31T00:00:00Z")),
            ("2026-01-31T00:00:00-05:00", either.clone(), Ok("2026-01-31T05:00:00Z")),
            ("2026-01-31T12:00:00+09:00", either.clone(), Ok("2026-01-31T03:00:00Z")),
            ("2026-01-31T20:00:00-05:00", either.clone(), Err("or 2026-02-01T01:00:00Z for the datetime")),
            ("2026-01-31T08:00:00+09:00", either.clone(), Err("write 2026-01-31 for the date")),
            ("2026-01-31T12:00:00", either.clone(), Ok("2026-01-31T12:00:00Z")),
            ("2026-01-31 23:30", either.clone(), Ok("2026-01-31T23:30:00Z")),
            ("2026-01-31T12:00:00[Asia/Tokyo]", either.clone(), Err("is not a date such as")),
            ("31/01/2026", either.clone(), Err("is not a date such as")),
            (midnight, either, Err("write 2026-01-31 for the date, or 2026-01-30T23:00:00Z for the datetime")),
            (midnight, tagged(&["date"]), Ok("2026-01-31T00:00:00Z")),
            (midnight, tagged(&["date", "datetime"]), Ok("2026-01-30T23:00:00Z")),
        ];
        for (text, r#type, want) in cases {
            match (from_json(&json!(text), &serde_json::from_value(r#type).unwrap()), want) {
                (Ok(literal), Ok(want)) => assert_eq!(literal.to_json(), want, "{text}"),
                (Err(cause), Err(want)) => assert!(cause.to_string().contains(want), "{text}: {cause}"),
                (got, _) => panic!("{text}: {got:?}"),
            }
        }
    }
}
