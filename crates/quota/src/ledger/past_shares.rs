//! Under fair sharing by recent use: how much each queue and cohort has borrowed on average.

use std::collections::BTreeMap;

use berth_api::after;
use jiff::SignedDuration;

use super::{accounts::Ledger, recent_use::approximate, tree::QuotaNodeId};

impl Ledger {
    /// Shares stay as they are between two samples, so that a preemption is not undone by the next.
    pub(crate) fn sample_past_shares(&mut self) {
        let is_due = self.next_sample.is_none_or(|due| due <= self.now);
        let Some(half_life) = self.users.queue_half_life.filter(|_| is_due) else { return };
        let interval = (half_life / 20).clamp(SignedDuration::from_secs(1), SignedDuration::from_mins(30));
        self.next_sample = Some(after(self.now, interval));

        let mut averages = BTreeMap::<QuotaNodeId, BTreeMap<usize, f64>>::new();
        for queue in &self.queues {
            let own = self.users.averages(&queue.name, self.now);
            for id in self.tree.path(queue.id) {
                let below = averages.entry(id).or_default();
                own.iter().for_each(|(&resource, average)| *below.entry(resource).or_default() += average);
            }
        }
        let mut has_changed = false;
        for (id, averages) in averages {
            let share = self.past_share(id, &averages);
            has_changed |= self.tree.set_past_share(id, share);
        }
        for id in (0..self.queues.len()).filter(|_| has_changed) {
            self.note_change(&self.queues[id].name.clone());
        }
    }

    /// In whole thousandths of the lendable quota, so that it stops changing.
    fn past_share(&self, id: QuotaNodeId, averages: &BTreeMap<usize, f64>) -> f64 {
        let node = self.tree.node(id);
        let of_resource = |(resource, average): (&usize, &f64)| {
            let lendable = self.tree.node(node.parent?).lendable.get(resource).filter(|&&lendable| lendable > 0)?;
            let own = node.quotas.iter().filter(|(fr, _)| fr.resource == *resource).map(|(_, it)| it.subtree).sum();
            Some(((average - approximate(own)) * 1000.0 / approximate(*lendable)).floor())
        };
        averages.iter().filter_map(of_resource).fold(0.0, f64::max)
    }
}
