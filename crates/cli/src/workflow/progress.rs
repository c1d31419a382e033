//! How far a transfer has got, on standard error.

use std::{
    io::{IsTerminal, stderr},
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use berth_store::Progress;
use tokio::time::timeout;

use crate::terminal::safe;

/// Such as `1.5 GiB`.
fn size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0).min(4) {
        0 => format!("{bytes} B"),
        power => {
            let tenths = (u128::from(bytes) * 10) >> (10 * power);
            format!("{}.{} {}", tenths / 10, tenths % 10, ["KiB", "MiB", "GiB", "TiB"][power as usize - 1])
        }
    }
}

/// Runs work that counts its bytes. A terminal gets one line that changes, and a log a line every ten seconds.
pub(super) async fn show<T>(
    title: &str,
    total: u64,
    work: impl AsyncFnOnce(Progress<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (done, is_terminal) = (AtomicU64::new(0), stderr().is_terminal());
    let (start, end, pause) = if is_terminal { ("\r\x1b[K", "", 200) } else { ("", "\n", 10_000) };
    let line = || {
        let done = done.load(Relaxed);
        let percent = (u128::from(done) * 100).checked_div(total.into()).unwrap_or(100);
        format!("{start}{}: {} of {} ({percent}%)", safe(title), size(done), size(total))
    };
    let count = |bytes| {
        done.fetch_add(bytes, Relaxed);
    };
    let mut work = pin!(work(&count));
    loop {
        match timeout(Duration::from_millis(pause), &mut work).await {
            Err(_) => eprint!("{}{end}", line()),
            Ok(outcome) => {
                eprintln!("{}", line());
                return outcome;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_one_decimal() {
        let want = ["0 B", "1023 B", "1.0 KiB", "1.5 GiB", "2048.0 TiB"];
        assert_eq!([0, 1023, 1024, 3 << 29, 1 << 51].map(size), want);
    }
}
