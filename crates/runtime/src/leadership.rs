use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// There is no election.
    Standalone,
    Follower,
    Leader,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Follower => "follower",
            Self::Leader => "leader",
        }
    }
}

/// This replica's role, and until when a leader may write.
#[derive(Clone)]
pub(crate) struct Leadership(Arc<Mutex<(Role, Instant)>>);

impl Leadership {
    pub(crate) fn new(role: Role) -> Self {
        Self(Arc::new(Mutex::new((role, Instant::now()))))
    }

    pub(crate) fn role(&self) -> Role {
        self.0.lock().0
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.0.lock().1
    }

    pub(crate) fn lead_until(&self, deadline: Instant) {
        *self.0.lock() = (Role::Leader, deadline);
    }

    pub(crate) fn step_down(&self) {
        self.0.lock().0 = Role::Follower;
    }

    /// A Lease fences nothing by itself, so the writer asks this before each request. It also holds for a
    /// process that was frozen and has only just woken.
    pub(crate) fn may_write(&self) -> bool {
        let (role, end) = *self.0.lock();
        role == Role::Standalone || (role == Role::Leader && Instant::now() < end)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_leader_may_write_only_until_its_deadline() {
        assert_eq!([Role::Standalone, Role::Follower].map(|role| Leadership::new(role).may_write()), [true, false]);
        let leadership = Leadership(Arc::new(Mutex::new((Role::Leader, Instant::now() + Duration::from_secs(10)))));
        assert!(leadership.may_write());
        sleep(Duration::from_secs(10)).await;
        assert!(!leadership.may_write());
    }
}
