//! Projects from a stand-in for flyteadmin, which writes protobuf by hand and so shares no type with Berth.

use std::{
    convert::Infallible,
    future::ready,
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    response::{IntoResponse, Response},
};
use axum_server::tls_rustls::RustlsConfig;
use berth_e2e::{Cluster, Level};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::{Site, hard, replace};
use crate::kit::{Api, With};

#[derive(Default)]
struct Admin {
    address: String,
    logins: AtomicUsize,
    loses_second_page: AtomicBool,
    loses_attributes: AtomicBool,
}

/// A field of bytes, text or a message, of less than 128 bytes.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&[number << 3 | 2, i8::try_from(content.len()).unwrap().cast_unsigned()], content].concat()
}

fn project(id: &str, state: u8) -> Vec<u8> {
    let domain = |id, name| field(3, [field(1, id), field(2, name)].concat());
    field(
        1,
        [field(1, id), field(2, "Shown"), domain("dev", "lab"), domain("unserved", "x"), vec![6 << 3, state]].concat(),
    )
}

impl Admin {
    /// The reply to a call, or its gRPC status.
    fn call(&self, method: &str, headers: &HeaderMap, request: &[u8]) -> Result<Vec<u8>, u16> {
        let has = |part: &[u8]| request.windows(part.len()).any(|window| window == part);
        // The first token is revoked at once.
        let token = format!("Bearer {}", self.logins.load(SeqCst).max(2));
        match method.trim_start_matches("/flyteidl.service.") {
            "AuthMetadataService/GetOAuth2Metadata" => Ok(field(3, format!("https://{}/token", self.address))),
            "AuthMetadataService/GetPublicClientConfig" => {
                Ok([field(3, "all"), field(4, "flyte-authorization")].concat())
            }
            _ if headers.get("flyte-authorization").is_none_or(|sent| *sent != token) => Err(16),
            "AdminService/ListProjects" if !has(&field(3, "ne(state,1)")) => Err(3),
            "AdminService/ListProjects" if !has(&field(2, "next")) => {
                Ok([project("a", 0), project("archived", 1), field(2, "next")].concat())
            }
            "AdminService/ListProjects" if self.loses_second_page.load(SeqCst) => Err(14),
            "AdminService/ListProjects" => Ok([project("a", 0), project("b", 2), project("retired", 3)].concat()),
            "AdminService/GetProjectDomainAttributes" => {
                match request == [field(1, "b"), field(2, "dev"), vec![3 << 3, 1]].concat() {
                    false => Err(5),
                    true if self.loses_attributes.load(SeqCst) => Err(13),
                    true => Ok(field(1, field(3, field(2, field(1, [field(1, "cpu"), field(2, "8")].concat()))))),
                }
            }
            _ => Err(12),
        }
    }
}

async fn answer(State(admin): State<Arc<Admin>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    if uri.path() == "/token" {
        // berth:s%2B1
        let is_known = headers.get("authorization").is_some_and(|sent| sent == "Basic YmVydGg6cyUyQjE=");
        if !is_known || body != "grant_type=client_credentials&scope=all" {
            return (StatusCode::UNAUTHORIZED, "invalid_client").into_response();
        }
        let token = (admin.logins.fetch_add(1, SeqCst) + 1).to_string();
        return json!({"access_token": token, "expires_in": 3600}).to_string().into_response();
    }
    let status = |code: u16| HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(code))]);
    match admin.call(uri.path(), &headers, &body[5..]) {
        Ok(reply) => {
            let frame = [&[0][..], &u32::try_from(reply.len()).unwrap().to_be_bytes(), &reply].concat();
            Response::new(Body::new(
                Full::<Bytes>::from(frame).with_trailers(ready(Some(Ok::<_, Infallible>(status(0))))),
            ))
        }
        Err(code) => (status(code), [("grpc-message", "not%20now")]).into_response(),
    }
}

#[test]
fn projects_come_from_flyteadmin_and_its_failures_prune_and_reset_nothing() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let admin = Arc::new(Admin { address: listener.local_addr()?.to_string(), ..Admin::default() });
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let runtime = tokio::runtime::Runtime::new()?;
    let _entered = runtime.enter();
    let tls = RustlsConfig::from_pem(identity.cert.pem().into(), identity.signing_key.serialize_pem().into());
    let server = axum_server::from_tcp_rustls(listener, runtime.block_on(tls)?)?;
    runtime.spawn(server.serve(Router::new().fallback(answer).with_state(admin.clone()).into_make_service()));

    let cluster = Cluster::start(Level::Api)?;
    let (api, site) = (Api::new(&cluster), Site::new(&cluster));
    let connection = json!({
        "endpoint": format!("dns:///{}", admin.address),
        "caCertFilePath": cluster.write_file("ca.crt", &identity.cert.pem())?,
        "clientId": "berth",
        "clientSecretLocation": cluster.write_file("secret", "s+1\n")?,
    });
    let configure = |change: Value| {
        let settings = site.settings(&[], json!({"projectsFrom": "flyteadmin"}));
        replace(&site.config, &settings.with(json!({"flyteadmin": connection.clone().with(change)})).to_string());
    };
    configure(json!({}));
    site.sync(&[], [4, 0, 0, 0, 0, 0]);
    assert_eq!(admin.logins.load(SeqCst), 2);

    admin.loses_attributes.store(true, SeqCst);
    assert!(
        site.sync(&["--prune"], [0, 0, 2, 1, 0, 0])
            .contains("project \"b\", domain \"dev\": cannot get its attributes")
    );
    admin.loses_second_page.store(true, SeqCst);
    let failures = [
        (json!({}), "not now (gRPC status 14)"),
        (json!({"clientId": "stranger"}), "invalid_client"),
        (json!({"caCertFilePath": null}), "certificate"),
        (json!({"tokenUrl": format!("http://{}/token", admin.address)}), "must start with https://"),
    ];
    for (change, want) in failures {
        configure(change);
        let printed = site.sync(&["--prune"], [0, 0, 0, 1, 0, 0]);
        assert!(printed.contains(want), "{printed}");
    }
    assert_eq!(["a-lab", "b-lab"].map(|namespace| hard(&api, namespace)["limits.cpu"].clone()), ["1", "8"]);
    Ok(())
}
