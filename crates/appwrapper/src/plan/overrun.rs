//! Whether a queued wrapper uses more than it was admitted for.

use berth_api::{
    Meta,
    appwrapper::Role,
    decode,
    kueue::names::label::QUEUE_NAME,
    pod::{Container, PodSpec, PodTemplate, Resources},
};
use serde_json::Value;

use super::{
    Found, Member, Observed, Pod,
    PodState::{Ready, Unready, Unscheduled},
    seen::total,
};

impl Observed {
    /// The reason and the message.
    pub(super) fn overrun(&self) -> Option<(&'static str, String)> {
        let is_queued = self.wrapper.metadata.labels.contains_key(QUEUE_NAME)
            || self.wrapper.spec.components.iter().any(|component| !component.pod_set_infos.is_empty());
        self.members.iter().filter(|_| is_queued).find_map(|member| {
            let (title, charged) = (member.title(), total(&member.part.roles, |role| role.count));
            if member.has_more_pods(charged) {
                return Some((
                    "TooManyPods",
                    format!("{title} has grown beyond the {charged} pods that it was admitted for"),
                ));
            }
            let message = || format!("The pods of {title} ask for more than they were admitted for");
            member.has_larger_pods().then(|| ("PodsTooLarge", message()))
        })
    }
}

impl Member {
    /// A kind that is not well known is judged by its pods.
    fn has_more_pods(&self, charged: i64) -> bool {
        let admitted = |role: &Role| self.part.roles.iter().find(|own| own.pointer() == role.pointer());
        match self.current_roles() {
            Some(roles) => roles.iter().any(|role| role.count > admitted(role).map_or(0, |admitted| admitted.count)),
            None => self.count(&[Ready, Unready, Unscheduled]) > charged,
        }
    }

    /// Only edits count. What the cluster's own webhooks add to a new object would be added again after a reset.
    fn has_larger_pods(&self) -> bool {
        let is_edited = |meta: &Meta| meta.generation > Some(1);
        let was_edited = self.own().is_some_and(is_edited);
        let is_suspect =
            |pod: &&Pod| [Ready, Unready, Unscheduled].contains(&pod.state) && (was_edited || is_edited(&pod.metadata));
        let suspects: Vec<_> = self.current_pods().filter(is_suspect).collect();
        if !was_edited && suspects.is_empty() {
            return false;
        }
        let admitted: Vec<_> = self.part.roles.iter().map(|role| spec(&self.part.charged_template(role))).collect();
        let has_grown = |(role, admitted): (&Role, &PodSpec)| {
            self.current_template(role).is_some_and(|template| template_exceeds(&spec(template), admitted))
        };
        (was_edited && self.part.roles.iter().zip(&admitted).any(has_grown))
            || suspects.iter().any(|pod| pod_exceeds(&pod.spec.read().unwrap_or_default(), &admitted))
    }

    /// Nothing for a wrapped Pod, which is judged as a pod.
    fn current_template(&self, role: &Role) -> Option<&Value> {
        let Found::Own { object, .. } = &self.found else { return None };
        object.pointer(&role.pointer().filter(|pointer| !pointer.is_empty())?)
    }
}

fn spec(template: &Value) -> PodSpec {
    decode::<PodTemplate>(&template.to_string()).unwrap_or_default().spec
}

fn template_exceeds(now: &PodSpec, admitted: &PodSpec) -> bool {
    let none = Resources::default();
    let list_exceeds = |now: &[Container], admitted: &[Container]| {
        now.iter().any(|container| {
            let before =
                container.same_name_in(admitted).filter(|before| before.is_sidecar() == container.is_sidecar());
            exceeds(&container.resources, before.map_or(&none, |before| &before.resources))
        })
    };
    list_exceeds(&now.containers, &admitted.containers)
        || list_exceeds(&now.init_containers, &admitted.init_containers)
        || now.resources.as_ref().is_some_and(|now| exceeds(now, admitted.resources.as_ref().unwrap_or(&none)))
        || now.runtime_class_name != admitted.runtime_class_name
}

/// Whether a pod is too large for each template that it could come from.
fn pod_exceeds(pod: &PodSpec, templates: &[PodSpec]) -> bool {
    let sources = templates.iter().filter(|template| pod.has_containers_of(template));
    sources.map(|template| pod.raises_requests_of(template)).min() == Some(true)
}

/// A resource that was not stated is growth too.
fn exceeds(now: &Resources, admitted: &Resources) -> bool {
    now.names().any(|name| now.request(name) > admitted.request(name).or(Some(0)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_may_ask_for_nothing_more_and_a_pod_for_no_more_of_what_was_stated() {
        let container = |name: &str, resources: Value| json!({"name": name, "resources": resources});
        let cpu = |name, cpu: &str| container(name, json!({"requests": {"cpu": cpu}}));
        let main = |resources| json!({"containers": [container("a", resources)]});
        let admitted = json!({"containers": [cpu("a", "1")]});
        let cases = [
            // (the spec now, as a template, as a pod)
            (json!({"containers": [cpu("a", "1000m")]}), false, false),
            (json!({"containers": [cpu("a", "500m")]}), false, false),
            (json!({"containers": [cpu("a", "100")]}), true, true),
            (main(json!({"requests": {"cpu": 1}, "limits": {"cpu": 2}})), false, false),
            (main(json!({"limits": {"cpu": 2}})), true, true),
            (main(json!({"requests": {"cpu": 1}, "limits": {"gpu": 1}})), true, false),
            (json!({"containers": [cpu("a", "1"), cpu("b", "1")]}), true, false),
            (json!({"containers": [cpu("a", "1")], "initContainers": [cpu("b", "9")]}), true, false),
            (json!({"containers": [cpu("a", "1")], "resources": {"requests": {"cpu": 9}}}), true, false),
            (json!({"containers": [cpu("a", "1")], "runtimeClassName": "vm"}), true, false),
        ];
        for (now, as_template, as_pod) in cases {
            let [live, admitted] = [&now, &admitted].map(|pods| spec(&json!({"spec": pods})));
            let results = (template_exceeds(&live, &admitted), pod_exceeds(&live, &[admitted]));
            assert_eq!(results, (as_template, as_pod), "{now}");
        }
    }
}
