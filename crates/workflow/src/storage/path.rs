use std::fmt;

/// A place within one namespace's part of the store, or the whole URI of one under a prefix that is open to it. There
/// is no way to make one that leads anywhere else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(String);

fn is_plain(segment: &str) -> bool {
    let is_odd = |c: char| c.is_control() || "\\%?#".contains(c);
    !matches!(segment, "" | "." | "..") && segment.len() <= 255 && !segment.contains(is_odd)
}

impl Path {
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_valid = text.len() <= 4096 && text.split('/').all(is_plain);
        is_valid.then(|| Self(text.to_owned())).ok_or_else(|| format!("{text:?} is not a plain path"))
    }

    pub(crate) fn top(folder: &'static str) -> Self {
        Self(folder.to_owned())
    }

    /// A segment that is not plain is replaced, though the callers' have been checked.
    pub(crate) fn join(&self, segment: impl fmt::Display) -> Self {
        let segment = segment.to_string();
        Self(format!("{}/{}", self.0, if is_plain(&segment) && !segment.contains('/') { &segment } else { "_" }))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// No plain path has an empty segment.
    pub(super) fn is_shared(&self) -> bool {
        self.0.contains("://")
    }
}

/// The URI of one namespace's part of the store, and those of the prefixes that it may read besides.
#[derive(Clone, Debug)]
pub(crate) struct Root(pub(crate) String, pub(crate) Vec<String>);

impl Root {
    pub(crate) fn uri(&self, path: &Path) -> String {
        if path.is_shared() { path.0.clone() } else { format!("{}/{}", self.0, path.0) }
    }

    /// Where a tenant's URI leads. A task may leave out the `file://`.
    pub(crate) fn path(&self, uri: &str) -> Result<Path, String> {
        let within = |root: &str| {
            let rest = uri.strip_prefix(root).or_else(|| uri.strip_prefix(root.strip_prefix("file://")?))?;
            Path::parse(rest.strip_prefix('/')?).ok()
        };
        let shared = || self.1.iter().find_map(|prefix| Some(Path(format!("{prefix}/{}", within(prefix)?.0))));
        within(&self.0).or_else(shared).ok_or_else(|| {
            let own = format!("this namespace's part of the store, {}", self.0);
            format!("{uri} is outside {own}, and any workflow.flyteadmin.storePrefixes that are open to it")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_uri_leads_out_of_the_namespace() {
        let root = Root("file:///data/a".into(), vec!["s3://flyte/metadata".into()]);
        assert_eq!(root.uri(&root.path("s3://flyte/metadata/x").unwrap()), "s3://flyte/metadata/x");
        for uri in ["file:///data/a/x/y.pb", "/data/a/x/y.pb"] {
            assert_eq!(root.path(uri), Path::parse("x/y.pb"), "{uri}");
        }
        let outside =
            ["/data/ab/x", "/data/a/../b/x", "/data/a//x", "/data/a/%2e%2e/b", "/data/a", "s3://data/a/x", "x"];
        for uri in outside.into_iter().chain(["s3://flyte/metadata/../x", "s3://flyte/metadata2/x"]) {
            assert!(root.path(uri).unwrap_err().contains("is outside"), "{uri}");
        }
        assert_eq!(Path::top("x").join("..").join("../b").as_str(), "x/_/_");
    }
}
