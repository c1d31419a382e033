//! Who the caller is, and what they may still read. The API server checks both only when a watch begins.

use berth_api::Kind;
use berth_nodes::autoscaler;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{error::ReadError, reader::Reader};

/// Each takes a connection of its own.
const REVIEWS_AT_ONCE: usize = 4;

impl Reader {
    /// The caller's name, as the API server knows it.
    pub async fn user(&self) -> Result<String, ReadError> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = self.api.ask("/apis/authentication.k8s.io/v1/selfsubjectreviews?", &review).await;
        let answer = answer.map_err(|error| self.explain(error))?;
        Ok(answer["status"]["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
    }

    /// Whether the caller may list each of these kinds in its namespace, which is empty for all.
    pub async fn may_list(&self, kinds: &[(Kind, String)]) -> Result<bool, ReadError> {
        let url = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews?";
        let reviews: Vec<_> = kinds.iter().map(|(kind, namespace)| review(kind, namespace)).collect();
        let answers = stream::iter(reviews).map(|review| async move { self.api.ask(url, &review).await });
        let is_allowed = |answer: Value| std::future::ready(answer["status"]["allowed"] == true);
        answers.buffer_unordered(REVIEWS_AT_ONCE).try_all(is_allowed).await.map_err(|error| self.explain(error))
    }
}

fn review(kind: &Kind, namespace: &str) -> Value {
    // Only one ConfigMap is listed, by its name, and a role may allow no more than that.
    let name = (*kind == autoscaler::CONFIG_MAP).then(|| autoscaler::status_key().name().to_owned());
    let attributes =
        json!({"verb": "list", "group": kind.group(), "resource": kind.plural, "namespace": namespace, "name": name});
    json!({"spec": {"resourceAttributes": attributes}})
}
