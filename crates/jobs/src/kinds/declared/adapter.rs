//! The adapter for any kind that a [`Declaration`] describes.

use std::sync::LazyLock;

use berth_api::{
    DecodeError, Finding, Findings, Kind, json,
    kueue::{
        ManagedBy, PodSet, TopologyRequest,
        names::{label, topology},
    },
};
use berth_runtime::Source;
use berth_workload::{PodSetInfo, template};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    expression::Test,
    format::{AddedContainer, Declaration, PodSets, Ranks, Rule},
    path::{Path, View},
};
use crate::{
    job::{Ending, Job, JobError, Role, State},
    kinds::{Adapter, JobObject, framework, to_value},
};

#[expect(clippy::expect_used, reason = "the files are compiled in, and the tests read them")]
pub(crate) static SHIPPED: LazyLock<[Declaration; 10]> = LazyLock::new(|| {
    let files = [
        include_str!("../../../declarations/jobset.yaml"),
        include_str!("../../../declarations/rayjob.yaml"),
        include_str!("../../../declarations/raycluster.yaml"),
        include_str!("../../../declarations/rayservice.yaml"),
        include_str!("../../../declarations/pytorchjob.yaml"),
        include_str!("../../../declarations/mpijob.yaml"),
        include_str!("../../../declarations/tfjob.yaml"),
        include_str!("../../../declarations/xgboostjob.yaml"),
        include_str!("../../../declarations/paddlejob.yaml"),
        include_str!("../../../declarations/jaxjob.yaml"),
    ];
    files.map(|yaml| parse(yaml).expect("a shipped declaration is malformed"))
});

/// By way of JSON, as the configuration file is read.
pub(super) fn parse(yaml: &str) -> Result<Declaration, DecodeError> {
    let document: Value =
        serde_saphyr::from_str(yaml).map_err(|error| DecodeError::Syntax { cause: error.to_string() })?;
    berth_api::decode(&document.to_string())
}

pub(crate) struct Declared {
    kind: Kind,
    declaration: Declaration,
}

/// One pod set of one job.
struct JobPodSet<'a> {
    declared: &'a PodSets,
    item: Option<Path>,
    name: String,
}

impl Declared {
    pub(crate) fn new(declaration: &Declaration) -> Self {
        Self { kind: declaration.kind(), declaration: declaration.clone() }
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<JobPodSet<'_>>, JobError> {
        let mut pod_sets = Vec::new();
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
                pod_sets.push(JobPodSet { declared, name: name?.to_lowercase(), item });
            }
        }
        if pod_sets.is_empty() { Err(JobError::NoPodSets) } else { Ok(pod_sets) }
    }

    /// Labels each template with the name of its pod set. A job that cannot be read is left for its checks to explain.
    pub(crate) fn name_pods(&self, job: &mut Value) -> Result<(), JobError> {
        for pod_set in self.pod_sets(job).unwrap_or_default() {
            if pod_set.template(job).is_ok() {
                json::set(pod_set.path(job).entry(job)?, &["metadata", "labels"], label::POD_SET, pod_set.name)?;
            }
        }
        Ok(())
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

    fn managed_by(&self) -> Option<ManagedBy> {
        self.declaration.managed_by.clone()
    }

    fn read(&self, job: &Value) -> Result<Job, JobError> {
        let (declaration, view, ending) = (&self.declaration, View::from(job), self.ending(job));
        // The webhook refuses these, but a job may be older than the webhook.
        if let Some(rule) = matching(&declaration.refuse, job).next().filter(|_| ending.is_none()) {
            return Err(JobError::Refused(rule.message.clone()));
        }
        let holds = |test: &Option<Test>| test.as_ref().is_some_and(|test| test.holds(view));
        let reruns = holds(&declaration.reruns);
        let pod_sets = self.pod_sets(job)?;
        let is_ready = |pod_set: &JobPodSet| applies(pod_set.declared.ready.as_ref(), pod_set.view(job));
        let roles = pod_sets.iter().map(|pod_set| pod_set.role(job, reruns)).collect::<Result<Vec<_>, _>>()?;
        let state = if declaration.suspend.find(view).is_none_or(|flag| *flag != true) {
            State::Running
        } else if roles.iter().any(|role| template::is_injected(&role.pod_set.template.to_value())) {
            State::Stopping
        } else {
            State::Suspended
        };
        let class = declaration.priority_class.as_ref().and_then(|path| path.find(view)?.as_str());
        let deadline = declaration.active_deadline_seconds.as_ref().and_then(|path| path.find(view)?.as_i64());
        Ok(Job {
            roles,
            state,
            active: holds(&declaration.active),
            ready: declaration.ready.holds(view) && pod_sets.iter().all(is_ready),
            ending,
            priority_class: class.unwrap_or_default().to_owned(),
            // To Ray, 0 means that there is none.
            deadline: deadline.filter(|&seconds| seconds > 0),
        })
    }

    fn exemption(&self, object: &JobObject) -> Option<&str> {
        let rules = &self.declaration.exempt;
        let job = (!rules.is_empty()).then(|| to_value(object))?;
        matching(rules, &job).next().map(|rule| rule.message.as_str())
    }

    fn is_resizable(&self) -> bool {
        self.declaration.elastic.is_some()
    }

    fn resized_child(&self) -> Option<&str> {
        self.declaration.elastic.as_ref()?.child.as_deref()
    }

    fn gate_templates(&self, job: &mut Value, gate: &str) -> Result<(), JobError> {
        // A job that cannot be read is told so by its validation.
        for pod_set in self.pod_sets(job).unwrap_or_default() {
            let path = pod_set.path(job);
            if path.find((&*job).into()).is_some() {
                template::add_gates(path.entry(job)?, &[gate])?;
            }
        }
        Ok(())
    }

    fn set_suspend(&self, job: &mut Value, suspend: bool) -> Result<(), JobError> {
        self.declaration.suspend.entry(job).map(|flag| *flag = suspend.into())
    }

    fn start(&self, job: &mut Value, infos: &[PodSetInfo]) -> Result<(), JobError> {
        for pod_set in self.pod_sets(job)? {
            let info = infos.iter().find(|info| info.update.name == pod_set.name);
            let info = info.ok_or_else(|| JobError::PodSetNotFound(pod_set.name.clone()))?;
            let mut pods = pod_set.template(job)?;
            info.inject(&mut pods)?;
            *pod_set.path(job).entry(job)? = pods;
        }
        self.set_suspend(job, false)
    }

    fn has_infos(&self, job: &Value, _: &[PodSetInfo]) -> bool {
        let pod_sets = self.pod_sets(job).unwrap_or_default();
        pod_sets.iter().filter_map(|pod_set| pod_set.path(job).find(job.into())).all(template::is_injected)
    }

    fn stop(&self, job: &mut Value, original: &[PodSet]) -> Result<(), JobError> {
        for pod_set in self.pod_sets(job)? {
            let path = pod_set.path(job);
            if let Some(original) = original.iter().find(|original| original.name == pod_set.name)
                && path.find((&*job).into()).is_some()
            {
                template::restore(path.entry(job)?, &original.template.to_value())?;
            }
        }
        self.set_suspend(job, true)
    }

    fn check(&self, job: &Value, old: Option<&Value>, findings: &mut Findings) {
        // A job that broke a rule already must still be able to change, or its own controller would be stuck.
        let is_new = |rule: &&Rule| old.is_none_or(|old| !rule.when.holds(old.into()));
        findings
            .errors
            .extend(matching(&self.declaration.refuse, job).filter(is_new).map(|rule| Finding::general(&rule.message)));
    }
}

impl JobPodSet<'_> {
    fn view<'a>(&'a self, job: &'a Value) -> View<'a> {
        View { job, item: self.item.as_ref(), name: &self.name }
    }

    fn path(&self, job: &Value) -> Path {
        self.declared.template.resolve(self.view(job))
    }

    /// The job's own template, or else the one that its controller would use.
    fn template(&self, job: &Value) -> Result<Value, JobError> {
        let (view, PodSets { template: path, default_template, .. }) = (self.view(job), self.declared);
        let Some(default) = default_template.as_ref().filter(|_| path.find(view).is_none()) else {
            let has_containers = |pods: &&Value| pods["spec"]["containers"].is_array();
            return path.require(view, "a pod template", |pods| Some(pods).filter(has_containers).cloned());
        };
        let mut pods = json!({"metadata": {}, "spec": default.spec});
        if let Some((path, container)) = default.image_from.as_ref().zip(pods.pointer_mut("/spec/containers/0")) {
            json::set(container, &[], "image", path.require(view, "an image", Value::as_str)?)?;
        }
        Ok(pods)
    }

    fn role(&self, job: &Value, reruns: bool) -> Result<Role, JobError> {
        let (view, declared, field) = (self.view(job), self.declared, self.path(job).to_string());
        let mut pods = self.template(job)?;
        if let Some(containers) = pods.pointer_mut("/spec/containers").and_then(Value::as_array_mut) {
            let added = declared.added_containers.iter().filter(|added| applies(added.when.as_ref(), view));
            containers.extend(added.map(|added| added.of(view)));
        }
        let count = declared.count.compute(view)?;
        let finished = declared.finished.as_ref().filter(|_| !reruns).and_then(|finished| finished.compute(view).ok());
        let fit = |pods: u64| i32::try_from(pods).map_err(|_| JobError::TooManyPods { path: field.clone(), pods });
        let (count, needed) = (fit(count)?, fit(count.saturating_sub(finished.unwrap_or(0)))?);
        let start_at_one = declared.ranks.as_ref().and_then(|ranks| ranks.start_at_one.as_ref());
        if count > 1 && start_at_one.is_some_and(|test| test.holds(view)) {
            json::object(&mut pods, &["metadata", "annotations"])?.entry(topology::INDEX_OFFSET).or_insert("1".into());
        }
        let topology_request = declared.ranks.as_ref().map(|ranks| ranks.request(view)).transpose()?;
        let pod_set = PodSet { topology_request, ..PodSet::new(self.name.clone(), (&pods).into(), count) };
        Ok(Role { field, pod_set, needed })
    }
}

impl AddedContainer {
    fn of(&self, view: View) -> Value {
        let mut container = self.container.clone();
        if let Some(resources) = self.resources_from.as_ref().and_then(|path| path.find(view)) {
            container["resources"] = resources.clone();
        }
        container
    }
}

impl Ranks {
    fn request(&self, view: View) -> Result<TopologyRequest, JobError> {
        let mut request = TopologyRequest::ranked_by(&self.index_label);
        if let Some(sub_groups) = &self.sub_groups {
            request.sub_group_index_label = Some(sub_groups.index_label.clone());
            request.sub_group_count = sub_groups.count.compute(view)?.try_into().ok();
        }
        Ok(request)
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
