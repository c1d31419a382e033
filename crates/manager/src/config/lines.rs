//! Finds the line of a YAML file that a message is about.

use serde_saphyr::granit_parser::{Event, Parser};

/// The line of every key and list item, by its path with dots alone, such as `queue.transformations.0.input`.
pub(super) struct Lines(Vec<(String, usize)>);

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

    /// `message` starts with a path. It gets the line of as much of that as the file has.
    pub(super) fn place(&self, message: &str) -> String {
        let dotted = message.replace('[', ".").replace(']', "");
        let leads = |path: &str| dotted.strip_prefix(path).is_some_and(|rest| rest.starts_with(['.', ':']));
        match self.0.iter().filter(|(path, _)| leads(path)).max_by_key(|(path, _)| path.len()) {
            Some((_, line)) => format!("line {line}: {message}"),
            None => message.to_owned(),
        }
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
            assert_eq!(lines.place(&format!("{path}: wrong")), format!("line {line}: {path}: wrong"));
        }
        assert_eq!(lines.place("abc: wrong"), "abc: wrong");
    }
}
