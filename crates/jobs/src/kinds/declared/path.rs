//! Paths into a job's JSON, such as `spec.groups[*].replicas` or `status.conditions[type=Ready].status`.

use std::fmt;

use berth_api::DecodeError;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::job::JobError;

/// Stands for the entry of a pod set's `each`.
const ITEM: &str = "item";
/// Stands for the pod set's name, as the value in a filter.
const NAME: &str = "$name";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Path(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    /// A field of an object, or a position in a list.
    Key(String),
    Every,
    Where {
        field: String,
        value: String,
    },
}

/// What is wrong with a part of a declaration, whatever the job.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum DeclarationError {
    #[error("{0:?} is not a path such as spec.groups[0].size")]
    MalformedPath(String),
    #[error("{0:?} must start with metadata, spec, status or {ITEM}")]
    UnknownRoot(String),
    #[error("{0} needs a pod set that has `each`")]
    NeedsEach(Path),
    #[error("{0} must lead to one place in the spec")]
    NotWritable(Path),
    #[error("has an empty list")]
    EmptyList,
    #[error("needs a container")]
    NoContainer,
    #[error(transparent)]
    PodSpec(#[from] DecodeError),
}

/// A job, and the pod set of it that is being read.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) job: &'a Value,
    pub(super) item: Option<&'a Path>,
    pub(super) name: &'a str,
}

impl<'a> From<&'a Value> for View<'a> {
    fn from(job: &'a Value) -> Self {
        Self { job, item: None, name: "" }
    }
}

impl TryFrom<String> for Path {
    type Error = DeclarationError;

    fn try_from(text: String) -> Result<Self, DeclarationError> {
        let path = Self(steps(&text).ok_or_else(|| DeclarationError::MalformedPath(text.clone()))?);
        // Only these parts of a job are cached.
        if ["metadata", "spec", "status", ITEM].into_iter().any(|root| path.starts_with(root)) {
            Ok(path)
        } else {
            Err(DeclarationError::UnknownRoot(text))
        }
    }
}

fn steps(text: &str) -> Option<Vec<Step>> {
    let (text, mut steps) = (format!(".{text}"), Vec::new());
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (step, after) = if let Some(bracketed) = rest.strip_prefix('[') {
            let (inside, after) = bracketed.split_once(']').filter(|(inside, _)| !inside.is_empty())?;
            let step = match inside.split_once('=') {
                Some((field, value)) if is_plain(field) => Step::Where { field: field.into(), value: value.into() },
                Some(_) => return None,
                None if inside == "*" => Step::Every,
                None => Step::Key(inside.into()),
            };
            (step, after)
        } else {
            let dotted = rest.strip_prefix('.')?;
            let (field, after) = dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
            (is_plain(field).then(|| Step::Key(field.into()))?, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn is_plain(field: &str) -> bool {
    field.starts_with(char::is_alphabetic) && field.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}

impl Path {
    pub(super) fn starts_with(&self, root: &str) -> bool {
        matches!(self.0.first(), Some(Step::Key(key)) if key == root)
    }

    /// Whether it can lead to one place at most.
    pub(super) fn is_single(&self) -> bool {
        self.0.iter().all(|step| matches!(step, Step::Key(_)))
    }

    pub(super) fn uses_item(&self) -> bool {
        self.starts_with(ITEM)
    }

    pub(super) fn join(&self, key: String) -> Self {
        Self([self.0.as_slice(), &[Step::Key(key)]].concat())
    }

    /// The path with `item` spelled out.
    pub(super) fn resolve(&self, view: View) -> Self {
        match view.item.filter(|_| self.uses_item()) {
            Some(item) => Self([&item.0, &self.0[1..]].concat()),
            None => self.clone(),
        }
    }

    /// Everything that it leads to, less nulls.
    pub(super) fn all<'a>(&self, view: View<'a>) -> Vec<&'a Value> {
        let follow = |values: Vec<&'a Value>, step: &Step| -> Vec<&'a Value> {
            let values = values.into_iter();
            match step {
                Step::Key(key) => values.filter_map(|value| child(value, key)).collect(),
                Step::Every => values.flat_map(children).collect(),
                Step::Where { field, value } => {
                    let wanted = if value == NAME { view.name } else { value };
                    values.flat_map(children).filter(|entry| entry[field] == wanted).collect()
                }
            }
        };
        let mut found = self.resolve(view).0.iter().fold(vec![view.job], follow);
        found.retain(|value| !value.is_null());
        found
    }

    pub(super) fn find<'a>(&self, view: View<'a>) -> Option<&'a Value> {
        self.all(view).pop()
    }

    /// What it leads to, as `read` takes it.
    pub(super) fn require<'a, T>(
        &self,
        view: View<'a>,
        expected: &'static str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, JobError> {
        let path = || self.resolve(view).to_string();
        let found = self.find(view).ok_or_else(|| JobError::Missing { path: path(), expected })?;
        read(found).ok_or_else(|| JobError::WrongType { path: path(), expected })
    }

    /// The place that it leads to, with any missing objects on the way made.
    pub(super) fn entry<'a>(&self, job: &'a mut Value) -> Result<&'a mut Value, JobError> {
        let descend = |place: &'a mut Value, step: &Step| {
            if place.is_null() {
                *place = Map::new().into();
            }
            match (place, step) {
                (Value::Object(fields), Step::Key(key)) => Some(fields.entry(key).or_insert(Value::Null)),
                (Value::Array(items), Step::Key(key)) => items.get_mut(key.parse::<usize>().ok()?),
                _ => None,
            }
        };
        self.0.iter().try_fold(job, descend).ok_or_else(|| JobError::NotWritable { path: self.to_string() })
    }
}

fn child<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?))
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(i, step)| match step {
            Step::Key(key) if i == 0 => write!(f, "{key}"),
            Step::Key(key) if is_plain(key) => write!(f, ".{key}"),
            Step::Key(key) => write!(f, "[{key}]"),
            Step::Every => write!(f, "[*]"),
            Step::Where { field, value } => write!(f, "[{field}={value}]"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_leads_to_fields_positions_and_matching_entries() {
        let job = json!({"spec": {"a.b/c": 1, "map": {"x": 2, "y": null}, "list": [{"name": "p", "n": 3}, {"name": "q", "n": 4}, 5]}});
        let item = Path::try_from("spec.list[1]".to_owned()).unwrap();
        let cases: [(_, &[i32]); 9] = [
            ("spec[a.b/c]", &[1]),
            ("spec.map[*]", &[2]),
            ("spec.list[0].n", &[3]),
            ("spec.list[*].n", &[3, 4]),
            ("spec.list[name=p].n", &[3]),
            ("spec.list[name=$name].n", &[4]),
            ("item.n", &[4]),
            ("spec.list[9].n", &[]),
            ("spec.map.x.deeper[*]", &[]),
        ];
        for (text, want) in cases {
            let path = Path::try_from(text.to_owned()).unwrap();
            assert_eq!(json!(path.all(View { job: &job, item: Some(&item), name: "q" })), json!(want), "{text}");
            assert_eq!(path.to_string(), text);
        }
    }

    #[test]
    fn malformed_paths_are_refused() {
        for text in ["", ".spec", "spec.", "spec..a", "spec[", "spec[]", "spec[0]a", "spec.*", "spec[=x]", "data.a"] {
            assert!(Path::try_from(text.to_owned()).unwrap_err().to_string().contains(&format!("{text:?}")), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_path_prints_as_it_reads_and_finds_what_was_put_there(
            text in r"spec(\.[abé]|\[([01*]|a\.b|a=b|a=\$name)\]){0,5}(\PC|[.\[\]=]){0,2}",
        ) {
            let Ok(path) = Path::try_from(text) else { return Ok(()) };
            prop_assert_eq!(Path::try_from(path.to_string()), Ok(path.clone()));
            let mut job = json!({"spec": {"a": [{"a": "b"}, 1], "b": "text"}});
            if path.entry(&mut job).map(|place| *place = "here".into()).is_ok() {
                prop_assert_eq!(path.all((&job).into()), ["here"]);
            }
        }
    }
}
