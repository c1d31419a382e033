//! The parameters of a request.

use std::collections::HashMap;

use axum::http::Uri;

pub(crate) struct Query(HashMap<String, String>);

impl Query {
    pub(crate) fn of(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    /// Empty if it is missing.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        self.0.get(name)?.parse().ok()
    }

    /// Whether a list with commas is missing, or has this value.
    pub(crate) fn allows(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_none_or(|list| list.split(',').any(|each| each == value))
    }

    /// Whether every word of the search is in a text, which is made only if there is a search.
    pub(crate) fn finds(&self, text: impl FnOnce() -> String) -> bool {
        let find = self.text("find");
        find.is_empty() || {
            let text = text().to_lowercase();
            find.to_lowercase().split_whitespace().all(|word| text.contains(word))
        }
    }
}
