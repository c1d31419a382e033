//! Turns DeviceClasses, ResourceSlices and claims into ordinary resources of pod sets, nodes and pods. No I/O.
//!
//! An [`Inventory`] is worked out whole, which evaluates selectors and can be slow. Asking it evaluates nothing.

mod amounts;
mod catalog;
mod inventory;
mod matches;
mod selector;
mod templates;
#[cfg(test)]
mod tests;

pub use self::{catalog::Objects, inventory::Inventory, matches::Matches, selector::check_mapping};
