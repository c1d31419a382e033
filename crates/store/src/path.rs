use std::fmt;

use crate::error::PathError;

/// A path within one namespace's part of the store, or the whole URI of one under a prefix that is open to it. There
/// is no way to make one that leads anywhere else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(String);

fn is_plain(segment: &str) -> bool {
    let is_odd = |c: char| c.is_control() || "\\%?#".contains(c);
    !matches!(segment, "" | "." | "..") && segment.len() <= 255 && !segment.contains(is_odd)
}

impl Path {
    pub fn parse(text: &str) -> Result<Self, PathError> {
        let is_valid = text.len() <= 4096 && text.split('/').all(is_plain);
        is_valid.then(|| Self(text.to_owned())).ok_or_else(|| PathError::NotPlain(text.to_owned()))
    }

    pub fn top(folder: &'static str) -> Self {
        Self(folder.to_owned())
    }

    /// A segment that is not plain is replaced, though the callers' have been checked.
    pub fn join(&self, segment: impl fmt::Display) -> Self {
        let segment = segment.to_string();
        Self(format!("{}/{}", self.0, if is_plain(&segment) && !segment.contains('/') { &segment } else { "_" }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// No plain path has an empty segment.
    pub(crate) fn is_shared(&self) -> bool {
        self.0.contains("://")
    }
}

/// The URI of one namespace's part of the store, and those of the prefixes that it may read besides.
#[derive(Clone, Debug)]
pub struct Root {
    pub own: String,
    pub shared: Vec<String>,
}

impl Root {
    pub fn uri(&self, path: &Path) -> String {
        if path.is_shared() { path.0.clone() } else { format!("{}/{}", self.own, path.0) }
    }

    /// Where a tenant's URI leads. A task may leave out the `file://`.
    pub fn path(&self, uri: &str) -> Result<Path, PathError> {
        let within = |root: &str| {
            let rest = uri.strip_prefix(root).or_else(|| uri.strip_prefix(root.strip_prefix("file://")?))?;
            Path::parse(rest.strip_prefix('/')?).ok()
        };
        let shared = || self.shared.iter().find_map(|prefix| Some(Path(format!("{prefix}/{}", within(prefix)?.0))));
        within(&self.own)
            .or_else(shared)
            .ok_or_else(|| PathError::Outside { uri: uri.to_owned(), root: self.own.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_uri_leads_out_of_the_namespace() {
        let root = Root { own: "file:///data/a".into(), shared: vec!["s3://flyte/metadata".into()] };
        assert_eq!(root.uri(&root.path("s3://flyte/metadata/x").unwrap()), "s3://flyte/metadata/x");
        for uri in ["file:///data/a/x/y.pb", "/data/a/x/y.pb"] {
            assert_eq!(root.path(uri), Path::parse("x/y.pb"), "{uri}");
        }
        let outside =
            ["/data/ab/x", "/data/a/../b/x", "/data/a//x", "/data/a/%2e%2e/b", "/data/a", "s3://data/a/x", "x"];
        for uri in outside.into_iter().chain(["s3://flyte/metadata/../x", "s3://flyte/metadata2/x"]) {
            assert!(matches!(root.path(uri), Err(PathError::Outside { .. })), "{uri}");
        }
        assert_eq!(Path::top("x").join("..").join("../b").as_str(), "x/_/_");
    }
}
