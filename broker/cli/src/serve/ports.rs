//! Binds the broker's ports, and works out what to advertise for them.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use rustix::net::sockopt::set_ipv6_v6only;
use tidegate_metadata::Endpoint;
use tidegate_metadata::config::{ClientAuth, Listener, StaticConfig, TlsSettings};
use tokio::net::{TcpListener, TcpSocket};

const ACCEPT_BACKLOG: u32 = 4096;

/// A port that is held but refuses connections, so that clients try another broker at once.
pub struct BoundPort {
    socket: TcpSocket,
    pub address: SocketAddr,
    /// The flag that chooses the address.
    flag: &'static str,
}

impl BoundPort {
    pub async fn bind(endpoint: &Endpoint, flag: &'static str) -> Result<Self> {
        Self::bind_to(resolve(endpoint, flag).await?, flag)
    }

    pub fn bind_to(address: SocketAddr, flag: &'static str) -> Result<Self> {
        let binding = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            if address.ip() == Ipv6Addr::UNSPECIFIED {
                set_ipv6_v6only(&socket, false)?;
            }
            // `SO_REUSEADDR` lets the bind succeed despite the last run's closed connections. Turn
            // it off again, or another socket could bind this port as long as neither is listening.
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.set_reuseaddr(false)?;
            io::Result::Ok(Self { address: socket.local_addr()?, socket, flag })
        };
        binding().with_context(|| cannot_listen(&address, flag))
    }

    pub fn listen(self) -> Result<TcpListener> {
        let Self { socket, address, flag } = self;
        let listening = socket.set_reuseaddr(true).and_then(|()| socket.listen(ACCEPT_BACKLOG));
        listening.with_context(|| cannot_listen(&address, flag))
    }
}

/// As on Kafka, an empty host means every interface, in IPv6 too if this machine has it.
pub async fn resolve(endpoint: &Endpoint, flag: &str) -> Result<SocketAddr> {
    if endpoint.host.is_empty() {
        let has_ipv6 = TcpSocket::new_v6().is_ok();
        let any: IpAddr =
            if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        return Ok((any, endpoint.port).into());
    }
    let addresses = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port)).await;
    let first = addresses.and_then(|all| {
        all.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable.into())
    });
    first.with_context(|| cannot_listen(endpoint, flag))
}

fn cannot_listen(address: &impl Display, flag: &str) -> String {
    format!("cannot listen on {address} (choose another address with {flag})")
}

/// As on Kafka, an empty host or a listener on every interface advertises the machine's name, and
/// port 0 the one that was bound.
pub fn advertised(listener: &Listener, bound: SocketAddr) -> Result<Endpoint> {
    let Endpoint { host, port } = match &listener.advertise {
        Some(endpoint) => endpoint.clone(),
        None if bound.ip().is_unspecified() => Endpoint { host: String::new(), port: 0 },
        None => listener.bind.clone(),
    };
    let endpoint = Endpoint {
        host: if host.is_empty() { canonical_host_name()? } else { host },
        port: if port == 0 { bound.port() } else { port },
    };
    if endpoint.host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified()) {
        bail!("clients cannot connect to {endpoint}; advertise an address that they can reach");
    }
    Ok(endpoint)
}

/// Java's `getLocalHost().getCanonicalHostName()`: the name of this machine's address, or the
/// address itself if no name leads back to it.
fn canonical_host_name() -> Result<String> {
    let short = dns_lookup::get_hostname().context("cannot read this machine's name")?;
    let addresses =
        |name: &str| dns_lookup::lookup_host(name).map(Vec::from_iter).unwrap_or_default();
    let Some(address) = addresses(&short).into_iter().min_by_key(IpAddr::is_ipv6) else {
        return Ok(short);
    };
    let name = dns_lookup::lookup_addr(&address).ok();
    Ok(name.filter(|name| addresses(name).contains(&address)).unwrap_or(address.to_string()))
}

/// Anyone who can use the cluster port acts as a broker, and no ACL applies to a broker. So this
/// refuses to open the port unless it is protected.
pub async fn open_cluster_port(config: &StaticConfig, listener: &Listener) -> Result<TcpListener> {
    const FLAG: &str = "--cluster-listen";
    let address = resolve(&listener.bind, FLAG).await?;
    let is_local = address.ip().is_loopback();
    if config.broker.cluster_secret.0.is_empty() {
        match &listener.tls {
            None if is_local => {}
            None => bail!(
                "anyone who reaches {} could act as a broker; set cluster.secret to the same \
                 random text on every broker, or map CLUSTER to SSL",
                listener.bind
            ),
            Some(_) if is_local && !config.broker.acl_enable => {}
            Some(tls) => {
                if let Some(Listener { name, .. }) = sharing_an_authority(config, tls)? {
                    bail!(
                        "a client with a certificate for {name} can act as a broker; set \
                         cluster.secret, or give CLUSTER its own authority in \
                         listener.name.cluster.ssl.truststore.location"
                    );
                }
            }
        }
    }
    BoundPort::bind_to(address, FLAG)?.listen()
}

/// Finds a listener whose clients' certificates the cluster port would accept too. It compares keys
/// and not paths, because one authority may be in several files.
fn sharing_an_authority<'a>(
    config: &'a StaticConfig,
    cluster: &TlsSettings,
) -> Result<Option<&'a Listener>> {
    let trusted_keys = |tls: &TlsSettings| -> Result<Vec<_>> {
        let store = tidegate_client::TlsProperties::new(&tls.properties.0, "").trusted()?;
        store.iter().flatten().map(|it| Ok(it.public_key()?.public_key_to_der()?)).collect()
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

#[tokio::test]
async fn an_empty_host_takes_the_port_in_both_ip_versions() {
    let everywhere = BoundPort::bind(&":0".parse().unwrap(), "--listen").await.unwrap();
    for loopback in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let bind = |port| std::net::TcpListener::bind((loopback, port)).map_err(|it| it.kind());
        // A machine without IPv6 fails in the same way on any port.
        let expected = bind(0).err().unwrap_or(io::ErrorKind::AddrInUse);
        assert_eq!(bind(everywhere.address.port()).err(), Some(expected), "{loopback}");
    }
}
