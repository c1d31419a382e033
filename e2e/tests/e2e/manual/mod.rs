//! The manual, held to the product: its commands are run, its examples applied, and its links and names looked up.

mod alerts;
mod examples;
mod links;
mod metrics;
mod page;
mod terminal;
mod tutorial;
