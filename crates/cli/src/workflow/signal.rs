//! Answers a gate.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use berth_flyte::{WorkflowExt, execution::Signals, graph::NodeKind, literal, proto::SimpleType, time};
use berth_overview::execution::Report;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::executions::{Executions, explain, print};

impl Executions {
    pub(super) async fn signal(&self, name: &str, signal: &str, text: &str) -> anyhow::Result<()> {
        loop {
            let object = self.running(name).await?;
            let definition = object.definition().unwrap_or_default();
            let gates = definition.all_nodes().filter_map(|node| match definition.kind_of(node).ok()? {
                NodeKind::Approve(gate) => Some((&gate.signal_id, SimpleType::Boolean.into())),
                NodeKind::Signal(gate) => Some((&gate.signal_id, gate.r#type.clone()?)),
                _ => None,
            });
            let gates: BTreeMap<_, _> = gates.collect();
            let is_awaited = Report::of(&object, Timestamp::now())?.awaits(signal);
            let value = match gates.get(&signal.to_owned()) {
                Some(r#type) => {
                    let mut value = literal::typed(text, r#type);
                    time::fix_relative_times(&mut value, r#type, Timestamp::now());
                    literal::from_json(&value, r#type).map_err(|cause| anyhow!("signal {signal}: {cause}"))?;
                    value
                }
                // Only the controller knows the gates of a dynamic task or an offloaded workflow, and it checks them.
                None if is_awaited => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
                None => bail!("{name} has no signal {signal}; it has {:?}", gates.keys()),
            };
            let mut signals = Signals::read(object.metadata.annotation(Signals::ANNOTATION))?;
            if let Some(earlier) = signals.values.insert(signal.to_owned(), value.clone()) {
                ensure!(is_awaited || earlier == value, "signal {signal} has been sent already, as {earlier}");
            }
            let annotations = json!({Signals::ANNOTATION: serde_json::to_string(&signals)?});
            let patch =
                json!({"metadata": {"resourceVersion": object.metadata.resource_version, "annotations": annotations}});
            match self.api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                sent => return sent.map_err(explain).and_then(|_| print(&format!("{name} got {signal}={value}\n"))),
            }
        }
    }
}
