use std::{fmt, sync::Arc};

/// An object's `namespace/name`, or its name alone if it has no namespace. Cheap to clone.
#[derive(Clone, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "it is the equality of the text")]
pub struct Key(Arc<str>);

impl PartialEq for Key {
    /// Most equal keys are clones, and `Arc<str>` does not look for that.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        if namespace.is_empty() { Self::cluster(name) } else { Self([namespace, "/", name].concat().into()) }
    }

    pub fn cluster(name: &str) -> Self {
        Self(name.into())
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.0.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
