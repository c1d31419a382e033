use std::sync::Arc;

use berth_devices::Inventory;
use parking_lot::RwLock;

/// The latest inventory of devices. `queue` keeps it, and `jobs` holds pods to it.
#[derive(Clone, Default)]
pub struct SharedInventory(Arc<RwLock<Arc<Inventory>>>);

impl SharedInventory {
    pub fn get(&self) -> Arc<Inventory> {
        self.0.read().clone()
    }

    /// Returns the one before.
    pub fn replace(&self, inventory: Arc<Inventory>) -> Arc<Inventory> {
        std::mem::replace(&mut self.0.write(), inventory)
    }
}
