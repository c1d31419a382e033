//! Whether the API server and the manager answer. A watch cannot tell: a quiet one looks like a dead one.

use std::time::Duration;

use serde::Serialize;
use tokio::time::timeout;

use crate::{forecast::lacks_manager, reader::Reader};

/// For each of the two requests. Neither server has any work to do for them.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Health {
    Good,
    NoApiServer,
    /// The API server no longer accepts the credentials.
    Unauthorized,
    NoManager,
}

impl Reader {
    pub async fn health(&self) -> Health {
        // The manager is reached through the API server, so that is asked again before the manager is blamed.
        let manager = timeout(PATIENCE, lacks_manager(&self.api, &self.namespace)).await;
        // Anyone may read this path, and it fails along with etcd.
        match timeout(PATIENCE, self.api.read("/livez?", "*/*")).await {
            Ok(Err(error)) if error.code() == Some(401) => Health::Unauthorized,
            Ok(Err(error)) if error.code().is_none() => Health::NoApiServer,
            Err(_) => Health::NoApiServer,
            Ok(_) if manager == Ok(false) => Health::Good,
            Ok(_) => Health::NoManager,
        }
    }
}
