//! A class for which the nodes lack the accelerators stays marked as tried until they have them. On a full cluster that spares
//! most plans, since nearly all that comes free is kept for someone.

use std::{cell::OnceCell, collections::BTreeSet};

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
        let mut queues = BTreeSet::new();
        for class in woken {
            self.pending.set_tried(class, false);
            queues.extend(self.pending.class(class).route.as_ref().map(|it| (it.queue, it.root)));
        }
        for (queue, root) in queues {
            self.order_queue(queue);
            self.heads.wake(root);
        }
    }

    /// Those that lack accelerators, and the rest.
    fn split_by_accelerators(&self, classes: Vec<ClassId>) -> (Vec<ClassId>, Vec<ClassId>) {
        let spare = OnceCell::new();
        classes.into_iter().partition(|&id| self.lacks_accelerators(id, &spare))
    }

    /// `spare` holds for as long as nothing changes.
    pub(super) fn lacks_accelerators(&self, id: ClassId, spare: &OnceCell<Spare>) -> bool {
        let planner = self.pending.get(id).filter(|class| class.lacks_nodes).and_then(|class| {
            // No member has a better chance than the first would with the shortest stay.
            let (first, stay) = (class.members.first_key()?, *class.members.summary()?);
            self.planner_of(class, first, stay, Backfill { gone_by: stay.gone_by(self.now()), is_evictable: false })
        });
        planner.is_some_and(|it| it.lacks_accelerators(|| spare.get_or_init(|| Spare::of(&self.ledger))))
    }
}
