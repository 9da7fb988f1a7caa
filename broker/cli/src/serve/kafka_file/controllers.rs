//! Turns the controllers' listener into the cluster port.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tidegate_metadata::{Configs, Endpoint};
use tidegate_protocol::scram::secure_random;

use super::Translation;

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
pub(super) const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const ONE_ROLE: &str = "every broker is also a controller; set process.roles=broker,controller, \
    and list one or three of the brokers in controller.quorum.voters, each as ID@HOST:PORT of its \
    controller listener";

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Translation {
    pub(super) fn take_controllers(&mut self, overrides: &Configs) {
        if self.settings.remove("zookeeper.connect").is_some() {
            self.stop("zookeeper.connect", &format!("there is no ZooKeeper, and {ONE_ROLE}"));
        }
        let roles = self.settings.remove("process.roles").map(|it| it.to_ascii_lowercase());
        if roles.is_some_and(|roles| {
            !["broker", "controller"].iter().all(|it| items(&roles).any(|role| role == *it))
        }) {
            self.stop("process.roles", &format!("there are no separate controllers: {ONE_ROLE}"));
        }
        self.settings.entry("listeners".into()).or_insert("PLAINTEXT://:9092".into());
        let names = self.settings.remove("controller.listener.names").unwrap_or_default();
        let names: Vec<_> = items(&names).map(str::to_ascii_uppercase).collect();
        let for_brokers = (self.take_not_needed("inter.broker.listener.name"))
            .or(self.take_not_needed("security.inter.broker.protocol"));
        let replicates_with_tls =
            for_brokers.is_some_and(|it| self.protocol_of(&it).ends_with("SSL"));
        let has_tls = names.first().is_some_and(|name| self.protocol_of(name).ends_with("SSL"));
        let (bound, advertised) = (
            self.take_listeners("listeners", &names),
            self.take_listeners("advertised.listeners", &names),
        );
        let bootstrap = self.settings.remove(BOOTSTRAP);
        let (Some(name), Some(bound)) = (names.first(), bound) else { return };

        let own_id = overrides
            .get("node.id")
            .or(self.settings.get("node.id"))
            .map_or("1", |id| id)
            .to_owned();
        let is_own = |address: &str| {
            address.parse().is_ok_and(|Endpoint { host, port }| {
                port == bound.port
                    && (is_loopback(&host)
                        || host == bound.host
                        || advertised.as_ref().is_some_and(|it| it.host == host))
            })
        };
        let is_alone = match (overrides.get(VOTERS).or(self.settings.get(VOTERS)), bootstrap) {
            (Some(voters), _) => items(voters).all(|it| it.split('@').next() == Some(&own_id)),
            (None, Some(servers))
                if !items(&servers).all(is_own) || items(&servers).count() > 1 =>
            {
                let advice = format!(
                    "the voters' ids are needed; list them in {VOTERS}, each as ID@HOST:PORT"
                );
                return self.stop(BOOTSTRAP, &advice);
            }
            (None, _) => true,
        };
        let is_alone = is_alone
            && [overrides, &self.settings].iter().all(|it| !it.contains_key("cluster.listen"));
        self.move_listener_settings(&names, Some(name).filter(|_| has_tls && !is_alone));
        if is_alone {
            // Nobody needs this port, so nobody gets in: it stays local, behind a secret of its own.
            let address = format!("127.0.0.1:{}", bound.port);
            self.settings.insert(VOTERS.into(), format!("{own_id}@{address}"));
            self.settings.insert("cluster.listen".into(), address);
            let secret = BASE64_STANDARD.encode(secure_random::<24>());
            self.settings.entry("cluster.secret".into()).or_insert(secret);
            return;
        }
        self.settings.entry("cluster.listen".into()).or_insert(bound.to_string());
        self.settings.extend(advertised.map(|it| ("cluster.advertise".into(), it.to_string())));
        self.check_protected(name, &bound, overrides);
        if has_tls && overrides.contains_key(PROTOCOL_MAP) {
            if self.protocol_of("CLUSTER") != "SSL" {
                self.stop(
                    PROTOCOL_MAP,
                    &format!(
                        "{name} has TLS; add CLUSTER:SSL to the map that overrides the file's"
                    ),
                );
            }
        } else if has_tls {
            self.settings.entry(PROTOCOL_MAP.into()).or_default().push_str(",CLUSTER:SSL");
        } else if replicates_with_tls {
            let advice =
                format!("records are replicated over {name}, which has no TLS; map it to SSL");
            self.stop("inter.broker.listener.name", &advice);
        }
    }

    /// Kafka checks a controller's login and ACLs. Here, all who get in act as brokers.
    fn check_protected(&mut self, listener: &str, bound: &Endpoint, overrides: &Configs) {
        let get = |key: &str| {
            overrides.get(key).or(self.settings.get(key)).filter(|value| !value.is_empty())
        };
        let has_own_trust =
            ["ssl.truststore.location", "ssl.truststore.certificates"].iter().any(|key| {
                get(&format!("listener.name.cluster.{key}"))
                    .is_some_and(|own| Some(own) != get(key))
            });
        let is_open = match &*self.protocol_of(listener) {
            _ if get("cluster.secret").is_some() || has_own_trust => return,
            "SSL" => get("acl.enable").is_some(),
            "SASL_SSL" => true,
            _ => !is_loopback(&bound.host) && self.protocol_of("CLUSTER") != "SSL",
        };
        if is_open {
            let advice = format!(
                "whoever can connect to {listener} would act as a broker; set cluster.secret to the \
                 same random text on every broker, or give {listener} TLS and a trust store of its own"
            );
            self.stop("controller.listener.names", &advice);
        }
    }

    /// A listener that the map leaves out is named after its protocol.
    pub(super) fn protocol_of(&self, listener: &str) -> String {
        let map = self.settings.get(PROTOCOL_MAP).map_or("", |map| map);
        let mut entries = items(map).filter_map(|entry| entry.split_once(':'));
        let found = entries.find(|(name, _)| name.trim().eq_ignore_ascii_case(listener));
        found.map_or(listener, |(_, protocol)| protocol.trim()).to_ascii_uppercase()
    }

    /// Removes these listeners from a list, and returns the address of the first of `names`.
    fn take_listeners(&mut self, key: &str, names: &[String]) -> Option<Endpoint> {
        let (list, mut first) = (self.settings.remove(key)?, None);
        let is_kept = |entry: &&str| {
            let Some((name, address)) = entry.split_once("://") else { return true };
            let Some(place) = names.iter().position(|it| it.eq_ignore_ascii_case(name)) else {
                return true;
            };
            let Ok(address) = address.parse() else { return true };
            if place == 0 {
                first = Some(address);
            }
            false
        };
        let kept = items(&list).filter(is_kept).collect::<Vec<_>>().join(",");
        if !kept.is_empty() || key == "listeners" {
            self.settings.insert(key.into(), kept);
        }
        first
    }

    /// Gives the cluster port the TLS settings of `heir`. Brokers do not log in by SASL.
    fn move_listener_settings(&mut self, names: &[String], heir: Option<&String>) {
        for name in names {
            let prefix = format!("listener.name.{}.", name.to_ascii_lowercase());
            let own = self
                .settings
                .extract_if(.., |key, _| key.to_ascii_lowercase().starts_with(&prefix));
            for (key, value) in own.collect::<Vec<_>>() {
                match &key[prefix.len()..] {
                    tls if tls.starts_with("ssl.") && heir == Some(name) => {
                        self.settings.insert(format!("listener.name.cluster.{tls}"), value);
                    }
                    _ => drop(self.not_needed.insert(key)),
                }
            }
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}
