//! Stands between one manager and the API server, and does to its requests what networks and busy servers do.

use std::{
    collections::{HashMap, HashSet},
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    pin::pin,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use axum_server::tls_rustls::RustlsConfig;
use berth_e2e::Cluster;
use futures::{AsyncBufRead, AsyncBufReadExt, StreamExt, stream};
use http::{Method, StatusCode, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    runtime::Runtime,
    sync::{Notify, mpsc, watch},
};

#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) method: Method,
    pub(crate) namespace: String,
    /// The plural.
    pub(crate) resource: String,
    /// Empty in a create.
    pub(crate) name: String,
    pub(crate) body: Arc<Value>,
    pub(crate) arrived: Instant,
    /// Nothing while it is in flight.
    pub(crate) answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub(crate) code: u16,
    pub(crate) has_changed_object: bool,
}

/// What becomes of a write.
pub(crate) enum Fate {
    Pass,
    /// It is not made.
    Refuse(u16),
    /// It is made, and the connection breaks.
    LoseReply,
    /// It is made after this long, unless the manager has given up on it.
    Hang(Duration),
    /// The same, until it is let go.
    Park(Arc<Notify>),
}

/// Decides on a write, given those that were passed on before it.
type Rule = Box<dyn FnMut(&Write, &[Write]) -> Fate + Send>;

/// What is done to reads. Watches are named by their resource.
#[derive(Clone, Default)]
struct Weather {
    is_down: bool,
    held: HashSet<String>,
    /// Each of these ends the watches that were opened before it.
    endings: HashMap<String, Vec<Ending>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    /// The connection breaks.
    Cut,
    /// What was held is lost, and the server says that it no longer has it.
    Expire,
    /// The connection stays open, and nothing more comes through it.
    Silence,
}

struct Shared {
    server: kube::Client,
    rule: Mutex<Rule>,
    writes: Mutex<Vec<Write>>,
    reads: Mutex<Vec<String>>,
    weather: watch::Sender<Weather>,
}

pub(crate) struct Proxy {
    shared: Arc<Shared>,
    address: SocketAddr,
    runtime: Runtime,
}

impl Proxy {
    /// It passes requests on with the credentials in `kubeconfig`.
    pub(crate) fn start(cluster: &Cluster, kubeconfig: &Path) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let connect = async {
            let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
            (config.proxy_url, config.default_retry) = (None, false);
            anyhow::Ok((kube::Client::try_from(config)?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?))
        };
        let (server, listener) = cluster.in_network(|| runtime.block_on(connect))?;
        let rule: Rule = Box::new(|_, _| Fate::Pass);
        let shared = Arc::new(Shared {
            server,
            rule: rule.into(),
            writes: Mutex::default(),
            reads: Mutex::default(),
            weather: watch::Sender::default(),
        });
        let (address, routes) = (listener.local_addr()?, Router::new().fallback(handle).with_state(shared.clone()));
        runtime.spawn(axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).into_future());
        Ok(Self { shared, address, runtime })
    }

    pub(crate) fn kubeconfig(&self) -> String {
        kubeconfig(&json!({"server": format!("http://{}", self.address)}), &json!({}))
    }

    /// Opens a second port, for a client that insists on TLS and on a credential.
    pub(crate) fn secure_kubeconfig(&self, token: &str) -> Result<String> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        let (listener, _entered) = (std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, self.runtime.enter());
        listener.set_nonblocking(true)?;
        let authority = k8s_openapi::ByteString(identity.cert.pem().into());
        let cluster =
            json!({"server": format!("https://{}", listener.local_addr()?), "certificate-authority-data": authority});
        let tls = RustlsConfig::from_pem(authority.0, identity.signing_key.serialize_pem().into());
        let server = axum_server::from_tcp_rustls(listener, self.runtime.block_on(tls)?)?;
        self.runtime
            .spawn(server.serve(Router::new().fallback(handle).with_state(self.shared.clone()).into_make_service()));
        Ok(kubeconfig(&cluster, &json!({"token": token})))
    }

    pub(crate) fn on_write(&self, rule: impl FnMut(&Write, &[Write]) -> Fate + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// The writes that were passed on since [`Self::forget_writes`].
    pub(crate) fn writes(&self) -> Vec<Write> {
        self.shared.writes.lock().unwrap().clone()
    }

    /// The namespace and the resource of each GET that was no watch, such as `/pods` for a list of all.
    pub(crate) fn reads(&self) -> Vec<String> {
        self.shared.reads.lock().unwrap().clone()
    }

    /// Fails while one is in flight.
    pub(crate) fn forget_writes(&self) -> Result<()> {
        let mut writes = self.shared.writes.lock().unwrap();
        anyhow::ensure!(writes.iter().all(|write| write.answer.is_some()), "a write is in flight");
        writes.clear();
        Ok(())
    }

    /// While it is down, every connection breaks.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.shared.weather.send_modify(|weather| weather.is_down = is_down);
    }

    /// While a watch is held its events wait, in order.
    pub(crate) fn hold_watches(&self, resource: &str, is_held: bool) {
        self.shared.weather.send_modify(|weather| match is_held {
            true => drop(weather.held.insert(resource.to_owned())),
            false => drop(weather.held.remove(resource)),
        });
    }

    pub(crate) fn end_watches(&self, resource: &str, ending: Ending) {
        self.shared.weather.send_modify(|weather| {
            weather.held.remove(resource);
            weather.endings.entry(resource.to_owned()).or_default().push(ending);
        });
    }
}

pub(crate) fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let kubeconfig = json!({
        "clusters": [{"name": "proxy", "cluster": cluster}],
        "users": [{"name": "proxy", "user": user}],
        "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
        "current-context": "proxy",
    });
    kubeconfig.to_string()
}

/// The namespace, the resource and the name in an API path.
fn parts_of(path: &str) -> [String; 3] {
    let steps: Vec<_> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
    let (namespace, rest) = match &steps[..] {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        rest => ("", rest),
    };
    [Some(&namespace), rest.first(), rest.get(1)].map(|step| step.copied().unwrap_or_default().to_owned())
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let Some(body) = to_bytes(body, usize::MAX).await.ok().filter(|_| !shared.weather.borrow().is_down) else {
        return broken();
    };
    head.headers.remove(header::HOST);
    let ([namespace, resource, name], method) = (parts_of(head.uri.path()), head.method.clone());
    let query = head.uri.query().unwrap_or_default().to_owned();
    let request = http::Request::from_parts(head, body.to_vec());
    if query.contains("watch=true") {
        return open_watch(&shared, resource, request).await;
    }
    if method == Method::GET {
        shared.reads.lock().unwrap().push(format!("{namespace}/{resource}"));
    }
    if method == Method::GET || resource.ends_with("reviews") || query.contains("dryRun") {
        return forward(&shared, request).await.map_or_else(broken, reply);
    }

    let body = Arc::new(serde_json::from_slice(&body).unwrap_or_default());
    let write = Write { method, namespace, resource, name, body, arrived: Instant::now(), answer: None };
    let fate = shared.rule.lock().unwrap()(&write, &shared.writes.lock().unwrap());
    match &fate {
        Fate::Refuse(code) => return refusal(*code, "the proxy refuses this write"),
        Fate::Hang(time) => tokio::time::sleep(*time).await,
        Fate::Park(release) => release.notified().await,
        Fate::Pass | Fate::LoseReply => {}
    }
    let answer = make(shared, write, request).await.ok().flatten();
    answer.filter(|_| !matches!(fate, Fate::LoseReply)).map_or_else(broken, reply)
}

/// In a task of its own, since a write that has left lands whether or not its sender lives.
fn make(
    shared: Arc<Shared>,
    write: Write,
    request: http::Request<Vec<u8>>,
) -> tokio::task::JoinHandle<Option<(StatusCode, Bytes)>> {
    let (sent, mut writes) = (write.body.clone(), shared.writes.lock().unwrap());
    let index = writes.len();
    writes.push(write);
    drop(writes);
    tokio::spawn(async move {
        let answer = forward(&shared, request).await;
        let (code, body) = answer.clone().unwrap_or((StatusCode::BAD_GATEWAY, Bytes::new()));
        // A patch that changes nothing is answered with the version that it named.
        let named = format!(r#""resourceVersion":{}"#, sent["metadata"]["resourceVersion"]);
        let has_changed_object = code.is_success() && !String::from_utf8_lossy(&body).contains(&named);
        shared.writes.lock().unwrap()[index].answer = Some(Answer { code: code.as_u16(), has_changed_object });
        answer
    })
}

async fn forward(shared: &Shared, request: http::Request<Vec<u8>>) -> Option<(StatusCode, Bytes)> {
    let (head, body) = shared.server.send(request.map(Into::into)).await.ok()?.into_parts();
    Some((head.status, body.collect_bytes().await.ok()?))
}

async fn open_watch(shared: &Shared, resource: String, request: http::Request<Vec<u8>>) -> Response {
    let weather = shared.weather.subscribe();
    let earlier = weather.borrow().endings.get(&resource).map_or(0, Vec::len);
    let events = match shared.server.request_stream(request).await {
        Ok(events) => events,
        Err(kube::Error::Api(status)) => return refusal(status.code, &status.message),
        Err(_) => return broken(),
    };
    let (out, mut relayed) = mpsc::channel(64);
    tokio::spawn(async move {
        tokio::select! {
            () = relay(events, &out, weather, &resource, earlier) => {}
            () = out.closed() => {}
        }
    });
    Body::from_stream(stream::poll_fn(move |context| relayed.poll_recv(context))).into_response()
}

/// `earlier` is how many endings came before this watch.
async fn relay(
    events: impl AsyncBufRead,
    out: &mpsc::Sender<io::Result<String>>,
    mut weather: watch::Receiver<Weather>,
    resource: &str,
    earlier: usize,
) {
    let mut lines = pin!(events.lines());
    let ending = loop {
        let now = weather.borrow_and_update().clone();
        let ending = now.endings.get(resource).and_then(|endings| endings.get(earlier).copied());
        if let Some(ending) = ending.or(now.is_down.then_some(Ending::Cut)) {
            break ending;
        }
        tokio::select! {
            biased;
            _ = weather.changed() => {}
            line = lines.next(), if !now.held.contains(resource) => match line {
                Some(line) => drop(out.send(line.map(|line| line + "\n")).await),
                None => return,
            },
        }
    };
    let last = match ending {
        Ending::Cut => Err(io::ErrorKind::ConnectionReset.into()),
        Ending::Expire => Ok(format!("{}\n", json!({"type": "ERROR", "object": status(410, "too old a version")}))),
        Ending::Silence => std::future::pending().await,
    };
    let _ = out.send(last).await;
}

fn status(code: u16, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message})
}

fn refusal(code: u16, message: &str) -> Response {
    reply((StatusCode::from_u16(code).unwrap(), status(code, message).to_string().into()))
}

fn reply((code, body): (StatusCode, Bytes)) -> Response {
    (code, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn broken() -> Response {
    Body::from_stream(stream::iter([io::Result::<Bytes>::Err(io::ErrorKind::ConnectionReset.into())])).into_response()
}
