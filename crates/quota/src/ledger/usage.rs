//! Amounts by flavor and resource.

use std::collections::HashMap;

use berth_api::Amount;

/// One resource of one flavor. The slots of a resource sort together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    pub(super) resource: usize,
    flavor: usize,
}

/// Gives flavors and resources numbers, so that the arithmetic never compares strings.
#[derive(Default)]
pub(crate) struct Slots {
    names: Vec<String>,
    numbers: HashMap<String, usize>,
}

impl Slots {
    pub(crate) fn slot(&mut self, flavor: &str, resource: &str) -> Slot {
        Slot { flavor: self.number(flavor), resource: self.number(resource) }
    }

    /// The flavor and the resource.
    pub(crate) fn names(&self, slot: Slot) -> (&str, &str) {
        (&self.names[slot.flavor], &self.names[slot.resource])
    }

    fn number(&mut self, name: &str) -> usize {
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        self.names.push(name.to_owned());
        self.numbers.insert(name.to_owned(), self.names.len() - 1);
        self.names.len() - 1
    }
}

/// Sorted by slot, with no zeros.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Usage(Vec<(Slot, Amount)>);

impl Usage {
    pub(crate) fn get(&self, slot: Slot) -> Amount {
        self.0.binary_search_by_key(&slot, |entry| entry.0).map_or(0, |i| self.0[i].1)
    }

    pub(crate) fn add(&mut self, slot: Slot, amount: Amount) {
        match self.0.binary_search_by_key(&slot, |entry| entry.0) {
            Ok(i) if self.0[i].1 + amount == 0 => drop(self.0.remove(i)),
            Ok(i) => self.0[i].1 += amount,
            Err(i) if amount != 0 => self.0.insert(i, (slot, amount)),
            Err(_) => {}
        }
    }

    /// `sign` is 1 to add and -1 to take away.
    pub(crate) fn add_all(&mut self, other: &Self, sign: Amount) {
        other.iter().for_each(|(slot, amount)| self.add(slot, sign * amount));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Slot, Amount)> + Clone {
        self.0.iter().copied()
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + Clone {
        self.iter().map(|(slot, _)| slot)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<(Slot, Amount)> for Usage {
    fn from_iter<I: IntoIterator<Item = (Slot, Amount)>>(amounts: I) -> Self {
        let mut usage = Self::default();
        amounts.into_iter().for_each(|(slot, amount)| usage.add(slot, amount));
        usage
    }
}
