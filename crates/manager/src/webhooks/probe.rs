//! Dry runs that only our webhooks refuse with this code, which shows that the API server calls them.

use berth_api::Kind;
use berth_runtime::{
    Api, ApiError,
    webhook::{Owner, Phase, Review, Webhook},
};
use serde_json::json;

pub(super) const ANSWER: &str = "Berth answers its own probe";
/// The API server passes a webhook's code on, and never gives this one itself.
pub(super) const CODE: u16 = 418;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("the API server does not call them yet")]
    NotCalled,
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub(crate) struct Probe {
    kind: Kind,
    phase: Phase,
}

fn name(phase: Phase) -> String {
    format!("berth-probe-{phase:?}").to_lowercase()
}

pub(super) fn is_probe(hook: &Webhook, review: &Review) -> bool {
    review.dry_run && review.name == name(hook.phase)
}

impl Probe {
    /// One for each of the two configurations, through a kind that both review.
    pub(super) fn of(hooks: &[Webhook]) -> Vec<Self> {
        let hook = hooks.iter().find(|hook| hook.owner == Owner::Berth && hook.phase == Phase::Mutate);
        let both =
            |hook: &Webhook| [Phase::Mutate, Phase::Validate].map(|phase| Self { kind: hook.kind.clone(), phase });
        hook.into_iter().flat_map(both).collect()
    }

    pub(crate) fn mutating(kind: Kind) -> Self {
        Self { kind, phase: Phase::Mutate }
    }

    pub(crate) async fn send(&self, api: &Api, namespace: &str) -> Result<(), ProbeError> {
        let Self { kind, phase } = self;
        let is_namespaced = api.is_namespaced(&kind.api_version, &kind.name).await? == Some(true);
        let url = format!("{}?dryRun=All", kind.collection_path(if is_namespaced { namespace } else { "" }));
        let object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name(*phase)}});
        match api.ask(&url, &object).await {
            Err(error) if error.code() == Some(CODE) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(ProbeError::NotCalled),
        }
    }
}
