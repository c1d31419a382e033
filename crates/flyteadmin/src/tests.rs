use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::post,
};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::{Client, Error, proto::admin::ProjectListRequest};

/// The errors of two calls in a row. The server's login takes the credentials only in the form.
async fn call_twice(answer: fn(HeaderMap) -> Response, mut config: Value) -> [Option<Error>; 2] {
    #[expect(deprecated, reason = "ring is the one provider that Berth builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let login = async |form: String| match form.contains("client_id=berth&client_secret=berth-flyteadmin&audience=a") {
        true => Ok(r#"{"access_token": "t", "expires_in": "3599"}"#),
        false => Err(StatusCode::UNAUTHORIZED),
    };
    let routes = Router::new().route("/token", post(login)).fallback(async move |headers| answer(headers));
    tokio::spawn(axum::serve(listener, routes).into_future());
    (config["endpoint"], config["insecure"]) = (address.to_string().into(), true.into());
    config["tokenUrl"] = format!("http://{address}/token").into();
    let client = Client::new(serde_json::from_value(config).unwrap());
    [client.call(ProjectListRequest::default()).await.err(), client.call(ProjectListRequest::default()).await.err()]
}

#[tokio::test]
async fn a_proxys_error_is_an_outage_unless_the_message_is_too_large() {
    type Answer = fn(HeaderMap) -> Response;
    let cases: [(Answer, bool, &str); 7] = [
        (|_| (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "60")]).into_response(), true, "no calls in the next"),
        (|_| (StatusCode::FORBIDDEN, "who?").into_response(), true, "HTTP 403 Forbidden: \"who?\""),
        (|_| "a web page".into_response(), true, "does not answer as a gRPC server"),
        (|_| [("grpc-status", "3"), ("grpc-status-details-bin", "?")].into_response(), true, "as a gRPC server"),
        (|_| [("grpc-status", "3"), ("grpc-message", "no%21")].into_response(), false, "no! (gRPC status 3)"),
        (|_| StatusCode::PAYLOAD_TOO_LARGE.into_response(), false, "the request is too large"),
        (|_| vec![0; 33 << 20].into_response(), false, "larger than 32 MiB"),
    ];
    for (answer, is_outage, want) in cases {
        let [first, second] = call_twice(answer, json!({})).await.map(Option::unwrap);
        assert_eq!((first.is_outage(), first.is_invalid()), (is_outage, !is_outage), "{first}");
        assert!(second.to_string().contains(want), "{second}");
    }
}

#[tokio::test]
async fn the_login_falls_back_to_credentials_in_the_form() {
    let answer = |headers: HeaderMap| match headers.get("own").is_some_and(|sent| sent == "Bearer t") {
        true => ([("grpc-status", "0")], [0; 5]).into_response(),
        false => [("grpc-status", "16")].into_response(),
    };
    let login = json!({
        "clientId": "berth", "clientSecretEnvVar": "CARGO_PKG_NAME", "scopes": ["all"], "audience": "a",
        "authorizationHeader": "Own",
    });
    let errors = call_twice(answer, login).await;
    assert!(errors.iter().all(Option::is_none), "{errors:?}");
}
