//! Mirrors in files. The cluster never shows their credentials, so those cannot be compared or
//! exported. They are sent when a mirror is created or changed.

use std::path::Path;

use anyhow::Result;
use tidegate_proto::{CreateMirrorRequest, Mirror, SourceConfig, UpdateMirrorRequest};

use super::call::Call;
use super::manifest::MirrorEntry;
use crate::commands::mirror::read_source_config;

pub struct WantedMirror {
    mirror: Mirror,
    /// `None` leaves it unchanged.
    paused: Option<bool>,
    source_config: Option<SourceConfig>,
}

impl WantedMirror {
    pub fn new(entry: MirrorEntry, folder: &Path) -> Result<Self> {
        let source_config =
            entry.source_config.map(|file| read_source_config(&folder.join(file))).transpose()?;
        let mirror = Mirror {
            name: entry.name,
            source: entry.from,
            topic_patterns: entry.topic_patterns,
            excluded_patterns: entry.exclude,
            acls: entry.acls,
            schema_registry: entry.schema_registry.unwrap_or_default(),
            rate_limit: entry.rate_limit.filter(|&rate| rate > 0),
            replication_factor: entry.replication_factor,
            ..Default::default()
        };
        Ok(Self { mirror, paused: entry.paused, source_config })
    }

    /// The mirror as it is to be, and the call that makes it so.
    pub fn replacing(&self, old: Option<&Mirror>) -> (Mirror, Call) {
        let paused = self.paused.or(old.map(|old| old.paused)).unwrap_or(false);
        let new =
            Mirror { paused, revision: old.map_or(0, |old| old.revision), ..self.mirror.clone() };
        let (mirror, source_config, validate_only) =
            (Some(new.clone()), self.source_config.clone(), false);
        let call = match old.map(|old| old.revision) {
            None => CreateMirrorRequest { mirror, source_config, validate_only }.into(),
            expected_revision => {
                UpdateMirrorRequest { mirror, source_config, expected_revision, validate_only }
                    .into()
            }
        };
        (new, call)
    }
}

pub fn export(mirror: Mirror) -> MirrorEntry {
    MirrorEntry {
        name: mirror.name,
        from: mirror.source,
        topic_patterns: mirror.topic_patterns,
        exclude: mirror.excluded_patterns,
        source_config: None,
        acls: mirror.acls,
        schema_registry: Some(mirror.schema_registry).filter(|url| !url.is_empty()),
        rate_limit: mirror.rate_limit,
        replication_factor: mirror.replication_factor,
        paused: mirror.paused.then_some(true),
    }
}
