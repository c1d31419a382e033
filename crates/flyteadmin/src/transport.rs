//! HTTP and TLS, for the calls and for the login.

use std::{fs, path::Path};

use berth_retry_after::RetryAfter;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{Body, Certificate, Client, ClientBuilder, redirect::Policy};

use crate::{config::Config, error::TransportError};

const LARGEST_ANSWER: usize = 32 << 20;

/// Trusts the system's authorities and those in the configured file. Plain HTTP needs neither to exist.
pub(crate) fn builder(config: &Config, uses_tls: bool) -> Result<ClientBuilder, TransportError> {
    let builder = Client::builder().no_proxy().redirect(Policy::none());
    Ok(match &config.ca_cert_file_path {
        _ if !uses_tls => builder.tls_certs_only([]),
        Some(file) => builder.tls_certs_merge(
            authorities(file).map_err(|cause| TransportError::Authority { file: file.clone(), cause: cause.into() })?,
        ),
        None => builder,
    })
}

fn authorities(file: &Path) -> Result<Vec<Certificate>, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Certificate::from_pem_bundle(&fs::read(file)?)?)
}

/// The whole of a successful answer, with its trailers among its headers.
pub(crate) async fn send(
    client: &Client,
    request: Request<impl Into<Body>>,
    retry_after: &RetryAfter,
) -> Result<Response<Vec<u8>>, TransportError> {
    let request = request.try_into().map_err(TransportError::connection)?;
    let response = client.execute(request).await.map_err(TransportError::connection)?;
    let (mut head, body) = Response::<Body>::from(response).into_parts();
    retry_after.observe(head.status, &head.headers);
    if head.status == StatusCode::PAYLOAD_TOO_LARGE {
        return Err(TransportError::RequestTooLarge);
    }
    let body = match Limited::new(body, LARGEST_ANSWER).collect().await {
        Ok(body) => body,
        Err(cause) if cause.is::<LengthLimitError>() => return Err(TransportError::AnswerTooLarge),
        Err(cause) => return Err(TransportError::connection(cause)),
    };
    head.headers.extend(body.trailers().cloned().unwrap_or_default());
    let body = body.to_bytes();
    if !head.status.is_success() {
        let body = String::from_utf8_lossy(&body[..body.len().min(200)]).into_owned();
        return Err(TransportError::Http { status: head.status, body });
    }
    Ok(Response::from_parts(head, body.into()))
}
