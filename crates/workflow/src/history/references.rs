//! Which folders of data are still referred to. No I/O.
//!
//! A URI can be in a string, a dataclass, a task's arguments or an offloaded value, so it is sought in the bytes and
//! nothing is decoded. That errs only on the side of keeping.

use std::collections::{BTreeSet, HashMap};

/// The folders whose children are kept or removed whole, apart from the shards of `raw`.
pub(super) const CODE: &str = "code";
pub(super) const RUNS: &str = "metadata/propeller";
pub(super) const RAW: &str = "raw";

pub(super) struct References {
    /// How every URI within the namespace's part goes on after the store's own.
    marker: String,
    /// The paths of the folders that nothing has referred to so far.
    unused: BTreeSet<String>,
    /// The folders of raw data, by the start of their execution's UID.
    raw_of: HashMap<String, Vec<String>>,
    /// Executions' folders that are referred to, and whose own blobs have yet to be searched.
    unsearched: Vec<String>,
}

/// The start of the UID with which the name of a task's raw data folder ends.
pub(super) fn execution_of(raw_folder: &str) -> Option<&str> {
    let id = raw_folder.rsplit_once('-')?.1;
    (id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

impl References {
    pub(super) fn new(namespace: &str, folders: BTreeSet<String>) -> Self {
        let mut raw_of = HashMap::<_, Vec<_>>::new();
        for folder in folders.iter().filter(|folder| folder.starts_with(RAW)) {
            if let Some(id) = execution_of(folder) {
                raw_of.entry(id.to_owned()).or_default().push(folder.clone());
            }
        }
        Self { marker: format!("/{namespace}/"), unused: folders, raw_of, unsearched: Vec::new() }
    }

    pub(super) fn keep(&mut self, folder: &str) {
        if self.unused.remove(folder) && folder.starts_with(RUNS) {
            self.unsearched.push(folder.to_owned());
        }
    }

    pub(super) fn keep_raw_data_of(&mut self, execution: &str) {
        for folder in self.raw_of.remove(execution).unwrap_or_default() {
            self.keep(&folder);
        }
    }

    pub(super) fn search(&mut self, bytes: &[u8]) {
        let marker = self.marker.clone().into_bytes();
        for start in (0..bytes.len()).filter(|start| bytes[*start..].starts_with(&marker)) {
            let path = &bytes[start + marker.len()..];
            let Some((_, depth)) =
                [(CODE, 2), (RUNS, 3), (RAW, 3)].into_iter().find(|(top, _)| path.starts_with(top.as_bytes()))
            else {
                continue;
            };
            let path = &path[..path.len().min(300)];
            let slash = (0..path.len()).filter(|at| path[*at] == b'/').nth(depth - 1);
            // A URI that ends with the folder's name runs on into whatever follows it.
            for end in slash.map_or(1..=path.len(), |slash| slash..=slash) {
                if let Ok(folder) = str::from_utf8(&path[..end]) {
                    self.keep(folder);
                }
            }
        }
    }

    pub(super) fn next_unsearched(&mut self) -> Option<String> {
        self.unsearched.pop()
    }

    pub(super) fn unused(&self) -> &BTreeSet<String> {
        &self.unused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_kept_by_a_uri_wherever_that_stands() {
        let all =
            ["code/c1", "metadata/propeller/p-d-w", "metadata/propeller/p-d-w2", "raw/ab/w-0123abcd", "raw/uploads/u1"];
        let cases: [(&[u8], &[&str]); 7] = [
            (b"\x1a\x20s3://b/team/raw/ab/w-0123abcd/f.txt\x12", &["raw/ab/w-0123abcd"]),
            (b"\xa4path\xbf/data/team/raw/ab/w-0123abcd2\xff", &["raw/ab/w-0123abcd"]),
            (br#"["local:///d/team/raw/uploads/u1/content/f","/d/team/code/c1/x"]"#, &["code/c1", "raw/uploads/u1"]),
            (b"s3://b/team/metadata/propeller/p-d-w2/n0/o0_offloaded_metadata.pb", &["metadata/propeller/p-d-w2"]),
            (b"s3://team/team/code/c1/x", &["code/c1"]),
            (b"s3://b/other/raw/ab/w-0123abcd/f s3://b/my-team/code/c1/x", &[]),
            (b"/team/ /team/raw", &[]),
        ];
        for (bytes, want) in cases {
            let mut references = References::new("team", all.map(str::to_owned).into());
            references.search(bytes);
            let kept: Vec<_> = all.into_iter().filter(|folder| !references.unused().contains(*folder)).collect();
            assert_eq!(kept, want, "{}", bytes.escape_ascii());
            let run = want.iter().copied().find(|folder| folder.starts_with(RUNS));
            assert_eq!(references.next_unsearched().as_deref(), run);
        }
    }
}
