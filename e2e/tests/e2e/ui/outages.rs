//! The command, the API server or the manager goes away.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_e2e::{Browser, Cluster, Manager, until};
use parking_lot::RwLock;
use rustix::process::Signal;
use serde_json::Value;

use super::Page;

const TOLD_WITHIN: Duration = Duration::from_secs(15);

pub(super) fn the_page_and_its_links_outlast_a_restart(page: &mut Page, cluster: &Cluster) -> Result<()> {
    let url = page.url.clone();
    let (address, secret) = url.trim_start_matches("http://").split_once('/').unwrap();
    page.server.kill()?;
    page.shows("#pulse", &["Disconnected"])?;

    // Whoever has the port meanwhile is not sent the secret.
    let other = TcpListener::bind(address)?;
    other.set_nonblocking(true)?;
    until("the page to notice another server", || {
        while let Ok((mut stream, _)) = other.accept() {
            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            assert!(!request.contains(secret.trim_end_matches('/')), "{request}");
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{}")?;
        }
        anyhow::ensure!(page.texts("#notices")?.concat().contains("did not print this address"));
        Ok(())
    })?;
    drop(other);

    page.restart(cluster)?;
    assert_eq!(page.url, url);
    page.shows("#pulse", &["Live"])?;
    page.navigate(&format!("{url}?saved#view=jobs&kind=Job&namespace=speech&name=transcribe"))?;
    page.shows("#why h2", &["transcribe", "Running"])?;
    assert_eq!(cluster.get(address.parse()?, &format!("/{}/api/jobs", "0".repeat(32)))?.0, 404);
    Ok(())
}

pub(super) fn a_silent_api_server_or_manager_is_told_of(
    browser: Browser,
    cluster: &Cluster,
    manager: &mut Manager,
) -> Result<()> {
    let mut kubeconfig: Value = serde_json::from_str(&fs::read_to_string(cluster.kubeconfig())?)?;
    let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
    let gate = Arc::new(RwLock::new(()));
    *server =
        format!("https://{}", relay(server.as_str().unwrap().trim_start_matches("https://").parse()?, gate.clone())?)
            .into();
    let mut page = Page::open(browser, cluster, &cluster.write_file("relayed", &kubeconfig.to_string())?)?;
    page.shows("#pulse", &["Live"])?;

    let hang = gate.write();
    is_told(&mut page, "Stale", "The API server does not answer")?;
    page.go("Jobs")?;
    page.shows("#jobs tr", &["transcribe"])?;
    drop(hang);
    page.shows("#pulse", &["Live"])?;

    manager.signal(Signal::STOP)?;
    is_told(&mut page, "No manager", "Berth's manager does not answer")?;
    manager.signal(Signal::CONT)?;
    page.shows("#pulse", &["Live"])?;
    manager.kill()?;
    is_told(&mut page, "No manager", "Berth's manager does not answer")
}

fn is_told(page: &mut Page, badge: &str, notice: &str) -> Result<()> {
    let began = Instant::now();
    page.shows("#notices", &[notice])?;
    assert!(began.elapsed() < TOLD_WITHIN, "{notice} took {:?}", began.elapsed());
    page.shows("#pulse", &[badge])
}

/// Passes connections on to `server`. While the gate is locked, they stay open and carry nothing.
fn relay(server: SocketAddr, gate: Arc<RwLock<()>>) -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (near, far) = (listener.accept()?.0, TcpStream::connect(server)?);
            for (mut from, mut to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
                let gate = gate.clone();
                thread::spawn(move || {
                    let mut bytes = [0; 8192];
                    while let Ok(length @ 1..) = from.read(&mut bytes) {
                        drop(gate.read());
                        to.write_all(&bytes[..length])?;
                    }
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    });
    Ok(address)
}
