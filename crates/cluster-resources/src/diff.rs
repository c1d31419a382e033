//! What a write would change, a line for each value.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// The server's bookkeeping, and ours.
const HIDDEN: [&str; 10] = [
    "apiVersion",
    "kind",
    "status",
    "metadata.name",
    "metadata.namespace",
    "metadata.creationTimestamp",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.uid",
];

pub(crate) fn lines(before: &Value, after: &Value) -> Vec<String> {
    let is_secret = after["kind"] == "Secret";
    let [before, after] = [before, after].map(|object| {
        let mut values = BTreeMap::new();
        flatten(object, String::new(), &mut values);
        values
    });
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
    let sides = changed.flat_map(|path| [('-', path, before.get(path)), ('+', path, after.get(path))]);
    let line = |(sign, path, value): (char, &String, Option<&&Value>)| match value? {
        _ if is_secret && !path.starts_with("metadata.labels") => Some(format!("{sign} {path}: (hidden)")),
        value => Some(format!("{sign} {path}: {value}")),
    };
    sides.filter_map(line).collect()
}

fn flatten<'a>(node: &'a Value, path: String, values: &mut BTreeMap<String, &'a Value>) {
    match node {
        _ if HIDDEN.contains(&path.as_str()) || path.starts_with("metadata.") && path.contains(".berth.dev/") => {}
        Value::Null => {}
        Value::Object(fields) if !fields.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            fields.iter().for_each(|(name, value)| flatten(value, format!("{path}{dot}{name}"), values));
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().for_each(|(index, item)| flatten(item, format!("{path}[{index}]"), values));
        }
        _ => drop(values.insert(path, node)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_shows_what_differs_and_no_secret() {
        let before = json!({"metadata": {"resourceVersion": "1"}, "spec": {"a": "1", "b": [1], "c": 1}});
        let after = json!({"metadata": {"resourceVersion": "2"}, "spec": {"a": "2", "b": [1, {}]}});
        assert_eq!(lines(&before, &after), ["- spec.a: \"1\"", "+ spec.a: \"2\"", "+ spec.b[1]: {}", "- spec.c: 1"]);
        assert_eq!(lines(&Value::Null, &json!({"kind": "Secret", "data": {"k": "Yg=="}})), ["+ data.k: (hidden)"]);
    }
}
