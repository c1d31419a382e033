//! Who may ask. The answers are read with the caller's credentials, and loopback alone does not keep them private.

use axum::http::{Method, StatusCode, header, request::Parts};
use sha2::{Digest, Sha256};

pub(super) struct Guard {
    /// The first part of every path, which keeps out the machine's other users.
    secret: String,
}

impl Guard {
    /// The same key and port give the same secret, so that an open page and saved links outlast a restart.
    pub(super) fn new(key: &str, port: u16) -> Self {
        Self { secret: digest(&format!("{key}:{port}")) }
    }

    /// Shows that we know the secret without telling it. The page asks before it sends the secret, since another user
    /// may have taken the port.
    pub(super) fn proof(&self, nonce: &str) -> String {
        digest(&format!("{nonce}:{}", self.secret))
    }

    pub(super) fn root(&self) -> String {
        format!("/{}/", self.secret)
    }

    /// The path below the root, or a refusal.
    pub(super) fn admit<'a>(&self, request: &'a Parts) -> Result<&'a str, (StatusCode, &'static str)> {
        if !request.headers.get(header::HOST).and_then(|host| host.to_str().ok()).is_some_and(is_loopback) {
            return Err((StatusCode::FORBIDDEN, "The Host header must name 127.0.0.1 or localhost.\n"));
        }
        // Digests are compared, so that the time that it takes tells nothing.
        let parts = request.uri.path().strip_prefix('/').and_then(|path| path.split_once('/'));
        let Some((_, path)) = parts.filter(|(given, _)| Sha256::digest(given) == Sha256::digest(&self.secret)) else {
            return Err((
                StatusCode::NOT_FOUND,
                "This is not the address that `berth ui` printed. Open the whole of that.\n",
            ));
        };
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "This page is read-only.\n"));
        }
        Ok(path)
    }
}

/// The first half of a SHA-256, in hexadecimal.
fn digest(text: &str) -> String {
    format!("{:032x}", Sha256::digest(text).iter().take(16).fold(0, |all, &byte| all << 8 | u128::from(byte)))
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
    fn a_secret_is_for_one_key_and_one_port() {
        let root = |key, port| Guard::new(key, port).root();
        assert_eq!(root("a", 1), root("a", 1));
        assert!(root("a", 1) != root("a", 2) && root("a", 1) != root("b", 1));
    }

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
