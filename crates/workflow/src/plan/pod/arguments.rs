//! The `{{ .name }}` placeholders of a command line.

use berth_flyte::{
    names::raw_shard,
    proto::{Literal, scalar},
    raw::inputs,
};
use berth_store::Path;
use serde_json::Value;

use super::builder::{MAX_BYTES, PodBuilder, PodError};

/// A name that `value` does not know stays as it is.
fn fill(text: &str, value: impl Fn(&str) -> Result<Option<String>, PodError>) -> Result<String, PodError> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("}}") {
        let open = before.rsplit_once("{{");
        let named = open.and_then(|(head, inner)| Some((head, inner.trim().strip_prefix(['.', '$'])?)));
        match named.map(|(head, name)| value(name).map(|value| Some((head, value?)))).transpose()?.flatten() {
            Some((head, value)) => filled.extend([head, &value]),
            None => filled.extend([before, "}}"]),
        }
        // A large input can be named many times. Linux takes no longer argument than this.
        if filled.len() > 128 << 10 {
            return Err(PodError::ArgumentTooLong);
        }
        rest = after;
    }
    Ok(filled + rest)
}

fn as_text(literal: &Literal) -> Option<String> {
    let literal = literal.plain();
    if let Some(items) = literal.items() {
        return Some(format!("[{}]", items.iter().map(as_text).collect::<Option<Vec<_>>>()?.join(",")));
    }
    match (literal.scalar()?, literal.to_json()) {
        (scalar::Value::NoneType(_), _) => Some(String::new()),
        (scalar::Value::Primitive(primitive), _) => Some(inputs::text(primitive)),
        (_, Value::String(text)) => Some(text),
        (_, json) => Some(json.to_string()),
    }
}

/// A name that suits a table in a database.
fn unique_key(name: &str) -> String {
    let rest = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let words: Vec<_> = rest.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    format!("{}{}", if rest.len() < name.len() { "a" } else { "" }, words.join("_"))
}

impl PodBuilder<'_> {
    pub(super) fn fill_arguments(&self, container: &mut Value) -> Result<(), PodError> {
        let mut room = MAX_BYTES;
        for field in ["command", "args"] {
            for word in container.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
                if let Value::String(text) = word {
                    *text = fill(text, |name| self.placeholder(name))?;
                    room = room.checked_sub(text.len()).ok_or(PodError::TooLarge)?;
                }
            }
        }
        Ok(())
    }

    /// Only the task reads and writes there, so it may be anywhere that the task's own credentials reach.
    pub(super) fn raw_data(&self, run: u32) -> String {
        let name = self.task.ctx.pod_name(&self.observed.meta.name, run);
        let prefix = match self.task.ctx.settings.raw_output_prefix.trim_end_matches('/') {
            "" => self.observed.root.uri(&Path::top("raw")),
            given => given.to_owned(),
        };
        // flytekit takes a file:// URI for a local path, and then does not find the file.
        let prefix = prefix.trim_start_matches("file://");
        // With the UID, a later workflow of the same name overwrites no file that the cache refers to.
        let uid = self.observed.meta.uid.get(..8).unwrap_or_default();
        format!("{prefix}/{}/{name}-{uid}", raw_shard(&name))
    }

    fn placeholder(&self, name: &str) -> Result<Option<String>, PodError> {
        let (ctx, root, run) = (self.task.ctx, self.observed.root, self.status.run());
        let checkpoints = |run| format!("{}/_flytecheckpoints", self.raw_data(run));
        Ok(Some(match name.to_ascii_lowercase().as_str() {
            "input" => root.uri(&ctx.inputs),
            "inputprefix" => root.uri(&ctx.inputs).trim_end_matches("/inputs.pb").to_owned(),
            "outputprefix" => root.uri(&ctx.run_folder(self.status)),
            "rawoutputdataprefix" => self.raw_data(run),
            "checkpointoutputprefix" => checkpoints(run),
            "prevcheckpointprefix" => run.checked_sub(1).map_or_else(|| "\"\"".to_owned(), checkpoints),
            "tasktemplatepath" => root.uri(&ctx.folder.join("task.pb")),
            "namespace" => self.observed.meta.namespace.clone(),
            "perretryuniquekey" => unique_key(self.name),
            lower if lower.starts_with("inputs.") => {
                let name = &name["inputs.".len()..];
                let literal = self.inputs.literals.get(name).ok_or_else(|| PodError::NoInput(name.to_owned()))?;
                let mut literal = literal.clone();
                literal.restore_paths();
                as_text(&literal).ok_or_else(|| PodError::InputNotText(name.to_owned()))?
            }
            _ => return Ok(None),
        }))
    }
}
