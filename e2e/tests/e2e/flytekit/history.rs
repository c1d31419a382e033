//! Files in and out, and logs that outlast their pods.

use std::fs;

use anyhow::Result;
use berth_e2e::{Cluster, Level, Run, berth_binary, require_root};
use serde_json::{Value, json};

use super::stage::{SOURCES, Stage, package};
use crate::{
    kit::{Api, await_eq},
    workflow::{FLY, await_end, berth, of_nodes, task},
};

#[test]
fn local_files_go_in_and_outputs_and_logs_come_out_after_the_object_is_gone() -> Result<()> {
    require_root!();
    let cluster = Cluster::start(Level::Node)?;
    let archive = package(SOURCES.as_ref(), "uploads", &[], &cluster.scratch_path("package.tgz"))?;
    let stage = Stage { api: Api::new(&cluster), store: cluster.scratch_path("store"), archive, cluster };
    let (_manager, home) = (stage.manager(), stage.cluster.scratch_path("home"));
    let (team, store) = (stage.team("files", Some(SOURCES))?, format!("file://{}", stage.store.display()));
    let cli = |args: &[&str]| {
        let mut command = stage.cluster.command(berth_binary()?);
        command.current_dir(&home).env("BERTH_STORE", &store).args(["workflow", "-n", "files"]).args(args).run()
    };
    fs::create_dir_all(home.join("images/cats"))?;
    fs::write(home.join("images/cats/tom #1.png"), "")?;
    fs::write(home.join("images/index"), "")?;

    // It prints until it is stopped, and says whether it could write the history.
    let script = format!("touch {}/files/history/x 2>&1; echo still here; sleep 9999", stage.store.display());
    let stubborn = of_nodes("long", json!({"n0": task(&format!("trap exit TERM; ({script}) & wait"))}));
    team.create(stubborn);

    let run = |name: &str, text: &str, contents: &str| {
        fs::write(home.join("data.txt"), contents)?;
        let (name, text) = (format!("--name={name}"), format!("text={text}"));
        cli(&["run", &stage.archive, "uploads.wf", "--wait", &name, "-i", &text, "-i", "extra=images"])
    };
    let first = run("two", "data.txt", "1\n2\n")?;
    assert!(first.stdout.starts_with("o0 = 2\n"));
    let progress = format!("Uploading {}/data.txt: 4 B of 4 B (100%)\n", home.display());
    assert!(first.stderr.contains(&progress), "{}", first.stderr);
    let as_uri = format!("file://{}/data.txt", home.display());
    assert!(run("five", &as_uri, "1\n2\n3\n4\n5\n")?.stdout.starts_with("o0 = 5\n"));
    assert!(run("again", "./data.txt", "1\n2\n")?.stderr.contains("data.txt is in the store already"));
    assert!(cli(&["get", "again"])?.stdout.contains("  cached\n"));

    await_end(&team, "five", "Success");
    assert!(berth(&stage.cluster, &team, &["get", "five"]).unwrap().contains("/n0/data/0/deck.html\n"));
    team.delete("Pod", "five-n0-0");
    team.delete(FLY, "five");
    await_eq(Value::Null, || team.get("Pod", "five-n0-0"));
    let downloaded = cli(&["get", "five", "--download", "-o", "json"])?;
    assert!(downloaded.stderr.contains("Downloading to five: 26 B of 26 B (100%)\n"), "{}", downloaded.stderr);
    let shown: Value = downloaded.stdout.parse()?;
    let deck = shown["decks"][0]["uri"].as_str().unwrap().trim_start_matches("file://");
    assert!(fs::read_to_string(deck)?.contains("<html") && shown["decks"][0]["node"] == "n0");
    let values: Value = fs::read_to_string(home.join("five/outputs.json"))?.parse()?;
    assert_eq!(values, json!({"o0": 5, "o1": "o1/report.txt", "o2": "o2"}));
    assert_eq!(fs::read_to_string(home.join("five/o1/report.txt"))?, "index tom #1.png");
    assert_eq!(fs::read_to_string(home.join("five/o2/deep/text"))?, "1\n2\n3\n4\n5\n");
    assert!(cli(&["logs", "five", "n0"])?.stdout.contains("counted 5 lines\n"));

    await_eq(true, || cli(&["logs", "long"]).is_ok_and(|log| log.stdout.contains("still here")));
    cli(&["abort", "long", "--wait"])?;
    await_eq(Value::Null, || team.get("Pod", "long-n0-0"));
    assert!(cli(&["logs", "long"])?.stdout.contains("Read-only file system"));
    assert_eq!(cli(&["logs", "long", "--tail=1"])?.stdout, "still here\n");
    Ok(())
}
