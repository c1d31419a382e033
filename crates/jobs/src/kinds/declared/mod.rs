//! The adapter for any kind that a [`Declaration`] describes.

mod expression;
mod format;
mod path;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use berth_api::{Findings, Kind, kueue::PodSet};
use berth_runtime::Source;
use jiff::SignedDuration;
use serde_json::{Value, json};

pub(crate) use self::format::Declaration;
use self::{
    expression::Test,
    format::{PodSets, Rule},
    path::{Path, View},
};
use super::{Adapter, JobObject, framework, to_value};
use crate::protocol::{Ending, Grant, Job, Role, State, template};

#[expect(clippy::expect_used, reason = "the files are compiled in, and the tests read them")]
pub(crate) static SHIPPED: LazyLock<[Declaration; 5]> = LazyLock::new(|| {
    let files = [
        include_str!("../../../declarations/jobset.yaml"),
        include_str!("../../../declarations/rayjob.yaml"),
        include_str!("../../../declarations/raycluster.yaml"),
        include_str!("../../../declarations/pytorchjob.yaml"),
        include_str!("../../../declarations/mpijob.yaml"),
    ];
    files.map(|yaml| parse(yaml).expect("a shipped declaration is malformed"))
});

/// By way of JSON, as the configuration file is read.
fn parse(yaml: &str) -> Result<Declaration, String> {
    let document: Value = serde_saphyr::from_str(yaml).map_err(|error| error.to_string())?;
    berth_api::decode(&document.to_string())
}

pub(super) struct Declared {
    kind: Kind,
    declaration: Declaration,
}

/// One pod set of one job.
struct Slot<'a> {
    declared: &'a PodSets,
    item: Option<Path>,
    name: String,
}

impl Declared {
    pub(super) fn new(declaration: &Declaration) -> Self {
        Self { kind: declaration.kind(), declaration: declaration.clone() }
    }

    fn slots(&self, job: &Value) -> Result<Vec<Slot<'_>>, String> {
        let mut slots = Vec::new();
        for declared in self.declaration.pod_sets.iter().filter(|declared| applies(declared.when.as_ref(), job.into()))
        {
            let entries = match &declared.each {
                Some(each) => {
                    let keys = each.require(job.into(), "a list or a map", keys)?;
                    keys.into_iter().map(|key| (Some(each.join(key.clone())), key)).collect()
                }
                None => vec![(None, declared.name.clone().unwrap_or_default())],
            };
            for (item, key) in entries {
                let view = View { job, item: item.as_ref(), name: "" };
                let name =
                    declared.name_from.as_ref().map_or(Ok(&*key), |path| path.require(view, "a name", Value::as_str));
                slots.push(Slot { declared, name: name?.to_lowercase(), item });
            }
        }
        if slots.is_empty() {
            Err("spec: has none of the pod sets that the declaration expects".into())
        } else {
            Ok(slots)
        }
    }

    fn ending(&self, job: &Value) -> Option<Ending> {
        let Declaration { succeeded, failed, message, keep_pods_seconds, .. } = &self.declaration;
        let ended = |(test, succeeded): (&Option<Test>, bool)| {
            let test = test.as_ref().filter(|test| test.holds(job.into()))?;
            let message = message.as_ref().and_then(|path| path.find(job.into()));
            let message = message.or_else(|| test.condition(job)?.get("message")).and_then(Value::as_str);
            let keep = keep_pods_seconds.as_ref().and_then(|seconds| seconds.compute(job.into()).ok());
            let keep = SignedDuration::from_secs(keep.unwrap_or(0).try_into().unwrap_or(i64::MAX));
            Some(Ending { keep, ..Ending::new(succeeded, message.unwrap_or_default()) })
        };
        [(succeeded, true), (failed, false)].into_iter().find_map(ended)
    }
}

impl Adapter for Declared {
    fn kind(&self) -> &Kind {
        &self.kind
    }

    fn name(&self) -> String {
        framework(&self.kind)
    }

    fn source(&self) -> Source {
        Source::optional(self.kind.clone())
    }

    fn read(&self, job: &Value) -> Result<Job, String> {
        let (declaration, view, ending) = (&self.declaration, View::from(job), self.ending(job));
        // The webhook refuses these, but a job may be older than the webhook.
        if let Some(rule) = matching(&declaration.refuse, job).next().filter(|_| ending.is_none()) {
            return Err(rule.message.clone());
        }
        let holds = |test: &Option<Test>| test.as_ref().is_some_and(|test| test.holds(view));
        let reruns = holds(&declaration.reruns);
        let slots = self.slots(job)?;
        let is_ready = |slot: &Slot| applies(slot.declared.ready.as_ref(), slot.view(job));
        let roles = slots.iter().map(|slot| slot.role(job, reruns)).collect::<Result<Vec<_>, _>>()?;
        let state = if declaration.suspend.find(view).is_none_or(|flag| *flag != true) {
            State::Running
        } else if roles.iter().any(|role| template::is_injected(&role.pod_set.template.to_value())) {
            State::Stopping
        } else {
            State::Suspended
        };
        let class = declaration.priority_class.as_ref().and_then(|path| path.find(view)?.as_str());
        Ok(Job {
            roles,
            state,
            active: holds(&declaration.active),
            ready: declaration.ready.holds(view) && slots.iter().all(is_ready),
            ending,
            priority_class: class.unwrap_or_default().to_owned(),
        })
    }

    fn exemption(&self, object: &JobObject) -> Option<&str> {
        let rules = &self.declaration.exempt;
        let job = (!rules.is_empty()).then(|| to_value(object))?;
        matching(rules, &job).next().map(|rule| rule.message.as_str())
    }

    fn set_suspend(&self, job: &mut Value, suspend: bool) -> Result<(), String> {
        self.declaration.suspend.place(job).map(|flag| *flag = suspend.into())
    }

    fn start(&self, job: &mut Value, grants: &[Grant]) -> Result<(), String> {
        for slot in self.slots(job)? {
            let grant = grants.iter().find(|grant| grant.update.name == slot.name);
            let grant = grant.ok_or_else(|| format!("its Workload has no pod set {}", slot.name))?;
            let mut pods = slot.template(job)?;
            template::inject(&mut pods, &grant.update)?;
            *slot.path(job).place(job)? = pods;
        }
        self.set_suspend(job, false)
    }

    fn has_grants(&self, job: &Value, _: &[Grant]) -> bool {
        let slots = self.slots(job).unwrap_or_default();
        slots.iter().filter_map(|slot| slot.path(job).find(job.into())).all(template::is_injected)
    }

    fn stop(&self, job: &mut Value, original: &[PodSet]) -> Result<(), String> {
        for slot in self.slots(job)? {
            let path = slot.path(job);
            if let Some(original) = original.iter().find(|original| original.name == slot.name)
                && path.find((&*job).into()).is_some()
            {
                template::restore(path.place(job)?, &original.template.to_value())?;
            }
        }
        self.set_suspend(job, true)
    }

    fn check(&self, job: &Value, old: Option<&Value>, findings: &mut Findings) {
        // A job that broke a rule already must still be able to change, or its own controller would be stuck.
        let is_new = |rule: &&Rule| old.is_none_or(|old| !rule.when.holds(old.into()));
        findings.errors.extend(matching(&self.declaration.refuse, job).filter(is_new).map(|rule| rule.message.clone()));
    }
}

impl Slot<'_> {
    fn view<'a>(&'a self, job: &'a Value) -> View<'a> {
        View { job, item: self.item.as_ref(), name: &self.name }
    }

    fn path(&self, job: &Value) -> Path {
        self.declared.template.resolve(self.view(job))
    }

    /// The job's own template, or else the one that its controller would use.
    fn template(&self, job: &Value) -> Result<Value, String> {
        let (view, PodSets { template: path, default_template, .. }) = (self.view(job), self.declared);
        let Some(default) = default_template.as_ref().filter(|_| path.find(view).is_none()) else {
            let has_containers = |pods: &&Value| pods["spec"]["containers"].is_array();
            return path.require(view, "a pod template", |pods| Some(pods).filter(has_containers).cloned());
        };
        let mut pods = json!({"metadata": {}, "spec": default.spec});
        if let Some((path, container)) = default.image_from.as_ref().zip(pods.pointer_mut("/spec/containers/0")) {
            template::set(container, &["image"], path.require(view, "an image", Value::as_str)?.into())?;
        }
        Ok(pods)
    }

    fn role(&self, job: &Value, reruns: bool) -> Result<Role, String> {
        let (view, declared, field) = (self.view(job), self.declared, self.path(job).to_string());
        let mut pods = self.template(job)?;
        if let Some(containers) = pods.pointer_mut("/spec/containers").and_then(Value::as_array_mut) {
            let added = declared.added_containers.iter().filter(|added| applies(added.when.as_ref(), view));
            containers.extend(added.map(|added| added.container.clone()));
        }
        let count = declared.count.compute(view)?;
        let finished = declared.finished.as_ref().filter(|_| !reruns).and_then(|finished| finished.compute(view).ok());
        let fit = |pods: u64| i32::try_from(pods).map_err(|_| format!("{field}: {pods} pods are too many"));
        let (count, needed) = (fit(count)?, fit(count.saturating_sub(finished.unwrap_or(0)))?);
        Ok(Role { pod_set: PodSet::new(self.name.clone(), (&pods).into(), count), field, needed })
    }
}

fn applies(when: Option<&Test>, view: View) -> bool {
    when.is_none_or(|test| test.holds(view))
}

fn matching<'a>(rules: &'a [Rule], job: &Value) -> impl Iterator<Item = &'a Rule> {
    rules.iter().filter(move |rule| rule.when.holds(job.into()))
}

/// The positions of a list, or the sorted keys of a map.
fn keys(entries: &Value) -> Option<Vec<String>> {
    if let Some(items) = entries.as_array() {
        return Some((0..items.len()).map(|position| position.to_string()).collect());
    }
    let present = entries.as_object()?.iter().filter(|(_, entry)| !entry.is_null());
    let mut keys: Vec<_> = present.map(|(key, _)| key.clone()).collect();
    keys.sort_by_key(|key| key.to_lowercase());
    Some(keys)
}
