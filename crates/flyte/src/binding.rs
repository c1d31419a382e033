//! Bindings: how a node's inputs are made of constants and of other nodes' outputs.

use std::sync::Arc;

use prost::Message;

use crate::{
    attribute::{self, AttributeError},
    proto::{
        Binding, BindingData, BindingDataCollection, BindingDataMap, Literal, LiteralMap, OutputReference,
        PromiseAttribute, binding_data::Value as Data, literal::Value, promise_attribute::Value as Step,
    },
};

#[derive(Debug, thiserror::Error)]
#[error("{var}: {cause}")]
pub struct BindingError {
    var: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("it is bound to nothing")]
    Unbound,
    #[error("the values are larger than the limit on outputs")]
    TooLarge,
    #[error("its attribute path has more than {MAX_STEPS} steps")]
    PathTooLong,
    #[error("node {node} has no output {name:?}")]
    NoOutput { node: String, name: String },
    #[error(transparent)]
    Attribute(AttributeError),
}

/// Where promised values come from. An error of its own, such as "not read yet", passes through untouched.
pub trait Upstream {
    type Error: From<BindingError>;

    /// A node's outputs, and the name that `var` has among them.
    fn outputs(&mut self, node: &str, var: &str) -> Result<(Arc<LiteralMap>, String), Self::Error>;

    fn offloaded(&mut self, uri: &str) -> Result<Literal, Self::Error>;
}

impl Binding {
    pub fn constant(var: &str, literal: Literal) -> Self {
        Self { var: var.to_owned(), binding: Some(constant(literal)) }
    }

    pub fn promises(&self) -> Vec<&OutputReference> {
        let (mut found, mut open) = (Vec::new(), Vec::from_iter(&self.binding));
        while let Some(data) = open.pop() {
            match &data.value {
                Some(Data::Promise(promise)) => found.push(promise),
                Some(Data::Collection(list)) => open.extend(&list.bindings),
                Some(Data::Map(map)) => open.extend(map.bindings.values()),
                _ => {}
            }
        }
        found
    }
}

fn constant(literal: Literal) -> BindingData {
    let value = literal.value.map(|value| match value {
        Value::Scalar(scalar) => Data::Scalar(*scalar),
        Value::OffloadedMetadata(offloaded) => Data::OffloadedMetadata(offloaded),
        Value::Collection(list) => {
            Data::Collection(BindingDataCollection { bindings: list.literals.into_iter().map(constant).collect() })
        }
        Value::Map(map) => {
            let bindings = map.literals.into_iter().map(|(key, value)| (key, constant(value))).collect();
            Data::Map(BindingDataMap { bindings })
        }
    });
    BindingData { value }
}

/// `limit` bounds the bytes that promises bring in, since one output can be promised any number of times.
pub fn resolve<'a, P: Upstream>(
    bindings: impl IntoIterator<Item = &'a Binding>,
    upstream: &mut P,
    limit: usize,
) -> Result<LiteralMap, P::Error> {
    let mut resolver = Resolver { upstream, room: limit, var: "" };
    let mut resolved = LiteralMap::default();
    for Binding { var, binding } in bindings {
        resolver.var = var;
        let data = binding.as_ref().ok_or_else(|| resolver.fail(Cause::Unbound))?;
        resolved.literals.insert(var.clone(), resolver.data(data)?);
    }
    Ok(resolved)
}

const MAX_STEPS: usize = 16;

struct Resolver<'a, P> {
    upstream: &'a mut P,
    room: usize,
    var: &'a str,
}

impl<P: Upstream> Resolver<'_, P> {
    fn fail(&self, cause: Cause) -> P::Error {
        BindingError { var: self.var.to_owned(), cause }.into()
    }

    fn data(&mut self, data: &BindingData) -> Result<Literal, P::Error> {
        Ok(match data.value.as_ref().ok_or_else(|| self.fail(Cause::Unbound))? {
            Data::Scalar(scalar) => Value::Scalar(scalar.clone().into()).into(),
            Data::OffloadedMetadata(offloaded) => Value::OffloadedMetadata(offloaded.clone()).into(),
            Data::Collection(list) => {
                Literal::list(list.bindings.iter().map(|each| self.data(each)).collect::<Result<_, _>>()?)
            }
            Data::Map(map) => {
                let entries = map.bindings.iter().map(|(key, each)| Ok((key.clone(), self.data(each)?)));
                Literal::map(entries.collect::<Result<_, P::Error>>()?)
            }
            Data::Promise(promise) => {
                let literal = self.promise(promise)?;
                let room = self.room.checked_sub(literal.encoded_len());
                self.room = room.ok_or_else(|| self.fail(Cause::TooLarge))?;
                literal
            }
        })
    }

    fn promise(&mut self, promise: &OutputReference) -> Result<Literal, P::Error> {
        // An offloaded value can lead back to itself, so only this bounds the descent.
        if promise.attr_path.len() > MAX_STEPS {
            return Err(self.fail(Cause::PathTooLong));
        }
        let (var, index) = split_index(&promise.var);
        let (outputs, name) = self.upstream.outputs(&promise.node_id, var)?;
        let absent = || self.fail(Cause::NoOutput { node: promise.node_id.clone(), name: name.clone() });
        let literal = outputs.literals.get(&name).ok_or_else(absent)?;
        let index = index.map(|index| PromiseAttribute { value: Some(Step::IntValue(index)) });
        self.follow(literal, &index.into_iter().chain(promise.attr_path.iter().cloned()).collect::<Vec<_>>())
    }

    fn follow(&mut self, literal: &Literal, path: &[PromiseAttribute]) -> Result<Literal, P::Error> {
        let Some((step, rest)) = path.split_first() else { return Ok(literal.clone()) };
        let fetched = literal.offloaded().map(|uri| self.upstream.offloaded(uri)).transpose()?;
        let literal = fetched.as_ref().unwrap_or(literal).plain();
        let next = match (&literal.value, &step.value) {
            (Some(Value::Map(map)), Some(Step::StringValue(key))) => map.literals.get(key),
            (Some(Value::Collection(list)), Some(Step::IntValue(index))) => attribute::item(&list.literals, *index),
            _ => return attribute::follow(literal.scalar(), path).map_err(|cause| self.fail(Cause::Attribute(cause))),
        };
        self.follow(next.ok_or_else(|| self.fail(Cause::Attribute(attribute::missing(step))))?, rest)
    }
}

/// Older objects write an item of an output as `[index].var`.
pub(crate) fn split_index(var: &str) -> (&str, Option<i32>) {
    let parts = var.strip_prefix('[').and_then(|rest| rest.split_once("]."));
    parts.and_then(|(index, var)| Some((var, Some(index.parse().ok()?)))).unwrap_or((var, None))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    struct One(Arc<LiteralMap>);

    impl Upstream for One {
        type Error = BindingError;

        fn outputs(&mut self, _: &str, var: &str) -> Result<(Arc<LiteralMap>, String), BindingError> {
            Ok((self.0.clone(), var.to_owned()))
        }

        fn offloaded(&mut self, uri: &str) -> Result<Literal, BindingError> {
            Ok(self.0.literals[uri].clone())
        }
    }

    #[test]
    fn a_path_leads_through_lists_maps_and_dataclasses() {
        let record = json!({"n": 3, "xs": [1, 2], "inner": {"word": "hi"}});
        let packed = attribute::pack(&attribute::from_json(&record));
        let outputs = json!({"literals": {
            "list": {"collection": {"literals": [{"map": {"literals": {"k": packed}}}]}},
            "old": {"scalar": {"generic": record}},
            "far": {"offloadedMetadata": {"uri": "list"}},
        }});
        let mut upstream = One(Arc::new(serde_json::from_value(outputs).unwrap()));
        let mut follow = |var: &str, path: Json, limit| {
            let step = |step: &Json| json!({if step.is_string() { "stringValue" } else { "intValue" }: step});
            let path: Vec<_> = path.as_array().unwrap().iter().map(step).collect();
            let binding = json!({"var": "x", "binding": {"promise": {"nodeId": "n0", "var": var, "attrPath": path}}});
            let resolved = resolve([&serde_json::from_value(binding).unwrap()], &mut upstream, limit);
            resolved.map(|map| map.literals["x"].clone()).map_err(|error| error.to_string())
        };
        let three = Literal::from(crate::proto::primitive::Value::Integer(3));
        let cases = [
            ("list", json!([0, "k", "n"]), Ok(three.clone())),
            ("far", json!([-1, "k", "n"]), Ok(three.clone())),
            ("[0].list", json!(["k", "n"]), Ok(three.clone())),
            ("old", json!(["n"]), Ok(three)),
            ("list", json!([0, "k", "xs"]), Ok(Literal::list([1, 2].map(|n| attribute::pack(&n.into())).into()))),
            ("list", json!([0, "k", "inner"]), Ok(attribute::pack(&attribute::from_json(&record["inner"])))),
            ("list", json!([1]), Err("x: there is no item 1")),
            ("list", json!([0, "k", "n", "m"]), Err("x: there is no attribute \"m\"")),
            ("far", json!(vec![0; 17]), Err("x: its attribute path has more than 16 steps")),
            ("nope", json!([]), Err("x: node n0 has no output \"nope\"")),
        ];
        for (var, path, want) in cases {
            assert_eq!(follow(var, path.clone(), 999), want.map_err(str::to_owned), "{var} {path}");
        }
        assert_eq!(follow("old", json!(["inner"]), 999).unwrap().to_json(), record["inner"]);
        assert_eq!(follow("list", json!([]), 9), Err("x: the values are larger than the limit on outputs".into()));
    }
}
