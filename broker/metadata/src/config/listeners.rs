//! Turns Kafka's listener settings into one description per port.

use std::path::PathBuf;

use super::BrokerConfig;
use super::setting::{Value, one_of};
use crate::{Configs, Endpoint};

const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// The settings that `listener.name.NAME.` can override.
const PER_LISTENER: [&str; 5] = [
    "ssl.keystore.location",
    "ssl.key.location",
    "ssl.truststore.location",
    "ssl.client.auth",
    "sasl.enabled.mechanisms",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    /// An empty host means every interface, in IPv4 and IPv6.
    pub bind: Endpoint,
    /// `None` advertises the bound address. An empty host advertises this machine's name.
    pub advertise: Option<Endpoint>,
    pub tls: Option<TlsSettings>,
    /// Empty when the listener asks for no login.
    pub sasl_mechanisms: Vec<String>,
}

impl Listener {
    /// Whether every client must authenticate.
    pub fn authenticates(&self) -> bool {
        !self.sasl_mechanisms.is_empty()
            || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsSettings {
    pub certificates: PathBuf,
    pub key: PathBuf,
    pub truststore: Option<PathBuf>,
    pub client_auth: ClientAuth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

impl Value for ClientAuth {
    fn parse(text: &str) -> Result<Self, String> {
        one_of(
            text,
            &[("none", Self::None), ("requested", Self::Requested), ("required", Self::Required)],
        )
    }
}

/// Splits `listener.name.NAME.KEY` into the name and the key.
pub(super) fn split_prefix(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix("listener.name.")?;
    PER_LISTENER.iter().find_map(|&key| Some((rest.strip_suffix(key)?.strip_suffix('.')?, key)))
}

/// Returns the Kafka listeners, the admin listener and the cluster listener.
pub(super) fn parse(
    config: &BrokerConfig,
    given: &Configs,
) -> Result<(Vec<Listener>, Listener, Option<Listener>), String> {
    let mut kafka: Vec<Listener> = Vec::new();
    for entry in &config.listeners {
        let (name, bind) = named_endpoint("listeners", entry)?;
        if ["ADMIN", "CLUSTER"].contains(&&*name) || kafka.iter().any(|other| other.name == name) {
            return Err(format!("listeners: the name {name} is taken; choose another"));
        }
        if is_for_controllers(config, &name, &bind) {
            return Err(format!(
                "listeners: {name} is for Kafka's controllers, and here it would serve clients; \
                 remove it, and give its address in cluster.listen if there are several brokers"
            ));
        }
        kafka.push(listener(config, given, name, bind)?);
    }
    if kafka.is_empty() {
        return Err("listeners is empty; give one such as PLAINTEXT://127.0.0.1:9092".into());
    }
    for entry in &config.advertised_listeners {
        let (name, endpoint) = named_endpoint("advertised.listeners", entry)?;
        let listener = kafka.iter_mut().find(|listener| listener.name == name);
        listener
            .ok_or_else(|| format!("advertised.listeners names {name}, which is not in listeners"))?
            .advertise = Some(endpoint);
    }
    let admin =
        listener(config, given, "ADMIN".into(), endpoint("admin.listen", &config.admin_listen)?)?;
    let cluster = (!config.cluster_listen.is_empty())
        .then(|| {
            listener(
                config,
                given,
                "CLUSTER".into(),
                endpoint("cluster.listen", &config.cluster_listen)?,
            )
        })
        .transpose()?;
    if cluster.as_ref().is_some_and(|cluster| !cluster.sasl_mechanisms.is_empty()) {
        return Err("CLUSTER takes PLAINTEXT or SSL; brokers log in with cluster.secret".into());
    }
    let names: Vec<_> = kafka.iter().chain([&admin]).chain(&cluster).map(|l| &l.name).collect();
    for key in given.keys() {
        if let Some((name, _)) = split_prefix(key)
            && !names.iter().any(|known| same_name(known, name))
        {
            return Err(format!("{key} names no listener; the listeners are {names:?}"));
        }
    }
    Ok((kafka, admin, cluster))
}

/// Whether a listener looks copied from a Kafka node's controller role. Either its name says so, or
/// it has the port that the voters list for this node.
fn is_for_controllers(config: &BrokerConfig, name: &str, bind: &Endpoint) -> bool {
    let port_of = |address: &str| Some(address.parse::<Endpoint>().ok()?.port);
    let mut voters = config.voters.iter().filter_map(|voter| voter.split_once('@'));
    let own = voters.find(|(id, _)| id.trim().parse() == Ok(config.node_id));
    let has_voter_port = own.and_then(|(_, address)| port_of(address)) == Some(bind.port);
    name.contains("CONTROLLER")
        || has_voter_port && port_of(&config.cluster_listen) != Some(bind.port)
}

/// Compares listener names, treating `_` and `.` as equal. A key that comes from an environment
/// variable has every `_` turned into `.`.
fn same_name(listener: &str, in_key: &str) -> bool {
    listener.replace('_', ".").eq_ignore_ascii_case(&in_key.replace('_', "."))
}

fn listener(
    config: &BrokerConfig,
    given: &Configs,
    name: String,
    bind: Endpoint,
) -> Result<Listener, String> {
    let overridden = |wanted: &str| {
        given.iter().find_map(|(key, value)| {
            let (listener, key) = split_prefix(key)?;
            (key == wanted && same_name(&name, listener)).then(|| value.clone())
        })
    };
    let mapped = (config.protocol_map.iter().filter_map(|entry| entry.split_once(':')))
        .find(|(listener, _)| listener.trim().eq_ignore_ascii_case(&name))
        .map(|(_, protocol)| protocol.trim().to_ascii_uppercase());
    let fallback = if ["ADMIN", "CLUSTER"].contains(&&*name) { "PLAINTEXT" } else { &name };
    let protocol = mapped.as_deref().unwrap_or(fallback);
    if !PROTOCOLS.contains(&protocol) {
        let choices = PROTOCOLS.join(", ");
        return Err(format!("listener.security.protocol.map must map {name} to one of {choices}"));
    }
    // As in Kafka (KIP-684), a SASL listener asks for certificates only if `ssl.client.auth` is set
    // under its own prefix.
    let inherits = |key: &str| key != "ssl.client.auth" || !protocol.starts_with("SASL");
    let own = BrokerConfig::build(|setting| {
        let shared = || given.get(setting.name).filter(|_| inherits(setting.name)).cloned();
        overridden(setting.name).or_else(shared)
    });
    let tls = protocol.ends_with("SSL").then(|| tls_settings(&name, &own)).transpose()?;
    let mut sasl_mechanisms = Vec::new();
    if protocol.starts_with("SASL") {
        sasl_mechanisms =
            own.sasl_mechanisms.iter().map(|name| name.to_ascii_uppercase()).collect();
        if sasl_mechanisms.is_empty() || sasl_mechanisms.iter().any(|m| !MECHANISMS.contains(&&**m))
        {
            return Err(format!("sasl.enabled.mechanisms takes some of {}", MECHANISMS.join(", ")));
        }
    }
    Ok(Listener { name, bind, advertise: None, tls, sasl_mechanisms })
}

fn tls_settings(name: &str, config: &BrokerConfig) -> Result<TlsSettings, String> {
    let path = |text: &String| (!text.is_empty()).then(|| PathBuf::from(text));
    let certificates = path(&config.ssl_keystore).ok_or_else(|| {
        format!("listener {name} uses TLS; set ssl.keystore.location to a PEM file")
    })?;
    let (truststore, client_auth) = (path(&config.ssl_truststore), config.ssl_client_auth);
    if truststore.is_none() && (client_auth != ClientAuth::None || name == "CLUSTER") {
        return Err(format!(
            "listener {name} checks certificates; set ssl.truststore.location to a PEM file"
        ));
    }
    let key = path(&config.ssl_key).unwrap_or_else(|| certificates.clone());
    Ok(TlsSettings { certificates, key, truststore, client_auth })
}

fn named_endpoint(key: &str, entry: &str) -> Result<(String, Endpoint), String> {
    let (name, address) = entry
        .split_once("://")
        .ok_or_else(|| format!("{key}: {entry:?} is not NAME://HOST:PORT"))?;
    Ok((name.to_ascii_uppercase(), endpoint(key, address)?))
}

fn endpoint(key: &str, address: &str) -> Result<Endpoint, String> {
    address.parse().map_err(|fault| format!("{key}: {fault}"))
}
