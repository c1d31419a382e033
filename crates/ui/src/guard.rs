//! Who may ask. The answers are read with the caller's credentials, and loopback alone does not keep them private.

use anyhow::{Context, anyhow};
use axum::http::{HeaderName, Method, StatusCode, header, request::Parts};
use rustls::crypto::CryptoProvider;
use sha2::{Digest, Sha256};

/// On every answer. With no trusted types, the browser refuses to turn any string into markup.
pub(crate) const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) struct Guard {
    /// The first part of every path, which keeps out the machine's other users.
    secret: String,
}

impl Guard {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let (mut bytes, provider) = ([0; 16], CryptoProvider::get_default().context("TLS is not set up")?);
        provider.secure_random.fill(&mut bytes).map_err(|_| anyhow!("cannot get random numbers"))?;
        Ok(Self { secret: format!("{:032x}", u128::from_ne_bytes(bytes)) })
    }

    pub(crate) fn root(&self) -> String {
        format!("/{}/", self.secret)
    }

    /// The path below the root, or a refusal.
    pub(crate) fn admit<'a>(&self, request: &'a Parts) -> Result<&'a str, (StatusCode, &'static str)> {
        if !request.headers.get(header::HOST).and_then(|host| host.to_str().ok()).is_some_and(is_loopback) {
            return Err((StatusCode::FORBIDDEN, "The Host header must name 127.0.0.1 or localhost.\n"));
        }
        // Digests are compared, so that the time that it takes tells nothing.
        let parts = request.uri.path().strip_prefix('/').and_then(|path| path.split_once('/'));
        let Some((_, path)) = parts.filter(|(given, _)| Sha256::digest(given) == Sha256::digest(&self.secret)) else {
            return Err((StatusCode::NOT_FOUND, "Open the whole address that `berth ui` printed.\n"));
        };
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "This page is read-only.\n"));
        }
        Ok(path)
    }
}

/// Another site can point its own name at loopback, but cannot have a browser send one of these. Any port will do,
/// since a tunnel may change it.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    #[test]
    fn only_a_read_with_a_loopback_name_and_the_secret_gets_in() {
        let cases = [
            ("GET", Some("127.0.0.1:80"), "/key/", Ok("")),
            ("HEAD", Some("LocalHost"), "/key/api/jobs?from=1", Ok("api/jobs")),
            ("GET", Some("[::1]"), "/key/", Ok("")),
            ("GET", None, "/key/", Err(403)),
            ("GET", Some("other.example:80"), "/key/", Err(403)),
            ("GET", Some("localhost.other.example"), "/key/", Err(403)),
            ("GET", Some("localhost:80@other.example"), "/key/", Err(403)),
            ("GET", Some("localhost"), "/", Err(404)),
            ("GET", Some("localhost"), "/ke/", Err(404)),
            ("GET", Some("localhost"), "//api/jobs", Err(404)),
            ("POST", Some("localhost"), "/key/api/jobs", Err(405)),
        ];
        for (method, host, path, want) in cases {
            let request = Request::builder().method(method).uri(path);
            let request = host.into_iter().fold(request, |request, host| request.header("host", host));
            let (head, ()) = request.body(()).unwrap().into_parts();
            let outcome = Guard { secret: "key".into() }.admit(&head).map_err(|(status, _)| status.as_u16());
            assert_eq!(outcome, want, "{method} {host:?} {path}");
        }
    }
}
