//! One sync of one target.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use berth_api::Key;
use berth_runtime::{Api, ApiError, Writer};
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::{
    cause::Cause,
    config::Cluster,
    desired::{Desired, Problem},
    diff,
    ownership::{CHECKSUM, LiveMeta},
    plan::{DesiredObject, GroupKind, Plan, Resource, Served},
    report::{Action, Entry, Report},
    target::{ConnectError, Target},
};

const IN_FLIGHT: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    pub dry_run: bool,
    pub prune: bool,
}

pub(crate) struct Syncer {
    cluster: Cluster,
    own: Result<Api, Cause>,
    leadership: Option<Writer>,
    /// The kinds that may hold objects of ours. The first sync must search all, since a template may have just gone.
    kinds: Option<BTreeSet<GroupKind>>,
}

impl Syncer {
    pub(crate) fn new(cluster: Cluster, own: Result<Api, Cause>, leadership: Option<Writer>) -> Self {
        Self { cluster, own, leadership, kinds: None }
    }

    pub(crate) async fn sync(&mut self, desired: &Desired, mode: Mode) -> Report {
        let mut report = Report { cluster: self.cluster.name.clone(), is_dry_run: mode.dry_run, ..Report::default() };
        let (target, versions, served) = match self.discover(desired).await {
            Ok(found) => found,
            Err(cause) => return Report { errors: vec![cause.to_string()], is_worth_retrying: true, ..report },
        };
        let plan = Plan::new(desired, &served);
        // What only this cluster finds wrong, such as a kind that it lacks, may be fixed with no change of ours.
        report.is_worth_retrying = plan.problems.len() > desired.problems.len();
        let mut run = Run { target: &target, mode, plan, listed: BTreeMap::new(), report };
        for stage in std::mem::take(&mut run.plan.stages) {
            run.apply(&stage).await;
        }
        run.report.prune_blocker = run.plan.prune_blocker();
        if run.report.prune_blocker.is_none() {
            let resources = versions.iter().filter_map(|version| served.get(version)?.as_ref().ok()).flatten();
            let is_complete = run.search(resources.collect(), self.kinds.as_ref()).await;
            if is_complete && self.kinds.is_none() {
                self.kinds = Some(BTreeSet::new());
            }
            run.handle_orphans().await;
        }
        if let Some(kinds) = &mut self.kinds {
            let is_used = |id: &&GroupKind| !run.listed[*id].1.is_empty();
            kinds.extend(run.listed.keys().filter(is_used).cloned());
            kinds.extend(desired.manifests.iter().map(|manifest| {
                (manifest.api_version.rsplit_once('/').unwrap_or_default().0.to_owned(), manifest.kind.clone())
            }));
        }
        Report { errors: run.plan.problems.into_iter().map(|problem| problem.message).collect(), ..run.report }
    }

    async fn discover(&self, desired: &Desired) -> Result<(Target, Vec<String>, Served), ConnectError> {
        let target = Target::connect(&self.cluster, self.own.clone(), self.leadership.clone()).await?;
        let mut versions = target.versions().await?;
        let named: BTreeSet<_> = desired.manifests.iter().map(|manifest| &manifest.api_version).collect();
        versions.retain(|version| {
            let (group, _) = version.rsplit_once('/').unwrap_or_default();
            named.contains(version) || self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| kind.0 == group))
        });
        let answers = in_parallel(versions.iter().map(|version| target.resources(version)).collect()).await;
        let served = versions.iter().cloned().zip(answers).collect();
        Ok((target, versions, served))
    }
}

async fn in_parallel<T>(requests: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(requests).buffered(IN_FLIGHT).collect().await
}

struct Run<'a> {
    target: &'a Target,
    mode: Mode,
    plan: Plan<'a>,
    /// What had our label before this sync wrote to its kind.
    listed: BTreeMap<GroupKind, (&'a Resource, BTreeMap<Key, LiveMeta>)>,
    report: Report,
}

impl<'a> Run<'a> {
    async fn apply(&mut self, stage: &[DesiredObject<'a>]) {
        let (mut due, mut unlisted) = (Vec::new(), BTreeMap::new());
        for wanted in stage {
            let (id, Resource { kind, .. }) = (wanted.resource.id(), wanted.resource);
            if let (btree_map::Entry::Vacant(vacant), false) =
                (self.listed.entry(id.clone()), unlisted.contains_key(&id))
            {
                match self.target.list(kind).await {
                    Ok(objects) => drop(vacant.insert((wanted.resource, objects))),
                    Err(error) => drop(unlisted.insert(id.clone(), error)),
                }
            }
            let live = self.listed.get(&id).and_then(|(_, objects)| objects.get(&wanted.key));
            match (unlisted.get(&id), live) {
                (Some(error), _) => self.fail(wanted.manifest.problem(error)),
                (_, Some(live)) if live.deletion_timestamp.is_some() => {
                    self.fail(wanted.manifest.problem(format!("{} {} is being deleted", kind.name, wanted.key)));
                }
                (_, Some(live)) if live.is_current(&wanted.body()) => self.report.already_there += 1,
                _ => due.push(wanted),
            }
        }
        let writes = due.iter().map(|wanted| write(self.target, wanted, self.mode.dry_run)).collect();
        for (wanted, outcome) in due.iter().zip(in_parallel(writes).await) {
            match outcome {
                Ok(entry) => self.report.entries.push(entry),
                Err(error) => self.fail(wanted.manifest.problem(error)),
            }
        }
    }

    fn fail(&mut self, problem: Problem) {
        self.plan.problems.push(problem);
        self.report.is_worth_retrying = true;
    }

    /// Lists the kinds that no template names. Returns whether all of them answered.
    async fn search(&mut self, mut resources: Vec<&'a Resource>, only: Option<&BTreeSet<GroupKind>>) -> bool {
        let mut seen: BTreeSet<_> = self.listed.keys().cloned().collect();
        resources.retain(|resource| {
            // Events are many, and are served in two groups.
            resource.kind.name != "Event"
                && only.is_none_or(|only| only.contains(&resource.id()))
                && seen.insert(resource.id())
        });
        let lists = in_parallel(resources.iter().map(|resource| self.target.list(&resource.kind)).collect()).await;
        let mut is_complete = true;
        for (resource, list) in resources.into_iter().zip(lists) {
            match list {
                Ok(objects) => drop(self.listed.insert(resource.id(), (resource, objects))),
                // What we may not list, we cannot have made.
                Err(error) if matches!(error.code(), Some(403..=405)) => {}
                Err(error) => {
                    tracing::warn!(cluster = self.report.cluster, %error, "cannot look for orphans of one kind");
                    is_complete = false;
                }
            }
        }
        is_complete
    }

    async fn handle_orphans(&mut self) {
        let mut failures = Vec::new();
        for (resource, objects) in self.listed.values() {
            let kind = &resource.kind;
            let prunes = self.mode.prune && !kind.is("v1", "Namespace");
            for (key, live) in objects.iter().filter(|(_, live)| self.plan.is_orphan(resource, live)) {
                let deleted = if prunes && !self.mode.dry_run { self.target.delete(kind, live).await } else { Ok(()) };
                let action = if prunes && deleted.is_ok() { Action::Pruned } else { Action::Orphaned };
                self.report.entries.push(Entry { action, object: format!("{} {key}", kind.name), diff: Vec::new() });
                failures.extend(deleted.err().map(Problem::general));
            }
        }
        self.plan.problems.extend(failures);
    }
}

/// Tries the apply first, since the checksum covers the fields that it will make ours.
async fn write(target: &Target, wanted: &DesiredObject<'_>, dry_run: bool) -> Result<Entry, ApiError> {
    let (kind, key, body) = (&wanted.resource.kind, &wanted.key, wanted.body());
    let stamped = |checksum: String| {
        let mut stamped = body.clone();
        stamped["metadata"]["annotations"][CHECKSUM] = checksum.into();
        stamped
    };
    let before = target.get(kind, key).await?;
    let after = match target.apply(kind, key, &stamped(String::new()), true).await {
        // A real run would have made its namespace by now.
        Err(error) if dry_run && before.is_none() && error.code() == Some(404) => body.clone(),
        tried => tried?,
    };
    let action = if before.is_some() { Action::Updated } else { Action::Created };
    let mut entry = Entry { action, object: format!("{} {key}", kind.name), diff: Vec::new() };
    if dry_run {
        entry.diff = diff::lines(before.as_ref().unwrap_or(&Value::Null), &after);
        entry.diff.extend(LiveMeta::of(&after).left_by_flyte().iter().map(|path| format!("- {path}: (left by Flyte)")));
        return Ok(entry);
    }
    if let Some(adoption) = before.and_then(|before| LiveMeta::of(&before).adoption()) {
        target.merge(kind, key, &adoption).await?;
    }
    target.apply(kind, key, &stamped(LiveMeta::of(&after).checksum(&body)), false).await?;
    Ok(entry)
}
