use std::{io, path::PathBuf, sync::Arc};

use http::StatusCode;
use oauth2::{RequestTokenError, basic::BasicErrorResponse};
use prost::{Message, Name};
use tonic::{Code, Status};

use crate::proto::rpc;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} (gRPC status {})", .0.message(), i32::from(.0.code()))]
    Refused(Status),
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error("cannot log in: {0}")]
    Login(#[from] Box<LoginError>),
    #[error("it has asked for no calls in the next {seconds} s")]
    Throttled { seconds: u128 },
    #[error("no answer in time")]
    Timeout,
}

impl Error {
    pub fn code(&self) -> Option<Code> {
        if let Self::Refused(status) = self { Some(status.code()) } else { None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(Code::NotFound)
    }

    /// Whether flyteadmin, or a proxy for it, has judged this very request.
    pub fn is_answer(&self) -> bool {
        self.code().is_some() || self.is_too_large()
    }

    pub fn is_too_large(&self) -> bool {
        match self {
            // gRPC has one code for this and for a busy server, and attaches no detail to either.
            Self::Refused(status) => {
                status.code() == Code::ResourceExhausted && status.message().contains("larger than max")
            }
            Self::Transport(TransportError::RequestTooLarge | TransportError::AnswerTooLarge) => true,
            _ => false,
        }
    }

    /// The same request may succeed later.
    pub fn is_outage(&self) -> bool {
        let transient = [Code::Unavailable, Code::DeadlineExceeded, Code::ResourceExhausted];
        self.code().is_none_or(|code| transient.contains(&code)) && !self.is_too_large()
    }

    /// The same request will never succeed.
    pub fn is_invalid(&self) -> bool {
        self.code() == Some(Code::InvalidArgument) || self.is_too_large()
    }

    /// The message of this type that came with a refusal.
    pub fn detail<T: Name + Default>(&self) -> Option<T> {
        let Self::Refused(status) = self else { return None };
        rpc::Status::decode(status.details()).ok()?.details.iter().find_map(|detail| detail.to_msg().ok())
    }
}

type Cause = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum TransportError {
    #[error("{0:?} must be HOST:PORT")]
    Endpoint(String),
    #[error("{}: {cause}", .file.display())]
    Authority { file: PathBuf, cause: Cause },
    #[error("{}", with_sources(.0))]
    Connection(Cause),
    #[error("HTTP {status}: {body:?}")]
    Http { status: StatusCode, body: String },
    #[error("the request is too large, says a proxy")]
    RequestTooLarge,
    #[error("the answer is larger than 32 MiB")]
    AnswerTooLarge,
    #[error("it does not answer as a gRPC server")]
    NotGrpc,
}

impl TransportError {
    pub(crate) fn connection(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Connection(cause.into().into())
    }
}

/// An HTTP client's own message says only that the request failed.
fn with_sources(error: &Cause) -> String {
    let chain = std::iter::successors(Some(&**error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Discovery(#[from] Error),
    #[error("the token URL {0:?} must start with https://")]
    UnsafeUrl(String),
    #[error("{}: {cause}", .file.display())]
    SecretFile { file: PathBuf, cause: io::Error },
    #[error("the variable {0} is not set")]
    SecretVariable(String),
    #[error("{url}: {cause}")]
    Request { url: String, cause: TransportError },
    #[error("{url} gave no access_token: {cause}")]
    NoToken { url: String, cause: RequestTokenError<TransportError, BasicErrorResponse> },
    #[error("the token cannot be sent in the header {0:?}")]
    Header(String),
}
