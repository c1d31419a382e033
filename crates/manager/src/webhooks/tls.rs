//! What the servers offer in a TLS handshake.

use std::sync::Arc;

use rustls::{
    NamedGroup, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
    server::danger::ClientCertVerifier,
};

use super::certificate::Identity;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("TLS is not set up")]
    NoProvider,
    #[error(transparent)]
    Pem(#[from] pem::Error),
    #[error(transparent)]
    Rejected(#[from] rustls::Error),
}

pub(crate) fn provider() -> Result<Arc<CryptoProvider>, TlsError> {
    CryptoProvider::get_default().cloned().ok_or(TlsError::NoProvider)
}

/// It offers no HTTP/2. An API server would use that only on loopback, where it costs both sides more.
pub(crate) fn config(
    Identity { certificate, key }: &Identity,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>, TlsError> {
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>()?;
    let mut provider = Arc::unwrap_or_clone(provider()?);
    // rustls would insist on P-384, at the cost of a second hello and of slow sums on each of many new connections.
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(
        builder.with_client_cert_verifier(clients).with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?,
    ))
}

#[cfg(test)]
mod tests {
    use rustls::{
        ClientConfig, ClientConnection, Connection, HandshakeKind, RootCertStore, ServerConnection,
        crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519},
    };

    use super::*;

    fn deliver(from: &mut Connection, to: &mut Connection) {
        let mut bytes = Vec::new();
        from.write_tls(&mut bytes).unwrap();
        to.read_tls(&mut bytes.as_slice()).unwrap();
        to.process_new_packets().unwrap();
    }

    #[test]
    fn an_api_servers_first_key_share_is_accepted() {
        #[expect(deprecated, reason = "it is the manager's provider")]
        let provider = rustls::crypto::ring::default_provider();
        let _ = provider.clone().install_default();
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::new(["berth".to_owned()]).unwrap().self_signed(&key).unwrap();
        let identity = Identity { certificate: certificate.pem().into(), key: key.serialize_pem().into() };
        let served = config(&identity, Arc::new(rustls::server::NoClientAuth));
        let (served, mut roots) = (served.unwrap(), RootCertStore::empty());
        roots.add(certificate.der().clone()).unwrap();

        // Go's order, and its order in FIPS mode.
        for kx_groups in [vec![X25519, SECP256R1, SECP384R1], vec![SECP256R1, SECP384R1]] {
            let first = kx_groups[0].name();
            let builder = ClientConfig::builder_with_provider(CryptoProvider { kx_groups, ..provider.clone() }.into());
            let builder = builder.with_safe_default_protocol_versions().unwrap();
            let asking = builder.with_root_certificates(roots.clone()).with_no_client_auth();
            let mut client = ClientConnection::new(asking.into(), "berth".try_into().unwrap()).unwrap().into();
            let mut server = ServerConnection::new(served.clone()).unwrap().into();

            deliver(&mut client, &mut server);
            deliver(&mut server, &mut client);
            assert_eq!(client.handshake_kind(), Some(HandshakeKind::Full));
            assert_eq!(client.negotiated_key_exchange_group().unwrap().name(), first);
        }
    }
}
