//! The numbers and tests that a declaration computes from a job.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::Value;

use super::path::{DeclarationError, Path, View};
use crate::job::JobError;

/// A whole number that is not negative.
#[derive(Clone, Debug)]
pub(super) enum Number {
    Fixed(u64),
    /// A path that can lead to several places gives their sum.
    At(Path),
    Of(Formula),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Formula {
    Sum(Vec<Number>),
    Product(Vec<Number>),
    Min(Vec<Number>),
    Max(Vec<Number>),
    /// Passes over paths that lead nowhere.
    FirstOf(Vec<Number>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Test {
    /// The status condition of this type is `True`.
    Condition(String),
    /// The path leads to something other than `false`, 0 or an empty string, list or object.
    IsSet(Path),
    Equals {
        path: Path,
        any_of: Vec<Value>,
    },
    AtLeast(Box<[Number; 2]>),
    Not(Box<Test>),
    Any(Vec<Test>),
    All(Vec<Test>),
}

impl Number {
    pub(super) fn compute(&self, view: View) -> Result<u64, JobError> {
        let formula = match self {
            Self::Fixed(number) => return Ok(*number),
            Self::At(path) if path.is_single() => return path.require(view, "a count", Value::as_u64),
            Self::At(path) => {
                let add = |sum: u64, value: &Value| Some(sum.saturating_add(value.as_u64()?));
                let sum = path.all(view).into_iter().try_fold(0, add);
                return sum.ok_or_else(|| JobError::NotCounts { path: path.resolve(view).to_string() });
            }
            Self::Of(formula) => formula,
        };
        let operands = formula.operands();
        let combine = match formula {
            Formula::Sum(_) => u64::saturating_add,
            Formula::Product(_) => u64::saturating_mul,
            Formula::Min(_) => u64::min,
            Formula::Max(_) => u64::max,
            Formula::FirstOf(_) => {
                let is_there = |number: &&Self| !matches!(number, Self::At(path) if path.find(view).is_none());
                return operands.iter().find(is_there).or(operands.last()).map_or(Ok(0), |first| first.compute(view));
            }
        };
        let values = operands.iter().map(|number| number.compute(view)).collect::<Result<Vec<_>, _>>()?;
        Ok(values.into_iter().reduce(combine).unwrap_or(0))
    }

    /// What is wrong with it, whatever the job.
    pub(super) fn check(&self, has_item: bool) -> Result<(), DeclarationError> {
        match self {
            Self::Fixed(_) => Ok(()),
            Self::At(path) => check_path(path, has_item),
            Self::Of(formula) => non_empty(formula.operands())?.iter().try_for_each(|number| number.check(has_item)),
        }
    }
}

impl Formula {
    fn operands(&self) -> &[Number] {
        let (Self::Sum(all) | Self::Product(all) | Self::Min(all) | Self::Max(all) | Self::FirstOf(all)) = self;
        all
    }
}

impl Test {
    /// A status fills in bit by bit, so what is missing makes a test false and is no error.
    pub(super) fn holds(&self, view: View) -> bool {
        match self {
            Self::Condition(_) => self.condition(view.job).is_some(),
            Self::IsSet(path) => path.all(view).into_iter().any(is_set),
            Self::Equals { path, any_of } => path.all(view).into_iter().any(|value| any_of.contains(value)),
            Self::AtLeast(pair) => {
                matches!(pair.each_ref().map(|number| number.compute(view)), [Ok(have), Ok(need)] if have >= need)
            }
            Self::Not(test) => !test.holds(view),
            Self::Any(tests) => tests.iter().any(|test| test.holds(view)),
            Self::All(tests) => tests.iter().all(|test| test.holds(view)),
        }
    }

    /// The condition that it names, if that is true.
    pub(super) fn condition<'a>(&self, job: &'a Value) -> Option<&'a Value> {
        let Self::Condition(r#type) = self else { return None };
        job["status"]["conditions"].as_array()?.iter().find(|each| each["type"] == *r#type && each["status"] == "True")
    }

    pub(super) fn check(&self, has_item: bool) -> Result<(), DeclarationError> {
        match self {
            Self::Condition(_) => Ok(()),
            Self::IsSet(path) => check_path(path, has_item),
            Self::Equals { path, any_of } => non_empty(any_of).and(check_path(path, has_item)),
            Self::AtLeast(pair) => pair.iter().try_for_each(|number| number.check(has_item)),
            Self::Not(test) => test.check(has_item),
            Self::Any(tests) | Self::All(tests) => non_empty(tests)?.iter().try_for_each(|test| test.check(has_item)),
        }
    }
}

pub(super) fn check_path(path: &Path, has_item: bool) -> Result<(), DeclarationError> {
    if path.uses_item() && !has_item { Err(DeclarationError::NeedsEach(path.clone())) } else { Ok(()) }
}

fn non_empty<T>(list: &[T]) -> Result<&[T], DeclarationError> {
    if list.is_empty() { Err(DeclarationError::EmptyList) } else { Ok(list) }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_u64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

// An untagged enum would hide the path and the cause of a mistake inside a formula.
impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberVisitor)
    }
}

struct NumberVisitor;

impl<'de> Visitor<'de> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a count, a path or a formula")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Number, E> {
        Ok(Number::Fixed(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Number, E> {
        text.to_owned().try_into().map(Number::At).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Number, A::Error> {
        Formula::deserialize(MapAccessDeserializer::new(map)).map(Number::Of)
    }
}
