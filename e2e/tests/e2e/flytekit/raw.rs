//! Raw containers, whose files Berth's own image copies.

use serde_json::{Value, json};

use super::stage::Stage;
use crate::{
    kit::{Team, await_eq},
    workflow::{FLY, berth},
};

pub(super) fn files_pass_from_task_to_task(stage: &Stage, team: &Team) {
    stage.run(team, "raw.files", &["--name=files"]).unwrap();
    assert_eq!(stage.result(team, "files"), json!({"o0": "10000000 ./a ./sub/b"}));
}

pub(super) fn files_go_in_and_out_of_any_image(stage: &Stage) {
    let _manager = stage.manager();
    let quota = [("cpu", "2"), ("memory", "9Gi")].map(|(name, most)| json!({"name": name, "nominalQuota": most}));
    let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": "default", "resources": quota}]});
    let team = Team::new(&stage.api, "raw", 1, json!({"resourceGroups": [group]}));

    // Its first pod claims a result as it is evicted.
    let evicted = "script=case $HOSTNAME in *-0) trap 'echo 1 > /out/n; exit 0' TERM; echo ready; sleep 999 & wait;; \
                   *) echo 2 > /out/n;; esac";
    let gone = format!("file=file://{}/raw/gone", stage.store.display());
    // A string stands for a part of the error's message.
    let cases = [
        ("evicted", "raw.scripted", evicted, json!({"o0": 2})),
        ("values", "raw.values", "", json!({"o0": "3 2026-01-31T00:00:00Z 1h30m0s 5 [4,5]", "o1": 3.0})),
        ("bare", "raw.bare", "", json!({"o0": null})),
        ("failed", "raw.scripted", "script=echo 1 > /out/n; exit 3", json!("exited with 3")),
        ("stated", "raw.scripted", "script=echo no rows > /out/_ERROR; exit 1", json!("User Error: no rows")),
        ("linked", "raw.scripted", "script=ln -s /etc/hostname /out/n", json!("output /out/n: /out/n is a link")),
        ("gone", "raw.reading", &gone, json!("/raw/gone does not exist")),
    ];
    for (name, workflow, input, _) in &cases {
        let flags = ["--name", name, "-i", input];
        stage.run(&team, workflow, &flags[..if input.is_empty() { 2 } else { 4 }]).unwrap();
    }
    await_eq(true, || berth(&stage.cluster, &team, &["logs", "evicted"]).is_ok_and(|log| log.contains("ready")));
    let charged = &team.workload("evicted")["status"]["admission"]["podSetAssignments"][0]["resourceUsage"];
    assert_eq!(charged, &json!({"cpu": "500m", "memory": "640Mi"}));
    team.patch_workload("evicted", json!({"spec": {"active": false}}));
    await_eq(Value::Null, || team.get("Pod", "evicted-n0-0"));
    team.patch_workload("evicted", json!({"spec": {"active": true}}));

    files_pass_from_task_to_task(stage, &team);
    for (name, _, _, want) in &cases {
        let got = stage.result(&team, name);
        let is_right = want.as_str().zip(got.as_str()).map_or(got == *want, |(part, message)| message.contains(part));
        assert!(is_right, "{name}: {got}");
        assert_eq!(team.get(FLY, name)["status"]["nodeStatus"]["n0"]["attempts"], Value::Null, "{name}");
    }
    for name in ["evicted", "failed"] {
        let folder = stage.store.join(format!("raw/metadata/propeller/default-default-{name}/n0/data/0"));
        assert!(folder.exists() && !folder.join("outputs.pb").exists(), "{name}");
    }
}
