use berth_api::{Key, Kind};

/// What to watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub(super) kind: Kind,
    /// Empty for all.
    namespace: String,
    pub(super) name: Option<String>,
    label_selector: String,
    field_selector: &'static str,
    pub(super) metadata_only: bool,
    pub(super) optional: bool,
}

impl From<Kind> for Source {
    fn from(kind: Kind) -> Self {
        Self {
            kind,
            namespace: String::new(),
            name: None,
            label_selector: String::new(),
            field_selector: "",
            metadata_only: false,
            optional: false,
        }
    }
}

impl Source {
    /// One object, which needs rights to that name alone.
    #[expect(clippy::needless_pass_by_value, reason = "callers make the key for this call")]
    pub fn one(kind: Kind, key: Key) -> Self {
        Self { name: Some(key.name().to_owned()), ..Self::from(kind).in_namespace(key.namespace()) }
    }

    pub fn metadata(kind: Kind) -> Self {
        Self { metadata_only: true, ..kind.into() }
    }

    /// A kind that may not be installed. It reads as empty until its CRD appears.
    pub fn optional(kind: Kind) -> Self {
        Self { optional: true, ..kind.into() }
    }

    /// Only objects that have this label are needed. Others are there too if the whole kind is watched already.
    pub fn labelled(self, label_selector: &str) -> Self {
        Self { label_selector: label_selector.to_owned(), ..self }
    }

    pub fn with_fields(self, field_selector: &'static str) -> Self {
        Self { field_selector, ..self }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Whether a running watch of this serves a caller who asks for `wanted`.
    pub(super) fn serves(&self, wanted: &Self) -> bool {
        let label_selector = if self.label_selector.is_empty() { String::new() } else { wanted.label_selector.clone() };
        *self == Self { label_selector, optional: self.optional, ..wanted.clone() }
    }

    /// The URL of its collection, with a query.
    pub(super) fn url(&self, query: &[(&str, &str)]) -> String {
        let fields = self.name.as_ref().map_or(self.field_selector.to_owned(), |name| format!("metadata.name={name}"));
        let selectors = [("labelSelector", self.label_selector.as_str()), ("fieldSelector", &fields)];
        let pairs = selectors.iter().chain(query).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        format!("{}?{query}", self.kind.collection_path(&self.namespace))
    }
}
