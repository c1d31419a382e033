//! Where the API server finds the webhooks.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use axum::http::Uri;
use serde_json::{Value, json};

const WEBHOOK_SERVICE: &str = "berth-webhook";
pub(super) const CONVERSION_PATH: &str = "/berth/convert";

/// Whether the `spec` of an APIService names the Service of the manager in this namespace.
pub(crate) fn leads_to_manager(spec: &Value, namespace: &str) -> bool {
    spec["service"]["name"] == WEBHOOK_SERVICE && spec["service"]["namespace"] == namespace
}

#[derive(Clone, Debug)]
pub(crate) enum Endpoint {
    /// The chart's Service.
    Service {
        namespace: String,
    },
    Url(WebhookUrl),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WebhookUrl {
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("it must be https://HOST:PORT, with no path")]
pub(crate) struct NotAWebhookUrl;

impl FromStr for WebhookUrl {
    type Err = NotAWebhookUrl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri = text
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/" && uri.query().is_none());
        let url = uri.and_then(|uri| {
            let has_port = !uri.authority()?.as_str().ends_with(uri.host()?);
            Some(Self { host: uri.host()?.to_lowercase(), port: if has_port { uri.port_u16()? } else { 443 } })
        });
        url.ok_or(NotAWebhookUrl)
    }
}

impl Endpoint {
    /// The names that the certificate must have.
    pub(super) fn names(&self) -> Vec<String> {
        match self {
            Self::Service { namespace } => vec![format!("{WEBHOOK_SERVICE}.{namespace}.svc")],
            Self::Url(url) => vec![url.host.trim_matches(['[', ']']).to_owned()],
        }
    }

    /// Where to listen if no flag says. A loopback URL is not opened to the network.
    pub(crate) fn bind_address(&self) -> SocketAddr {
        let Self::Url(url) = self else { return (Ipv6Addr::UNSPECIFIED, 9443).into() };
        let host = if url.host == "localhost" {
            Ok(Ipv4Addr::LOCALHOST.into())
        } else {
            url.host.trim_matches(['[', ']']).parse()
        };
        (host.ok().filter(IpAddr::is_loopback).unwrap_or(Ipv6Addr::UNSPECIFIED.into()), url.port).into()
    }

    pub(super) fn client_config(&self, path: &str) -> Value {
        match self {
            Self::Service { namespace } => {
                json!({"service": {"name": WEBHOOK_SERVICE, "namespace": namespace, "path": path, "port": 443}})
            }
            Self::Url(WebhookUrl { host, port }) => json!({"url": format!("https://{host}:{port}{path}")}),
        }
    }

    /// A CRD's `spec.conversion`.
    pub(crate) fn conversion(&self) -> Value {
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": self.client_config(CONVERSION_PATH)}})
    }

    /// Whether a CRD's `spec.conversion` calls Berth, and not a Kueue that runs beside it.
    pub(crate) fn is_ours(conversion: &Value) -> bool {
        path_of(&conversion["webhook"]["clientConfig"]).is_some_and(|path| path == CONVERSION_PATH)
    }
}

pub(super) fn path_of(client_config: &Value) -> Option<String> {
    let from_url = || Some(client_config["url"].as_str()?.parse::<Uri>().ok()?.path().to_owned());
    client_config["service"]["path"].as_str().map(str::to_owned).or_else(from_url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_certificates_name_and_the_address_to_listen_on() {
        let cases = [
            ("https://127.0.0.1:9000", Some(("127.0.0.1", "127.0.0.1:9000"))),
            ("https://localhost:9000/", Some(("localhost", "127.0.0.1:9000"))),
            ("https://[::1]:9000", Some(("::1", "[::1]:9000"))),
            ("https://Berth.example", Some(("berth.example", "[::]:443"))),
            ("https://berth.example:99999", None),
            ("http://berth.example:9000", None),
            ("https://berth.example:9000/hooks", None),
            ("berth.example:9000", None),
        ];
        for (text, want) in cases {
            let endpoint = text.parse().ok().map(Endpoint::Url);
            let got = endpoint.map(|endpoint| (endpoint.names().concat(), endpoint.bind_address().to_string()));
            assert_eq!(got, want.map(|(name, address)| (name.to_owned(), address.to_owned())), "{text}");
        }
    }
}
