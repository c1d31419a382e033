//! The Helm chart, rendered without a cluster.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Cluster, Run, programs};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/berth");
pub const NAMESPACE: &str = "berth-system";

/// The objects of a release in [`NAMESPACE`], less its hooks. If the chart refuses the values, the error says why.
pub fn render(values: &Value) -> Result<Vec<Value>> {
    let mut helm = Command::new(programs::find("helm")?);
    helm.args(["template", "berth", FOLDER, "--namespace", NAMESPACE, "--no-hooks", "--values=-"]);
    let yaml = helm.envs([("KUBECONFIG", "/dev/null"), ("GOGC", "300")]).run_with_stdin(&values.to_string())?.stdout;
    let documents = yaml.split("\n---\n").map(serde_saphyr::from_str::<Value>);
    Ok(documents.filter(|document| !matches!(document, Ok(Value::Null))).collect::<Result<_, _>>()?)
}

/// `values`, with these controllers switched on and the others off.
pub fn with_only(controllers: &[&str], values: &Value) -> Result<Value> {
    let defaults: Value = serde_saphyr::from_str(&fs::read_to_string(format!("{FOLDER}/values.yaml"))?)?;
    let known = defaults["controllers"].as_object().context("the chart has no controllers")?;
    let mut values = values.clone();
    for name in known.keys().map(String::as_str).chain(controllers.iter().copied()) {
        values["controllers"][name]["enabled"] = controllers.contains(&name).into();
    }
    Ok(values)
}

/// `Null` if there is no such object.
pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap_or(&Value::Null)
}

/// The configuration file of the rendered manager.
pub fn config(objects: &[Value]) -> Result<&str> {
    let pod = &find(objects, "Deployment", "berth")["spec"]["template"];
    pod["metadata"]["annotations"]["berth.dev/config"].as_str().context("the chart renders no configuration")
}

/// Applies rendered objects and their namespace, and waits until their CRDs are served.
pub fn apply(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": ([&[namespace], objects].concat())});
    cluster.kubectl_with_stdin(&["apply", "--server-side", "--force-conflicts", "--filename=-"], &list.to_string())?;
    let established =
        r#"--output=jsonpath={range .items[*]}{.status.conditions[?(@.type=="Established")].status},{end}"#;
    crate::until("the CRDs to be served", || {
        let statuses = cluster.kubectl(&["get", "crds", established])?.stdout;
        ensure!(statuses.split_terminator(',').all(|status| status == "True"), "they are {statuses}");
        Ok(())
    })
}

/// Waits until the API server reaches the manager through both rendered webhook configurations, if there are any.
pub fn await_webhooks(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    let own_kind = |webhook: &Value| {
        let name = webhook["name"].as_str()?.strip_suffix(".all.berth.dev")?;
        let rule = &webhook["rules"][0];
        let version = format!("{}/{}", rule["apiGroups"][0].as_str()?, rule["apiVersions"][0].as_str()?);
        Some((version, &find(objects, "CustomResourceDefinition", name)["spec"]["names"]["kind"]))
    };
    let webhooks = find(objects, "MutatingWebhookConfiguration", "berth")["webhooks"].as_array();
    let Some((version, kind)) = webhooks.into_iter().flatten().find_map(own_kind) else { return Ok(()) };
    for name in ["berth-probe-mutate", "berth-probe-validate"] {
        let probe = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}).to_string();
        crate::until("the webhooks to answer", || {
            let create = ["create", "--dry-run=server", "--validate=false", "--filename=-"];
            let refusal = cluster.kubectl_with_stdin(&create, &probe).err().context("they are not called")?;
            ensure!(refusal.to_string().contains("Berth answers its own probe"), refusal);
            Ok(())
        })?;
    }
    Ok(())
}

/// Fails if a manager's log tells of a right that it lacks.
pub fn ensure_nothing_denied(log: &str) -> Result<()> {
    let signs = ["forbidden: User ", "cannot set blockOwnerDeletion", "cannot set an ownerRef"];
    // For up to 30 s after a CRD is made, the API server may refuse it as an owner, whatever the caller's rights.
    let is_denial = |line: &&str| signs.iter().any(|sign| line.contains(sign)) && !line.contains("find RESTMapping");
    let denials: Vec<_> = log.lines().filter(is_denial).take(10).collect();
    ensure!(denials.is_empty(), "the chart does not give the manager a right that it needs:\n{}", denials.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_of_a_kind_that_is_not_known_yet_is_no_missing_right() {
        for (line, is_denial) in [
            ("pods is forbidden: User \"berth\" cannot list", true),
            ("is forbidden: cannot set blockOwnerDeletion if an ownerReference refers to", true),
            ("is forbidden: cannot set blockOwnerDeletion in this case because cannot find RESTMapping for", false),
        ] {
            assert_eq!(ensure_nothing_denied(line).is_err(), is_denial, "{line}");
        }
    }
}
