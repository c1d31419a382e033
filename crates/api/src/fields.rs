use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

/// A JSON object whose fields stay text until they are asked for. One that is not of the type asked for reads as absent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// Whether a field's text has this word anywhere, which is quicker to tell than what it holds.
    pub fn mentions(&self, name: &str, word: &str) -> bool {
        self.0.get(name).is_some_and(|text| text.get().contains(word))
    }

    pub fn put(&mut self, name: &str, value: &impl Serialize) {
        self.0.extend(to_raw_value(value).map(|text| (name.to_owned(), text)));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.remove(name)?.get()).ok()
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(text) = self.0.remove(from) {
            self.0.insert(to.to_owned(), text);
        }
    }

    pub fn edit<T: DeserializeOwned + Serialize>(&mut self, name: &str, change: impl FnOnce(&mut T)) {
        if let Some(mut value) = self.read(name) {
            change(&mut value);
            self.put(name, &value);
        }
    }
}
