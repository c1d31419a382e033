//! A map: one node run for each item of its lists. An item's state takes a few bits.

use std::sync::Arc;

use berth_flyte::{
    CompactArray,
    graph::{Array, NodeKind},
    proto::{Literal, LiteralMap},
    status::{ArrayExtension, ArrayStatus, Failure, InnerPhase, NodePhase, NodeStatus, Nodes, TaskPhase, TaskStatus},
};

use super::{
    context::{Item, NodeContext, Parent, item_id},
    planner::Planner,
    scope::Scope,
    status::MAX_ITEMS,
    step::{Advance, Progress, Stop},
};
use crate::config::ArrayParallelism;

/// Items that wait for quota or for their pod at one time, so that a wide map does not flood its queue.
const MAX_WAITING: usize = 256;

/// An item's phase, task phase, attempts, system failures and relaunches.
type Row = [u32; 5];

fn unpack(status: &ArrayStatus) -> Vec<Row> {
    let ArrayStatus { subphase, subtphase, subattempts, subsysfailures, berth, .. } = status;
    let columns = [subphase, subtphase, subattempts, subsysfailures, &berth.relaunches];
    (0..subphase.count().min(MAX_ITEMS)).map(|index| columns.map(|column| column.get(index))).collect()
}

fn pack(rows: &[Row], status: &mut ArrayStatus) {
    let column = |field: usize| CompactArray::new(&rows.iter().map(|row| row[field]).collect::<Vec<_>>());
    [status.subphase, status.subtphase, status.subattempts, status.subsysfailures] = [0, 1, 2, 3].map(column);
    status.berth = ArrayExtension { relaunches: column(4), stopped: 0 };
}

fn phase_of(row: &Row) -> NodePhase {
    row[0].try_into().unwrap_or_default()
}

fn expand(row: &Row) -> NodeStatus {
    let &[_, task, attempts, system_failures, relaunches] = row;
    let task = TaskPhase::try_from(task).ok().map(|phase| TaskStatus { phase });
    let mut status = NodeStatus { phase: phase_of(row), task, attempts, system_failures, ..NodeStatus::default() };
    status.berth.relaunches = relaunches;
    status
}

fn compress(item: &NodeStatus) -> Row {
    let task = item.task.unwrap_or_default().phase;
    [item.phase.into(), task.into(), item.attempts, item.system_failures, item.berth.relaunches]
}

/// The index of each item that has changed, and how it was and is. `with_live` adds those that are under way.
pub(super) fn changed_items(
    before: &NodeStatus,
    after: &NodeStatus,
    with_live: bool,
) -> Vec<(usize, NodeStatus, NodeStatus)> {
    if before.array_node_status == after.array_node_status && !with_live {
        return Vec::new();
    }
    let [was, is] = [before, after].map(|status| status.array_node_status.as_deref().map(unpack).unwrap_or_default());
    let pairs = was.into_iter().chain(std::iter::repeat(Row::default())).zip(is).enumerate();
    let changed = pairs.filter(|(_, (was, is))| was != is || (with_live && is_live(phase_of(is))));
    changed.map(|(index, (was, is))| (index, expand(&was), expand(&is))).collect()
}

fn size(array: &Array, inputs: &LiteralMap) -> Result<usize, Stop> {
    const CODE: &str = "InvalidArrayLength";
    let mapped = inputs.literals.iter().filter(|(name, _)| !array.bound_inputs.contains(name));
    let mut lengths = mapped.filter_map(|(name, literal)| Some((name, literal.items()?.len())));
    let Some((first, size)) = lengths.next() else { return Ok(1) };
    match lengths.find(|(_, length)| *length != size) {
        Some((other, length)) => Err(Stop::user(CODE, format!("{first} has {size} items, and {other} has {length}"))),
        None if size > MAX_ITEMS => {
            Err(Stop::user(CODE, format!("{first} has {size} items, and the limit is {MAX_ITEMS}")))
        }
        None => Ok(size),
    }
}

/// One map, as its items see it.
struct Map<'a> {
    scope: &'a Scope<'a>,
    array: &'a Array,
    ctx: &'a NodeContext,
    parent: Parent,
    /// The inputs that are not mapped, if the items are tasks.
    bound: Option<Arc<[String]>>,
}

impl Map<'_> {
    fn item(&self, index: usize) -> NodeContext {
        let own = self.parent.item(index);
        match self.bound.clone() {
            Some(bound) => NodeContext { inputs: self.ctx.inputs.clone(), item: Some(Item { index, bound }), ..own },
            None => own,
        }
    }
}

impl Planner<'_> {
    /// Whether each item takes a slot of the workflow's parallelism, rather than the whole map one.
    pub(super) fn shares_parallelism(&self, array: &Array, ctx: &NodeContext) -> bool {
        let policy = self.observed.config.array_parallelism;
        !ctx.is_mapped
            && match array.parallelism {
                None => policy != ArrayParallelism::Unlimited,
                Some(own) => own == 0 && policy == ArrayParallelism::Workflow,
            }
    }

    pub(super) fn array(
        &mut self,
        scope: &Scope,
        array: &Array,
        ctx: &NodeContext,
        status: &mut NodeStatus,
    ) -> Advance {
        let mut rows = if let Some(state) = &status.array_node_status {
            unpack(state)
        } else {
            let inputs = self.map_inputs(ctx)?;
            vec![Row::default(); size(array, &inputs)?]
        };
        let bound = array.maps_a_task().then(|| array.bound_inputs.as_slice().into());
        let map = Map { scope, array, ctx, parent: ctx.within(status), bound };
        let outputs = ctx.outputs(status);
        let state = status.array_node_status.get_or_insert_default();
        let progress = self.items(&map, &mut rows, &mut status.sub_node_status, &mut state.execution_error);
        state.phase = InnerPhase::Executing;
        pack(&rows, state);

        let count = |chosen: fn(NodePhase) -> bool| rows.iter().filter(|row| chosen(phase_of(row))).count();
        if self.shares_parallelism(array, ctx) {
            status.berth.slots = count(is_live).try_into().unwrap_or(u32::MAX);
        }
        let (size, failed, required) = (rows.len(), count(NodePhase::has_failed), array.required(rows.len()));
        if size - failed < required && (progress == Progress::Ended || !array.run_all_sub_nodes) {
            let first = state.execution_error.clone().unwrap_or_else(|| Failure::user("TooFewItems", ""));
            let message = format!("{failed} of {size} items failed, and {required} must succeed. {}", first.message);
            return Err(Stop::Fail(Failure { kind: first.kind, ..Failure::user(&first.code, message) }));
        }
        if progress == Progress::Ended {
            let gathered = self.gather(&map, &rows)?;
            self.put(outputs, &gathered)?;
        }
        Ok(progress)
    }

    fn map_inputs(&mut self, ctx: &NodeContext) -> Result<Arc<LiteralMap>, Stop> {
        let inputs = self.literals(&ctx.inputs)?;
        self.inline(inputs)
    }

    /// `full` has the statuses of the running items that need more than a row.
    fn items(&mut self, map: &Map, rows: &mut [Row], full: &mut Nodes, first_error: &mut Option<Failure>) -> Progress {
        let shares = self.shares_parallelism(map.array, map.ctx);
        let limit = map.array.parallelism.filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize);
        let mut live = rows.iter().filter(|row| is_live(phase_of(row))).count();
        let mut waiting = rows.iter().filter(|row| phase_of(row) == NodePhase::Queued).count();
        let mut progress = Progress::Ended;
        for (index, row) in rows.iter_mut().enumerate().filter(|(_, row)| !phase_of(row).is_terminal()) {
            let (id, is_new) = (item_id(index), phase_of(row) == NodePhase::NotYetStarted);
            if is_new {
                let has_room = live < limit && waiting < MAX_WAITING && (!shares || self.has_free_slot());
                if self.is_full() || !(has_room || self.observed.children.has_begun(&map.parent.path_of(&id))) {
                    progress = progress.max(Progress::Waiting);
                    continue;
                }
                (live, waiting, self.slots) = (live + 1, waiting + 1, self.slots.saturating_add(shares.into()));
            }
            let (ctx, node) = (map.item(index), &map.array.node);
            let mut item = full.remove(&id).unwrap_or_else(|| Box::new(expand(row)));
            let begun = if is_new { self.start_item(map, index, &ctx, &mut item) } else { Ok(()) };
            let own = match begun {
                Ok(()) => self.node(map.scope, node, &ctx, &mut item, &mut Nodes::new()),
                Err(stop) => {
                    let own = self.finish_attempt(node, None, Err(stop), &mut item);
                    self.report_end(map.scope.subject(node, &ctx), &item);
                    own
                }
            };
            progress = progress.max(own);
            // An item that is no task is `Running` from the start, even while all of its tasks wait.
            waiting +=
                usize::from(!is_new && map.bound.is_none() && matches!(own, Progress::Waiting | Progress::Unknown));
            *row = compress(&item);
            if let Some(error) = item.error.take().filter(|_| first_error.is_none()) {
                *first_error = Some(Failure { message: format!("Item {index}: {}", error.message), ..error });
            }
            if is_live(item.phase) && (map.bound.is_none() || item.dynamic_node_status.is_some()) {
                full.insert(id, item);
            }
        }
        progress
    }

    fn start_item(&mut self, map: &Map, index: usize, ctx: &NodeContext, item: &mut NodeStatus) -> Result<(), Stop> {
        if ctx.item.is_none() {
            // Flyte's control plane repeats the map's own bindings here, so only constants add anything.
            let own = map.array.node.input_bindings.iter().filter(|binding| binding.promises().is_empty());
            let mut inputs = self.resolve(map.scope, &own.cloned().collect::<Vec<_>>(), &Nodes::new())?;
            for (name, literal) in &self.map_inputs(map.ctx)?.literals {
                let own = literal.items().filter(|_| !map.array.bound_inputs.contains(name));
                inputs.literals.insert(name.clone(), own.and_then(|all| all.get(index)).unwrap_or(literal).clone());
            }
            self.put(ctx.inputs.clone(), &inputs)?;
        }
        self.begin(item);
        Ok(())
    }

    /// One list for each output, with none in the places of the items that failed.
    fn gather(&mut self, map: &Map, rows: &[Row]) -> Result<LiteralMap, Stop> {
        let mut node = &map.array.node;
        let names: Vec<_> = loop {
            match map.scope.definition.kind_of(node) {
                Ok(NodeKind::Array(inner)) => node = &inner.node,
                Ok(NodeKind::Task(_, task)) => break task.outputs().keys().collect(),
                Ok(NodeKind::SubWorkflow(graph)) => break graph.outputs.variables.keys().collect(),
                Ok(NodeKind::Signal(gate)) => break vec![&gate.output_variable_name],
                Ok(NodeKind::LaunchPlan(id)) => break self.output_names(id)?,
                _ => break Vec::new(),
            }
        };
        if names.is_empty() {
            return Ok(LiteralMap::default());
        }
        let path = |(index, row)| phase_of(row).has_outputs().then(|| map.parent.item(index).outputs(&expand(row)));
        let paths: Vec<_> = rows.iter().enumerate().map(path).collect();
        let read = paths.iter().flatten().filter_map(|path| self.blob(path).ok()?);
        if read.map(|blob| blob.bytes.len()).sum::<usize>() > self.observed.config.max_output_bytes() {
            return Err(self.too_large("the sum of the items' outputs"));
        }
        self.prefetch(paths.iter().flatten())?;
        let all = paths.iter().map(|path| path.as_ref().map(|path| self.literals(path)).transpose());
        let all: Vec<_> = all.collect::<Result<_, _>>()?;
        let list = |name: &String| {
            let values = all.iter().map(|outputs| outputs.as_ref()?.literals.get(name).cloned());
            (name.clone(), Literal::list(values.map(|value| value.unwrap_or_else(Literal::none)).collect()))
        };
        Ok(LiteralMap { literals: names.into_iter().map(list).collect() })
    }
}

fn is_live(phase: NodePhase) -> bool {
    phase != NodePhase::NotYetStarted && !phase.is_terminal()
}
