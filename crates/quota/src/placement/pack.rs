//! Chooses nodes among those that have room, so that whole nodes and domains stay free.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    ask::{Ask, in_some_order},
    node::{NodeId, Placed},
    pool::Span,
    trial::NodeTrial,
};

/// How many of an ask's pods fit on each node of a span.
pub(super) struct Room<'a> {
    ask: &'a Ask,
    start: usize,
    nodes: Vec<i64>,
}

/// A domain that has room. The tightest is the lowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bin {
    /// In whole slices.
    capacity: i64,
    pods: i64,
    start: usize,
    end: usize,
}

impl NodeTrial<'_> {
    /// Places each in turn, and counts it. If one does not fit, none is counted.
    pub(crate) fn place(&mut self, asks: &[Ask]) -> Option<Vec<Placed>> {
        in_some_order(asks, |asks| {
            let mut placement = Vec::new();
            for (i, ask) in asks.iter().enumerate() {
                let Some(placed) = self.place_one(ask) else {
                    self.subtract(&placement);
                    return Err(i);
                };
                placement.extend(placed);
            }
            Ok(placement)
        })
    }

    /// Whether they could be placed. That is often much cheaper to say than where.
    pub(crate) fn holds(&self, asks: &[Ask]) -> bool {
        match asks {
            [ask] if ask.required_level().is_none() && ask.slices.is_empty() && ask.leader.is_none() => {
                let mut missing = ask.count;
                ask.within.clone().any(|position| {
                    missing -= self.room(ask, position);
                    missing <= 0
                })
            }
            _ => self.clone().place(asks).is_some(),
        }
    }

    pub(super) fn place_one(&mut self, ask: &Ask) -> Option<Vec<Placed>> {
        let (room, need) = (self.room_within(ask, ask.within.clone()), ask.rounded_count());
        // The level that is asked for, and then each wider one if that is only preferred.
        let widest = ask.required_level().unwrap_or(0);
        for level in ask.level.into_iter().flat_map(|level| (widest..=level).rev()) {
            let mut bins = room.bins(level, std::slice::from_ref(&ask.within));
            bins.retain(|bin| bin.capacity >= need);
            bins.sort_unstable();
            if let Some(placed) = bins.iter().find_map(|bin| self.place_within(ask, bin.start..bin.end, None)) {
                return Some(placed);
            }
        }
        ask.required_level().is_none().then(|| self.place_within(ask, ask.within.clone(), Some(room)))?
    }

    /// `room` is that of the span, if it is known.
    fn place_within(&mut self, ask: &Ask, span: Span, room: Option<Room>) -> Option<Vec<Placed>> {
        let mut placement = Vec::new();
        if let Some(leader) = &ask.leader {
            placement.push(self.leader_within(leader, ask, span.clone())?);
            self.add(&placement);
        }
        let room = room.filter(|_| placement.is_empty()).unwrap_or_else(|| self.room_within(ask, span.clone()));
        if room.capacity(0, span.clone()) < ask.rounded_count() {
            self.subtract(&placement);
            return None;
        }
        let mut places = Vec::new();
        match ask.pool.layout.levels {
            None => places = self.pack(&room),
            // With no level and no slices, only the leaves matter.
            Some(_) if ask.level.is_none() && ask.slices.is_empty() => {
                room.deal(&[span], ask.pool.layout.node_level() - 1, ask.count, &mut places);
            }
            Some(_) => room.deal(&[span], 0, ask.rounded_count(), &mut places),
        }
        places.sort_unstable();
        let placed = self.nodes.placed(ask, first_places(ask, places));
        self.add(std::slice::from_ref(&placed));
        placement.push(placed);
        Some(placement)
    }

    /// On the node where it costs the workers least room, and then the fullest.
    fn leader_within(&mut self, leader: &Ask, workers: &Ask, span: Span) -> Option<Placed> {
        let on = |position: usize| vec![(leader.pool.layout.nodes[position], 1)];
        let mut trying = [self.nodes.placed(leader, Vec::new())];
        let cost = |position| {
            let (own, before) =
                (Some(self.room(leader, position)).filter(|&own| own > 0)?, self.room(workers, position));
            trying[0].places = on(position);
            self.add(&trying);
            let lost = before - self.room(workers, position);
            self.subtract(&trying);
            Some((lost, own, position))
        };
        let (.., position) = span.filter_map(cost).min()?;
        Some(self.nodes.placed(leader, on(position)))
    }

    pub(super) fn room_within<'a>(&self, ask: &'a Ask, span: Span) -> Room<'a> {
        Room { ask, start: span.start, nodes: span.map(|position| self.room(ask, position)).collect() }
    }

    /// Work that ends together goes together, so that nodes come free whole. Best is a node that is busy for a little
    /// longer anyway.
    fn distance_in_time(&self, id: NodeId) -> (bool, i64) {
        let spare = self.nodes.all[id].busy_until().as_second() - self.gone_by.as_second();
        (spare < 0, spare.abs())
    }

    /// With no topology: fills the nodes that have fewest free accelerators. Among equals it goes by time, and then to
    /// the racks that have fewest.
    fn pack(&self, room: &Room) -> Vec<(usize, i64)> {
        let (Ask { pool, count, .. }, mut candidates) = (room.ask, Vec::new());
        for rack in pool.layout.domains(0, room.span()).filter(|rack| room.pods(rack.clone()) > 0) {
            let free = |at: usize| self.free_accelerators(pool.layout.nodes[at]);
            let in_rack = rack.clone().map(free).fold(0, i64::saturating_add);
            for at in rack.filter(|at| room.at(*at) > 0) {
                let (free, in_time) = (free(at), self.distance_in_time(pool.layout.nodes[at]));
                candidates.push(Reverse((Reverse(pool.preference[at]), free, in_time, in_rack, room.at(at), at)));
            }
        }
        let (mut candidates, mut left, mut places) = (BinaryHeap::from(candidates), *count, Vec::new());
        while left > 0
            && let Some(Reverse((.., room, at))) = candidates.pop()
        {
            places.push((at, room.min(left)));
            left -= room;
        }
        places
    }
}

impl Room<'_> {
    fn span(&self) -> Span {
        self.start..self.start + self.nodes.len()
    }

    pub(super) fn at(&self, position: usize) -> i64 {
        self.nodes[position - self.start]
    }

    fn pods(&self, span: Span) -> i64 {
        self.nodes[span.start - self.start..span.end - self.start].iter().sum()
    }

    /// How many pods a span holds, in whole slices of this level and of those below.
    pub(super) fn capacity(&self, level: usize, span: Span) -> i64 {
        let slices = &self.ask.slices;
        self.capacity_in(&slices[slices.partition_point(|(at, _)| *at < level)..], span)
    }

    fn capacity_in(&self, slices: &[(usize, i64)], span: Span) -> i64 {
        let Some((&(level, size), inner)) = slices.split_first() else { return self.pods(span) };
        self.ask.pool.layout.domains(level, span).map(|domain| self.capacity_in(inner, domain) / size * size).sum()
    }

    fn bins(&self, level: usize, parents: &[Span]) -> Vec<Bin> {
        let domains = parents.iter().flat_map(|parent| self.ask.pool.layout.domains(level, parent.clone()));
        let bin = |span: Span| Bin {
            capacity: self.capacity(level, span.clone()),
            pods: self.pods(span.clone()),
            start: span.start,
            end: span.end,
        };
        domains.map(bin).filter(|bin| bin.capacity > 0).collect()
    }

    /// Shares pods out among the domains of a level within these parents, and so on down to the nodes.
    fn deal(&self, parents: &[Span], level: usize, count: i64, places: &mut Vec<(usize, i64)>) {
        let shares = shares(self.bins(level, parents), count, self.ask.level.is_some());
        if level == self.ask.pool.layout.node_level() {
            places.extend(shares.into_iter().map(|(node, count)| (node.start, count)));
        } else if self.ask.slices.first().is_some_and(|(sliced, _)| *sliced <= level) {
            // A slice may not be split, so each domain keeps its share.
            shares.into_iter().for_each(|(domain, count)| self.deal(&[domain], level + 1, count, places));
        } else {
            let chosen: Vec<_> = shares.into_iter().map(|(domain, _)| domain).collect();
            self.deal(&chosen, level + 1, count, places);
        }
    }
}

/// The tightest bin that holds them all. Failing that, `compact` takes as few as it can, and otherwise the tightest.
fn shares(mut bins: Vec<Bin>, mut left: i64, compact: bool) -> Vec<(Span, i64)> {
    if let Some(bin) = bins.iter().filter(|bin| bin.capacity >= left).min() {
        return vec![(bin.start..bin.end, left)];
    }
    bins.sort_unstable_by_key(|bin| (if compact { -bin.capacity } else { bin.capacity }, bin.pods, bin.start));
    let mut shares = Vec::new();
    for (i, next) in bins.iter().enumerate() {
        let is_last = next.capacity >= left;
        let tightest = || bins[i..].iter().filter(|bin| bin.capacity >= left).min();
        let bin = if is_last && compact { tightest().unwrap_or(next) } else { next };
        shares.push((bin.start..bin.end, bin.capacity.min(left)));
        if is_last {
            break;
        }
        left -= bin.capacity;
    }
    shares
}

/// From positions to nodes, without the places that only rounded the last slice up.
fn first_places(ask: &Ask, places: Vec<(usize, i64)>) -> Vec<(NodeId, i64)> {
    let mut left = ask.count;
    let place = |(position, count): (usize, i64)| {
        let count = count.min(left);
        left -= count;
        (count > 0).then(|| (ask.pool.layout.nodes[position], count))
    };
    places.into_iter().map_while(place).collect()
}
