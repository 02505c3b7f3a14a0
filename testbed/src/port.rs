//! Loopback ports that stay ours while their server is down.
//!
//! Ports come from below the range that the system gives to outgoing connections and to port 0.
//! Testbeds in other threads and processes are kept off a TCP port by holding the UDP port of the
//! same number, a claim that the system releases however its owner ends.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

const PORTS: Range<u16> = 12_000..32_000;
const TRIES: usize = 1_000;

/// A loopback address that nothing listens on, reserved until this process exits.
///
/// # Panics
/// If the system has no port or file descriptor to give.
pub fn free_addr() -> SocketAddr {
    let port = Port::reserve().unwrap_or_else(|error| panic!("no free loopback port: {error}"));
    let addr = port.addr;
    std::mem::forget(port);
    addr
}

/// A port that is reserved until this is dropped.
#[derive(Debug)]
pub(crate) struct Port {
    pub addr: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        for _ in 0..TRIES {
            match Self::claim((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS)).into()) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                done => return done,
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }

    pub fn reserve_many(count: usize) -> io::Result<Vec<Self>> {
        (0..count).map(|_| Self::reserve()).collect()
    }

    pub fn number(&self) -> u16 {
        self.addr.port()
    }

    fn claim(addr: SocketAddr) -> io::Result<Self> {
        let claim = UdpSocket::bind(addr)?;
        // The probe never listens: a copy of it in a child being forked must not block the server.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(addr)?;
        Ok(Self { addr, _claim: claim })
    }
}
