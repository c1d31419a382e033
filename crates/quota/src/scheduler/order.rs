//! The order in which the contenders of one round are served.

use super::rounds::Contender;
use crate::ledger::{NodeId, Share, Tree, View};

/// Kept with the next to go at the end, as far as that is known without shares.
pub(super) struct Contenders(Vec<Contender>);

impl Contenders {
    /// Those that borrow least go first, and then it is by place in line.
    pub(super) fn new(mut contenders: Vec<Contender>) -> Self {
        let level =
            |contender: &Contender| contender.assignment().map_or(u32::MAX, |assignment| assignment.borrow_level);
        contenders.sort_by(|a, b| (level(b), &b.place).cmp(&(level(a), &a.place)));
        Self(contenders)
    }

    /// Under fair sharing each admission changes the shares, so the choice is made anew each time.
    pub(super) fn next(&mut self, tree: &Tree, fair_sharing: bool) -> Option<Contender> {
        if !fair_sharing {
            return self.0.pop();
        }
        let root = tree.root(self.0.last()?.node);
        let in_tree: Vec<_> = (0..self.0.len()).filter(|&i| tree.root(self.0[i].node) == root).collect();
        self.winner(tree, root, &in_tree).map(|i| self.0.remove(i))
    }

    /// Each child of a cohort sends up its own winner, and the child that would have the lowest share wins.
    /// `entrants` are the contenders below `node`.
    fn winner(&self, tree: &Tree, node: NodeId, entrants: &[usize]) -> Option<usize> {
        if entrants.len() < 2 {
            return entrants.first().copied();
        }
        let side_of = |i: usize| tree.path(self.0[i].node).find(|&above| tree.node(above).parent == Some(node));
        let mut by_side: Vec<_> = entrants.iter().filter_map(|&i| Some((side_of(i)?, i))).collect();
        by_side.sort_unstable();
        let finalists = by_side.chunk_by(|a, b| a.0 == b.0).filter_map(|group| {
            let (side, below): (_, Vec<_>) = (group[0].0, group.iter().map(|&(_, i)| i).collect());
            let i = self.winner(tree, side, &below)?;
            Some((standing(tree, side, &self.0[i]), &self.0[i].place, i))
        });
        finalists.min().map(|(.., i)| i)
    }
}

/// Whether `side` would borrow what the contender asks for, and its share, with the contender admitted.
fn standing(tree: &Tree, side: NodeId, contender: &Contender) -> (bool, Share) {
    let usage = contender.assignment().map(|assignment| &assignment.usage);
    let mut snapshot = tree.snapshot();
    usage.into_iter().for_each(|usage| snapshot.add(contender.node, usage));
    (usage.is_some_and(|usage| tree.borrows_any(side, usage.slots())), tree.share(side, View::Settled))
}
