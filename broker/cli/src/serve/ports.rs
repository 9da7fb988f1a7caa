//! Binds the broker's ports, and works out what to advertise for them.

use std::fmt::Display;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use tidegate_metadata::Endpoint;
use tidegate_metadata::config::{ClientAuth, Listener, StaticConfig, TlsSettings};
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
    if !config.broker.cluster_secret.0.is_empty() {
        return Ok(());
    }
    let (who, or_else) = match &listener.tls {
        None if port.local_addr()?.ip().is_loopback() => return Ok(()),
        None => (format!("anyone who reaches {}", listener.bind), "map CLUSTER to SSL"),
        Some(tls) => match sharing_an_authority(config, tls)? {
            None => return Ok(()),
            Some(Listener { name, .. }) => (
                format!("a client with a certificate for {name}"),
                "give CLUSTER its own authority in listener.name.cluster.ssl.truststore.location",
            ),
        },
    };
    let fault = format!("{who} can act as a broker; set cluster.secret, or {or_else}");
    if config.broker.acl_enable {
        bail!("acl.enable needs a guarded cluster port, but {fault}");
    }
    tracing::warn!("{fault}");
    Ok(())
}

/// A listener whose clients' certificates would pass at the cluster port too. Keys are compared
/// rather than paths, since one authority may be in several files.
fn sharing_an_authority<'a>(
    config: &'a StaticConfig,
    cluster: &TlsSettings,
) -> Result<Option<&'a Listener>> {
    let trusted_keys = |tls: &TlsSettings| -> Result<Vec<_>> {
        let store = tls.truststore.as_deref().map(tidegate_client::read_roots).transpose()?;
        Ok(store.into_iter().flat_map(|it| it.roots).map(|it| it.subject_public_key_info).collect())
    };
    let for_brokers = trusted_keys(cluster)?;
    for listener in config.kafka_listeners.iter().chain([&config.admin_listener]) {
        if let Some(tls) = listener.tls.as_ref().filter(|tls| tls.client_auth != ClientAuth::None)
            && trusted_keys(tls)?.iter().any(|key| for_brokers.contains(key))
        {
            return Ok(Some(listener));
        }
    }
    Ok(None)
}
