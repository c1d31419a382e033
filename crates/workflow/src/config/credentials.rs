//! Tells credentials from other settings. The chart keeps the configuration in an annotation, so it may hold none.
//!
//! `berth.refuseCredentials` in the chart follows the same rules.

/// The last words of the names of variables and options that hold a credential.
const ENDINGS: [&str; 18] = [
    "ACCESS_KEY",
    "ACCESS_KEY_ID",
    "ACCOUNT_KEY",
    "API_KEY",
    "APIKEY",
    "CLIENTSECRET",
    "CONNECTION_STRING",
    "CUSTOMER_KEY_BASE64",
    "ENCRYPTION_KEY",
    "MASTER_KEY",
    "PASS",
    "PRIVATE_KEY",
    "PWD",
    "SAS_KEY",
    "SECRET",
    "SECRET_KEY",
    "STORAGE_KEY",
    "TOKEN",
];

pub(crate) fn is_credential(name: &str, value: &str) -> bool {
    let name = format!("_{}", name.to_ascii_uppercase());
    let is_named = ["PASSWORD", "PASSWD", "PASSPHRASE"].iter().any(|ending| name.ends_with(ending))
        || ENDINGS.iter().any(|ending| name.strip_suffix(ending).is_some_and(|rest| rest.ends_with('_')));
    // A switch, the working directory, or a tokenizer's mark such as `<pad>`.
    let is_setting = ["", "0", "1", "true", "false"].contains(&value.to_ascii_lowercase().as_str())
        || value.starts_with(['<', '['])
        || name == "_PWD";
    (is_named && !is_setting) || holds_password(value)
}

/// Whether it is a URL with a password or a signature.
pub(crate) fn holds_password(text: &str) -> bool {
    let Some((_, rest)) = text.split_once("://") else { return false };
    let login = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':')) || rest.contains("?sig=") || rest.contains("&sig=")
}
