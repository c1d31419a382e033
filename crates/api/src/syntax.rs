//! Kubernetes' rules for names and labels.

use crate::{Findings, Labels};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("{0:?} must be 1 to 63 lower-case letters, digits and inner '-'")]
    DnsLabel(String),
    #[error("{0:?} must be 1 to 253 lower-case letters, digits and inner '-' or '.'")]
    DnsSubdomain(String),
    #[error("{0:?} must be 1 to 63 letters, digits and inner '-', '_' or '.', after an optional DNS prefix and '/'")]
    QualifiedName(String),
    #[error("{0:?} must be at most 63 letters, digits and inner '-', '_' or '.'")]
    LabelValue(String),
}

fn is_token(text: &str, max: usize, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= max
        && bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "the signature of u8::is_ascii_alphanumeric")]
fn is_lower_alphanumeric(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn require(holds: bool, text: &str, error: fn(String) -> SyntaxError) -> Result<(), SyntaxError> {
    if holds { Ok(()) } else { Err(error(text.to_owned())) }
}

pub fn dns_label(text: &str) -> Result<(), SyntaxError> {
    require(is_token(text, 63, is_lower_alphanumeric, b"-"), text, SyntaxError::DnsLabel)
}

pub fn dns_subdomain(text: &str) -> Result<(), SyntaxError> {
    let holds = text.len() <= 253 && text.split('.').all(|part| is_token(part, 253, is_lower_alphanumeric, b"-"));
    require(holds, text, SyntaxError::DnsSubdomain)
}

/// A label key or resource name, such as `cpu` or `example.com/gpu`.
pub fn qualified_name(text: &str) -> Result<(), SyntaxError> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let holds = prefix.is_none_or(|prefix| dns_subdomain(prefix).is_ok())
        && is_token(name, 63, u8::is_ascii_alphanumeric, b"-_.");
    require(holds, text, SyntaxError::QualifiedName)
}

pub fn label_value(text: &str) -> Result<(), SyntaxError> {
    let holds = text.is_empty() || is_token(text, 63, u8::is_ascii_alphanumeric, b"-_.");
    require(holds, text, SyntaxError::LabelValue)
}

pub fn check_labels(field: &str, labels: &Labels, findings: &mut Findings) {
    for (key, value) in labels {
        findings.check(format_args!("{field}[{key}]"), qualified_name(key).and(label_value(value)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_has_its_own_rule() {
        let long = "a".repeat(64);
        let cases = [
            // (text, DNS label, subdomain, qualified name, label value)
            ("team-a", [true, true, true, true]),
            ("a.b", [false, true, true, true]),
            ("Team_A", [false, false, true, true]),
            ("example.com/gpu", [false, false, true, false]),
            ("a/b/c", [false; 4]),
            ("-a", [false; 4]),
            ("é", [false; 4]),
            ("", [false, false, false, true]),
            (&long, [false, true, false, false]),
        ];
        for (text, want) in cases {
            let checks = [dns_label, dns_subdomain, qualified_name, label_value];
            assert_eq!(checks.map(|check| check(text).is_ok()), want, "{text}");
        }
    }
}
