//! Tells credentials from other settings. The chart keeps the configuration in an annotation, so it may hold none.
//!
//! `berth.refuseCredentials` in the chart follows the same rules.

/// How the names of variables and options that hold a credential end.
const ENDINGS: [&str; 14] = [
    "ACCESS_KEY",
    "ACCESS_KEY_ID",
    "ACCOUNT_KEY",
    "API_KEY",
    "CONNECTION_STRING",
    "CUSTOMER_KEY_BASE64",
    "ENCRYPTION_KEY",
    "MASTER_KEY",
    "PASSWORD",
    "PRIVATE_KEY",
    "SAS_KEY",
    "SECRET",
    "SECRET_KEY",
    "TOKEN",
];

pub(crate) fn is_credential(name: &str, value: &str) -> bool {
    let name = format!("_{}", name.to_ascii_uppercase());
    let is_named = ENDINGS.iter().any(|ending| name.strip_suffix(ending).is_some_and(|rest| rest.ends_with('_')));
    (is_named && !["", "0", "1", "true", "false"].contains(&value)) || holds_password(value)
}

/// Whether it is a URL with a password or a signature.
pub(crate) fn holds_password(text: &str) -> bool {
    let Some((_, rest)) = text.split_once("://") else { return false };
    let login = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':')) || rest.contains("?sig=") || rest.contains("&sig=")
}
