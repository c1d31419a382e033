//! Requests and watches that take little of the CPU which the manager and the API server are sharing.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use berth_e2e::eventually;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use http::{Method, Request, header::CONTENT_TYPE};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, timeout},
};

pub(super) const IN_FLIGHT: usize = 16;
pub(super) const MERGE: &str = "application/merge-patch+json";
const JSON: &str = "application/json";
/// A scenario in which nothing happens for this long is stuck.
const SILENCE: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(super) struct Client {
    inner: kube::Client,
    /// Our own writes by resource, so that they can be told from the manager's.
    written: Arc<Mutex<BTreeMap<String, f64>>>,
}

/// Where the objects of a kind are.
#[derive(Clone)]
pub(super) struct Collection {
    path: String,
    resource: String,
}

impl Collection {
    pub(super) fn new(api_version: &str, kind: &str, namespace: &str) -> Self {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        let resource = kind.to_lowercase().replace("topology", "topologie").replace("class", "classe") + "s";
        Self { path: format!("/{root}/{api_version}{scope}/{resource}"), resource }
    }

    pub(super) fn of(object: &Value) -> Self {
        let [api_version, kind, namespace] = [&object["apiVersion"], &object["kind"], &object["metadata"]["namespace"]]
            .map(|text| text.as_str().unwrap_or_default());
        Self::new(api_version, kind, namespace)
    }
}

impl Client {
    pub(super) fn new(inner: kube::Client) -> Self {
        Self { inner, written: Arc::default() }
    }

    pub(super) fn written(&self) -> BTreeMap<String, f64> {
        self.written.lock().clone()
    }

    pub(super) async fn text(&self, path: &str) -> Result<String> {
        Ok(self.inner.request_text(Request::get(path).body(Vec::new())?).await?)
    }

    pub(super) async fn get(&self, collection: &Collection, name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(&format!("{}/{name}", collection.path)).await?)?)
    }

    pub(super) async fn create(&self, object: &Value) -> Result<()> {
        let Collection { path, resource } = Collection::of(object);
        self.write(Method::POST, path, resource, JSON, object).await
    }

    /// Returns the object as it would be stored.
    pub(super) async fn dry_run(&self, object: &Value) -> Result<Value> {
        let request = Request::post(format!("{}?dryRun=All", Collection::of(object).path)).header(CONTENT_TYPE, JSON);
        Ok(self.inner.request(request.body(serde_json::to_vec(object)?)?).await?)
    }

    pub(super) async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let create = async |object: Value| self.create(&object).await;
        stream::iter(objects).map(Ok).try_for_each_concurrent(IN_FLIGHT, create).await
    }

    /// For the first object of a kind, whose CRD or webhook may not be up yet.
    pub(super) async fn create_when_served(&self, object: &Value) -> Result<()> {
        eventually(&format!("a {} to be accepted", object["kind"]), async || self.create(object).await).await
    }

    /// `target` is a name, which may be followed by `/status` and a query.
    pub(super) async fn patch(&self, at: &Collection, target: &str, r#type: &str, patch: &Value) -> Result<()> {
        let resource = format!("{}{}", at.resource, if target.contains("/status") { "/status" } else { "" });
        self.write(Method::PATCH, format!("{}/{target}", at.path), resource, r#type, patch).await
    }

    pub(super) async fn delete(&self, at: &Collection, name: &str) -> Result<()> {
        self.write(Method::DELETE, format!("{}/{name}", at.path), at.resource.clone(), JSON, &serde_json::json!({}))
            .await
    }

    async fn write(&self, method: Method, url: String, resource: String, r#type: &str, body: &Value) -> Result<()> {
        *self.written.lock().entry(resource).or_default() += 1.0;
        let request = Request::builder().method(method).uri(url).header(CONTENT_TYPE, r#type);
        self.inner.request_text(request.body(serde_json::to_vec(body)?)?).await?;
        Ok(())
    }

    /// Every version of the collection's objects from now on.
    pub(super) async fn watch(&self, collection: &Collection) -> Result<Watch> {
        let list: Seen = serde_json::from_str(&self.text(&format!("{}?limit=1", collection.path)).await?)?;
        let (client, path, (sender, changes)) =
            (self.inner.clone(), collection.path.clone(), mpsc::unbounded_channel());
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut version = list.metadata.resource_version;
            loop {
                if let Err(error) = follow(&client, &path, &mut version, &sender).await {
                    return drop(sender.send(Err(error)));
                }
            }
        });
        Ok(Watch { changes, _task: task })
    }
}

/// Returns when the server closes the watch.
async fn follow(
    client: &kube::Client,
    path: &str,
    version: &mut String,
    sender: &mpsc::UnboundedSender<Result<(Instant, Seen)>>,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Event {
        r#type: String,
        object: Seen,
    }
    let request = Request::get(format!("{path}?watch=true&resourceVersion={version}")).body(Vec::new())?;
    let mut lines = pin!(client.request_stream(request).await?.lines());
    while let Some(Ok(line)) = lines.next().await {
        let Event { r#type, object } = serde_json::from_str(&line).with_context(|| format!("watching: {line}"))?;
        if r#type == "ERROR" {
            bail!("watching {path}: {line}");
        }
        version.clone_from(&object.metadata.resource_version);
        sender.send(Ok((Instant::now(), object))).ok().context("no one listens")?;
    }
    Ok(())
}

pub(super) struct Watch {
    changes: mpsc::UnboundedReceiver<Result<(Instant, Seen)>>,
    _task: JoinSet<()>,
}

impl Watch {
    /// The next change, and when it arrived.
    pub(super) async fn next(&mut self) -> Result<(Instant, Seen)> {
        timeout(SILENCE, self.changes.recv()).await.ok().flatten().context("nothing happens any more")?
    }

    /// Waits until `count` objects have been seen in a state, and says when each first was.
    pub(super) async fn until(
        &mut self,
        count: usize,
        state: impl Fn(&Seen) -> bool,
    ) -> Result<BTreeMap<String, Instant>> {
        let mut reached = BTreeMap::new();
        while reached.len() < count {
            let (at, seen) = self.next().await.with_context(|| format!("{} of {count} got there", reached.len()))?;
            if state(&seen) {
                reached.entry(seen.metadata.name).or_insert(at);
            }
        }
        Ok(reached)
    }
}

/// What the scenarios read of an object of any kind.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Seen {
    pub(super) metadata: Meta,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Meta {
    pub(super) name: String,
    pub(super) resource_version: String,
    pub(super) labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) suspend: bool,
    pub(super) scheduling_gates: Vec<Value>,
    pub(super) node_selector: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub(super) phase: Value,
    pub(super) conditions: Vec<Value>,
}

impl Seen {
    pub(super) fn is(&self, r#type: &str) -> bool {
        self.status.conditions.iter().any(|condition| condition["type"] == r#type && condition["status"] == "True")
    }
}
