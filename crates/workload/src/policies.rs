//! The rules of QueuePolicies that are checked as work is submitted.

use std::sync::Arc;

use berth_api::{
    Finding, GoDuration, Key, Meta, kinds,
    kueue::{LocalQueue, names::annotation},
    policy::{QueuePolicy, in_force},
};
use berth_runtime::{Context, Indexer, Source, Store, webhook::Review};
use jiff::SignedDuration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

impl User {
    /// Who makes the request.
    pub fn of(Review { user_info, .. }: &Review) -> Self {
        Self {
            name: user_info.username.clone().unwrap_or_default(),
            groups: user_info.groups.clone().unwrap_or_default(),
        }
    }

    /// The submitter of a CronJob or a workflow, with the groups that they had then.
    pub fn recorded(job: &Meta) -> Self {
        let groups = job.annotation(annotation::SUBMITTER_GROUPS).and_then(|list| serde_json::from_str(list).ok());
        Self {
            name: job.annotation(annotation::SUBMITTER).unwrap_or_default().to_owned(),
            groups: groups.unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("QueuePolicy {policy} does not let {user:?} use the priority class {class:?}")]
pub struct ClassDenied {
    pub policy: String,
    pub user: String,
    pub class: String,
}

#[derive(Clone)]
pub struct Policies {
    pub store: Store<QueuePolicy>,
    by_cluster_queue: Indexer<QueuePolicy>,
    local_queues: Store<LocalQueue>,
}

impl Policies {
    /// An upgrade may start the manager before it has applied the CRD.
    pub fn watch(context: &Context) -> Self {
        let store: Store<QueuePolicy> = context.watch(Source::optional(kinds::QUEUE_POLICY));
        let queues =
            |policy: &QueuePolicy| policy.spec.cluster_queues.iter().map(|name| Key::cluster(name)).collect::<Vec<_>>();
        Self {
            by_cluster_queue: store.index("cluster-queue", queues),
            local_queues: context.watch(Source::optional(kinds::LOCAL_QUEUE)),
            store,
        }
    }

    pub fn of_cluster_queue(&self, name: &str) -> Option<Arc<QueuePolicy>> {
        let naming = self.by_cluster_queue.get(name);
        let chosen = in_force(naming.iter().map(Arc::as_ref)).remove(name)?;
        naming.iter().find(|policy| policy.metadata.name == chosen.metadata.name).cloned()
    }

    pub fn has_local_queue(&self, key: &Key) -> bool {
        self.local_queues.get(key).is_some()
    }

    /// The classes that are closed to a user. A LocalQueue that does not exist yet could come under any policy.
    pub fn denied_classes(&self, local_queue: &Key, user: &User) -> Vec<ClassDenied> {
        let policies = match self.local_queues.get(local_queue) {
            Some(queue) => Vec::from_iter(self.of_cluster_queue(&queue.spec.cluster_queue)),
            None => self.store.all(),
        };
        let mut denied = Vec::new();
        for policy in policies {
            for rule in policy.spec.priority_classes.iter().filter(|rule| !rule.allows(&user.name, &user.groups)) {
                let policy = policy.metadata.name.clone();
                denied.push(ClassDenied { policy, user: user.name.clone(), class: rule.name.clone() });
            }
        }
        denied
    }

    pub fn check_class(&self, local_queue: &Key, class: &str, user: &User) -> Result<(), ClassDenied> {
        self.denied_classes(local_queue, user).into_iter().find(|denied| denied.class == class).map_or(Ok(()), Err)
    }

    /// The refusal of a limit that is above the queue's maximum. The scheduler holds back what this does not see.
    pub fn check_limit(&self, local_queue: &Key, limit: Option<SignedDuration>) -> Option<Finding> {
        let limit = GoDuration(limit?);
        let policy = self.of_cluster_queue(&self.local_queues.get(local_queue)?.spec.cluster_queue)?;
        let (name, maximum) = (&policy.metadata.name, policy.spec.run_time.maximum?);
        (limit > maximum).then(|| {
            Finding::general(format_args!("its limit of {limit} is above the {maximum} that QueuePolicy {name} allows"))
        })
    }
}
