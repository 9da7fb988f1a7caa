//! Copies schemas from the registry of a mirror's source, with their ids and versions.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_metadata::{
    Deleted, Image, ImportedAs, Intent, Mirror, RegistryCommand, Revision, SettingsEdit,
    UncopiedVersions,
};
use tidegate_plugin_api::Unreachable;
use tidegate_protocol::ApiError;

use super::outside::{Api, Fetched, RegistryClient, SchemaName};
use super::parser::{NewSchema, parse_new};
use super::{RegistryError, SchemaRegistry, check_subject};
use crate::caller::Caller;

fn api_of(mirror: &Mirror) -> Result<Api, String> {
    let mut properties = mirror.client_properties.0.clone();
    properties.insert("schema.registry.url".into(), mirror.settings.schema_registry.clone());
    let client =
        RegistryClient::from_properties(&properties)?.ok_or("the registry's URL is empty")?;
    Ok(Api(Arc::new(client)))
}

fn unanswered(Unreachable(why): Unreachable) -> String {
    format!("the source's registry does not answer: {why}")
}

pub(crate) async fn check_source_registry(mirror: &Mirror) -> Result<(), String> {
    api_of(mirror)?.subjects().await.map(drop).map_err(unanswered)
}

/// The registries of the mirrors' sources, for a record that arrives before its schema.
#[derive(Default)]
pub(super) struct SourceRegistries(Mutex<HashMap<String, (Revision, Arc<Api>)>>);

impl SourceRegistries {
    /// Fails if a source has a schema that is unknown here, or may have. Otherwise views would drop
    /// its records as unreadable.
    pub async fn check_none_has(
        &self,
        image: &Image,
        name: SchemaName<'_>,
    ) -> Result<(), Unreachable> {
        self.0.lock().retain(|name, (revision, _)| {
            image.mirrors.get(name).is_some_and(|it| it.revision == *revision)
        });
        for mirror in Vec::from_iter(image.mirrors_of_schemas()) {
            let known = self.0.lock().get(&mirror.name).map(|(_, api)| api.clone());
            let api =
                known.map_or_else(|| api_of(mirror).map(Arc::new), Ok).map_err(Unreachable)?;
            self.0.lock().insert(mirror.name.clone(), (mirror.revision, api.clone()));
            if let Some(Fetched { id, .. }) = api.by_name(name).await? {
                return Err(Unreachable(format!(
                    "mirror {} has yet to copy schema {id}",
                    mirror.name
                )));
            }
        }
        Ok(())
    }
}

/// The versions that are known to be the same on both sides, with their ids. So each is fetched only once.
#[derive(Default)]
pub(crate) struct CopiedVersions(HashMap<(Arc<str>, u32), u32>);

struct FailedCopy {
    error: RegistryError,
    /// The version is here under another id, which serves a reference just as well.
    has_twin: bool,
}

impl From<RegistryError> for FailedCopy {
    fn from(error: RegistryError) -> Self {
        Self { error, has_twin: false }
    }
}

impl SchemaRegistry {
    /// Returns each version that cannot be copied, with the reason. It checks no ACL.
    pub(crate) async fn copy_from_source(
        &self,
        mirror: &Mirror,
        copied: &mut CopiedVersions,
        intent: Intent,
    ) -> Result<Vec<(String, String)>, String> {
        let (api, caller) = (api_of(mirror)?, Caller::acting_as(&mirror.owner));
        let (mut missing, mut deleted, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for subject in api.subjects().await.map_err(unanswered)? {
            let (image, subject) = (self.replicas.image(), Arc::<str>::from(subject));
            let all = api.numbers(&subject, Deleted::Shown).await.map_err(unanswered)?;
            let live = api.numbers(&subject, Deleted::Hidden).await.map_err(unanswered)?;
            deleted.extend(all.difference(&live).map(|&number| (subject.clone(), number)));
            // A subject that was deleted for good starts again at version 1, with other ids.
            let known =
                all.iter().filter_map(|&it| Some((it, *copied.0.get(&(subject.clone(), it))?)));
            if let Some((newest, id)) = known.max()
                && api
                    .version(&subject, Some(newest))
                    .await
                    .map_err(unanswered)?
                    .is_some_and(|it| it.id != id)
            {
                copied.0.retain(|(name, _), _| *name != subject);
            }
            for version in all
                .into_iter()
                .map(|number| (subject.clone(), number))
                .filter(|it| !copied.0.contains_key(it))
            {
                let found = api.version(&subject, Some(version.1)).await.map_err(unanswered)?;
                missing.extend(found.map(|found| (version, found)));
            }
            if !image.registry.subjects.contains_key(&subject) && check_subject(&subject).is_ok() {
                let compatibility = api.compatibility(&subject).await.map_err(unanswered)?;
                if compatibility
                    .is_some_and(|it| it != image.registry.compatibility(Some(&subject)))
                {
                    let edit = SettingsEdit::SetConfig { compatibility, normalize: None };
                    let configuring = self.submit(
                        &caller,
                        RegistryCommand::Configure { subject: Some(subject.clone()), edit },
                        intent,
                    );
                    faults.extend(
                        configuring
                            .await
                            .err()
                            .map(|error| (subject.to_string(), ApiError::from(error).to_string())),
                    );
                }
            }
        }
        // A schema is younger than those that it refers to.
        missing.sort_by_key(|((_, number), found)| (found.id, *number));
        let mut uncopied = UncopiedVersions::default();
        for ((subject, number), found) in missing {
            let id = found.id;
            let (fault, has_twin) = match uncopied.check(found.references()) {
                Err(clash) => (clash, false),
                Ok(()) => match self.copy_version(&caller, (&subject, number), found, intent).await
                {
                    Ok(()) => {
                        copied.0.insert((subject, number), id);
                        continue;
                    }
                    Err(FailedCopy { error: RegistryError::Failed(error), .. }) => {
                        return Err(format!("a schema cannot be stored now: {error}"));
                    }
                    Err(FailedCopy { error, has_twin }) => (error.into(), has_twin),
                },
            };
            if !has_twin {
                uncopied.add(&subject, number);
            }
            faults.push((format!("{subject} version {number}"), fault.to_string()));
        }
        deleted.retain(|it| {
            copied.0.contains_key(it)
                && self
                    .replicas
                    .image()
                    .registry
                    .version(&it.0, Some(it.1), Deleted::Hidden)
                    .is_ok()
        });
        // A version cannot be deleted while a live one refers to it.
        deleted.sort_by_key(|it| std::cmp::Reverse(copied.0[it]));
        for (subject, number) in deleted {
            let name = format!("the deletion of {subject} version {number}");
            let command = RegistryCommand::soft_delete(subject, number);
            faults.extend(
                self.submit(&caller, command, intent)
                    .await
                    .err()
                    .map(|error| (name, ApiError::from(error).to_string())),
            );
        }
        Ok(faults)
    }

    async fn copy_version(
        &self,
        caller: &Caller,
        (subject, number): (&Arc<str>, u32),
        found: Fetched,
        intent: Intent,
    ) -> Result<(), FailedCopy> {
        check_subject(subject)?;
        let (image, name) = (self.replicas.image(), subject.clone());
        let is_here = |it: &tidegate_metadata::SchemaReference| {
            image.registry.version(&it.subject, Some(it.version), Deleted::Shown).is_ok()
        };
        if intent == Intent::ValidateOnly && !found.references().iter().all(is_here) {
            // It can be parsed only once those are stored.
            return Ok(());
        }
        let import = ImportedAs { id: found.id, guid: found.guid(), version: Some(number) };
        let schema = NewSchema {
            format: found.format(),
            text: found.text.to_string(),
            references: found.references().into(),
            contract: found.contract(),
            normalize: Some(false),
        };
        let content = self
            .parser
            .run(&image, move |registry| Ok(parse_new(registry, &name, schema)?.1))
            .await?;
        let here = image.registry.schema_of(subject, number);
        let twin = here.filter(|it| it.content.fingerprint == content.fingerprint);
        if twin.is_some_and(|it| it.id == import.id) {
            return Ok(());
        }
        let copy = RegistryCommand::Copy { subject: subject.clone(), content, import };
        let submitted = self.submit(caller, copy, intent).await;
        submitted.map(drop).map_err(|error| FailedCopy { error, has_twin: twin.is_some() })
    }
}
