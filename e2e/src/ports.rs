//! Ports for servers that are told their port before they start.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    sync::{Mutex, PoisonError},
};

use anyhow::{Result, bail};

/// Below the node ports and the ephemeral ports, so that no outgoing connection takes one before its server does.
const RANGE: Range<u16> = 20_000..30_000;

/// A loopback port that no user of this harness, in any process, is given again until this process ends.
pub fn free_port() -> Result<u16> {
    // A claim is an abstract socket named for the port: exclusive across users, and released however we exit.
    static CLAIMS: Mutex<BTreeMap<u16, UnixDatagram>> = Mutex::new(BTreeMap::new());

    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    for port in RANGE.cycle().skip(fastrand::usize(..RANGE.len())).take(RANGE.len()) {
        let name = SocketAddr::from_abstract_name(format!("berth-e2e-port-{port}"))?;
        if let Entry::Vacant(entry) = claims.entry(port)
            && let Ok(claim) = UnixDatagram::bind_addr(&name)
            && is_unused(port)
        {
            entry.insert(claim);
            return Ok(port);
        }
    }
    bail!("no free port in {RANGE:?}")
}

fn is_unused(port: u16) -> bool {
    // A process forked meanwhile holds this listener until it execs, which is long before a server needs the port.
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}
