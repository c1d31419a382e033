//! Which devices selectors match. That is remembered for each version of a slice, so only what is new is evaluated.

use std::{collections::HashMap, mem::take};

use berth_api::{Key, devices::ResourceSlice};

use crate::selector::{Evaluator, Selector, SelectorError};

/// For each device of a slice.
type Verdicts = Result<Vec<bool>, SelectorError>;

/// By the expressions, and then by the slice and its version.
type Known = HashMap<Vec<String>, HashMap<(Key, u64), Verdicts>>;

/// Pass the same one each time that an inventory is worked out.
#[derive(Default)]
pub struct Matches {
    earlier: Known,
    current: Known,
    compiled: HashMap<String, Result<Selector, SelectorError>>,
    evaluator: Option<Evaluator>,
}

impl Matches {
    pub(crate) fn cost(&mut self, expression: &str) -> Result<u64, SelectorError> {
        let compiled = self.compiled.entry(expression.to_owned()).or_insert_with(|| Selector::compile(expression));
        compiled.as_ref().map(|selector| selector.cost).map_err(Clone::clone)
    }

    /// The positions, among all the devices of `slices`, of those that pass every expression.
    pub(crate) fn select(
        &mut self,
        expressions: &[String],
        slices: &[&ResourceSlice],
    ) -> Result<Vec<usize>, SelectorError> {
        for expression in expressions {
            self.cost(expression)?;
        }
        let selectors: Vec<_> = expressions.iter().flat_map(|expression| &self.compiled[expression]).collect();
        let evaluator = match &mut self.evaluator {
            Some(evaluator) => evaluator,
            none => none.insert(Evaluator::new()?),
        };
        let mut earlier = self.earlier.remove(expressions).unwrap_or_default();
        let (current, mut all) = (self.current.entry(expressions.to_vec()).or_default(), Vec::new());
        for ResourceSlice { metadata, spec, .. } in slices {
            let evaluate = || spec.devices.iter().map(|it| evaluator.matches(&selectors, &spec.driver, it)).collect();
            let verdicts = current.entry((metadata.key(), metadata.version()));
            all.extend(verdicts.or_insert_with_key(|slice| earlier.remove(slice).unwrap_or_else(evaluate)).clone()?);
        }
        Ok(all.into_iter().enumerate().filter_map(|(position, matches)| matches.then_some(position)).collect())
    }

    /// Forgets whatever has not been asked for since the last call.
    pub(crate) fn sweep(&mut self) {
        self.earlier = take(&mut self.current);
        self.compiled.clear();
    }
}
