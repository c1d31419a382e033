//! The client-credentials grant of OAuth 2. flyteadmin is asked for whatever the configuration leaves out.

use std::{env, fs, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use form_urlencoded::{Serializer, byte_serialize};
use http::{Request, Uri, header};
use prost::Message;
use serde_json::Value;
use tokio::time::Instant;

use super::{Config, Connection, transport};

#[derive(Clone, PartialEq)]
pub(super) struct Token {
    pub(super) header: String,
    pub(super) value: String,
    renew_at: Option<Instant>,
}

impl Token {
    pub(super) fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|time| Instant::now() < time)
    }
}

#[derive(Message)]
struct ServerMetadata {
    #[prost(string, tag = 3)]
    token_endpoint: String,
}

#[derive(Message)]
struct PublicClientConfig {
    #[prost(string, repeated, tag = 3)]
    scopes: Vec<String>,
    #[prost(string, tag = 4)]
    authorization_metadata_key: String,
}

pub(super) async fn log_in(admin: &Connection) -> Result<Token, String> {
    let config = &admin.config;
    let (mut url, mut scopes, mut header) =
        (config.token_url.clone(), config.scopes.clone(), config.authorization_header.clone());
    if url.is_empty() {
        let metadata = admin.send::<ServerMetadata>("AuthMetadataService/GetOAuth2Metadata", &(), None).await;
        url = metadata.map_err(|error| error.to_string())?.token_endpoint;
    }
    if scopes.is_empty() || header.is_empty() {
        let public = admin.send::<PublicClientConfig>("AuthMetadataService/GetPublicClientConfig", &(), None).await;
        let public = public.map_err(|error| error.to_string())?;
        if scopes.is_empty() {
            scopes = public.scopes;
        }
        let names = [header, public.authorization_metadata_key];
        header = names.into_iter().find(|name| !name.is_empty()).unwrap_or_else(|| "authorization".into());
    }
    let is_safe =
        |url: &Uri| url.scheme_str() == Some("https") || (config.insecure && url.scheme_str() == Some("http"));
    let url =
        url.parse().ok().filter(is_safe).ok_or_else(|| format!("the token URL {url:?} must start with https://"))?;

    // Servers take the credentials in a header or in the form, and do not say which.
    let secret = secret(config)?;
    let answer = match request_token(admin, &url, &scopes, &secret, true).await {
        Ok(answer) => answer,
        Err(first) if !admin.retry_after.remaining().is_zero() => return Err(format!("{url}: {first}")),
        Err(first) => {
            request_token(admin, &url, &scopes, &secret, false).await.map_err(|_| format!("{url}: {first}"))?
        }
    };
    let token = answer["access_token"].as_str().ok_or_else(|| format!("{url} gave no access_token"))?;
    let life = answer["expires_in"].as_u64().filter(|&seconds| seconds > 0).map(Duration::from_secs);
    let renew_at = life.and_then(|life| Instant::now().checked_add(life / 10 * 9));
    Ok(Token { header, value: format!("Bearer {token}"), renew_at })
}

/// Read at each login, so that it can be replaced.
fn secret(config: &Config) -> Result<String, String> {
    let secret = match (&config.client_secret_location, config.client_secret_env_var.as_deref().unwrap_or_default()) {
        (Some(file), _) => fs::read_to_string(file).map_err(|cause| format!("{}: {cause}", file.display()))?,
        (None, name) => env::var(name).map_err(|_| format!("the variable {name} is not set"))?,
    };
    Ok(secret.trim_start_matches('\u{feff}').trim().to_owned())
}

async fn request_token(
    Connection { config, retry_after, .. }: &Connection,
    url: &Uri,
    scopes: &[String],
    secret: &str,
    in_header: bool,
) -> Result<Value, String> {
    let mut request = Request::post(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, url.authority().map_or("", |authority| authority.as_str()))
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    let scope = scopes.join(" ");
    let mut form = vec![("grant_type", "client_credentials"), ("scope", &scope), ("audience", &config.audience)];
    if in_header {
        let pair =
            [&config.client_id, secret].map(|part| byte_serialize(part.as_bytes()).collect::<String>()).join(":");
        request = request.header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair)));
    } else {
        form.extend([("client_id", config.client_id.as_str()), ("client_secret", secret)]);
    }
    form.retain(|(_, value)| !value.is_empty());
    let form = Serializer::new(String::new()).extend_pairs(form).finish();
    let request = request.body(form.into()).map_err(|cause| cause.to_string())?;
    let answer = transport::http1(url, config.ca_cert_file_path.as_deref(), request, retry_after).await?;
    serde_json::from_slice(&answer).map_err(|cause| format!("the answer is not JSON: {cause}"))
}
