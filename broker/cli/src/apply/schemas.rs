//! The `schemas` of a manifest. Only the broker can tell whether two texts are one schema, so
//! unlike other resources they are compared by asking it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use anyhow::{Context, Result, bail};
use tidegate_proto::{
    self as proto, Compatibility, GetSchemaRequest, GetSchemaSettingsRequest, GetSubjectRequest,
    ListSubjectsRequest, RegisterSchemaRequest, Schema, UpdateSchemaSettingsRequest,
};

use super::call::Call;
use super::manifest::{ReferenceEntry, SubjectEntry, VersionEntry};
use super::plan::{Action, Step, locate};
use super::state::{Sourced, WantedSubject};
use crate::admin::{Admin, all_pages};
use crate::output;

pub const KIND: &str = "schema";

/// The steps are checked already, unless they depend on each other.
pub async fn plan(admin: &Admin, wanted: &Sourced<WantedSubject>) -> Result<Vec<Step>> {
    let (mut client, mut steps) = (admin.schemas().await?, Vec::new());
    let step = |action, name: &str, file: &Path, difference, call: Call| Step {
        action,
        kind: KIND,
        name: name.into(),
        differences: vec![String::into(difference)],
        file: Some(file.into()),
        call,
    };
    for (name, (subject, file)) in wanted {
        let Some(level) = subject.compatibility else { continue };
        let (subject, place) = (Some(name.clone()), || locate(Some(file), KIND, name));
        let request = GetSchemaSettingsRequest { subject: subject.clone() };
        let now = client.get_schema_settings(request).await.with_context(place)?.into_inner();
        if now.compatibility() != level || now.inherits_compatibility {
            let shown = |level: Compatibility| output::cell(&serde_json::json!([level]), "0");
            let difference =
                format!("compatibility: {} -> {}", shown(now.compatibility()), shown(level));
            let compatibility = level.into();
            let request =
                UpdateSchemaSettingsRequest { subject, compatibility, ..Default::default() };
            let trial = UpdateSchemaSettingsRequest { validate_only: true, ..request.clone() };
            client.update_schema_settings(trial).await.with_context(place)?;
            steps.push(step(Action::Update, name, file, difference, request.into()));
        }
    }
    let mut changing: BTreeSet<_> = steps.iter().map(|step| step.name.clone()).collect();
    for (name, index) in in_order(wanted) {
        let (subject, file) = &wanted[name];
        let schema = &subject.versions[index];
        let mut needed = schema.references.iter().map(|it| &it.subject).chain([name]);
        let is_dependent = needed.any(|subject| changing.contains(subject));
        let (subject, schema) = (name.clone(), Some(schema.clone()));
        let request = RegisterSchemaRequest { subject, schema, validate_only: true };
        match client.register_schema(request.clone()).await {
            Ok(reply) if !reply.get_ref().created => continue,
            Err(refusal) if !is_dependent => {
                return Err(refusal).with_context(|| locate(Some(file), KIND, name));
            }
            _ => {}
        }
        changing.insert(name.clone());
        let difference = format!("entry {} of `versions`", index + 1);
        steps.push(step(Action::Create, name, file, difference, request.into()));
    }
    Ok(steps)
}

/// Each subject and index of a version, after the versions that it refers to.
fn in_order(wanted: &Sourced<WantedSubject>) -> Vec<(&String, usize)> {
    let all = wanted.iter().flat_map(|(name, it)| (0..it.0.versions.len()).map(move |i| (name, i)));
    let (mut pending, mut ordered) = (all.collect::<VecDeque<_>>(), Vec::new());
    let (mut counts, mut postponed) = (BTreeMap::<&String, usize>::new(), 0);
    while let Some((name, index)) = pending.pop_front() {
        let count = |subject| counts.get(subject).copied().unwrap_or(0);
        let is_ready = count(name) == index
            && wanted[name].0.versions[index].references.iter().all(|it| {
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

/// Every subject that the caller may read, without its deleted versions.
pub async fn export(admin: &Admin) -> Result<Vec<SubjectEntry>> {
    let (mut client, mut entries) = (admin.schemas().await?, Vec::new());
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
        }
        let request = GetSchemaSettingsRequest { subject: Some(subject.clone()) };
        let settings = client.get_schema_settings(request).await?.into_inner();
        let compatibility = (!settings.inherits_compatibility).then(|| settings.compatibility());
        entries.push(SubjectEntry { subject, compatibility, versions });
    }
    Ok(entries)
}

fn entry(schema: Schema) -> VersionEntry {
    let reference = |proto::SchemaReference { name, subject, version }| ReferenceEntry {
        name,
        subject,
        version,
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
