//! A class for which the nodes lack the accelerators stays marked as tried until they have them. On a full cluster that spares
//! most plans, since nearly all that comes free is kept for someone.

use std::cell::OnceCell;

use super::scheduler::Scheduler;
use crate::{
    assign::{Backfill, Shortage, Spare},
    pending::ClassId,
};

impl Scheduler {
    /// For classes that are marked as tried. Returns those that no longer are.
    pub(super) fn set_aside_or_reset(&mut self, mut tried: Vec<ClassId>, spare: &OnceCell<Spare>) -> Vec<ClassId> {
        tried.retain(|&id| {
            let shortage = self.shortage(id, spare);
            match shortage {
                Some(shortage) => drop(self.pending.inadmissible.insert(id, shortage)),
                None => self.pending.set_tried(id, false),
            }
            shortage.is_none()
        });
        tried
    }

    pub(super) fn review_inadmissible(&mut self) {
        if !std::mem::take(&mut self.heads.may_be_admissible) {
            return;
        }
        let (ledger, spare) = (&self.ledger, OnceCell::new());
        let has_ended = |shortage: &Shortage| !shortage.persists(ledger, || spare.get_or_init(|| Spare::of(ledger)));
        let ended = self.pending.inadmissible.iter().filter(|(_, it)| has_ended(it)).map(|(&id, _)| id).collect();
        for class in self.set_aside_or_reset(ended, &spare) {
            if let Some(route) = &self.pending.class(class).route {
                self.heads.unordered.insert(route.queue);
                self.heads.wake(route.root);
            }
        }
    }

    /// For when the nodes themselves have changed, and with them which flavors are fixed.
    pub(super) fn forget_shortages(&mut self) {
        std::mem::take(&mut self.pending.inadmissible).into_keys().for_each(|id| self.pending.set_tried(id, false));
    }

    /// `spare` holds for as long as nothing changes.
    pub(super) fn shortage(&self, id: ClassId, spare: &OnceCell<Spare>) -> Option<Shortage> {
        let class = self.pending.get(id).filter(|class| class.lacks_nodes)?;
        // No member has a better chance than the first would with the shortest stay.
        let (first, stay) = (class.members.first_key()?, *class.members.summary()?);
        self.planner_of(class, first, stay, Backfill::NONE)?.shortage(|| spare.get_or_init(|| Spare::of(&self.ledger)))
    }
}
