//! Amounts by flavor and resource.

use berth_api::Amount;
use foldhash::HashMap;
use smallvec::SmallVec;

/// One resource of one flavor, `fr` for short. Those of a resource sort together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlavorResource {
    pub(super) resource: usize,
    flavor: usize,
}

/// Gives flavors and resources numbers, so that the arithmetic never compares strings.
#[derive(Clone, Default)]
pub(crate) struct Names {
    names: Vec<String>,
    numbers: HashMap<String, usize>,
}

impl Names {
    pub(crate) fn intern(&mut self, flavor: &str, resource: &str) -> FlavorResource {
        FlavorResource { flavor: self.number(flavor), resource: self.number(resource) }
    }

    pub(crate) fn find(&self, flavor: &str, resource: &str) -> Option<FlavorResource> {
        Some(FlavorResource { flavor: *self.numbers.get(flavor)?, resource: *self.numbers.get(resource)? })
    }

    /// The flavor and the resource.
    pub(crate) fn of(&self, fr: FlavorResource) -> (&str, &str) {
        (&self.names[fr.flavor], &self.names[fr.resource])
    }

    pub(super) fn number(&mut self, name: &str) -> usize {
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        self.names.push(name.to_owned());
        self.numbers.insert(name.to_owned(), self.names.len() - 1);
        self.names.len() - 1
    }
}

/// Most Workloads ask for CPUs, memory and an accelerator, and the scheduler copies these all the time.
pub(crate) type PerResource<T> = SmallVec<[T; 3]>;

/// Sorted, with no zeros.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Usage(PerResource<(FlavorResource, Amount)>);

impl Usage {
    pub(crate) fn get(&self, fr: FlavorResource) -> Amount {
        self.0.binary_search_by_key(&fr, |entry| entry.0).map_or(0, |i| self.0[i].1)
    }

    pub(crate) fn add(&mut self, fr: FlavorResource, amount: Amount) {
        match self.0.binary_search_by_key(&fr, |entry| entry.0) {
            Ok(i) if self.0[i].1 + amount == 0 => drop(self.0.remove(i)),
            Ok(i) => self.0[i].1 += amount,
            Err(i) if amount != 0 => self.0.insert(i, (fr, amount)),
            Err(_) => {}
        }
    }

    /// `sign` is 1 to add and -1 to take away.
    pub(crate) fn add_all(&mut self, other: &Self, sign: Amount) {
        for (fr, amount) in other.iter() {
            self.add(fr, sign * amount);
        }
    }

    /// Lowers each amount to that of `other`, which has the same flavor resources.
    pub(crate) fn lower_to(&mut self, other: &Self) {
        for ((_, amount), (_, lower)) in self.0.iter_mut().zip(other.iter()) {
            *amount = lower.min(*amount);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (FlavorResource, Amount)> + Clone {
        self.0.iter().copied()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = FlavorResource> + Clone {
        self.iter().map(|(fr, _)| fr)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<(FlavorResource, Amount)> for Usage {
    fn from_iter<I: IntoIterator<Item = (FlavorResource, Amount)>>(amounts: I) -> Self {
        let mut usage = Self::default();
        for (fr, amount) in amounts {
            usage.add(fr, amount);
        }
        usage
    }
}
