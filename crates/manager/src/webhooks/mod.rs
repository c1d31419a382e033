//! The webhook server, its certificate, and the registrations that tell the API server of both.

mod certificate;
mod closed;
mod endpoint;
mod keeper;
mod limits;
mod probe;
mod registration;
mod scope;
mod server;
mod tls;
mod unqueued;

use std::net::TcpListener;

use berth_runtime::{Context, webhook::Webhook};
use tokio::sync::watch;

pub(crate) use self::{
    endpoint::{Endpoint, WebhookUrl},
    probe::Probe,
    registration::{REGISTRATION, Registrar},
    scope::Scope,
};
use crate::{config::CertificateSource, rivals::Lookout};

pub(crate) struct Settings {
    pub(crate) endpoint: Endpoint,
    pub(crate) source: CertificateSource,
    /// Whether the conversion between versions of the queue kinds is ours to serve.
    pub(crate) converts: bool,
    /// Nothing if `queue` is off.
    pub(crate) scope: Option<Scope>,
    /// While it is live the conversion is left alone, since Kueue would undo each change to it.
    pub(crate) kueue: Option<Lookout>,
    /// Whether to be ready only once the API server is seen to call us. Behind a Service it would never do so first.
    pub(crate) probe: bool,
}

/// Every replica serves. `pending` says what is still missing before the webhooks answer.
pub(crate) fn start(
    context: &Context,
    listener: TcpListener,
    mut hooks: Vec<Webhook>,
    settings: Settings,
    pending: watch::Sender<Option<String>>,
) {
    let (serving, identity) = watch::channel(None);
    let kueue = settings.kueue.clone();
    let closed = closed::webhook(&hooks);
    closed::start(context, settings.scope.clone(), closed.path());
    hooks.push(closed);
    hooks.extend(settings.scope.clone().map(|scope| unqueued::webhook(context.api.clone(), scope, kueue.clone())));
    context.tasks.spawn("certificate keeper", keeper::Keeper::new(context, settings, &hooks, serving, pending).run());
    context.tasks.spawn_lingering("webhook server", server::serve(context.clone(), listener, hooks, kueue, identity));
}
