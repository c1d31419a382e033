#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod harness;
mod jobs;
mod kit;
mod lifecycle;
mod queues;
mod sharing;
