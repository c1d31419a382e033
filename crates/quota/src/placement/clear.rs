//! Chooses the Workloads to take off nodes so that a placement exists. Who may be taken is the caller's to say.
//!
//! Each node offers its cheapest way to make room for one more pod, and the cheapest offers are taken until there is
//! enough. A required level is tried one domain at a time, and the cheapest domain wins.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use berth_api::Key;

use super::{
    ask::{Ask, in_some_order},
    node::{Occupant, Placed, Tenure},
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

/// What evicting some Workloads costs. The fields are compared in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Loss {
    /// The highest among them. Any number of a lower rank are cheaper than one of a higher.
    pub(crate) rank: i64,
    /// These two add up.
    pub(crate) size: i64,
    pub(crate) count: i64,
    /// The earliest second at which one of them started.
    pub(crate) started: Reverse<i64>,
}

impl Loss {
    pub(crate) const NONE: Self = Self { rank: i64::MIN, size: 0, count: 0, started: Reverse(i64::MAX) };

    fn and(self, other: Self) -> Self {
        Self {
            rank: self.rank.max(other.rank),
            size: self.size.saturating_add(other.size),
            count: self.count.saturating_add(other.count),
            started: self.started.max(other.started),
        }
    }

    /// In thousandths, for each of so many places.
    fn per(self, places: i64) -> Self {
        let each = |amount: i64| amount.saturating_mul(1000) / places.max(1);
        Self { size: each(self.size), count: each(self.count), ..self }
    }
}

type Victims = Vec<(Loss, Key)>;

fn total(victims: &[(Loss, Key)]) -> Loss {
    victims.iter().fold(Loss::NONE, |sum, (loss, _)| sum.and(*loss))
}

struct Clearing<'t, 'a> {
    trial: &'t mut NodeTrial<'a>,
    evictions: &'t mut dyn Evictions,
    /// Taken, and removed from the trial.
    victims: Victims,
    refused: BTreeSet<Key>,
}

impl NodeTrial<'_> {
    /// A placement, and the Workloads that are in its way. The trial is left with both changes, and `evictions` with
    /// those Workloads taken. If there is no placement, both are as they were.
    pub(crate) fn clear(&mut self, asks: &[Ask], evictions: &mut dyn Evictions) -> Option<(Vec<Placed>, Vec<Key>)> {
        let mut clearing = Clearing { trial: self, evictions, victims: Vec::new(), refused: BTreeSet::new() };
        let placement = in_some_order(asks, |asks| {
            let mut placement = Vec::new();
            for (i, ask) in asks.iter().enumerate() {
                let Some(placed) = clearing.trial.place_one(ask).or_else(|| clearing.cheapest(ask)) else {
                    clearing.undo(&placement, 0);
                    return Err(i);
                };
                placement.extend(placed);
            }
            Ok(placement)
        })?;
        clearing.reprieve(&placement, 0);
        Some((placement, clearing.victims.into_iter().map(|(_, key)| key).collect()))
    }
}

impl Clearing<'_, '_> {
    fn cheapest(&mut self, ask: &Ask) -> Option<Vec<Placed>> {
        let Some(level) = ask.required_level() else { return self.clear_and_place(ask) };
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
        let mut capacities: BTreeMap<_, _> =
            layout.domains(level, ask.within.clone()).map(|bin| (bin.start, self.capacity(ask, bin))).collect();
        let mut missing = ask.rounded_count() - capacities.values().sum::<i64>();
        let (mut offers, mut changed) = (BinaryHeap::new(), capacities.keys().copied().collect::<BTreeSet<_>>());
        while missing > 0 {
            for start in std::mem::take(&mut changed) {
                offers.extend(self.offer(ask, bin_at(start), missing).map(|(price, _)| Reverse((price, start))));
            }
            // An offer may have become dearer since it was made.
            let Reverse((was, start)) = offers.pop()?;
            let Some((price, victims)) = self.offer(ask, bin_at(start), missing) else { continue };
            if price > was {
                offers.push(Reverse((price, start)));
                continue;
            }
            let freed = self.take(victims).into_iter().flatten().filter_map(|id| layout.position(id));
            changed.extend(freed.filter(|at| ask.within.contains(at)).map(|at| bin_at(at).start).chain([start]));
            for &start in &changed {
                let capacity = self.capacity(ask, bin_at(start));
                missing -= capacity - capacities.insert(start, capacity).unwrap_or(0);
            }
        }
        Some(())
    }

    fn capacity(&self, ask: &Ask, bin: Span) -> i64 {
        self.trial.room_within(ask, bin.clone()).capacity(0, bin)
    }

    /// The cheapest victims that let a bin hold more, and their price for each place that is wanted.
    fn offer(&mut self, ask: &Ask, bin: Span, missing: i64) -> Option<(Loss, Victims)> {
        if ask.slices.is_empty() {
            return self.offer_of_node(ask, bin.start, missing);
        }
        let (had, before) = (self.capacity(ask, bin.clone()), self.victims.len());
        while self.capacity(ask, bin.clone()) == had
            && let Some((_, victims)) = bin.clone().filter_map(|at| self.offer_of_node(ask, at, missing)).min()
        {
            self.take(victims);
        }
        let (gained, victims) = (self.capacity(ask, bin) - had, self.victims[before..].to_vec());
        self.undo(&[], before);
        (gained > 0).then(|| (total(&victims).per(gained.min(missing)), victims))
    }

    fn offer_of_node(&self, ask: &Ask, position: usize, missing: i64) -> Option<(Loss, Victims)> {
        let (id, room) = (ask.pool.layout.nodes[position], self.trial.room(ask, position));
        ask.pool.preference[position].filter(|_| room == 0 || !ask.shape.is_one_per_node)?;
        let need = |&(resource, each): &(_, i64)| {
            let slot = self.trial.slot(id, resource)?;
            Some((slot, self.trial.free(id, slot), each))
        };
        let needs: Vec<_> = ask.requests.as_ref()?.iter().map(need).collect::<Option<_>>()?;
        let room_without = |gone: &[(Loss, &Occupant)]| {
            let freed = |slot: usize| gone.iter().fold(0, |sum, (_, it)| it.amounts[slot].saturating_add(sum));
            needs.iter().map(|&(slot, free, each)| free.saturating_add(freed(slot)).max(0) / each).min().unwrap_or(0)
        };
        let may_go = |it: &&Occupant| it.tenure != Tenure::Claimed && !self.refused.contains(&it.workload);
        let occupants = self.trial.occupants(id).filter(may_go);
        let mut candidates: Vec<_> = occupants.filter_map(|it| Some((self.evictions.loss(it)?, it))).collect();
        candidates.sort_unstable_by(|a, b| (a.0, &b.1.workload).cmp(&(b.0, &a.1.workload)));

        // The cheapest few that are enough, of which the dearest are spared first. One larger alone may cost less.
        let enough = (1..=candidates.len()).find(|&count| room_without(&candidates[..count]) > room)?;
        let mut chosen = candidates[..enough].to_vec();
        for i in (0..enough).rev() {
            let spared = chosen.remove(i);
            if room_without(&chosen) <= room {
                chosen.insert(i, spared);
            }
        }
        let alone = candidates.chunks(1).find(|one| room_without(one) > room);
        let priced = |gone: &[(Loss, &Occupant)]| {
            let victims: Victims = gone.iter().map(|(loss, it)| (*loss, it.workload.clone())).collect();
            let gained = if ask.shape.is_one_per_node { 1 } else { room_without(gone) - room };
            (total(&victims).per(gained.min(missing)), victims)
        };
        [chosen.as_slice()].into_iter().chain(alone).map(priced).min()
    }

    /// Takes all or none, and returns the nodes that they leave.
    fn take(&mut self, victims: Victims) -> Option<BTreeSet<usize>> {
        let (before, mut freed) = (self.victims.len(), BTreeSet::new());
        for (loss, key) in victims {
            if !self.evictions.take(&key) {
                self.refused.insert(key);
                self.undo(&[], before);
                return None;
            }
            freed.append(&mut self.trial.remove(&key));
            self.victims.push((loss, key));
        }
        Some(freed)
    }

    /// Takes a placement off the trial, and gives back all but the first so many victims.
    fn undo(&mut self, placement: &[Placed], keep: usize) {
        self.trial.subtract(placement);
        for (_, key) in self.victims.drain(keep..).rev() {
            self.trial.restore(&key);
            self.evictions.give_back(&key);
        }
    }

    /// Of the victims after the first so many, spares those that are not in the way, the dearest first.
    fn reprieve(&mut self, placement: &[Placed], keep: usize) {
        let (wanted, mut victims) = (self.trial.nodes.wanted(placement), self.victims.split_off(keep));
        victims.sort_unstable_by(|a, b| b.cmp(a));
        victims.retain(|(_, key)| {
            let is_spared = self.trial.spare(key, &wanted);
            if is_spared {
                self.evictions.give_back(key);
            }
            !is_spared
        });
        self.victims.extend(victims.into_iter().rev());
    }
}
