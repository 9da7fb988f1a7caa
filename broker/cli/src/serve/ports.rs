//! Binds the broker's ports, and works out what to advertise for them.

use std::fmt::Display;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use tidegate_metadata::Endpoint;
use tidegate_metadata::config::{Listener, StaticConfig};
use tokio::net::{TcpListener, TcpSocket};

const ACCEPT_BACKLOG: u32 = 4096;

pub async fn bind(endpoint: &Endpoint, flag: &str) -> Result<TcpListener> {
    listen(resolve(endpoint, flag).await?, flag)
}

pub async fn resolve(endpoint: &Endpoint, flag: &str) -> Result<SocketAddr> {
    let addresses = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port)).await;
    let first = addresses.and_then(|all| {
        all.min_by_key(SocketAddr::is_ipv6).ok_or(std::io::ErrorKind::AddrNotAvailable.into())
    });
    first.with_context(|| cannot_listen(endpoint, flag))
}

pub fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let binding = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(ACCEPT_BACKLOG)
    };
    binding().with_context(|| cannot_listen(&address, flag))
}

fn cannot_listen(address: &impl Display, flag: &str) -> String {
    format!("cannot listen on {address} (choose another address with {flag})")
}

/// Like Kafka, a listener on all interfaces advertises the host's name.
pub fn advertised(listener: &Listener, port: &TcpListener) -> Result<Endpoint> {
    let bound = port.local_addr()?;
    let own_name = || hostname::get().map(|name| name.to_string_lossy().into_owned());
    let host = if bound.ip().is_unspecified() { own_name()? } else { listener.bind.host.clone() };
    let endpoint = listener.advertise.clone().unwrap_or(Endpoint { host, port: bound.port() });
    if endpoint.host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_unspecified()) {
        bail!("clients cannot connect to {endpoint}; advertise an address that they can reach");
    }
    Ok(endpoint)
}

/// Whoever reaches the cluster port is a broker, and no ACL binds a broker.
pub fn check_cluster_port(
    config: &StaticConfig,
    listener: &Listener,
    port: &TcpListener,
) -> Result<()> {
    let is_open = listener.tls.is_none()
        && config.broker.cluster_secret.0.is_empty()
        && !port.local_addr()?.ip().is_loopback();
    if is_open && config.broker.acl_enable {
        bail!("acl.enable needs a guarded cluster port; set cluster.secret, or map CLUSTER to SSL");
    } else if is_open {
        tracing::warn!(
            "anyone who reaches {} can act as a broker; set cluster.secret",
            listener.bind
        );
    }
    Ok(())
}
