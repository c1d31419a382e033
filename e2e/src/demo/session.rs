//! What a scenario can do: apply a sample, tell of objects as they change, and show a table.

use std::{collections::BTreeMap, io, path::Path, time::Instant};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, await_exit, berth_binary, until};
use serde::Deserialize;
use serde_json::Value;

/// A file of `config/samples`, as its name and its text.
macro_rules! sample {
    ($name:literal) => {
        ($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../config/samples/", $name)))
    };
}
pub(super) use sample;

pub(super) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// By name. An object that is between two states has none.
pub(super) type States = BTreeMap<String, Option<String>>;

pub(super) struct Scenario {
    pub(super) title: &'static str,
    pub(super) run: fn(&Session) -> Result<()>,
}

pub(super) struct Session<'a> {
    pub(super) cluster: &'a Cluster,
    /// The file of the manager's from which it takes its projects.
    pub(super) projects: &'a Path,
    began: Instant,
}

impl<'a> Session<'a> {
    pub(super) fn new(cluster: &'a Cluster, projects: &'a Path) -> Self {
        Self { cluster, projects, began: Instant::now() }
    }

    pub(super) fn apply(&self, (name, yaml): (&str, &str)) -> Result<()> {
        println!("\n$ kubectl apply --filename config/samples/{name}");
        let output = self.cluster.apply(yaml)?;
        print!("{}{}", output.stderr, output.stdout);
        Ok(())
    }

    /// Runs kubectl with these words.
    pub(super) fn show(&self, words: &str) -> Result<()> {
        print!("\n$ kubectl {words}\n{}", self.cluster.kubectl(&words.split(' ').collect::<Vec<_>>())?.stdout);
        Ok(())
    }

    /// Runs berth with these words, from the repository's root, and lets it print as it goes.
    pub(super) fn berth(&self, words: &str) -> Result<()> {
        println!("\n$ berth {words}");
        let mut berth = self.cluster.command(berth_binary()?);
        berth.args(words.split(' ')).current_dir(ROOT);
        let mut berth = berth.stderr(io::stdout()).spawn()?;
        let status = await_exit(&mut berth)?;
        ensure!(status.success(), "berth {words}: {status}");
        Ok(())
    }

    /// Prints each new state of the objects of `kinds`, until each begins as `last` does.
    pub(super) fn follow(&self, kinds: &str, describe: fn(&[Value]) -> States, last: &str) -> Result<()> {
        println!();
        let mut printed = BTreeMap::new();
        until(&format!("all to be {last}"), || {
            let states = describe(&self.list(kinds)?);
            for (name, state) in states.iter().filter_map(|(name, state)| Some((name, state.as_ref()?))) {
                if printed.insert(name.clone(), state.clone()).as_ref() != Some(state) {
                    println!("{:>4}s  {name:<20} {state}", self.began.elapsed().as_secs());
                }
            }
            ensure!(
                states.values().all(|state| state.as_ref().is_some_and(|state| state.starts_with(last))),
                "they are {states:?}"
            );
            Ok(())
        })
    }

    /// Waits in silence until this many objects of `kinds` pass the test.
    pub(super) fn await_some(&self, count: usize, kinds: &str, test: fn(&Value) -> bool) -> Result<()> {
        until(&format!("{count} {kinds}"), || {
            let seen = self.list(kinds)?.into_iter().filter(test).count();
            ensure!(seen >= count, "there are {seen}");
            Ok(())
        })
    }

    pub(super) fn list(&self, kinds: &str) -> Result<Vec<Value>> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Value>,
        }
        let json = self.cluster.kubectl(&["get", kinds, "--all-namespaces", "--output=json"])?.stdout;
        Ok(serde_json::from_str::<List>(&json)?.items)
    }
}

/// `namespace/name`.
pub(super) fn key(object: &Value) -> String {
    ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default()).join("/")
}

/// The condition of this type, if it has this status.
pub(super) fn condition<'a>(object: &'a Value, r#type: &str, status: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|each| each["type"] == r#type && each["status"] == status)
}
