//! The `schemas` of a manifest. Only the broker can tell whether two texts are one schema, so
//! unlike other resources they are compared by asking it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use anyhow::{Context, Result, bail};
use tidegate_proto::{
    self as proto, Compatibility, GetSchemaRequest, GetSchemaSettingsRequest, GetSubjectRequest,
    ListSubjectsRequest, RegisterSchemaRequest, RegisterSchemaResponse, Schema,
    UpdateSchemaSettingsRequest,
};

use super::call::Call;
use super::manifest::{ReferenceEntry, SubjectEntry, VersionEntry};
use super::plan::{Action, Step, locate};
use super::state::{Sourced, Wanted, WantedSubject, WantedVersion};
use crate::admin::{Admin, all_pages};
use crate::output;

pub const KIND: &str = "schema";

/// Stands for the subject in a step that changes the level of all.
const WHOLE_REGISTRY: &str = "(all subjects)";

fn step(action: Action, name: &str, file: &Path, difference: String, call: Call) -> Step {
    let (name, file) = (name.into(), Some(file.into()));
    Step { action, kind: KIND, name, differences: vec![difference.into()], file, call }
}

/// The steps are checked already, unless they depend on each other.
pub async fn plan(admin: &Admin, wanted: &Wanted) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    let of_all = wanted.schema_compatibility.iter().map(|(level, file)| (None, *level, file));
    let of_subjects = (wanted.schemas.iter())
        .filter_map(|(name, (subject, file))| Some((Some(name), subject.compatibility?, file)));
    for (subject, level, file) in of_all.chain(of_subjects) {
        steps.extend(plan_level(admin, subject, level, file).await?);
    }
    let changing = steps.iter().map(|step| step.name.clone()).collect();
    steps.extend(plan_versions(admin, &wanted.schemas, changing).await?);
    Ok(steps)
}

async fn plan_level(
    admin: &Admin,
    subject: Option<&String>,
    level: Compatibility,
    file: &Path,
) -> Result<Option<Step>> {
    let (mut client, name) = (admin.schemas().await?, subject.map_or(WHOLE_REGISTRY, |it| it));
    let (subject, place) = (subject.cloned(), || locate(Some(file), KIND, name));
    let request = GetSchemaSettingsRequest { subject: subject.clone() };
    let now = client.get_schema_settings(request).await.with_context(place)?.into_inner();
    if now.compatibility() == level && !(subject.is_some() && now.inherits_compatibility) {
        return Ok(None);
    }
    let shown = |level: Compatibility| output::cell(&serde_json::json!([level]), "0");
    let difference = format!("compatibility: {} -> {}", shown(now.compatibility()), shown(level));
    let request =
        UpdateSchemaSettingsRequest { subject, compatibility: level.into(), ..Default::default() };
    let trial = UpdateSchemaSettingsRequest { validate_only: true, ..request.clone() };
    client.update_schema_settings(trial).await.with_context(place)?;
    Ok(Some(step(Action::Update, name, file, difference, request.into())))
}

/// `changing` has the subjects that earlier steps change.
async fn plan_versions(
    admin: &Admin,
    wanted: &Sourced<WantedSubject>,
    mut changing: BTreeSet<String>,
) -> Result<Vec<Step>> {
    let (mut client, mut steps) = (admin.schemas().await?, Vec::new());
    // The number that each listed version has or will get, and each subject's highest by then.
    let (mut numbers, mut highest) = (Numbers::new(), BTreeMap::new());
    for (name, index) in in_order(wanted) {
        let (subject, file) = &wanted[name];
        let place = || locate(Some(file), KIND, name);
        let schema = with_numbers(&subject.versions[index], &numbers).with_context(place)?;
        let needed = schema.references.iter().map(|it| &*it.subject);
        let is_dependent = needed.chain([name, WHOLE_REGISTRY]).any(|it| changing.contains(it));
        let (subject, schema) = (name.clone(), Some(schema));
        let request = RegisterSchemaRequest { subject, schema, validate_only: true };
        match client.register_schema(request.clone()).await.map(|it| it.into_inner()) {
            Ok(RegisterSchemaResponse { version: Some(found), created: false }) => {
                numbers.entry(name).or_default().push(found.version);
                continue;
            }
            Err(refusal) if !is_dependent => return Err(refusal).with_context(place),
            _ => {}
        }
        let before = match highest.get(name) {
            Some(number) => *number,
            None => highest_version(admin, name).await.with_context(place)?,
        };
        highest.insert(name, before + 1);
        numbers.entry(name).or_default().push(before + 1);
        changing.insert(name.clone());
        let difference = format!("entry {} of `versions`", index + 1);
        steps.push(step(Action::Create, name, file, difference, request.into()));
    }
    Ok(steps)
}

/// By subject, in the order of its `versions`.
type Numbers<'a> = BTreeMap<&'a String, Vec<u32>>;

fn with_numbers(wanted: &WantedVersion, numbers: &Numbers) -> Result<Schema> {
    let mut schema = wanted.schema.clone();
    let references = schema.references.iter_mut().zip(&wanted.is_by_entry);
    for (reference, _) in references.filter(|(_, is_by_entry)| **is_by_entry) {
        let proto::SchemaReference { subject, version: entry, .. } = &*reference;
        let number = numbers.get(subject).and_then(|all| all.get(*entry as usize - 1));
        reference.version = *number.with_context(|| {
            format!("the files have no entry {entry} in the `versions` of {subject}")
        })?;
    }
    Ok(schema)
}

/// With the soft-deleted ones. It is 0 for a new subject.
async fn highest_version(admin: &Admin, subject: &str) -> Result<u32> {
    let request = GetSubjectRequest { subject: subject.into() };
    match admin.schemas().await?.get_subject(request).await {
        Err(status) if status.code() == tonic::Code::NotFound => Ok(0),
        reply => Ok(reply?.into_inner().versions.last().map_or(0, |it| it.version)),
    }
}

/// Each subject and index of a version, after the versions that it refers to.
fn in_order(wanted: &Sourced<WantedSubject>) -> Vec<(&String, usize)> {
    let all = wanted.iter().flat_map(|(name, it)| (0..it.0.versions.len()).map(move |i| (name, i)));
    let (mut pending, mut ordered) = (all.collect::<VecDeque<_>>(), Vec::new());
    let (mut counts, mut postponed) = (BTreeMap::<&String, usize>::new(), 0);
    while let Some((name, index)) = pending.pop_front() {
        let count = |subject| counts.get(subject).copied().unwrap_or(0);
        let is_ready = count(name) == index
            && wanted[name].0.versions[index].schema.references.iter().all(|it| {
                let listed = wanted.get(&it.subject).map_or(0, |it| it.0.versions.len());
                it.subject == *name || count(&it.subject) >= listed.min(it.version as usize)
            });
        // When none is ready, the broker's refusal says what is missing.
        if is_ready || postponed > pending.len() && count(name) == index {
            ordered.push((name, index));
            counts.insert(name, index + 1);
            postponed = 0;
        } else {
            pending.push_back((name, index));
            postponed += 1;
        }
    }
    ordered
}

/// The level of the subjects that have none of their own, unless it is the default.
pub async fn export_compatibility(admin: &Admin) -> Result<Option<Compatibility>> {
    let request = GetSchemaSettingsRequest { subject: None };
    let level =
        admin.schemas().await?.get_schema_settings(request).await?.get_ref().compatibility();
    Ok(Some(level).filter(|it| *it != Compatibility::Backward))
}

/// Every subject that the caller may read, without its deleted versions.
pub async fn export(admin: &Admin) -> Result<Vec<SubjectEntry>> {
    let (mut client, mut entries, mut places) =
        (admin.schemas().await?, Vec::new(), BTreeMap::new());
    for latest in
        all_pages!(client.clone(), list_subjects, ListSubjectsRequest::default(), subjects)
    {
        let (subject, mut versions) = (latest.subject, Vec::new());
        let all = client.get_subject(GetSubjectRequest { subject: subject.clone() }).await?;
        for version in all.into_inner().versions.iter().filter(|it| !it.deleted) {
            let request = GetSchemaRequest { id: Some(version.id), ..Default::default() };
            let Some(schema) = client.get_schema(request).await?.into_inner().schema else {
                bail!("the broker sent no schema for id {}", version.id);
            };
            versions.push(entry(schema));
            places.insert((subject.clone(), version.version), versions.len() as u32);
        }
        let request = GetSchemaSettingsRequest { subject: Some(subject.clone()) };
        let settings = client.get_schema_settings(request).await?.into_inner();
        let compatibility = (!settings.inherits_compatibility).then(|| settings.compatibility());
        entries.push(SubjectEntry { subject, compatibility, versions });
    }
    // After a deletion or an import, a number would mean another version in another cluster.
    for it in entries.iter_mut().flat_map(|it| &mut it.versions).flat_map(|it| &mut it.references) {
        let place = it.version.and_then(|number| places.get(&(it.subject.clone(), number)));
        if let Some(&place) = place.filter(|place| Some(**place) != it.version) {
            (it.version, it.entry) = (None, Some(place));
        }
    }
    Ok(entries)
}

fn entry(schema: Schema) -> VersionEntry {
    let reference = |proto::SchemaReference { name, subject, version }| ReferenceEntry {
        name,
        subject,
        version: Some(version),
        entry: None,
    };
    VersionEntry {
        format: Some(schema.format()),
        file: None,
        text: Some(schema.text),
        references: schema.references.into_iter().map(reference).collect(),
        metadata: schema.metadata,
        rule_set: schema.rule_set,
    }
}
