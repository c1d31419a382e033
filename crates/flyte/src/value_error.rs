//! Why JSON that a person wrote is not a value of the type that is wanted.

use jiff::{Timestamp, civil::Date};
use serde_json::Value as Json;

use crate::status::shorten;

/// Values are held as [`brief`] gives them, since a union tries many types on one large value.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("{value} is not of type {wanted}")]
    WrongType { value: String, wanted: String },
    #[error("{0} is not a file or folder here, a URI, or an absolute path that the task's pod can read")]
    NotAUri(String),
    #[error("{0} is a folder, and a file is wanted")]
    IsAFolder(String),
    #[error("{0} is a file, and a folder is wanted")]
    IsAFile(String),
    #[error("{0} is not a date such as 2026-01-31 or a time such as 2026-01-31T12:00:00Z, now or today-1d")]
    NotATime(String),
    #[error("{0} is not a duration such as 90s, 1h30m, 7d or P1D")]
    NotADuration(String),
    #[error(
        "{text} is on another day in UTC, and flytekit does not record whether a date or a datetime is wanted; write \
         {day} for the date, or {time} for the datetime"
    )]
    AmbiguousDay { text: String, day: Date, time: Timestamp },
    #[error("{value} is not one of {members}")]
    NotAMember { value: String, members: String },
    /// What is wrong with it as each member of a union.
    #[error("{causes}")]
    NoVariant { causes: String },
    #[error("there is no field {name}; the fields are {}", .known.join(", "))]
    UnknownField { name: String, known: Vec<String> },
    #[error("field {0} is missing")]
    MissingField(String),
    #[error("give the field {0}: the workflow reads it, and its default is not in the package")]
    UnknownDefault(String),
    #[error("it has {count} items, and needs {least}")]
    TooFewItems { count: u64, least: u64 },
    #[error("it has {count} items, and takes {most}")]
    TooManyItems { count: u64, most: u64 },
    #[error("it is nested more than {0} deep")]
    TooDeep(usize),
    #[error("it is too large to check against its schema")]
    TooLarge,
    #[error("its schema has no type")]
    Untyped,
    #[error("item {0}: {1}")]
    InItem(usize, Box<Self>),
    #[error("key {0}: {1}")]
    InKey(String, Box<Self>),
    #[error("field {0}: {1}")]
    InField(String, Box<Self>),
}

impl ValueError {
    /// The causes are cut short at once, since a recursive schema would nest millions of them.
    pub(crate) fn no_variant(causes: &[Self]) -> Self {
        let mut causes: Vec<_> = causes.iter().map(ToString::to_string).collect();
        causes.dedup();
        Self::NoVariant { causes: shorten(&causes.join(", and "), 512) }
    }
}

/// The start of a value, for a message.
pub(crate) fn brief(json: &Json) -> String {
    let text = json.to_string();
    let end = text.floor_char_boundary(80);
    format!("{}{}", &text[..end], if end < text.len() { "..." } else { "" })
}

pub(crate) fn check_uri(json: &Json) -> Result<&str, ValueError> {
    let uri = json.as_str().filter(|uri| uri.starts_with('/') || uri.contains("://"));
    uri.ok_or_else(|| ValueError::NotAUri(brief(json)))
}
