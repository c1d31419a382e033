//! The objects that a command names, as `KIND/NAME`, `KIND NAME` or just `NAME`.

use anyhow::{anyhow, bail};
use berth_api::{Key, text::suggestion};
use berth_overview::{Model, POD_GROUP, Snapshot, short_kind, some_of};
use berth_reader::Scope;

pub(crate) const CLUSTER_QUEUE: &str = "ClusterQueue";
pub(crate) const LOCAL_QUEUE: &str = "LocalQueue";

/// With their short names. Any other kind of job goes by its own name alone.
const KINDS: [(&str, &[&str]); 11] = [
    ("AppWrapper", &["aw"]),
    (CLUSTER_QUEUE, &["cq"]),
    ("Deployment", &["deploy"]),
    ("ElasticBatchJob", &["elastic", "ebj"]),
    ("FlyteWorkflow", &["workflow", "wf", "fly"]),
    ("Job", &[]),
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

pub(crate) struct Finder<'a, 'm> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) model: &'m Model<'a>,
    pub(crate) scope: &'m Scope,
}

impl<'a> Finder<'a, '_> {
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
        let others = self.snapshot.jobs.keys().chain(self.snapshot.limits.keys()).map(String::as_str);
        let others: std::collections::BTreeSet<_> = others.chain(self.model.known().map(|(kind, _)| kind)).collect();
        let short =
            KINDS.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| ((*name).to_owned(), kind)));
        let long = KINDS.into_iter().map(|(kind, _)| kind).chain(others).map(|kind| (kind.to_lowercase(), kind));
        let (names, bare): (Vec<_>, _) =
            (long.chain(short).collect(), word.split('.').next().unwrap_or_default().to_lowercase());
        let found = names.iter().find(|(name, _)| *name == bare || bare.strip_suffix('s') == Some(name));
        let near = || suggestion(&bare, names.iter().map(|(name, _)| name.as_str()));
        found.map(|(_, kind)| *kind).ok_or_else(|| anyhow!("{word} is not a kind of job or queue{}", near()))
    }

    fn one(&self, kind: Option<&'a str>, name: &str, queues: bool) -> anyhow::Result<Target<'a>> {
        let Self { snapshot, model, scope } = self;
        let cluster_queues = snapshot.cluster_queues.keys().map(|key| (CLUSTER_QUEUE, key));
        let all_queues = cluster_queues.chain(snapshot.local_queues.keys().map(|key| (LOCAL_QUEUE, key)));
        let mut known: Vec<_> =
            model.known().chain(all_queues.filter(|_| queues || kind.is_some_and(is_queue))).collect();
        known.sort();
        known.dedup();
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|(its, key)| *its == CLUSTER_QUEUE || scope.covers(key));
        let is_it = |(its, key): &&(&str, &Key)| key.name() == name && kind.is_none_or(|kind| kind == *its);
        let title = |(kind, key): &(&str, &Key)| format!("{}/{}", short_kind(kind), key.name());
        let in_full = |target: &(&str, &Key)| match target.1.namespace() {
            "" => title(target),
            namespace => format!("{} -n {namespace}", title(target)),
        };

        let mut found: Vec<_> = here.iter().filter(is_it).collect();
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
                let titles: Vec<_> = here
                    .iter()
                    .filter(|(its, _)| kind == Some(its) || !matches!(*its, "Pod" | "Workload"))
                    .map(title)
                    .collect();
                let near = match elsewhere.iter().find(is_it) {
                    Some(other) => format!("; did you mean {}?", in_full(other)),
                    None => suggestion(name, titles.iter().map(String::as_str)),
                };
                let place =
                    if kind == Some(CLUSTER_QUEUE) { String::new() } else { format!(" in {}", scope.describe()) };
                bail!("there is no {what} {name}{place}{near}")
            }
            _ => bail!("{name} could be any of {}; say which", some_of(found.into_iter().map(in_full))),
        }
    }
}
