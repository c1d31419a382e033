//! The pods that share one Workload, and the pod sets that they ask for.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Labels, Meta,
    kueue::{
        MAX_POD_SETS, PodSet, TopologyRequest, Workload,
        names::{label, topology},
    },
    pod::{Pod, PodSpec, names, parent_of},
};
use berth_workload::{LivePods, is_movable, without_gates};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::gate::Recharge;

/// Why a group cannot ask for quota.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum GroupError {
    #[error("metadata.annotations[{}]: is needed in a pod group", names::GROUP_TOTAL_COUNT)]
    NoTotalCount,
    #[error("metadata.annotations[{key}]: {0:?} is not a positive whole number", key = names::GROUP_TOTAL_COUNT)]
    InvalidTotalCount(String),
    #[error("The group has {present} of its {size} pods")]
    Incomplete { present: usize, size: usize },
    #[error("Pods {0} and {1} differ in their queue or their group's total count")]
    Inconsistent(String, String),
    #[error("Pods {first} and {other} differ in the label {key}, which their Workload copies")]
    LabelDiffers { first: String, other: String, key: String },
    #[error("Pods {0} and {1} have the same role, and ask for different topologies")]
    TopologyDiffers(String, String),
    #[error("The group has {0} roles; the most is {MAX_POD_SETS}")]
    TooManyRoles(usize),
    #[error("Workload {0} belongs to something else")]
    NameTaken(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// One pod, which nothing replaces.
    Lone,
    /// Pods that run to an end. One that fails may be replaced.
    Batch,
    /// Pods that never finish. Any that ends is to be replaced.
    Serving,
    /// A serving group whose Workload belongs to a StatefulSet or a LeaderWorkerSet, and so outlasts the pods.
    StatefulSet,
}

pub(super) struct Group {
    pub(super) form: Form,
    pub(super) size: usize,
    /// Its pods are alike, so the first one stands for all.
    pub(super) is_fast: bool,
    /// Those that have started come first, and then the oldest.
    pub(super) members: Vec<Member>,
    /// The pod sets, if its owner states them. Any one pod then stands for the group.
    pub(super) stated: Vec<PodSet>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    pub(super) pod: Arc<Pod>,
    pub(super) spec: PodSpec,
    pub(super) role: String,
    /// Whether it uses quota now.
    pub(super) live: LivePods,
    /// Whether it requests more than its pod set is charged for.
    pub(super) is_oversized: bool,
    /// What would make room for it, if it waits and is too large for the admission.
    pub(super) recharge: Option<Recharge>,
}

impl Member {
    pub(super) fn new(pod: Arc<Pod>, now: Timestamp) -> Self {
        let spec: PodSpec = pod.spec.read().unwrap_or_default();
        let role = pod.group_name().and(pod.metadata.annotation(names::ROLE_HASH));
        // A pod that is being deleted can no longer be bound to a node.
        let is_idle = is_gated(&spec) || (pod.metadata.is_deleting() && spec.node_name.is_empty());
        Self {
            role: role.map_or_else(PodSet::default_name, str::to_owned),
            live: if is_idle { LivePods::None } else { LivePods::one(&pod, now) },
            is_oversized: false,
            recharge: None,
            spec,
            pod,
        }
    }

    pub(super) fn meta(&self) -> &Meta {
        &self.pod.metadata
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.is_gated() && !self.is_over()
    }

    pub(super) fn is_gated(&self) -> bool {
        is_gated(&self.spec)
    }

    pub(super) fn is_running(&self) -> bool {
        self.live == LivePods::Some
    }

    /// Whether it has ended or is on its way out.
    pub(super) fn is_over(&self) -> bool {
        self.pod.has_ended() || self.meta().is_deleting()
    }

    pub(super) fn has_finalizer(&self) -> bool {
        self.meta().has_finalizer(names::FINALIZER)
    }

    pub(super) fn owns(&self, workload: &Workload) -> bool {
        workload.metadata.owner_references.iter().any(|owner| owner.uid == self.meta().uid)
    }

    pub(super) fn to_value(&self) -> Value {
        json!({"metadata": self.meta(), "spec": self.pod.spec})
    }

    /// Its JSON without our gates. Those of others stay.
    pub(super) fn ungated(&self) -> Value {
        without_gates(&self.pod, &names::GATES)
    }

    fn topology_annotations(&self) -> impl Iterator<Item = (&String, &String)> {
        self.meta().annotations.iter().filter(|(key, _)| key.starts_with(topology::PREFIX))
    }

    pub(super) fn template(&self, count: usize) -> PodSet {
        let annotations: BTreeMap<_, _> = self.topology_annotations().collect();
        let metadata = if annotations.is_empty() { json!({}) } else { json!({"annotations": annotations}) };
        let template = json!({"metadata": metadata, "spec": self.pod.spec});
        let is_in_set = parent_of(self.meta()).is_some_and(|(kind, _)| kind == "StatefulSet");
        let index = if is_in_set { names::STATEFUL_SET_INDEX } else { names::GROUP_POD_INDEX };
        let pod_set = PodSet::new(self.role.clone(), (&template).into(), count.try_into().unwrap_or(i32::MAX));
        PodSet { topology_request: Some(TopologyRequest::ranked_by(index)), ..pod_set }
    }
}

/// A pod's `activeDeadlineSeconds`. It is no limit for a group, in which a pod can be replaced.
pub(super) fn deadline(pod: &Pod) -> Option<i64> {
    let is_stated = pod.group_name().is_none() && pod.spec.get().contains("activeDeadlineSeconds");
    is_stated.then(|| pod.spec.to_value()["activeDeadlineSeconds"].as_i64())?
}

/// Kueue lifts the two gates in separate writes, and may have stopped between them.
fn is_gated(pod: &PodSpec) -> bool {
    names::GATES.iter().any(|gate| pod.has_gate(gate))
}

/// Writes each claim that the pods of a role do not share as an ephemeral volume, which is how a template says that
/// every pod has its own. The scheduler would otherwise hold all the pods to the nodes of the first one's volume.
fn unshare_claims(pod_set: &mut PodSet, members: &[&Member]) {
    let is_own = |claim: &str| {
        members.iter().any(|each| claim.ends_with(&each.meta().name) || each.spec.claim_names().all(|it| it != claim))
    };
    if pod_set.count < 2 || !members.iter().any(|each| each.spec.claim_names().next().is_some()) {
        return;
    }
    let mut template = pod_set.template.to_value();
    for volume in template.pointer_mut("/spec/volumes").and_then(Value::as_array_mut).into_iter().flatten() {
        if volume["persistentVolumeClaim"]["claimName"].as_str().is_some_and(is_own) {
            *volume = json!({"name": volume["name"], "ephemeral": {}});
        }
    }
    pod_set.template = (&template).into();
}

pub(super) fn total_count(pod: &Meta) -> Result<usize, GroupError> {
    let text = pod.annotation(names::GROUP_TOTAL_COUNT).ok_or(GroupError::NoTotalCount)?;
    let count = text.parse::<i32>().ok().and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0);
    count.ok_or_else(|| GroupError::InvalidTotalCount(text.to_owned()))
}

impl Group {
    /// `replicas` is that of the StatefulSet that the pods belong to, if there is one.
    pub(super) fn new(mut members: Vec<Member>, workload: Option<&Workload>, replicas: Option<usize>) -> Self {
        // The pods of an earlier group of this name may still be there.
        members
            .retain(|each| !each.pod.has_ended() || each.has_finalizer() || workload.is_some_and(|it| each.owns(it)));
        members.sort_by_cached_key(|each| (each.is_gated(), each.meta().created(), each.meta().name.clone()));
        let first = members.iter().find(|each| !each.is_over()).or(members.first()).map(|each| each.pod.clone());
        let has_flag = |key| first.as_ref().is_some_and(|pod| pod.metadata.annotation(key) == Some("true"));
        let (form, size) = match (replicas, first.as_ref().filter(|pod| pod.group_name().is_some())) {
            (Some(replicas), _) => (Form::StatefulSet, replicas),
            (None, None) => (Form::Lone, 1),
            (None, Some(pod)) => {
                let form = if has_flag(names::GROUP_SERVING) { Form::Serving } else { Form::Batch };
                (form, total_count(&pod.metadata).unwrap_or(0))
            }
        };
        let is_fast = form == Form::StatefulSet || has_flag(names::GROUP_FAST_ADMISSION);
        Self { form, size, is_fast, members, stated: Vec::new() }
    }

    pub(super) fn serves(&self) -> bool {
        matches!(self.form, Form::Serving | Form::StatefulSet)
    }

    /// Whether a pod has done its part. One that is about to vanish has been replaced already.
    pub(super) fn is_done(&self, member: &Member) -> bool {
        member.pod.status.phase == "Succeeded"
            && !self.serves()
            && (member.has_finalizer() || !member.meta().is_deleting())
    }

    /// The pods that need no replacement.
    pub(super) fn active(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| !member.is_over() || self.is_done(member))
    }

    /// The pod that stands for the group.
    pub(super) fn leader(&self) -> Option<&Member> {
        self.active().next().or(self.members.first())
    }

    pub(super) fn live(&self) -> LivePods {
        self.members.iter().map(|member| member.live).max().unwrap_or_default()
    }

    /// Whether it is labelled as movable, and something would make each of its pods again. `subject` is its
    /// StatefulSet, or its first pod with the labels of its Deployment.
    pub(super) fn is_movable(&self, subject: &Meta) -> bool {
        let all = |test: fn(&Meta) -> bool| !self.members.is_empty() && self.members.iter().all(|it| test(it.meta()));
        match self.form {
            Form::StatefulSet => is_movable(subject) || all(is_movable),
            Form::Lone => is_movable(subject) && subject.controller().is_some(),
            Form::Batch | Form::Serving => all(|pod| is_movable(pod) && pod.controller().is_some()),
        }
    }

    /// The labels with these keys that any of its pods has.
    pub(super) fn shared_labels(&self, keys: &[String]) -> Result<Labels, GroupError> {
        let mut labels = Labels::new();
        for key in keys {
            let mut values = self.active().filter_map(|each| Some((&each.meta().name, each.meta().label(key)?)));
            let Some((first, value)) = values.next() else { continue };
            if let Some((other, _)) = values.find(|(_, other)| *other != value) {
                return Err(GroupError::LabelDiffers { first: first.clone(), other: other.clone(), key: key.clone() });
            }
            labels.insert(key.clone(), value.to_owned());
        }
        Ok(labels)
    }

    /// One pod set for each role. A role none of whose pods is waiting
    /// keeps its `stored` template, since a pod that has started is no longer as the user wrote it.
    pub(super) fn pod_sets(&self, stored: &[PodSet]) -> Result<Vec<PodSet>, GroupError> {
        let has_workload = !stored.is_empty();
        let present: Vec<_> = self.active().filter(|each| has_workload || each.is_waiting()).take(self.size).collect();
        let Some(first) = present.first().filter(|_| self.is_fast || present.len() == self.size) else {
            return Err(GroupError::Incomplete { present: present.len(), size: self.size });
        };
        if !self.stated.is_empty() {
            return Ok(self.stated.clone());
        }
        let shared = |pod: &Meta| {
            [pod.label(label::QUEUE_NAME), pod.annotation(names::GROUP_TOTAL_COUNT)].map(|it| it.map(str::to_owned))
        };
        if self.form != Form::StatefulSet
            && let Some(odd) = present.iter().find(|member| shared(member.meta()) != shared(first.meta()))
        {
            return Err(GroupError::Inconsistent(first.meta().name.clone(), odd.meta().name.clone()));
        }

        let mut roles = BTreeMap::<_, Vec<&Member>>::new();
        for member in present.iter().filter(|member| !self.is_fast || member.role == first.role) {
            roles.entry(&member.role).or_default().push(*member);
        }
        if roles.len() > MAX_POD_SETS {
            return Err(GroupError::TooManyRoles(roles.len()));
        }
        for members in roles.values().filter(|_| !has_workload) {
            let differs = |pair: &&[&Member]| !pair[0].topology_annotations().eq(pair[1].topology_annotations());
            if let Some([a, b]) = members.windows(2).find(differs) {
                return Err(GroupError::TopologyDiffers(a.meta().name.clone(), b.meta().name.clone()));
            }
        }
        let pod_set = |(role, members): (&String, Vec<&Member>)| {
            let waiting = members.iter().find(|member| member.is_waiting());
            let mut own = waiting.or(members.first())?.template(if self.is_fast { self.size } else { members.len() });
            unshare_claims(&mut own, &members);
            let kept = stored.iter().find(|stored| waiting.is_none() && stored.name == *role);
            Some(kept.map_or(own.clone(), |kept| PodSet { count: own.count, ..kept.clone() }))
        };
        Ok(roles.into_iter().filter_map(pod_set).collect())
    }
}
