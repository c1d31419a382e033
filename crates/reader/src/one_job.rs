//! Reads one job of a cluster that has many, without listing the others.

use std::collections::BTreeSet;

use berth_api::{
    Kind, Meta, devices, kinds,
    kueue::{Workload, names::label},
    pod::names::IS_GROUP_WORKLOAD,
};
use berth_overview::Snapshot;
use berth_runtime::ApiError;
use futures::future::try_join_all;
use parking_lot::Mutex;

use crate::{
    collection::{self, EVENT, WARNINGS},
    forecast::Question,
    reader::{Reader, SHARED_KINDS},
    scope::Scope,
};

/// A pod, its Job, the JobSet around that, and an AppWrapper.
const MOST_OWNERS: usize = 4;

/// Otherwise the API server may decode every object in etcd to match its labels. Its cache is moments behind at most.
const FROM_CACHE: (&str, &str) = ("resourceVersion", "0");

impl Reader {
    /// The queues, the work that has this name or a part of this name, and its forecast. Nothing if there are few
    /// Workloads, or if that work cannot be found so: [`Self::load`] then has more to tell.
    pub async fn load_one(&self, scope: &Scope, name: &str) -> Option<Snapshot> {
        if scope.all_namespaces || !self.prepare_if_many(&scope.namespace).await {
            return None;
        }
        let (shared, home) = (Mutex::default(), scope.namespace.as_str());
        let named = format!("metadata.name={name}");
        let read =
            async |kind: &Kind, namespace: &str| match SHARED_KINDS.contains(kind) || devices::KINDS.contains(kind) {
                true => collection::read(&self.api, kind, namespace, &shared).await.map(|()| None),
                false => collection::select(&self.api, kind, home, &[("fieldSelector", &named)], &shared)
                    .await
                    .map(|()| Some(kind.clone())),
            };
        let scope = Scope { namespace: home.to_owned(), all_namespaces: false, events: false };
        let job_kinds: Vec<_> = self.list(&scope, &shared, read).await.ok()?.into_iter().flatten().collect();
        self.read_owners(&job_kinds, home, name, &shared).await.ok()?;
        self.read_parts(home, &shared).await.ok()?;

        let mut snapshot = shared.into_inner();
        // The other pods of a Deployment have Workloads of their own.
        let is_replica = |meta: &Meta| meta.controller().is_some_and(|owner| owner.kind == "ReplicaSet");
        if snapshot.workloads.is_empty()
            || snapshot.pods.values().any(|it| it.metadata.name == name && is_replica(&it.metadata))
        {
            return None;
        }
        snapshot.limits.extend(job_kinds.iter().map(|kind| (kind.name.to_string(), Some(home.to_owned()))));
        snapshot.has_one_job = true;
        self.ask(&mut snapshot, home, Question::Estimates).await;
        Some(snapshot)
    }

    async fn read_owners(
        &self,
        kinds: &[Kind],
        home: &str,
        name: &str,
        into: &Mutex<Snapshot>,
    ) -> Result<(), ApiError> {
        let mut known = BTreeSet::new();
        for _ in 0..MOST_OWNERS {
            let mut wanted = Vec::new();
            let found = owners(&into.lock());
            for (kind, owner) in found {
                if owner != name && known.insert((kind.clone(), owner.clone())) {
                    wanted.extend(kinds.iter().find(|it| it.name == kind).map(|kind| (kind, owner)));
                }
            }
            let read = async |(kind, name): (&Kind, String)| {
                let fields = format!("metadata.name={name}");
                collection::select(&self.api, kind, home, &[("fieldSelector", &fields)], into).await
            };
            try_join_all(wanted.into_iter().map(read)).await?;
        }
        Ok(())
    }

    /// The Workloads of the jobs that were found. Once one has had quota, also their pods and the warnings.
    async fn read_parts(&self, home: &str, into: &Mutex<Snapshot>) -> Result<(), ApiError> {
        let uids = objects(&into.lock()).map(|meta| meta.uid.as_str()).collect::<Vec<_>>().join(",");
        if uids.is_empty() {
            return Ok(());
        }
        let owned = format!("{} in ({uids})", label::JOB_UID);
        collection::select(&self.api, &kinds::WORKLOAD, home, &[("labelSelector", &owned), FROM_CACHE], into).await?;
        let has_pods = |workload: &Workload| {
            workload.holds_quota()
                || workload.eviction().is_some()
                || workload.metadata.annotation(IS_GROUP_WORKLOAD).is_some()
        };
        if !into.lock().workloads.values().any(|workload| has_pods(workload)) {
            return Ok(());
        }
        let selector = pod_selector(&into.lock()).unwrap_or_default();
        let (pods, warnings) = ([("labelSelector", selector.as_str()), FROM_CACHE], [("fieldSelector", WARNINGS)]);
        let (pod, event) = (kinds::POD, EVENT);
        let (pods, _may_be_forbidden) = tokio::join!(
            collection::select(&self.api, &pod, home, &pods, into),
            collection::select(&self.api, &event, home, &warnings, into),
        );
        pods
    }
}

/// The jobs, pods and Workloads.
fn objects(snapshot: &Snapshot) -> impl Iterator<Item = &Meta> {
    let jobs = snapshot.jobs.values().flat_map(|jobs| jobs.values()).map(|job| &job.metadata);
    jobs.chain(snapshot.workflows.values().map(|workflow| &workflow.metadata))
        .chain(snapshot.pods.values().map(|pod| &pod.metadata))
        .chain(snapshot.workloads.values().map(|workload| &workload.metadata))
}

/// The kind and name of whatever those are part of.
fn owners(snapshot: &Snapshot) -> BTreeSet<(String, String)> {
    let workloads = snapshot.pods.values().filter_map(|pod| pod.workload().or(pod.group()));
    let owners = objects(snapshot).filter_map(|meta| meta.controller().or(meta.owner_references.first()));
    let owners = owners.map(|owner| (owner.kind.clone(), owner.name.clone()));
    owners.chain(workloads.map(|key| ("Workload".to_owned(), key.name().to_owned()))).collect()
}

/// If there is just one job, and it has a selector.
fn pod_selector(snapshot: &Snapshot) -> Option<String> {
    let [job] = snapshot.jobs.values().flat_map(|jobs| jobs.values()).collect::<Vec<_>>()[..] else { return None };
    let spec = job.spec.to_value();
    let (key, value) = spec["selector"]["matchLabels"].as_object()?.iter().next()?;
    Some(format!("{key}={}", value.as_str()?))
}
