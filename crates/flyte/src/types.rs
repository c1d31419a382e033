//! Which values and types may be given where a type is wanted.

use std::fmt;

use crate::proto::{BlobType, Literal, LiteralType, SimpleType, literal::Value, literal_type::Type, primitive, scalar};

impl From<Type> for LiteralType {
    fn from(r#type: Type) -> Self {
        Self { r#type: Some(r#type), ..Self::default() }
    }
}

impl From<SimpleType> for LiteralType {
    fn from(simple: SimpleType) -> Self {
        Type::Simple(simple.into()).into()
    }
}

impl LiteralType {
    pub(crate) fn list_of(item: Self) -> Self {
        Type::CollectionType(Box::new(item)).into()
    }

    pub(crate) fn simple(&self) -> Option<SimpleType> {
        match self.r#type {
            Some(Type::Simple(number)) => number.try_into().ok(),
            _ => None,
        }
    }

    /// The name of its Python type, which only a union's members have.
    pub(crate) fn tag(&self) -> &str {
        self.structure.as_ref().map_or("", |structure| &structure.tag)
    }

    /// A union's members, or else the type itself.
    pub(crate) fn variants(&self) -> &[Self] {
        match &self.r#type {
            Some(Type::UnionType(union)) => &union.variants,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.variants().iter().any(|variant| variant.simple() == Some(SimpleType::None))
    }

    /// Whether every value of `given` may be used as this type. A type that is not known passes.
    pub(crate) fn accepts(&self, given: &Self) -> bool {
        let (Some(wanted), Some(offered)) = (&self.r#type, &given.r#type) else { return true };
        let string = i32::from(SimpleType::String);
        match (wanted, offered) {
            (_, Type::UnionType(union)) => union.variants.iter().all(|variant| self.accepts(variant)),
            (Type::UnionType(union), _) => union.variants.iter().any(|variant| variant.accepts(given)),
            (Type::Simple(a), Type::Simple(b)) => a == b,
            (Type::CollectionType(a), Type::CollectionType(b)) | (Type::MapValueType(a), Type::MapValueType(b)) => {
                a.accepts(b)
            }
            (Type::Blob(a), Type::Blob(b)) => blobs_match(a, b),
            (Type::EnumType(a), Type::EnumType(b)) => b.values.iter().all(|value| a.values.contains(value)),
            (Type::EnumType(_), Type::Simple(simple)) | (Type::Simple(simple), Type::EnumType(_)) => *simple == string,
            (Type::Schema(_) | Type::StructuredDatasetType(_), Type::Schema(_) | Type::StructuredDatasetType(_)) => {
                true
            }
            _ => false,
        }
    }

    /// Whether the value is of this type.
    pub(crate) fn holds(&self, literal: &Literal) -> bool {
        let literal = literal.plain();
        let scalar = match (&self.r#type, &literal.value) {
            (None, _) | (_, Some(Value::OffloadedMetadata(_))) => return true,
            (Some(Type::UnionType(union)), _) => return union.variants.iter().any(|variant| variant.holds(literal)),
            (Some(Type::CollectionType(item)), Some(Value::Collection(list))) => {
                return list.literals.iter().all(|each| item.holds(each));
            }
            (Some(Type::MapValueType(item)), Some(Value::Map(map))) => {
                return map.literals.values().all(|each| item.holds(each));
            }
            _ => literal.scalar(),
        };
        let simple = match scalar {
            Some(scalar::Value::Primitive(primitive)) => match (&primitive.value, &self.r#type) {
                (Some(primitive::Value::StringValue(text)), Some(Type::EnumType(all))) => {
                    return all.values.contains(text);
                }
                (Some(value), _) => value.r#type(),
                (None, _) => return false,
            },
            Some(scalar::Value::Blob(_)) => return matches!(self.r#type, Some(Type::Blob(_))),
            Some(scalar::Value::Schema(_) | scalar::Value::StructuredDataset(_)) => {
                return matches!(self.r#type, Some(Type::Schema(_) | Type::StructuredDatasetType(_)));
            }
            Some(scalar::Value::Binary(_)) if self.simple() == Some(SimpleType::Binary) => return true,
            Some(scalar::Value::Binary(_) | scalar::Value::Generic(_)) => SimpleType::Struct,
            Some(scalar::Value::NoneType(_)) => SimpleType::None,
            Some(scalar::Value::Error(_)) => SimpleType::Error,
            Some(scalar::Value::Union(_)) | None => return false,
        };
        self.simple() == Some(simple)
    }

    /// Drops what only describes the type, so that a changed comment does not change a cache key.
    pub(crate) fn strip(&mut self) {
        self.metadata = None;
        if let Some(annotations) = self.annotation.as_mut().and_then(|annotation| annotation.annotations.as_mut()) {
            annotations.fields.retain(|key, _| key == "cache-key-metadata");
        }
        self.annotation.take_if(|annotation| annotation.annotations.as_ref().is_none_or(|all| all.fields.is_empty()));
        self.structure.iter_mut().flat_map(|structure| structure.dataclass_type.values_mut()).for_each(Self::strip);
        match &mut self.r#type {
            Some(Type::CollectionType(item) | Type::MapValueType(item)) => item.strip(),
            Some(Type::UnionType(union)) => union.variants.iter_mut().for_each(Self::strip),
            _ => {}
        }
    }
}

fn blobs_match(a: &BlobType, b: &BlobType) -> bool {
    a.dimensionality == b.dimensionality && (a.format.is_empty() || b.format.is_empty() || a.format == b.format)
}

impl primitive::Value {
    pub(crate) fn r#type(&self) -> SimpleType {
        match self {
            Self::Integer(_) => SimpleType::Integer,
            Self::FloatValue(_) => SimpleType::Float,
            Self::StringValue(_) => SimpleType::String,
            Self::Boolean(_) => SimpleType::Boolean,
            Self::Datetime(_) => SimpleType::Datetime,
            Self::Duration(_) => SimpleType::Duration,
        }
    }
}

impl fmt::Display for LiteralType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.r#type {
            None => f.write_str("anything"),
            Some(Type::Simple(_)) => f.write_str(&self.simple().unwrap_or_default().as_str_name().to_lowercase()),
            Some(Type::CollectionType(item)) => write!(f, "list[{item}]"),
            Some(Type::MapValueType(item)) => write!(f, "map[{item}]"),
            Some(Type::Blob(blob)) => {
                let kind = if blob.dimensionality == 0 { "file" } else { "directory" };
                if blob.format.is_empty() { f.write_str(kind) } else { write!(f, "{kind}[{}]", blob.format) }
            }
            Some(Type::EnumType(all)) => write!(f, "enum[{}]", all.values.join(", ")),
            Some(Type::Schema(_) | Type::StructuredDatasetType(_)) => f.write_str("dataset"),
            Some(Type::UnionType(union)) => {
                f.write_str(&union.variants.iter().map(Self::to_string).collect::<Vec<_>>().join(" or "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_type_accepts_those_whose_values_it_can_hold() {
        let simple = |name: &str| json!({"simple": name});
        let optional = json!({"unionType": {"variants": [simple("INTEGER"), simple("NONE")]}});
        let cases = [
            (simple("FLOAT"), simple("INTEGER"), false),
            (optional.clone(), simple("INTEGER"), true),
            (simple("INTEGER"), optional.clone(), false),
            (json!({"collectionType": optional}), json!({"collectionType": simple("INTEGER")}), true),
            (json!({"collectionType": simple("STRING")}), json!({"mapValueType": simple("STRING")}), false),
            (simple("STRING"), json!({"enumType": {"values": ["a"]}}), true),
            (json!({"blob": {}}), json!({"blob": {"format": "csv"}}), true),
            (json!({"blob": {}}), json!({"blob": {"dimensionality": "MULTIPART"}}), false),
        ];
        for (wanted, given, want) in cases {
            let read = |value: Value| serde_json::from_value::<LiteralType>(value).unwrap();
            let (wanted, given) = (read(wanted), read(given));
            assert_eq!(wanted.accepts(&given), want, "{given} as {wanted}");
        }
    }
}
