//! Finds what `register` has stored in a namespace.

use anyhow::{Context, anyhow, bail};
use berth_api::{Kind, Meta, kinds, text::suggestion, workflow::WorkflowPackage};
use berth_flyte::{Package, compile::Registration, registry};
use berth_overview::{moment, some_of};
use jiff::Timestamp;
use kube::api::ListParams;
use serde::{Serialize, de::DeserializeOwned};

use super::executions::{Executions, dynamic, explain};
use crate::output::Format;

/// One version of a launch plan.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    name: String,
    version: String,
    registered_at: Timestamp,
    package: String,
}

#[derive(Serialize)]
struct Plans {
    plans: Vec<Plan>,
}

pub(super) fn convert<T: DeserializeOwned>(object: &impl Serialize) -> anyhow::Result<T> {
    Ok(berth_api::decode(&serde_json::to_string(object)?)?)
}

/// For a request that names no object, or creates one.
pub(super) fn explain_for(kind: &Kind, error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status)
            if status.code == 404 && status.details.as_ref().is_none_or(|missing| missing.kind != "namespaces") =>
        {
            anyhow!("the cluster has no {} kind; switch on Berth's workflow controller, or upgrade it", kind.name)
        }
        other => explain(other),
    }
}

impl Executions {
    /// A few at a time, since each can be large.
    pub(super) async fn list_all<T: DeserializeOwned>(&self, kind: &Kind, labels: &str) -> anyhow::Result<Vec<T>> {
        let (api, mut all) = (dynamic(&self.client, &self.namespace, kind), Vec::new());
        let mut params = ListParams::default().labels(labels).limit(100);
        loop {
            let page = api.list(&params).await.map_err(|error| explain_for(kind, error))?;
            for object in &page.items {
                all.push(convert(object)?);
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(all),
            }
        }
    }

    /// The package that holds this task or launch plan: with no version, the one that was registered last.
    pub(super) async fn find_registered(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> anyhow::Result<Option<(Package, Registration)>> {
        let kind = kinds::WORKFLOW_PACKAGE;
        let (api, selector) = (dynamic(&self.client, &self.namespace, &kind), registry::selector(name, version));
        let listed = api.list_metadata(&ListParams::default().labels(&selector)).await;
        let listed = listed.map_err(|error| explain_for(&kind, error))?;
        let holders: Vec<Meta> = listed.iter().map(|it| convert(&it.metadata)).collect::<Result<_, _>>()?;
        let Some(newest) = registry::newest(holders) else { return Ok(None) };
        let object = convert(&api.get(&newest.name).await.map_err(explain)?)?;
        registry::open(&object).map(Some).with_context(|| format!("{} {}", kind.name, newest.name))
    }

    /// Like [`Self::find_registered`], but says what there is instead.
    pub(super) async fn registered(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> anyhow::Result<(Package, Registration)> {
        match self.find_registered(name, version).await? {
            Some(found) => Ok(found),
            None => Err(self.not_registered(name, version, &self.all_plans().await?)),
        }
    }

    fn not_registered(&self, name: &str, version: Option<&str>, plans: &[Plan]) -> anyhow::Error {
        let versions: Vec<_> = plans.iter().filter(|plan| plan.name == name).map(|plan| plan.version.clone()).collect();
        if let Some(version) = version.filter(|_| !versions.is_empty()) {
            return anyhow!("{name} has no version {version}; it has {}", some_of(versions));
        }
        let near = suggestion(name, plans.iter().map(|plan| plan.name.as_str()));
        anyhow!("{name} is not registered in namespace {}{near}", self.namespace)
    }

    /// By name, and then the newest first.
    async fn all_plans(&self) -> anyhow::Result<Vec<Plan>> {
        let mut packages: Vec<WorkflowPackage> = self.list_all(&kinds::WORKFLOW_PACKAGE, "").await?;
        packages.sort_by_key(|package| (package.metadata.created(), package.metadata.version()));
        let mut plans = Vec::new();
        for WorkflowPackage { metadata, spec, .. } in packages.into_iter().rev() {
            plans.extend(spec.launch_plans.into_iter().map(|name| Plan {
                name,
                version: spec.version.clone(),
                registered_at: metadata.created(),
                package: metadata.name.clone(),
            }));
        }
        plans.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(plans)
    }

    /// Every version of one launch plan, or the newest of each.
    pub(super) async fn plans(&self, name: Option<&str>, format: Format) -> anyhow::Result<()> {
        let mut plans = self.all_plans().await?;
        match name {
            Some(name) if plans.iter().all(|plan| plan.name != name) => bail!(self.not_registered(name, None, &plans)),
            Some(name) => plans.retain(|plan| plan.name == name),
            None => plans.dedup_by(|a, b| a.name == b.name),
        }
        let listed = Plans { plans };
        format.print(&listed, |page| {
            if listed.plans.is_empty() {
                return page.line(format!("Nothing is registered in namespace {}.", self.namespace));
            }
            let row = |plan: &Plan| {
                [&plan.name, &plan.version, &moment(plan.registered_at), &plan.package].map(Into::into).into()
            };
            page.table(&["LAUNCH PLAN", "VERSION", "REGISTERED", "PACKAGE"], listed.plans.iter().map(row));
        })
    }
}
