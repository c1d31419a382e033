//! `cluster-resources`: its controller, and what `berth resources` needs of it.

use std::sync::{Mutex, PoisonError};

use berth_cluster_resources::Settings;
pub use berth_cluster_resources::{Cause, Mode, Report, check_templates, sync_once};
use berth_runtime::Context;

use crate::config::Config;

/// Starts the controller, which follows its file.
pub(crate) fn start(context: &Context, config: &Config) {
    let (path, last) = (config.resources_file.clone(), Mutex::new(None));
    berth_cluster_resources::start(context, move || {
        let Some(path) = &path else { return Ok(Settings::default()) };
        let bytes =
            std::fs::read(path).map_err(|error| Cause::new(format!("configuration {}: {error}", path.display())))?;
        let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
        // Each version is parsed once, so that its warnings are logged once.
        last.take_if(|(parsed, _)| *parsed != bytes);
        let parse = || Config::decode(path, &bytes).map(Config::into_resources).map_err(Cause::new);
        last.get_or_insert_with(|| (bytes.clone(), parse())).1.clone()
    });
}
