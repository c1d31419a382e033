//! Every version of the objects that matter, as watches of our own see them. The proxy has no part in this.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use berth_e2e::Cluster;
use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::kit::Api;

/// The kinds of which the checker needs every change.
const CHECKED: [&str; 4] = ["ClusterQueue", "Node", "Pod", "Workload"];
const WATCHED: [(&str, &str); 8] = [
    ("AppWrapper", "/apis/workload.codeflare.dev/v1beta2/appwrappers"),
    ("ClusterQueue", "/apis/kueue.x-k8s.io/v1beta2/clusterqueues"),
    ("ElasticBatchJob", "/apis/inference.kubedl.io/v1alpha1/elasticbatchjobs"),
    ("FlyteWorkflow", "/apis/flyte.lyft.com/v1alpha1/flyteworkflows"),
    ("Job", "/apis/batch/v1/jobs"),
    ("Node", "/api/v1/nodes"),
    ("Pod", "/api/v1/pods"),
    ("Workload", "/apis/kueue.x-k8s.io/v1beta2/workloads"),
];

#[derive(Clone)]
pub(super) struct Event {
    pub(super) kind: &'static str,
    pub(super) object: Arc<Value>,
    pub(super) is_deletion: bool,
}

/// By namespace and name.
type Objects = BTreeMap<(String, String), Arc<Value>>;

/// The cluster as it is now, or nearly.
#[derive(Clone, Default)]
pub(super) struct View {
    objects: HashMap<&'static str, Objects>,
    /// The last version that each watch has told of.
    positions: HashMap<&'static str, u64>,
}

#[derive(Default)]
struct Record {
    view: View,
    events: Vec<Event>,
    gap: Option<String>,
}

pub(super) struct History {
    record: Arc<Mutex<Record>>,
    _runtime: Runtime,
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

pub(super) fn key(object: &Value) -> (String, String) {
    ["namespace", "name"].map(|field| text(&object["metadata"][field]).to_owned()).into()
}

/// With one etcd, versions order the changes to all kinds.
pub(super) fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

pub(super) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

impl View {
    pub(super) fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.objects.get(kind)?.get(&(namespace.to_owned(), name.to_owned())).map(Arc::as_ref)
    }

    pub(super) fn within<'a>(&'a self, kind: &str, namespace: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        let range = (namespace.to_owned(), String::new())..(format!("{namespace} "), String::new());
        self.objects.get(kind).into_iter().flat_map(move |all| all.range(range.clone())).map(|(_, it)| it.as_ref())
    }

    pub(super) fn has_reached(&self, kind: &str, version: u64) -> bool {
        self.positions.get(kind).is_some_and(|position| *position >= version)
    }
}

impl History {
    pub(super) fn start(cluster: &Cluster) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (client, record) = (runtime.block_on(cluster.client()), Arc::<Mutex<Record>>::default());
        for (kind, url) in WATCHED {
            runtime.spawn(follow(client.clone(), kind, url, record.clone()));
        }
        let history = Self { record, _runtime: runtime };
        berth_e2e::until("the first lists", || {
            ensure!(history.record().view.positions.len() == WATCHED.len(), "some are missing");
            Ok(history.record().events.len())
        })?;
        Ok(history)
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub(super) fn view(&self) -> View {
        self.record().view.clone()
    }

    /// The changes since the last call, in order. Fails unless the watches have caught up with a cluster at rest.
    pub(super) fn take(&self, api: &Api) -> Result<Vec<Event>> {
        let view = self.view();
        for kind in CHECKED {
            let stored: Vec<_> = api.list(kind, "").iter().map(|object| (key(object), version(object))).collect();
            let seen = view.objects[kind].iter().map(|(key, object)| (key.clone(), version(object)));
            ensure!(BTreeMap::from_iter(stored) == seen.collect(), "the watch of {kind}s is behind");
        }
        assert_eq!(self.record().gap, None, "the history has a gap, so it proves nothing");
        Ok(self.take_as_it_is())
    }

    pub(super) fn take_as_it_is(&self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.record().events);
        events.sort_by_key(|event| version(&event.object));
        events
    }
}

impl Record {
    fn note(&mut self, kind: &'static str, mut object: Value, is_deletion: bool) {
        object["metadata"]["managedFields"].take();
        let (objects, object) = (self.view.objects.entry(kind).or_default(), Arc::new(object));
        match is_deletion {
            true => objects.remove(&key(&object)),
            false => objects.insert(key(&object), object.clone()),
        };
        self.view.positions.insert(kind, version(&object));
        self.events.push(Event { kind, object, is_deletion });
    }
}

async fn follow(client: kube::Client, kind: &'static str, url: &'static str, record: Arc<Mutex<Record>>) {
    loop {
        let Err(error) = list_and_watch(&client, kind, url, &record).await;
        if CHECKED.contains(&kind) && record.lock().unwrap().view.positions.contains_key(kind) {
            record.lock().unwrap().gap = Some(format!("{kind}: {error:#}"));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn list_and_watch(
    client: &kube::Client,
    kind: &'static str,
    url: &str,
    record: &Mutex<Record>,
) -> Result<std::convert::Infallible> {
    let get = |url: String| http::Request::get(url).body(Vec::new());
    record.lock().unwrap().view.objects.insert(kind, Objects::new());
    let list: Value = client.request(get(url.to_owned())?).await?;
    let mut position = version(&list);
    {
        let mut record = record.lock().unwrap();
        items(&list["items"]).for_each(|object| record.note(kind, object.clone(), false));
        record.view.positions.insert(kind, position);
    }
    loop {
        let watch = get(format!("{url}?watch=true&allowWatchBookmarks=true&resourceVersion={position}"))?;
        let mut lines = pin!(client.request_stream(watch).await?.lines());
        while let Ok(Some(line)) = lines.try_next().await {
            let mut event: Value = serde_json::from_str(&line)?;
            let object = event["object"].take();
            if event["type"] == "ERROR" {
                bail!("{}", object["message"]);
            }
            position = version(&object);
            if event["type"] != "BOOKMARK" {
                record.lock().unwrap().note(kind, object, event["type"] == "DELETED");
            }
        }
    }
}
