//! `berth ui` in a browser. With `BERTH_SCREENSHOTS` set to a folder, each view is saved there, light and dark.

use std::{
    env, fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Browser, Cluster, Level, Process, Run, SimulatedNode, SimulatedNodes, berth_binary, until};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, job, manager, workload};

const GPU: &str = "nvidia.com/gpu";
const MARKUP: &str = "<img src=x>";

#[test]
fn the_page_shows_a_busy_cluster_as_it_changes_and_only_to_its_user() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let node = |number| SimulatedNode::new(format!("gpu-{number}")).allocatable(GPU, "8");
    let _nodes = SimulatedNodes::start(&cluster, (1..=6).map(node))?;
    let store = cluster.scratch_path("store");
    fs::create_dir(&store)?;
    let config = json!({
        "queue": {"resources": {"excludeResourcePrefixes": ["cpu", "memory"]}},
        "slackQueue": {"name": "slack"},
        "workflow": {"storage": {"url": format!("file://{}", store.display()), "volume": {"hostPath": {"path": store}}}},
    });
    let _manager = manager(&cluster, &config.to_string());
    let api = Api::new(&cluster);
    let [vision, speech, language] = fill(&api);

    let mut page = Page::open(Browser::start()?, &cluster, cluster.kubeconfig())?;
    it_shows_quota_the_line_nodes_and_workflows(&mut page)?;
    it_follows_changes(&mut page, &vision)?;
    it_draws_a_timeline_and_charts_of_use(&mut page, &api, &vision)?;
    names_and_messages_are_only_text(&mut page, &language)?;
    a_long_list_is_paged_and_searched(&mut page, &speech)?;
    assert_eq!(page.browser.errors(), [""; 0]);
    it_guards_what_it_shows(&mut page, &cluster)?;

    page.server.kill()?;
    page.shows("#pulse", &["Disconnected"])?;

    cluster.kubectl(&[
        "-n=speech",
        "create",
        "role",
        "look",
        "--verb=list,watch",
        "--resource=workloads,localqueues,jobs,pods",
    ])?;
    cluster.kubectl(&[
        "-n=speech",
        "create",
        "rolebinding",
        "look",
        "--role=look",
        "--serviceaccount=speech:default",
    ])?;
    let tenant = fs::read_to_string(cluster.kubeconfig_for("speech", "default")?)?;
    let tenant = cluster.write_file("tenant", &tenant)?;
    cluster.kubectl(&[
        "--kubeconfig",
        tenant.to_str().unwrap(),
        "config",
        "set-context",
        "--current",
        "--namespace=speech",
    ])?;
    let mut page = Page::open(page.browser, &cluster, &tenant)?;
    page.shows("#notices", &["You may not list", "Node"])?;
    page.shows("#notices", &["There is no forecast", "cannot create resource \"forecasts\""])?;
    page.shows("#quota tbody tr", &["speech/main", "8 gpu"])?;
    assert!(!page.texts("main")?.concat().contains("vision"));
    Ok(())
}

/// 48 GPUs, of which 8 are sick and the rest are taken.
fn fill(api: &Api) -> [Team<'_>; 3] {
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "h100"}}));
    for (name, health) in [("gpu-6", "EVICT"), ("gpu-2", "WARN")] {
        api.patch("Node", name, &json!({"metadata": {"labels": {"autopilot.ibm.com/gpuhealth": health}}}));
    }
    let [vision, speech, language, slack] =
        [("vision", 16), ("speech", 8), ("language", 16), ("slack", 8)].map(|(name, gpus)| {
            let flavors = json!([{"name": "h100", "resources": [{"name": GPU, "nominalQuota": gpus}]}]);
            let groups = json!([{"coveredResources": [GPU], "flavors": flavors}]);
            Team::new(api, name, 0, json!({"cohortName": "research", "resourceGroups": groups}))
        });
    await_eq(true, || slack.cluster_queue()["spec"].to_string().contains("lendingLimit"));
    let submit = |team: &Team, name, pods: u32| {
        let mut job = job(name, "10m", 0).with(json!({"spec": {"parallelism": pods}}));
        job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: 4}});
        team.create(job);
    };
    submit(&vision, "pretrain", 6);
    submit(&speech, "transcribe", 2);
    vision.await_states("pretrain=admitted");
    speech.await_states("transcribe=admitted");
    language.create(release());
    await_eq(2, || language.list("Pod").iter().filter(|pod| pod["spec"].to_string().contains("infinity")).count());
    submit(&vision, "finetune", 2);
    submit(&speech, "scale-up", 16);
    [vision, speech, language]
}

fn flyte_workflow(name: &str, parts: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}});
    json!({"apiVersion": "flyte.lyft.com/v1alpha1", "kind": "FlyteWorkflow", "metadata": metadata}).with(parts)
}

/// Of its three trainings, which never end, two fit.
fn release() -> Value {
    let task = |seconds: &str, gpus: &str| {
        let resources = json!({"limits": [{"name": "GPU", "value": gpus}]});
        json!({"type": "container", "container": {"image": "task", "command": ["sleep", seconds], "resources": resources}})
    };
    let [quick, train] = ["quick", "train"].map(|task| json!({"kind": "task", "task": task}));
    let nodes = json!({
        "fetch": quick, "tokenize": quick, "train-a": train, "train-b": train, "train-c": train, "evaluate": quick, "publish": quick,
    });
    let edges = json!({
        "downstream": {"fetch": ["tokenize"], "tokenize": ["train-a", "train-b", "train-c"], "evaluate": ["publish"]},
        "upstream": {"evaluate": ["train-a", "train-b", "train-c"]},
    });
    let tasks = json!({"quick": task("0", "1"), "train": task("infinity", "4")});
    flyte_workflow("release", json!({"tasks": tasks, "spec": {"nodes": nodes, "edges": edges}}))
}

fn it_shows_quota_the_line_nodes_and_workflows(page: &mut Page) -> Result<()> {
    page.shows("#quota tr", &["vision", "24 of 16", "8 borrowed"])?;
    page.shows("#quota tr", &["language", "8 of 16", "8 lent"])?;
    page.shows("#quota tr", &["slack", "0 of 8", "8 withheld"])?;
    page.shows("#health li", &["gpu-6", "8 gpu"])?;
    page.shows("#line tr", &["finetune", "Waiting", "8 gpu"])?;
    page.shows("#line tr", &["release", "Running", "4 GPUs"])?;
    page.shows("#line tr", &["scale-up", "Blocked", "64 gpu"])?;
    let fills = "[...document.querySelectorAll('.node rect')].map(box => getComputedStyle(box).fill)";
    await_eq([2, 2, 1, 2], || {
        ["good", "busy", "slow", "idle"].map(|it| page.texts(&format!(".node.{it}")).unwrap().len())
    });
    assert_eq!(page.browser.eval(&format!("new Set({fills}).size"))?, 4);
    page.screenshot("overview")?;

    page.click("#line a", "finetune")?;
    page.shows("#why", &["finetune", "What would change it"])?;
    page.screenshot("why")?;
    page.click("nav a", "Nodes")?;
    page.shows("#hardware tr", &[GPU, "h100", "48"])?;
    page.shows("#accelerators tr", &["gpu-1", "0 of 8 gpu", "vision/pretrain (8)"])?;
    page.screenshot("nodes")
}

fn it_follows_changes(page: &mut Page, vision: &Team) -> Result<()> {
    page.click("nav a", "Jobs")?;
    page.shows("#jobs tr", &["finetune", "Waiting"])?;
    page.screenshot("jobs")?;
    vision.delete("Job", "pretrain");
    page.shows("#jobs tr", &["finetune", "Running"])
}

fn it_draws_a_timeline_and_charts_of_use(page: &mut Page, api: &Api, vision: &Team) -> Result<()> {
    let own = |kind, spec| json!({"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": {"name": "spring"}, "spec": spec});
    let [start, end] =
        [48, 52].map(|hours| Timestamp::from_second(Timestamp::now().as_second() + hours * 3600).unwrap());
    api.create(&own(
        "Reservation",
        json!({"start": start, "end": end, "nodeSelector": {"kubernetes.io/hostname": "gpu-6"}}),
    ));
    // Each takes all that is free, so the second starts when the first ends.
    let limited = |name| {
        let mut job = job(name, "10m", 0).with(json!({"spec": {"parallelism": 3, "activeDeadlineSeconds": 7200}}));
        job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: 4}});
        job
    };
    page.click("nav a", "Timeline")?;
    vision.create(limited("ablate"));
    page.shows("#timeline tr", &["ablate", "ends ", "limits"])?;
    vision.create(limited("distil"));
    page.shows("#timeline tr", &["distil", "starts ", "limits"])?;
    page.shows("#timeline tr", &["spring", "1 node · maintenance", "reserved from"])?;
    page.shows("#timeline tr", &["transcribe", "no known end"])?;
    page.screenshot("timeline")?;

    let budget = json!({"period": "Year", "resourceHours": {GPU: 5000}});
    api.create(&own("QueuePolicy", json!({"clusterQueues": ["vision"], "budget": budget})));
    page.click("nav a", "Usage")?;
    page.shows("#budgets tr", &["vision", "of 5,000"])?;
    page.shows("#by-queue tr", &["speech"])?;
    assert!(!page.texts("#by-user .chart rect")?.is_empty());
    page.screenshot("usage")
}

fn names_and_messages_are_only_text(page: &mut Page, team: &Team) -> Result<()> {
    let gate = json!({"name": MARKUP, "kind": "gate", "gate": {"approve": {"signalId": MARKUP}}});
    let call = json!({"kind": "workflow", "workflow": {"subWorkflowRef": "inner"}});
    let graphs = json!({"spec": {"nodes": {"review": call}}, "subWorkflows": {"inner": {"nodes": {"n0": gate}}}});
    team.create(flyte_workflow("marked", graphs));
    page.click("nav a", "Workflows")?;
    page.click(".entry", "marked")?;
    page.click(".graph a", "review")?;
    page.shows(".node .name", &[MARKUP])?;
    page.shows("#graph li", &[&format!("Waiting for signal {MARKUP}")])?;
    assert_eq!(page.texts("main img")?, [""; 0]);
    page.click(".entry", "release")?;
    page.shows(".node", &["train-a"])?;
    page.screenshot("workflows")
}

fn a_long_list_is_paged_and_searched(page: &mut Page, team: &Team) -> Result<()> {
    for number in 0..60 {
        team.create(workload(&format!("sweep-{number:02}"), "1").with(json!({"spec": {"active": false}})));
    }
    page.click("nav a", "Jobs")?;
    page.click(".chip", "Held")?;
    page.shows(".pager", &["1–50 of 60"])?;
    page.click(".pager a", "Next")?;
    await_eq(10, || page.texts("#jobs tbody tr").unwrap().len());
    page.browser.eval("document.querySelector('input').focus()")?;
    page.browser.call("Input.insertText", &json!({"text": "Speech sweep-07"}))?;
    await_eq(["sweep-07"], || page.texts("#jobs tbody a").unwrap());
    Ok(())
}

fn it_guards_what_it_shows(page: &mut Page, cluster: &Cluster) -> Result<()> {
    let refusal = page.browser.eval("document.body.innerHTML = '<b>'").unwrap_err().to_string();
    assert!(refusal.contains("TrustedHTML"), "{refusal}");

    let (address, secret) = page.url.trim_start_matches("http://").split_once('/').unwrap();
    let cases = [
        ("GET", address, secret, 200),
        ("GET", "other.example", secret, 403),
        ("GET", address, "", 404),
        ("DELETE", address, secret, 405),
    ];
    for (method, host, root, status) in cases {
        let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
        write!(stream, "{method} /{root}api/jobs HTTP/1.0\r\nHost: {host}\r\n\r\n")?;
        stream.read_to_string(&mut response)?;
        assert!(response.starts_with(&format!("HTTP/1.0 {status}")), "{response}");
        assert!(response.contains("content-security-policy: default-src 'none';"), "{response}");
        assert_eq!(response.contains("finetune"), status == 200, "{response}");
    }
    let port = address.strip_prefix("127.0.0.1:").unwrap();
    let refusal = cluster.command(berth_binary()?).args(["ui", "--port", port]).run().unwrap_err().to_string();
    assert!(refusal.contains(&format!("cannot serve on port {port}: Address already in use")), "{refusal}");
    Ok(())
}

pub(crate) struct Page {
    browser: Browser,
    server: Process,
    url: String,
}

impl Page {
    pub(crate) fn open(mut browser: Browser, cluster: &Cluster, kubeconfig: &Path) -> Result<Self> {
        let mut server =
            cluster.spawn("ui", cluster.command(berth_binary()?).arg("ui").env("KUBECONFIG", kubeconfig))?;
        let url = until("the address", || {
            server.ensure_running()?;
            server.log().split(' ').find(|word| word.starts_with("http://")).map(str::to_owned).context("there is none")
        })?;
        let screen = json!({"width": 1280, "height": 880, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", &screen)?;
        browser.call("Page.navigate", &json!({"url": url}))?;
        Ok(Self { browser, server, url })
    }

    fn texts(&mut self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({selector:?})]");
        let texts =
            self.browser.eval(&format!(r"{all}.map(it => (it.innerText ?? it.textContent).replace(/\s+/g, ' '))"))?;
        Ok(serde_json::from_value(texts)?)
    }

    /// Waits until one of these elements has all of these texts.
    pub(crate) fn shows(&mut self, selector: &str, parts: &[&str]) -> Result<()> {
        until(&format!("{selector} with {parts:?}"), || {
            let texts = self.texts(selector)?;
            let is_there = texts.iter().any(|text| parts.iter().all(|part| text.contains(part)));
            ensure!(is_there, "there are {texts:#?}, and the browser says {:?}", self.browser.errors());
            Ok(())
        })
    }

    pub(crate) fn click(&mut self, selector: &str, text: &str) -> Result<()> {
        let link =
            format!("[...document.querySelectorAll({selector:?})].find(it => it.textContent.includes({text:?}))");
        until(&link, || self.browser.eval(&format!("{link}.dispatchEvent(new MouseEvent('click'))")).map(drop))
    }

    /// Also checks that the view fits the window, and follows the system's choice of light or dark.
    pub(crate) fn screenshot(&mut self, name: &str) -> Result<()> {
        let mut backgrounds = Vec::new();
        for scheme in ["dark", "light"] {
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.browser.call("Emulation.setEmulatedMedia", &features)?;
            backgrounds.push(self.browser.eval("getComputedStyle(document.body).backgroundColor")?);
            if let Some(folder) = env::var_os("BERTH_SCREENSHOTS") {
                let picture = self.browser.call("Page.captureScreenshot", &json!({"captureBeyondViewport": true}))?;
                let png: ByteString = serde_json::from_value(picture["data"].clone())?;
                fs::write(Path::new(&folder).join(format!("{name}-{scheme}.png")), png.0)?;
            }
        }
        assert_ne!(backgrounds[0], backgrounds[1], "{name}");
        let spills =
            "[...document.querySelectorAll('html, .scroll:not(.graph)')].some(it => it.scrollWidth > it.clientWidth)";
        assert_eq!(self.browser.eval(spills)?, false, "{name}");
        Ok(())
    }
}
