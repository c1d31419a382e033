//! Reads what the settings point to: the template files, and the sources of values.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use crate::{
    cause::Cause,
    config::{Merged, Settings, Source},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Settings(Cause),
    #[error("clusterResources.templatePath: the variable {0:?} is not set")]
    UnsetVariable(String),
    #[error("clusterResources.templatePath: cannot read {}: {cause}", .folder.display())]
    Unreadable { folder: PathBuf, cause: Cause },
    #[error("clusterResources.templatePath: {} holds no .yaml or .yml file", .0.display())]
    NoTemplates(PathBuf),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum SourceError {
    #[error("{origin} is empty")]
    Empty { origin: String },
    #[error("cannot read {origin}: {cause}")]
    Unreadable { origin: String, cause: Cause },
}

/// A value that cannot be read fails only the files that use it.
pub(crate) type Data = BTreeMap<String, Result<String, SourceError>>;

/// Compared by content, since a swapped symbolic link may keep a file's size and time.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Inputs {
    pub(crate) settings: Settings,
    /// By name, which is the order in which they are applied.
    pub(crate) files: BTreeMap<String, Result<Vec<u8>, Cause>>,
    pub(crate) defaults: Data,
    pub(crate) by_domain: BTreeMap<String, Data>,
}

impl Inputs {
    pub(crate) fn read(settings: Settings) -> Result<Self, InputError> {
        let config = &settings.resources;
        if config.is_idle() {
            return Ok(Self { settings, ..Self::default() });
        }
        let folder = expand_variables(&config.template_path, |name| env::var(name).ok())?;
        Ok(Self {
            files: read_files(Path::new(&folder))?,
            defaults: read_data(&config.template_data),
            by_domain: config.custom_data.0.iter().map(|(domain, data)| (domain.clone(), read_data(data))).collect(),
            settings,
        })
    }
}

fn read_files(folder: &Path) -> Result<BTreeMap<String, Result<Vec<u8>, Cause>>, InputError> {
    let unreadable = |error| InputError::Unreadable { folder: folder.to_owned(), cause: Cause::new(error) };
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let is_yaml =
            path.extension().is_some_and(|end| ["yaml", "yml"].iter().any(|ours| end.eq_ignore_ascii_case(ours)));
        // Hidden files are an editor's, or the kubelet's.
        if is_yaml && !name.starts_with('.') && !path.is_dir() {
            files.insert(name, fs::read(&path).map_err(Cause::new));
        }
    }
    if files.is_empty() { Err(InputError::NoTemplates(folder.to_owned())) } else { Ok(files) }
}

fn read_data(sources: &Merged<Source>) -> Data {
    let read = |Source { value, value_from }: &Source| {
        let (origin, text) = if !value.0.is_empty() {
            return Ok(value.0.clone());
        } else if value_from.env.is_empty() {
            let bytes = fs::read(&value_from.file_path).map_err(Cause::new);
            let text = bytes.and_then(|bytes| berth_api::text::decode(&bytes).map_err(Cause::new));
            (format!("the file {}", value_from.file_path), text)
        } else {
            (format!("the variable {}", value_from.env), env::var(&value_from.env).map_err(Cause::new))
        };
        match text {
            Ok(text) if text.is_empty() => Err(SourceError::Empty { origin }),
            Ok(text) => Ok(text),
            Err(cause) => Err(SourceError::Unreadable { origin, cause }),
        }
    };
    sources.0.iter().map(|(key, source)| (key.clone(), read(source))).collect()
}

/// Replaces `$NAME` and `${NAME}`.
fn expand_variables(path: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, InputError> {
    let mut pieces = path.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare =
            || piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()));
        let (name, rest) = piece.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(bare);
        expanded.extend([&variable(name).ok_or_else(|| InputError::UnsetVariable(name.to_owned()))?, rest]);
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_may_name_variables() {
        let expand = |path| expand_variables(path, |name| (name == "A_1").then(|| "x".into()));
        assert_eq!(expand("/$A_1/${A_1}y"), Ok("/x/xy".into()));
        assert_eq!(expand("$B/templates"), Err(InputError::UnsetVariable("B".into())));
    }
}
