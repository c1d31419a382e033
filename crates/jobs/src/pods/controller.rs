//! Two loops, one keyed by pod for lone pods and one keyed by group name, that gather what [`plan`] needs.

use std::sync::Arc;

use berth_api::{
    Key, Kind, Meta, kinds,
    kueue::{
        Workload, is_copy,
        names::{annotation, reason},
    },
    pod::{Pod, PodTemplate, names, replica},
};
use berth_quota::PodDefaults;
use berth_runtime::{Controller, Event, Outcome, RateLimit};
use berth_workload::{Lifecycle, LivePods, Request, prebuilt_name};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    group::{Form, Group, GroupError, Member, deadline},
    parents::{Parent, Set},
    plan::{Observed, plan},
    replicas::Replica,
    sets::{FOLLOWED_LABELS, GroupOwner},
    state::Pods,
};
use crate::gate::{Places, Recharge};

pub(super) fn start(this: &Arc<Pods>) {
    let (stores, by_prebuilt) = (&this.jobs.stores, this.by_prebuilt.clone());
    let by_workload = move |Workload { metadata, .. }: &Workload| {
        by_prebuilt.keys(metadata.key()).into_iter().chain(metadata.controller_key(&kinds::POD))
    };
    let lone = |pod: &Pod| (pod.is_managed() && pod.group_name().is_none()).then(|| pod.metadata.key());
    let mut lone = this.on_pods("pod", lone).related(&stores.workloads, by_workload);
    if let Some(deployments) = &this.deployments {
        let by_deployment = this.by_deployment.clone();
        let followed = |set: &Set| FOLLOWED_LABELS.map(|key| set.metadata.label(key).map(str::to_owned));
        let its_pods = move |set: &Set| by_deployment.keys(set.metadata.key());
        lone = lone.related_when(deployments, followed, its_pods);
    }
    lone.run(this.clone(), Pods::reconcile_lone);

    let by_group = this.by_group.clone();
    let by_workload = move |workload: &Workload| {
        let key = workload.metadata.key();
        (is_for_group(workload) || !by_group.keys(&key).is_empty()).then_some(key)
    };
    let mut groups = this.on_pods("pod-group", Pod::group).related(&stores.workloads, by_workload);
    if let Some(sets) = &this.sets {
        let this = this.clone();
        groups = groups.related(sets, move |set| [this.group_of(set)]);
    }
    if let Some(sets) = &this.leader_worker_sets {
        let this = this.clone();
        let followed =
            |set: &Set| (set.metadata.generation, set.metadata.labels.clone(), set.metadata.annotations.clone());
        groups = groups.related_when(sets, followed, move |set| this.replicas_of(set));
    }
    groups.run(this.clone(), Pods::reconcile_group);
}

fn is_for_group(workload: &Workload) -> bool {
    workload.metadata.annotation(names::IS_GROUP_WORKLOAD) == Some("true")
}

impl Pods {
    fn on_pods(&self, name: &str, key: fn(&Pod) -> Option<Key>) -> Controller {
        let pods = self.jobs.stores.pods.clone();
        let controller = Controller::new(&self.jobs.context, name, RateLimit::workers(16)).related(&pods, key);
        // Priority classes change seldom, so this scans.
        self.jobs.workloads.on_new_class(controller, move || pods.each().filter_map(|pod| key(&pod)).collect())
    }

    async fn reconcile_lone(self: Arc<Self>, key: Key) -> Outcome {
        let stores = &self.jobs.stores;
        let pod = stores.pods.get(&key).filter(|pod| pod.is_managed() && pod.group_name().is_none());
        let (mut own, mut wakes) = (None, Vec::new());
        for workload in self.jobs.workloads.of_job(&kinds::POD, &key) {
            if pod.as_ref().is_some_and(|pod| workload.metadata.is_controlled_by(&pod.metadata)) {
                own = Some(workload);
            } else {
                wakes.extend(self.finish_orphan(&workload).await?);
            }
        }
        if let Some(pod) = pod {
            let prebuilt = || stores.workloads.get(&Key::new(key.namespace(), prebuilt_name(&pod.metadata)?));
            let workload = own.or_else(|| prebuilt().filter(|workload| workload.metadata.owner_references.is_empty()));
            wakes.extend(self.sync(vec![pod], workload.as_deref(), None).await?);
        }
        Ok(wakes.into_iter().min())
    }

    async fn reconcile_group(self: Arc<Self>, key: Key) -> Outcome {
        let pods = self.by_group.get(&key);
        let is_prebuilt = |workload: &Workload| {
            workload.metadata.controller().is_none() && pods.iter().any(|pod| prebuilt_name(&pod.metadata).is_some())
        };
        let workload = self.jobs.stores.workloads.get(&key).filter(|found| is_for_group(found) || is_prebuilt(found));
        let owner = self.owner_of(&key, &pods, workload.as_deref()).await?;
        self.sync(pods, workload.as_deref(), owner.as_ref()).await
    }

    async fn finish_orphan(&self, workload: &Workload) -> Outcome {
        let now = Timestamp::now();
        let pods = if workload.holds_quota() {
            self.jobs.workloads.live_pods(&workload.metadata.key(), now)
        } else {
            LivePods::None
        };
        let step = Lifecycle { workload, pods, now }.finish(reason::OWNER_NOT_FOUND, "The job no longer exists");
        self.jobs.apply(step, None).await
    }

    async fn sync(&self, pods: Vec<Arc<Pod>>, workload: Option<&Workload>, owner: Option<&GroupOwner>) -> Outcome {
        let (jobs, now) = (&self.jobs, Timestamp::now());
        let members = pods.into_iter().map(|pod| Member::new(pod, now)).collect();
        let mut group = Group::new(members, workload, owner.map(|owner| owner.size));
        let stated = owner.and_then(|owner| owner.set.spec.leader_worker_template.as_ref());
        group.stated = stated.into_iter().flat_map(Replica::pod_sets).map(|(_, pod_set)| pod_set).collect();
        if let Some(workload) = workload {
            self.measure(&mut group, &jobs.places(workload));
        }
        let (kind, subject) = match (owner, group.leader(), workload) {
            (Some(owner), ..) => (owner.parent.kind(), &owner.set.metadata),
            (None, Some(leader), _) => (kinds::POD, leader.meta()),
            (None, None, Some(workload)) if is_ours_alone(workload) => return self.finish_orphan(workload).await,
            (None, None, _) => return Ok(None),
        };

        let labelled = self.with_parents_labels(subject);
        let (mut request, mut group_error) = self.request(&kind, &labelled, &group, workload);
        request.set_movable(group.is_movable(&labelled));
        if let Some(owner) = owner {
            owner.group.name().clone_into(&mut request.metadata.name);
            request
                .metadata
                .annotations
                .extend(owner.replica.map(|it| (replica::WORKLOAD_INDEX.into(), it.to_string())));
        }
        if workload.is_none() && jobs.stores.workloads.get(&request.metadata.key()).is_some() {
            let taken = GroupError::NameTaken(request.metadata.name.clone());
            if group.members.iter().any(Member::is_waiting) {
                jobs.context.recorder.record(
                    &kind,
                    subject,
                    &Event::warning("WorkloadNameConflict", taken.to_string()),
                );
            }
            group_error = Some(taken);
        }
        let seen = Observed {
            group: &group,
            request: &request,
            group_error,
            workload,
            infos: workload.map_or(Ok(Vec::new()), |workload| jobs.workloads.pod_set_infos(workload)),
            is_queued: workload.is_some()
                || (jobs.scope.asks_for_queue(subject) && jobs.scope.manages_namespace(&subject.namespace).await?),
            keep_deactivated: jobs.config.keep_deactivated,
            hosts: &|host| jobs.workloads.host(host),
        };
        self.apply(plan(&seen, now), &seen, &kind, subject).await
    }

    /// A role is only the pod's own claim, so each is held to its pod set: to the admission as it starts, and
    /// otherwise to the template, which a change to the rules of charging affects as it does the pod.
    fn measure(&self, group: &mut Group, places: &Places) {
        let Places { workload, policy, .. } = places;
        for pod_set in &workload.spec.pod_sets {
            let Ok(PodTemplate { spec, .. }) = pod_set.template.read() else { continue };
            let defaults = self.jobs.stores.pod_defaults(&workload.metadata.namespace, &spec);
            // The pods exist already, so a LimitRange that has been tightened since does not hold them back.
            let charged = policy.charge(&spec, &defaults).or_else(|_| policy.charge(&spec, &PodDefaults::default()));
            let charged = charged.unwrap_or_default();
            for member in &mut group.members {
                if group.form == Form::Lone {
                    member.role.clone_from(&pod_set.name);
                }
                if member.role == pod_set.name && member.is_waiting() && workload.holds_quota() {
                    let excess = places.excess(&pod_set.name, &member.spec).ok();
                    member.is_oversized = excess.as_ref().is_none_or(|excess| !excess.is_empty());
                    let excess = excess.filter(|_| member.is_oversized);
                    member.recharge = excess.map(|excess| Recharge::new(places, &member.pod, &pod_set.name, excess));
                } else if member.role == pod_set.name && !member.is_over() {
                    let wanted = policy.charge(&member.spec, &PodDefaults::default()).unwrap_or_default();
                    member.is_oversized = wanted.iter().any(|(name, amount)| amount > charged.get(name).unwrap_or(&0));
                }
            }
        }
    }

    fn request(
        &self,
        kind: &Kind,
        subject: &Meta,
        group: &Group,
        workload: Option<&Workload>,
    ) -> (Request, Option<GroupError>) {
        let pod_sets = group.pod_sets(workload.map_or(&[], |workload| &workload.spec.pod_sets));
        let mut request = self.jobs.workloads.request(kind, subject, pod_sets.clone().unwrap_or_default(), "");
        let mut error = pod_sets.err();
        if group.form == Form::Lone {
            return (request.with_deadline(group.leader().and_then(|leader| deadline(&leader.pod))), error);
        }

        let meta = &mut request.metadata;
        let owner = |of: &Meta| OwnerReference {
            api_version: kind.api_version.to_string(),
            kind: kind.name.to_string(),
            name: of.name.clone(),
            uid: of.uid.clone(),
            ..OwnerReference::default()
        };
        if group.form == Form::StatefulSet {
            (meta.owner_references, request.prebuilt) = (vec![owner(subject)], is_copy(subject));
        } else {
            meta.name = group.leader().and_then(|leader| leader.pod.group_name()).unwrap_or_default().into();
            meta.owner_references = group.members.iter().map(|member| owner(member.meta())).collect();
            let gates =
                group.active().find_map(|each| each.meta().annotations.get_key_value(annotation::ADMISSION_GATED_BY));
            meta.annotations.extend(gates.map(|(key, gates)| (key.clone(), gates.clone())));
            match group.shared_labels(&self.jobs.config.integrations.label_keys_to_copy) {
                Ok(labels) => meta.labels.extend(labels),
                Err(conflict) => error = error.or(Some(conflict)),
            }
        }
        meta.annotations.insert(names::IS_GROUP_WORKLOAD.into(), "true".into());
        (request, error)
    }
}

/// Whether nothing else looks after the Workload. The queue finishes one that has no owner.
fn is_ours_alone(workload: &Workload) -> bool {
    let owners = &workload.metadata.owner_references;
    !owners.is_empty() && owners.iter().all(|owner| owner.kind == "Pod" || Parent::owns_workloads(owner))
}
