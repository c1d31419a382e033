//! The prices at which nodes or domains would make room, cheapest first. Each is known by its first position.
//!
//! Few of them are ever taken. So once there are enough, one that is sure to have a higher rank is put off unpriced.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::loss::Loss;

#[derive(Default)]
pub(super) struct Offers {
    priced: BinaryHeap<Reverse<(Loss, usize)>>,
    /// The lowest ranks that were offered.
    lowest: BinaryHeap<i64>,
    put_off: Vec<usize>,
    /// All of those have a higher rank than this.
    put_off_above: Option<i64>,
    /// Some that were put off have been needed after all, so no more are.
    is_exhaustive: bool,
}

impl Offers {
    pub(super) fn add(&mut self, start: usize, price: Option<Loss>) {
        if let Some(price) = price {
            self.priced.push(Reverse((price, start)));
            self.lowest.push(price.rank);
        }
    }

    /// The rank up to which so many places have been offered, if they have.
    pub(super) fn ceiling(&mut self, places: i64) -> Option<i64> {
        let places = usize::try_from(places).ok().filter(|_| !self.is_exhaustive)?;
        while self.lowest.len() > places {
            self.lowest.pop();
        }
        self.lowest.peek().copied().filter(|_| self.lowest.len() == places)
    }

    /// Their ranks must all be above the ceiling.
    pub(super) fn put_off(&mut self, mut starts: Vec<usize>, ceiling: Option<i64>) {
        if !starts.is_empty() {
            starts.append(&mut self.put_off);
            (self.put_off, self.put_off_above) = (starts, self.put_off_above.into_iter().chain(ceiling).min());
        }
    }

    /// Those that were put off, once one of them could be the cheapest.
    pub(super) fn take_put_off_if_due(&mut self) -> Vec<usize> {
        let cheapest = self.priced.peek().map(|Reverse((price, _))| price.rank);
        if self.put_off_above.take_if(|above| cheapest.is_none_or(|rank| rank > *above)).is_none() {
            return Vec::new();
        }
        self.is_exhaustive = true;
        std::mem::take(&mut self.put_off)
    }

    pub(super) fn pop(&mut self) -> Option<(Loss, usize)> {
        self.priced.pop().map(|Reverse(offer)| offer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_put_off_comes_back_before_any_offer_above_the_ceiling_is_taken() {
        let mut offers = Offers::default();
        for (start, rank) in [(0, 30), (1, 10), (2, 20)] {
            offers.add(start, Some(Loss { rank, ..Loss::NONE }));
        }
        assert_eq!([4, 2].map(|places| offers.ceiling(places)), [None, Some(20)]);
        offers.put_off(vec![3, 4], Some(20));
        let mut next = || (offers.take_put_off_if_due(), offers.pop().map(|(_, start)| start));
        assert_eq!([next(), next(), next()], [(vec![], Some(1)), (vec![], Some(2)), (vec![3, 4], Some(0))]);
        assert_eq!(offers.ceiling(1), None, "nothing is put off twice");
    }
}
