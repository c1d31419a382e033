//! Rules for the fields that several kinds have.

use crate::{Findings, pod::Toleration, syntax};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub(super) fn effect(field: &str, effect: &str, findings: &mut Findings) {
    if !EFFECTS.contains(&effect) {
        findings.refuse(format_args!("{field}.effect"), format_args!("{effect:?} is not one of {EFFECTS:?}"));
    }
}

pub(super) fn tolerations(field: &str, tolerations: &[Toleration], findings: &mut Findings) {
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

pub(super) fn frozen<T: PartialEq>(field: &str, new: &T, old: &T, when: &str, findings: &mut Findings) {
    if new != old {
        findings.refuse(field, format_args!("cannot change {when}"));
    }
}
