use std::fmt::Display;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SelectorError {
    #[error("{0}")]
    Failed(String),
    #[error("Berth does not have the function {0}")]
    UnknownFunction(String),
    #[error("it is too complex")]
    TooComplex,
    #[error("the older templates of its namespace have too many different selectors")]
    TooMany,
    #[error("its result is not a boolean")]
    NotBoolean,
    #[error("the interpreter failed on it")]
    Panicked,
}

impl SelectorError {
    /// The interpreter's messages can hold whole values, and this one is stored with each Workload.
    pub(super) fn failed(cause: impl Display) -> Self {
        Self::Failed(format!("{:.200}", cause.to_string()))
    }
}
