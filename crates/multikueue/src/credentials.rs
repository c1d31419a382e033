//! Keeps a worker's kubeconfig up to date, from a Secret or a file.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_api::{
    Key, Meta, kinds,
    kueue::{KubeconfigRef, LocationType},
    syntax,
};
use berth_runtime::{ApiError, Context, Informer, Source, watched};
use serde::Deserialize;
use tokio::{sync::watch, time::sleep};

use crate::kubeconfig::MAX_BYTES;

const KEY: &str = "kubeconfig";
/// The kubelet takes up to a minute to update a mounted Secret anyway.
const REREAD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("there is no Secret {0}")]
    NoSecret(Key),
    #[error("Secret {0} has no key {KEY}")]
    NoKey(Key),
    #[error("its Secret cannot be read: {0}")]
    Api(#[from] ApiError),
    /// The same whether or not it exists elsewhere.
    #[error("its location is not a file in {}", .0.display())]
    NoFile(PathBuf),
    #[error("its file cannot be read: {0}")]
    Io(std::io::ErrorKind),
}

/// Nothing until it has been looked for.
pub(crate) type Latest = Option<Result<Vec<u8>, Unreadable>>;

#[derive(Deserialize)]
struct Secret {
    metadata: Meta,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

watched!(Secret);

fn publish(latest: &watch::Sender<Latest>, found: Result<Vec<u8>, Unreadable>) {
    latest.send_if_modified(|known| known.replace(found.clone()) != Some(found));
}

/// Sends it at first and then whenever it changes.
pub(crate) async fn follow(
    context: &Context,
    at: &KubeconfigRef,
    directory: &Path,
    latest: watch::Sender<Latest>,
) -> Infallible {
    loop {
        let found = match at.location_type {
            LocationType::Secret => follow_secret(context, &at.location, &latest).await,
            LocationType::Path => {
                let (directory, location) = (directory.to_owned(), at.location.clone());
                let read = tokio::task::spawn_blocking(move || read_file(&directory, &location)).await;
                read.unwrap_or(Err(Unreadable::Io(std::io::ErrorKind::Interrupted)))
            }
        };
        publish(&latest, found);
        sleep(REREAD).await;
    }
}

/// Returns only if the watch cannot be started.
async fn follow_secret(context: &Context, name: &str, latest: &watch::Sender<Latest>) -> Result<Vec<u8>, Unreadable> {
    let key = Key::new(&context.namespace, name);
    syntax::dns_subdomain(name).map_err(|_| Unreadable::NoSecret(key.clone()))?;
    let informer = Informer::<Secret>::new(context.api.clone(), Source::one(kinds::SECRET, key.clone()));
    informer.list().await?;
    let missing = Unreadable::NoSecret(key.clone());
    if informer.store().get(&key).is_none() {
        publish(latest, Err(missing.clone()));
    }
    let (latest, gone) = (latest.clone(), missing.clone());
    informer.store().on_change(move |_, secret| {
        let content = |secret: &Secret| BASE64_STANDARD.decode(secret.data.get(KEY)?).ok();
        let found = secret.ok_or(gone.clone()).and_then(|it| content(it).ok_or(Unreadable::NoKey(key.clone())));
        publish(&latest, found);
    });
    informer.run().await;
    Err(missing)
}

/// A mounted Secret's files are links, which are followed only as far as they stay in the folder.
fn read_file(directory: &Path, location: &str) -> Result<Vec<u8>, Unreadable> {
    let resolved = directory.canonicalize().ok().zip(directory.join(location).canonicalize().ok());
    let (_, path) = resolved
        .filter(|(directory, path)| path.starts_with(directory) && path.is_file())
        .ok_or_else(|| Unreadable::NoFile(directory.to_owned()))?;
    let mut content = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut content));
    read.map(|_| content).map_err(|error| Unreadable::Io(error.kind()))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn only_files_inside_the_folder_are_read() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("kubeconfigs"), root.path().join("kubeconfigs-not"));
        fs::create_dir_all(folder.join("..data")).unwrap();
        fs::write(folder.join("..data/east"), "inside").unwrap();
        fs::write(&outside, "outside").unwrap();
        symlink("..data/east", folder.join("east")).unwrap();
        symlink(&outside, folder.join("away")).unwrap();
        for location in ["east", folder.join("east").to_str().unwrap()] {
            assert_eq!(read_file(&folder, location).unwrap(), b"inside");
        }
        for location in ["away", "../kubeconfigs-not", outside.to_str().unwrap(), "..data", "missing", "a\0"] {
            assert_eq!(read_file(&folder, location), Err(Unreadable::NoFile(folder.clone())), "{location}");
        }
    }
}
