//! The rules that a schema cannot state. Each function looks at one object, and at its old version on an update.
//!
//! The CRDs carry no CEL rules: the API server would run them on every status write, and the webhooks fail closed.

mod queues;
#[cfg(test)]
mod tests;
mod workload;

pub use queues::{admission_check, cluster_queue, cohort, local_queue, resource_flavor};
pub use workload::{pod_set, unsupported_annotations, workload};

use crate::{Findings, pod::Toleration, syntax};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

fn effect(field: &str, effect: &str, findings: &mut Findings) {
    if !EFFECTS.contains(&effect) {
        findings.refuse(format_args!("{field}.effect"), format_args!("{effect:?} is not one of {EFFECTS:?}"));
    }
}

fn tolerations(field: &str, tolerations: &[Toleration], findings: &mut Findings) {
    for (i, toleration) in tolerations.iter().enumerate() {
        let field = format!("{field}[{i}]");
        match toleration.operator.as_str() {
            "Exists" if !toleration.value.is_empty() => findings.refuse(&field, "operator Exists takes no value"),
            "" | "Equal" if toleration.key.is_empty() => findings.refuse(&field, "an empty key needs operator Exists"),
            "" | "Equal" | "Exists" => {}
            other => findings.refuse(&field, format_args!("operator {other:?} is not Equal or Exists")),
        }
        if !toleration.key.is_empty() {
            findings.check(format_args!("{field}.key"), syntax::qualified_name(&toleration.key));
        }
        findings.check(format_args!("{field}.value"), syntax::label_value(&toleration.value));
        if !toleration.effect.is_empty() {
            effect(&field, &toleration.effect, findings);
        }
        if toleration.toleration_seconds.is_some() && toleration.effect != "NoExecute" {
            findings.refuse(&field, "tolerationSeconds needs effect NoExecute");
        }
    }
}

fn frozen<T: PartialEq>(field: &str, new: &T, old: &T, when: &str, findings: &mut Findings) {
    if new != old {
        findings.refuse(field, format_args!("cannot change {when}"));
    }
}
