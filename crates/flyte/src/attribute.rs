//! Attribute paths into dataclasses, which travel as msgpack or, from older tasks, as a protobuf `Struct`.

use prost_types::value::Kind;
use rmpv::Value as Pack;
use serde_json::{Value as Json, json};

use crate::proto::{self, Binary, Literal, PromiseAttribute, primitive, promise_attribute::Value as Step, scalar};

const MSGPACK: &str = "msgpack";
const MAX_DEPTH: usize = 128;

#[derive(Debug, thiserror::Error)]
pub(crate) enum AttributeError {
    #[error("a binary value tagged {0:?} has no attributes")]
    NotMsgpack(String),
    #[error("the msgpack is damaged: {0}")]
    Damaged(#[from] rmpv::decode::Error),
    #[error("there is no attribute {0:?}")]
    NoAttribute(String),
    #[error("there is no item {0}")]
    NoItem(i32),
    #[error("a step of the attribute path is empty")]
    EmptyStep,
}

pub(crate) fn unpack(binary: &Binary) -> Result<Pack, AttributeError> {
    if binary.tag != MSGPACK {
        return Err(AttributeError::NotMsgpack(binary.tag.clone()));
    }
    Ok(rmpv::decode::read_value_with_max_depth(&mut &*binary.value, MAX_DEPTH)?)
}

pub(crate) fn pack(value: &Pack) -> Literal {
    let mut bytes = Vec::new();
    // Writing to a vector cannot fail.
    let _ = rmpv::encode::write_value(&mut bytes, value);
    scalar::Value::Binary(Binary { value: bytes, tag: MSGPACK.into() }).into()
}

pub(crate) fn from_json(json: &Json) -> Pack {
    match json {
        Json::Null => Pack::Nil,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => (number.as_i64().map(Pack::from))
            .or(number.as_u64().map(Pack::from))
            .unwrap_or_else(|| number.as_f64().unwrap_or_default().into()),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Pack::Array(items.iter().map(from_json).collect()),
        Json::Object(fields) => {
            Pack::Map(fields.iter().map(|(name, value)| (name.as_str().into(), from_json(value))).collect())
        }
    }
}

pub(crate) fn to_json(value: &Pack) -> Json {
    match value {
        Pack::Nil => Json::Null,
        Pack::Boolean(truth) => json!(truth),
        Pack::Integer(number) => number.as_i64().map_or_else(|| json!(number.as_u64()), Json::from),
        Pack::F32(number) => proto::float_to_json((*number).into()),
        Pack::F64(number) => proto::float_to_json(*number),
        Pack::String(text) => json!(String::from_utf8_lossy(text.as_bytes())),
        Pack::Binary(bytes) | Pack::Ext(_, bytes) => json!(bytes),
        Pack::Array(items) => items.iter().map(to_json).collect(),
        Pack::Map(fields) => {
            let name = |key: &Pack| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            fields.iter().map(|(key, value)| (name(key), to_json(value))).collect()
        }
    }
}

/// Negative indexes count from the end, as they do in the Python that they come from.
pub(crate) fn item<T>(items: &[T], index: i32) -> Option<&T> {
    let distance = index.unsigned_abs() as usize;
    items.get(if index < 0 { items.len().checked_sub(distance)? } else { distance })
}

pub(crate) fn missing(step: &PromiseAttribute) -> AttributeError {
    match &step.value {
        Some(Step::StringValue(key)) => AttributeError::NoAttribute(key.clone()),
        Some(Step::IntValue(index)) => AttributeError::NoItem(*index),
        None => AttributeError::EmptyStep,
    }
}

/// Follows a path that is not empty into a scalar.
pub(crate) fn follow(scalar: Option<&scalar::Value>, path: &[PromiseAttribute]) -> Result<Literal, AttributeError> {
    match scalar {
        Some(scalar::Value::Binary(binary)) => follow_msgpack(&unpack(binary)?, path),
        Some(scalar::Value::Generic(fields)) => follow_struct(fields, path),
        _ => Err(path.first().map_or(AttributeError::EmptyStep, missing)),
    }
}

fn follow_msgpack(root: &Pack, path: &[PromiseAttribute]) -> Result<Literal, AttributeError> {
    let mut value = root;
    for step in path {
        let next = match (value, &step.value) {
            (Pack::Array(items), Some(Step::IntValue(index))) => item(items, *index),
            (Pack::Map(fields), Some(step)) => {
                let wanted = match step {
                    Step::StringValue(key) => Pack::from(key.as_str()),
                    Step::IntValue(key) => Pack::from(*key),
                };
                fields.iter().find(|(key, _)| *key == wanted).map(|(_, value)| value)
            }
            _ => None,
        };
        value = next.ok_or_else(|| missing(step))?;
    }
    Ok(match value {
        Pack::Array(items) => Literal::list(items.iter().map(pack).collect()),
        _ => as_primitive(value).unwrap_or_else(|| pack(value)),
    })
}

fn as_primitive(value: &Pack) -> Option<Literal> {
    let primitive = match value {
        Pack::Boolean(truth) => primitive::Value::Boolean(*truth),
        Pack::Integer(number) => primitive::Value::Integer(number.as_i64()?),
        Pack::F32(_) | Pack::F64(_) => primitive::Value::FloatValue(value.as_f64()?),
        Pack::String(text) => primitive::Value::StringValue(text.as_str()?.to_owned()),
        _ => return None,
    };
    Some(primitive.into())
}

fn follow_struct(root: &prost_types::Struct, path: &[PromiseAttribute]) -> Result<Literal, AttributeError> {
    let root = Kind::StructValue(root.clone());
    let mut value = Some(&root);
    for step in path {
        let next = match (value, &step.value) {
            (Some(Kind::ListValue(list)), Some(Step::IntValue(index))) => item(&list.values, *index),
            (Some(Kind::StructValue(inner)), Some(Step::StringValue(key))) => inner.fields.get(key),
            _ => None,
        };
        value = next.ok_or_else(|| missing(step))?.kind.as_ref();
    }
    Ok(from_struct(value))
}

/// The task that wrote a `Struct` may not read msgpack, so its parts stay as they were.
fn from_struct(value: Option<&Kind>) -> Literal {
    match value {
        None | Some(Kind::NullValue(_)) => Literal::none(),
        Some(Kind::BoolValue(truth)) => primitive::Value::Boolean(*truth).into(),
        Some(Kind::StringValue(text)) => primitive::Value::StringValue(text.clone()).into(),
        Some(Kind::NumberValue(number)) => {
            number.to_string().parse().map_or(primitive::Value::FloatValue(*number), primitive::Value::Integer).into()
        }
        Some(Kind::ListValue(list)) => {
            Literal::list(list.values.iter().map(|each| from_struct(each.kind.as_ref())).collect())
        }
        Some(Kind::StructValue(inner)) => scalar::Value::Generic(inner.clone()).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_and_infinity_are_shown_and_passed_on_as_such() {
        for (number, shown) in [(f64::NAN, "NaN"), (f64::INFINITY, "inf"), (f64::NEG_INFINITY, "-inf")] {
            let fields = [("loss".to_owned(), Kind::NumberValue(number).into())].into();
            let in_struct = scalar::Value::Generic(prost_types::Struct { fields }).into();
            for outer in [pack(&Pack::Map(vec![("loss".into(), number.into())])), in_struct] {
                assert_eq!(outer.to_json(), json!({"loss": shown}));
                let step = PromiseAttribute { value: Some(Step::StringValue("loss".into())) };
                let inner = follow(outer.scalar(), &[step]).unwrap();
                assert!(proto::LiteralType::from(proto::SimpleType::Float).holds(&inner), "{inner:?}");
                assert_eq!(inner.to_json(), shown);
            }
        }
    }
}
