use std::fmt;

/// A place within one namespace's part of the store. There is no way to make one that leads out of it.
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
}

/// The URI of one namespace's part of the store.
#[derive(Clone, Debug)]
pub(crate) struct Root(pub(crate) String);

impl Root {
    pub(crate) fn uri(&self, path: &Path) -> String {
        format!("{}/{}", self.0, path.0)
    }

    /// Where a tenant's URI leads. A task may leave out the `file://`.
    pub(crate) fn path(&self, uri: &str) -> Result<Path, String> {
        let within = |root: &str| uri.strip_prefix(root)?.strip_prefix('/');
        let rest = within(&self.0).or_else(|| within(self.0.strip_prefix("file://")?));
        let outside = || format!("{uri} is outside this namespace's part of the store, {}", self.0);
        rest.and_then(|rest| Path::parse(rest).ok()).ok_or_else(outside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_uri_leads_out_of_the_namespace() {
        let root = Root("file:///data/a".into());
        for uri in ["file:///data/a/x/y.pb", "/data/a/x/y.pb"] {
            assert_eq!(root.path(uri), Path::parse("x/y.pb"), "{uri}");
        }
        let outside =
            ["/data/ab/x", "/data/a/../b/x", "/data/a//x", "/data/a/%2e%2e/b", "/data/a", "s3://data/a/x", "x"];
        for uri in outside {
            assert!(root.path(uri).unwrap_err().contains("is outside"), "{uri}");
        }
        assert_eq!(Path::top("x").join("..").join("../b").as_str(), "x/_/_");
    }
}
