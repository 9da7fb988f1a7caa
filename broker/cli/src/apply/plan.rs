//! The difference between what files ask for and what a cluster has, as calls in a safe order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::Value;
use tidegate_proto::attachment::Target;
use tidegate_proto::{self as proto, Attachment, GroupConfigs, Mode, Quota, Topic, View};

use super::call::Call;
use super::difference::Difference;
use super::manifest::{Pairs, TopicEntry};
use super::state::{Actual, Named, Sourced, Wanted, WantedPlugin};
use crate::output;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
}

#[derive(Serialize)]
pub struct Step {
    pub action: Action,
    pub kind: &'static str,
    pub name: String,
    pub differences: Vec<Difference>,
    #[serde(skip)]
    pub file: Option<PathBuf>,
    #[serde(skip)]
    pub call: Call,
}

/// The call to make, and the differences that require it.
type Change = Option<(Call, Vec<Difference>)>;

pub fn plan(wanted: &Wanted, actual: &Actual, prune: Option<&str>) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    put(&mut steps, "plugin", &wanted.plugins, &actual.plugins, plugin)?;
    put(&mut steps, "plugin", &wanted.plugins, &actual.plugins, |name, new, old| {
        Ok(set_disabled(name, new, old))
    })?;
    // Attach to patterns and to the cluster first, so that those rules cover new topics from their
    // creation.
    let on_topic = |it: &Attachment| matches!(it.target, Some(Target::Topic(_)));
    put(&mut steps, "attachment", &wanted.attachments, &actual.attachments, |_, new, old| {
        Ok(attachment(wanted, new, old).filter(|_| !on_topic(new)))
    })?;
    put(&mut steps, "topic", &wanted.topics, &actual.topics, topic)?;
    put(&mut steps, "mirror", &wanted.mirrors, &actual.mirrors, |_, new, old| {
        let (new, call) = new.replacing(old);
        Ok((old != Some(&new)).then(|| (call, differences(old, &new))))
    })?;
    put(&mut steps, "attachment", &wanted.attachments, &actual.attachments, |_, new, old| {
        Ok(attachment(wanted, new, old).filter(|_| on_topic(new)))
    })?;
    put(&mut steps, "view", &wanted.views, &actual.views, |_, new, old| Ok(view(new, old)))?;
    put(&mut steps, "acl", &wanted.acls, &actual.acls, |_, new, old| {
        let request = proto::CreateAclsRequest { acls: vec![new.clone()], ..Default::default() };
        Ok(old.is_none().then(|| (request.into(), Vec::new())))
    })?;
    put(&mut steps, "quota", &wanted.quotas, &actual.quotas, |_, new, old| {
        let new = Quota { revision: old.map_or(0, |old| old.revision), ..new.clone() };
        let (quota, expected_revision) = (Some(new.clone()), Some(new.revision));
        let request = proto::PutQuotaRequest { quota, expected_revision, validate_only: false };
        Ok((old != Some(&new)).then(|| (request.into(), differences(old, &new))))
    })?;
    put(&mut steps, "group", &wanted.groups, &actual.groups, |name, new, old| {
        let before = old.cloned().unwrap_or_default();
        let after = GroupConfigs { configs: new.clone(), ..before.clone() };
        let request = replace_group_configs(name, new.clone(), &before);
        Ok((after != before).then(|| (request.into(), differences(old, &after))))
    })?;
    if let Some(prefix) = prune {
        add_deletions(&mut steps, wanted, actual, prefix);
    }
    let topics_start = steps.iter().position(|it| it.kind == "topic").unwrap_or(steps.len());
    steps[topics_start..].sort_by_key(|step| !frees_for_compaction(step, wanted, actual));
    Ok(steps)
}

/// Whether the step changes the partitioner of a topic that is to be compacted. The old one might
/// refuse that.
fn frees_for_compaction(step: &Step, wanted: &Wanted, actual: &Actual) -> bool {
    let old = actual.attachments.get(&step.name).filter(|_| step.kind == "attachment");
    let partitioner = old.filter(|it| matches!(it.mode(), proto::Mode::Route | proto::Mode::Check));
    let Some(Target::Topic(name)) = partitioner.and_then(|it| it.target.as_ref()) else {
        return false;
    };
    let policy = wanted.topics.get(name).and_then(|(topic, _)| topic.configs.get("cleanup.policy"));
    policy.is_some_and(|it| it.to_lowercase().contains("compact"))
}

fn put<New, Old>(
    steps: &mut Vec<Step>,
    kind: &'static str,
    wanted: &Sourced<New>,
    actual: &Named<Old>,
    compare: impl Fn(&str, &New, Option<&Old>) -> Result<Change>,
) -> Result<()> {
    for (name, (new, file)) in wanted {
        let old = actual.get(name);
        let change = compare(name, new, old).with_context(|| locate(Some(file), kind, name))?;
        if let Some((call, differences)) = change {
            let action = if old.is_some() { Action::Update } else { Action::Create };
            let (name, file) = (name.clone(), Some(file.clone()));
            steps.push(Step { action, kind, name, differences, file, call });
        }
    }
    Ok(())
}

/// Names the file and the resource, for the start of an error message.
pub fn locate(file: Option<&Path>, kind: &str, name: &str) -> String {
    file.map_or(format!("{kind} {name}"), |file| format!("{}: {kind} {name}", file.display()))
}

fn plugin(name: &str, new: &WantedPlugin, old: Option<&proto::Plugin>) -> Result<Change> {
    let Some(digest) = &new.digest else { return Ok(None) };
    let versions = old.map_or(&[][..], |old| &old.versions);
    let current = versions.iter().find(|it| Some(it.version) == old.map(|old| old.current_version));
    let (name, expected_revision) = (name.into(), old.map(|old| old.revision));
    let call = match (versions.iter().rfind(|it| it.digest == *digest), new.bytes.clone()) {
        _ if current.is_some_and(|current| current.digest == *digest) => return Ok(None),
        (Some(known), _) => {
            let version = Some(known.version);
            proto::RollbackPluginRequest { name, version, expected_revision, validate_only: false }
                .into()
        }
        (None, Some(module)) => {
            proto::DeployPluginRequest { name, module, expected_revision, validate_only: false }
                .into()
        }
        (None, None) => bail!("no version has that `digest`; add a `file` with the module"),
    };
    let before = current.map_or(String::new(), |current| format!("{} -> ", current.digest));
    Ok(Some((call, vec![format!("digest: {before}{digest}").into()])))
}

/// Enables or disables a plugin. The call has no expected revision, because a deploy in the same
/// run may come before it.
fn set_disabled(name: &str, new: &WantedPlugin, old: Option<&proto::Plugin>) -> Change {
    let was_disabled = old.is_some_and(|old| old.disabled);
    let disabled = new.disabled.filter(|wanted| *wanted != was_disabled)?;
    let request =
        proto::SetPluginDisabledRequest { name: name.into(), disabled, ..Default::default() };
    Some((request.into(), vec![format!("disabled: {was_disabled} -> {disabled}").into()]))
}

fn topic(name: &str, new: &TopicEntry, old: Option<&Topic>) -> Result<Change> {
    let (name, configs) = (name.to_owned(), new.configs.clone());
    let TopicEntry { partitions, replication_factor, .. } = *new;
    let Some(old) = old else {
        let request = proto::CreateTopicRequest {
            name,
            partitions,
            replication_factor,
            configs,
            validate_only: false,
        };
        let differences = differences(None, &request);
        return Ok(Some((request.into(), differences)));
    };
    if replication_factor.is_some_and(|wanted| wanted != old.replication_factor) {
        let actual = old.replication_factor;
        bail!("its `replication-factor` is {actual}; write that, or reassign its partitions first");
    }
    if partitions.is_some_and(|wanted| wanted < old.partitions) {
        bail!("`partitions` cannot go down; write {} or more", old.partitions);
    }
    let after = Topic { partitions: partitions.unwrap_or(old.partitions), configs, ..old.clone() };
    let request = proto::UpdateTopicRequest {
        name,
        partitions: partitions.filter(|wanted| *wanted > old.partitions),
        set_configs: after.configs.clone(),
        unset_configs: old
            .configs
            .keys()
            .filter(|key| !after.configs.contains_key(*key))
            .cloned()
            .collect(),
        expected_revision: Some(old.revision),
        validate_only: false,
    };
    Ok((after != *old).then(|| (request.into(), differences(Some(old), &after))))
}

fn attachment(wanted: &Wanted, new: &Attachment, old: Option<&Attachment>) -> Change {
    let mut new = Attachment { revision: old.map_or(0, |old| old.revision), ..new.clone() };
    // An unspecified mode matches a stored default. The default is `enforce` or `route`, and each
    // kind of plugin has only one of the two.
    if let Some(old) = old.filter(|old| matches!(old.mode(), Mode::Enforce | Mode::Route))
        && new.mode() == Mode::Unspecified
        && new.plugin == old.plugin
    {
        new.mode = old.mode;
    }
    let (attachment, expected_revision) = (Some(new.clone()), Some(new.revision));
    let allow_missing_topic = wanted.allow_missing_topic.contains(&new.name);
    let request = proto::PutAttachmentRequest {
        attachment,
        expected_revision,
        allow_missing_topic,
        validate_only: false,
    };
    (old != Some(&new)).then(|| (request.into(), differences(old, &new)))
}

fn replace_group_configs(
    name: &str,
    set: Pairs,
    old: &GroupConfigs,
) -> proto::UpdateGroupConfigsRequest {
    let unset = old.configs.keys().filter(|key| !set.contains_key(*key)).cloned().collect();
    let (name, expected_revision) = (name.into(), Some(old.revision));
    proto::UpdateGroupConfigsRequest { name, set, unset, expected_revision, validate_only: false }
}

fn view(new: &View, old: Option<&View>) -> Change {
    let new = View { revision: old.map_or(0, |old| old.revision), ..new.clone() };
    let (view, validate_only) = (Some(new.clone()), false);
    let call = match old.map(|old| old.revision) {
        None => proto::CreateViewRequest { view, validate_only }.into(),
        expected_revision => {
            proto::UpdateViewRequest { view, expected_revision, validate_only }.into()
        }
    };
    (old != Some(&new)).then(|| (call, differences(old, &new)))
}

/// Adds the deletions of `--prune`. A resource is deleted before those that it depends on.
fn add_deletions(steps: &mut Vec<Step>, wanted: &Wanted, actual: &Actual, prefix: &str) {
    macro_rules! prune {
        ($kind:literal, $all:ident, |$old:ident| $owned:expr => $call:expr) => {
            for (name, $old) in &actual.$all {
                if $owned && !wanted.$all.contains_key(name) {
                    let (action, kind, name, call) = (Action::Delete, $kind, name.clone(), $call.into());
                    steps.push(Step { action, kind, name, differences: Vec::new(), file: None, call });
                }
            }
        };
        ($kind:literal, $all:ident, $request:ident, |$old:ident| $owned:expr) => {
            prune!($kind, $all, |$old| $owned => proto::$request {
                name: $old.name.clone(),
                expected_revision: Some($old.revision),
                validate_only: false,
            })
        };
    }
    let owns = |name: &str| name.starts_with(prefix);
    prune!("quota", quotas, |old| old.user.as_deref().or(old.client_id.as_deref()).is_some_and(owns) => {
        let (user, client_id) = (old.user.clone(), old.client_id.clone());
        let quota = Some(Quota { user, client_id, ..Default::default() });
        proto::PutQuotaRequest { quota, expected_revision: Some(old.revision), validate_only: false }
    });
    // Only its settings go. A group's members and offsets are not in the files.
    prune!("group", groups, |old| owns(&old.name) => replace_group_configs(&old.name, Pairs::new(), old));
    prune!("view", views, DeleteViewRequest, |old| owns(&old.name));
    // Match an attachment by its target. Its default name starts with the plugin's, which does not
    // show who owns it.
    prune!("attachment", attachments, DeleteAttachmentRequest, |old| match &old.target {
        Some(Target::Topic(name) | Target::TopicPattern(name)) => owns(name),
        _ => owns(&old.name),
    });
    prune!("mirror", mirrors, |old| owns(&old.name) => {
        proto::DeleteMirrorRequest { name: old.name.clone(), expected_revision: Some(old.revision), ..Default::default() }
    });
    // A mirror's topics are named by its patterns.
    prune!("topic", topics, DeleteTopicRequest, |old| owns(&old.name) && old.mirror.is_empty());
    let is_named = |plugin: &str| {
        wanted.attachments.values().any(|(it, _)| it.plugin == plugin)
            || wanted.views.values().flat_map(|(it, _)| &it.filters).any(|it| it.plugin == plugin)
    };
    prune!("plugin", plugins, DeletePluginRequest, |old| {
        owns(&old.name) && !is_named(&old.name) && !old.versions.iter().any(|it| it.bundled)
    });
    // Delete ACLs last, because the other deletions may need the rights that they grant.
    prune!("acl", acls, |old| owns(&old.resource) => {
        proto::DeleteAclsRequest { filter: Some(old.clone()), ..Default::default() }
    });
}

fn differences<T: Serialize>(old: Option<&T>, new: &T) -> Vec<Difference> {
    let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
    flatten(&output::to_value(&old), "", &mut before);
    flatten(&output::to_value(new), "", &mut after);
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let describe = |key: &String| {
        let [was, is] =
            [&before, &after].map(|side| side.get(key).map_or("(unset)", String::as_str));
        Difference::new(key, old.map(|_| was), is)
    };
    let is_shown = |key: &&String| !["name", "revision"].contains(&key.as_str());
    keys.into_iter()
        .filter(is_shown)
        .filter(|key| before.get(*key) != after.get(*key))
        .map(describe)
        .collect()
}

fn flatten(value: &Value, path: &str, leaves: &mut BTreeMap<String, String>) {
    let below =
        |key: &str| if path.is_empty() { key.replace('_', "-") } else { format!("{path}.{key}") };
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| flatten(it, &below(key), leaves))
        }
        Value::Array(items) => {
            (1..)
                .zip(items)
                .for_each(|(number, it)| flatten(it, &format!("{path}.{number}"), leaves));
        }
        Value::Null | Value::Bool(false) => {}
        Value::String(text) if text == "unspecified" && path == "mode" => {}
        Value::String(text) => drop(leaves.insert(path.into(), text.clone())),
        scalar => drop(leaves.insert(path.into(), scalar.to_string())),
    }
}
