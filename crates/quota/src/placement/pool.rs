//! The nodes in the order of a topology, and those of them that a pod may use. Both last until a Node changes.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use super::{
    constraints::Constraints,
    node::{Node, NodeId, NodeView, Resource},
};

/// Tenants choose the constraints, so the cache needs a bound.
const MAX_POOLS: usize = 256;

/// The positions in a layout of the nodes of one domain.
pub(crate) type Span = Range<usize>;

/// Below its last level is one more, in which each node is a domain.
pub(super) struct Layout {
    /// Nothing for flavors with no Topology. Their one level is the rack.
    pub(super) levels: Option<Vec<String>>,
    pub(super) nodes: Vec<NodeId>,
    /// By node.
    positions: Vec<Option<usize>>,
    /// By level: the first position of each domain, and then the end.
    starts: Vec<Vec<usize>>,
}

#[derive(Clone)]
pub(super) struct Pool {
    /// Nothing for one that is not cached.
    pub(super) id: Option<usize>,
    pub(super) layout: Arc<Layout>,
    /// By position: how much the pod prefers the node. Nothing if it may not go there.
    pub(super) preference: Vec<Option<i32>>,
    /// With those that are only unusable for now.
    pub(super) matching: Vec<NodeId>,
}

/// The flavors, the constraints, and whether the pods are pinned.
pub(super) type PoolKey = (Vec<String>, Arc<Constraints>, bool);

#[derive(Clone, Default)]
pub(super) struct Pools {
    pub(super) layouts: HashMap<Option<Vec<String>>, Arc<Layout>>,
    by_key: HashMap<PoolKey, Arc<Pool>>,
    /// No more pods than this fit in a pool, by one of their requests alone. It holds until a node gains room.
    pub(super) room: HashMap<(usize, NodeView, Resource, i64), i64>,
}

impl Pools {
    pub(super) fn get(&self, key: &PoolKey) -> Option<Arc<Pool>> {
        self.by_key.get(key).cloned()
    }

    pub(super) fn insert(&mut self, key: PoolKey, mut pool: Pool) -> Arc<Pool> {
        if self.by_key.len() >= MAX_POOLS {
            self.by_key.clear();
            self.forget_room();
        }
        pool.id = Some(self.by_key.len());
        self.by_key.entry(key).insert_entry(Arc::new(pool)).get().clone()
    }

    pub(super) fn forget_room(&mut self) {
        self.room.clear();
    }
}

impl Layout {
    /// `path` gives a node's value at each level, or nothing if it lacks one.
    pub(super) fn new<'a>(
        levels: Option<Vec<String>>,
        nodes: &'a [Node],
        path: impl Fn(&'a Node) -> Option<Vec<&'a str>>,
    ) -> Self {
        let known = nodes.iter().enumerate().filter(|(_, node)| node.spec.is_some());
        let mut sorted: Vec<_> = known.filter_map(|(id, node)| Some((path(node)?, &*node.name, id))).collect();
        sorted.sort_unstable();
        let starts = |level: usize| {
            let is_first = |&i: &usize| i == 0 || sorted[i - 1].0[..=level] != sorted[i].0[..=level];
            (0..sorted.len()).filter(is_first).chain([sorted.len()]).collect()
        };
        let mut positions = vec![None; nodes.len()];
        for (position, (.., id)) in sorted.iter().enumerate() {
            positions[*id] = Some(position);
        }
        let starts = (0..levels.as_ref().map_or(1, Vec::len)).map(starts).collect();
        Self { levels, nodes: sorted.iter().map(|(.., id)| *id).collect(), positions, starts }
    }

    pub(super) fn everywhere(&self) -> Span {
        0..self.nodes.len()
    }

    pub(super) fn node_level(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn level(&self, label: &str) -> Option<usize> {
        self.levels.as_ref()?.iter().position(|level| level == label)
    }

    pub(super) fn position(&self, id: NodeId) -> Option<usize> {
        *self.positions.get(id)?
    }

    /// The domain of this level that has the position.
    pub(super) fn domain(&self, level: usize, position: usize) -> Span {
        let Some(starts) = self.starts.get(level) else { return position..position + 1 };
        let next = starts.partition_point(|&start| start <= position);
        starts[next - 1]..starts[next]
    }

    /// The domains of this level, as far as they lie within a span.
    pub(super) fn domains(&self, level: usize, within: Span) -> impl Iterator<Item = Span> {
        let from =
            move |start: usize| (start < within.end).then(|| start..self.domain(level, start).end.min(within.end));
        std::iter::successors(from(within.start), move |last| from(last.end))
    }
}
