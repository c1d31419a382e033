//! What the commands print for one small cluster.

use berth_api::Key;
use berth_overview::{Model, Snapshot};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{list, nodes, output::versioned, status, terminal::Page, why};

fn now() -> Timestamp {
    "2030-03-17T17:46:40Z".parse().unwrap()
}

/// `BERTH_UPDATE=1` rewrites it.
#[track_caller]
fn assert_file(name: &str, text: &str) {
    let path = format!("{}/../berth/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("BERTH_UPDATE").is_some_and(|update| update == "1") {
        std::fs::write(&path, text).unwrap();
    }
    assert!(text == std::fs::read_to_string(path).unwrap(), "{name} differs from:\n{text}");
}

#[track_caller]
pub(crate) fn assert_fixture(name: &str, json: &Value) {
    assert_file(name, &format!("{json:#}\n"));
}

#[test]
fn a_busy_cluster_is_shown_as_text_and_as_json_of_version_1() {
    let mut snapshot = Snapshot::default();
    for object in serde_saphyr::from_str::<Vec<Value>>(include_str!("../../berth/fixtures/cluster.yaml")).unwrap() {
        snapshot.put(object["kind"].as_str().unwrap(), &object.to_string());
    }
    let model = Model::new(&snapshot, now());
    let (status, rows) = (model.status(), model.rows(|_| true));
    let why = model.why("Job", &Key::new("vision", "train")).unwrap();
    let mut page = Page::default();
    status::draw(&mut page, &status, status::Layout::default());
    page.gap();
    list::Columns { namespace: true, cluster: false, wide: false }.draw(&mut page, &rows, now());
    page.gap();
    why::draw(&mut page, &why, false, now());
    page.gap();
    let nodes = model.nodes().unwrap();
    nodes::draw(&mut page, &nodes, false);
    assert_fixture("nodes-v1.json", &json!(versioned(nodes)));
    assert_file("commands.txt", &page.render(false));
    assert_fixture("status-v1.json", &json!(versioned(status)));
    assert_fixture("list-v1.json", &json!(versioned(list::List { items: &rows[1..3] })));
    assert_fixture("why-v1.json", &json!(versioned(why)));
}
