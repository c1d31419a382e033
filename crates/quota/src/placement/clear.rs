//! Chooses the Workloads to take off nodes so that a placement exists. Who may be taken is the caller's to say.
//!
//! Each node offers its cheapest way to make room for one more pod, and the cheapest offers are taken until there is
//! enough. A required level is tried one domain at a time, and the cheapest domain wins.

use std::{cmp::Reverse, collections::BTreeSet};

use berth_api::Key;

use super::{
    ask::{Ask, in_some_order},
    loss::Loss,
    node::{Occupant, Placed, Tenure},
    offers::Offers,
    pool::Span,
    trial::NodeTrial,
};

/// Who may lose their nodes, and at what cost.
pub(crate) trait Evictions {
    /// Nothing if it must stay, as things stand after those that were taken.
    fn loss(&self, occupant: &Occupant) -> Option<Loss>;

    /// Says false, and changes nothing, if it must stay after all.
    fn take(&mut self, _workload: &Key) -> bool {
        true
    }

    fn give_back(&mut self, _workload: &Key) {}
}

impl<F: Fn(&Occupant) -> Option<Loss>> Evictions for F {
    fn loss(&self, occupant: &Occupant) -> Option<Loss> {
        self(occupant)
    }
}

type Victim<'a> = (Loss, &'a Occupant);

fn total(victims: &[Victim]) -> Loss {
    victims.iter().fold(Loss::NONE, |sum, (loss, _)| sum.and(*loss))
}

/// One resource of a node that is to hold one more pod.
struct Need {
    slot: usize,
    each: i64,
    /// Negative if there is more than enough.
    short: i64,
}

impl Need {
    fn freed_by(&self, victims: &[Victim]) -> i64 {
        victims.iter().fold(0, |sum, (_, it)| it.amounts[self.slot].saturating_add(sum))
    }
}

fn places_gained(victims: &[Victim], needs: &[Need]) -> i64 {
    let more = needs.iter().map(|need| need.freed_by(victims).saturating_sub(need.short) / need.each);
    more.min().unwrap_or(0).saturating_add(1)
}

/// Keeps the first few candidates that meet the needs, of which the last are spared first. Nothing if all do not.
fn keep_enough(candidates: &mut Vec<Victim>, needs: &[Need]) -> Option<()> {
    let lacking = || needs.iter().filter(|need| need.short > 0);
    let mut enough = 0;
    for need in lacking() {
        let mut short = need.short;
        enough = enough.max(candidates.iter().position(|(_, it)| {
            short -= it.amounts[need.slot];
            short <= 0
        })?);
    }
    candidates.truncate(enough + 1);
    for i in (0..enough).rev() {
        if lacking().all(|need| need.freed_by(candidates) - candidates[i].1.amounts[need.slot] >= need.short) {
            candidates.remove(i);
        }
    }
    candidates.first().map(drop)
}

struct Clearing<'t, 'a> {
    trial: &'t mut NodeTrial<'a>,
    evictions: &'t mut dyn Evictions,
    /// Taken, and removed from the trial.
    victims: Vec<Victim<'a>>,
    refused: BTreeSet<&'a Key>,
    /// These two are of the last offer. Every node makes one, so their memory is used again.
    offered: Vec<Victim<'a>>,
    needs: Vec<Need>,
}

impl NodeTrial<'_> {
    /// A placement, and the Workloads that are in its way. The trial is left with both changes, and `evictions` with
    /// those Workloads taken. If there is no placement, both are as they were.
    pub(crate) fn clear(&mut self, asks: &[Ask], evictions: &mut dyn Evictions) -> Option<(Vec<Placed>, Vec<Key>)> {
        let (victims, refused, offered, needs) = Default::default();
        let mut clearing = Clearing { trial: self, evictions, victims, refused, offered, needs };
        let placement = in_some_order(asks, |asks| {
            let mut placement = Vec::new();
            for (i, ask) in asks.iter().enumerate() {
                let Some(placed) = clearing.cheapest(ask) else {
                    clearing.undo(&placement, 0);
                    return Err(i);
                };
                placement.extend(placed);
            }
            Ok(placement)
        })?;
        clearing.reprieve(&placement, 0);
        Some((placement, clearing.victims.into_iter().map(|(_, it)| it.workload.clone()).collect()))
    }
}

impl Clearing<'_, '_> {
    fn cheapest(&mut self, ask: &Ask) -> Option<Vec<Placed>> {
        let Some(level) = ask.required_level() else { return self.clear_and_place(ask) };
        if let Some(placed) = self.trial.place_one(ask) {
            return Some(placed);
        }
        let (before, within) = (self.victims.len(), |within| Ask { within, ..ask.clone() });
        let cost = |domain: Span| {
            let placed = self.clear_and_place(&within(domain.clone()))?;
            self.reprieve(&placed, before);
            let cost = total(&self.victims[before..]);
            self.undo(&placed, before);
            Some((cost, domain.start, domain.end))
        };
        let (_, start, end) = ask.pool.layout.domains(level, ask.within.clone()).filter_map(cost).min()?;
        self.clear_and_place(&within(start..end))
    }

    /// Anywhere within the ask's span.
    fn clear_and_place(&mut self, ask: &Ask) -> Option<Vec<Placed>> {
        let before = self.victims.len();
        self.refused.clear();
        let placed = self.make_room(ask).and_then(|()| {
            self.trial.place_one(ask).or_else(|| {
                let leader = Ask { within: ask.within.clone(), ..Ask::clone(ask.leader.as_ref()?) };
                let workers = self.trial.place_one(&Ask { leader: None, ..ask.clone() })?;
                let has_room = self.make_room(&leader);
                self.trial.subtract(&workers);
                has_room.and_then(|()| self.trial.place_one(ask))
            })
        });
        if placed.is_none() {
            self.undo(&[], before);
        }
        placed
    }

    /// Takes victims until the span holds all of the ask's pods. A bin is a node, or the domain of a slice.
    fn make_room(&mut self, ask: &Ask) -> Option<()> {
        let layout = &ask.pool.layout;
        let level = ask.slices.first().map_or(layout.node_level(), |(level, _)| *level);
        let bin_at = |position| {
            let domain = layout.domain(level, position);
            domain.start.max(ask.within.start)..domain.end.min(ask.within.end)
        };
        // Each bin is known by its first position.
        let mut changed: Vec<_> = match ask.slices.is_empty() {
            true => ask.within.clone().collect(),
            false => layout.domains(level, ask.within.clone()).map(|bin| bin.start).collect(),
        };
        let (mut capacities, mut missing) = (vec![0; ask.within.len()], ask.rounded_count());
        let mut offers = Offers::default();
        loop {
            for &start in &changed {
                let capacity = self.capacity(ask, bin_at(start));
                missing -= capacity - std::mem::replace(&mut capacities[start - ask.within.start], capacity);
            }
            if missing <= 0 {
                return Some(());
            }
            let mut ceiling = None;
            changed.retain(|&start| {
                let is_put_off = ceiling.is_some_and(|ceiling| self.needs_victim_above(ask, start, ceiling));
                if !is_put_off {
                    offers.add(start, self.offer(ask, bin_at(start), missing));
                    ceiling = offers.ceiling(missing).filter(|_| ask.slices.is_empty());
                }
                is_put_off
            });
            offers.put_off(changed, ceiling);
            changed = offers.take_put_off_if_due();
            if !changed.is_empty() {
                continue;
            }
            // An offer may have become dearer since it was made.
            let (was, start) = offers.pop()?;
            let Some(price) = self.offer(ask, bin_at(start), missing) else { continue };
            if price > was {
                offers.add(start, Some(price));
                continue;
            }
            let freed = self.take_offered().into_iter().flatten().filter_map(|id| layout.position(id));
            changed.extend(freed.filter(|at| ask.within.contains(at)).map(|at| bin_at(at).start).chain([start]));
            changed.sort_unstable();
            changed.dedup();
        }
    }

    fn capacity(&self, ask: &Ask, bin: Span) -> i64 {
        match ask.slices.is_empty() {
            true => bin.map(|position| self.trial.room(ask, position)).sum(),
            false => self.trial.room_within(ask, bin.clone()).capacity(0, bin),
        }
    }

    /// Finds the cheapest victims that let a bin hold more, and returns their price for each place that is wanted.
    fn offer(&mut self, ask: &Ask, bin: Span, missing: i64) -> Option<Loss> {
        if ask.slices.is_empty() {
            return self.offer_of_node(ask, bin.start, missing);
        }
        let (had, before) = (self.capacity(ask, bin.clone()), self.victims.len());
        while self.capacity(ask, bin.clone()) == had
            && let Some((_, at)) = bin.clone().filter_map(|at| Some((self.offer_of_node(ask, at, missing)?, at))).min()
        {
            self.offer_of_node(ask, at, missing);
            self.take_offered();
        }
        let gained = self.capacity(ask, bin) - had;
        self.offered = self.victims[before..].to_vec();
        self.undo(&[], before);
        (gained > 0).then(|| total(&self.offered).per(gained.min(missing)))
    }

    /// Whether those above this rank, and those that must stay, alone leave a node no room for a pod.
    fn needs_victim_above(&self, ask: &Ask, position: usize, rank: i64) -> bool {
        let id = ask.pool.layout.nodes[position];
        ask.requests.iter().flatten().any(|&(resource, each)| {
            let Some(slot) = self.trial.slot(id, resource) else { return true };
            let mut left = self.trial.nodes.all[id].slots[slot].allocatable;
            let mut staying =
                self.trial.occupants(id).filter(|it| self.evictions.loss(it).is_none_or(|it| it.rank > rank));
            staying.any(|it| {
                left = left.saturating_sub(it.amounts[slot]);
                left < each
            })
        })
    }

    fn offer_of_node(&mut self, ask: &Ask, position: usize, missing: i64) -> Option<Loss> {
        let Self { trial, evictions, refused, needs, offered, .. } = self;
        let (id, room) = (ask.pool.layout.nodes[position], trial.room(ask, position));
        ask.pool.preference[position].filter(|_| room == 0 || !ask.shape.is_one_per_node)?;
        needs.clear();
        for &(resource, each) in ask.requests.as_ref()? {
            let slot = trial.slot(id, resource)?;
            needs.push(Need { slot, each, short: each.saturating_mul(room + 1).saturating_sub(trial.free(id, slot)) });
        }
        offered.clear();
        for occupant in trial.occupants(id) {
            if occupant.tenure != Tenure::Claimed
                && !refused.contains(&occupant.workload)
                && let Some(loss) = evictions.loss(occupant)
            {
                offered.push((loss, occupant));
            }
        }
        offered.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| b.1.workload.cmp(&a.1.workload)));
        let alone =
            offered.iter().copied().find(|(_, it)| needs.iter().all(|need| it.amounts[need.slot] >= need.short));
        keep_enough(offered, needs)?;
        let price = |gone: &[Victim]| {
            let gained = if ask.shape.is_one_per_node || missing == 1 { 1 } else { places_gained(gone, needs) };
            total(gone).per(gained.min(missing))
        };
        // One larger alone may cost less than the cheapest few.
        match (price(offered), alone.map(|alone| (price(&[alone]), alone))) {
            (together, Some((less, alone))) if less < together => {
                *offered = vec![alone];
                Some(less)
            }
            (together, _) => Some(together),
        }
    }

    /// Takes all or none of the last offer, and returns the nodes that they leave.
    fn take_offered(&mut self) -> Option<BTreeSet<usize>> {
        let (before, mut freed) = (self.victims.len(), BTreeSet::new());
        for i in 0..self.offered.len() {
            let victim @ (_, Occupant { workload, .. }) = self.offered[i];
            if !self.evictions.take(workload) {
                self.refused.insert(workload);
                self.undo(&[], before);
                return None;
            }
            freed.extend(self.trial.remove(workload));
            self.victims.push(victim);
        }
        Some(freed)
    }

    /// Takes a placement off the trial, and gives back all but the first so many victims.
    fn undo(&mut self, placement: &[Placed], keep: usize) {
        self.trial.subtract(placement);
        for (_, Occupant { workload, .. }) in self.victims.drain(keep..).rev() {
            self.trial.restore(workload);
            self.evictions.give_back(workload);
        }
    }

    /// Of the victims after the first so many, spares those that are not in the way, the dearest first.
    fn reprieve(&mut self, placement: &[Placed], keep: usize) {
        let (wanted, mut victims) = (self.trial.nodes.wanted(placement), self.victims.split_off(keep));
        victims.sort_unstable_by_key(|&(loss, it)| Reverse((loss, &it.workload)));
        victims.retain(|(_, Occupant { workload, .. })| {
            let is_spared = self.trial.spare(workload, &wanted);
            if is_spared {
                self.evictions.give_back(workload);
            }
            !is_spared
        });
        self.victims.extend(victims.into_iter().rev());
    }
}
