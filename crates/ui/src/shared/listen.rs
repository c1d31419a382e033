//! The socket and the certificate of a shared page.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use axum::Router;
use axum_server::tls_rustls::RustlsConfig;

const RELOAD_EVERY: Duration = Duration::from_mins(1);
/// Anyone can connect, and must not keep a socket by saying nothing.
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(30);

pub(super) fn bind(address: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let listener = match TcpListener::bind((address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port)) {
        // The machine may have no IPv6.
        Err(error) if address.is_none() && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        }
        bound => bound,
    };
    listener.with_context(|| format!("cannot serve on port {port}"))
}

pub(super) async fn plain(listener: TcpListener, routes: Router) -> anyhow::Result<()> {
    println!("Serving http://{}/ to visitors who bring a token.", listener.local_addr()?);
    let server = axum_server::from_tcp(listener)?.first_request_timeout(FIRST_REQUEST_WITHIN);
    Ok(server.serve(routes.into_make_service()).await?)
}

pub(super) async fn with_tls(listener: TcpListener, routes: Router, folder: Option<PathBuf>) -> anyhow::Result<()> {
    let config = match folder {
        Some(folder) => from_folder(&folder).await?,
        None => self_signed().await?,
    };
    println!("Serving https://{}/ to visitors who bring a token.", listener.local_addr()?);
    let server = axum_server::from_tcp_rustls(listener, config)?.first_request_timeout(FIRST_REQUEST_WITHIN);
    Ok(server.serve(routes.into_make_service()).await?)
}

async fn self_signed() -> anyhow::Result<RustlsConfig> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
    Ok(RustlsConfig::from_pem(certificate.pem().into(), key.serialize_pem().into()).await?)
}

/// Follows the files, since a certificate is renewed in place.
async fn from_folder(folder: &Path) -> anyhow::Result<RustlsConfig> {
    let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.join(name));
    let config = RustlsConfig::from_pem_file(&certificate, &key).await;
    let config = config.with_context(|| {
        format!("{} must have a PEM certificate in tls.crt, and its key in tls.key", folder.display())
    })?;
    let served = config.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            if let Err(error) = served.reload_from_pem_file(&certificate, &key).await {
                tracing::error!(%error, "cannot use the new certificate; keeping the old one");
            }
        }
    });
    Ok(config)
}
