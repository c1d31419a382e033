//! Links between pages, and the paths by which the product's messages name them.

use std::fs;

use super::page::{Page, files, root};

/// Whether a path from the repository's root, with or without an anchor, leads anywhere.
pub(super) fn resolves(target: &str) -> bool {
    let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
    root().join(path).exists() && (anchor.is_empty() || Page::read(path).anchors().iter().any(|it| it == anchor))
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let others = ["CHANGELOG.md", "CONTRIBUTING.md", "e2e/tests/README.md"].map(Page::read);
    let mut broken = Vec::new();
    for page in Page::manual().iter().chain(&others) {
        for (number, line) in &page.prose {
            let targets = line.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
            for target in targets.filter(|target| !target.contains("://")) {
                let whole = if target.starts_with('#') {
                    format!("{}{target}", page.path.display())
                } else {
                    page.path.with_file_name(target).display().to_string()
                };
                if !resolves(&whole) {
                    broken.push(format!("{}: {target}", page.at(*number)));
                }
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md").text;
    for path in files("docs", "md") {
        let path = path.strip_prefix(root()).unwrap().display();
        assert!(readme.contains(&format!("]({path})")), "the README does not list {path}");
    }
}

#[test]
fn every_page_that_a_message_or_a_comment_names_exists() {
    for path in [files("crates", "rs"), files("config", "yaml"), files("charts", "yaml")].concat() {
        let text = fs::read_to_string(&path).unwrap();
        let words = text.split(|letter: char| !letter.is_alphanumeric() && !"/.-#".contains(letter));
        for target in words.filter(|word| word.starts_with("docs/") && word.contains(".md")) {
            assert!(resolves(target.trim_end_matches('.')), "{} names {target}", path.display());
        }
    }
}
