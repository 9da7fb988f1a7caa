//! Resources in the admin API's form: those that files ask for, and those that a cluster has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tidegate_plugin_api::Limits;
use tidegate_proto::attachment::Target;
use tidegate_proto::{
    self as proto, Acl, Attachment, GroupConfigs, ListAclsRequest, ListAttachmentsRequest,
    ListGroupConfigsRequest, ListPluginsRequest, ListQuotasRequest, ListTopicsRequest,
    ListViewsRequest, OnError, Plugin, Quota, Topic, View, ViewFilter,
};

use super::manifest::{
    AttachmentEntry, Manifest, Pairs, PluginEntry, ReferenceEntry, SubjectEntry, TopicEntry,
    VersionEntry, ViewEntry,
};
use super::mirrors::WantedMirror;
use super::pins::Pin;
use crate::admin::{Admin, all_pages};
use crate::author::read_module;
use crate::commands::quota::{name_for_api, name_for_people};
use crate::commands::schema::format_of;
use crate::flags::LimitFlags;
use crate::{input, output};

/// Resources of one kind, by name.
pub type Named<T> = BTreeMap<String, T>;

/// A resource and the file that asks for it.
pub type Sourced<T> = Named<(T, PathBuf)>;

/// A field that is `None` is left unchanged.
pub struct WantedPlugin {
    pub digest: Option<String>,
    pub bytes: Option<Vec<u8>>,
    pub disabled: Option<bool>,
}

pub struct WantedSubject {
    /// `None` leaves it unchanged.
    pub compatibility: Option<proto::Compatibility>,
    pub versions: Vec<WantedVersion>,
}

pub struct WantedVersion {
    pub schema: proto::Schema,
    /// For each reference, whether its `version` is still a place in its subject's `versions`.
    pub is_by_entry: Vec<bool>,
}

#[derive(Default)]
pub struct Wanted {
    pub schema_compatibility: Option<(proto::Compatibility, PathBuf)>,
    pub schemas: Sourced<WantedSubject>,
    pub plugins: Sourced<WantedPlugin>,
    pub topics: Sourced<TopicEntry>,
    pub mirrors: Sourced<WantedMirror>,
    pub attachments: Sourced<Attachment>,
    /// The attachments whose topic need not exist.
    pub allow_missing_topic: BTreeSet<String>,
    pub views: Sourced<View>,
    pub pins: Vec<Pin>,
    pub acls: Sourced<Acl>,
    pub quotas: Sourced<Quota>,
    pub groups: Sourced<Pairs>,
}

pub struct Actual {
    pub plugins: Named<Plugin>,
    pub topics: Named<Topic>,
    pub mirrors: Named<proto::Mirror>,
    pub attachments: Named<Attachment>,
    pub views: Named<View>,
    pub acls: Named<Acl>,
    pub quotas: Named<Quota>,
    pub groups: Named<GroupConfigs>,
}

impl Wanted {
    pub fn add(&mut self, manifest: Manifest, file: &Path) -> Result<()> {
        let folder = file.parent().unwrap_or(Path::new(""));
        if let Some(level) = manifest.schema_compatibility
            && let Some((_, first)) = self.schema_compatibility.replace((level, file.into()))
        {
            bail!("schema-compatibility is already in {}; keep one", first.display());
        }
        for SubjectEntry { subject, compatibility, versions } in manifest.schemas {
            let versions = versions.into_iter().map(|entry| schema(entry, folder));
            let versions =
                versions.collect::<Result<_>>().with_context(|| format!("schema {subject}"))?;
            insert(
                &mut self.schemas,
                "schema",
                subject,
                WantedSubject { compatibility, versions },
                file,
            )?;
        }
        for entry in manifest.plugins {
            let plugin =
                plugin(&entry, folder).with_context(|| format!("plugin {}", entry.name))?;
            insert(&mut self.plugins, "plugin", entry.name, plugin, file)?;
        }
        for entry in manifest.topics {
            insert(&mut self.topics, "topic", entry.name.clone(), entry, file)?;
        }
        for entry in manifest.mirrors {
            let name = entry.name.clone();
            let mirror =
                WantedMirror::new(entry, folder).with_context(|| format!("mirror {name}"))?;
            insert(&mut self.mirrors, "mirror", name, mirror, file)?;
        }
        for entry in manifest.groups {
            insert(&mut self.groups, "group", entry.name, entry.configs, file)?;
        }
        for entry in manifest.attachments {
            let which = format!("an attachment of {}", entry.plugin);
            let (allows_missing_topic, digest) = (entry.allow_missing_topic, entry.digest.clone());
            let attachment = attachment(entry, folder).context(which)?;
            self.pin(&attachment.name, None, digest.as_deref());
            self.allow_missing_topic.extend(allows_missing_topic.then(|| attachment.name.clone()));
            insert(&mut self.attachments, "attachment", attachment.name.clone(), attachment, file)?;
        }
        for entry in manifest.views {
            let name = entry.name.clone();
            for (step, filter) in entry.filters.iter().enumerate() {
                self.pin(&name, Some(step), filter.digest.as_deref());
            }
            let view = view(entry, folder).with_context(|| format!("view {name}"))?;
            insert(&mut self.views, "view", name, view, file)?;
        }
        for (number, rule) in (1..).zip(manifest.acls) {
            // A repeated ACL is not an error, because two files may grant the same right.
            let acls = rule.to_acls().with_context(|| format!("entry {number} of `acls`"))?;
            self.acls.extend(acls.into_iter().map(|acl| (acl_name(&acl), (acl, file.into()))));
        }
        for entry in manifest.quotas {
            let quota = Quota {
                user: name_for_api(entry.user),
                client_id: name_for_api(entry.client_id),
                producer_byte_rate: entry.producer_byte_rate,
                consumer_byte_rate: entry.consumer_byte_rate,
                request_percentage: entry.request_percentage,
                controller_mutation_rate: entry.controller_mutation_rate,
                revision: 0,
            };
            let byte_rate = quota.producer_byte_rate.or(quota.consumer_byte_rate);
            ensure!(
                byte_rate.or(quota.request_percentage).or(quota.controller_mutation_rate).is_some(),
                "a quota needs `producer-byte-rate`, `consumer-byte-rate`, `request-percentage` or \
                 `controller-mutation-rate`"
            );
            insert(&mut self.quotas, "quota", quota_name(&quota), quota, file)?;
        }
        Ok(())
    }

    fn pin(&mut self, name: &str, step: Option<usize>, digest: Option<&str>) {
        self.pins.extend(digest.map(|it| Pin { name: name.into(), step, digest: bare_digest(it) }));
    }
}

fn bare_digest(text: &str) -> String {
    text.to_lowercase().trim_start_matches("sha256:").into()
}

fn insert<T>(all: &mut Sourced<T>, kind: &str, name: String, item: T, file: &Path) -> Result<()> {
    match all.insert(name.clone(), (item, file.into())) {
        Some((_, first)) => bail!("{kind} {name} is already in {}; keep one", first.display()),
        None => Ok(()),
    }
}

fn schema(entry: VersionEntry, folder: &Path) -> Result<WantedVersion> {
    let VersionEntry { format, file, text, references, metadata, rule_set } = entry;
    let file = file.map(|file| folder.join(file));
    let format = format.or_else(|| format_of(file.as_deref()?));
    let format =
        format.context("give a `format`, or a `file` that ends in .avsc, .proto or .json")?;
    let text = match (file, text) {
        (Some(file), None) => input::read_text(&file)?,
        (None, Some(text)) => text,
        _ => bail!("give each version exactly one of `file` and `text`"),
    };
    let is_by_entry = references.iter().map(|it| it.entry.is_some()).collect();
    let reference = |ReferenceEntry { name, subject, version, entry }| {
        let version = version.xor(entry).filter(|number| *number > 0).with_context(|| {
            format!("give the reference {name} exactly one of `version` and `entry`, from 1 on")
        })?;
        Ok(proto::SchemaReference { name, subject, version })
    };
    let references = references.into_iter().map(reference).collect::<Result<_>>()?;
    let schema = proto::Schema { format: format.into(), text, references, metadata, rule_set };
    Ok(WantedVersion { schema, is_by_entry })
}

fn plugin(entry: &PluginEntry, folder: &Path) -> Result<WantedPlugin> {
    let bytes = entry.file.as_ref().map(|file| read_module(&folder.join(file))).transpose()?;
    let stated = entry.digest.as_deref().map(bare_digest);
    let digest = match (stated, bytes.as_deref().map(tidegate_plugin_api::digest)) {
        (Some(stated), Some(found)) if stated != found => {
            bail!("`file` has the digest {found}; correct `digest`, or build the file again")
        }
        (stated, found) => stated.or(found),
    };
    ensure!(
        digest.is_some() || entry.disabled.is_some(),
        "give it a `file`, a `digest` or `disabled`"
    );
    Ok(WantedPlugin { digest, bytes, disabled: entry.disabled })
}

fn expand(params: Pairs, folder: &Path) -> Result<Pairs> {
    let expand = |(key, value): (String, String)| {
        let value = input::expand(&value, folder).with_context(|| format!("parameter `{key}`"))?;
        Ok((key, value))
    };
    params.into_iter().map(expand).collect()
}

/// Defaults are filled in here, so that what is wanted can be compared with what is stored.
fn limits(timeout_ms: Option<u32>, memory_mib: Option<u32>) -> Result<Option<proto::Limits>> {
    let limits = LimitFlags { timeout_ms, memory_mib }.or(Limits::DEFAULT);
    limits.validate().map_err(anyhow::Error::msg)?;
    Ok(Some(proto::Limits { timeout_ms: limits.timeout_ms, memory_mib: limits.memory_mib }))
}

fn attachment(entry: AttachmentEntry, folder: &Path) -> Result<Attachment> {
    use tidegate_metadata::Target as Stored;
    let (target, stored) = match (entry.topic, entry.topic_pattern, entry.cluster) {
        (Some(name), None, false) => (Target::Topic(name.clone()), Stored::Topic(name)),
        (None, Some(glob), false) => (Target::TopicPattern(glob.clone()), Stored::Pattern(glob)),
        (None, None, true) => (Target::Cluster(true), Stored::Cluster),
        _ => bail!("give it exactly one of `topic`, `topic-pattern` and `cluster: true`"),
    };
    Ok(Attachment {
        name: entry.name.unwrap_or_else(|| stored.attachment_name(&entry.plugin)),
        plugin: entry.plugin,
        version: entry.version,
        target: Some(target),
        params: expand(entry.params, folder)?,
        mode: entry.mode.unwrap_or_default().into(),
        dead_letter_topic: entry.dead_letter_topic.unwrap_or_default(),
        on_error: entry.on_error.unwrap_or(OnError::Fail).into(),
        limits: limits(entry.timeout_ms, entry.memory_mib)?,
        revision: 0,
    })
}

fn view(entry: ViewEntry, folder: &Path) -> Result<View> {
    let filters = entry.filters.into_iter().map(|it| {
        Ok(ViewFilter {
            plugin: it.plugin,
            version: it.version,
            params: expand(it.params, folder)?,
        })
    });
    Ok(View {
        name: entry.name,
        topic: entry.topic,
        filters: filters.collect::<Result<_>>()?,
        on_error: entry.on_error.unwrap_or(OnError::Fail).into(),
        limits: limits(entry.timeout_ms, entry.memory_mib)?,
        no_skip_markers: entry.skip_markers == Some(false),
        revision: 0,
    })
}

fn acl_name(acl: &Acl) -> String {
    let fields = output::to_value(acl);
    let words =
        ["permission", "principal", "host", "operation", "pattern", "resource_type", "resource"];
    words.map(|name| output::cell(&fields, name)).join(" ")
}

fn quota_name(quota: &Quota) -> String {
    let halves = [("user", quota.user.clone()), ("client-id", quota.client_id.clone())];
    let named = halves
        .into_iter()
        .filter_map(|(kind, it)| Some(format!("{kind}={}", name_for_people(it)?)));
    named.collect::<Vec<_>>().join(",")
}

/// The kinds of resource to fetch besides topics and views. Only the needed kinds are fetched,
/// because a team may have rights to nothing but its topics.
#[derive(Clone, Copy)]
pub struct Scope {
    pub plugins: bool,
    pub mirrors: bool,
    pub acls: bool,
    pub quotas: bool,
    pub groups: bool,
}

impl Scope {
    pub const ALL: Self =
        Self { plugins: true, mirrors: true, acls: true, quotas: true, groups: true };

    pub fn of(wanted: &Wanted) -> Self {
        Self {
            plugins: !wanted.plugins.is_empty()
                || !wanted.attachments.is_empty()
                || !wanted.pins.is_empty(),
            mirrors: !wanted.mirrors.is_empty(),
            acls: !wanted.acls.is_empty(),
            quotas: !wanted.quotas.is_empty(),
            groups: !wanted.groups.is_empty(),
        }
    }
}

impl Actual {
    pub async fn fetch(admin: &Admin, scope: Scope) -> Result<Self> {
        macro_rules! named {
            ($needed:expr, $service:ident, $method:ident, $request:ident, $field:ident, $name:expr) => {
                match $needed {
                    true => {
                        let all = all_pages!(
                            admin.$service().await?,
                            $method,
                            $request::default(),
                            $field
                        );
                        all.into_iter().map(|item| ($name(&item), item)).collect()
                    }
                    false => Named::new(),
                }
            };
            ($needed:expr, $service:ident, $method:ident, $request:ident, $field:ident: $type:ty) => {
                named!($needed, $service, $method, $request, $field, |it: &$type| it.name.clone())
            };
        }
        let statuses = match scope.mirrors {
            true => all_pages!(
                admin.mirrors().await?,
                list_mirrors,
                proto::ListMirrorsRequest::default(),
                mirrors
            ),
            false => Vec::new(),
        };
        Ok(Self {
            mirrors: statuses
                .into_iter()
                .filter_map(|it| it.mirror)
                .map(|it| (it.name.clone(), it))
                .collect(),
            plugins: named!(scope.plugins, plugins, list_plugins, ListPluginsRequest, plugins: Plugin),
            topics: named!(true, topics, list_topics, ListTopicsRequest, topics: Topic),
            attachments: named!(
                scope.plugins, plugins, list_attachments, ListAttachmentsRequest, attachments: Attachment
            ),
            views: named!(true, views, list_views, ListViewsRequest, views: View),
            groups: named!(
                scope.groups, configs, list_group_configs, ListGroupConfigsRequest, groups: GroupConfigs
            ),
            acls: named!(scope.acls, access, list_acls, ListAclsRequest, acls, acl_name),
            quotas: named!(
                scope.quotas,
                access,
                list_quotas,
                ListQuotasRequest,
                quotas,
                quota_name
            ),
        })
    }
}
