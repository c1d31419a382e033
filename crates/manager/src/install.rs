//! What the chart does, for a manager that runs outside the cluster; and the clean-up after either.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use berth_api::{Key, Kind, Meta, Object, kinds, kueue::conversion::CONVERTED};
use berth_runtime::{
    Change, Context, Priority, Role, WriteLimits,
    webhook::{Phase, Webhook},
};
use clap::Args;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::ClusterOptions,
    controllers::Selection,
    crds::{Crd, OLD_VERSION},
    finalizers, gates,
    webhooks::{Endpoint, REGISTRATION, Registrar, Scope},
};

#[derive(Args)]
pub struct UninstallOptions {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Also take Berth's finalizers off every object, so that each can be deleted with no manager.
    #[arg(long)]
    remove_finalizers: bool,
    /// Only lift Berth's scheduling gate from the pods of running jobs, as after switching queue off.
    #[arg(long, conflicts_with = "remove_finalizers")]
    only_gates: bool,
    /// Whose finalizers to remove, written as for `berth run`.
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true, requires = "remove_finalizers")]
    controllers: Selection,
}

async fn write(context: &Context, kind: &Kind, change: Change) -> anyhow::Result<Value> {
    let answer = context.writer.unfenced().send_uncached(kind, change, Priority::Urgent).await?;
    Ok(serde_json::from_str(&answer)?)
}

/// Applies the namespace and the CRDs, and waits until the CRDs are served.
pub(crate) async fn prepare(context: &Context, crds: Vec<Value>) -> anyhow::Result<()> {
    let namespace = json!({"metadata": {"name": context.namespace}});
    write(context, &kinds::NAMESPACE, Change::install(namespace)).await.context("cannot make the namespace")?;
    let names: Vec<_> = crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str()).map(Key::cluster).collect();
    for mut crd in crds {
        // A webhook has a URL or a Service. An apply cannot remove another manager's Service, so the keeper aims it.
        let installed: Option<Crd> =
            context.api.get(&kinds::CRD, &Key::cluster(crd["metadata"]["name"].as_str().unwrap_or_default())).await?;
        if let Some(installed) = installed.filter(|installed| installed.spec.conversion["strategy"] == "Webhook") {
            crd["spec"]["conversion"] = installed.spec.conversion;
        }
        write(context, &kinds::CRD, Change::install(crd)).await.context("cannot apply the CRDs")?;
    }
    let deadline = Instant::now() + Duration::from_secs(60);
    for name in names {
        while !context.api.get(&kinds::CRD, &name).await?.is_some_and(|crd: Crd| crd.is_established()) {
            ensure!(Instant::now() < deadline, "the API server does not serve the CRD {name}");
            sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

pub(crate) async fn register(
    context: &Context,
    hooks: &[Webhook],
    endpoint: &Endpoint,
    scope: Option<&Scope>,
) -> anyhow::Result<()> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let me = context.api.ask("/apis/authentication.k8s.io/v1/selfsubjectreviews?", &review).await?;
    let user = me["status"]["userInfo"]["username"].as_str().unwrap_or_default();
    let registrar = Registrar { endpoint, namespace: &context.namespace, user, scope };
    for (kind, phase) in [(kinds::MUTATING_WEBHOOKS, Phase::Mutate), (kinds::VALIDATING_WEBHOOKS, Phase::Validate)] {
        let body = registrar.configuration(hooks, phase);
        write(context, &kind, Change::install(body)).await.context("cannot register the webhooks")?;
    }
    Ok(())
}

pub async fn uninstall(options: UninstallOptions) -> anyhow::Result<()> {
    let limits = WriteLimits { per_second: 200, burst: 200 };
    let context = Context::new(options.cluster.connect().await?, "", "uninstall", Role::Standalone, limits);
    if options.remove_finalizers {
        finalizers::ensure_unattended(&context, &options.controllers).await?;
    }
    if !options.only_gates {
        remove_webhooks(&context).await?;
    }
    let ungated = lift_gates(&context).await?;
    println!("Pods that lost Berth's scheduling gate: {ungated}.");
    if options.only_gates {
        return Ok(());
    }
    remove_conversion(&context).await?;
    println!("The webhooks are removed. The CRDs and their objects are kept.");
    match options.remove_finalizers {
        true => {
            println!("Objects that lost a finalizer: {}.", finalizers::remove(&context, &options.controllers).await?)
        }
        false => {
            println!("So are their finalizers. If no manager will follow, run berth uninstall --remove-finalizers.")
        }
    }
    Ok(())
}

/// The API server goes on calling webhooks for a moment after they are removed.
async fn lift_gates(context: &Context) -> anyhow::Result<usize> {
    let deadline = Instant::now() + Duration::from_secs(15);
    loop {
        match gates::lift_all(context).await {
            Err(error) if !error.is_lasting() && Instant::now() < deadline => sleep(Duration::from_millis(500)).await,
            lifted => return lifted.context("cannot lift Berth's scheduling gate from the pods"),
        }
    }
}

async fn remove_webhooks(context: &Context) -> anyhow::Result<()> {
    for kind in [kinds::MUTATING_WEBHOOKS, kinds::VALIDATING_WEBHOOKS] {
        if let Some(Object { metadata, .. }) = context.api.get::<Object>(&kind, &Key::cluster(REGISTRATION)).await? {
            write(context, &kind, Change::delete(&metadata)).await?;
        }
    }
    Ok(())
}

/// Without conversion the old version would be served wrongly, so it is no longer served.
async fn remove_conversion(context: &Context) -> anyhow::Result<()> {
    let mut unmigrated = Vec::new();
    for name in CONVERTED.map(|kind| Key::cluster(&kind.crd_name())) {
        let Some(json) = context.api.get::<Value>(&kinds::CRD, &name).await? else { continue };
        let crd: Crd = serde_json::from_value(json.clone())?;
        if !Endpoint::is_ours(&crd.spec.conversion) {
            continue;
        }
        if crd.may_store_old_version() {
            unmigrated.push(name.to_string());
            continue;
        }
        let mut versions = json["spec"]["versions"].clone();
        for version in versions.as_array_mut().into_iter().flatten().filter(|version| version["name"] == OLD_VERSION) {
            version["served"] = false.into();
        }
        let retired = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}, "versions": versions}});
        let stored = write(context, &kinds::CRD, Change::merge(&crd.metadata, retired)).await?;
        disown(context, &stored).await?;
    }
    if !unmigrated.is_empty() {
        bail!(
            "{} may hold objects stored as {OLD_VERSION}, which need conversion; run the manager once to rewrite them",
            unmigrated.join(", ")
        );
    }
    Ok(())
}

/// Gives up the fields that we patched, or a later `helm install` would conflict with us over them.
async fn disown(context: &Context, crd: &Value) -> anyhow::Result<()> {
    let entries = crd["metadata"]["managedFields"].as_array().into_iter().flatten();
    let others: Vec<_> =
        entries.filter(|entry| entry["manager"] != "berth" || entry["operation"] != "Update").collect();
    let seen: Meta = serde_json::from_value(crd["metadata"].clone())?;
    write(context, &kinds::CRD, Change::merge(&seen, json!({"metadata": {"managedFields": others}}))).await.map(drop)
}
