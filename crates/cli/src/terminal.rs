//! Text for a terminal. Tenants write the names and messages in it, so none may carry a control sequence.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

pub(crate) use berth_overview::safe;

pub fn safe_lines(text: &str) -> String {
    text.split('\n').map(safe).collect::<Vec<_>>().join("\n")
}

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = PLAIN.bold();
pub(crate) const FAINT: Style = PLAIN.dimmed();
pub(crate) const RED: Style = AnsiColor::Red.on_default();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(crate) const CYAN: Style = AnsiColor::Cyan.on_default();

/// A line or a cell. Text gets in only by way of [`safe`].
#[derive(Clone, Default)]
pub(crate) struct Text(Vec<(Style, String)>);

impl Text {
    pub(crate) fn styled(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().then(style, text)
    }

    pub(crate) fn then(mut self, style: Style, text: impl AsRef<str>) -> Self {
        self.0.push((style, safe(text.as_ref())));
        self
    }

    fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.width()).sum()
    }
}

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::styled(PLAIN, text)
    }
}

#[derive(Default)]
pub(crate) struct Page {
    lines: Vec<Text>,
    /// Of the last table's columns.
    widths: Vec<usize>,
}

impl Page {
    pub(crate) fn line(&mut self, line: impl Into<Text>) {
        self.lines.push(line.into());
    }

    /// An empty line, unless it would be the first or follow another.
    pub(crate) fn gap(&mut self) {
        if self.lines.last().is_some_and(|last| last.width() > 0) {
            self.line("");
        }
    }

    pub(crate) fn trim(&mut self) {
        self.lines.pop_if(|last| last.width() == 0);
    }

    pub(crate) fn table(&mut self, head: &[&str], rows: impl IntoIterator<Item = Vec<Text>>) {
        self.widths.clear();
        let head = head.iter().map(|title| Text::styled(BOLD, title)).collect();
        self.rows(std::iter::once(head).chain(rows));
    }

    /// Goes on with the last table. Its columns widen if they must.
    pub(crate) fn rows(&mut self, rows: impl IntoIterator<Item = Vec<Text>>) {
        let rows: Vec<_> = rows.into_iter().collect();
        for row in &rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for mut row in rows {
            while row.pop_if(|cell| cell.width() == 0).is_some() {}
            let (mut line, mut padding) = (Text::default(), 0);
            for (cell, width) in row.into_iter().zip(&self.widths) {
                line.0.push((PLAIN, " ".repeat(padding)));
                padding = width - cell.width() + 2;
                line.0.extend(cell.0);
            }
            self.lines.push(line);
        }
    }

    /// Takes the lines out.
    pub(crate) fn render(&mut self, in_colour: bool) -> String {
        let mut out = String::new();
        for line in self.lines.drain(..) {
            for (style, text) in line.0 {
                match in_colour && !text.is_empty() {
                    true => drop(write!(out, "{style}{text}{style:#}")),
                    false => out += &text,
                }
            }
            out.push('\n');
        }
        out
    }

    pub(crate) fn print(&mut self) -> io::Result<()> {
        let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        io::stdout().write_all(self.render(is_capable() && is_wanted).as_bytes())
    }
}

/// Whether standard output is a terminal that understands control sequences.
pub(crate) fn is_capable() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenants_text_cannot_move_the_cursor_or_start_a_line() {
        let mut page = Page::default();
        page.table(
            &["A", "B"],
            [
                vec!["\x1b[2J\r".into(), Text::styled(RED, "x\ny\u{9b}\u{202e}")],
                vec!["é".into(), "".into()],
                vec!["训练".into(), "b".into()],
            ],
        );
        page.gap();
        page.gap();
        assert_eq!(
            page.render(false),
            "A                B\n\\u001b[2J\\u000d  x y\\u009b\\u202e\né\n训练             b\n\n"
        );
        page.line(Text::styled(RED, "no").then(PLAIN, "!"));
        assert_eq!(page.render(true), "\x1b[31mno\x1b[0m!\n");
    }
}
