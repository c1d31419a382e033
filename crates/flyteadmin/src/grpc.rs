//! One unary call. tonic speaks gRPC, over a transport that keeps a proxy's errors apart from flyteadmin's refusals.

use std::{error::Error as _, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use berth_retry_after::RetryAfter;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use tonic::{Extensions, Request, Status, body::Body, client::Grpc, metadata::MetadataMap};
use tonic_prost::ProstCodec;
use tower::{service_fn, util::BoxService};

use crate::{
    config::Config,
    error::{Error, TransportError},
    proto::Rpc,
    transport,
};

pub(crate) struct Channel {
    pub(crate) config: Config,
    /// As a proxy in front of flyteadmin, or the login's server, has asked.
    pub(crate) retry_after: Arc<RetryAfter>,
    client: Mutex<Option<reqwest::Client>>,
}

impl Channel {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, retry_after: Arc::default(), client: Mutex::default() }
    }

    /// The next call connects anew, and reads the authorities again.
    pub(crate) fn disconnect(&self) {
        *self.client.lock() = None;
    }

    pub(crate) async fn call<R: Rpc>(&self, request: R, metadata: MetadataMap) -> Result<R::Response, Error> {
        let (client, retry_after) = (self.client()?, self.retry_after.clone());
        let service =
            BoxService::new(service_fn(move |request| exchange(client.clone(), retry_after.clone(), request)));
        // The transport has limited the size already.
        let mut grpc = Grpc::with_origin(service, self.config.origin()?).max_decoding_message_size(usize::MAX);
        let request = Request::from_parts(metadata, Extensions::new(), request);
        match grpc.unary(request, PathAndQuery::from_static(R::PATH), ProstCodec::default()).await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(match status.source().and_then(|cause| cause.downcast_ref::<TransportError>()) {
                Some(cause) => cause.clone().into(),
                None => Error::Refused(status),
            }),
        }
    }

    fn client(&self) -> Result<reqwest::Client, TransportError> {
        let mut held = self.client.lock();
        if let Some(client) = &*held {
            return Ok(client.clone());
        }
        let client = transport::builder(&self.config, !self.config.insecure)?.http2_prior_knowledge().build();
        Ok(held.insert(client.map_err(TransportError::connection)?).clone())
    }
}

async fn exchange(
    client: reqwest::Client,
    retry_after: Arc<RetryAfter>,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, TransportError> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(TransportError::connection)?.to_bytes();
    let request = http::Request::from_parts(head, body);
    let response = transport::send(&client, request, &retry_after).await?;
    // tonic panics on details that are not base64.
    let details = response.headers().get(Status::GRPC_STATUS_DETAILS).map_or(Ok(""), |details| details.to_str());
    let is_readable = details.is_ok_and(|text| BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).is_ok());
    if !is_readable || !response.headers().contains_key(Status::GRPC_STATUS) {
        return Err(TransportError::NotGrpc);
    }
    Ok(response.map(|body| Body::new(Full::from(body))))
}
