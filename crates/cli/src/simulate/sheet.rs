//! A table as people and spreadsheets save it: with any common separator, and with titles and empty rows around it.

use anyhow::{Context, ensure};

pub(super) struct Sheet {
    pub(super) head: Vec<String>,
    /// Each with its line number. All are as long as the head.
    pub(super) rows: Vec<(u64, Vec<String>)>,
    /// Whether semicolons say that it comes from where a comma is the decimal mark.
    pub(super) decimal_comma: bool,
}

impl Sheet {
    /// The head is the first row that `is_head` accepts. Nothing if there is none.
    pub(super) fn read(text: &str, is_head: impl Fn(&[String]) -> bool) -> anyhow::Result<Option<Self>> {
        // DOS ends a file with a mark.
        let text = text.trim_end_matches('\x1a');
        for separator in *b",;\t|" {
            let mut reader = csv::ReaderBuilder::new();
            let reader = reader.has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
            let mut rows = Vec::new();
            for record in reader.into_records() {
                let record = record.context("it is not CSV")?;
                // The reader counts from the empty lines before a row.
                let start = record.position().map_or(0, |position| usize::try_from(position.byte()).unwrap_or(0));
                let skipped =
                    text.as_bytes()[start..].iter().take_while(|byte| **byte == b'\n').fold(0, |lines, _| lines + 1);
                let cells: Vec<_> = record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned()).collect();
                if cells.iter().any(|cell| !cell.is_empty())
                    && (cells[0] == "#" && is_head(&cells) || !cells[0].starts_with('#'))
                {
                    rows.push((record.position().map_or(0, csv::Position::line) + skipped, cells));
                }
            }
            let mut rows = rows.into_iter().skip_while(|(_, cells)| !is_head(cells));
            let Some((_, mut head)) = rows.next() else { continue };
            let mut rows: Vec<_> = rows.filter(|(_, cells)| *cells != head).collect();
            while head.pop_if(|title| title.is_empty()).is_some() {}
            for (line, cells) in &mut rows {
                let (has, wanted) = (cells.len(), head.len());
                let is_longer = cells.iter().skip(wanted).any(|cell| !cell.is_empty());
                let advice =
                    if is_longer && separator == b',' { "; put quotes around a value that has a comma" } else { "" };
                ensure!(
                    has >= wanted && !is_longer,
                    "line {line} has {has} cells, and the header has {wanted}{advice}"
                );
                cells.truncate(wanted);
            }
            return Ok(Some(Self { head, rows, decimal_comma: separator == b';' }));
        }
        Ok(None)
    }
}
