//! `tidegate export`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tidegate_plugin_api::Limits;
use tidegate_proto::attachment::Target;
use tidegate_proto::{self as proto, Attachment, GetModuleRequest, OnError, Plugin, View};

use super::manifest::{
    AttachmentEntry, FilterEntry, GroupEntry, Manifest, Pairs, PluginEntry, QuotaEntry, TopicEntry,
    ViewEntry,
};
use super::state::{Actual, Named, Scope};
use crate::admin::{Admin, AdminCommand};
use crate::commands::quota::name_for_people;
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct Export {
    /// Print TOML rather than YAML
    #[arg(long, conflicts_with = "output")]
    toml: bool,
    /// Also save the deployed modules in this folder, so that another cluster can take them
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,
}

impl AdminCommand for Export {
    async fn run(self, admin: &Admin) -> Result<()> {
        let actual = Actual::fetch(admin, Scope::ALL).await?;
        if let Some(topic) = actual.topics.values().find(|topic| topic.configs_hidden) {
            bail!(
                "exporting topic {} needs DESCRIBE_CONFIGS on it; applying a file without its \
                 configs would reset them",
                topic.name
            );
        }
        let mut plugins = Vec::new();
        for plugin in actual.plugins.values().cloned() {
            plugins.extend(self.plugin(admin, plugin).await?);
        }
        let attachments =
            actual.attachments.into_values().map(|it| attachment(it, &actual.plugins)).map(
                |entry| AttachmentEntry {
                    allow_missing_topic: entry
                        .topic
                        .as_ref()
                        .is_some_and(|it| !actual.topics.contains_key(it)),
                    ..entry
                },
            );
        let attachments = attachments.collect();
        let topics =
            actual.topics.into_values().filter(|it| it.mirror.is_empty()).map(|it| TopicEntry {
                name: it.name,
                partitions: Some(it.partitions),
                replication_factor: Some(it.replication_factor),
                configs: it.configs,
            });
        let groups =
            actual.groups.into_values().map(|it| GroupEntry { name: it.name, configs: it.configs });
        let quotas = actual.quotas.into_values().map(|it| QuotaEntry {
            user: name_for_people(it.user),
            client_id: name_for_people(it.client_id),
            producer_byte_rate: it.producer_byte_rate,
            consumer_byte_rate: it.consumer_byte_rate,
            request_percentage: it.request_percentage,
            controller_mutation_rate: it.controller_mutation_rate,
        });
        let manifest = Manifest {
            schema_compatibility: super::schemas::export_compatibility(admin).await?,
            schemas: super::schemas::export(admin).await?,
            plugins,
            topics: topics.collect(),
            mirrors: actual.mirrors.into_values().map(super::mirrors::export).collect(),
            attachments,
            views: actual.views.into_values().map(|it| view(it, &actual.plugins)).collect(),
            acls: actual.acls.values().map(Into::into).collect(),
            quotas: quotas.collect(),
            groups: groups.collect(),
        };
        let text = match admin.output() {
            Output::Json => output::json_line(&manifest),
            Output::Table if self.toml => toml::to_string(&manifest)?,
            Output::Table => serde_saphyr::to_string(&manifest)?,
        };
        output::write(text.as_bytes());
        Ok(())
    }
}

impl Export {
    /// Returns `None` for a plugin that is enabled and runs its bundled module, because it needs no
    /// entry.
    async fn plugin(&self, admin: &Admin, plugin: Plugin) -> Result<Option<PluginEntry>> {
        let Plugin { name, versions, current_version, disabled, .. } = plugin;
        let entry = PluginEntry {
            name: name.clone(),
            disabled: disabled.then_some(true),
            ..Default::default()
        };
        let deployed = versions.into_iter().find(|it| it.version == current_version && !it.bundled);
        let Some(version) = deployed else { return Ok(disabled.then_some(entry)) };
        let mut file = None;
        if let Some(folder) = &self.modules {
            let request = GetModuleRequest { plugin: name, version: Some(version.version) };
            let module = admin.plugins().await?.get_module(request).await?.into_inner().module;
            // Name the file by its content, so that no text from the broker becomes part of a path.
            let path = folder.join(tidegate_plugin_api::digest(&module)).with_extension("wasm");
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, module))
                .with_context(|| format!("cannot write {}", path.display()))?;
            file = Some(path);
        }
        Ok(Some(PluginEntry { file, digest: Some(version.digest), ..entry }))
    }
}

/// Doubles a leading `@`, so that `apply` does not read the value as a file name.
fn literal(params: Pairs) -> Pairs {
    let protect = |value: String| if value.starts_with('@') { format!("@{value}") } else { value };
    params.into_iter().map(|(key, value)| (key, protect(value))).collect()
}

fn unless<T: PartialEq>(usual: T, value: T) -> Option<T> {
    (value != usual).then_some(value)
}

/// The timeout and the memory limit, each `None` if it is the default.
fn limits(limits: Option<proto::Limits>) -> (Option<u32>, Option<u32>) {
    let (limits, usual) = (limits.unwrap_or_default(), Limits::DEFAULT);
    (unless(usual.timeout_ms, limits.timeout_ms), unless(usual.memory_mib, limits.memory_mib))
}

fn pinned_digest(plugins: &Named<Plugin>, plugin: &str, version: Option<u32>) -> Option<String> {
    let pinned = plugins.get(plugin)?.versions.iter().find(|it| Some(it.version) == version)?;
    Some(pinned.digest.clone())
}

fn attachment(attachment: Attachment, plugins: &Named<Plugin>) -> AttachmentEntry {
    let (timeout_ms, memory_mib) = limits(attachment.limits);
    let entry = AttachmentEntry {
        mode: Some(attachment.mode()),
        on_error: unless(OnError::Fail, attachment.on_error()),
        digest: pinned_digest(plugins, &attachment.plugin, attachment.version),
        dead_letter_topic: unless(String::new(), attachment.dead_letter_topic),
        plugin: attachment.plugin,
        name: Some(attachment.name),
        version: attachment.version,
        timeout_ms,
        memory_mib,
        params: literal(attachment.params),
        ..Default::default()
    };
    match attachment.target {
        Some(Target::Topic(name)) => AttachmentEntry { topic: Some(name), ..entry },
        Some(Target::TopicPattern(glob)) => AttachmentEntry { topic_pattern: Some(glob), ..entry },
        Some(Target::Cluster(_)) | None => AttachmentEntry { cluster: true, ..entry },
    }
}

fn view(view: View, plugins: &Named<Plugin>) -> ViewEntry {
    let (timeout_ms, memory_mib) = limits(view.limits);
    let on_error = unless(OnError::Fail, view.on_error());
    let filters = view.filters.into_iter().map(|it| FilterEntry {
        digest: pinned_digest(plugins, &it.plugin, it.version),
        plugin: it.plugin,
        version: it.version,
        params: literal(it.params),
    });
    ViewEntry {
        name: view.name,
        topic: view.topic,
        on_error,
        timeout_ms,
        memory_mib,
        skip_markers: unless(true, !view.no_skip_markers),
        filters: filters.collect(),
    }
}
