//! A dataclass that is given as JSON, checked and completed by the JSON schema in its type's `metadata`.

use jiff::civil;
use prost::Message;
use rmpv::Value as Pack;
use serde_json::{Map, Value as Json, json};

use crate::{
    attribute,
    files::{FindLocal, input_uri},
    proto::{self, Literal, LiteralType, PromiseAttribute, promise_attribute::Value as Step, scalar},
    time,
    value_error::{ValueError, brief},
};

const MAX_DEPTH: usize = 64;
/// A `Struct` holds numbers as floats, so a default from here on may have been rounded.
const FIRST_INEXACT: f64 = 9_007_199_254_740_992.0;

/// The steps left for reading one value. A schema is a tenant's, and its unions and defaults can multiply the work.
pub(crate) struct Budget(usize, FindLocal);

impl Budget {
    pub(crate) fn new() -> Self {
        Self::with_files(|_| None)
    }

    pub(crate) fn with_files(find: FindLocal) -> Self {
        Self(2_000_000, find)
    }

    pub(crate) fn uri(&self, json: &Json, wants_folder: Option<bool>) -> Result<String, ValueError> {
        input_uri(json, wants_folder, self.1)
    }

    fn spend(&mut self, steps: usize) -> Result<(), ValueError> {
        self.0 = self.0.saturating_sub(steps);
        if self.0 == 0 { Err(ValueError::TooLarge) } else { Ok(()) }
    }
}

/// A type with no schema, such as a plain `dict`, takes any object.
pub(crate) fn from_json(json: &Json, r#type: &LiteralType, budget: &mut Budget) -> Result<Literal, ValueError> {
    let Some(schema) = &r#type.metadata else { return Ok(attribute::pack(&attribute::from_json(json))) };
    budget.spend(schema.encoded_len() / 16)?;
    let root = proto::struct_to_json(schema);
    Reader { root: &root, budget, depth: 0 }.read(json, &root).map(|value| attribute::pack(&value))
}

/// The field on this path that the value lacks, though its class has it. Only Python knows that field's default.
pub(crate) fn absent_field(value: &Literal, r#type: &LiteralType, path: &[PromiseAttribute]) -> Option<String> {
    let (json, mut names) = (value.to_json(), Vec::new());
    let (mut value, mut r#type) = (&json, r#type);
    for step in path {
        let Some(Step::StringValue(name)) = &step.value else { return None };
        r#type = r#type.structure.as_ref()?.dataclass_type.get(name)?;
        names.push(name.as_str());
        match value.as_object()?.get(name) {
            Some(inner) => value = inner,
            None => return Some(names.join(".")),
        }
    }
    None
}

struct Reader<'a> {
    /// What a `$ref` points into.
    root: &'a Json,
    budget: &'a mut Budget,
    depth: usize,
}

impl Reader<'_> {
    fn read(&mut self, json: &Json, schema: &Json) -> Result<Pack, ValueError> {
        self.budget.spend(1 + json.as_str().map_or(0, str::len) / 16)?;
        if self.depth >= MAX_DEPTH {
            return Err(ValueError::TooDeep(MAX_DEPTH));
        }
        self.depth += 1;
        let value = self.read_any(json, schema);
        self.depth -= 1;
        value
    }

    fn read_any(&mut self, json: &Json, schema: &Json) -> Result<Pack, ValueError> {
        // Python allows `x: int = None`.
        if json.is_null() && schema.get("default") == Some(&Json::Null) {
            return Ok(Pack::Nil);
        }
        let target = schema["$ref"].as_str().and_then(|path| self.root.pointer(path.strip_prefix('#')?));
        if let Some(target) = target.or(schema["allOf"].get(0)) {
            return self.read(json, target);
        }
        if let Some(variants) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            return self.read_union(json, variants);
        }
        let members = schema["enum"].as_array().map(Vec::as_slice).or(schema.get("const").map(std::slice::from_ref));
        if let Some(members) = members {
            self.budget.spend(members.len())?;
            if !members.iter().any(|member| member == json || (json.is_number() && member.as_f64() == json.as_f64())) {
                return Err(ValueError::NotAMember { value: brief(json), members: brief(&json!(members)) });
            }
        }
        let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let mut outcome = Err(ValueError::Untyped);
        for kind in kinds.iter().rev().take(8) {
            outcome = outcome.or_else(|_| self.read_as(json, kind.as_str().unwrap_or_default(), schema));
        }
        outcome
    }

    fn read_union(&mut self, json: &Json, variants: &[Json]) -> Result<Pack, ValueError> {
        self.budget.spend(variants.len())?;
        // A whole number is an integer and "nan" is text, wherever a float stands in the union.
        let (floats, others): (Vec<_>, Vec<_>) = variants.iter().partition(|variant| variant["type"] == "number");
        let mut causes = Vec::new();
        for variant in others.into_iter().chain(floats) {
            match self.read(json, variant) {
                Ok(value) => return Ok(value),
                Err(cause) if variant["type"] != "null" && causes.len() < 3 => causes.push(cause),
                Err(_) => {}
            }
        }
        Err(ValueError::no_variant(&causes))
    }

    fn read_as(&mut self, json: &Json, kind: &str, schema: &Json) -> Result<Pack, ValueError> {
        let format = schema["format"].as_str().unwrap_or_default();
        let value = match (kind, json) {
            ("object", Json::Object(fields)) if schema["properties"].is_object() => {
                return self.read_class(fields, schema);
            }
            ("object", Json::Object(entries)) => return self.read_map(entries, schema),
            ("object", Json::String(uri)) if let Some(field) = uri_field(schema) => {
                return self.read_class(&Map::from_iter([(field.to_owned(), json!(uri))]), schema);
            }
            ("array", Json::Array(items)) => return self.read_list(items, schema),
            ("string", Json::String(text)) => read_text(text, format),
            ("number", Json::String(text)) if format == "time-delta" => {
                time::duration(text).map(|length| length.as_secs_f64().into())
            }
            ("number", _) if format != "integer" => proto::float_from_json(json).map(Pack::from),
            ("integer" | "number", Json::Number(number)) if !number.is_f64() => Some(attribute::from_json(json)),
            ("boolean", Json::Bool(_)) | ("null", Json::Null) | ("", _) => {
                self.budget.spend(json.to_string().len() / 16)?;
                Some(attribute::from_json(json))
            }
            _ => None,
        };
        let name = if !format.is_empty() {
            format
        } else if kind == "number" {
            "float"
        } else {
            kind
        };
        value.ok_or_else(|| ValueError::WrongType { value: brief(json), wanted: name.to_owned() })
    }

    fn read_class(&mut self, given: &Map<String, Json>, schema: &Json) -> Result<Pack, ValueError> {
        let (empty, mut fields) = (Map::new(), Vec::new());
        let declared = schema["properties"].as_object().unwrap_or(&empty);
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        self.budget.spend(declared.len() + required.len())?;
        for (name, json) in given {
            let others = schema.get("additionalProperties").filter(|others| **others != false);
            let Some(field) = declared.get(name).or(others) else {
                return Err(ValueError::UnknownField { name: name.clone(), known: declared.keys().cloned().collect() });
            };
            fields
                .push((name, self.read(json, field).map_err(|cause| ValueError::InField(name.clone(), cause.into()))?));
        }
        let uri_field = uri_field(schema);
        let mut required = required.iter().filter_map(Json::as_str).chain(uri_field);
        if let Some(name) = required.find(|name| !given.contains_key(*name)) {
            return Err(ValueError::MissingField(name.to_owned()));
        }
        if let Some((name, uri)) = fields.iter_mut().find(|(name, _)| uri_field == Some(name.as_str())) {
            let wants_folder = (*name == "path").then(|| schema["title"] == "FlyteDirectory");
            *uri = self.budget.uri(&given[name.as_str()], wants_folder)?.into();
        }
        for (name, field) in declared.iter().filter(|(name, _)| !given.contains_key(*name)) {
            // The task fills in any default that is left out here.
            let is_exact = |default: &&Json| {
                default.as_i64().is_none() || default.as_f64().is_some_and(|it| it.abs() < FIRST_INEXACT)
            };
            if let Some(default) = field.get("default").filter(is_exact) {
                fields.extend(self.read(default, field).ok().map(|value| (name, value)));
            }
        }
        self.budget.spend(1)?;
        // Equal values must come to equal bytes, for the cache's keys.
        fields.sort_by_key(|(name, _)| *name);
        Ok(Pack::Map(fields.into_iter().map(|(name, value)| (name.as_str().into(), value)).collect()))
    }

    fn read_map(&mut self, entries: &Map<String, Json>, schema: &Json) -> Result<Pack, ValueError> {
        let (keys, mut read) = (&schema["propertyNames"], Vec::new());
        for (name, json) in entries {
            let at = |cause| ValueError::InKey(name.clone(), Box::new(cause));
            // JSON has only text for keys.
            let key = self.read(&json!(name), keys).or_else(|cause| match name.parse() {
                Ok(key) => self.read(&key, keys),
                Err(_) => Err(cause),
            });
            read.push((key.map_err(at)?, self.read(json, &schema["additionalProperties"]).map_err(at)?));
        }
        Ok(Pack::Map(read))
    }

    fn read_list(&mut self, items: &[Json], schema: &Json) -> Result<Pack, ValueError> {
        let count = items.len() as u64;
        if let Some(least) = schema["minItems"].as_u64().filter(|least| count < *least) {
            return Err(ValueError::TooFewItems { count, least });
        }
        if let Some(most) = schema["maxItems"].as_u64().filter(|most| count > *most) {
            return Err(ValueError::TooManyItems { count, most });
        }
        let mut read = Vec::new();
        for (index, json) in items.iter().enumerate() {
            let item = schema["prefixItems"].get(index).unwrap_or(&schema["items"]);
            read.push(self.read(json, item).map_err(|cause| ValueError::InItem(index, cause.into()))?);
        }
        Ok(Pack::Array(read))
    }
}

/// For a file, a directory or a dataset: the field that says where it is.
fn uri_field(schema: &Json) -> Option<&'static str> {
    let field = match schema["title"].as_str()? {
        "FlyteFile" | "FlyteDirectory" => "path",
        "StructuredDataset" => "uri",
        _ => return None,
    };
    schema["properties"].get(field).map(|_| field)
}

fn read_text(text: &str, format: &str) -> Option<Pack> {
    match format {
        "date" => text.parse::<civil::Date>().ok().map(|date| date.to_string().into()),
        "date-time" => {
            // Before 3.11, Python does not read the Z.
            let text = text.strip_suffix('Z').map_or_else(|| text.to_owned(), |rest| format!("{rest}+00:00"));
            text.parse::<civil::DateTime>().ok().map(|_| text.into())
        }
        "base64" => {
            let literal: Literal = serde_json::from_value(json!({"scalar": {"binary": {"value": text}}})).ok()?;
            let Some(scalar::Value::Binary(binary)) = literal.scalar() else { return None };
            Some(Pack::Binary(binary.value.clone()))
        }
        _ => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(schema: &Json, given: &Json) -> Result<Json, ValueError> {
        let r#type = serde_json::from_value(json!({"simple": "STRUCT", "metadata": schema})).unwrap();
        from_json(given, &r#type, &mut Budget::new()).map(|literal| literal.to_json())
    }

    #[test]
    fn a_field_gets_its_type_and_its_default_from_the_schema() {
        let of = |kind: &str| json!({"type": kind});
        let inner = json!({"type": "object", "required": ["a"], "properties": {"a": of("integer"), "b": {"type": "number", "default": 1}}});
        let optional = json!({"anyOf": [{"$ref": "#/$defs/Inner"}, of("null")], "default": null});
        let file = json!({"type": "object", "title": "FlyteFile", "properties": {"path": {"type": "string", "default": null}}});
        let pair = json!({"type": "array", "prefixItems": [of("integer"), of("number")], "minItems": 2, "maxItems": 2});
        let by_number = json!({"type": "object", "propertyNames": of("integer"), "additionalProperties": of("number")});
        // The field's schema, what is given for it, and what the task gets.
        let cases = [
            (json!({"type": "number", "default": 0.01}), None, Ok(Some(json!(0.01)))),
            (json!({"type": "number", "default": 1}), None, Ok(Some(json!(1.0)))),
            (json!({"type": "integer", "default": 1_u64 << 60}), None, Ok(None)),
            (of("array"), None, Ok(None)),
            (of("number"), Some(json!(1)), Ok(Some(json!(1.0)))),
            (of("number"), Some(json!("-Infinity")), Ok(Some(json!("-inf")))),
            (of("number"), Some(json!("1")), Err("field x: \"1\" is not of type float")),
            (of("integer"), Some(json!(1.5)), Err("field x: 1.5 is not of type integer")),
            (of("integer"), Some(json!(null)), Err("field x: null is not of type integer")),
            (of("boolean"), Some(json!("false")), Err("field x: \"false\" is not of type boolean")),
            (json!({"type": ["number", "null"]}), Some(json!(2)), Ok(Some(json!(2.0)))),
            (json!({"anyOf": [of("number"), of("integer")]}), Some(json!(2)), Ok(Some(json!(2)))),
            (json!({"enum": ["a", "b"]}), Some(json!("c")), Err(r#"field x: "c" is not one of ["a","b"]"#)),
            (json!({"type": "array", "items": inner}), Some(json!([{"a": 1}])), Ok(Some(json!([{"a": 1, "b": 1.0}])))),
            (optional.clone(), None, Ok(Some(json!(null)))),
            (optional.clone(), Some(json!({})), Err("field x: field a is missing")),
            (optional, Some(json!({"a": 1, "c": 1})), Err("field x: there is no field c; the fields are a, b")),
            (pair.clone(), Some(json!([1, 2])), Ok(Some(json!([1, 2.0])))),
            (pair, Some(json!([1])), Err("field x: it has 1 items, and needs 2")),
            (by_number.clone(), Some(json!({"7": 1})), Ok(Some(json!({"7": 1.0})))),
            (by_number, Some(json!({"k": 1})), Err("field x: key k: \"k\" is not of type integer")),
            (file.clone(), Some(json!("s3://b/k")), Ok(Some(json!({"path": "s3://b/k"})))),
            (file, Some(json!({})), Err("field x: field path is missing")),
            (
                json!({"type": "string", "format": "date"}),
                Some(json!("2026-01-31T00:00:00+01:00")),
                Ok(Some(json!("2026-01-31"))),
            ),
            (
                json!({"type": "string", "format": "date"}),
                Some(json!("soon")),
                Err("field x: \"soon\" is not of type date"),
            ),
            (json!({"type": "number", "format": "time-delta"}), Some(json!("1m")), Ok(Some(json!(60.0)))),
            (json!({}), Some(json!({"any": [1]})), Ok(Some(json!({"any": [1]})))),
        ];
        for (field, given, want) in cases {
            let schema = json!({"type": "object", "properties": {"x": field}, "$defs": {"Inner": inner}});
            let object = |value: Option<Json>| Json::Object(value.into_iter().map(|it| ("x".to_owned(), it)).collect());
            let got = read(&schema, &object(given)).map_err(|error| error.to_string());
            assert_eq!(got, want.map(object).map_err(str::to_owned), "{field}");
        }
    }

    #[test]
    fn a_schema_that_refers_to_itself_without_end_is_an_error() {
        let schema = json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]});
        assert!(read(&schema, &json!({})).is_err());
    }
}
