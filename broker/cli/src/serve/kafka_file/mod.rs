//! Translates a Kafka broker's `server.properties` into Tidegate's settings.

mod catalog;
mod controllers;
mod logins;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use tidegate_metadata::Configs;
use tidegate_metadata::config::{StaticConfig, is_broker_key};

use self::catalog::Fate;
use crate::input;

const AUTHORIZERS: [&str; 3] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
    "kafka.security.auth.SimpleAclAuthorizer",
];

/// The settings on their way from Kafka's names to Tidegate's.
struct Translation {
    settings: Configs,
    not_needed: BTreeSet<String>,
    /// Each names a setting, and says what to do about it.
    obstacles: Vec<String>,
}

/// Also returns a line for the log, if some settings are not needed. `overrides` are the settings
/// that take the place of the file's.
pub(super) fn read(path: &Path, overrides: &Configs) -> Result<(Configs, Option<String>)> {
    let Translation { settings, not_needed, obstacles } =
        translate(input::read_properties(path)?, overrides);
    if !obstacles.is_empty() {
        bail!(
            "{} has settings that Tidegate cannot honour: {}",
            path.display(),
            obstacles.join(" | ")
        );
    }
    let names = Vec::from_iter(not_needed).join(", ");
    let notice = format!("these settings in {} are not needed: {names}", path.display());
    Ok((settings, (!names.is_empty()).then_some(notice)))
}

fn translate(settings: Configs, overrides: &Configs) -> Translation {
    let mut file = Translation { settings, not_needed: BTreeSet::new(), obstacles: Vec::new() };
    file.settings.retain(|key, value| {
        let means_empty =
            key.ends_with("ssl.endpoint.identification.algorithm") || key == "log.cleanup.policy";
        (!value.is_empty() || means_empty) && !overrides.contains_key(key) || key == "listeners"
    });
    // What the listeners mean depends on the map that is in force.
    file.settings.extend(
        overrides
            .get_key_value(controllers::PROTOCOL_MAP)
            .map(|(key, map)| (key.clone(), map.clone())),
    );
    file.take_identity(overrides);
    file.take_authorizer();
    file.take_controllers(overrides);
    file.take_logins(overrides);
    file.sort_the_rest();
    file
}

impl Translation {
    fn stop(&mut self, key: &str, advice: &str) {
        self.obstacles.push(format!("{}: {advice}", key.escape_debug()));
    }

    /// Removes a setting that has no counterpart and needs none, and returns its value.
    fn take_not_needed(&mut self, key: &str) -> Option<String> {
        self.settings.remove(key).inspect(|_| self.not_needed.extend([key.into()]))
    }

    fn take_identity(&mut self, overrides: &Configs) {
        let broker_id = self.settings.remove("broker.id").filter(|id| id != "-1");
        if let Some(id) = broker_id.filter(|_| !overrides.contains_key("node.id"))
            && *self.settings.entry("node.id".into()).or_insert(id.clone()) != id
        {
            self.stop("broker.id", "it differs from node.id; keep one");
        }
        if let Some(folder) =
            self.settings.remove("log.dir").filter(|_| !overrides.contains_key("log.dirs"))
        {
            self.settings.entry("log.dirs".into()).or_insert(folder);
        }
        let metadata = self.settings.get("metadata.log.dir");
        if overrides.contains_key("log.dirs") || metadata == self.settings.get("log.dirs") {
            self.take_not_needed("metadata.log.dir");
        }
        if let Some(list) = self.settings.remove("log.dirs") {
            match list.split(',').map(str::trim).filter(|it| !it.is_empty()).collect::<Vec<_>>()[..] {
                [folder] => drop(self.settings.insert("log.dirs".into(), folder.into())),
                _ => self.stop(
                    "log.dirs",
                    "a broker has one folder; join the disks with RAID or LVM, or run a broker on each",
                ),
            }
        }
    }

    fn take_authorizer(&mut self) {
        match self.settings.remove("authorizer.class.name") {
            Some(class) if AUTHORIZERS.contains(&&*class) => {
                self.settings.insert("acl.enable".into(), "true".into());
            }
            Some(_) => self.stop(
                "authorizer.class.name",
                "only Kafka's own ACLs are supported; use StandardAuthorizer",
            ),
            None => {}
        }
    }

    fn sort_the_rest(&mut self) {
        for (key, value) in std::mem::take(&mut self.settings) {
            let checked = StaticConfig::check(&key, &value);
            match (checked, catalog::fate_of(&key, &value)) {
                (Ok(()), _) => drop(self.settings.insert(key, value)),
                (_, Some(Fate::NotNeeded)) if !is_broker_key(&key) => {
                    self.not_needed.insert(key);
                }
                (_, Some(Fate::Lacking(advice))) if !is_broker_key(&key) => self.stop(&key, advice),
                (Err(fault), _) => self.obstacles.push(fault),
            }
        }
    }
}

#[cfg(test)]
mod tests;
