//! The event channel: wake-ups between parts of the process.

use tokio::sync::broadcast;

/// A bounded channel from any sender to every listener. It carries wake-ups, never truth, so a slow listener holds
/// nobody up: it is told that it missed some, and rereads the current state.
#[derive(Clone)]
pub struct Channel<E>(broadcast::Sender<E>);

pub struct Listener<E>(broadcast::Receiver<E>);

#[derive(Debug, PartialEq, Eq)]
pub enum Wake<E> {
    For(E),
    /// Some events were dropped. Anything may have changed.
    Missed,
}

impl<E: Clone> Channel<E> {
    pub fn new(capacity: usize) -> Self {
        Self(broadcast::Sender::new(capacity))
    }

    pub fn announce(&self, event: E) {
        // An error means only that nobody is listening.
        let _ = self.0.send(event);
    }

    pub fn listen(&self) -> Listener<E> {
        Listener(self.0.subscribe())
    }
}

impl<E: Clone> Listener<E> {
    pub async fn next(&mut self) -> Wake<E> {
        match self.0.recv().await {
            Ok(event) => Wake::For(event),
            Err(broadcast::error::RecvError::Lagged(_)) => Wake::Missed,
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_listener_is_told_so_and_holds_nobody_up() {
        let channel = Channel::new(2);
        let (mut quick, mut slow) = (channel.listen(), channel.listen());
        for event in 0..3 {
            channel.announce(event);
            assert_eq!(quick.next().await, Wake::For(event));
        }
        assert_eq!([slow.next().await, slow.next().await], [Wake::Missed, Wake::For(1)]);
    }
}
