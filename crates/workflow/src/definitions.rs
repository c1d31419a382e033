//! A decoded definition is ten times the size of its JSON, so the runs of one workflow share theirs.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use berth_api::{FlyteWorkflow, RawJson};
use berth_flyte::{ReadError, WorkflowExt, graph::Definition};
use parking_lot::Mutex;

/// Runs that are alike come together, as in a sweep or after a restart.
const REMEMBERED: usize = 32;

#[derive(Default)]
pub(crate) struct Definitions(Mutex<VecDeque<([RawJson; 3], Weak<Definition>)>>);

impl Definitions {
    pub(crate) fn of(&self, object: &FlyteWorkflow) -> Result<Arc<Definition>, ReadError> {
        let source = object.definition_source();
        let is_same = |other: &[RawJson; 3]| other.iter().map(RawJson::get).eq(source.iter().map(RawJson::get));
        if let Some(shared) = self.0.lock().iter().find(|(other, _)| is_same(other)).and_then(|(_, it)| it.upgrade()) {
            return Ok(shared);
        }
        let definition = Arc::new(object.definition()?);
        let mut recent = self.0.lock();
        recent.retain(|(_, definition)| definition.strong_count() > 0);
        recent.truncate(REMEMBERED - 1);
        recent.push_front((source, Arc::downgrade(&definition)));
        Ok(definition)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn runs_share_a_definition_only_if_all_of_it_is_equal() {
        let run = |name: &str, task: &str, inner: &str| {
            let graph = |id| json!({"id": id, "nodes": {"n0": {"kind": "task", "task": "t"}}});
            let tasks = json!({"t": {"id": {"name": task}}});
            let object = json!({"metadata": {"name": name}, "spec": graph(name.trim_end_matches('2')), "tasks": tasks, "subWorkflows": {"s": graph(inner)}});
            berth_api::decode::<FlyteWorkflow>(&object.to_string()).unwrap()
        };
        let definitions = Definitions::default();
        let first = definitions.of(&run("a", "t", "s")).unwrap();
        let others = [run("a2", "t", "s"), run("b", "t", "s"), run("a", "u", "s"), run("a", "t", "other")];
        let is_shared = others.map(|other| Arc::ptr_eq(&first, &definitions.of(&other).unwrap()));
        assert_eq!(is_shared, [true, false, false, false]);
    }
}
