//! The alerts, and their sections of the runbook.

use serde_json::Value;

use super::page::Page;

#[test]
fn each_alert_names_its_own_section_of_the_runbook_and_each_section_has_an_alert() {
    let file: Value = serde_saphyr::from_str(include_str!("../../../../config/alerts/berth.yaml")).unwrap();
    let mut names = Vec::new();
    for rule in file["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook"], format!("docs/runbook.md#{}", name.to_lowercase()));
        names.push(name);
    }
    let runbook = Page::read("docs/runbook.md");
    let titles = runbook.prose.iter().filter_map(|(_, line)| line.strip_prefix("### "));
    assert_eq!(titles.filter(|title| title.starts_with("Berth")).collect::<Vec<_>>(), names);
}
