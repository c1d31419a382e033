//! The objects that a command names, as `KIND/NAME`, `KIND NAME` or just `NAME`.

use std::collections::{BTreeSet, HashMap};

use anyhow::{anyhow, bail};
use berth_api::{Key, text::suggestion};
use berth_overview::{Model, POD_GROUP, Snapshot, short_kind, some_of};
use berth_reader::Scope;

pub(crate) const CLUSTER_QUEUE: &str = "ClusterQueue";
pub(crate) const LOCAL_QUEUE: &str = "LocalQueue";

/// With their short names. Any other kind of job goes by its own name alone.
const KINDS: [(&str, &[&str]); 12] = [
    ("AppWrapper", &["aw"]),
    (CLUSTER_QUEUE, &["cq"]),
    ("Deployment", &["deploy"]),
    ("ElasticBatchJob", &["elastic", "ebj"]),
    ("FlyteWorkflow", &["workflow", "wf", "fly"]),
    ("Job", &[]),
    ("LeaderWorkerSet", &["lws"]),
    (LOCAL_QUEUE, &["queue", "lq"]),
    ("Pod", &["po"]),
    (POD_GROUP, &[]),
    ("StatefulSet", &["sts"]),
    ("Workload", &["wl"]),
];

pub(crate) type Target<'a> = (&'a str, Key);

pub(crate) fn is_queue(kind: &str) -> bool {
    matches!(kind, CLUSTER_QUEUE | LOCAL_QUEUE)
}

/// No job or queue has the name, though the records of usage may know it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NotFound(String);

/// Whether a word that was typed means this kind.
pub(crate) fn is_named(kind: &str, word: &str) -> bool {
    let bare = word.split('.').next().unwrap_or_default().to_lowercase();
    let is = |name: &str| name == bare || bare.strip_suffix('s') == Some(name);
    is(&kind.to_lowercase()) || KINDS.iter().any(|(its, short)| *its == kind && short.iter().any(|name| is(name)))
}

pub(crate) struct Finder<'a, 'm> {
    snapshot: &'a Snapshot,
    model: &'m Model<'a>,
    scope: &'m Scope,
    /// Every job, part of a job and queue.
    by_name: HashMap<&'m str, BTreeSet<(&'a str, &'m Key)>>,
    kinds: BTreeSet<&'a str>,
}

impl<'a, 'm> Finder<'a, 'm> {
    pub(crate) fn new(snapshot: &'a Snapshot, model: &'m Model<'a>, scope: &'m Scope) -> Self {
        let mut kinds: BTreeSet<_> = snapshot.jobs.keys().chain(snapshot.limits.keys()).map(String::as_str).collect();
        let cluster_queues = snapshot.cluster_queues.keys().map(|key| (CLUSTER_QUEUE, key));
        let local_queues = snapshot.local_queues.keys().map(|key| (LOCAL_QUEUE, key));
        let mut by_name = HashMap::<_, BTreeSet<_>>::new();
        for (kind, key) in model.known().chain(cluster_queues).chain(local_queues) {
            by_name.entry(key.name()).or_default().insert((kind, key));
            kinds.insert(kind);
        }
        Self { snapshot, model, scope, by_name, kinds }
    }

    /// `queues` says whether a bare name may be a queue's.
    pub(crate) fn all(&self, words: &[String], queues: bool) -> anyhow::Result<Vec<Target<'a>>> {
        match words {
            [kind, names @ ..]
                if !names.is_empty() && words.iter().all(|it| !it.contains('/')) && self.kind(kind).is_ok() =>
            {
                names.iter().map(|name| self.one(Some(self.kind(kind)?), name, queues)).collect()
            }
            _ => (words.iter())
                .map(|word| match word.split_once('/') {
                    Some((kind, name)) => self.one(Some(self.kind(kind)?), name, queues),
                    None => self.one(None, word, queues),
                })
                .collect(),
        }
    }

    /// In any letter case, singular or plural, with or without its group.
    fn kind(&self, word: &str) -> anyhow::Result<&'a str> {
        let short =
            KINDS.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| ((*name).to_owned(), kind)));
        let long = KINDS
            .into_iter()
            .map(|(kind, _)| kind)
            .chain(self.kinds.iter().copied())
            .map(|kind| (kind.to_lowercase(), kind));
        let (names, bare): (Vec<_>, _) =
            (long.chain(short).collect(), word.split('.').next().unwrap_or_default().to_lowercase());
        let found = names.iter().find(|(name, _)| *name == bare || bare.strip_suffix('s') == Some(name));
        let near = || suggestion(&bare, names.iter().map(|(name, _)| name.as_str()));
        found
            .map(|(_, kind)| *kind)
            .ok_or_else(|| anyhow!(NotFound(format!("{word} is not a kind of job or queue{}", near()))))
    }

    fn one(&self, kind: Option<&'a str>, name: &str, queues: bool) -> anyhow::Result<Target<'a>> {
        let Self { snapshot, model, scope, by_name, .. } = self;
        let is_allowed = |(its, _): &&(&str, &Key)| queues || kind.is_some_and(is_queue) || !is_queue(its);
        let is_here = |(its, key): &&(&str, &Key)| *its == CLUSTER_QUEUE || scope.covers(key);
        let named = by_name.get(name).into_iter().flatten().filter(is_allowed);
        let (mut found, elsewhere): (Vec<&_>, Vec<&_>) =
            named.filter(|(its, _)| kind.is_none_or(|kind| kind == *its)).partition(is_here);
        let title = |(kind, key): &(&str, &Key)| format!("{}/{}", short_kind(kind), key.name());
        let in_full = |target: &(&str, &Key)| match target.1.namespace() {
            "" => title(target),
            namespace => format!("{} -n {namespace}", title(target)),
        };

        // A wrapper and the Job in it often share a name, and are the same work.
        let whole = |(kind, key): &(&'a str, &Key)| model.work(kind, key).map(|work| (work.kind, work.key.clone()));
        found.dedup_by(|a, b| whole(a).is_some() && whole(a) == whole(b));
        let what = kind.map_or(if queues { "job or queue" } else { "job" }.to_owned(), short_kind);
        match found[..] {
            [(kind, key)] => Ok((kind, (*key).clone())),
            [] if kind == Some(CLUSTER_QUEUE) && !snapshot.has_all(&[CLUSTER_QUEUE]) => {
                bail!("you may not read ClusterQueues")
            }
            [] if kind.is_some_and(|kind| !snapshot.sees(kind, &scope.namespace)) => {
                bail!("you may not list {what}s in {}", scope.describe())
            }
            [] => {
                let titles: Vec<_> = by_name
                    .values()
                    .flatten()
                    .filter(is_allowed)
                    .filter(is_here)
                    .filter(|(its, _)| kind == Some(its) || !matches!(*its, "Pod" | "Workload"))
                    .map(title)
                    .collect();
                let near = match elsewhere.first() {
                    Some(other) => format!("; did you mean {}?", in_full(other)),
                    None => suggestion(name, titles.iter().map(String::as_str)),
                };
                let place =
                    if kind == Some(CLUSTER_QUEUE) { String::new() } else { format!(" in {}", scope.describe()) };
                bail!(NotFound(format!("there is no {what} {name}{place}{near}")))
            }
            _ => bail!("{name} could be any of {}; say which", some_of(found.into_iter().map(in_full))),
        }
    }
}
