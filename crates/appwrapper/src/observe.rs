//! Gathers what a plan is made from: from the caches, or for a final step, from the server itself.

use std::sync::Arc;

use berth_api::{
    Key, Kind, Meta, Truth,
    appwrapper::{
        AppWrapper, Layout, Part,
        names::{
            FIRST_UID,
            condition::{QUOTA_RESERVED, RESOURCES_DEPLOYED},
            label,
        },
    },
    kinds, pod, syntax,
};
use berth_runtime::{ApiError, Event};
use berth_workload::LivePods;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    plan::{Found, Member, Observed, Pod, PodState},
    render::{mark, name},
    state::{Raw, Wrappers},
    tolerance::Tolerance,
};

impl Wrappers {
    pub(crate) fn observe(&self, wrapper: AppWrapper) -> Observed {
        let (meta, Layout { parts, errors }) = (&wrapper.metadata, Layout::of(&wrapper));
        let (tolerance, warnings) = Tolerance::of(meta, &self.config.fault_tolerance);
        for warning in warnings {
            self.record(meta, &Event::warning("InvalidAnnotation", &*warning));
        }
        let errors = [errors, self.config.check_parts(&parts)].concat();
        let member = |(i, part)| {
            let name = name(&wrapper, i, &part);
            let mut member = Member { part, name, found: Found::Hidden, pods: Vec::new(), creation: None };
            if let Some((kind, key)) = self.address(meta, &member) {
                member.found = found(&wrapper, i, &member.part, self.cached(&kind, &key).as_deref());
            }
            member
        };
        let members = parts.into_iter().enumerate().map(member).collect();
        let pods = self.pods_by_wrapper.get(meta.key());
        let mut seen = Observed { wrapper, tolerance, errors, members };
        self.sort_pods(&mut seen, pods.iter().map(Arc::as_ref));
        seen
    }

    /// Reads the components and pods again. The wrapper need not be: its writes carry its version.
    pub(crate) async fn confirm(&self, seen: &mut Observed) -> Result<(), ApiError> {
        let meta = &seen.wrapper.metadata;
        for (i, member) in seen.members.iter_mut().enumerate() {
            if let Some((kind, key)) = self.address(meta, member) {
                member.found = found(&seen.wrapper, i, &member.part, self.context.api.get(&kind, &key).await?.as_ref());
            }
        }
        let pods =
            self.context.api.list_labelled(&kinds::POD, &meta.namespace, (label::APP_WRAPPER, &meta.name)).await?;
        self.sort_pods(seen, pods.iter());
        Ok(())
    }

    /// Nothing for a component that the manager must not touch.
    pub(crate) fn address(&self, wrapper: &Meta, member: &Member) -> Option<(Kind, Key)> {
        syntax::dns_subdomain(&member.name).ok()?;
        Some((self.config.kind_of(&member.part)?, Key::new(&wrapper.namespace, &member.name)))
    }

    fn cached(&self, kind: &Kind, key: &Key) -> Option<Arc<Raw>> {
        match self.store(kind) {
            Some(store) => store.get(key),
            None => self.pods.get(key).map(|pod| Arc::new(Raw { metadata: pod.metadata.clone(), ..Raw::default() })),
        }
    }

    fn sort_pods<'a>(&self, seen: &mut Observed, pods: impl Iterator<Item = &'a pod::Pod>) {
        seen.members.iter_mut().for_each(|member| member.pods.clear());
        for pod in pods {
            if let Some(member) = creator(seen, &pod.metadata).and_then(|i| seen.members.get_mut(i)) {
                member.pods.push(self.summarise(pod));
            }
        }
    }

    fn summarise(&self, pod: &pod::Pod) -> Pod {
        let state = match pod.status.phase.as_str() {
            "Succeeded" => PodState::Succeeded,
            "Failed" => PodState::Failed,
            "Running" if pod.is("Ready") || pod.is_winding_down() => PodState::Ready,
            _ if pod.node_name().is_empty() => PodState::Unscheduled,
            _ => PodState::Unready,
        };
        Pod {
            metadata: pod.metadata.clone(),
            spec: pod.spec.clone(),
            life: LivePods::one(pod, Timestamp::now()),
            exit_codes: pod.exit_codes(),
            sickness: self
                .health
                .must_move(pod)
                .map(|resource| format!("{resource} on the sick node {}", pod.node_name())),
            state,
        }
    }
}

/// A name proves nothing: only the owner's UID does.
pub(crate) fn found(wrapper: &AppWrapper, index: usize, part: &Part, object: Option<&Raw>) -> Found {
    let Some(Raw { metadata, spec, status }) = object else { return Found::Absent };
    let own = || {
        let object = json!({"spec": spec.to_value(), "status": status.to_value()});
        Found::Own { metadata: Box::new(metadata.clone()), object }
    };
    match metadata.controller() {
        Some(owner) if owner.uid == wrapper.metadata.uid => own(),
        None if metadata.label(label::COMPONENT) == Some(&mark(&wrapper.metadata, index)) => Found::Orphan,
        _ if !is_restored(&wrapper.metadata, index, metadata) => Found::Absent,
        _ if !part.roles.is_empty() => Found::Restored(Box::new(metadata.clone())),
        // A volume or a ConfigMap holds what the backup was made for, so it stays until the wrapper has run with it.
        _ if wrapper.status.conditions.is_true(RESOURCES_DEPLOYED) => own(),
        _ => Found::Absent,
    }
}

/// Whether an object is this component of the wrapper that was backed up.
fn is_restored(wrapper: &Meta, index: usize, object: &Meta) -> bool {
    wrapper.annotation(FIRST_UID).is_some_and(|first| first != wrapper.uid)
        && object.label(label::APP_WRAPPER) == Some(&wrapper.name)
        && object.label(label::COMPONENT).is_some_and(|mark| mark.ends_with(&format!(".{index}")))
        && object
            .controller()
            .is_none_or(|owner| kinds::APP_WRAPPER.is(&owner.api_version, &owner.kind) && owner.name == wrapper.name)
}

/// Which component made a pod that carries the wrapper's name. It may be left over from an earlier wrapper of that name.
fn creator(seen: &Observed, pod: &Meta) -> Option<usize> {
    let wrapper = &seen.wrapper;
    if let Some(mark) = pod.label(label::COMPONENT) {
        return mark.strip_prefix(&wrapper.metadata.uid)?.strip_prefix('.')?.parse().ok();
    }
    // AppWrapper's own controller marks no pods, and never sets `observedGeneration`. Pods are named after their creator.
    let reservation = wrapper.status.conditions.get(QUOTA_RESERVED)?;
    let is_inherited = reservation.status == Truth::True && reservation.observed_generation.is_none();
    if !is_inherited || pod.created() < wrapper.metadata.created() {
        return None;
    }
    let creators = seen.members.iter().enumerate().filter(|(_, member)| !member.part.roles.is_empty());
    creators.max_by_key(|(_, member)| pod.name.starts_with(&member.name).then_some(member.name.len())).map(|(i, _)| i)
}
