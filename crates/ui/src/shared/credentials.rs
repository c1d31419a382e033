//! Where a visitor's token travels: in a proxy's header, or in a cookie. The cookie is the token itself, so that any
//! replica can answer and a restart signs no one out.

use axum::http::{HeaderMap, header};

/// With this prefix, a browser takes it only over TLS, and from no other host of the domain.
const COOKIE: &str = "__Host-berth-token";
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Strict";
/// Of a name and its value together, in bytes. Browsers silently drop a longer cookie.
const LONGEST_COOKIE: usize = 4096;

pub(super) fn token(headers: &HeaderMap) -> Option<&str> {
    // A header that we cannot use must not let an earlier user's cookie stand in for it.
    if headers.contains_key(header::AUTHORIZATION) {
        return bearer(headers);
    }
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(|line| line.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('=')).filter(|token| is_token(token))
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && is_token(token))
}

/// The API server would take an empty one as an anonymous request. The other marks would end a cookie.
fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\",;\\".contains(&byte))
}

/// It lasts until the browser closes. Nothing if the token is too long.
pub(super) fn cookie(token: &str) -> Option<String> {
    (COOKIE.len() + token.len() <= LONGEST_COOKIE).then(|| format!("{COOKIE}={token}; {ATTRIBUTES}"))
}

pub(super) fn no_cookie() -> String {
    format!("{COOKIE}=; Max-Age=0; {ATTRIBUTES}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_goes_before_a_cookie() {
        let cases = [
            (None, None, None),
            (Some("Bearer a.b"), None, Some("a.b")),
            (Some("bearer a"), Some("__Host-berth-token=b"), Some("a")),
            (None, Some("other=1; __Host-berth-token=b="), Some("b=")),
            (Some("Basic a"), Some("__Host-berth-token=b"), None),
            (Some("Bearer "), None, None),
            (Some("Bearer a;Domain=example.com"), None, None),
            (None, Some("__Host-berth-token="), None),
            (None, Some("berth-token=b; __Host-berth-tokens=c"), None),
        ];
        for (authorization, cookie, want) in cases {
            let given = [(header::AUTHORIZATION, authorization), (header::COOKIE, cookie)];
            let headers = given.into_iter().filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect();
            assert_eq!(token(&headers), want, "{authorization:?} {cookie:?}");
        }
        assert_eq!([4000, 4090].map(|length| cookie(&"a".repeat(length)).is_some()), [true, false]);
    }
}
