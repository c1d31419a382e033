//! The HTTP client of a bucket. The one that `object_store` brings takes no notice of `Retry-After`.

use std::{io, time::Duration};

use berth_retry_after::RetryAfter;
use futures::future::BoxFuture;
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
    },
};

/// A longer wait would hold one of the controller's workers, so the request fails and its workflow waits instead.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Client { inner, retry_after: RetryAfter::default() }))
    }
}

#[derive(Debug)]
struct Client {
    inner: HttpClient,
    retry_after: RetryAfter,
}

impl Client {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        while let wait = self.retry_after.remaining()
            && !wait.is_zero()
        {
            if wait > LONGEST_SLEEP {
                let cause = format!("it has asked for no requests in the next {} s", wait.as_secs());
                return Err(HttpError::new(HttpErrorKind::Unknown, io::Error::other(cause)));
            }
            tokio::time::sleep(wait).await;
        }
        let response = self.inner.execute(request).await?;
        self.retry_after.observe(response.status(), response.headers());
        Ok(response)
    }
}

impl HttpService for Client {
    fn call<'s: 'f, 'f>(&'s self, request: HttpRequest) -> BoxFuture<'f, Result<HttpResponse, HttpError>> {
        Box::pin(self.send(request))
    }
}
