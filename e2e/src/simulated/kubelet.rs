//! The kubelet's part for simulated nodes: one watch on bound pods, and one task for each pod.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions, WatchEvent, WatchParams},
};
use serde_json::json;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use super::lifecycle::Moment;

const BOUND: &str = "spec.nodeName!=";
const RETRY: Duration = Duration::from_millis(500);
/// Each write in flight holds a connection, and thousands of pods can finish together.
const WRITES_IN_FLIGHT: usize = 32;

pub(super) async fn run(client: &Client, nodes: &BTreeSet<String>) -> Infallible {
    let mut kubelet =
        Kubelet { client, nodes, pods: HashMap::new(), writes: Arc::new(Semaphore::new(WRITES_IN_FLIGHT)) };
    loop {
        if let Err(error) = kubelet.list_and_watch().await {
            eprintln!("simulated nodes: watching pods: {error}");
            sleep(RETRY).await;
        }
    }
}

struct Kubelet<'a> {
    client: &'a Client,
    nodes: &'a BTreeSet<String>,
    /// The latest version of each pod, by UID. Its task ends when the entry is removed.
    pods: HashMap<Option<String>, watch::Sender<Pod>>,
    writes: Arc<Semaphore>,
}

impl Kubelet<'_> {
    async fn list_and_watch(&mut self) -> kube::Result<()> {
        let api = Api::<Pod>::all(self.client.clone());
        let list = api.list(&ListParams::default().fields(BOUND)).await?;
        let listed: HashSet<_> = list.iter().map(ResourceExt::uid).collect();
        self.pods.retain(|uid, _| listed.contains(uid));
        for pod in list.items {
            self.observe(pod);
        }

        let version = list.metadata.resource_version.unwrap_or_default();
        let mut events = pin!(api.watch(&WatchParams::default().fields(BOUND), &version).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => self.observe(pod),
                WatchEvent::Deleted(pod) => drop(self.pods.remove(&pod.uid())),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
        }
        Ok(())
    }

    fn observe(&mut self, pod: Pod) {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        if let Some(known) = self.pods.get(&pod.uid()) {
            known.send_replace(pod);
        } else if node.is_some_and(|node| self.nodes.contains(node)) {
            let api = Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
            let uid = pod.uid();
            let (sender, latest) = watch::channel(pod);
            self.pods.insert(uid, sender);
            tokio::spawn(Worker { api, latest, writes: self.writes.clone() }.run());
        }
    }
}

struct Worker {
    api: Api<Pod>,
    latest: watch::Receiver<Pod>,
    writes: Arc<Semaphore>,
}

impl Worker {
    async fn run(mut self) {
        let pod = self.latest.borrow().clone();
        let Some(spec) = &pod.spec else { return };
        let (started, clock) = (Timestamp::now(), Instant::now());

        let mut age = Duration::ZERO;
        while !self.has_ended() {
            let deleted = is_deleted(&self.latest.borrow());
            let moment = if deleted { Moment::of(spec, age).killed(age) } else { Moment::of(spec, age) };
            // The UID keeps the write from reaching a later pod of the same name.
            let patch =
                Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": moment.status(started, age)}));
            self.write(&pod, || async {
                self.api.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await
            })
            .await;
            if deleted {
                break;
            }
            let pause = moment.next_change().map_or(Duration::MAX, |at| at.saturating_sub(clock.elapsed()));
            if let Ok(Err(_gone)) = timeout(pause, self.deletion()).await {
                return;
            }
            if is_deleted(&self.latest.borrow()) {
                sleep(pre_stop(spec)).await;
            }
            age = clock.elapsed();
        }

        if self.deletion().await.is_ok() {
            let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
            let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
            self.write(&pod, || async { self.api.delete(&pod.name_any(), &params).await }).await;
        }
    }

    /// A test may end a pod itself by writing its status, and that must stand.
    fn has_ended(&self) -> bool {
        let pod = self.latest.borrow();
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
    }

    /// Waits until the pod is asked to terminate. Fails if it is gone without that.
    async fn deletion(&mut self) -> Result<(), watch::error::RecvError> {
        self.latest.wait_for(is_deleted).await.map(drop)
    }

    /// Repeats a request until it succeeds or the pod is gone.
    async fn write<T, F: Future<Output = kube::Result<T>>>(&self, pod: &Pod, request: impl Fn() -> F) {
        while self.latest.has_changed().is_ok() {
            let permit = self.writes.acquire().await;
            match request().await {
                Ok(_) => return,
                Err(kube::Error::Api(status)) if status.code == 404 => return,
                Err(error) => eprintln!("simulated nodes: writing the pod {}: {error}", pod.name_any()),
            }
            drop(permit);
            sleep(RETRY).await;
        }
    }
}

/// How long the pod runs on after its deletion.
fn pre_stop(spec: &PodSpec) -> Duration {
    let hooks = spec.containers.iter().filter_map(|container| container.lifecycle.as_ref()?.pre_stop.as_ref());
    Duration::from_secs(hooks.filter_map(|hook| hook.sleep.as_ref()?.seconds.try_into().ok()).max().unwrap_or(0))
}

fn is_deleted(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}
