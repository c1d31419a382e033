//! A class for which no node has the accelerators stays marked as tried until one has. On a full cluster that spares
//! most plans, since nearly all that comes free is kept for someone.

use super::scheduler::Scheduler;
use crate::{
    assign::{Backfill, Spare},
    pending::ClassId,
};

impl Scheduler {
    /// For the classes that were tried in vain in a round that has ended.
    pub(super) fn set_aside_or_reset(&mut self, tried: Vec<ClassId>) {
        let (inadmissible, others) = self.split_by_accelerators(tried);
        self.pending.inadmissible.extend(inadmissible);
        others.into_iter().for_each(|class| self.pending.set_tried(class, false));
    }

    pub(super) fn review_inadmissible(&mut self) {
        if !std::mem::take(&mut self.heads.may_be_admissible) {
            return;
        }
        let (_, woken) = self.split_by_accelerators(self.pending.inadmissible.iter().copied().collect());
        for &class in &woken {
            self.pending.set_tried(class, false);
            if let Some((queue, root)) = self.pending.class(class).route.as_ref().map(|it| (it.queue, it.root)) {
                self.order_queue(queue);
                self.heads.wake(root);
            }
        }
    }

    /// Those that lack accelerators, and the rest.
    fn split_by_accelerators(&self, classes: Vec<ClassId>) -> (Vec<ClassId>, Vec<ClassId>) {
        let spare = std::cell::LazyCell::new(|| Spare::of(&self.ledger));
        let lacks = |id: &ClassId| {
            let class = self.pending.get(*id).filter(|class| class.lacks_nodes)?;
            // No member has a better chance than the first would with the shortest stay.
            let (first, stay) = (class.members.first_key()?, *class.members.summary()?);
            let backfill = Backfill { gone_by: stay.gone_by(self.now()), is_evictable: false };
            Some(self.planner_of(class, first, stay, backfill)?.lacks_accelerators(&spare))
        };
        classes.into_iter().partition(|id| lacks(id) == Some(true))
    }
}
