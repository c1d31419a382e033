//! Kueue's `resources.deviceClassMappings`.

use serde::Deserialize;

use super::Selector;
use crate::{Findings, Unread, syntax};

/// The name under which the devices of some classes have quota.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct DeviceClassMapping {
    pub name: String,
    pub device_class_names: Vec<String>,
    #[serde(default)]
    sources: Vec<Source>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    counter: Option<CounterSource>,
    capacity: Option<Unread>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CounterSource {
    pub name: String,
    pub driver: String,
    pub device_selector: Selector,
}

impl DeviceClassMapping {
    /// With none, each device is charged as one.
    pub fn counters(&self) -> impl Iterator<Item = &CounterSource> {
        self.sources.iter().filter_map(|source| source.counter.as_ref())
    }

    pub fn counts_devices(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn has(&self, class: &str) -> bool {
        self.device_class_names.iter().any(|listed| listed == class)
    }

    /// `earlier` are those before it in the list.
    pub fn check(&self, field: &str, earlier: &[Self], findings: &mut Findings) {
        findings.check(format_args!("{field}.name"), syntax::qualified_name(&self.name));
        if ["cpu", "pods"].contains(&self.name.as_str()) || earlier.iter().any(|other| other.name == self.name) {
            findings.refuse(format_args!("{field}.name"), format_args!("{:?} is in use already", self.name));
        }
        if self.device_class_names.is_empty() {
            findings.refuse(format_args!("{field}.deviceClassNames"), "must name a DeviceClass");
        }
        let charges_the_same = |other: &&Self| {
            self.counts_devices()
                || other.counts_devices()
                || self.counters().any(|own| other.counters().any(|counter| counter.name == own.name))
        };
        for (i, class) in self.device_class_names.iter().enumerate() {
            let field = format!("{field}.deviceClassNames[{i}]");
            findings.check(&field, syntax::dns_subdomain(class));
            if let Some(other) = earlier.iter().filter(charges_the_same).find(|other| other.has(class)) {
                findings.refuse(&field, format_args!("{class} is mapped to {} already", other.name));
            }
        }
        for (i, _) in self.sources.iter().enumerate().filter(|(_, it)| it.capacity.is_some() || it.counter.is_none()) {
            findings.refuse(format_args!("{field}.sources[{i}]"), "must be a counter: Berth does not charge capacity");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_class_is_mapped_once_unless_each_mapping_has_another_counter() {
        let counter = |name| json!([{"counter": {"name": name, "driver": "d", "deviceSelector": {"cel": {"expression": "true"}}}}]);
        let mapping = |name, class, sources: Value| {
            from_value::<DeviceClassMapping>(json!({"name": name, "deviceClassNames": [class], "sources": sources}))
                .unwrap()
        };
        let earlier = [mapping("gpus", "whole", json!([])), mapping("gpu.memory", "mig", counter("memory"))];
        let cases = [
            (mapping("gpu.compute", "mig", counter("compute")), ""),
            (mapping("more", "mig", counter("memory")), "m.deviceClassNames[0]: mig is mapped to gpu.memory already"),
            (mapping("more", "whole", counter("memory")), "m.deviceClassNames[0]: whole is mapped to gpus already"),
            (mapping("gpus", "nic", json!([])), "m.name: \"gpus\" is in use already"),
            (
                mapping("more", "nic", json!([{"capacity": {}}])),
                "m.sources[0]: must be a counter: Berth does not charge capacity",
            ),
        ];
        for (mapping, want) in cases {
            let mut findings = Findings::default();
            mapping.check("m", &earlier, &mut findings);
            assert_eq!(findings.errors.join("; "), want);
        }
    }
}
