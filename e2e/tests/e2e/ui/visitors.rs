//! `berth ui --share`. It is given the administrator's kubeconfig, so any use of its own credentials would show.

use std::fs;

use anyhow::Result;
use berth_e2e::{Browser, Cluster, Run, berth_binary};
use serde_json::{Value, json};

use super::{Page, access::let_look, page::serve};
use crate::kit::{Shared, Team, With, await_eq, shared, workload};

#[test]
fn a_shared_page_shows_each_visitor_only_what_their_token_may_read() -> Result<()> {
    let Shared { cluster, api, .. } = shared();
    let [red, blue] = ["page-red", "page-blue"].map(|name| {
        let team = Team::new(api, name, 1, json!({}));
        team.create(workload(&format!("{name}-job"), "1").with(json!({"spec": {"active": false}})));
        team
    });
    let [ada, root, nobody] = [(&red, "ada"), (&blue, "root"), (&blue, "nobody")].map(|(team, name)| {
        team.create(json!({"kind": "ServiceAccount", "metadata": {"name": name}}));
        token(cluster, &team.name, name)
    });
    let_look(cluster, "page-red", "ada")?;
    cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        "page-root",
        "--clusterrole=cluster-admin",
        "--serviceaccount=page-blue:root",
    ])?;
    let flags = ["--share", "--address=127.0.0.1", "--max-visitors=2"];
    let mut page = Page::open_with(Browser::start()?, cluster, cluster.kubeconfig(), &flags)?;
    assert!(page.url.starts_with("https://"), "{}", page.url);

    a_stranger_is_asked_to_sign_in(&mut page)?;
    a_tenant_signs_in_and_chooses_a_namespace(&mut page, &ada)?;
    a_proxy_brings_the_tokens_of_others(&mut page, &ada, &root, &nobody);

    // Her watches would go on for minutes.
    cluster.kubectl(&["--namespace=page-red", "delete", "rolebinding", "look"])?;
    blue.delete("ServiceAccount", "root");
    page.shows("main", &["You may not list Workloads across the cluster, or in the namespace page-red"])?;
    assert!(!page.texts("body")?.concat().contains("page-red-job"));
    await_eq(401, || get(&mut page, "api/jobs?home=page-red", &root).0);

    page.browser.eval("document.querySelector('#sign-out button').click()")?;
    page.shows("main", &["Sign in with a Kubernetes bearer token"])?;
    assert_eq!(page.browser.call("Network.getCookies", &json!({}))?["cookies"], json!([]));
    let log = page.server.log();
    assert!([ada, root, nobody].iter().all(|token| !log.contains(token)), "{log}");
    Ok(())
}

#[test]
fn it_serves_a_sites_own_certificate_or_on_request_none() -> Result<()> {
    let Shared { cluster, api, .. } = shared();
    let token = token(cluster, &Team::in_namespace(api, "page-tls").name, "default");
    let start = |flag: &str| {
        serve(cluster, cluster.command(berth_binary()?).args(["ui", "--share", "--address=127.0.0.1", flag]))
    };

    let (mut server, url) = start("--plain-http")?;
    let address = url.trim_start_matches("http://").trim_end_matches('/').parse()?;
    assert_eq!(cluster.get(address, "/api/visitor")?.0, 401);
    assert!(cluster.get_as(address, "/api/visitor", &token)?.1.contains("system:serviceaccount:page-tls:default"));
    assert!(server.terminate()?.success());

    let (folder, key) = (cluster.scratch_path("tls"), rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
    let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?.self_signed(&key)?;
    fs::create_dir(&folder)?;
    fs::write(folder.join("tls.crt"), certificate.pem())?;
    let flags = ["ui", "--share", "--address=127.0.0.1", "--tls-dir"];
    let refused = cluster.command(berth_binary()?).args(flags).arg(&folder).capture()?;
    assert!(String::from_utf8(refused.stderr)?.contains("a PEM certificate in tls.crt, and its key in tls.key"));
    fs::write(folder.join("tls.key"), key.serialize_pem())?;
    let (_server, url) = start(&format!("--tls-dir={}", folder.display()))?;
    let mut config = kube::Config::new(url.parse()?);
    (config.root_cert, config.proxy_url) = (Some(vec![certificate.der().to_vec()]), None);
    let request = http::Request::get("/").body(Vec::new())?;
    let page = cluster.block_on(async { Ok(kube::Client::try_from(config)?.request_text(request).await?) })?;
    assert!(page.contains("<title>Berth</title>"), "{page}");
    Ok(())
}

pub(super) fn token(cluster: &Cluster, namespace: &str, account: &str) -> String {
    cluster.kubectl(&["create", "token", account, "--namespace", namespace]).unwrap().stdout.trim().to_owned()
}

/// The status and the body. It sends no cookie, and no header if the token is empty.
fn get(page: &mut Page, path: &str, token: &str) -> (u64, String) {
    let headers = if token.is_empty() { json!({}) } else { json!({"Authorization": format!("Bearer {token}")}) };
    let options = json!({"credentials": "omit", "headers": headers});
    let fetch = format!("fetch({path:?}, {options}).then(async it => [it.status, await it.text()])");
    serde_json::from_value(page.browser.eval(&fetch).unwrap()).unwrap()
}

fn a_stranger_is_asked_to_sign_in(page: &mut Page) -> Result<()> {
    page.shows("main", &["Sign in with a Kubernetes bearer token"])?;
    page.screenshot("sign-in")?;
    for path in ["api/jobs", "api/summary", "api/usage", "api/health", "api/visitor"] {
        assert_eq!(["", "made-up"].map(|token| get(page, path, token).0), [401; 2], "{path}");
    }
    assert_eq!(page.browser.eval("fetch('api/jobs', {method: 'PUT'}).then(it => it.status)")?, 405);
    page.type_into("#sign-in input", "made-up")?;
    page.press_enter()?;
    page.shows("#sign-in", &["The cluster does not accept this token"])
}

fn a_tenant_signs_in_and_chooses_a_namespace(page: &mut Page, token: &str) -> Result<()> {
    page.type_into("#sign-in input", &format!("“Bearer {token}”"))?;
    page.press_enter()?;
    page.shows("main", &["You may not list Workloads across the cluster, or in the namespace default"])?;
    assert_eq!(page.browser.eval("document.title")?, "Choose a namespace · Berth");

    // A link to a job names its namespace. The query makes the browser load the page anew.
    let url = page.url.clone();
    page.navigate(&format!("{url}?linked#namespace=page-red"))?;
    page.shows("#quota tr", &["page-red/main"])?;
    page.navigate(&url)?;
    page.shows("main", &["in the namespace default"])?;
    page.type_into("#choose input", "page-red")?;
    page.press_enter()?;
    page.shows("#quota tr", &["page-red/main"])?;
    page.shows("#visitor", &["system:serviceaccount:page-red:ada"])?;
    page.go("Jobs")?;
    page.shows("#jobs tr", &["page-red-job", "On hold"])?;
    page.screenshot("visitor")?;

    let cookie = page.browser.call("Network.getCookies", &json!({}))?["cookies"][0].take();
    assert_eq!(json!([cookie["httpOnly"], cookie["secure"], cookie["sameSite"]]), json!([true, true, "Strict"]));
    let seen = page.browser.eval("[document.cookie, location.href, ...performance.getEntries().map(it => it.name)]")?;
    assert!(!seen.to_string().contains(token));
    Ok(())
}

fn a_proxy_brings_the_tokens_of_others(page: &mut Page, ada: &str, root: &str, nobody: &str) {
    assert_eq!(get(page, "api/jobs?home=page-red", nobody).0, 403);
    assert_eq!(get(page, "api/jobs?home=page-blue", ada).0, 403);
    let mut names = |token| {
        let (_, body) = get(page, "api/jobs?home=page-red&find=page-", token);
        let rows = serde_json::from_str::<Value>(&body).expect(&body)["rows"].take();
        rows.as_array().unwrap().iter().map(|row| row["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names(root), ["page-blue-job", "page-red-job"]);
    assert_eq!(names(ada), ["page-red-job"]);

    let why = "api/why?home=page-red&kind=Workload&namespace=page-blue&name=page-blue-job";
    assert!(get(page, why, root).1.contains("It is on hold"));
    assert!(get(page, why, ada).1.contains("You may not list Workloads across the cluster"));
    let (status, body) = get(page, "api/jobs", nobody);
    assert!(status == 503 && body.contains("as many visitors as it allows"), "{status} {body}");
}
