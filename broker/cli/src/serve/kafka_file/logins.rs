//! Translates the settings that Kafka keeps for each SASL mechanism of a listener.

use tidegate_client::Jaas;
use tidegate_metadata::Configs;

use super::Translation;
use super::controllers::items;

const MECHANISMS: [&str; 5] = ["plain", "scram-sha-256", "scram-sha-512", "oauthbearer", "gssapi"];
const KAFKA_CLASSES: &str = "org.apache.kafka.common.security.";
const ENABLED: &str = "sasl.enabled.mechanisms";

impl Translation {
    pub(super) fn take_logins(&mut self, overrides: &Configs) {
        self.check_mechanisms(overrides);
        self.check_users_are_shared(overrides);
        for (key, value) in std::mem::take(&mut self.settings) {
            let (listener, name) = split_prefixes(&key);
            match name {
                "sasl.jaas.config" => self.take_login_module(&key, &value),
                _ if name.starts_with("sasl.")
                    && name.ends_with(".class")
                    && value.starts_with(KAFKA_CLASSES) =>
                {
                    self.not_needed.insert(key);
                }
                // A broker has one identity provider.
                _ if name.starts_with("sasl.oauthbearer.") => {
                    self.put_once(&key, name.into(), value)
                }
                _ => match listener {
                    Some(listener) => {
                        self.put_once(&key, format!("listener.name.{listener}.{name}"), value)
                    }
                    None => self.put_once(&key, key.clone(), value),
                },
            }
        }
    }

    /// Kafka's default is Kerberos, so a SASL listener must not fall back on Tidegate's.
    fn check_mechanisms(&mut self, overrides: &Configs) {
        let listeners = self.settings.get("listeners").cloned().unwrap_or_default();
        for (name, _) in items(&listeners).filter_map(|entry| entry.split_once("://")) {
            let own = format!("listener.name.{}.{ENABLED}", name.to_ascii_lowercase());
            let given = [overrides, &self.settings]
                .into_iter()
                .find_map(|it| it.get(&own).or(it.get(ENABLED)));
            if self.protocol_of(name).starts_with("SASL")
                && given.is_none_or(|list| list.to_ascii_uppercase().contains("GSSAPI"))
            {
                let advice = "there is no Kerberos; list some of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER";
                return self.stop(ENABLED, advice);
            }
        }
    }

    /// Kafka keeps PLAIN's users to their listener, and here a user can log in on any.
    fn check_users_are_shared(&mut self, overrides: &Configs) {
        let listeners = self.settings.get("listeners").cloned().unwrap_or_default();
        let names = items(&listeners)
            .filter_map(|entry| Some(entry.split_once("://")?.0.to_ascii_lowercase()));
        let takes_passwords = |name: &String| {
            let own = format!("listener.name.{name}.{ENABLED}");
            let given = [overrides, &self.settings]
                .into_iter()
                .find_map(|it| it.get(&own).or(it.get(ENABLED)));
            self.protocol_of(name).starts_with("SASL")
                && given.is_some_and(|list| {
                    items(list).any(|it| !it.eq_ignore_ascii_case("OAUTHBEARER"))
                })
        };
        let users_of = |name: String| {
            let jaas = self.settings.get(&format!("listener.name.{name}.plain.sasl.jaas.config"));
            let options = jaas
                .and_then(|text| text.parse::<Jaas>().ok())
                .map(|it| it.options)
                .unwrap_or_default();
            Vec::from_iter(options.into_iter().filter(|(option, _)| option.starts_with("user_")))
        };
        if std::collections::BTreeSet::from_iter(names.filter(takes_passwords).map(users_of)).len()
            > 1
        {
            let advice = "a user can log in on every SASL listener; remove the user_ options, and list those who may in bootstrap.users";
            self.stop("sasl.jaas.config", advice);
        }
    }

    /// PLAIN's users become the first users. The other options are for logins between brokers.
    fn take_login_module(&mut self, key: &str, text: &str) {
        let Jaas { module, options } = match text.parse::<Jaas>() {
            Ok(jaas) => jaas,
            Err(fault) => return self.stop(key, &fault),
        };
        if !module.starts_with(KAFKA_CLASSES) {
            return self.stop(key, "only Kafka's own login modules are supported; remove it");
        }
        let mut is_needed = false;
        for (option, value) in options {
            if let Some(user) = option.strip_prefix("user_") {
                if user.contains([':', ',']) || value.contains(',') || value.trim() != value {
                    let advice =
                        format!("remove {option}, and create that user with `tidegate user set`");
                    self.stop(key, &advice);
                }
                let users = self.settings.entry("bootstrap.users".into()).or_default();
                users.push_str(&format!(",{user}:{value},"));
            } else if ["ssl.truststore.location", "ssl.truststore.password"].contains(&&*option) {
                self.put_once(key, format!("sasl.oauthbearer.{option}"), value);
            } else {
                continue;
            }
            is_needed = true;
        }
        if !is_needed {
            self.not_needed.insert(key.into());
        }
    }

    /// `source` is the key in the file.
    fn put_once(&mut self, source: &str, key: String, value: String) {
        match self.settings.get_mut(&key) {
            Some(users) if key == "bootstrap.users" => users.push_str(&value),
            Some(earlier) if *earlier != value => {
                self.stop(source, &format!("{key} can have only one value; make them the same"));
            }
            _ => drop(self.settings.insert(key, value)),
        }
    }
}

/// Splits `listener.name.LISTENER.MECHANISM.KEY`, whose prefixes are optional, into the listener and
/// the key.
fn split_prefixes(key: &str) -> (Option<&str>, &str) {
    let Some((listener, rest)) =
        key.strip_prefix("listener.name.").and_then(|it| it.split_once('.'))
    else {
        return (None, key);
    };
    let for_mechanism = rest
        .split_once('.')
        .filter(|(first, _)| MECHANISMS.contains(&&*first.to_ascii_lowercase()));
    (Some(listener), for_mechanism.map_or(rest, |(_, key)| key))
}
