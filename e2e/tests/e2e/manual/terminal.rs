//! Runs a page's commands as a reader would.
//!
//! An `sh` block runs once, and must succeed. A `console` block only looks: its command is repeated until it prints the
//! lines that are shown, in that order. `...` stands for what the page leaves out, and any time stands for any other.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, Run, berth_binary, until};

use super::page::{Block, Page, root};

/// A shell with `kubectl` and `berth`, in a folder that has the repository's examples.
pub(super) struct Terminal<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) kubeconfig: PathBuf,
    pub(super) folder: PathBuf,
}

impl<'a> Terminal<'a> {
    /// The administrator's.
    pub(super) fn open(cluster: &'a Cluster) -> Result<Self> {
        let folder = cluster.scratch_path("terminal");
        fs::create_dir_all(folder.join("bin"))?;
        symlink(berth_binary()?, folder.join("bin/berth"))?;
        ["docs", "config"].into_iter().try_for_each(|name| symlink(root().join(name), folder.join(name)))?;
        Ok(Self { cluster, kubeconfig: cluster.kubeconfig().to_owned(), folder })
    }

    /// Returns both of its outputs.
    pub(super) fn run(&self, script: &str) -> Result<String> {
        let mut shell = self.cluster.command("sh");
        shell.args(["-ec", &format!("PATH=\"$PWD/bin:$PATH\"; exec 2>&1\n{script}")]);
        Ok(shell.current_dir(&self.folder).env("KUBECONFIG", &self.kubeconfig).run()?.stdout)
    }

    pub(super) fn await_output(&self, command: &str, shown: &str) -> Result<()> {
        until(&format!("`{command}` to print:\n{shown}"), || {
            let printed = self.run(command)?;
            ensure!(shows(&printed, shown), "it prints:\n{printed}");
            Ok(())
        })
    }

    fn follow(&self, block: &Block) -> Result<()> {
        match block.language.as_str() {
            "sh" => self.run(&block.text).map(drop),
            "console" => {
                let (command, shown) = block.text.split_once('\n').context("it shows no output")?;
                self.await_output(command.strip_prefix("$ ").context("it starts with no command")?, shown)
            }
            _ => Ok(()),
        }
    }
}

/// A reader's place in a page. Between two calls, a test can do what the page says that others do.
pub(super) struct Reading {
    page: Page,
    line: usize,
}

impl Reading {
    pub(super) fn open(path: impl AsRef<Path>) -> Self {
        Self { page: Page::read(path), line: 0 }
    }

    /// Runs the blocks before the next line that starts with `text`. If that line is in a block, the block is left out.
    pub(super) fn follow_to(&mut self, terminal: &Terminal, text: &str) -> Result<()> {
        let from = self.line;
        self.skip_to(text)?;
        self.follow(terminal, from, self.line)
    }

    pub(super) fn skip_to(&mut self, text: &str) -> Result<()> {
        let mut rest = (1..).zip(self.page.text.lines()).skip(self.line);
        let found = rest.find(|(_, line)| line.trim_start().starts_with(text));
        self.line = found.with_context(|| format!("no {text:?} after {}", self.page.at(self.line)))?.0;
        Ok(())
    }

    pub(super) fn finish(self, terminal: &Terminal) -> Result<()> {
        self.follow(terminal, self.line, usize::MAX)
    }

    fn follow(&self, terminal: &Terminal, from: usize, to: usize) -> Result<()> {
        let is_between = |block: &&Block| block.line > from && block.line + block.text.lines().count() < to;
        for block in self.page.blocks.iter().filter(is_between) {
            terminal.follow(block).with_context(|| self.page.at(block.line))?;
        }
        Ok(())
    }
}

fn shows(printed: &str, shown: &str) -> bool {
    let mut printed = printed.lines().map(words);
    let mut shown = shown.lines().map(words).filter(|line| !line.is_empty() && *line != ["..."]);
    shown.all(|line| match line.split_last() {
        Some((&"...", start)) => printed.any(|it| it.starts_with(start)),
        _ => printed.any(|it| it == line),
    })
}

fn words(line: &str) -> Vec<&str> {
    let is_time = |word: &str| {
        let word = word.trim_matches(['(', ')', ',', '.', ';', ':']);
        word.starts_with(|letter: char| letter.is_ascii_digit())
            && !word.chars().all(|letter| letter.is_ascii_digit())
            && word.chars().all(|letter| letter.is_ascii_digit() || "smhdTZ:-".contains(letter))
    };
    line.split_whitespace().map(|word| if is_time(word) { "TIME" } else { word }).collect()
}

#[test]
fn only_times_spacing_and_omissions_may_differ_from_what_is_shown() {
    let printed = "NAME  STATE    WAIT\na     Running  3s\nb     Waiting  1h2m\nIt needs 8 GPUs.";
    for (shown, want) in [
        ("NAME STATE WAIT\n...\nb Waiting 5m", true),
        ("It needs 8 ...", true),
        ("It needs 9 ...", false),
        ("It needs 8", false),
        ("a Waiting 3s", false),
        ("a Running -", false),
        ("b Waiting 5m\na Running 3s", false),
    ] {
        assert_eq!(shows(printed, shown), want, "{shown}");
    }
}
