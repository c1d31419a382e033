//! Finds the line of a YAML file that a message is about.

use serde_saphyr::granit_parser::{Event, Parser};

/// The line of every key and list item, by its path with dots alone, such as `queue.transformations.0.input`.
pub(super) struct Lines(Vec<(String, usize)>);

/// A message about one setting.
#[derive(Debug, thiserror::Error)]
#[error("{}{path}: {message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Located {
    line: Option<usize>,
    pub(super) path: String,
    message: String,
}

enum Within {
    /// With the key whose value comes next.
    Map(Option<String>),
    /// With the number of items so far.
    List(usize),
}

impl Lines {
    pub(super) fn of(yaml: &str) -> Self {
        let (mut lines, mut open) = (Vec::new(), Vec::<(String, Within)>::new());
        for (event, span) in Parser::new_from_str(yaml).map_while(Result::ok) {
            let (text, opens) = match &event {
                Event::Scalar(text, ..) => (&**text, None),
                Event::Alias(_) => ("", None),
                Event::MappingStart(..) => ("", Some(Within::Map(None))),
                Event::SequenceStart(..) => ("", Some(Within::List(0))),
                Event::MappingEnd | Event::SequenceEnd => {
                    open.pop();
                    continue;
                }
                _ => continue,
            };
            let mut note = |path: String| {
                lines.push((path.clone(), span.start.line()));
                path + "."
            };
            let prefix = match open.last_mut() {
                Some((parent, Within::Map(key))) => key.take().unwrap_or_else(|| {
                    *key = Some(note(format!("{parent}{text}")));
                    String::new()
                }),
                Some((parent, Within::List(count))) => {
                    *count += 1;
                    note(format!("{parent}{}", *count - 1))
                }
                None => String::new(),
            };
            open.extend(opens.map(|within| (prefix, within)));
        }
        Self(lines)
    }

    /// The line is that of as much of the path as the file has.
    pub(super) fn locate(&self, path: &str, message: &str) -> Located {
        let dotted = path.replace('[', ".").replace(']', "") + ".";
        let leads = |known: &str| dotted.strip_prefix(known).is_some_and(|rest| rest.starts_with('.'));
        let nearest = self.0.iter().filter(|(known, _)| leads(known)).max_by_key(|(known, _)| known.len());
        Located { line: nearest.map(|(_, line)| *line), path: path.to_owned(), message: message.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_gets_the_line_of_the_nearest_key_or_item() {
        let lines = Lines::of("# note\na:\n  b: &x {c: 1}\n  list:\n  - *x\n  - d.e/f:\n    g: [1,\n      2]\nab:\n");
        let cases =
            [("a", 2), ("a.b.c", 3), ("a.list[0].c", 5), ("a.list[1][d.e/f]", 6), ("a.list[1].g[1]", 8), ("ab.z", 9)];
        for (path, line) in cases {
            assert_eq!(lines.locate(path, "wrong").to_string(), format!("line {line}: {path}: wrong"));
        }
        assert_eq!(lines.locate("abc", "wrong").to_string(), "abc: wrong");
    }
}
