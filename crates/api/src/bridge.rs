// BRIDGE: for callers that still return `Result<_, String>`.
macro_rules! to_string {
    ($($error:ty),*) => {$(
        impl From<$error> for String {
            fn from(error: $error) -> Self {
                error.to_string()
            }
        }
    )*};
}
to_string!(
    crate::DecodeError,
    crate::kueue::conversion::ConversionError,
    crate::DurationError,
    crate::json::TypeError,
    crate::syntax::SyntaxError
);
