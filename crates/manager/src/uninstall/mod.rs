//! The steps of `berth uninstall`.

mod error;
mod finalizers;
mod webhooks;

pub use self::{
    error::UninstallError,
    finalizers::{ensure_no_controller_runs, remove_finalizers},
    webhooks::{lift_gates, remove_conversion, remove_webhooks},
};
