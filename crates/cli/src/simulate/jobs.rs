//! The jobs to run: those of a list, or a cluster's own Workloads.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::{
    Condition, Key, Meta, ResourceList,
    kueue::{
        LocalQueue, PodSet, TopologyRequest, Workload, WorkloadSpec, WorkloadStatus,
        names::{annotation, condition, label},
    },
    text::suggestion,
};
use berth_overview::{Snapshot, is_bytes, some_of};
use berth_quota::forecast::Job;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::{
    cells::{CellError, Moment, Notation, yes_or_no},
    sheet::Sheet,
};

/// Each column's own title, and the others that it may have.
const COLUMNS: [(&str, &[&str]); 16] = [
    ("name", &["job", "jobname", "id", "jobid"]),
    ("namespace", &[]),
    ("queue", &["localqueue", "clusterqueue", "queuename"]),
    ("submit", &["submitted", "submittime", "arrival"]),
    ("duration", &["runtime", "elapsed"]),
    ("limit", &["timelimit", "maxruntime", "maxexectime"]),
    ("expected", &["expectedruntime", "expectedduration"]),
    ("user", &["submitter", "username"]),
    ("pods", &["count", "replicas"]),
    ("priority", &["priorityclass"]),
    ("movable", &["moveable"]),
    ("topology", &["requiredtopology"]),
    ("preferredtopology", &[]),
    ("cpu", &["cpus"]),
    ("memory", &["mem"]),
    ("nvidia.com/gpu", &["gpu", "gpus"]),
];
/// How many of them are not resources.
const FIELDS: usize = 13;

fn column(title: &str) -> String {
    let bare = title.to_lowercase().replace(|c: char| c.is_whitespace() || matches!(c, '_' | '-'), "");
    let known = COLUMNS.iter().find(|(own, others)| *own == bare || others.contains(&bare.as_str()));
    known.map_or(title.to_lowercase(), |(own, _)| (*own).to_owned())
}

/// Gives a site a LocalQueue for each ClusterQueue, in a namespace that cannot exist, so that a list may name either.
pub(super) fn open_cluster_queues(site: &mut Snapshot) {
    for name in site.cluster_queues.keys().map(Key::name) {
        let mut queue = LocalQueue::default();
        name.clone_into(&mut queue.spec.cluster_queue);
        site.local_queues.insert(Key::cluster(name), Arc::new(queue));
    }
}

/// Also returns the titles of the columns that it did not use. A list with no dates begins at `start`, or else now.
pub(super) fn from_list(
    text: &str,
    site: &Snapshot,
    start: Option<Timestamp>,
) -> anyhow::Result<(Vec<Job>, Vec<String>)> {
    let is_head =
        |cells: &[String]| ["queue", "duration"].iter().all(|it| cells.iter().any(|cell| column(cell) == *it));
    let sheet = Sheet::read(text, is_head)?.context("it has no header row with the columns queue and duration")?;
    let titles: Vec<_> = sheet.head.iter().map(|title| column(title)).collect();
    let is_resource = |title: &str| {
        let is_covered = site.cluster_queues.values().any(|queue| queue.spec.covers(title));
        title != "pods" && (title == "cpu" || is_bytes(title) || title.contains('/') || is_covered)
    };
    let resources: Vec<_> = titles.iter().filter(|title| is_resource(title)).collect();
    let mut unused = Vec::new();
    for (i, title) in titles.iter().enumerate() {
        if resources.contains(&title) || COLUMNS[..FIELDS].iter().any(|(own, _)| own == title) {
            ensure!(!titles[..i].contains(title), "two columns give the {title}");
        } else if sheet.rows.iter().any(|(_, cells)| !cells[i].is_empty()) {
            let near = suggestion(title.split([' ', '(']).next().unwrap_or_default(), COLUMNS.map(|(own, _)| own));
            ensure!(near.is_empty(), "there is no column {:?}{near}", sheet.head[i]);
            unused.push(if title.is_empty() { format!("column {}", i + 1) } else { sheet.head[i].clone() });
        }
    }
    let (notation, mut jobs, mut keys) = (Notation { decimal_comma: sheet.decimal_comma }, Vec::new(), HashSet::new());
    let (names, mut has_dates) = (Names::of(site), None);
    let begins = start.map_or_else(|| Timestamp::from_second(Timestamp::now().as_second()), Ok)?;
    for (line, cells) in &sheet.rows {
        let row = Row { titles: &titles, cells, notation, begins };
        let (mut job, is_date) = row.job(&names, jobs.len(), &resources).with_context(|| format!("line {line}"))?;
        ensure!(
            *has_dates.get_or_insert(is_date) == is_date,
            "line {line}: some jobs are submitted at a date and some are not"
        );
        if !keys.insert(job.workload.metadata.key()) {
            job.workload.metadata.name = format!("{} (line {line})", job.workload.metadata.name);
        }
        jobs.push(job);
    }
    ensure!(!jobs.is_empty(), "it lists no jobs");
    ensure!(start.is_none() || has_dates != Some(true), "it has dates of its own, so leave out --start");
    let submitted = titles.iter().position(|title| title == "submit");
    ensure!(
        !submitted.is_some_and(|i| notation.may_be_serial_dates(sheet.rows.iter().map(|(_, cells)| &*cells[i]))),
        "the column submit could be seconds, or a spreadsheet's dates saved as numbers; \
         format it as dates such as 2030-01-31 08:00, or put an s after each number"
    );
    Ok((jobs, unused))
}

/// What a list can name.
struct Names<'a> {
    /// The LocalQueues of each name, by namespace.
    queues: BTreeMap<&'a str, BTreeMap<&'a str, &'a Key>>,
    priorities: HashMap<&'a str, i32>,
    /// The labels of every Topology's levels.
    levels: BTreeSet<&'a str>,
}

impl<'a> Names<'a> {
    fn of(site: &'a Snapshot) -> Self {
        let mut queues = BTreeMap::<_, BTreeMap<_, _>>::new();
        for key in site.local_queues.keys() {
            queues.entry(key.name()).or_default().insert(key.namespace(), key);
        }
        let of_pods = site.pod_classes.iter().map(|(key, class)| (key.name(), class.value));
        let of_workloads = site.workload_classes.iter().map(|(key, class)| (key.name(), class.value));
        let levels = site.topologies.values().flat_map(|topology| &topology.spec.levels);
        let levels = levels.map(|level| level.node_label.as_str()).collect();
        Self { queues, priorities: of_pods.chain(of_workloads).collect(), levels }
    }

    /// By its label, or by the last part of that, such as `rack`.
    fn level(&self, cell: &str) -> Result<String, CellError> {
        let is_named = |label: &&&str| {
            label.eq_ignore_ascii_case(cell) || label.rsplit('/').next().is_some_and(|it| it.eq_ignore_ascii_case(cell))
        };
        match self.levels.iter().filter(is_named).collect::<Vec<_>>()[..] {
            _ if self.levels.contains(cell) => Ok(cell.to_owned()),
            [only] => Ok((*only).to_owned()),
            [] => Err(CellError::NotALevel { suggestion: suggestion(cell, self.levels.iter().copied()) }),
            ref many => Err(CellError::AmbiguousLevel(some_of(many.iter().map(ToString::to_string)))),
        }
    }

    fn priority(&self, notation: Notation, cell: &str) -> Result<i32, CellError> {
        match self.priorities.get(cell.to_lowercase().as_str()) {
            Some(value) => Ok(*value),
            None if !cell.contains(char::is_alphabetic) => notation.whole(cell),
            None => Err(CellError::NotAClass { suggestion: suggestion(cell, self.priorities.keys().copied()) }),
        }
    }

    /// A LocalQueue if it has a namespace. Without, a ClusterQueue, or the one LocalQueue of that name.
    fn queue(&self, namespace: &str, name: &str) -> anyhow::Result<&'a Key> {
        let (key, bare) = (Key::new(namespace, name), Key::cluster(name));
        let exact = |key: &Key| self.queues.get(key.name())?.get(key.namespace()).copied();
        if let Some(key) = exact(&key).or_else(|| exact(&bare)) {
            return Ok(key);
        }
        match self.queues.get(key.as_str()).into_iter().flat_map(BTreeMap::values).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] => {
                let known = self.queues.values().flat_map(BTreeMap::values).map(|key| key.as_str());
                bail!("there is no queue {key}{}", suggestion(name, known))
            }
            ref many => bail!("the queue {name} could be any of {}", some_of(many.iter().map(ToString::to_string))),
        }
    }
}

struct Row<'a> {
    titles: &'a [String],
    cells: &'a [String],
    notation: Notation,
    /// What a time with no date is counted from.
    begins: Timestamp,
}

impl Row<'_> {
    fn get(&self, title: &str) -> Option<&str> {
        let cell = self.cells[self.titles.iter().position(|known| known == title)?].as_str();
        Some(cell).filter(|cell| !matches!(*cell, "" | "-"))
    }

    fn read<T>(&self, title: &str, read: impl Fn(Notation, &str) -> Result<T, CellError>) -> anyhow::Result<Option<T>> {
        self.get(title)
            .map(|cell| read(self.notation, cell).map_err(|why| anyhow!("the {title} {cell:?} {why}")))
            .transpose()
    }

    /// Also says whether it is submitted at a date.
    fn job(&self, names: &Names, number: usize, resources: &[&String]) -> anyhow::Result<(Job, bool)> {
        let mut requests = ResourceList::new();
        for &title in resources {
            let amount = self.read(title, |notation, cell| notation.quantity(title, cell))?;
            requests.extend(amount.filter(|amount| amount.nanos() > 0).map(|amount| (title.clone(), amount)));
        }
        let queue = self.get("queue").context("it has no queue")?.to_lowercase();
        let queue = names.queue(&self.get("namespace").unwrap_or_default().to_lowercase(), &queue)?;
        let count = self.read("pods", Notation::whole)?.unwrap_or(1);
        ensure!(count > 0, "a job needs at least one pod");
        let priority = self.read("priority", |notation, cell| names.priority(notation, cell))?;
        let (submitted, is_date) = match self.read("submit", Notation::moment)? {
            Some(Moment::At(time)) => (time, true),
            Some(Moment::After(offset)) => (self.begins.checked_add(offset)?, false),
            None => (self.begins, false),
        };
        let template = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}], "tolerations": [{"operator": "Exists"}]}});
        let is_movable = self.read("movable", |_, cell| yes_or_no(cell))?.unwrap_or(false);
        let level = |title| self.read(title, |_, cell| names.level(cell));
        let topology_request = match (level("topology")?, level("preferredtopology")?) {
            (None, None) => None,
            (Some(_), Some(_)) => bail!("it has both a required and a preferred topology"),
            (required, preferred) => Some(TopologyRequest { required, preferred, ..TopologyRequest::default() }),
        };
        let limit = self.read("limit", Notation::run_time)?.flatten();
        let expected = self.read("expected", Notation::run_time)?.flatten().map(|seconds| format!("{seconds}s"));
        let annotations =
            [(annotation::SUBMITTER, self.get("user").map(str::to_owned)), (annotation::EXPECTED_RUN_TIME, expected)];
        let metadata = Meta {
            annotations: annotations.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect(),
            labels: is_movable.then(|| (label::MOVABLE.to_owned(), "true".to_owned())).into_iter().collect(),
            name: self.get("name").map_or(format!("job-{}", number + 1), |name| name.replace('/', "-")),
            namespace: queue.namespace().to_owned(),
            uid: format!("{number:09}"),
            creation_timestamp: Some(Time(submitted)),
            ..Meta::default()
        };
        let pod_sets =
            vec![PodSet { topology_request, ..PodSet::new(PodSet::default_name(), (&template).into(), count) }];
        let spec = WorkloadSpec {
            pod_sets,
            queue_name: queue.name().to_owned(),
            priority,
            maximum_execution_time_seconds: limit,
            ..WorkloadSpec::default()
        };
        let duration = self.read("duration", Notation::duration)?.context("it has no duration")?;
        Ok((Job { workload: Workload { metadata, spec, ..Workload::default() }, duration }, is_date))
    }
}

/// Each arrives when it did, and runs for as long as it last did. `assumed` is the least for one that has not ended.
pub(super) fn from_cluster(cluster: &Snapshot, assumed: SignedDuration, now: Timestamp) -> Vec<Job> {
    let job = |workload: &Arc<Workload>| {
        let since = |r#type| workload.status.conditions.if_true(r#type).map(Condition::since);
        let duration = match (since(condition::QUOTA_RESERVED), since(condition::FINISHED)) {
            (Some(start), Some(end)) => end.duration_since(start).max(SignedDuration::from_secs(1)),
            (None, Some(_)) => return None,
            _ if !workload.spec.active || workload.gated_by().is_some() => return None,
            (start, None) => start.map_or(assumed, |start| now.duration_since(start).max(assumed)),
        };
        let metadata = Meta { deletion_timestamp: None, ..workload.metadata.clone() };
        let spec = WorkloadSpec { active: true, ..workload.spec.clone() };
        Some(Job { workload: Workload { metadata, spec, status: WorkloadStatus::default() }, duration })
    };
    cluster.workloads.values().filter_map(job).collect()
}
