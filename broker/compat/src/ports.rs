//! Ports that stay free while a broker restarts.

use std::fmt;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};

use tokio::net::TcpSocket;

/// A loopback TCP port, which prints as `HOST:PORT`.
pub struct Port {
    pub number: u16,
    /// Holding the UDP port of that number keeps other tests away, in any process.
    _claim: UdpSocket,
}

impl Port {
    /// It is below the range of outgoing connections, which could otherwise take it at any time.
    pub fn reserve() -> Self {
        crate::eventually("a free port", || {
            let address = (Ipv4Addr::LOCALHOST, fastrand::u16(12_000..32_000));
            let claim = UdpSocket::bind(address).ok()?;
            // It does not listen, as another test's child may hold a copy of it until its `exec`.
            let probe = TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).and_then(|()| probe.bind(address.into())).ok()?;
            Some(Self { number: address.1, _claim: claim })
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.number)
    }
}

/// The body of a successful reply.
pub fn http_get(port: &Port, path: &str) -> Option<String> {
    exchange(port, &format!("GET {path} HTTP/1.0\r\nHost: {port}\r\n\r\n"), &["200"])
}

/// Sends JSON, and gives the body of a successful reply.
pub fn http_put(port: &Port, path: &str, json: &str) -> Option<String> {
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", json.len());
    exchange(port, &format!("PUT {path} HTTP/1.0\r\n{headers}\r\n\r\n{json}"), &["200", "201"])
}

fn exchange(port: &Port, request: &str, successes: &[&str]) -> Option<String> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number)).ok()?;
    socket.set_read_timeout(Some(crate::PATIENCE)).ok()?;
    socket.write_all(request.as_bytes()).ok()?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    successes.contains(&head.split(' ').nth(1)?).then(|| body.into())
}
