//! What the webhook server is started with.

use berth_api::Kind;

use super::{Endpoint, Scope};
use crate::{config::CertificateSource, takeover::LeaseWatcher};

pub(crate) struct Settings {
    pub(crate) endpoint: Endpoint,
    pub(crate) source: CertificateSource,
    /// The kinds whose conversion between versions is ours to serve.
    pub(crate) converted: Vec<Kind>,
    /// Nothing if `queue` is off.
    pub(crate) scope: Option<Scope>,
    /// While it is live the conversion is left alone, since Kueue would undo each change to it.
    pub(crate) kueue: Option<LeaseWatcher>,
    /// Whether to be ready only once the API server is seen to call us. Behind a Service it would never do so first.
    pub(crate) probe: bool,
    /// Whether the visibility API is served with the same certificate.
    pub(crate) serves_visibility: bool,
}
