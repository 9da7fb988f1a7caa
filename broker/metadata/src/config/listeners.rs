//! Turns Kafka's listener settings into one description per port.

use super::setting::{Value, one_of};
use super::{BROKER_SETTINGS, BrokerConfig};
use crate::{Configs, Endpoint, SecretConfigs};

const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

/// The settings that `listener.name.NAME.` can override.
fn per_listener() -> impl Iterator<Item = &'static str> {
    let tls = BROKER_SETTINGS.iter().map(|it| it.name).filter(|name| name.starts_with("ssl."));
    tls.chain(["sasl.enabled.mechanisms", "connections.max.reauth.ms"])
}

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
    /// How long a login lasts at most.
    pub max_login_ms: Option<i64>,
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
    /// The `ssl.*` settings that are given for the listener, without its prefix.
    pub properties: SecretConfigs,
    pub principal_rules: String,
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
            &text.to_ascii_lowercase(),
            &[("none", Self::None), ("requested", Self::Requested), ("required", Self::Required)],
        )
    }
}

/// Splits `listener.name.NAME.KEY` into the name and the key.
pub(super) fn split_prefix(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix("listener.name.")?;
    per_listener().find_map(|key| Some((rest.strip_suffix(key)?.strip_suffix('.')?, key)))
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
                 name it in controller.listener.names in a .properties file, or remove it and \
                 give its address in cluster.listen"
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
    let value_of =
        |key: &str| overridden(key).or_else(|| given.get(key).filter(|_| inherits(key)).cloned());
    let own = BrokerConfig::build(|setting| value_of(setting.name));
    let properties = per_listener().filter_map(|key| Some((key.into(), value_of(key)?))).collect();
    let tls =
        protocol.ends_with("SSL").then(|| tls_settings(&name, &own, properties)).transpose()?;
    let mut sasl_mechanisms = Vec::new();
    if protocol.starts_with("SASL") {
        sasl_mechanisms =
            own.sasl_mechanisms.iter().map(|name| name.to_ascii_uppercase()).collect();
        if sasl_mechanisms.is_empty() || sasl_mechanisms.iter().any(|m| !MECHANISMS.contains(&&**m))
        {
            return Err(format!("sasl.enabled.mechanisms takes some of {}", MECHANISMS.join(", ")));
        }
        if sasl_mechanisms.iter().any(|it| it == "OAUTHBEARER") && config.oauth_issuer.is_empty() {
            return Err(
                "sasl.enabled.mechanisms has OAUTHBEARER; set sasl.oauthbearer.expected.issuer"
                    .into(),
            );
        }
    }
    let max_login_ms = Some(own.max_reauth_ms).filter(|&ms| ms > 0);
    Ok(Listener { name, bind, advertise: None, tls, sasl_mechanisms, max_login_ms })
}

fn tls_settings(
    name: &str,
    config: &BrokerConfig,
    properties: Configs,
) -> Result<TlsSettings, String> {
    if config.ssl_keystore.is_empty() && config.ssl_inline_chain.0.is_empty() {
        return Err(format!("listener {name} uses TLS; set ssl.keystore.location"));
    }
    let client_auth = config.ssl_client_auth;
    let trusts_nobody = config.ssl_truststore.is_empty() && config.ssl_inline_trusted.0.is_empty();
    if trusts_nobody && (client_auth != ClientAuth::None || name == "CLUSTER") {
        return Err(format!("listener {name} checks certificates; set ssl.truststore.location"));
    }
    let principal_rules = config.ssl_principal_rules.clone();
    Ok(TlsSettings { properties: SecretConfigs(properties), principal_rules, client_auth })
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
