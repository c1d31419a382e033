//! Keeps the certificate's Secret and every `caBundle` in step. Every replica does so, leader or not: the caches
//! may need conversion before there can be a leader. Each write is conditional, so they cannot undo each other.

use std::{sync::Arc, time::Duration};

use berth_api::{Key, Meta, Object, RawJson, kinds, kueue::visibility};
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
    leads_to_manager,
    probe::{Probe, ProbeError},
};
use crate::{config::CertificateSource, crds::Crd, takeover::LeaseWatcher};

const SECRET: &str = "berth-webhook-cert";
const RETRY: Backoff = Backoff { base: Duration::from_millis(25), max: Duration::from_secs(10) };
/// Timers stand still while a machine sleeps, and certificates do not.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the Secret {0} does not exist")]
    NoSecret(Key),
    #[error("the Secret {0} lacks tls.crt, tls.key or {TRUSTED}")]
    IncompleteSecret(Key),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("the CRD {0} is not installed")]
    NoCrd(Key),
    #[error("the CRD {0} now sends its conversions to something else")]
    ForeignConversion(Key),
    #[error("the {kind} {key} does not exist; install the chart, or run with --install")]
    NoRegistration { kind: String, key: Key },
    #[error("the caches are loading")]
    Loading,
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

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
    /// As values they would take 700 KiB.
    webhooks: Vec<RawJson>,
}

impl Registration {
    pub(super) fn webhooks(&self) -> Vec<Value> {
        self.webhooks.iter().map(RawJson::to_value).collect()
    }
}

type ApiService = Object<RawJson, RawJson>;

watched!(Secret);
watched!(Registration);

pub(super) struct CertificateRotator {
    context: Context,
    writer: Writer,
    settings: Settings,
    secret: (Key, Store<Secret>),
    registrations: Vec<(Key, Store<Registration>)>,
    crds: Vec<(Key, Store<Crd>)>,
    api_services: Vec<(Key, Store<ApiService>)>,
    probes: Vec<Probe>,
    changed: Arc<Notify>,
    serving: watch::Sender<Option<Identity>>,
    pending: watch::Sender<Option<String>>,
    /// The bundle that was last seen everywhere, and since when. Until there is one, the webhooks are also pointed at
    /// this manager. Doing that only once keeps two managers with different URLs from fighting.
    trusted: Option<(ByteString, Timestamp)>,
    /// Whether the CRDs were left to Kueue, and have not been pointed at this manager since.
    was_left_to_kueue: bool,
}

impl CertificateRotator {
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
        let converted = settings.converted.iter();
        let api_services = visibility::api_services().into_iter().filter(|_| settings.serves_visibility);
        Self {
            secret: follow(context, &changed, kinds::SECRET, Key::new(&context.namespace, SECRET)),
            registrations: registrations.map(|kind| follow(context, &changed, kind, Key::cluster(REGISTRATION))).into(),
            crds: converted.map(|kind| follow(context, &changed, kinds::CRD, Key::cluster(&kind.crd_name()))).collect(),
            api_services: api_services.map(|key| follow(context, &changed, kinds::API_SERVICE, key)).collect(),
            probes: Probe::of(hooks),
            writer: context.writer.unfenced(),
            context: context.clone(),
            trusted: None,
            was_left_to_kueue: false,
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
            let wait = match self.reconcile().await {
                Ok(next) => {
                    failures = 0;
                    self.pending.send_replace(None);
                    next.map_or(LONGEST_WAIT, until).min(LONGEST_WAIT)
                }
                Err(error) => {
                    failures += 1;
                    // The first few are races with other replicas, or with the API server taking up a change.
                    if failures > 6 {
                        tracing::warn!("the webhooks are not in order: {error}");
                    }
                    // A replica that has been serving goes on, or one lost race would take it out of the Service.
                    self.pending.send_modify(|pending| *pending = pending.take().map(|_| format!("webhooks: {error}")));
                    RETRY.delay(failures)
                }
            };
            let kueue = self.settings.kueue.as_ref().filter(|_| self.was_left_to_kueue && failures == 0);
            tokio::select! {
                _ = timeout(wait, self.changed.notified()) => {}
                Some(()) = OptionFuture::from(kueue.map(LeaseWatcher::gone)) => {}
            }
        }
    }

    async fn reconcile(&mut self) -> Result<Option<Timestamp>, Error> {
        let (key, secrets) = &self.secret;
        let next = match self.settings.source {
            CertificateSource::SelfSigned => self.rotate().await?,
            CertificateSource::External => None,
        };
        let secret = secrets.get(key).ok_or_else(|| Error::NoSecret(key.clone()))?;
        let (identity, bundle) = Identity::served(&secret.data)
            .zip(secret.data.get(TRUSTED))
            .ok_or_else(|| Error::IncompleteSecret(key.clone()))?;
        self.serving.send_if_modified(|serving| serving.replace(identity.clone()) != Some(identity));

        // Conversion comes first, and does not wait for the rest, since the caches may depend on it.
        let is_kueues = self.settings.kueue.as_ref().is_some_and(LeaseWatcher::is_live);
        for (key, store) in self.crds.iter().filter(|_| !is_kueues) {
            self.trust_in_crd(key, store, bundle).await?;
        }
        self.was_left_to_kueue = is_kueues;
        for (key, store) in &self.registrations {
            self.trust_in_registration(key, store, bundle).await?;
        }
        for (key, store) in &self.api_services {
            self.trust_in_api_service(key, store, bundle).await?;
        }
        if self.trusted.as_ref().is_none_or(|(known, _)| known != bundle) {
            self.trusted = Some((bundle.clone(), Timestamp::now()));
        }
        if self.settings.probe && self.pending.borrow().is_some() {
            if !self.context.informers.loading().is_empty() {
                return Err(Error::Loading);
            }
            for probe in &self.probes {
                probe.send(&self.context.api, &self.context.namespace).await?;
            }
        }
        Ok(next)
    }

    async fn rotate(&self) -> Result<Option<Timestamp>, Error> {
        let ((key, secrets), mut names, now) = (&self.secret, self.settings.endpoint.names(), Timestamp::now());
        // An APIService can only name a Service, and the API server expects that name wherever it leads.
        if self.settings.serves_visibility {
            names.extend(Endpoint::Service { namespace: self.context.namespace.to_string() }.names());
        }
        let secret = secrets.get(key);
        let files = secret.as_ref().map(|secret| secret.data.clone()).unwrap_or_default();
        let trusted_since =
            self.trusted.as_ref().filter(|(bundle, _)| files.get(TRUSTED) == Some(bundle)).map(|(_, since)| *since);
        let step = certificate::plan(&files, &names, trusted_since, now);
        if let Step::WaitUntil(due) = step {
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

    async fn trust_in_crd(&self, key: &Key, store: &Store<Crd>, bundle: &ByteString) -> Result<(), Error> {
        let crd = match store.get(key) {
            Some(crd) => crd,
            // Its controller is idle until it is installed.
            None if key.name() == kinds::MULTIKUEUE_CLUSTER.crd_name() => return Ok(()),
            None => return Err(Error::NoCrd(key.clone())),
        };
        let before = json!({"spec": {"conversion": crd.spec.conversion}});
        let mut after = before.clone();
        if self.trusted.is_none() || self.was_left_to_kueue || crd.spec.conversion["strategy"] != "Webhook" {
            after["spec"]["conversion"] = self.settings.endpoint.conversion();
        } else if !Endpoint::is_ours(&crd.spec.conversion) {
            return Err(Error::ForeignConversion(key.clone()));
        }
        after["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] = json!(bundle);
        // An uninstall stops serving the old version, and not every Helm version undoes that.
        if crd.spec.versions.iter().any(|version| !version.served) {
            let mut whole: Value = self.context.api.get(&kinds::CRD, key).await?.unwrap_or_default();
            let versions = &mut whole["spec"]["versions"];
            for version in versions.as_array_mut().into_iter().flatten() {
                version["served"] = true.into();
            }
            after["spec"]["versions"] = versions.take();
        }
        Ok(self.send(store, Change::edit(&crd.metadata, &before, &after)).await?)
    }

    async fn trust_in_registration(
        &self,
        key: &Key,
        store: &Store<Registration>,
        bundle: &ByteString,
    ) -> Result<(), Error> {
        let missing = || Error::NoRegistration { kind: store.kind().name.to_string(), key: key.clone() };
        let registration = store.get(key).ok_or_else(missing)?;
        let mut webhooks = registration.webhooks();
        for config in webhooks.iter_mut().map(|webhook| &mut webhook["clientConfig"]) {
            if let Some(path) = path_of(config).filter(|_| self.trusted.is_none()) {
                *config = self.settings.endpoint.client_config(&path);
            }
            config["caBundle"] = json!(bundle);
        }
        let change = Change::edit(
            &registration.metadata,
            &json!({"webhooks": registration.webhooks()}),
            &json!({"webhooks": webhooks}),
        );
        Ok(self.send(store, change).await?)
    }

    /// One that is missing, or is still Kueue's, does not keep the webhooks from answering.
    async fn trust_in_api_service(
        &self,
        key: &Key,
        store: &Store<ApiService>,
        bundle: &ByteString,
    ) -> Result<(), ApiError> {
        let change = store.get(key).and_then(|registered| {
            let spec = registered.spec.to_value();
            let is_ours = leads_to_manager(&spec, &self.context.namespace);
            let wanted = json!({"spec": {"caBundle": bundle, "insecureSkipTLSVerify": null}});
            (is_ours && spec["caBundle"] != json!(bundle)).then(|| Change::merge(&registered.metadata, wanted))
        });
        self.send(store, change).await
    }

    async fn send<K: Watched>(&self, store: &Store<K>, change: Option<Change>) -> Result<(), ApiError> {
        let Some(change) = change else { return Ok(()) };
        self.writer.send(store, change, Priority::Urgent).await.map(drop)
    }
}
