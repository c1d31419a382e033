//! Decides who may read `/metrics`, which names every tenant: whoever the API server allows to get that path.

use std::{collections::HashMap, time::Duration};

use axum::http::StatusCode;
use berth_runtime::{Api, ApiError};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::{sync::Semaphore, time::Instant};

/// For how long a token that was allowed is not asked about again.
const CACHE_TTL: Duration = Duration::from_mins(1);
/// Any pod can send tokens, and must not be able to load the API server through us.
const REVIEWS_AT_ONCE: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("/metrics needs a valid bearer token")]
    Unauthenticated,
    #[error("{0} may not get /metrics; bind it to the ClusterRole berth-metrics-reader")]
    Forbidden(String),
    #[error("the API server cannot be asked about the token")]
    Unreviewed(#[from] ApiError),
}

impl Denial {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Unreviewed(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

pub(crate) struct MetricsAuth {
    api: Api,
    /// When each token was last allowed, by its digest.
    allowed: Mutex<HashMap<[u8; 32], Instant>>,
    reviews: Semaphore,
}

impl MetricsAuth {
    pub(crate) fn new(api: Api) -> Self {
        Self { api, allowed: Mutex::default(), reviews: Semaphore::new(REVIEWS_AT_ONCE) }
    }

    /// `authorization` is the request's header of that name.
    pub(crate) async fn authorize(&self, authorization: &str) -> Result<(), Denial> {
        let token = match authorization.trim().split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => return Err(Denial::Unauthenticated),
        };
        let digest: [u8; 32] = Sha256::digest(token).into();
        let age = self.allowed.lock().get(&digest).map(Instant::elapsed);
        if age.is_some_and(|age| age < CACHE_TTL) {
            return Ok(());
        }
        let outcome = self.review(token).await;
        let mut allowed = self.allowed.lock();
        match &outcome {
            Ok(()) => {
                allowed.retain(|_, since| since.elapsed() < CACHE_TTL * 60);
                allowed.insert(digest, Instant::now());
            }
            // The metrics are needed most while the API server is in trouble.
            Err(Denial::Unreviewed(_)) if age.is_some_and(|age| age < CACHE_TTL * 60) => return Ok(()),
            Err(_) => drop(allowed.remove(&digest)),
        }
        outcome
    }

    async fn review(&self, token: &str) -> Result<(), Denial> {
        let _permit = self.reviews.acquire().await;
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let answer = self.api.ask("/apis/authentication.k8s.io/v1/tokenreviews?", &review).await?;
        if answer["status"]["authenticated"] != true {
            return Err(Denial::Unauthenticated);
        }
        let user = &answer["status"]["user"];
        let spec = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
        });
        if self.api.allows(&spec).await? {
            return Ok(());
        }
        Err(Denial::Forbidden(user["username"].as_str().unwrap_or_default().to_owned()))
    }
}
