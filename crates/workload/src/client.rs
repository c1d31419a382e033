//! The caches that a job's controller reads, and the writes that it makes to Workloads and their pods.

use std::sync::Arc;

use berth_api::{
    Key, Kind, Meta, kinds,
    kueue::{
        Admission, LocalQueue, PodSet, PriorityClassRef, ResourceFlavor, Workload, WorkloadPriorityClass,
        names::{DEFAULT_LOCAL_QUEUE, RESOURCE_IN_USE, annotation, label},
    },
    pod::{Pod, PodTemplate, PriorityClass},
};
use berth_nodes::{HealthPolicy, Node};
use berth_quota::NodeInfo;
use berth_runtime::{ApiError, Change, Context, Controller, Indexer, Priority, Source, Store, Writer};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    ComposeError, InjectError, LivePods, Members, Pins, PodSetInfo, Policies, Request, StartError, Step,
    reserved::Reserved,
    status::{write_reclaimable, write_status},
};

#[derive(Clone)]
pub struct Workloads {
    pub store: Store<Workload>,
    pub pods: Store<Pod>,
    pub policies: Policies,
    reserved: Reserved,
    writer: Writer,
    by_controller: Indexer<Workload>,
    members: Members,
    local_queues: Store<LocalQueue>,
    flavors: Store<ResourceFlavor>,
    workload_classes: Store<WorkloadPriorityClass>,
    pod_classes: Store<PriorityClass>,
    nodes: Store<Node>,
    nodes_by_host: Indexer<Node>,
    health: Arc<HealthPolicy>,
    copied_labels: Vec<String>,
}

impl Workloads {
    /// The queue's kinds need not be installed, since a job that names no queue runs without them.
    /// `health` is the policy that the scheduler goes by.
    pub fn watch(context: &Context, copied_labels: &[String], health: &HealthPolicy) -> Self {
        let nodes: Store<Node> = context.watch(kinds::NODE);
        nodes.pack_unless(|_| false);
        let (store, pods) = (context.watch(Source::optional(kinds::WORKLOAD)), context.watch(kinds::POD));
        let controller = |Workload { metadata, .. }: &Workload| {
            metadata.controller().map(|owner| Key::new(&metadata.namespace, &owner.name))
        };
        Self {
            members: Members::register(&store, &pods),
            by_controller: store.index("controller", controller),
            local_queues: context.watch(Source::optional(kinds::LOCAL_QUEUE)),
            flavors: context.watch(Source::optional(kinds::RESOURCE_FLAVOR)),
            workload_classes: context.watch(Source::optional(kinds::WORKLOAD_PRIORITY_CLASS)),
            pod_classes: context.watch(kinds::PRIORITY_CLASS),
            nodes_by_host: nodes.index("host", |node| node.metadata.label(label::HOSTNAME).map(Key::cluster)),
            policies: Policies::watch(context),
            reserved: Reserved::watch(context, &nodes),
            health: Arc::new(health.clone()),
            writer: context.writer.clone(),
            copied_labels: copied_labels.to_vec(),
            store,
            pods,
            nodes,
        }
    }

    /// Reconciles these keys when a priority class comes or goes, since a Workload may be waiting for one.
    pub fn on_new_class(
        &self,
        controller: Controller,
        keys: impl Fn() -> Vec<Key> + Clone + Send + Sync + 'static,
    ) -> Controller {
        let same = keys.clone();
        let controller = controller.related_when(&self.workload_classes, |_| (), move |_| keys());
        controller.related_when(&self.pod_classes, |_| (), move |_| same())
    }

    /// Those whose controlling owner has this key, of any kind. They are still found once that owner is gone.
    pub fn controlled_by(&self, owner: &Key) -> Vec<Arc<Workload>> {
        self.by_controller.get(owner)
    }

    /// Includes those of an earlier job of the same name.
    pub fn of_job(&self, kind: &Kind, job: &Key) -> Vec<Arc<Workload>> {
        let mut workloads = self.controlled_by(job);
        workloads.retain(|workload| workload.metadata.controller_key(kind).is_some());
        workloads
    }

    /// The pods that carry a Workload's name, whatever made them.
    pub fn pods_of(&self, workload: &Key) -> Vec<Arc<Pod>> {
        self.members.pods_of(workload)
    }

    pub fn live_pods(&self, workload: &Key, now: Timestamp) -> LivePods {
        LivePods::among(&self.pods_of(workload), now)
    }

    pub fn has_default_queue(&self, namespace: &str) -> bool {
        self.local_queues.get(&Key::new(namespace, DEFAULT_LOCAL_QUEUE)).is_some()
    }

    /// Whether it was admitted on a flavor that no longer exists, so that no pod can start under it.
    pub fn has_lost_flavor(&self, workload: &Workload) -> bool {
        workload.reservation().into_iter().flat_map(Admission::flavors).any(|name| self.flavors.named(name).is_none())
    }

    /// `pod_class` is a PriorityClass that goes before those of the templates; usually empty.
    pub fn request(&self, kind: &Kind, job: &Meta, pod_sets: Vec<PodSet>, pod_class: &str) -> Request {
        let priority = self.priority(job, pod_class, &pod_sets);
        Request::new(kind, job, pod_sets, priority, &self.copied_labels)
    }

    /// For a controller that makes its own pods. Its jobs have no prebuilt Workload and no hold annotation.
    pub fn own_request(&self, kind: &Kind, job: &Meta, pod_sets: Vec<PodSet>, pod_class: &str) -> Request {
        let mut job = job.clone();
        job.labels.remove(label::PREBUILT_WORKLOAD_NAME);
        job.annotations.retain(|key, _| key != annotation::HOLD && key != label::PREBUILT_WORKLOAD_NAME);
        self.request(kind, &job, pod_sets, pod_class)
    }

    /// From the job's label, else from `pod_class` or the first pod set that names one, else from the global default.
    fn priority(
        &self,
        job: &Meta,
        pod_class: &str,
        pod_sets: &[PodSet],
    ) -> Result<Option<(PriorityClassRef, i32)>, ComposeError> {
        let missing = |kind, name: &str| ComposeError::PriorityClassNotFound { kind, name: name.to_owned() };
        if let Some(name) = job.label(label::PRIORITY_CLASS) {
            let class = self.workload_classes.named(name).ok_or_else(|| missing("WorkloadPriorityClass", name))?;
            return Ok(Some((PriorityClassRef::new(&kinds::WORKLOAD_PRIORITY_CLASS, name), class.value)));
        }
        let templates = pod_sets.iter().filter_map(|pod_set| pod_set.template.read::<PodTemplate>().ok());
        let named = templates.map(|template| template.spec.priority_class_name);
        let class = match [pod_class.to_owned()].into_iter().chain(named).find(|name| !name.is_empty()) {
            Some(name) => Some(self.pod_classes.named(&name).ok_or_else(|| missing("PriorityClass", &name))?),
            None => self.pod_classes.each().filter(|class| class.global_default).min_by_key(|class| class.value),
        };
        Ok(class.map(|class| (PriorityClassRef::new(&kinds::PRIORITY_CLASS, &class.metadata.name), class.value)))
    }

    /// One for each pod set, in the order of the spec. Empty without a reservation.
    pub fn pod_set_infos(&self, workload: &Workload) -> Result<Vec<PodSetInfo>, InjectError> {
        PodSetInfo::all(workload, &self.reserved.requirements(workload, Timestamp::now()), |name| {
            self.flavors.named(name)
        })
    }

    /// The node with this hostname label. One that has been replaced may share it with its successor.
    pub fn host(&self, host: &str) -> Option<NodeInfo> {
        self.nodes_by_host.get(host).iter().map(|node| node.info(&self.health)).max_by_key(|node| node.is_schedulable)
    }

    /// Whether the pod is bound to a Node that has been deleted.
    pub fn has_lost_node(&self, pod: &Pod) -> bool {
        let node = pod.node_name();
        !node.is_empty() && self.nodes.named(&node).is_none()
    }

    /// Which places of a Workload are free now.
    pub fn pins(&self, workload: &Workload) -> Pins {
        Pins::new(workload, &self.pods_of(&workload.metadata.key()), Timestamp::now())
    }

    /// Puts a pod that is yet to be created into the named pod set of an admitted Workload.
    pub fn start_pod(
        &self,
        pod: &mut Value,
        workload: &Workload,
        pod_set: &str,
        pins: &mut Pins,
    ) -> Result<(), StartError> {
        let info = self.pod_set_infos(workload)?.into_iter().find(|info| info.update.name == pod_set);
        pins.start(pod, &info.ok_or_else(|| InjectError::NotAdmitted(pod_set.to_owned()))?, &|host| self.host(host))
    }

    /// Makes a step's writes. Events are the caller's, since each kind of job has its own.
    pub async fn apply(&self, step: &Step) -> Result<(), ApiError> {
        let send = async |change, priority| self.writer.send(&self.store, change, priority).await.map(drop);
        match step {
            Step::Wait(_) | Step::Blocked(_) => Ok(()),
            Step::Create(workload) => {
                let body = json!({"metadata": workload.metadata, "spec": workload.spec});
                send(Change::create(workload.metadata.key(), body), Priority::Routine).await
            }
            Step::Update(meta, patch) => send(Change::merge(meta, patch.clone()), Priority::Routine).await,
            Step::SetStatus(wanted, priority) => write_status(&self.writer, &self.store, wanted, *priority).await,
            Step::Reclaim(meta, pods) => write_reclaimable(&self.writer, &self.store, meta, pods).await,
            Step::RemoveFinalizer(meta) => {
                // Quota that a deleted Workload holds comes free with this write.
                let priority = if meta.is_deleting() { Priority::Urgent } else { Priority::Routine };
                send(Change::remove_finalizer(meta, RESOURCE_IN_USE), priority).await
            }
            Step::Delete(meta, _) => send(Change::delete(meta), Priority::Urgent).await,
            Step::Discard(meta) => {
                if meta.has_finalizer(RESOURCE_IN_USE) {
                    send(Change::remove_finalizer(meta, RESOURCE_IN_USE), Priority::Urgent).await?;
                }
                send(Change::delete(meta), Priority::Urgent).await
            }
        }
    }

    /// One that `is_queued` has been through [`Self::start_pod`]. The webhooks review any other, so that it cannot slip
    /// past a default queue.
    pub async fn create_pod(&self, key: Key, pod: Value, is_queued: bool) -> Result<(), ApiError> {
        let change = if is_queued { Change::create(key, pod) } else { Change::create_reviewed(key, pod) };
        self.write_pod(change, Priority::Routine).await
    }

    pub async fn write_pod(&self, change: Change, priority: Priority) -> Result<(), ApiError> {
        self.writer.send(&self.pods, change, priority).await.map(drop)
    }
}
