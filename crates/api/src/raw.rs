use std::{borrow::Cow, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{DecodeError, decode};

/// JSON kept as its text, so that it stays small and fields newer than our types survive.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RawJson(Option<Arc<RawValue>>);

impl RawJson {
    /// The text; an absent value reads as an empty object.
    pub fn get(&self) -> &str {
        self.0.as_deref().map_or("{}", RawValue::get)
    }

    /// Reads the fields that `T` knows.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode(self.get())
    }

    /// `Null` only if the JSON is nested too deeply to load.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.get()).unwrap_or_default()
    }
}

impl From<&Value> for RawJson {
    fn from(value: &Value) -> Self {
        Self(serde_json::value::to_raw_value(value).ok().map(Arc::from))
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get() || self.to_value() == other.to_value()
    }
}

impl JsonSchema for RawJson {
    fn schema_name() -> Cow<'static, str> {
        "RawJson".into()
    }

    // Atomic, so that the API server tracks one owner for the whole value, which makes every write cheaper.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
    }
}
