//! The wrapper's own webhooks. The `queue` controller adds its rules for jobs after these.

use std::sync::Arc;

use berth_api::{
    Finding, Findings, Kind,
    appwrapper::{
        AppWrapper, Component, Layout, Part,
        names::{CONTROLLER, label},
    },
    json, kinds,
    kueue::names::{MULTIKUEUE, label::QUEUE_NAME},
    syntax,
};
use berth_runtime::{
    ApiError,
    webhook::{Answer, Owner, Phase, Review, Webhook},
};
use serde_json::{Value, json};

use crate::{plan::CreateError, render::needs_surge, state::Wrappers, tolerance::Tolerance};

pub(crate) fn all(this: &Arc<Wrappers>) -> Vec<Webhook> {
    vec![
        Webhook::new(kinds::APP_WRAPPER, Owner::Berth, Phase::Mutate, this, async |this, review| this.mutate(&review))
            .on(&["CREATE", "UPDATE"]),
        Webhook::new(kinds::APP_WRAPPER, Owner::Berth, Phase::Validate, this, Wrappers::validate),
    ]
}

impl Wrappers {
    fn mutate(&self, review: &Review) -> Result<Answer, Answer> {
        let (mut wrapper, user) = (review.object.to_value(), &review.user_info);
        if review.operation == "UPDATE" {
            keep_infos(&mut wrapper, &review.old_object.to_value());
            return Ok(Answer::edited(wrapper));
        }
        let labels = json::object(&mut wrapper, &["metadata", "labels"])?;
        if !self.config.default_queue_name.is_empty() {
            labels.entry(QUEUE_NAME).or_insert_with(|| self.config.default_queue_name.clone().into());
        }
        for (key, value) in [(label::USER, &user.username), (label::USER_ID, &user.uid)] {
            labels.insert(key.into(), as_label(value.as_deref().unwrap_or_default()).into());
        }
        Ok(Answer::edited(wrapper))
    }

    async fn validate(self: Arc<Self>, review: Review) -> Result<Answer, Answer> {
        let (mut wrapper, old): (AppWrapper, Option<AppWrapper>) = review.objects()?;
        wrapper.metadata.namespace.clone_from(&review.namespace);
        let mut findings = Findings::default();
        if old.as_ref().is_none_or(|old| old.metadata.annotations != wrapper.metadata.annotations) {
            findings.warnings = Tolerance::of(&wrapper.metadata, &self.config.fault_tolerance).1;
        }
        // One that was stored before there was a webhook must still be able to change and go.
        if let Some(old) = old {
            check_changes(&wrapper, &old, &mut findings);
            return Ok(findings.into());
        }
        if wrapper.spec.managed_by.as_ref().is_some_and(|name| name != CONTROLLER && name != MULTIKUEUE) {
            findings.warn("spec.managedBy", "names another controller, so Berth will not run this wrapper");
        }
        let Layout { parts, errors } = Layout::of(&wrapper);
        findings.errors = [errors, self.config.check_parts(&parts)].concat();
        for part in parts.iter().filter(|part| wrapper.metadata.labels.contains_key(QUEUE_NAME) && needs_surge(part)) {
            if !part.object["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"].is_null() {
                let field = format!("{}.template.spec.strategy.rollingUpdate.maxUnavailable", part.field);
                findings.warn(field, "is raised to 1, since a queued wrapper has no quota for a surge");
            }
        }
        let mut asked = Vec::new();
        for part in &parts {
            let Some(kind) = self.config.kind_of(part).filter(|kind| !asked.contains(kind)) else { continue };
            if let Err(error) = self.check_kind(part, &kind, &review, &mut findings).await {
                findings.refuse(&part.field, format_args!("cannot be checked: {error}"));
            }
            asked.push(kind);
        }
        findings.errors.extend(self.name_cluster_scoped(parts.iter().collect()).await);
        Ok(findings.into())
    }

    /// The manager will create the component with its own rights, so the user must have them too.
    async fn check_kind(
        &self,
        part: &Part,
        kind: &Kind,
        review: &Review,
        findings: &mut Findings,
    ) -> Result<(), ApiError> {
        let (api, user, field) = (&self.context.api, &review.user_info, format!("{}.template", part.field));
        match api.is_namespaced(&kind.api_version, &kind.name).await? {
            Some(true) => {}
            Some(false) => findings.errors.push(cluster_scoped(part)),
            None => findings
                .warn(&field, format_args!("{}, so the wrapper will fail", CreateError::NotServed(kind.clone()))),
        }
        if !self.config.user_rbac_admission_check {
            return Ok(());
        }
        let attributes = json!({
            "verb": "create", "namespace": review.namespace,
            "group": kind.group(), "version": kind.version(), "resource": kind.plural,
        });
        let spec = json!({
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "resourceAttributes": attributes,
        });
        if !api.allows(&spec).await? {
            let (name, resource) = (user.username.as_deref().unwrap_or_default(), kind.crd_name());
            let reason = format!("{name} may not create {} in {}", resource.trim_end_matches('.'), review.namespace);
            findings.refuse(field, reason);
        }
        Ok(())
    }

    /// Of the parts whose kinds are not wrappable, names those that never could be.
    pub(crate) async fn name_cluster_scoped(&self, mut parts: Vec<&Part>) -> Vec<Finding> {
        parts.retain(|part| self.config.kind_of(part).is_none() && syntax::qualified_name(&part.api_version).is_ok());
        let mut errors = Vec::new();
        // A few are enough to explain a refusal, and a wrapper may have any number.
        for part in parts.into_iter().take(8) {
            if matches!(self.context.api.is_namespaced(&part.api_version, &part.kind).await, Ok(Some(false))) {
                errors.push(cluster_scoped(part));
            }
        }
        errors
    }
}

/// `kubectl apply` replaces the list of components, and with it what the queue wrote there. The queue would put that
/// back, but a component could be created first.
fn keep_infos(wrapper: &mut Value, old: &Value) {
    const INFOS: &str = "podSetInfos";
    let runs_queued = |it: &Value| it["spec"]["suspend"] != true && !it["metadata"]["labels"][QUEUE_NAME].is_null();
    if !runs_queued(wrapper) || !runs_queued(old) {
        return;
    }
    let components = wrapper.pointer_mut("/spec/components").and_then(Value::as_array_mut).into_iter().flatten();
    for (i, component) in components.enumerate() {
        let is_lost = component[INFOS].as_array().is_none_or(Vec::is_empty);
        if let Some((component, infos)) = component.as_object_mut().zip(old["spec"]["components"][i].get(INFOS))
            && is_lost
        {
            component.insert(INFOS.into(), infos.clone());
        }
    }
}

fn cluster_scoped(part: &Part) -> Finding {
    Finding::new(format_args!("{}.template", part.field), format_args!("{} is cluster-scoped", part.kind))
}

fn as_label(text: &str) -> String {
    let is_mark = |c| matches!(c, '-' | '_' | '.');
    let kept = text[..text.floor_char_boundary(63)].chars();
    let kept: String = kept.map(|c| if c.is_ascii_alphanumeric() || is_mark(c) { c } else { '_' }).collect();
    kept.trim_matches(is_mark).to_owned()
}

/// The access review and the quota were for these.
fn check_changes(wrapper: &AppWrapper, old: &AppWrapper, findings: &mut Findings) {
    let mut freeze = |field: String, is_same: bool| {
        if !is_same {
            findings.refuse(field, "cannot change");
        }
    };
    let (components, before) = (&wrapper.spec.components, &old.spec.components);
    freeze("the number of spec.components".into(), components.len() == before.len());
    let template = |component: &Component| without_nulls(component.template.to_value());
    let sets = |component: &'_ Component| -> Vec<_> {
        component.pod_sets.iter().map(|set| (set.path.clone(), set.replicas.unwrap_or(1))).collect()
    };
    for (i, (component, before)) in components.iter().zip(before).enumerate() {
        freeze(format!("spec.components[{i}].template"), template(component) == template(before));
        freeze(format!("spec.components[{i}].podSets"), sets(component) == sets(before));
    }
    for key in [label::USER, label::USER_ID] {
        freeze(
            format!("metadata.labels[{key}]"),
            wrapper.metadata.label(key).unwrap_or_default() == old.metadata.label(key).unwrap_or_default(),
        );
    }
    freeze("spec.managedBy".into(), wrapper.spec.managed_by == old.spec.managed_by);
}

/// The server drops null fields when anyone merge-patches the list of components, which changes nothing.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !value.is_null());
            kept.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        plain => plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_user_name_becomes_a_label_value() {
        let long = format!("{}é", "a".repeat(62));
        for (name, want) in
            [("system:serviceaccount:a:b", "system_serviceaccount_a_b"), ("@é.x-", "x"), (&long, &long[..62])]
        {
            assert_eq!(as_label(name), want);
        }
    }
}
