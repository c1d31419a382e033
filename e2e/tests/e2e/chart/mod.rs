//! The Helm chart: what it renders, what that allows, and its life on a real node.

mod closed;
mod manual;
mod oldest;
mod outage;
mod packing;
mod release;
mod rendering;
mod rights;

use anyhow::Result;
use berth_e2e::{Cluster, chart};
use serde_json::Value;

use crate::kit::Api;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const CONFIGURATIONS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

/// `helm install` or `helm upgrade`.
fn helm(cluster: &Cluster, verb: &str, values: &Value, flags: &[&str]) -> Result<()> {
    let values = format!("--values={}", cluster.write_file("values.json", &values.to_string())?.display());
    let release = [verb, "berth", chart::FOLDER, "--namespace", chart::NAMESPACE, "--create-namespace", &values];
    cluster.helm(&[&release, flags].concat()).map(drop)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The `clientConfig` of every admission and conversion webhook in the cluster.
pub(crate) fn client_configs(api: &Api) -> Vec<Value> {
    let configurations = CONFIGURATIONS.map(|kind| api.list(kind, "")).concat();
    let crds = api.list("CustomResourceDefinition", "");
    let admission = configurations.iter().flat_map(|configuration| items(&configuration["webhooks"]));
    let conversion = crds.iter().filter_map(|crd| crd["spec"]["conversion"].get("webhook"));
    admission.chain(conversion).map(|webhook| webhook["clientConfig"].clone()).collect()
}
