//! The page's own files. They hold nothing about a cluster.

use axum::{
    http::{HeaderName, header},
    response::{IntoResponse, Response},
};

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

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, the type and the text.
const FILES: [(&str, &str, &str); 16] = [
    ("", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("connection.js", SCRIPT, include_str!("page/connection.js")),
    ("dom.js", SCRIPT, include_str!("page/dom.js")),
    ("figures.js", SCRIPT, include_str!("page/figures.js")),
    ("jobs.js", SCRIPT, include_str!("page/jobs.js")),
    ("main.js", SCRIPT, include_str!("page/main.js")),
    ("nodes.js", SCRIPT, include_str!("page/nodes.js")),
    ("parts.js", SCRIPT, include_str!("page/parts.js")),
    ("quota.js", SCRIPT, include_str!("page/quota.js")),
    ("signin.js", SCRIPT, include_str!("page/signin.js")),
    ("timeline.js", SCRIPT, include_str!("page/timeline.js")),
    ("usage.js", SCRIPT, include_str!("page/usage.js")),
    ("workers.js", SCRIPT, include_str!("page/workers.js")),
    ("workflow.js", SCRIPT, include_str!("page/workflow.js")),
];

pub(crate) fn find(path: &str) -> Option<Response> {
    let &(_, r#type, text) = FILES.iter().find(|(name, ..)| *name == path)?;
    Some(([(header::CONTENT_TYPE, r#type)], text).into_response())
}
