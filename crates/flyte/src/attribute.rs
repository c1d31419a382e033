//! Attribute paths into dataclasses, which travel as msgpack or, from older tasks, as a protobuf `Struct`.

use rmpv::Value as Pack;
use serde_json::{Value as Json, json};

use crate::proto::{self, Binary, Literal, PromiseAttribute, primitive, promise_attribute::Value as Step, scalar};

const MSGPACK: &str = "msgpack";
const MAX_DEPTH: usize = 128;

pub(crate) fn unpack(binary: &Binary) -> Result<Pack, String> {
    if binary.tag != MSGPACK {
        return Err(format!("a binary value tagged {:?} has no attributes", binary.tag));
    }
    rmpv::decode::read_value_with_max_depth(&mut &*binary.value, MAX_DEPTH)
        .map_err(|cause| format!("the msgpack is damaged: {cause}"))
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
        Pack::F32(_) | Pack::F64(_) => json!(value.as_f64()),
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

pub(crate) fn missing(step: &PromiseAttribute) -> String {
    match &step.value {
        Some(Step::StringValue(key)) => format!("there is no attribute {key:?}"),
        Some(Step::IntValue(index)) => format!("there is no item {index}"),
        None => "a step of the attribute path is empty".to_owned(),
    }
}

/// Follows a path that is not empty into a scalar.
pub(crate) fn follow(scalar: Option<&scalar::Value>, path: &[PromiseAttribute]) -> Result<Literal, String> {
    let (root, is_struct) = match scalar {
        Some(scalar::Value::Binary(binary)) => (unpack(binary)?, false),
        Some(scalar::Value::Generic(fields)) => (from_json(&proto::struct_to_json(fields)), true),
        _ => return Err(path.first().map(missing).unwrap_or_default()),
    };
    let mut value = &root;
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
        _ if is_struct => from_struct(value),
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

/// The task that wrote a `Struct` may not read msgpack, so its parts stay as they were.
fn from_struct(value: &Pack) -> Literal {
    match value {
        Pack::Array(items) => Literal::list(items.iter().map(from_struct).collect()),
        Pack::Map(_) => serde_json::from_value(json!({"scalar": {"generic": to_json(value)}})).unwrap_or_default(),
        _ => as_primitive(value).unwrap_or_else(Literal::none),
    }
}
