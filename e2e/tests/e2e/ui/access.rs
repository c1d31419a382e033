//! Who is let in to one user's page, and what a tenant sees there.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use anyhow::Result;
use berth_e2e::{Browser, Cluster, Run, berth_binary};

use super::Page;

pub(super) fn it_guards_what_it_shows(page: &mut Page, cluster: &Cluster) -> Result<()> {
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

/// Lets a ServiceAccount list and watch jobs in its own namespace, by a role and a binding named `look`.
pub(super) fn let_look(cluster: &Cluster, namespace: &str, account: &str) -> Result<()> {
    let create = |args: &[&str]| cluster.kubectl(&[&["--namespace", namespace, "create"], args].concat());
    create(&["role", "look", "--verb=list,watch", "--resource=workloads,localqueues,jobs,pods"])?;
    create(&["rolebinding", "look", "--role=look", &format!("--serviceaccount={namespace}:{account}")]).map(drop)
}

pub(super) fn a_tenant_is_told_what_is_hidden(browser: Browser, cluster: &Cluster) -> Result<Page> {
    let_look(cluster, "speech", "default")?;
    let tenant = cluster.write_file("tenant", &fs::read_to_string(cluster.kubeconfig_for("speech", "default")?)?)?;
    let file = tenant.to_str().unwrap();
    cluster.kubectl(&["--kubeconfig", file, "config", "set-context", "--current", "--namespace=speech"])?;
    let mut page = Page::open(browser, cluster, &tenant)?;
    page.shows("#notices", &["You may not list", "Node"])?;
    page.shows("#notices", &["There is no forecast", "cannot create resource \"forecasts\""])?;
    page.shows("#quota tbody tr", &["speech/main", "8 gpu"])?;
    assert!(!page.texts("main")?.concat().contains("vision"));

    for (address, want) in [
        ("view=jobs&kind=Job&namespace=vision&name=finetune", "You may not list Jobs across the cluster"),
        ("view=workflows&namespace=language&name=release", "You may not list FlyteWorkflows"),
        ("view=jobs&kind=Job&namespace=speech&name=absent", "There is no Job speech/absent"),
    ] {
        page.browser.eval(&format!("location.hash = '{address}'"))?;
        page.shows("#why", &[want])?;
    }
    Ok(page)
}
