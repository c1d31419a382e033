#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod appwrapper;
mod declared;
mod elastic;
mod harness;
mod health;
mod jobs;
mod kit;
mod lifecycle;
mod pods;
mod queues;
mod sharing;
