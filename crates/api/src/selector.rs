//! Label selectors, and the requirements that node affinity shares with them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Findings, Labels, object::null_as_default, syntax};

/// Selects objects whose labels meet every requirement. An empty selector selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub match_labels: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub key: String,
    /// `In`, `NotIn`, `Exists` or `DoesNotExist`.
    pub operator: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "null_as_default")]
    pub values: Vec<String>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn check(&self, field: &str, findings: &mut Findings) {
        syntax::check_labels(&format!("{field}.matchLabels"), &self.match_labels, findings);
        for (i, Requirement { key, operator, values }) in self.match_expressions.iter().enumerate() {
            let field = format!("{field}.matchExpressions[{i}]");
            findings.check(format_args!("{field}.key"), syntax::qualified_name(key));
            findings.check(format_args!("{field}.values"), values.iter().try_for_each(|v| syntax::label_value(v)));
            match (operator.as_str(), values.is_empty()) {
                ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
                ("In" | "NotIn", true) => findings.refuse(field, format_args!("{operator} needs values")),
                ("Exists" | "DoesNotExist", false) => {
                    findings.refuse(field, format_args!("{operator} takes no values"));
                }
                _ => findings.refuse(field, format_args!("{operator:?} is not In, NotIn, Exists or DoesNotExist")),
            }
        }
    }
}

impl Requirement {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.is_met_by(labels.get(&self.key).map(String::as_str))
    }

    /// For the value of its key. Also knows node affinity's `Gt` and `Lt`. An unknown operator matches nothing.
    pub fn is_met_by(&self, label: Option<&str>) -> bool {
        let number = |text: Option<&str>| text?.parse::<i64>().ok();
        let numbers = || number(label).zip(number(self.values.first().map(String::as_str)));
        let is_listed = || self.values.iter().any(|value| Some(value.as_str()) == label);
        match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => numbers().is_some_and(|(label, bound)| label > bound),
            "Lt" => numbers().is_some_and(|(label, bound)| label < bound),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_matches_as_kubernetes_does() {
        let labels = Labels::from([("gpus".to_owned(), "8".to_owned())]);
        let cases = [
            ("gpus", "In", "8", true),
            ("gpus", "In", "4", false),
            ("gpus", "NotIn", "8", false),
            ("zone", "NotIn", "a", true),
            ("gpus", "Exists", "", true),
            ("zone", "DoesNotExist", "", true),
            ("gpus", "Gt", "4", true),
            ("gpus", "Lt", "8", false),
            ("gpus", "Gt", "many", false),
            ("gpus", "Near", "8", false),
        ];
        for (key, operator, value, want) in cases {
            let requirement = Requirement { key: key.into(), operator: operator.into(), values: vec![value.into()] };
            assert_eq!(requirement.matches(&labels), want, "{requirement:?}");
        }
    }
}
