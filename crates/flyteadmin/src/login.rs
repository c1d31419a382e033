//! The client-credentials grant of OAuth 2. flyteadmin is asked for whatever the configuration leaves out.

use std::{
    env, fs,
    time::{Duration, Instant},
};

use futures::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use oauth2::{
    AccessToken, AuthType, ClientId, ClientSecret, RefreshToken, RequestTokenError, Scope, StandardRevocableToken,
    TokenResponse, TokenUrl,
    basic::{BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tonic::metadata::MetadataMap;

use crate::{
    config::Config,
    error::{LoginError, TransportError},
    grpc::Channel,
    proto::service::{OAuth2MetadataRequest, PublicClientAuthConfigRequest},
    transport,
};

type OAuthClient = oauth2::Client<
    BasicErrorResponse,
    Grant,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

#[derive(Clone, PartialEq)]
pub(crate) struct Token {
    header: (HeaderName, HeaderValue),
    renew_at: Option<Instant>,
}

impl Token {
    pub(crate) fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|time| Instant::now() < time)
    }

    pub(crate) fn metadata(&self) -> MetadataMap {
        MetadataMap::from_headers(HeaderMap::from_iter([self.header.clone()]))
    }
}

pub(crate) async fn log_in(channel: &Channel) -> Result<Token, Box<LoginError>> {
    let config = discover(channel).await?;
    let is_safe = |url: &TokenUrl| url.url().scheme() == "https" || (config.insecure && url.url().scheme() == "http");
    let url = TokenUrl::new(config.token_url.clone()).ok().filter(is_safe);
    let (url, secret) = (url.ok_or_else(|| LoginError::UnsafeUrl(config.token_url.clone()))?, secret(&config)?);

    // Servers take the credentials in a header or in the form, and do not say which.
    let request = |auth| request_token(channel, &config, &url, &secret, auth);
    let grant = match request(AuthType::BasicAuth).await {
        Err(first) if channel.retry_after.remaining().is_zero() => request(AuthType::RequestBody).await.or(Err(first)),
        answer => answer,
    };
    let grant = grant.map_err(|cause| match cause {
        RequestTokenError::Request(cause) => LoginError::Request { url: url.to_string(), cause },
        cause => LoginError::NoToken { url: url.to_string(), cause },
    })?;
    let (name, value) = (config.authorization_header, format!("Bearer {}", grant.access_token.secret()));
    let header = name.parse().ok().zip(value.parse().ok()).ok_or(LoginError::Header(name))?;
    Ok(Token { header, renew_at: grant.expires_in().and_then(|life| Instant::now().checked_add(life / 10 * 9)) })
}

/// The configuration, with the token's URL, scopes and header filled in.
async fn discover(channel: &Channel) -> Result<Config, Box<LoginError>> {
    let mut config = channel.config.clone();
    if config.token_url.is_empty() {
        let metadata = channel.call(OAuth2MetadataRequest {}, MetadataMap::new()).await;
        config.token_url = metadata.map_err(LoginError::from)?.token_endpoint;
    }
    if config.scopes.is_empty() || config.authorization_header.is_empty() {
        let public = channel.call(PublicClientAuthConfigRequest {}, MetadataMap::new()).await;
        let public = public.map_err(LoginError::from)?;
        if config.scopes.is_empty() {
            config.scopes = public.scopes;
        }
        let mut names = [config.authorization_header, public.authorization_metadata_key].into_iter();
        config.authorization_header = names.find(|name| !name.is_empty()).unwrap_or_else(|| "authorization".into());
    }
    Ok(config)
}

/// Read at each login, so that it can be replaced.
fn secret(config: &Config) -> Result<ClientSecret, Box<LoginError>> {
    let secret = match (&config.client_secret_location, config.client_secret_env_var.as_deref().unwrap_or_default()) {
        (Some(file), _) => {
            fs::read_to_string(file).map_err(|cause| LoginError::SecretFile { file: file.clone(), cause })?
        }
        (None, name) => env::var(name).map_err(|_| LoginError::SecretVariable(name.to_owned()))?,
    };
    Ok(ClientSecret::new(secret.trim_start_matches('\u{feff}').trim().to_owned()))
}

async fn request_token(
    channel: &Channel,
    config: &Config,
    url: &TokenUrl,
    secret: &ClientSecret,
    auth: AuthType,
) -> Result<Grant, RequestTokenError<TransportError, BasicErrorResponse>> {
    let http =
        transport::builder(config, url.url().scheme() == "https")?.build().map_err(TransportError::connection)?;
    let retry_after = channel.retry_after.clone();
    let send = move |request| {
        let (http, retry_after) = (http.clone(), retry_after.clone());
        // Without its headers, since not every server says that it is JSON.
        async move { transport::send(&http, request, &retry_after).await.map(|answer| Response::new(answer.into_body())) }
    };
    let client = OAuthClient::new(ClientId::new(config.client_id.clone()))
        .set_client_secret(secret.clone())
        .set_auth_type(auth)
        .set_token_uri(url.clone());
    let mut request = client.exchange_client_credentials().add_scopes(config.scopes.iter().cloned().map(Scope::new));
    if !config.audience.is_empty() {
        request = request.add_extra_param("audience", &config.audience);
    }
    // Unless it is boxed, the compiler cannot prove that the library's future is `Send`.
    request.request_async(&send).boxed().await
}

/// The library's own type refuses servers that leave out `token_type`, or that write `expires_in` as text.
#[derive(Debug, Serialize, Deserialize)]
struct Grant {
    access_token: AccessToken,
    #[serde(default)]
    expires_in: Value,
}

impl TokenResponse for Grant {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        self.expires_in.as_u64().filter(|&seconds| seconds > 0).map(Duration::from_secs)
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        None
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}
