//! Why a visitor is shown nothing.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use berth_reader::ReadError;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("Sign in with a Kubernetes bearer token.")]
    NoToken,
    #[error("The cluster does not accept this token. It may have expired or been revoked.")]
    BadToken,
    #[error("This token is too long for a cookie. A proxy can still send it as a header.")]
    TokenTooLong,
    #[error("You may not list Workloads across the cluster, or in the namespace {0}.")]
    NoRights(String),
    #[error("This page is read-only.")]
    ReadOnly,
    #[error("The page has as many visitors as it allows. It goes on when one has left.")]
    Full,
    #[error("The API server does not answer, so your rights cannot be checked.")]
    Unanswered,
    #[error("The cluster cannot be read: {0}.")]
    Unreadable(ReadError),
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unauthorized { .. } => Self::BadToken,
            ReadError::NamespaceForbidden(namespace) => Self::NoRights(namespace),
            // The cause has the server's address, and the caller may be a stranger.
            ReadError::Unreachable { .. } => Self::Unanswered,
            other => Self::Unreadable(other),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NoToken | Self::BadToken => StatusCode::UNAUTHORIZED,
            Self::TokenTooLong => StatusCode::BAD_REQUEST,
            Self::NoRights(_) => StatusCode::FORBIDDEN,
            Self::ReadOnly => StatusCode::METHOD_NOT_ALLOWED,
            Self::Full | Self::Unanswered | Self::Unreadable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, format!("{self}\n")).into_response()
    }
}
