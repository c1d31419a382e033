//! The webhook server, its certificate, and the registrations that tell the API server of both.

mod certificate;
mod closed;
mod condition;
mod endpoint;
mod limits;
mod probe;
mod registration;
mod rotator;
mod scope;
mod server;
mod settings;
pub(crate) mod tls;
mod unqueued;

use std::net::TcpListener;

use berth_runtime::{Context, webhook::Webhook};
use tokio::sync::watch;

pub(crate) use self::{
    certificate::Identity,
    endpoint::{Endpoint, WebhookUrl, leads_to_manager},
    probe::{Probe, ProbeError},
    registration::{REGISTRATION, Registrar},
    scope::Scope,
    settings::Settings,
};

/// Every replica serves. `pending` says what is still missing before the webhooks answer. Returns the certificate.
pub(crate) fn start(
    context: &Context,
    listener: TcpListener,
    mut hooks: Vec<Webhook>,
    settings: Settings,
    pending: watch::Sender<Option<String>>,
) -> watch::Receiver<Option<Identity>> {
    let (serving, identity) = watch::channel(None);
    let kueue = settings.kueue.clone();
    let closed = closed::webhook(&hooks);
    closed::start(context, settings.scope.clone(), closed.path());
    hooks.push(closed);
    hooks.extend(settings.scope.clone().map(|scope| unqueued::webhook(context.api.clone(), scope, kueue.clone())));
    context.tasks.spawn(
        "certificate rotator",
        rotator::CertificateRotator::new(context, settings, &hooks, serving, pending).run(),
    );
    context
        .tasks
        .spawn_lingering("webhook server", server::serve(context.clone(), listener, hooks, kueue, identity.clone()));
    identity
}
