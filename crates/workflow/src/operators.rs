//! The objects that distributed tasks run as: their caches, and the writes to them. A kind is watched only once a task
//! has needed it.

use std::sync::Arc;

use berth_api::{
    Key, Meta, RawJson, json as edit,
    kueue::{Workload, names::annotation},
    pod::names::WORKFLOW,
};
use berth_runtime::{ApiError, Change, Context, Indexer, Informer, Priority, Source, Store, WorkQueue, watched};
use berth_workload::{InjectError, Workloads};
use futures::future::join_all;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::plan::{Job, NewJob, OperatorError, PLUGINS, Plugin, plugins_for};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Meta,
    status: RawJson,
}

watched!(Object);

fn workflow_of(object: &Object) -> Option<Key> {
    Some(Key::new(&object.metadata.namespace, object.metadata.label(WORKFLOW)?))
}

struct Watch {
    plugin: &'static Plugin,
    store: Store<Object>,
    by_workflow: Indexer<Object>,
}

pub(crate) struct Operators {
    context: Context,
    queue: WorkQueue,
    /// The types of task that are switched on.
    types: Vec<String>,
    watches: RwLock<Vec<Arc<Watch>>>,
    restored: OnceCell<()>,
}

impl Operators {
    pub(crate) fn new(context: &Context, queue: WorkQueue, types: Vec<String>) -> Self {
        Self { context: context.clone(), queue, types, watches: RwLock::default(), restored: OnceCell::new() }
    }

    /// Watches the kinds of which an earlier manager has left objects, so that none of them runs on unnoticed.
    pub(crate) async fn restore(&self) {
        let restore = async |plugin: &'static Plugin| match self.list(plugin).await {
            Ok(informer) if informer.store().each().next().is_some() => self.watch(plugin, informer),
            Err(error) if error.code() != Some(404) => tracing::warn!(%error, "cannot look for distributed tasks"),
            _ => {}
        };
        let plugins = PLUGINS.into_iter().filter(|plugin| self.is_on(plugin.task_type));
        self.restored.get_or_init(async || drop(join_all(plugins.map(restore)).await)).await;
    }

    /// The plugin whose kind the cluster has for this type of task. That kind is watched from then on.
    pub(crate) async fn find(&self, task_type: &str) -> Result<Result<&'static Plugin, OperatorError>, ApiError> {
        if !self.is_on(task_type) {
            return Ok(Err(OperatorError::SwitchedOff(task_type.to_owned())));
        }
        if let Some(plugin) = plugins_for(task_type).find(|plugin| self.watch_of(plugin).is_some()) {
            return Ok(Ok(plugin));
        }
        for plugin in plugins_for(task_type) {
            match self.list(plugin).await {
                Ok(informer) => {
                    self.watch(plugin, informer);
                    return Ok(Ok(plugin));
                }
                Err(error) if error.code() == Some(404) => {}
                Err(error) if error.is_permanent() => return Ok(Err(OperatorError::Refused(error))),
                Err(error) => return Err(error),
            }
        }
        Ok(Err(OperatorError::NotInstalled(task_type.to_owned())))
    }

    fn is_on(&self, task_type: &str) -> bool {
        self.types.iter().any(|listed| listed == task_type)
    }

    /// Not a shared informer, since one of those that cannot list makes the whole manager unready.
    async fn list(&self, plugin: &Plugin) -> Result<Informer<Object>, ApiError> {
        let informer = Informer::new(self.context.api.clone(), Source::from(plugin.kind.clone()).labelled(WORKFLOW));
        informer.list().await.map(|()| informer)
    }

    fn watch(&self, plugin: &'static Plugin, informer: Informer<Object>) {
        let mut watches = self.watches.write();
        // Another workflow may have asked at the same time.
        if watches.iter().any(|watch| watch.plugin.kind == plugin.kind) {
            return;
        }
        let (store, queue) = (informer.store(), self.queue.clone());
        let by_workflow = store.index("workflow", workflow_of);
        store.on_change(move |old, new| {
            old.into_iter().chain(new).filter_map(workflow_of).for_each(|key| queue.add_for_child(key));
        });
        watches.push(Arc::new(Watch { plugin, store, by_workflow }));
        self.context.tasks.spawn(format!("watch {}", plugin.kind.plural), informer.run());
    }

    fn watch_of(&self, plugin: &Plugin) -> Option<Arc<Watch>> {
        self.watches.read().iter().find(|watch| watch.plugin.kind == plugin.kind).cloned()
    }

    /// Those with this workflow's name, whatever its UID.
    pub(crate) fn jobs_of(&self, workflow: &Key) -> Vec<Job> {
        let mut jobs = Vec::new();
        for watch in self.watches.read().iter() {
            let read = |it: Arc<Object>| Job::new(watch.plugin, it.metadata.clone(), &it.status.to_value());
            jobs.extend(watch.by_workflow.get(workflow).into_iter().map(read));
        }
        jobs
    }

    pub(crate) async fn write(&self, plugin: &Plugin, change: Change, priority: Priority) -> Result<(), ApiError> {
        match self.watch_of(plugin) {
            Some(watch) => self.context.writer.send(&watch.store, change, priority).await.map(drop),
            None => self.context.writer.send_uncached(&plugin.kind, change, priority).await.map(drop),
        }
    }
}

/// The request that creates a job, under the Workload that was admitted for it if it is queued.
pub(crate) fn creation(
    key: Key,
    NewJob { mut metadata, mut gang, .. }: NewJob,
    workload: Option<&Workload>,
    workloads: &Workloads,
) -> Result<Change, InjectError> {
    let Some(workload) = workload else {
        // As the workflow's child, its pods would be held to the Workloads of the other tasks.
        for owner in edit::list(&mut metadata, &["ownerReferences"])? {
            edit::set(owner, &[], "controller", false)?;
        }
        return Ok(Change::create_reviewed(key, json!({"metadata": metadata, "spec": without_nulls(gang.spec)})));
    };
    let infos = workloads.pod_set_infos(workload)?;
    for set in &gang.sets {
        let found = infos.iter().find(|info| info.update.name == set.name).zip(gang.spec.pointer_mut(&set.pointer));
        let (info, template) = found.ok_or_else(|| InjectError::NotAdmitted(set.name.clone()))?;
        info.inject(template)?;
    }
    edit::set(&mut metadata, &["annotations"], annotation::WORKLOAD, &*workload.metadata.name)?;
    Ok(Change::create(key, json!({"metadata": metadata, "spec": without_nulls(gang.spec)})))
}

/// The schema of a custom resource refuses some of the nulls that a pod may have.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        other => other,
    }
}
