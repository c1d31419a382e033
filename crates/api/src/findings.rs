use std::{
    borrow::Borrow,
    fmt::{self, Display},
    ops::Deref,
};

use crate::DecodeError;

/// What a check of one object found. Errors refuse it; warnings reach the user through kubectl.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

impl Findings {
    pub fn refuse(&mut self, field: impl Display, reason: impl Display) {
        self.errors.push(Finding::new(field, reason));
    }

    pub fn warn(&mut self, field: impl Display, reason: impl Display) {
        self.warnings.push(Finding::new(field, reason));
    }

    /// Refuses the field if the check failed.
    pub fn check<T>(&mut self, field: impl Display, checked: Result<T, impl Display>) {
        if let Err(reason) = checked {
            self.refuse(field, reason);
        }
    }
}

/// One error or warning. As a string it reads `field: message`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    text: String,
    message_start: usize,
}

impl Finding {
    const SEPARATOR: &str = ": ";

    pub fn new(field: impl Display, message: impl Display) -> Self {
        let start = format!("{field}{}", Self::SEPARATOR);
        Self { text: format!("{start}{message}"), message_start: start.len() }
    }

    /// One that is about the whole object.
    pub fn general(message: impl Display) -> Self {
        Self { text: message.to_string(), message_start: 0 }
    }

    /// The same, for an object that stands in this field of another.
    pub fn within(&self, parent: impl Display) -> Self {
        Self::new(format_args!("{parent}.{}", self.field()), self.message())
    }

    /// Empty for one that is about the whole object.
    pub fn field(&self) -> &str {
        &self.text[..self.message_start.saturating_sub(Self::SEPARATOR.len())]
    }

    pub fn message(&self) -> &str {
        &self.text[self.message_start..]
    }
}

impl From<DecodeError> for Finding {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Syntax { cause } => Self::general(cause),
            DecodeError::Field { path, cause } => Self::new(path, cause),
        }
    }
}

impl Deref for Finding {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Borrow<str> for Finding {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq<&str> for Finding {
    fn eq(&self, text: &&str) -> bool {
        self.text == *text
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}
