use std::fmt::Display;

/// What a check of one object found. Errors refuse it; warnings reach the user through kubectl.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn refuse(&mut self, field: impl Display, reason: impl Display) {
        self.errors.push(format!("{field}: {reason}"));
    }

    pub fn warn(&mut self, field: impl Display, reason: impl Display) {
        self.warnings.push(format!("{field}: {reason}"));
    }

    /// Refuses the field if the check failed.
    pub fn check<T>(&mut self, field: impl Display, checked: Result<T, impl Display>) {
        if let Err(reason) = checked {
            self.refuse(field, reason);
        }
    }
}
