//! Waiting for something to become true. Every wait has a limit, and `clippy.toml` forbids the calls that have none.

use std::{
    io::{BufRead, BufReader, Read},
    iter,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};

use crate::logs::keep_logs;

/// Long waits look less often, which leaves a small machine's CPU to whatever they are waiting for.
fn pause(started: Instant) -> Duration {
    (started.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_millis(600))
}

/// Only failures take this long, so it allows for several clusters on a small machine.
fn patience() -> Duration {
    Duration::from_secs(
        std::env::var("BERTH_PATIENCE_SECONDS").ok().and_then(|seconds| seconds.parse().ok()).unwrap_or(120),
    )
}

/// For a whole command or request, which may download a program or do several waits of its own.
pub(crate) fn command_limit() -> Duration {
    patience() * 5
}

/// The lines of a pipe, until it closes or is silent for as long as a command may take.
pub fn lines(pipe: impl Read + Send + 'static) -> impl Iterator<Item = String> {
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    iter::from_fn(move || lines.recv_timeout(command_limit()).ok()).fuse()
}

/// Repeats `attempt` until it succeeds. Its last error is the report, so have it say what it saw:
/// `ensure!(running == 2, "{running} are running")`.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(patience(), what, attempt).await
}

/// [`eventually`] with a deadline of the caller's.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let (mut last_seen, started) = (anyhow!("the first attempt never returned"), Instant::now());
    let attempts = async {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => last_seen = error,
            }
            tokio::time::sleep(pause(started)).await;
        }
    };
    let outcome = tokio::time::timeout(limit, attempts).await;
    outcome.map_err(|_| give_up(limit, what, last_seen))
}

/// [`eventually`] for code without a runtime.
pub fn until<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    blocking(what, || Ok(()), attempt)
}

/// Like [`until`], but an error from `can_succeed` ends the wait at once.
pub(crate) fn blocking<T>(
    what: &str,
    mut can_succeed: impl FnMut() -> Result<()>,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        can_succeed().inspect_err(|_| keep_logs()).with_context(|| format!("waiting for {what}"))?;
        match attempt() {
            Ok(value) => return Ok(value),
            Err(last_seen) if started.elapsed() > patience() => return Err(give_up(patience(), what, last_seen)),
            Err(_) => thread::sleep(pause(started)),
        }
    }
}

fn give_up(limit: Duration, what: &str, last_seen: anyhow::Error) -> anyhow::Error {
    keep_logs();
    last_seen.context(format!("waited {limit:?} for {what}"))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[tokio::test]
    async fn a_wait_that_runs_out_reports_the_last_thing_seen() {
        let mut sights = ["Pending", "Running"].into_iter();
        let attempt = async || match sights.next() {
            Some(phase) => bail!("it is {phase}"),
            None => std::future::pending::<Result<()>>().await,
        };
        let error = eventually_within(Duration::from_secs(1), "the pod", attempt).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 1s for the pod: it is Running");
    }
}
