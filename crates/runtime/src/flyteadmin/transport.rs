//! Sockets, TLS and HTTP.

use std::{error::Error, path::Path, sync::Arc};

use http::{HeaderMap, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    body::{Bytes, Incoming},
    client::conn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use super::{Error as CallError, RetryAfter, code};

pub(super) type Body = Full<Bytes>;
type Failure = Box<dyn Error + Send + Sync>;

const LARGEST_ANSWER: usize = 32 << 20;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) async fn http2(origin: &Uri, authority: Option<&Path>) -> Result<conn::http2::SendRequest<Body>, String> {
    let stream = connect(origin, authority, "h2").await?;
    let (sender, driver) =
        conn::http2::handshake(TokioExecutor::new(), stream).await.map_err(|error| explain(&error))?;
    tokio::spawn(driver);
    Ok(sender)
}

/// One request on a connection of its own. `request` names only the path.
pub(super) async fn http1(
    origin: &Uri,
    authority: Option<&Path>,
    request: Request<Body>,
    retry_after: &RetryAfter,
) -> Result<Vec<u8>, String> {
    let stream = connect(origin, authority, "http/1.1").await?;
    let (mut sender, driver) = conn::http1::handshake(stream).await.map_err(|error| explain(&error))?;
    tokio::spawn(driver);
    read(sender.send_request(request).await, retry_after).await.map(|(_, body)| body).map_err(|error| error.to_string())
}

/// The headers and trailers, and the body, of a successful answer.
pub(super) async fn read(
    answer: hyper::Result<Response<Incoming>>,
    retry_after: &RetryAfter,
) -> Result<(HeaderMap, Vec<u8>), CallError> {
    // In the words of a gRPC server, since asking again would help no more than it does there.
    let too_large = |what: &str| CallError::Refused {
        code: code::RESOURCE_EXHAUSTED,
        message: format!("the {what} is larger than max"),
        details: Vec::new(),
    };
    let (mut head, body) = answer.map_err(|error| explain(&error))?.into_parts();
    retry_after.observe(head.status, &head.headers);
    if head.status == StatusCode::PAYLOAD_TOO_LARGE {
        return Err(too_large("request, says a proxy,"));
    }
    let body = Limited::new(body, LARGEST_ANSWER).collect().await;
    let body = body
        .map_err(|error| if error.is::<LengthLimitError>() { too_large("answer") } else { explain(&*error).into() })?;
    head.headers.extend(body.trailers().cloned().unwrap_or_default());
    let body = body.to_bytes();
    if head.status.is_success() {
        return Ok((head.headers, body.into()));
    }
    Err(format!("HTTP {}: {:?}", head.status, String::from_utf8_lossy(&body[..body.len().min(200)])).into())
}

async fn connect(origin: &Uri, authority: Option<&Path>, protocol: &str) -> Result<TokioIo<Box<dyn Stream>>, String> {
    let host = origin.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_plain = origin.scheme_str() == Some("http");
    let port = origin.port_u16().unwrap_or(if is_plain { 80 } else { 443 });
    let open = async {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        if is_plain {
            return Ok::<Box<dyn Stream>, Failure>(Box::new(socket));
        }
        let (connector, name) = (tls(authority, protocol)?, ServerName::try_from(host.to_owned())?);
        Ok(Box::new(connector.connect(name, socket).await?))
    };
    open.await.map(TokioIo::new).map_err(|cause| format!("cannot connect to {host}:{port}: {cause}"))
}

/// Trusts the system's authorities, and those in the file.
fn tls(authority: Option<&Path>, protocol: &str) -> Result<TlsConnector, Failure> {
    let mut roots = Vec::new();
    if let Some(file) = authority {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
        roots = read.map_err(|cause| format!("{}: {cause}", file.display()))?;
    }
    let provider = CryptoProvider::get_default().ok_or("TLS is not set up")?;
    let verifier = Arc::new(Verifier::new_with_extra_roots(roots, provider.clone())?);
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

fn explain(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
