//! Whether the cluster answers. It is asked only while a page is open, and never behind the views.

use std::time::{Duration, Instant};

use berth_reader::{Health, Reader};
use tokio::sync::{Mutex, watch};

/// With the 8 seconds that a check may take and the page's own second, an outage shows within 12.
const MAX_AGE: Duration = Duration::from_secs(2);

pub(crate) struct HealthCache {
    reader: Reader,
    checked_at: Mutex<Option<Instant>>,
    latest: watch::Sender<Health>,
}

impl HealthCache {
    pub(crate) fn new(reader: Reader) -> Self {
        Self { reader, checked_at: Mutex::default(), latest: watch::Sender::new(Health::Good) }
    }

    pub(crate) fn latest(&self) -> watch::Receiver<Health> {
        self.latest.subscribe()
    }

    pub(crate) async fn get(&self) -> Health {
        let mut checked_at = self.checked_at.lock().await;
        if checked_at.is_none_or(|at| at.elapsed() > MAX_AGE) {
            self.latest.send_replace(self.reader.health().await);
            *checked_at = Some(Instant::now());
        }
        *self.latest.borrow()
    }
}
