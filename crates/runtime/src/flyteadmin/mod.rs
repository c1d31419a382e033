//! A connection to flyteadmin: unary gRPC calls, with TLS and a login by client credentials.
//!
//! The messages are the callers' own.

mod login;
mod retry_after;
mod transport;

use std::{path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use berth_api::Findings;
use http::{HeaderMap, Request, Uri, header};
use http_body_util::Full;
use hyper::client::conn::http2::SendRequest;
use percent_encoding::percent_decode;
use prost::{Message, Name};
use serde::Deserialize;
use tokio::{sync::Mutex, time::timeout};

pub use self::retry_after::RetryAfter;
use self::{login::Token, transport::Body};

const DEADLINE: Duration = Duration::from_secs(15);

/// gRPC's status codes.
pub mod code {
    pub const INVALID_ARGUMENT: u32 = 3;
    pub const DEADLINE_EXCEEDED: u32 = 4;
    pub const NOT_FOUND: u32 = 5;
    pub const ALREADY_EXISTS: u32 = 6;
    pub const RESOURCE_EXHAUSTED: u32 = 8;
    pub const FAILED_PRECONDITION: u32 = 9;
    pub const UNAVAILABLE: u32 = 14;
    pub(super) const UNAUTHENTICATED: u32 = 16;
}

/// The `flyteadmin` section. Its keys are those of the `admin` section of Flyte's own clients.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    endpoint: String,
    insecure: bool,
    ca_cert_file_path: Option<PathBuf>,
    client_id: String,
    client_secret_location: Option<PathBuf>,
    client_secret_env_var: Option<String>,
    token_url: String,
    scopes: Vec<String>,
    audience: String,
    authorization_header: String,
}

impl Config {
    pub fn is_set(&self) -> bool {
        !self.endpoint.is_empty()
    }

    pub fn check(&self, section: &str, findings: &mut Findings) {
        if self.is_set() {
            findings.check(format!("{section}.endpoint"), self.origin());
        } else if *self != Self::default() {
            findings.warn(section, "has no effect without endpoint");
        }
        let secrets =
            usize::from(self.client_secret_location.is_some()) + usize::from(self.client_secret_env_var.is_some());
        if secrets != usize::from(!self.client_id.is_empty()) {
            findings.refuse(section, "a login needs clientId, and one of clientSecretLocation and clientSecretEnvVar");
        }
    }

    fn origin(&self) -> Result<Uri, String> {
        let address = self.endpoint.strip_prefix("dns:///").unwrap_or(&self.endpoint);
        let origin = format!("{}://{address}", if self.insecure { "http" } else { "https" }).parse::<Uri>().ok();
        origin.filter(|_| !address.contains('/')).ok_or_else(|| format!("{:?} must be HOST:PORT", self.endpoint))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message} (gRPC status {code})")]
    Refused {
        code: u32,
        message: String,
        /// An encoded `google.rpc.Status`, or nothing.
        details: Vec<u8>,
    },
    #[error("{0}")]
    Unanswered(String),
}

impl From<String> for Error {
    fn from(cause: String) -> Self {
        Self::Unanswered(cause)
    }
}

impl Error {
    pub fn code(&self) -> Option<u32> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(code::NOT_FOUND)
    }

    /// The message of this type that came with a refusal.
    pub fn detail<T: Name + Default>(&self) -> Option<T> {
        let Self::Refused { details, .. } = self else { return None };
        let is_wanted = |detail: &Detail| detail.type_url.rsplit('/').next() == Some(&T::full_name());
        T::decode(&*RpcStatus::decode(&**details).ok()?.details.into_iter().find(is_wanted)?.value).ok()
    }
}

#[derive(Message)]
struct RpcStatus {
    #[prost(message, repeated, tag = 3)]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(string, tag = 1)]
    type_url: String,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

/// Connects and logs in when it is first used, and again when it must.
pub struct Connection {
    config: Config,
    channel: Mutex<Option<SendRequest<Body>>>,
    token: Mutex<Option<Token>>,
    /// As a proxy in front of it, or the login's server, has asked.
    retry_after: RetryAfter,
}

impl Connection {
    pub fn new(config: Config) -> Self {
        Self { config, channel: Mutex::default(), token: Mutex::default(), retry_after: RetryAfter::default() }
    }

    /// `method` is `Service/Method`, in the package `flyteidl.service`.
    pub async fn call<T: Message + Default>(&self, method: &str, request: &impl Message) -> Result<T, Error> {
        if let seconds @ 1.. = self.retry_after.remaining().as_millis().div_ceil(1000) {
            return Err(Error::Unanswered(format!("it has asked for no calls in the next {seconds} s")));
        }
        let attempts = async {
            let token = self.token(None).await?;
            match self.send(method, request, token.as_ref()).await {
                // It was revoked, or expired early.
                Err(Error::Refused { code: code::UNAUTHENTICATED, .. }) if token.is_some() => {
                    self.send(method, request, self.token(token).await?.as_ref()).await
                }
                answer => answer,
            }
        };
        let answer =
            timeout(DEADLINE, attempts).await.unwrap_or_else(|_| Err(Error::Unanswered("no answer in time".into())));
        // A connection that died in silence would stay open.
        if let (Err(Error::Unanswered(_)), Ok(mut channel)) = (&answer, self.channel.try_lock()) {
            *channel = None;
        }
        answer
    }

    async fn token(&self, refused: Option<Token>) -> Result<Option<Token>, Error> {
        let mut held = self.token.lock().await;
        if !self.config.client_id.is_empty() && (*held == refused || !held.as_ref().is_some_and(Token::is_fresh)) {
            let token = login::log_in(self).await;
            *held = Some(token.map_err(|cause| Error::Unanswered(format!("cannot log in: {cause}")))?);
        }
        Ok(held.clone())
    }

    async fn send<T: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
        token: Option<&Token>,
    ) -> Result<T, Error> {
        let (headers, body) = self.exchange(method, request.encode_to_vec(), token).await?;
        let message = headers.get("grpc-message").map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
        match (headers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok()), body.split_first_chunk()) {
            (Some(0), Some(([0, _, _, _, _], encoded))) => {
                T::decode(encoded).map_err(|cause| Error::Unanswered(cause.to_string()))
            }
            (Some(code @ 1..), _) => {
                let details = headers.get("grpc-status-details-bin").and_then(|text| text.to_str().ok());
                let details = BASE64_STANDARD_NO_PAD.decode(details.unwrap_or_default().trim_end_matches('='));
                let message = message.unwrap_or_default().into();
                Err(Error::Refused { code, message, details: details.unwrap_or_default() })
            }
            _ => Err(Error::Unanswered(format!("{} does not answer as a gRPC server", self.config.endpoint))),
        }
    }

    async fn exchange(
        &self,
        method: &str,
        message: Vec<u8>,
        token: Option<&Token>,
    ) -> Result<(HeaderMap, Vec<u8>), Error> {
        let origin = self.config.origin()?;
        let mut channel = {
            let mut held = self.channel.lock().await;
            match held.clone().filter(|channel| !channel.is_closed()) {
                Some(open) => open,
                None => held.insert(transport::http2(&origin, self.config.ca_cert_file_path.as_deref()).await?).clone(),
            }
        };
        let mut request = Request::post(format!("{origin}flyteidl.service.{method}"))
            .header(header::CONTENT_TYPE, "application/grpc")
            .header(header::TE, "trailers");
        if let Some(token) = token {
            request = request.header(&token.header, &token.value);
        }
        // A frame is a flag for compression, a length, and the message.
        let length = u32::try_from(message.len()).map_err(|cause| cause.to_string())?;
        let frame = [&[0][..], &length.to_be_bytes(), &message].concat();
        let request = request.body(Full::from(frame)).map_err(|cause| cause.to_string())?;
        transport::read(channel.send_request(request).await, &self.retry_after).await
    }
}
