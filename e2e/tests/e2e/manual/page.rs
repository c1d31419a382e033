//! As much of Markdown as the manual uses.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The files with this extension at or below a path of the repository, in order.
pub(super) fn files(path: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let path = root().join(path);
    let mut found: Vec<_> = match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path(), extension)).collect(),
        Err(_) if path.extension().is_some_and(|it| it == extension) => vec![path],
        Err(_) => Vec::new(),
    };
    found.sort();
    found
}

/// Lines without the indentation that they share.
pub(super) fn dedent<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let indents = lines.iter().filter(|line| !line.is_empty()).map(|line| line.len() - line.trim_start().len());
    let shared = indents.min().unwrap_or(0);
    lines.iter().map(|line| line.get(shared..).unwrap_or_default()).collect()
}

/// A fenced block of code.
pub(super) struct Block {
    /// That of its opening fence, from 1.
    pub(super) line: usize,
    pub(super) language: String,
    pub(super) text: String,
}

pub(super) struct Page {
    pub(super) path: PathBuf,
    pub(super) text: String,
    pub(super) blocks: Vec<Block>,
    /// The lines outside the blocks, with their numbers.
    pub(super) prose: Vec<(usize, String)>,
}

impl Page {
    pub(super) fn read(path: impl AsRef<Path>) -> Self {
        let path = root().join(path);
        let text = fs::read_to_string(&path).unwrap();
        let (mut blocks, mut prose, mut lines) = (Vec::new(), Vec::new(), (1..).zip(text.lines()));
        while let Some((number, line)) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                let body: Vec<_> = lines.by_ref().map(|(_, line)| line).take_while(|it| it.trim() != "```").collect();
                blocks.push(Block { line: number, language: language.to_owned(), text: dedent(&body).join("\n") });
            } else {
                prose.push((number, line.to_owned()));
            }
        }
        Self { path, text, blocks, prose }
    }

    /// The README and the pages of `docs`.
    pub(super) fn manual() -> Vec<Self> {
        ["README.md", "docs"].into_iter().flat_map(|path| files(path, "md")).map(Self::read).collect()
    }

    /// The anchors that GitHub gives its headings.
    pub(super) fn anchors(&self) -> Vec<String> {
        let titles = self.prose.iter().filter_map(|(_, line)| line.strip_prefix('#'));
        let anchor = |title: &str| {
            let words = title.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
        };
        titles.map(anchor).collect()
    }

    /// Such as `docs/queues.md:12`.
    pub(super) fn at(&self, line: usize) -> String {
        format!("{}:{line}", self.path.strip_prefix(root()).unwrap().display())
    }
}
