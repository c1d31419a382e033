//! The administrator's webhook. No error holds its URL.

use std::{io, path::PathBuf, time::Duration};

use berth_retry_after::RetryAfter;
use reqwest::{Client, StatusCode, Url, header::CONTENT_TYPE, redirect::Policy};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum SendError {
    #[error("cannot read the file of workflow.notifications.urlLocation: {0}")]
    File(#[from] io::Error),
    #[error("the file of workflow.notifications.urlLocation holds no http or https URL")]
    NotAUrl,
    #[error("the receiver has asked for a pause")]
    Paused,
    #[error("the receiver answered {0}")]
    Refused(StatusCode),
    #[error("the receiver did not answer: {0}")]
    Unanswered(String),
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::Unanswered(causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

pub(super) struct Receiver {
    /// Read for each notification, so that its Secret can change.
    url_file: PathBuf,
    retry_after: RetryAfter,
}

impl Receiver {
    pub(super) fn new(url_file: PathBuf) -> Self {
        Self { url_file, retry_after: RetryAfter::default() }
    }

    /// For how long it wants no requests.
    pub(super) fn pause(&self) -> Duration {
        self.retry_after.remaining()
    }

    pub(super) async fn send(&self, body: &Value) -> Result<(), SendError> {
        if !self.pause().is_zero() {
            return Err(SendError::Paused);
        }
        let text = berth_api::text::decode(&tokio::fs::read(&self.url_file).await?).map_err(|_| SendError::NotAUrl)?;
        let url = Url::parse(text.trim()).map_err(|_| SendError::NotAUrl)?;
        let builder = Client::builder().redirect(Policy::none()).timeout(TIMEOUT);
        let client = match url.scheme() {
            "https" => builder.build()?,
            // It needs no authorities to exist.
            "http" => builder.tls_certs_only([]).build()?,
            _ => return Err(SendError::NotAUrl),
        };
        let answer = client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string()).send().await?;
        self.retry_after.observe(answer.status(), answer.headers());
        if answer.status().is_success() { Ok(()) } else { Err(SendError::Refused(answer.status())) }
    }
}
