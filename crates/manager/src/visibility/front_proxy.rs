//! Only the API server may connect, since a request names its user in headers that anyone could write.

use std::sync::Arc;

use berth_api::{Key, Labels, Meta};
use berth_nodes::autoscaler::CONFIG_MAP;
use berth_runtime::{Context, Source, Store, watched};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::{
        VerifierBuilderError, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use serde::Deserialize;
use tokio::sync::{Notify, watch};

use crate::webhooks::{Identity, tls};

const AUTHORITIES: &str = "requestheader-client-ca-file";
const NAMES: &str = "requestheader-allowed-names";

/// Where the API server says how it is to be recognized.
pub(crate) fn config_map_key() -> Key {
    Key::new("kube-system", "extension-apiserver-authentication")
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: Meta,
    data: Labels,
}

watched!(ConfigMap);

#[derive(Debug, thiserror::Error)]
enum TrustError {
    #[error("the ConfigMap {} has no usable {AUTHORITIES}; the API server needs that flag", config_map_key())]
    Authorities(#[from] VerifierBuilderError),
    #[error("{NAMES} in the ConfigMap {} is not a list", config_map_key())]
    Names(#[from] serde_json::Error),
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
}

/// Follows our certificate, and those that the API server may show.
pub(super) struct Trust {
    context: Context,
    identity: watch::Receiver<Option<Identity>>,
    config_map: Store<ConfigMap>,
    changed: Arc<Notify>,
}

impl Trust {
    pub(super) fn watch(context: &Context, identity: watch::Receiver<Option<Identity>>) -> Self {
        let (config_map, changed) = (context.watch(Source::one(CONFIG_MAP, config_map_key())), Arc::new(Notify::new()));
        let notifier = changed.clone();
        config_map.on_change(move |_, _| notifier.notify_one());
        Self { context: context.clone(), identity, config_map, changed }
    }

    /// Waits for a change that leaves something to serve with.
    pub(super) async fn next(&mut self) -> Arc<ServerConfig> {
        self.context.informers.single_objects_loaded().await;
        loop {
            tokio::select! {
                Ok(()) = self.identity.changed() => {}
                () = self.changed.notified() => {}
            }
            let Some(identity) = self.identity.borrow().clone() else { continue };
            let published = self.config_map.get(&config_map_key()).unwrap_or_default();
            match FrontProxy::of(&published.data).and_then(|proxy| Ok(tls::config(&identity, Arc::new(proxy))?)) {
                Ok(config) => return config,
                Err(error) => tracing::error!("the visibility API cannot tell the API server from others: {error}"),
            }
        }
    }
}

#[derive(Debug)]
struct FrontProxy {
    authorities: Arc<dyn ClientCertVerifier>,
    /// The same authority may sign the certificates of users. With no names, any will do.
    names: Vec<String>,
}

impl FrontProxy {
    fn of(published: &Labels) -> Result<Self, TrustError> {
        let (mut roots, pem) = (RootCertStore::empty(), published.get(AUTHORITIES).map_or("", String::as_str));
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let names = published.get(NAMES).map(|list| serde_json::from_str::<Option<_>>(list)).transpose()?;
        let authorities = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()?).build()?;
        Ok(Self { authorities, names: names.flatten().unwrap_or_default() })
    }
}

fn common_name(certificate: &CertificateDer) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    // The last, as the API server reads a subject that has several.
    Some(parsed.subject().iter_common_name().last()?.as_str().ok()?.to_owned())
}

impl ClientCertVerifier for FrontProxy {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.authorities.verify_client_cert(certificate, intermediates, now)?;
        let is_allowed = self.names.is_empty() || common_name(certificate).is_some_and(|it| self.names.contains(&it));
        is_allowed.then_some(verified).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.authorities.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.authorities.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.authorities.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.authorities.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    fn named(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    }

    #[test]
    fn a_client_needs_the_published_authority_and_one_of_the_published_names() {
        #[expect(deprecated, reason = "it is the manager's provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let [published, other] = ["published", "other"].map(|name| {
            let mut params = named(name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        });
        let cases = [
            (&published, "proxy", r#"["proxy"]"#, true),
            (&published, "alice", r#"["proxy"]"#, false),
            (&published, "alice", "[]", true),
            (&other, "proxy", r#"["proxy"]"#, false),
            (&other, "proxy", "null", false),
        ];
        for (issuer, name, names, want) in cases {
            let proxy = FrontProxy::of(&[(AUTHORITIES.into(), published.pem()), (NAMES.into(), names.into())].into());
            let certificate = named(name).signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            let verified = proxy.unwrap().verify_client_cert(certificate.der(), &[], UnixTime::now());
            assert_eq!(verified.is_ok(), want, "{name} among {names}");
        }
        assert!(FrontProxy::of(&Labels::new()).unwrap_err().to_string().contains("has no usable requestheader"));
    }
}
