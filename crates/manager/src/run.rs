//! `berth run`: starts the parts in order, and stops them in order.

use std::{sync::Arc, time::Duration};

use anyhow::{anyhow, bail, ensure};
use berth_api::{Key, Kind, kinds};
use berth_runtime::{Context, Election, Role, Source};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    cluster::DEFAULT_NAMESPACE,
    config::Config,
    controllers::QUEUE,
    crds,
    http::{self, Probes},
    install,
    metrics_auth::MetricsAuth,
    options::RunOptions,
    takeover::{ConflictingController, Conflicts, gates},
    visibility,
    webhooks::{self, Endpoint, Scope},
};

/// Less than the lease's renew deadline, so that reconciles end while we still lead.
const DRAIN: Duration = Duration::from_secs(8);

pub async fn run(options: RunOptions) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    ensure!(
        options.visibility_bind_address.is_none() || options.controllers.has(QUEUE),
        "--visibility-bind-address needs the {QUEUE} controller"
    );
    let mut config = Config::load(options.config.as_deref())?;
    config.resources_file = options.resources_config.clone().or_else(|| options.config.clone());
    let namespace =
        options.namespace.clone().or_else(|| options.cluster.own_namespace()).unwrap_or(DEFAULT_NAMESPACE.into());
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth".into());
    let identity = format!("{host}_{:08x}", fastrand::u32(..));
    let role = if options.leader_elect { Role::Follower } else { Role::Standalone };
    let context = Context::new(options.cluster.connect().await?, &namespace, &identity, role, config.write_limits());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace, identity, "starting");

    let election = options.leader_elect.then(|| Election::new(&context, &identity, config.lease_times()));
    let conflicts = Conflicts::watch(&context, &config, &options.controllers);
    let work = async {
        start(&context, &options, &config, &conflicts).await?;
        lead(&context, election.as_ref(), &conflicts, &options.controllers.converted()).await
    };
    tokio::select! {
        result = work => return result,
        cause = context.tasks.failure() => bail!(cause),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    tracing::info!("stopping");
    if timeout(DRAIN, context.tasks.drain()).await.is_err() {
        // A write may still be on its way, so the Lease is left to expire.
        tracing::warn!("some reconciles did not end in time");
    } else if let Some(election) = election {
        election.resign().await;
    }
    context.tasks.linger().await;
    Ok(())
}

/// Everything that a standby does too: watches, webhooks and probes.
async fn start(context: &Context, options: &RunOptions, config: &Config, conflicts: &Conflicts) -> anyhow::Result<()> {
    let (pending, awaited) = watch::channel(Some("starting".to_owned()));
    let converted = options.controllers.converted().into_iter().filter(|_| options.webhook_url.is_none());
    let converted = converted.map(|kind| context.watch(Source::one(kinds::CRD, Key::cluster(&kind.crd_name()))));
    http::serve(
        http::listen(options.metrics_bind_address, "metrics")?,
        Probes {
            context: context.clone(),
            pending: awaited,
            converted: converted.collect(),
            auth: options.metrics_authentication.then(|| MetricsAuth::new(context.api.clone())),
        },
    )?;
    let role = context.clone();
    context.metrics.gauges(move |gauges| {
        gauges.set(
            ("berth_build_info", "Always 1; the label gives the version."),
            &[("version", env!("CARGO_PKG_VERSION"))],
            1.0,
        );
        gauges.set(("berth_leader", "1 on the replica whose controllers act."), &[], role.is_leading().into());
    });

    let endpoint = match &options.webhook_url {
        Some(url) => Endpoint::Url(url.clone()),
        None => Endpoint::Service { namespace: context.namespace.to_string() },
    };
    let crds = crds::of(&options.controllers, &endpoint);
    let address = options.webhook_bind_address.unwrap_or_else(|| endpoint.bind_address());
    let listener = options.controllers.has_webhooks().then(|| http::listen(address, "webhooks")).transpose()?;
    let for_visibility =
        options.visibility_bind_address.map(|it| http::listen(it, "the visibility API")).transpose()?;
    if options.install {
        install::prepare(context, crds).await?;
    }
    let queues = Arc::default();
    let hooks = options.controllers.start(context, config, Arc::clone(&queues));
    let scope = options.controllers.has(QUEUE).then(|| Scope::of(config));
    if options.install {
        install::register(context, &hooks, &endpoint, scope.as_ref()).await?;
    }
    match listener {
        Some(listener) => {
            let settings = webhooks::Settings {
                endpoint,
                source: config.webhook.certificate,
                converted: options.controllers.converted(),
                scope,
                kueue: conflicts.kueue(),
                probe: options.install,
                serves_visibility: for_visibility.is_some(),
            };
            let identity = webhooks::start(context, listener, hooks, settings, pending);
            if let Some(listener) = for_visibility {
                visibility::start(context, listener, identity, &queues);
            }
        }
        None => drop(pending.send_replace(None)),
    }
    Ok(())
}

/// Returns only when the lease is lost or a conflicting controller is back. The process then ends, since what it has assumed may no
/// longer be so.
async fn lead(
    context: &Context,
    election: Option<&Election>,
    conflicts: &Conflicts,
    converted: &[Kind],
) -> anyhow::Result<()> {
    let control = async |has_waited| {
        context.lead(has_waited).await;
        tracing::info!("the caches are current and the controllers are running");
        while let Err(error) = crds::migrate_storage(context, converted).await {
            tracing::warn!(%error, "cannot rewrite the objects that are stored in an old version; trying again");
            sleep(Duration::from_secs(10)).await;
        }
        std::future::pending().await
    };
    let act = async {
        context.informers.single_objects_loaded().await;
        let hand_over = async {
            if let Some(kueue) = conflicts.kueue() {
                kueue.appears().await;
                gates::hand_over(context).await;
            }
            std::future::pending().await
        };
        let has_waited = tokio::select! {
            biased;
            has_waited = conflicts.wait_until_gone() => has_waited,
            never = hand_over => never,
        };
        tokio::select! {
            biased;
            ConflictingController { name, lease, .. } = conflicts.first_to_appear() => Err(anyhow!("{name} has taken the Lease {lease}")),
            result = control(has_waited) => result,
        }
    };
    let Some(election) = election else { return act.await };
    // A replica that cannot load its caches must not keep the lease from one that can.
    context.informers.loaded().await;
    election.win().await;
    tokio::select! {
        result = act => result,
        () = election.keep() => Err(anyhow!("the lease is lost")),
    }
}
