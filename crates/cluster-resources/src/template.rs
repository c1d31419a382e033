//! Template files. Each is parsed before any value is known, with a mark for each `{{ key }}`, and values go into the
//! parsed scalars. So no value is ever read as YAML, and none can add a field or an object.

use std::{collections::BTreeSet, convert::Infallible, ops::Range};

use berth_api::{text::NotText, yaml::YamlError};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::cause::Cause;

// The built-in keys.
pub(crate) const NAMESPACE: &str = "namespace";
pub(crate) const PROJECT: &str = "project";
pub(crate) const DOMAIN: &str = "domain";

/// Stands on both sides of a placeholder's number. It is a private-use character, which YAML takes for a letter.
const MARK: char = '\u{f8f0}';
/// Gives the two braces themselves, as in Go's templates.
const BRACES: &str = "\"{{\"";
/// Under these, Kubernetes takes only strings.
const TEXT_FIELDS: [&str; 4] = ["name", "labels", "annotations", "matchLabels"];

#[derive(Debug, thiserror::Error)]
#[error("{file}: {cause}")]
pub(crate) struct FileError {
    file: String,
    cause: ParseError,
}

#[derive(Debug, thiserror::Error)]
enum ParseError {
    #[error(transparent)]
    Unreadable(Cause),
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error("is empty; remove it, or leave a comment in it")]
    Empty,
    #[error("holds the character U+F8F0; pass it in a value instead")]
    HasMark,
    #[error(transparent)]
    Yaml(#[from] YamlError),
}

/// `E` says why a key has no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RenderError<E> {
    #[error("{file}:{line}: {cause}")]
    Key { file: String, line: usize, cause: E },
    #[error("{file}: a value makes a second field named {name:?}")]
    DuplicateField { file: String, name: String },
}

#[derive(Debug)]
pub(crate) struct Template {
    file: String,
    documents: Vec<Value>,
    placeholders: Vec<Placeholder>,
    /// The placeholders that stand outside quotes.
    bare: BTreeSet<usize>,
}

#[derive(Debug)]
struct Placeholder {
    key: String,
    line: usize,
}

/// Each `{{ key }}` in `text`. Braces around anything but a key, such as another tool's `{{ .Values.x }}`, are text.
fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let is_space = |c: char| c.is_whitespace() && c != '\n';
    let at = move |start: usize| {
        let inside = text[start..].strip_prefix("{{")?;
        let rest = inside.trim_start_matches(is_space);
        let is_key = |c: char| c.is_alphanumeric() || "_-./".contains(c);
        let length = match rest.starts_with(BRACES) {
            true => BRACES.len(),
            false => rest.find(|c| !is_key(c)).filter(|&length| length > 0 && !rest.starts_with(['.', '-']))?,
        };
        let (key, rest) = rest.split_at(length);
        let after = rest.trim_start_matches(is_space).strip_prefix("}}")?;
        Some((start..text.len() - after.len(), key))
    };
    text.match_indices('{').filter_map(move |(start, _)| at(start))
}

fn replace<E>(text: &str, mut with: impl FnMut(usize, &str) -> Result<String, E>) -> Result<String, E> {
    let (mut replaced, mut done) = (String::new(), 0);
    for (range, key) in placeholders(text) {
        // Empty where the braces overlap those before.
        let Some(before) = text.get(done..range.start) else { continue };
        replaced.extend([before, &with(range.start, key)?]);
        done = range.end;
    }
    Ok(replaced + &text[done..])
}

/// Fills in the keys of plain text.
pub(crate) fn expand<E>(text: &str, value_of: impl Fn(&str) -> Result<String, E>) -> Result<String, E> {
    replace(text, |_, key| if key == BRACES { Ok("{{".into()) } else { value_of(key) })
}

impl Template {
    pub(crate) fn load(file: &str, contents: &Result<Vec<u8>, Cause>) -> Result<Self, FileError> {
        let bytes = contents.as_ref().map_err(|cause| ParseError::Unreadable(cause.clone()));
        bytes.and_then(|bytes| Self::parse(file, bytes)).map_err(|cause| FileError { file: file.to_owned(), cause })
    }

    fn parse(file: &str, bytes: &[u8]) -> Result<Self, ParseError> {
        let text = berth_api::text::decode(bytes)?;
        // More likely a failed copy than a wish to have its objects pruned.
        if text.trim().is_empty() {
            return Err(ParseError::Empty);
        }
        if text.contains(MARK) {
            return Err(ParseError::HasMark);
        }
        let mut placeholders = Vec::new();
        let Ok(marked) = replace::<Infallible>(&text, |start, key| {
            placeholders.push(Placeholder { key: key.to_owned(), line: text[..start].matches('\n').count() + 1 });
            Ok(format!("{MARK}{}{MARK}", placeholders.len() - 1))
        });
        let documents = berth_api::yaml::documents_1_1(&marked)?;
        let mut bare = BTreeSet::new();
        for (event, _) in Parser::new_from_str(&marked).map_while(Result::ok) {
            if let Event::Scalar(scalar, ScalarStyle::Plain, _, None) = event {
                bare.extend(scalar.split(MARK).skip(1).step_by(2).filter_map(|number| number.parse::<usize>().ok()));
            }
        }
        Ok(Self { file: file.to_owned(), documents, placeholders, bare })
    }

    pub(crate) fn file(&self) -> &str {
        &self.file
    }

    /// Every document of the file, or none.
    pub(crate) fn render<E>(
        &self,
        value_of: &impl Fn(&str) -> Result<String, E>,
    ) -> Result<Vec<Value>, RenderError<E>> {
        let render = |document: &Value| {
            let is_data = ["ConfigMap", "Secret"].iter().any(|kind| document["kind"] == *kind);
            self.fill(document, false, is_data, value_of)
        };
        self.documents.iter().map(render).collect()
    }

    fn fill<E>(
        &self,
        node: &Value,
        is_text: bool,
        is_data: bool,
        value_of: &impl Fn(&str) -> Result<String, E>,
    ) -> Result<Value, RenderError<E>> {
        match node {
            Value::String(scalar) => self.scalar(scalar, is_text, value_of),
            Value::Array(items) => items.iter().map(|item| self.fill(item, is_text, is_data, value_of)).collect(),
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (name, value) in fields {
                    let is_text = is_text || TEXT_FIELDS.contains(&name.as_str()) || (is_data && value.is_object());
                    let name = self.scalar(name, true, value_of)?.as_str().unwrap_or_default().to_owned();
                    if filled.insert(name.clone(), self.fill(value, is_text, is_data, value_of)?).is_some() {
                        return Err(RenderError::DuplicateField { file: self.file.clone(), name });
                    }
                }
                Ok(filled.into())
            }
            other => Ok(other.clone()),
        }
    }

    /// Outside quotes, space around the result goes, and a number or a boolean is one, as if it had been typed there.
    fn scalar<E>(
        &self,
        marked: &str,
        mut is_text: bool,
        value_of: &impl Fn(&str) -> Result<String, E>,
    ) -> Result<Value, RenderError<E>> {
        let (mut text, mut is_bare) = (String::new(), false);
        for (index, piece) in marked.split(MARK).enumerate() {
            let number = piece.parse().ok().filter(|_| index % 2 == 1);
            let Some((number, Placeholder { key, line })) =
                number.and_then(|number: usize| Some((number, self.placeholders.get(number)?)))
            else {
                text.push_str(piece);
                continue;
            };
            let value = if key == BRACES { Ok("{{".into()) } else { value_of(key) };
            text.push_str(&value.map_err(|cause| RenderError::Key { file: self.file.clone(), line: *line, cause })?);
            is_bare = self.bare.contains(&number);
            is_text |= [NAMESPACE, PROJECT, DOMAIN].contains(&key.as_str());
        }
        if !is_bare {
            return Ok(text.into());
        }
        let text = text.trim();
        let typed = text.parse::<Value>().ok().filter(|typed| !is_text && (typed.is_number() || typed.is_boolean()));
        // A number that would be spelled differently, such as 1.10, is more likely a version.
        Ok(typed.filter(|typed| typed.to_string().as_str() == text).unwrap_or_else(|| text.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn render(template: impl AsRef<[u8]>, value: &str) -> Result<Vec<Value>, Cause> {
        let value_of = |key: &str| {
            if ["v", PROJECT].contains(&key) { Ok(value.into()) } else { Err(Cause::new(format!("no {key}"))) }
        };
        let template = Template::load("t.yaml", &Ok(template.as_ref().into())).map_err(Cause::new)?;
        template.render(&value_of).map_err(Cause::new)
    }

    #[test]
    fn a_value_takes_the_type_that_its_place_gives_it() {
        let cases = [
            ("a: {{ v }}", "4", json!({"a": 4})),
            ("a: {{v}}", "0.5\n", json!({"a": 0.5})),
            ("a: {{\tv \u{a0} }}", "true", json!({"a": true})),
            ("a: {{ v }}", "1.10", json!({"a": "1.10"})),
            ("a: {{ v }}", "null", json!({"a": "null"})),
            ("a: {{ v }}Gi", "4", json!({"a": "4Gi"})),
            ("a: '{{ v }}'", "4", json!({"a": "4"})),
            ("a: !!str {{ v }}", "4", json!({"a": "4"})),
            ("a: {{ project }}", "4", json!({"a": "4"})),
            ("labels: {a: {{ v }}}", "4", json!({"labels": {"a": "4"}})),
            ("{kind: Secret, data: {a: {{ v }}}}", "4", json!({"kind": "Secret", "data": {"a": "4"}})),
            ("{{{ v }}: [{{ v }}{{ v }}]}", "4", json!({"4": [44]})),
            ("a: |\n  {{ v }} {{ .Other }} {{ \"{{\" }}pod}}\n", "4", json!({"a": "4 {{ .Other }} {{pod}}\n"})),
            ("a: 0644 # {{ unknown }}", "", json!({"a": 420})),
        ];
        for (template, value, want) in cases {
            assert_eq!(render(template, value), Ok(vec![want]), "{template}");
        }
    }

    #[test]
    fn a_value_stays_a_value() {
        let template = "a: {{ v }}\nb: \"{{ v }}\"\nc: '{{ v }}'\nd: [{{ v }}]\ne: |-\n  {{ v }}\n";
        for v in [
            "1\nf: 2",
            "x\"\nf: \"y",
            "x', f: 'y",
            "x\n---\nkind: Pod",
            "{f: 1}",
            "1, 2",
            "*a",
            "# x",
            "\u{f8f0}0\u{f8f0}",
        ] {
            assert_eq!(render(template, v), Ok(vec![json!({"a": v, "b": v, "c": v, "d": [v], "e": v})]), "{v}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "a: |\n  é {{ v }}\n---\nb: {{ v }}\n";
        let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(unit).collect();
        let saved: [Vec<u8>; 6] = [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
            clean.replace('\n', "\r").into(),
            format!("---\n# nothing\n---\n{clean}...\n---\n").into(),
            clean.replace("b:", "\u{feff}b:").trim_end().into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for bytes in saved {
            assert_eq!(render(&bytes, "1"), Ok(vec![json!({"a": "é 1\n"}), json!({"b": 1})]), "{bytes:?}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_file_and_line() {
        let cases: [(&[u8], &str); 6] = [
            (b"\n", "t.yaml: is empty"),
            (b"a: 1\r\n---\r\nb: {{ w }}", "t.yaml:3: no w"),
            (b"a: {{ v }}\nb: c: d", "line 2"),
            (b"a: 1\na: 2", "line 2"),
            (b"x: 1\n{{ v }}: 2", "a second field named \"x\""),
            (b"a: caf\xe9", "t.yaml: line 1 is not UTF-8"),
        ];
        for (template, want) in cases {
            let error = render(template, "x").unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }

    proptest! {
        #[test]
        fn any_file_is_refused_by_name_or_rendered_with_no_mark_left(
            template in r#"(\{\{ ?v ?\}\}|\{\{ "\{\{" \}\}|[a-c]: |\n *|- |---\n|[{}\[\],"'|>#é\\]|&a |\*a|!!str ){0,16}"#,
        ) {
            match render(&template, "x") {
                Ok(documents) => prop_assert!(!json!(documents).to_string().contains(MARK)),
                Err(error) => prop_assert!(error.to_string().starts_with("t.yaml:"), "{error}"),
            }
        }

        #[test]
        fn no_value_changes_the_shape_of_a_file(v in r#"([-:,"'#&*!|>{}\[\]\n \\]|\PC){0,12}"#) {
            let rendered = render("a: '{{ v }}'\nb:\n- {{ v }}\n- \"{{ v }}\"\n", &v).unwrap();
            let bare = &rendered[0]["b"][0];
            prop_assert_eq!(bare.as_str().map_or_else(|| bare.to_string(), str::to_owned), v.trim());
            prop_assert_eq!(&rendered, &[json!({"a": v, "b": [bare, v]})]);
        }
    }
}
