//! A cluster's keys, certificates and kubeconfigs.

use std::{fs::File, io::Read};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::sandbox::NODE_ADDRESS;

pub(super) const PROXY_NAME: &str = "front-proxy";

/// Keys and certificates are in PEM.
pub(super) struct Credentials {
    pub(super) authority: String,
    pub(super) serving_certificate: String,
    pub(super) serving_key: String,
    /// What the API server shows to an aggregated one.
    pub(super) proxy_certificate: String,
    pub(super) proxy_key: String,
    /// Signs ServiceAccount tokens.
    pub(super) token_key: KeyPair,
    pub(super) admin_token: String,
    authority_base64: serde_json::Value,
}

impl Credentials {
    pub(super) fn generate() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "berth-e2e");
        let authority = CertifiedIssuer::self_signed(params, key()?)?;

        let names = ["127.0.0.1", NODE_ADDRESS, "10.96.0.1", "kubernetes.default.svc"].map(String::from);
        let (serving_key, proxy_key, mut proxy) = (key()?, key()?, CertificateParams::default());
        proxy.distinguished_name.push(DnType::CommonName, PROXY_NAME);
        Ok(Self {
            authority: authority.pem(),
            serving_certificate: CertificateParams::new(names)?.signed_by(&serving_key, &authority)?.pem(),
            serving_key: serving_key.serialize_pem(),
            proxy_certificate: proxy.signed_by(&proxy_key, &authority)?.pem(),
            proxy_key: proxy_key.serialize_pem(),
            token_key: key()?,
            admin_token: secret()?,
            authority_base64: json!(k8s_openapi::ByteString(authority.pem().into_bytes())),
        })
    }

    pub(super) fn kubeconfig(&self, port: u16, token: &str) -> String {
        let server = format!("https://127.0.0.1:{port}");
        let cluster = json!({"server": server, "certificate-authority-data": self.authority_base64});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "current-context": "local",
        });
        format!("{kubeconfig:#}\n")
    }
}

/// As cheap to verify as a real cluster's. The default, P-384, would show in a benchmark's CPU time.
fn key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
