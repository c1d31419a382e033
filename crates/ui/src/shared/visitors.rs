//! Everyone who has the page open. A visit is found only by its own token, and is made only once that is accepted.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_reader::Reader;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::{
    refusal::Refusal,
    room::{Room, room},
    visit::{Visit, promptly},
};
use crate::session::Session;

/// A page that can be seen asks every second.
const MAX_IDLE: Duration = Duration::from_mins(1);
/// Of tokens that are not known yet, and so may be anyone's.
const REVIEWS_AT_ONCE: usize = 16;
/// A visit that has lost its place may still be listing the cluster, so the places alone do not bound memory.
const OPENINGS_AT_ONCE: usize = 2;

/// The digest of a token, and the namespace in which it reads what it may not across the cluster.
type Id = ([u8; 32], String);

pub(super) struct Visitors {
    cluster: kube::Config,
    most: usize,
    /// Each with the time of its last use.
    visits: Mutex<HashMap<Id, (Arc<Visit>, Instant)>>,
    reviews: Semaphore,
    openings: Semaphore,
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Visitors {
    pub(super) fn new(cluster: kube::Config, most: usize) -> Self {
        let [reviews, openings] = [REVIEWS_AT_ONCE, OPENINGS_AT_ONCE].map(Semaphore::new);
        Self { cluster, most, visits: Mutex::default(), reviews, openings }
    }

    /// The name of the token's user.
    pub(super) async fn authenticate(&self, token: &str) -> Result<String, Refusal> {
        promptly(async {
            let _permit = self.reviews.acquire().await;
            Reader::with_token(&self.cluster, token, "")?.user().await
        })
        .await
    }

    pub(super) async fn enter(self: &Arc<Self>, token: &str, home: String) -> Result<Arc<Session>, Refusal> {
        let id = (digest(token), home);
        let known = self.visits.lock().get_mut(&id).map(|(visit, used)| {
            *used = Instant::now();
            visit.clone()
        });
        let visit = if let Some(visit) = known {
            visit
        } else {
            let user = self.authenticate(token).await?;
            self.add(&id, Visit::new(user, Reader::with_token(&self.cluster, token, &id.1)?))?
        };
        // On a task of its own, so that a long first list goes on when the browser gives up on one request.
        let this = self.clone();
        let opening = tokio::spawn(async move {
            let session = visit.session(&this.openings).await;
            if matches!(session, Err(Refusal::BadToken | Refusal::NoRights(_))) {
                this.visits.lock().remove(&id);
            }
            session
        });
        opening.await.map_err(|_| Refusal::Unanswered)?
    }

    fn add(&self, id: &Id, visit: Visit) -> Result<Arc<Visit>, Refusal> {
        let mut visits = self.visits.lock();
        if !visits.contains_key(id) {
            let all: Vec<_> = visits.iter().map(|(id, (it, used))| (id.clone(), it.user.as_str(), *used)).collect();
            match room(&all, &visit.user, self.most) {
                Room::Free => {}
                Room::Replacing(oldest) => drop(visits.remove(&oldest)),
                Room::Full => return Err(Refusal::Full),
            }
        }
        Ok(visits.entry(id.clone()).or_insert((Arc::new(visit), Instant::now())).0.clone())
    }

    pub(super) fn forget(&self, token: &str) {
        let own = digest(token);
        self.visits.lock().retain(|(its, _), _| *its != own);
    }

    /// Ends the watches of those who have left, and drops their tokens.
    pub(super) async fn expire(self: Arc<Self>) {
        loop {
            tokio::time::sleep(MAX_IDLE / 6).await;
            self.visits.lock().retain(|_, (_, used)| used.elapsed() < MAX_IDLE);
        }
    }
}
