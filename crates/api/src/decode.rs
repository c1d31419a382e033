use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("{cause}")]
    Syntax { cause: String },
    #[error("{path}: {cause}")]
    Field { path: String, cause: String },
}

impl DecodeError {
    /// The field that is wrong, such as `spec.podSets[0].count`.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Syntax { .. } => None,
            Self::Field { path, .. } => Some(path),
        }
    }
}

/// Decodes JSON, naming the field in any error.
pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T, DecodeError> {
    serde_json::from_str(json).map_err(|plain| {
        // Tracking the path costs allocations, so it is done only on a second try. That reads a `Value`, whose errors
        // have no line and column: they would be those of a text that the user never saw.
        let tracked = serde_json::from_str::<Value>(json).map(serde_path_to_error::deserialize::<_, T>);
        match tracked {
            Ok(Err(error)) => DecodeError::Field { path: error.path().to_string(), cause: error.inner().to_string() },
            _ => DecodeError::Syntax { cause: plain.to_string() },
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::Pod;

    #[test]
    fn an_error_names_the_field_or_else_the_position() {
        let error = |json| decode::<Pod>(json).unwrap_err().to_string();
        let wrong_type = r#"{"spec": {"a": [1]}, "status": {"phase": 3}}"#;
        assert_eq!(error(wrong_type), "status.phase: invalid type: integer `3`, expected a string");
        assert_eq!(error("{"), "EOF while parsing an object at line 1 column 1");
    }
}
