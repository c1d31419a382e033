//! Tests that need root.

use std::{
    env,
    io::{self, Write},
    thread,
};

/// Whether this process can start a [`Level::Node`](crate::Level::Node) cluster.
pub fn available() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether the calling test can go on. Use it through [`require_root!`](crate::require_root).
pub fn available_or_report() -> bool {
    if available() {
        return true;
    }
    let thread = thread::current();
    let test = thread.name().unwrap_or("this test");
    assert!(env::var_os("CI").is_none(), "{test} needs root, and CI may not skip it");
    // The test runner would capture `eprintln!` and show a plain pass.
    let _ = writeln!(io::stderr(), "\nSKIPPED: {test} runs real containers, which needs root");
    false
}

/// Without root, says so and returns `Ok(())` from the test, or fails it if `CI` is set.
#[macro_export]
macro_rules! require_root {
    () => {
        if !$crate::root::available_or_report() {
            return Ok(());
        }
    };
}
