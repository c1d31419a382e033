//! Turns Rust types into the structural schemas that CRDs need.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::RecursiveTransform,
};
use serde_json::{Value, json};

use crate::{Kind, kinds};

/// The schema of `T`, with nothing referred to and nothing nullable.
pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(make_structural)).with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The CRD of a namespaced kind that has one version and a status.
pub(crate) fn crd<Spec: JsonSchema, Status: JsonSchema>(kind: &Kind, description: &str, columns: &[Value]) -> Value {
    let properties = json!({
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "spec": of::<Spec>(),
        "status": of::<Status>(),
    });
    json!({
        "apiVersion": kinds::CRD.api_version,
        "kind": kinds::CRD.name,
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "listKind": format!("{}List", kind.name),
                "plural": kind.plural,
                "singular": kind.name.to_lowercase(),
            },
            "versions": [{
                "name": kind.version(),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "description": description, "properties": properties}},
                "additionalPrinterColumns": columns,
            }],
        },
    })
}

/// A column of `kubectl get`.
pub(crate) fn column(name: &str, r#type: &str, path: &str) -> Value {
    json!({"name": name, "type": r#type, "jsonPath": path})
}

fn make_structural(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    // An `Option` may be left out. The API server drops an explicit null, which comes to the same.
    if let Some(Value::Array(mut choices)) = schema.remove("anyOf")
        && let Value::Object(inner) = choices.swap_remove(0)
    {
        for (key, value) in inner {
            schema.entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        let only = types[0].clone();
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    // The API server knows no unsigned formats, and warns of them.
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".into(), "int32".into());
    }
    schema.retain(|key, value| key != "title" && !value.is_null() && (key != "additionalProperties" || value != false));
}

/// A list that server-side apply merges by each item's `name`.
pub(crate) fn keyed_by_name(schema: &mut Schema) {
    schema.insert("x-kubernetes-list-type".into(), json!("map"));
    schema.insert("x-kubernetes-list-map-keys".into(), json!(["name"]));
}

/// An object that is written whole, so that the API server tracks one owner for it and not one for each field. Those
/// records are much of what a write costs there.
pub(crate) fn atomic(schema: &mut Schema) {
    schema.insert("x-kubernetes-map-type".into(), json!("atomic"));
}

/// A struct whose own defaults apply even when it is left out.
pub(crate) fn default_empty(schema: &mut Schema) {
    schema.insert("default".into(), json!({}));
}

/// Defines a type that stands for a kind of string in `#[schemars(with)]`.
macro_rules! string_schema {
    ($name:ident, $($key:literal: $value:expr),*) => {
        pub(crate) struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", $($key: $value),*})
            }
        }
    };
}

string_schema!(DateTime, "format": "date-time");
string_schema!(DnsLabel, "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$");
string_schema!(Reference, "maxLength": 253, "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$");
