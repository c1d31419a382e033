#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod appwrapper;
mod chart;
mod commands;
mod declared;
mod demo;
mod elastic;
mod faults;
mod flytekit;
mod gate;
mod harness;
mod health;
mod jobs;
mod kit;
mod lifecycle;
mod manager;
mod monitoring;
mod placement;
mod pods;
mod queues;
mod resources;
mod sharing;
mod takeover;
mod tenants;
mod topology;
mod ui;
mod workflow;
