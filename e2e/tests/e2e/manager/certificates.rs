//! The webhook certificate, as the API server and the replicas see it.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, Run};
use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::{
    chart::client_configs,
    faults::under_load,
    kit::{Api, await_eq, manager},
};

const SECRET: &str = "berth-system/berth-webhook-cert";

/// A Secret's data, for a certificate with a month left that a new authority has signed.
fn issue() -> Result<Value> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let (mut params, key) = (CertificateParams::new(["127.0.0.1".to_owned()])?, KeyPair::generate()?);
    params.not_after = (SystemTime::now() + Duration::from_hours(24 * 30)).into();
    let [trusted, certificate, key] = [authority.pem(), params.signed_by(&key, &authority)?.pem(), key.serialize_pem()]
        .map(|pem| ByteString(pem.into_bytes()));
    Ok(json!({"ca.crt": trusted, "tls.crt": certificate, "tls.key": key}))
}

fn plant(api: &Api, files: &Value) {
    api.create(&json!({"kind": "Namespace", "metadata": {"name": "berth-system"}}));
    api.create(&json!({"kind": "Secret", "metadata": {"namespace": "berth-system", "name": "berth-webhook-cert"}, "data": files}));
}

/// Whether a new connection that trusts only the `tls.crt` of `files` gets an answer from the replica.
fn serves(cluster: &Cluster, replica: &Manager, files: &Value) -> bool {
    let ByteString(pem) = serde_json::from_value(files["tls.crt"].clone()).unwrap();
    let trusted = cluster.write_file("trusted.crt", str::from_utf8(&pem).unwrap()).unwrap();
    let mut get = cluster.command("kubectl");
    get.args(["get", "--raw=/", "--kubeconfig=/dev/null", "--token=none", "--certificate-authority"]).arg(trusted);
    let error = get.arg(format!("--server=https://{}", replica.webhook_address())).run().unwrap_err();
    error.to_string().contains("NotFound")
}

fn is_reviewed(api: &Api) -> bool {
    let reply = api.post(&json!({"kind": "ResourceFlavor", "metadata": {"name": "probe"}}), "dryRun=All");
    reply.body["metadata"]["finalizers"].is_array()
}

fn is_trusted_everywhere(api: &Api, files: &Value) -> bool {
    client_configs(api).iter().all(|config| config["caBundle"] == files["ca.crt"])
}

#[test]
fn replicas_share_a_certificate_and_rotate_it_without_refusing_a_request() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let aged = issue()?;
    plant(&api, &aged);
    let options = ManagerOptions { leader_elect: true, ..ManagerOptions::default() };
    let replicas = [Manager::start(&cluster, options.clone())?, Manager::start(&cluster, options)?];
    let files = || api.get("Secret", SECRET)["data"].clone();
    let all_serve = |files: &Value| replicas.iter().all(|replica| serves(&cluster, replica, files));
    let is_rotated = || {
        assert!(is_reviewed(&api), "a request failed during the rotation");
        let now = files();
        now["tls.key"] != aged["tls.key"] && all_serve(&now)
    };
    under_load(&api, || await_eq(true, is_rotated));
    assert!(!serves(&cluster, &replicas[0], &aged) && is_reviewed(&api));

    let rotated = files();
    assert!(is_trusted_everywhere(&api, &rotated));
    api.delete("Secret", SECRET);
    await_eq(true, || {
        let now = files();
        now.is_object() && now != rotated && all_serve(&now) && is_trusted_everywhere(&api, &now) && is_reviewed(&api)
    });
    Ok(())
}

#[test]
fn an_external_certificate_is_served_and_followed_and_never_written() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let [first, renewed] = [issue()?, issue()?];
    plant(&api, &first);
    let manager = manager(&cluster, "webhook: {certificate: External}");
    assert!(serves(&cluster, &manager, &first) && is_trusted_everywhere(&api, &first) && is_reviewed(&api));

    let written = api.patch("Secret", SECRET, &json!({"data": renewed}));
    await_eq(true, || {
        serves(&cluster, &manager, &renewed) && is_trusted_everywhere(&api, &renewed) && is_reviewed(&api)
    });
    assert_eq!(api.get("Secret", SECRET), written);

    // A key that does not belong to the certificate must not take a working replica down.
    api.patch("Secret", SECRET, &json!({"data": {"tls.key": first["tls.key"]}}));
    await_eq(true, || manager.log().contains("keeping the old one"));
    assert!(serves(&cluster, &manager, &renewed) && is_reviewed(&api));
    Ok(())
}
