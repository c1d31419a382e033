//! Work that need not be done again: cached tasks, and nodes that an earlier execution finished.

use std::sync::Arc;

use berth_flyte::{
    graph::NodeKind,
    proto::{Literal, LiteralMap, TaskMetadata, literal::Value},
    status::{NodePhase, NodeStatus},
};
use berth_store::Path;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{
    context::{NodeContext, data_dir, digest},
    output::Lookup,
    planner::Planner,
    query::{Answer, Query},
    scope::{Subject, Task},
    step::{Stop, or_miss},
};

/// Left in the store for each task and gate that succeeds, so that a retry needs nothing of the old object.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The task's key, or the signal's id.
    work: String,
    /// A digest, since a later execution of the same name overwrites the file.
    inputs: String,
    outputs: String,
}

fn record_path(data_dir: &Path, ctx: &NodeContext) -> Path {
    data_dir.join(".finished").join(digest(&[ctx.path.as_bytes()]))
}

fn cache_path(key: &str) -> Path {
    Path::top("cache/v1").join(key)
}

/// A value that carries its own hash, such as a data frame, counts by that alone.
fn reduce(literal: &mut Literal) {
    literal.metadata.clear();
    match &mut literal.value {
        value if !literal.hash.is_empty() => *value = None,
        Some(Value::Collection(list)) => list.literals.iter_mut().for_each(reduce),
        Some(Value::Map(map)) => map.literals.values_mut().for_each(reduce),
        _ => {}
    }
}

impl Planner<'_> {
    pub(super) fn record(&mut self, work: &str, ctx: &NodeContext, status: &NodeStatus) -> Result<(), Stop> {
        let (inputs, outputs) = (self.inputs_digest(ctx)?, ctx.outputs(status).as_str().to_owned());
        let record = serde_json::to_vec(&Record { version: 1, work: work.to_owned(), inputs, outputs });
        self.plan.records.insert(record_path(&self.data_dir, ctx), Arc::new(record.unwrap_or_default().into()));
        Ok(())
    }

    pub(super) fn inputs_digest(&mut self, ctx: &NodeContext) -> Result<String, Stop> {
        let blob = or_miss(self.blob(&ctx.inputs))?.unwrap_or_default();
        Ok(blob.digest.get_or_init(|| digest(&[&blob.bytes])).clone())
    }

    /// Takes over the outputs of the execution to recover, if this node did the same work there on the same inputs.
    pub(super) fn recover(&mut self, work: &str, ctx: &NodeContext, status: &mut NodeStatus) -> Result<bool, Stop> {
        let earlier = &self.settings.execution_config.recovery_execution;
        if earlier.name.is_empty() {
            return Ok(false);
        }
        let path = record_path(&data_dir(earlier, &earlier.name), ctx);
        let record = or_miss(self.blob(&path))?.and_then(|blob| serde_json::from_slice::<Record>(&blob.bytes).ok());
        let Some(record) = record.filter(|record| record.version == 1 && record.work == work) else { return Ok(false) };
        let Ok(outputs) = Path::parse(&record.outputs) else { return Ok(false) };
        self.prefetch([&outputs, &ctx.inputs])?;
        let (is_same, outputs) =
            (self.inputs_digest(ctx)? == record.inputs, or_miss(self.message::<LiteralMap>(&outputs))?);
        let Some(outputs) = outputs.filter(|_| is_same) else { return Ok(false) };
        self.put(ctx.outputs(status), &outputs)?;
        self.record(work, ctx, status)?;
        status.phase = NodePhase::Recovered;
        Ok(true)
    }

    /// What the node gave in the execution to recover, by flyteadmin's record. Any controller may have run that one.
    pub(super) fn earlier_outputs(
        &mut self,
        Subject { work, ctx, .. }: Subject,
        given: &LiteralMap,
    ) -> Result<Option<LiteralMap>, Stop> {
        // A branch decides again, and its child is recovered.
        let earlier = self.earlier_execution().filter(|_| !matches!(work, Some(NodeKind::Branch(_))));
        let Some(execution) = earlier else { return Ok(None) };
        let query = Query::Earlier { execution: execution.to_owned(), node: ctx.id.clone() };
        let Some(Answer::Finished { inputs, outputs }) = self.ask(query)? else { return Ok(None) };
        // A dynamic task that has run again may give the same ids to other work.
        let mut inputs = inputs.clone();
        inputs.restore_paths();
        if inputs.literals.iter().any(|(name, value)| given.literals.get(name) != Some(value)) {
            return Ok(None);
        }
        let declared = match work {
            Some(NodeKind::Task(_, task)) => task.outputs(),
            Some(NodeKind::SubWorkflow(graph)) => &graph.outputs.variables,
            _ => return or_miss(self.outputs_at(outputs)),
        };
        let outputs = or_miss(self.outputs_at(outputs))?.unwrap_or_default();
        Ok(declared.keys().all(|name| outputs.literals.contains_key(name)).then_some(outputs))
    }

    /// Nothing if the task is not cached. The task's version is no part of the key; its cache version is.
    pub(super) fn cache_key(&mut self, task: &Task) -> Result<Option<String>, Stop> {
        let Some(metadata) = task.template.metadata.as_ref().filter(|it| it.discoverable) else { return Ok(None) };
        let TaskMetadata { discovery_version, cache_ignore_input_vars: ignored, .. } = metadata;
        let all = self.literals(&task.ctx.inputs)?;
        let all = if task.ctx.item.is_some() { self.inline(all)? } else { all };
        let mut inputs = LiteralMap::default();
        for (name, literal) in all.literals.iter().filter(|(name, _)| !ignored.contains(name)) {
            let own = task.ctx.item.as_ref().filter(|item| !item.bound.contains(name));
            let mut literal = own.and_then(|item| literal.items()?.get(item.index)).unwrap_or(literal).clone();
            literal.restore_paths();
            reduce(&mut literal);
            inputs.literals.insert(name.clone(), literal);
        }
        let id = task.template.id.clone().unwrap_or_default();
        let interface = task.template.interface.as_ref().map(Message::encode_to_vec).unwrap_or_default();
        let [project, domain, name, version] =
            [&id.project, &id.domain, &id.name, discovery_version].map(String::as_bytes);
        Ok(Some(digest(&[project, domain, name, version, &interface, &inputs.encode_to_vec()])))
    }

    /// The cache key of a task with `cache_serialize`.
    pub(super) fn serial_key(&mut self, task: &Task) -> Result<Option<String>, Stop> {
        let is_serial = task.template.metadata.as_ref().is_some_and(|metadata| metadata.cache_serializable);
        if is_serial { self.cache_key(task) } else { Ok(None) }
    }

    /// Whether this node is the one to fill the entry, if the task has `cache_serialize`.
    pub(super) fn reserve(&mut self, task: &Task) -> Result<bool, Stop> {
        let Some(key) = self.serial_key(task)? else { return Ok(true) };
        let reservation = (key, task.ctx.path.clone());
        let Some(&is_held) = self.observed.fetched.reservations.get(&reservation) else {
            self.plan.lookups.insert(Lookup::Reservation(reservation.0, reservation.1));
            return Err(Stop::NeedsData);
        };
        self.plan.in_use.reservations.insert(reservation);
        Ok(is_held)
    }

    pub(super) fn take_from_cache(&mut self, task: &Task, status: &mut NodeStatus) -> Result<bool, Stop> {
        let key = self.cache_key(task)?.filter(|_| !task.ctx.settings.overwrite_cache);
        let Some(key) = key else { return Ok(false) };
        let is_whole =
            |found: &LiteralMap| task.template.outputs().keys().all(|name| found.literals.contains_key(name));
        let Some(outputs) = or_miss(self.message(&cache_path(&key)))?.filter(is_whole) else { return Ok(false) };
        self.put(task.ctx.outputs(status), &outputs)?;
        self.record(task.key, task.ctx, status)?;
        status.cached = true;
        Ok(true)
    }

    /// Keeps the outputs of a task that has succeeded. `key` is its cache key.
    pub(super) fn save_for_reuse(&mut self, task: &Task, key: Option<&str>, status: &NodeStatus) -> Result<(), Stop> {
        let path = task.ctx.outputs(status);
        let outputs = self.blob(&path)?;
        if outputs.is_none() {
            // A retry then tells a task without outputs from one whose outputs have been lost.
            self.plan.records.insert(path, Arc::default());
        }
        self.plan.cache_entries.extend(key.map(|key| (cache_path(key), outputs.unwrap_or_default())));
        self.record(task.key, task.ctx, status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_is_read() {
        let record: Record = serde_json::from_str(include_str!("../../fixtures/finished-v1.json")).unwrap();
        assert_eq!((record.version, &*record.work), (1, "go"));
        assert!(Path::parse(&record.outputs).is_ok());
    }
}
