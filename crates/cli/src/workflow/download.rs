//! `berth workflow get --download`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use berth_api::FlyteWorkflow;
use berth_flyte::{
    WorkflowExt,
    proto::{Literal, literal},
    status::Phase,
};
use berth_store::{Storage, Transfer, history::OUTPUTS};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value};

use super::{executions::Executions, progress, store::GIVE_STORE};
use crate::terminal::safe;

const AT_ONCE: usize = 8;
const VALUES: &str = "outputs.json";
/// An offloaded value could name itself.
const MAX_DEPTH: usize = 32;

/// A task chooses the keys of a map, and none may lead out of the folder.
fn file_name(key: &str) -> String {
    match key {
        "" | "." | ".." => key.replace('.', "%2E") + "%",
        _ => key.replace('%', "%25").replace('/', "%2F").replace('\0', "%00"),
    }
}

/// Each text within the value that is one of the URIs, with the folder that its place in the value gives it.
fn places<'a>(value: &'a mut Value, folder: &Path, uris: &BTreeSet<String>) -> Vec<(&'a mut Value, PathBuf)> {
    if value.as_str().is_some_and(|text| uris.contains(text)) {
        return vec![(value, folder.to_owned())];
    }
    let within: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Value::Object(fields) => fields.iter_mut().map(|(key, field)| (file_name(key), field)).collect(),
        _ => Vec::new(),
    };
    within.into_iter().flat_map(|(name, value)| places(value, &folder.join(name), uris)).collect()
}

/// Of a volume, only the namespace's part is read: any other path was one in the task's pod.
fn is_in_reach(uri: &str, root: &str) -> bool {
    match root.strip_prefix("file://") {
        Some(root) => Path::new(uri.trim_start_matches("file://")).starts_with(root) && !uri.contains("/../"),
        None => uri.split("://").next() == root.split("://").next(),
    }
}

struct Fetch {
    uri: String,
    to: PathBuf,
    size: u64,
}

/// The files at a URI, and the local path that stands for it.
async fn fetches(transfer: &Transfer, uri: &str, folder: PathBuf) -> anyhow::Result<(Vec<Fetch>, PathBuf)> {
    let uri = uri.trim_end_matches('/');
    let Some(files) = transfer.list(uri).await? else {
        let to = folder.join(file_name(uri.rsplit('/').next().unwrap_or_default()));
        return Ok((vec![Fetch { uri: uri.to_owned(), to: to.clone(), size: transfer.size(uri).await? }], to));
    };
    let fetch = |(name, size): (String, u64)| Fetch { uri: format!("{uri}/{name}"), to: folder.join(name), size };
    Ok((files.into_iter().map(fetch).collect(), folder.clone()))
}

impl Executions {
    pub(super) fn storage_to_download(&self) -> anyhow::Result<&Storage> {
        self.store.as_ref().with_context(|| format!("--download reads the store: {GIVE_STORE}"))
    }

    pub(super) async fn download(&self, object: &FlyteWorkflow, folder: &Path) -> anyhow::Result<()> {
        let (storage, name, status) = (self.storage_to_download()?, &object.metadata.name, object.status()?);
        ensure!(status.phase == Phase::Success, "{name} has no outputs to download: its phase is {}", status.phase);
        let outputs = match self.literals(object, OUTPUTS, &status.output_ref).await? {
            Some(outputs) => outputs.literals,
            None if status.berth.outputs == "{}" => BTreeMap::new(),
            None => bail!("the outputs of {name} were at {}, and --store does not have them", status.output_ref),
        };
        let root = storage.root(&self.namespace).own;
        let (transfer, mut values, mut all) = (Transfer::new(&root, BTreeMap::new()), Map::new(), Vec::new());
        let mut empty = Vec::new();
        for (output, mut literal) in outputs {
            self.inline(storage, &mut literal, 0).await.with_context(|| format!("output {output}"))?;
            literal.restore_paths();
            let mut value = literal.to_json();
            for (place, within) in places(&mut value, Path::new(&file_name(&output)), &literal.uris()) {
                let uri = place.as_str().unwrap_or_default().to_owned();
                if !is_in_reach(&uri, &root) {
                    eprintln!("Output {}: {} is not in the store, and is not fetched", safe(&output), safe(&uri));
                    continue;
                }
                let (files, path) =
                    fetches(&transfer, &uri, within).await.with_context(|| format!("output {output}"))?;
                if files.is_empty() && root.starts_with("file://") {
                    fs::create_dir_all(folder.join(&path))?;
                } else if files.is_empty() {
                    // A bucket does not tell an empty folder from one that is gone.
                    empty.push(uri);
                }
                *place = path.to_string_lossy().into();
                all.extend(files);
            }
            values.insert(output, value);
        }

        let at = || folder.display().to_string();
        fs::create_dir_all(folder).with_context(at)?;
        let (title, size) = (format!("Downloading to {}", at()), all.iter().map(|file| file.size).sum());
        progress::show(&title, size, async |count| {
            let fetch = async |Fetch { uri, to, .. }: &Fetch| {
                transfer.download(uri, &folder.join(to), count).await.with_context(|| format!("cannot download {uri}"))
            };
            stream::iter(&all).map(fetch).buffer_unordered(AT_ONCE).try_collect::<()>().await
        })
        .await?;
        fs::write(folder.join(VALUES), format!("{:#}\n", Value::from(values))).with_context(at)?;
        ensure!(empty.is_empty(), "the rest is downloaded, but the store has no file at {}", empty.join(", "));
        Ok(())
    }

    /// Reads in the values that were too large to travel with the rest.
    async fn inline(&self, storage: &Storage, literal: &mut Literal, depth: usize) -> anyhow::Result<()> {
        ensure!(depth < MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        if let Some(uri) = literal.offloaded().map(str::to_owned) {
            storage.root(&self.namespace).path(&uri)?;
            let bytes = Transfer::new(&uri, BTreeMap::new()).read(&uri).await?;
            *literal = prost::Message::decode(&*bytes).context(uri)?;
        }
        let within: Vec<_> = match &mut literal.value {
            Some(literal::Value::Collection(list)) => list.literals.iter_mut().collect(),
            Some(literal::Value::Map(map)) => map.literals.values_mut().collect(),
            _ => Vec::new(),
        };
        for each in within {
            Box::pin(self.inline(storage, each, depth + 1)).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_file_gets_a_folder_of_its_own_within_the_outputs() {
        let mut value = json!({"..": "u", "a/b": ["text", "u"], "": {"path": "u"}});
        let places = places(&mut value, Path::new("o0"), &["u".to_owned()].into());
        let folders: BTreeSet<_> = places.iter().map(|(_, folder)| folder.to_str().unwrap()).collect();
        assert_eq!(folders, ["o0/%/path", "o0/%2E%2E%", "o0/a%2Fb/1"].into());

        let cases = [
            ("/data/team/raw/f", "file:///data/team", true),
            ("/data/team/../other/f", "file:///data/team", false),
            ("/data/team2/f", "file:///data/team", false),
            ("s3://own/f", "s3://berth/team", true),
            ("/tmp/f", "s3://berth/team", false),
            ("https://example.com/f", "s3://berth/team", false),
        ];
        for (uri, root, want) in cases {
            assert_eq!(is_in_reach(uri, root), want, "{uri}");
        }
    }
}
