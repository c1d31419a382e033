#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod declared;
mod elastic;
mod harness;
mod jobs;
mod kit;
mod lifecycle;
mod pods;
mod queues;
mod sharing;
