//! Keeps the certificate's Secret and every `caBundle` in step. Every replica does so, leader or not: the caches
//! may need conversion before there can be a leader. Each write is conditional, so they cannot undo each other.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_api::{Key, Meta, kinds, kueue::conversion::CONVERTED};
use berth_runtime::{
    ApiError, Backoff, Change, Context, Priority, Source, Store, Watched, Writer, until, watched, webhook::Webhook,
};
use futures::future::OptionFuture;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::{
    Endpoint, REGISTRATION, Settings,
    certificate::{self, Files, Identity, Step, TRUSTED},
    endpoint::path_of,
    probe::Probe,
};
use crate::{config::CertificateSource, crds::Crd, rivals::Lookout};

const SECRET: &str = "berth-webhook-cert";
const RETRY: Backoff = Backoff { base: Duration::from_millis(25), max: Duration::from_secs(10) };
/// Timers stand still while a machine sleeps, and certificates do not.
const LONGEST_REST: Duration = Duration::from_hours(1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    metadata: Meta,
    data: Files,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Registration {
    pub(super) metadata: Meta,
    pub(super) webhooks: Vec<Value>,
}

watched!(Secret);
watched!(Registration);

pub(super) struct Keeper {
    context: Context,
    writer: Writer,
    settings: Settings,
    secret: (Key, Store<Secret>),
    registrations: Vec<(Key, Store<Registration>)>,
    crds: Vec<(Key, Store<Crd>)>,
    probes: Vec<Probe>,
    changed: Arc<Notify>,
    serving: watch::Sender<Option<Identity>>,
    pending: watch::Sender<Option<String>>,
    /// The bundle that was last seen everywhere, and since when. Until there is one, the webhooks are also pointed at
    /// this manager. Doing that only once keeps two managers with different URLs from fighting.
    trusted: Option<(ByteString, Timestamp)>,
    /// Whether the CRDs were left to Kueue, and have not been pointed at this manager since.
    has_yielded: bool,
}

impl Keeper {
    pub(super) fn new(
        context: &Context,
        settings: Settings,
        hooks: &[Webhook],
        serving: watch::Sender<Option<Identity>>,
        pending: watch::Sender<Option<String>>,
    ) -> Self {
        fn follow<K: Watched>(
            context: &Context,
            changed: &Arc<Notify>,
            kind: berth_api::Kind,
            key: Key,
        ) -> (Key, Store<K>) {
            let (store, changed) = (context.watch(Source::one(kind, key.clone())), changed.clone());
            store.on_change(move |_, _| changed.notify_one());
            (key, store)
        }
        let changed = Arc::default();
        let registrations = [kinds::MUTATING_WEBHOOKS, kinds::VALIDATING_WEBHOOKS];
        let converted = CONVERTED.into_iter().filter(|_| settings.converts);
        Self {
            secret: follow(context, &changed, kinds::SECRET, Key::new(&context.namespace, SECRET)),
            registrations: registrations.map(|kind| follow(context, &changed, kind, Key::cluster(REGISTRATION))).into(),
            crds: converted.map(|kind| follow(context, &changed, kinds::CRD, Key::cluster(&kind.crd_name()))).collect(),
            probes: Probe::of(hooks),
            writer: context.writer.unfenced(),
            context: context.clone(),
            trusted: None,
            has_yielded: false,
            settings,
            changed,
            serving,
            pending,
        }
    }

    pub(super) async fn run(mut self) {
        self.context.informers.single_objects_loaded().await;
        let mut failures = 0;
        loop {
            let rest = match self.pass().await {
                Ok(next) => {
                    failures = 0;
                    self.pending.send_replace(None);
                    next.map_or(LONGEST_REST, until).min(LONGEST_REST)
                }
                Err(error) => {
                    failures += 1;
                    // The first few are races with other replicas, or with the API server taking up a change.
                    if failures > 6 {
                        tracing::warn!("the webhooks are not in order: {error:#}");
                    }
                    // A replica that has been serving goes on, or one lost race would take it out of the Service.
                    self.pending
                        .send_modify(|pending| *pending = pending.take().map(|_| format!("webhooks: {error:#}")));
                    RETRY.delay(failures)
                }
            };
            let kueue = self.settings.kueue.as_ref().filter(|_| self.has_yielded && failures == 0);
            tokio::select! {
                _ = timeout(rest, self.changed.notified()) => {}
                Some(()) = OptionFuture::from(kueue.map(Lookout::gone)) => {}
            }
        }
    }

    async fn pass(&mut self) -> anyhow::Result<Option<Timestamp>> {
        let (key, secrets) = &self.secret;
        let next = match self.settings.source {
            CertificateSource::SelfSigned => self.rotate().await?,
            CertificateSource::External => None,
        };
        let secret = secrets.get(key).with_context(|| format!("the Secret {key} does not exist"))?;
        let (identity, bundle) = Identity::served(&secret.data)
            .zip(secret.data.get(TRUSTED))
            .with_context(|| format!("the Secret {key} lacks tls.crt, tls.key or {TRUSTED}"))?;
        self.serving.send_if_modified(|serving| serving.replace(identity.clone()) != Some(identity));

        // Conversion comes first, and does not wait for the rest, since the caches may depend on it.
        let yields = self.settings.kueue.as_ref().is_some_and(Lookout::is_live);
        for (key, store) in self.crds.iter().filter(|_| !yields) {
            self.trust_in_crd(key, store, bundle).await?;
        }
        self.has_yielded = yields;
        for (key, store) in &self.registrations {
            self.trust_in_registration(key, store, bundle).await?;
        }
        if self.trusted.as_ref().is_none_or(|(known, _)| known != bundle) {
            self.trusted = Some((bundle.clone(), Timestamp::now()));
        }
        if self.settings.probe && self.pending.borrow().is_some() {
            ensure!(self.context.informers.loading().is_empty(), "the caches are loading");
            for probe in &self.probes {
                probe.send(&self.context.api, &self.context.namespace).await?;
            }
        }
        Ok(next)
    }

    async fn rotate(&self) -> anyhow::Result<Option<Timestamp>> {
        let ((key, secrets), names, now) = (&self.secret, self.settings.endpoint.names(), Timestamp::now());
        let secret = secrets.get(key);
        let files = secret.as_ref().map(|secret| secret.data.clone()).unwrap_or_default();
        let trusted_since =
            self.trusted.as_ref().filter(|(bundle, _)| files.get(TRUSTED) == Some(bundle)).map(|(_, since)| *since);
        let step = certificate::plan(&files, &names, trusted_since, now);
        if let Step::RestUntil(due) = step {
            return Ok(Some(due));
        }
        let wanted = json!({"data": certificate::apply(&step, &files, &names, now)?});
        let change = match secret {
            Some(secret) => Change::edit(&secret.metadata, &json!({"data": files}), &wanted),
            None => Some(Change::create(key.clone(), wanted)),
        };
        self.send(secrets, change).await?;
        tracing::info!(?step, "updated the webhook certificate");
        Ok(None)
    }

    async fn trust_in_crd(&self, key: &Key, store: &Store<Crd>, bundle: &ByteString) -> anyhow::Result<()> {
        let crd = store.get(key).with_context(|| format!("the CRD {key} is not installed"))?;
        let before = json!({"spec": {"conversion": crd.spec.conversion}});
        let mut after = before.clone();
        if self.trusted.is_none() || self.has_yielded || crd.spec.conversion["strategy"] != "Webhook" {
            after["spec"]["conversion"] = self.settings.endpoint.conversion();
        } else if !Endpoint::is_ours(&crd.spec.conversion) {
            bail!("the CRD {key} now sends its conversions to something else");
        }
        after["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] = json!(bundle);
        // An uninstall stops serving the old version, and not every Helm version undoes that.
        if crd.spec.versions.iter().any(|version| !version.served) {
            let mut whole: Value = self.context.api.get(&kinds::CRD, key).await?.unwrap_or_default();
            let versions = &mut whole["spec"]["versions"];
            versions.as_array_mut().into_iter().flatten().for_each(|version| version["served"] = true.into());
            after["spec"]["versions"] = versions.take();
        }
        Ok(self.send(store, Change::edit(&crd.metadata, &before, &after)).await?)
    }

    async fn trust_in_registration(
        &self,
        key: &Key,
        store: &Store<Registration>,
        bundle: &ByteString,
    ) -> anyhow::Result<()> {
        let missing =
            || format!("the {} {key} does not exist; install the chart, or run with --install", store.kind().name);
        let registration = store.get(key).with_context(missing)?;
        let mut webhooks = registration.webhooks.clone();
        for config in webhooks.iter_mut().map(|webhook| &mut webhook["clientConfig"]) {
            if let Some(path) = path_of(config).filter(|_| self.trusted.is_none()) {
                *config = self.settings.endpoint.client_config(&path);
            }
            config["caBundle"] = json!(bundle);
        }
        let change = Change::edit(
            &registration.metadata,
            &json!({"webhooks": registration.webhooks}),
            &json!({"webhooks": webhooks}),
        );
        Ok(self.send(store, change).await?)
    }

    async fn send<K: Watched>(&self, store: &Store<K>, change: Option<Change>) -> Result<(), ApiError> {
        let Some(change) = change else { return Ok(()) };
        self.writer.send(store, change, Priority::Urgent).await.map(drop)
    }
}
