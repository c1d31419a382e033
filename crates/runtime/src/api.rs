//! Single requests to the API server, each with a deadline and never retried behind the caller's back.

use std::{sync::Arc, time::Duration};

use berth_api::{Key, Kind, Meta, Object};
use futures::AsyncBufRead;
use http::{Method, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

/// The server is told this deadline too, so it abandons a request at about the time that we do.
const DEADLINE: Duration = Duration::from_secs(30);
pub(crate) const JSON: &str = "application/json";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The server said no, so nothing changed.
    #[error("{request}: {message}")]
    Refused { request: String, code: u16, message: String },
    /// There was no usable answer. A write may or may not have been made.
    #[error("{request}: {cause}")]
    Unanswered { request: String, cause: String },
    #[error("this replica does not hold the lease")]
    NotLeader,
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The object changed or went away since we read it. A watch event will follow.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// Sending the same request again would be refused again.
    pub fn is_permanent(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 413 | 422))
    }

    /// A label for metrics.
    pub fn category(&self) -> &'static str {
        match self {
            Self::Refused { code: 404, .. } => "not_found",
            Self::Refused { code: 409, .. } => "conflict",
            Self::Refused { code: 429, .. } => "throttled",
            Self::Refused { .. } => "refused",
            Self::Unanswered { .. } => "unanswered",
            Self::NotLeader => "not_leader",
        }
    }

    pub(crate) fn unanswered(request: &str, cause: &impl ToString) -> Self {
        Self::Unanswered { request: request.to_owned(), cause: cause.to_string() }
    }
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListMeta {
    r#continue: String,
}

/// How the server serves one kind.
#[derive(Clone, Debug, Deserialize)]
pub struct ApiResource {
    /// Its plural, as in URLs.
    pub name: String,
    pub kind: String,
    pub namespaced: bool,
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    impersonated: Option<Arc<str>>,
    secrets: Arc<[String]>,
}

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self, kube::Error> {
        // The client's own retries would repeat a write after the lease is lost.
        config.default_retry = false;
        let agent = header::HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        kube::Client::try_from(config).map(|client| Self { client, impersonated: None, secrets: Arc::default() })
    }

    /// The same connection, with the rights of another user in place of ours.
    pub fn impersonating(&self, user: &str) -> Self {
        Self { impersonated: Some(user.into()), ..self.clone() }
    }

    /// Keeps these out of its errors, whatever the server or the TLS library puts into them.
    pub fn redacting(self, secrets: Vec<String>) -> Self {
        Self { secrets: secrets.into_iter().filter(|secret| !secret.is_empty()).collect(), ..self }
    }

    pub(crate) fn redact(&self, mut error: ApiError) -> ApiError {
        if let ApiError::Refused { message: text, .. } | ApiError::Unanswered { cause: text, .. } = &mut error {
            *text = self.secrets.iter().fold(std::mem::take(text), |text, secret| text.replace(secret, "[redacted]"));
        }
        error
    }

    /// Reads one object from the server itself, not from a cache.
    pub async fn get<T: DeserializeOwned>(&self, kind: &Kind, key: &Key) -> Result<Option<T>, ApiError> {
        self.fetch_if_found(&format!("{}?", kind.object_path(key))).await
    }

    async fn fetch_if_found<T: DeserializeOwned>(&self, url: &str) -> Result<Option<T>, ApiError> {
        match self.fetch(url).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            fetched => fetched.map(Some),
        }
    }

    /// Reads any JSON that the server has. `url` ends in a query, which may be empty.
    pub async fn fetch<T: DeserializeOwned>(&self, url: &str) -> Result<T, ApiError> {
        berth_api::decode(&self.read(url, JSON).await?).map_err(|cause| ApiError::unanswered(url, &cause))
    }

    /// The metadata of every object of a kind, from the server itself.
    pub async fn list_metadata(&self, kind: &Kind) -> Result<Vec<Meta>, ApiError> {
        let url = format!("{}?", kind.collection_path(""));
        let body = self.read(&url, &partial("PartialObjectMetadataList")).await?;
        let list: List<Object> = berth_api::decode(&body).map_err(|cause| ApiError::unanswered(&url, &cause))?;
        Ok(list.items.into_iter().flatten().map(|object| object.metadata).collect())
    }

    /// The objects of a namespace that have this label, from the server itself.
    pub async fn list_labelled<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: &str,
        (key, value): (&str, &str),
    ) -> Result<Vec<T>, ApiError> {
        self.list(&format!("{}?labelSelector={key}%3D{value}", kind.collection_path(namespace))).await
    }

    /// Like [`Self::get`], with no more rights than a watch needs.
    pub(crate) async fn list_one(&self, kind: &Kind, key: &Key) -> Result<Option<Box<RawValue>>, ApiError> {
        let url = format!("{}?fieldSelector=metadata.name%3D{}", kind.collection_path(key.namespace()), key.name());
        Ok(self.list(&url).await?.pop())
    }

    /// The items of a list. `url` ends in a query, which may be empty.
    pub async fn list<T: DeserializeOwned>(&self, url: &str) -> Result<Vec<T>, ApiError> {
        Ok(self.fetch::<List<T>>(url).await?.items.unwrap_or_default())
    }

    /// Hands over a list one item at a time, in the order of their keys. It is for large objects, so it asks for few
    /// at once. `url` ends in a query, which may be empty.
    pub async fn list_in_pages<T: DeserializeOwned>(&self, url: &str, mut each: impl FnMut(T)) -> Result<(), ApiError> {
        let mut next = String::new();
        // The server asks for patience for a moment after any change to a CRD.
        let mut pauses = [100, 400, 1500].map(Duration::from_millis).into_iter();
        loop {
            let token: String = form_urlencoded::byte_serialize(next.as_bytes()).collect();
            let page: List<T> = match self.fetch(&format!("{url}&limit=50&continue={token}")).await {
                Ok(page) => page,
                Err(error) => {
                    tokio::time::sleep(pauses.next().filter(|_| error.code() == Some(429)).ok_or(error)?).await;
                    continue;
                }
            };
            for item in page.items.into_iter().flatten() {
                each(item);
                tokio::task::yield_now().await;
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// Nothing if the server does not serve that kind.
    pub async fn discover(&self, api_version: &str, kind: &str) -> Result<Option<ApiResource>, ApiError> {
        #[derive(Deserialize)]
        struct Served {
            resources: Vec<ApiResource>,
        }
        let url = format!("/{}/{api_version}?", if api_version.contains('/') { "apis" } else { "api" });
        let resources = self.fetch_if_found::<Served>(&url).await?.map_or_else(Vec::new, |served| served.resources);
        // A subresource has the kind of its parent.
        Ok(resources.into_iter().find(|resource| resource.kind == kind && !resource.name.contains('/')))
    }

    /// Whether a kind's objects have a namespace; nothing if the server does not serve that kind.
    pub async fn is_namespaced(&self, api_version: &str, kind: &str) -> Result<Option<bool>, ApiError> {
        Ok(self.discover(api_version, kind).await?.map(|resource| resource.namespaced))
    }

    /// Posts a request that stores nothing, such as a review or a dry run. `url` ends in a query.
    pub async fn ask(&self, url: &str, body: &Value) -> Result<Value, ApiError> {
        let answer = self.call(Method::POST, url, (header::CONTENT_TYPE, JSON), body.to_string().into()).await?;
        serde_json::from_str(&answer).map_err(|cause| ApiError::unanswered(url, &cause))
    }

    /// Whether the server allows the request in this `spec` of a SubjectAccessReview.
    pub async fn allows(&self, spec: &Value) -> Result<bool, ApiError> {
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let answer = self.ask("/apis/authorization.k8s.io/v1/subjectaccessreviews?", &review).await?;
        Ok(answer["status"]["allowed"] == true)
    }

    pub async fn read(&self, url: &str, accept: &str) -> Result<String, ApiError> {
        self.call(Method::GET, url, (header::ACCEPT, accept), Vec::new()).await
    }

    /// `url` ends in a query, which may be empty. Writes belong to the [`crate::Writer`], unless they are made as
    /// another user or to another cluster.
    pub async fn call(
        &self,
        method: Method,
        url: &str,
        (name, value): (header::HeaderName, &str),
        body: Vec<u8>,
    ) -> Result<String, ApiError> {
        let described = describe(&method, url);
        let uri = format!("{url}&timeout={}s", DEADLINE.as_secs());
        let request = self.request(method, &uri).header(name, value).body(body);
        let request = request.map_err(|cause| malformed(&described, &cause))?;
        // The client's own way to read text holds three copies at once, and a page of a list can be megabytes.
        let answer = async {
            let (body, mut bytes) = (self.client.request_stream(request).await?, Vec::new());
            futures::io::copy_buf(body, &mut bytes).await.map_err(kube::Error::ReadEvents)?;
            String::from_utf8(bytes).map_err(kube::Error::FromUtf8)
        };
        within_deadline(described, answer).await.map_err(|error| self.redact(error))
    }

    pub async fn stream(&self, url: &str, accept: &str) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let described = describe(&Method::GET, url);
        let request = self.request(Method::GET, url).header(header::ACCEPT, accept).body(Vec::new());
        let request = request.map_err(|cause| malformed(&described, &cause))?;
        within_deadline(described, self.client.request_stream(request)).await.map_err(|error| self.redact(error))
    }

    fn request(&self, method: Method, uri: &str) -> http::request::Builder {
        let request = http::Request::builder().method(method).uri(uri);
        self.impersonated.iter().fold(request, |request, user| request.header("impersonate-user", &**user))
    }
}

/// The media type that asks for metadata alone.
pub(crate) fn partial(kind: &str) -> String {
    format!("{JSON};as={kind};g=meta.k8s.io;v=v1")
}

fn describe(method: &Method, url: &str) -> String {
    format!("{method} {}", url.split('?').next().unwrap_or_default())
}

fn malformed(request: &str, cause: &http::Error) -> ApiError {
    ApiError::Refused { request: request.to_owned(), code: 400, message: cause.to_string() }
}

async fn within_deadline<T>(request: String, answer: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(DEADLINE + Duration::from_secs(2), answer).await {
        Ok(Ok(answer)) => Ok(answer),
        // A 5xx can follow a write that was made, so only a 4xx counts as a no.
        Ok(Err(kube::Error::Api(status))) if status.code < 500 => {
            Err(ApiError::Refused { request, code: status.code, message: status.message })
        }
        Ok(Err(kube::Error::Api(status))) => Err(ApiError::Unanswered { request, cause: status.message }),
        Ok(Err(error)) => {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            Err(ApiError::Unanswered { request, cause: causes.last().map(ToString::to_string).unwrap_or_default() })
        }
        Err(_) => Err(ApiError::unanswered(&request, &"no answer in time")),
    }
}
