//! The workflows of e2e/workflows, packaged by flytekit and run by it in real pods.
//!
//! Tests start in the order of their names, and this long one would run alone at the end if it were under `workflow`.

mod calls;
mod history;
mod raw;
pub(crate) mod stage;

use std::{fs, os::unix::fs::PermissionsExt, process::Command, thread, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, Run, programs, require_root, until};
use serde_json::{Value, json};

use self::stage::{COPIER, SOURCES, Stage, package, with_flytekit};
use crate::{
    kit::{Api, await_eq},
    workflow::{FLY, await_end, berth},
};

const MODULES: &str = "branch cached dag dyn extras failure fanout files gates nested podded raw retry typed";

/// The scenarios take turns on one node, since each has a manager of its own.
#[test]
fn workflows_run_in_real_pods() -> Result<()> {
    require_root!();
    let cluster = Cluster::start(Level::Node)?;
    let archive = package(SOURCES.as_ref(), MODULES, &[], &cluster.scratch_path("package.tgz"))?;
    let stage = Stage { api: Api::new(&cluster), store: cluster.scratch_path("store"), archive, cluster };
    stage.cluster.load_image(COPIER, &berth_e2e::berth_binary()?)?;
    every_case_gives_its_expected_result(&stage)?;
    raw::files_go_in_and_out_of_any_image(&stage);
    calls::calls_reach_the_package_and_the_namespace(&stage)?;
    a_killed_manager_runs_no_attempt_twice_and_a_retry_reuses_what_finished(&stage)?;
    a_fast_package_runs_on_an_s3_server(&stage)
}

#[test]
fn the_schema_agrees_with_flyteidl() -> Result<()> {
    let ours = tempfile::NamedTempFile::new()?;
    fs::write(&ours, berth_flyteadmin::proto::DESCRIPTORS)?;
    let mut python = with_flytekit(Command::new("python3"))?;
    let report = python.arg("-").arg(ours.path()).run_with_stdin(include_str!("compare_schema.py"))?.stdout;
    assert!(report.trim().parse().is_ok_and(|fields: u32| fields > 200), "{report}");
    Ok(())
}

fn every_case_gives_its_expected_result(stage: &Stage) -> Result<()> {
    let _manager = stage.manager();
    let team = stage.team("cases", Some(SOURCES))?;
    team.create(json!({"kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "hunter2"}}));

    let text = "crate mean=7.5 hi=16 total=30 second=4 items=[1, 4, 9, 16] pair=[4, 7]";
    let one = |value: Value| Value::from_iter([("o0", value)]);
    // A string stands for a part of the error's message.
    let cases = [
        ("branch.wf", "x=3", one(json!("small:6"))),
        ("branch.wf", "x=20", one(json!("medium:40"))),
        ("branch.wf", "x=80", one(json!("large:80"))),
        ("branch.wf", "x=-1", json!("negative input")),
        ("cached.wf", "x=7", one(json!(true))),
        ("dag.wf", "n=4;label=crate", json!({"o0": text, "o1": 30, "o2": {"lo": 1, "hi": 16}})),
        ("dyn.wf", "n=3", one(json!([1, 8, 27]))),
        ("dyn.wf", "n=0", one(json!([]))),
        ("failure.wf", "name=db", json!("cannot open db")),
        ("fanout.wf", "xs=[1,2,3];k=10", one(json!(60))),
        ("fanout.tolerant", "xs=[4,0,6]", one(json!([3, null, 2]))),
        ("files.wf", "text=one two three", one(json!(3))),
        ("gates.nap", "x=1", one(json!(2))),
        ("gates.signoff", "x=1", one(json!(3))),
        ("gates.ask", "", one(json!(42))),
        ("nested.wf", "x=5", one(json!(122))),
        ("nested.via_lp", "x=5", one(json!(20))),
        ("retry.wf", "need=0", one(json!(0))),
        ("retry.wf", "need=2", one(json!(2))),
        ("extras.mapped", "xs=[1]", one(json!([12]))),
        ("podded.wf", "", one(json!("hello hunter2"))),
        ("files.grown", "", json!({"o0": [2, 2, 2], "o1": false})),
        (
            "typed.loose",
            r#"x={"k":[-1,2.5,true,null,"é",{}]};span=1d;since=today-P1D"#,
            one(json!("{'k': [-1, 2.5, True, None, 'é', {}]} True")),
        ),
        ("typed.afresh", "x=8", one(json!(false))),
        (
            "typed.wf",
            r#"c={"epochs":3};day=2026-01-31"#,
            json!({"o0": "3 0.01 False [] 2026-01-31", "o1": {"loss": "NaN", "best": "inf"}}),
        ),
    ];
    let start = |(workflow, inputs, _): &(&str, &str, Value)| {
        let inputs: Vec<_> = inputs.split_terminator(';').flat_map(|input| ["-i", input]).collect();
        stage.run(&team, workflow, &inputs).unwrap().trim().to_owned()
    };
    let names: Vec<_> = cases.iter().map(start).collect();
    let named = |wanted: &str| &*names[cases.iter().position(|(workflow, ..)| *workflow == wanted).unwrap()];
    let cli = |args: &[&str]| berth(&stage.cluster, &team, args).unwrap();
    cli(&["signal", named("gates.signoff"), "go", "true"]);
    cli(&["signal", named("gates.ask"), "amount", "41"]);
    // All of them together take longer than one wait lasts, so each step forward starts a new one.
    let count = |kind, field: &str| team.list(kind).iter().filter(|it| it["status"][field].is_string()).count();
    let (mut pods, mut ended) = (0, 0);
    while ended < cases.len() {
        (pods, ended) = until("a pod to start or a workflow to end", || {
            thread::sleep(Duration::from_secs(1));
            let now = (count("Pod", "startTime"), count(FLY, "stoppedAt"));
            ensure!(now != (pods, ended), "{ended} have ended");
            Ok(now)
        })?;
    }
    for (name, (workflow, inputs, want)) in names.iter().zip(&cases) {
        let got = stage.result(&team, name);
        let is_right = want.as_str().zip(got.as_str()).map_or(got == *want, |(part, message)| message.contains(part));
        assert!(is_right, "{workflow} {inputs}: {got}");
    }
    assert!(cli(&["logs", named("failure.wf"), "fn0"]).contains("cleanup db saw_cause=True"));
    assert!(cli(&["logs", named("podded.wf")]).contains("greeting"));
    assert_eq!(count("Pod", "startTime"), team.list("Workload").len(), "no pod is deleted");
    assert_eq!(team.get(FLY, named("failure.wf"))["status"]["nodeStatus"]["n1"]["attempts"], Value::Null);
    assert!(cli(&["get", named("cached.wf")]).contains("  cached\n"));
    let pod = team.get("Pod", &format!("{}-n0-0", named("dag.wf")));
    let mount = json!({"name": "berth-store", "mountPath": stage.store.join("cases"), "subPath": "cases"});
    assert!(pod["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().contains(&mount), "{pod}");

    let damaged = stage.cluster.scratch_path("damaged.tgz");
    fs::write(&damaged, &fs::read(&stage.archive)?[..2000])?;
    let typed =
        |c: &str, day: &str| stage.run(&team, "typed.wf", &["-i", &format!("c={c}"), "-i", &format!("day={day}")]);
    let refusals = [
        (typed(r#"{"epochs":3,"amp":"false"}"#, "2026-01-31"), "input c: field amp: \"false\" is not of type boolean"),
        (typed(r#"{"epochs":3,"rl":1}"#, "2026-01-31"), "input c: there is no field rl"),
        (typed(r#"{"epochs":3}"#, "2026-01-31T00:00:00+01:00"), "write 2026-01-31 for the date"),
        (stage.run(&team, "typed.tagged", &["-i", r#"c={"epochs":3}"#]), "input c: give the field tags"),
        (stage.run(&team, "typed.unlike", &["-i", "lr=1"]), "node n0: it compares a float with an integer"),
        (stage.run(&team, "dyn.wf", &[]), "input n (integer) is missing"),
        (stage.run(&team, "dyn.wf", &["-i", "n=x"]), "input n: \"x\" is not of type integer"),
        (stage.run(&team, "dyn.wf", &["-i", "m=1"]), "there is no input m; the workflow takes n (integer)"),
        (stage.run(&team, "nested.plus_ten", &["-i", "k=1"]), "input k is fixed by the launch plan"),
        (stage.run(&team, "extras.sensed", &[]), "task extras.sensor of type \"sensor\": it needs a connector"),
        (stage.run(&team, "dyn.fw", &[]), "the package has no workflow or launch plan dyn.fw"),
        (berth(&stage.cluster, &team, &["run", damaged.to_str().unwrap(), "dyn.wf"]), "it is not a whole archive"),
    ];
    for (outcome, want) in refusals {
        assert!(outcome.as_ref().is_err_and(|error| error.contains(want)), "{outcome:?}");
    }
    assert_eq!(team.list(FLY).len(), cases.len());

    assert_eq!(stage.run(&team, "files.grown", &["--wait"]), Ok("o0 = [2,2,2]\no1 = false\n".into()));
    Ok(())
}

fn a_killed_manager_runs_no_attempt_twice_and_a_retry_reuses_what_finished(stage: &Stage) -> Result<()> {
    let mut manager = stage.manager();
    let team = stage.team("killed", Some(SOURCES))?;
    let tally = |name: &str| stage.store.join("killed").join(name).display().to_string();
    stage.run(&team, "extras.tallied", &["--name=w", "-i", &format!("tally={}", tally("w"))]).unwrap();
    let mut kills = 0;
    while team.get(FLY, "w")["status"]["stoppedAt"].is_null() && kills < 40 {
        thread::sleep(Duration::from_millis(fastrand::u64(..1500)));
        manager.restart()?;
        kills += 1;
    }
    await_end(&team, "w", "Success");
    assert_eq!(stage.result(&team, "w"), json!({"o0": 22}));
    let mut runs: Vec<u32> = fs::read_to_string(tally("w"))?.lines().map(|line| line.parse().unwrap()).collect();
    runs.sort_unstable();
    assert_eq!(runs, [8, 9, 10, 11, 20, 21], "after {kills} kills");
    assert!(team.states().split(' ').all(|state| state == "w=finished"), "{}", team.states());

    let inputs = stage.cluster.write_file("inputs.yaml", &format!("tally: {}", tally("m")))?;
    let failure = stage.run(&team, "extras.mendable", &["--name=m", "--wait", "--inputs", inputs.to_str().unwrap()]);
    assert!(
        failure.as_ref().is_err_and(|told| told.contains("node n1: ") && told.contains("not mended")),
        "{failure:?}"
    );
    fs::write(tally("m.mended"), "")?;
    assert_eq!(berth(&stage.cluster, &team, &["retry", "m", "--wait"]), Ok("o0 = 2\n".into()));
    assert_eq!(fs::read_to_string(tally("m"))?, "1\n");
    Ok(())
}

fn a_fast_package_runs_on_an_s3_server(stage: &Stage) -> Result<()> {
    let (cluster, data) = (&stage.cluster, stage.cluster.scratch_path("s3"));
    let host = stage.api.list("Node", "")[0]["status"]["addresses"][0]["address"].as_str().unwrap().to_owned();
    let endpoint = format!("http://{host}:8333");
    let keys = [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test-secret"), ("AWS_REGION", "us-east-1")];
    fs::create_dir(&data)?;
    let mut weed = cluster.command(programs::find("weed")?);
    weed.args(["server", "-s3", "-master.volumeSizeLimitMB=16", "-volume.max=32", "-volume.minFreeSpace=0"]);
    let _server =
        cluster.spawn("weed", weed.args([format!("-ip={host}"), format!("-dir={}", data.display())]).envs(keys))?;
    until("the S3 server", || cluster.get(format!("{host}:8333").parse()?, "/status"))?;
    let script = format!(
        "import s3fs; s3 = s3fs.S3FileSystem(endpoint_url='{endpoint}'); s3.mkdirs('berth', exist_ok=True); s3.pipe('berth/up', b'up')"
    );
    until("a bucket", || with_flytekit(cluster.command("python3"))?.args(["-c", &script]).envs(keys).run())?;

    // As the chart's envFrom would.
    let variables = keys.map(|(name, value)| format!("{name}={value}")).join(" ");
    let script = format!("#!/bin/sh\n{variables} exec '{}' \"$@\"", berth_e2e::berth_binary()?.display());
    let with_keys = cluster.write_file("berth", &script)?;
    fs::set_permissions(&with_keys, fs::Permissions::from_mode(0o755))?;
    let storage =
        json!({"url": "s3://berth/flows", "volume": null, "options": {"endpoint": endpoint, "allow_http": true}});
    let config = stage.config(json!({"storage": storage, "pods": {"defaultEnv": {"FLYTE_AWS_ENDPOINT": endpoint}}}));
    let options = ManagerOptions { config: Some(config), binary: Some(with_keys), ..ManagerOptions::default() };
    let _manager = Manager::start(cluster, options)?;
    let team = stage.team("bucket", None)?;
    team.create(json!({"kind": "Secret", "metadata": {"name": "store"}, "stringData": Value::from_iter(keys)}));

    let sources = cluster.scratch_path("sources");
    fs::create_dir(&sources)?;
    fs::copy(format!("{SOURCES}/files.py"), sources.join("files.py"))?;
    let archive = package(&sources, "files", &["--fast"], &cluster.scratch_path("fast.tgz"))?;
    let args = ["run", &archive, "files.in_pod", "--name=w", "-i", "text=one two three"];
    assert!(berth(cluster, &team, &args).unwrap_err().contains("made with --fast, so its code must be uploaded"));
    let mut run = cluster.command(berth_e2e::berth_binary()?);
    run.args(["workflow", "-n", "bucket"]).args(args).arg("--store=s3://berth/flows");
    run.envs(keys).envs([("AWS_ENDPOINT", &*endpoint), ("AWS_ALLOW_HTTP", "true")]).run()?;
    assert_eq!(stage.result(&team, "w"), json!({"o0": 3}));
    let outputs = "s3://berth/flows/bucket/metadata/propeller/default-default-w/end-node/data/0/outputs.pb";
    assert_eq!(team.get(FLY, "w")["status"]["outputRef"], outputs);
    raw::files_pass_from_task_to_task(stage, &team);

    team.delete(FLY, "w");
    await_eq(Value::Null, || team.get(FLY, "w"));
    let with_store = |args: &[&str]| {
        let mut command = cluster.command(berth_e2e::berth_binary()?);
        command.args(["workflow", "-n", "bucket", "--store=s3://berth/flows"]).args(args).current_dir(&sources);
        command.envs(keys).envs([("AWS_ENDPOINT", &*endpoint), ("AWS_ALLOW_HTTP", "true")]).run()
    };
    assert!(with_store(&["list", "--workflow=files.in_pod"])?.stdout.contains("Success"));
    // Large enough to be sent in parts.
    let large = "a few words\n".repeat(1 << 20);
    fs::write(sources.join("large.txt"), &large)?;
    with_store(&["run", &archive, "files.same", "--name=same", "-i", "note=large.txt"])?;
    with_store(&["get", "same", "--wait", "--download"])?;
    assert!(fs::read_to_string(sources.join("same/o0/large.txt"))? == large);
    Ok(())
}
