//! A blocking JSON client. It is far quicker than kubectl, and shows the server's warnings and refusals.

use berth_e2e::Cluster;
use http::{Method, Request};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

/// The kinds that tests name without a version.
const GROUPS: [(&str, &[&str]); 8] = [
    (
        "kueue.x-k8s.io/v1beta2",
        &[
            "AdmissionCheck",
            "ClusterQueue",
            "Cohort",
            "LocalQueue",
            "MultiKueueCluster",
            "MultiKueueConfig",
            "ResourceFlavor",
            "Topology",
            "Workload",
            "WorkloadPriorityClass",
        ],
    ),
    ("admissionregistration.k8s.io/v1", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]),
    ("apiextensions.k8s.io/v1", &["CustomResourceDefinition"]),
    ("apps/v1", &["Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch/v1", &["Job"]),
    ("coordination.k8s.io/v1", &["Lease"]),
    ("node.k8s.io/v1", &["RuntimeClass"]),
    ("scheduling.k8s.io/v1", &["PriorityClass"]),
];

pub(crate) struct Api {
    client: kube::Client,
    runtime: Runtime,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) code: u16,
    pub(crate) body: Value,
    pub(crate) warnings: Vec<String>,
}

impl Reply {
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!(self.code < 300, "{}: {}", self.code, self.body["message"]);
        self.body
    }

    /// The message of a request that must have been refused.
    #[track_caller]
    pub(crate) fn refusal(self) -> String {
        assert!(self.code >= 400, "it was accepted: {}", self.body);
        self.body["message"].as_str().unwrap().to_owned()
    }
}

/// `kind` is `Kind`, or `group/version/Kind`. Returns the version and the name.
fn split(kind: &str) -> (&str, &str) {
    let known = || (GROUPS.iter().find(|(_, kinds)| kinds.contains(&kind)).map_or("v1", |(version, _)| version), kind);
    kind.rsplit_once('/').unwrap_or_else(known)
}

fn collection(kind: &str, namespace: &str) -> String {
    let (version, name) = split(kind);
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let name = name.to_lowercase().replace("topology", "topologie").replace("policy", "policie");
    format!("/{root}/{version}{scope}/{name}{}", if name.ends_with('s') { "es" } else { "s" })
}

/// `key` is `namespace/name` or `name`.
fn path(kind: &str, key: &str) -> String {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    format!("{}/{name}", collection(kind, namespace))
}

impl Api {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self::with(cluster, cluster.kubeconfig())
    }

    /// As the user of another of the cluster's kubeconfigs.
    pub(crate) fn with(cluster: &Cluster, kubeconfig: &std::path::Path) -> Self {
        // The runtime's thread stays in the network that it was made in.
        let connect = || {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            Ok(Self { client: runtime.block_on(cluster.client_from(kubeconfig))?, runtime })
        };
        cluster.in_network(connect).unwrap()
    }

    pub(crate) fn request(&self, method: Method, url: &str, content_type: &str, body: &Value) -> Reply {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(url).header("content-type", content_type).body(body.into()).unwrap();
        let client = self.client.clone();
        let exchange = async move {
            let (head, body) = client.send(request).await.unwrap().into_parts();
            let text = body.collect_bytes().await.unwrap();
            let warnings =
                head.headers.get_all("warning").iter().map(|warning| warning.to_str().unwrap().replace("\\\"", "\""));
            let body =
                serde_json::from_slice(&text).unwrap_or_else(|_| json!({"message": String::from_utf8_lossy(&text)}));
            Reply { code: head.status.as_u16(), body, warnings: warnings.collect() }
        };
        self.runtime.block_on(self.runtime.spawn(exchange)).unwrap()
    }

    /// `object` needs no `apiVersion` if its kind is well known. `query` may be empty.
    pub(crate) fn post(&self, object: &Value, query: &str) -> Reply {
        let mut object = object.clone();
        let kind = object["kind"].as_str().unwrap().to_owned();
        let version = object["apiVersion"].as_str().unwrap_or(split(&kind).0).to_owned();
        let url =
            collection(&format!("{version}/{kind}"), object["metadata"]["namespace"].as_str().unwrap_or_default());
        object["apiVersion"] = version.into();
        self.request(Method::POST, &format!("{url}?fieldValidation=Strict&{query}"), "application/json", &object)
    }

    #[track_caller]
    pub(crate) fn create(&self, object: &Value) -> Value {
        self.post(object, "").ok()
    }

    /// `Null` if there is no such object.
    #[track_caller]
    pub(crate) fn get(&self, kind: &str, key: &str) -> Value {
        let reply = self.request(Method::GET, &path(kind, key), "", &Value::Null);
        if reply.code == 404 { Value::Null } else { reply.ok() }
    }

    #[track_caller]
    pub(crate) fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let list = self.request(Method::GET, &collection(kind, namespace), "", &Value::Null).ok();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    /// A merge patch. One that has a `status` goes to that subresource.
    pub(crate) fn try_patch(&self, kind: &str, key: &str, patch: &Value) -> Reply {
        let url = path(kind, key) + if patch.get("status").is_some() { "/status" } else { "" };
        self.request(Method::PATCH, &url, "application/merge-patch+json", patch)
    }

    #[track_caller]
    pub(crate) fn patch(&self, kind: &str, key: &str, patch: &Value) -> Value {
        self.try_patch(kind, key, patch).ok()
    }

    /// A forced server-side apply of a status.
    pub(crate) fn apply_status(&self, kind: &str, key: &str, manager: &str, status: &Value) -> Reply {
        let (version, name) = split(kind);
        let body = json!({"apiVersion": version, "kind": name, "metadata": {"name": key.rsplit('/').next()}, "status": status});
        let url = format!("{}/status?force=true&fieldManager={manager}", path(kind, key));
        self.request(Method::PATCH, &url, "application/apply-patch+yaml", &body)
    }

    /// Dependents go in the background unless `query` says otherwise.
    pub(crate) fn try_delete(&self, kind: &str, key: &str, query: &str) -> Reply {
        let policy = if query.contains("propagationPolicy") { "" } else { "propagationPolicy=Background" };
        self.request(Method::DELETE, &format!("{}?{policy}&{query}", path(kind, key)), "", &Value::Null)
    }

    #[track_caller]
    pub(crate) fn delete(&self, kind: &str, key: &str) {
        self.try_delete(kind, key, "").ok();
    }
}
