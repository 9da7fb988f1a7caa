//! Fetches schemas with their references, and keeps them parsed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_metadata::{SchemaId, SchemaReference};
use tidegate_plugin_api::{Schema, Unreachable};
use tidegate_protocol::Uuid;
use tidegate_schema::{Import, MAX_REFERENCES, Parsed};

use super::api::{Api, Fetched};
use crate::schemas::cache::SchemaCache;
use crate::schemas::parser::Parser;

const MAX_GUIDS: usize = 100_000;
const MAX_UNUSABLE: usize = 10_000;

pub(super) struct Definitions {
    pub api: Api,
    parser: Parser,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    schemas: SchemaCache,
    guids: HashMap<Uuid, SchemaId>,
    /// Those that cannot be parsed. They count as unknown, since no retry would help.
    unusable: HashSet<SchemaId>,
}

impl Definitions {
    pub fn new(api: Api) -> Self {
        Self { api, parser: Parser::default(), known: Mutex::default() }
    }

    /// The outer `None` means that the registry must be asked.
    pub fn known(&self, id: SchemaId) -> Option<Option<Arc<Schema>>> {
        let mut known = self.known.lock();
        if known.unusable.contains(&id) { Some(None) } else { known.schemas.get(id).map(Some) }
    }

    pub fn id_of(&self, guid: Uuid) -> Option<SchemaId> {
        self.known.lock().guids.get(&guid).copied()
    }

    pub fn note_guid(&self, guid: Uuid, id: SchemaId) {
        let guids = &mut self.known.lock().guids;
        if guids.len() >= MAX_GUIDS {
            guids.clear();
        }
        guids.insert(guid, id);
    }

    pub async fn learn(&self, fetched: Fetched) -> Result<Option<Arc<Schema>>, Unreachable> {
        let id = fetched.id;
        fetched.guid().inspect(|guid| self.note_guid(*guid, id));
        if let Some(known) = self.known(id) {
            return Ok(known);
        }
        let mut gathered = Gathered::default();
        self.gather(fetched.references(), &mut gathered).await?;
        let parse = move || {
            gathered.fault.map_or(Ok(()), Err)?;
            Parsed::new(fetched.format(), &fetched.text, &gathered.imports)
                .map(|it| it.definition())
        };
        let parsed = self.parser.offload(parse).await.map_err(|it| Unreachable(it.to_string()))?;
        let mut known = self.known.lock();
        match parsed {
            Ok(definition) => {
                let schema = Arc::new(Schema { id, definition });
                known.schemas.insert(schema.clone());
                Ok(Some(schema))
            }
            Err(reason) => {
                tracing::warn!(id, reason, "a schema of the outside registry cannot be used");
                if known.unusable.len() >= MAX_UNUSABLE {
                    known.unusable.clear();
                }
                known.unusable.insert(id);
                Ok(None)
            }
        }
    }

    async fn gather(
        &self,
        references: &[SchemaReference],
        gathered: &mut Gathered,
    ) -> Result<(), Unreachable> {
        for SchemaReference { name, subject, version } in references {
            if gathered.fault.is_some() || !gathered.names.insert(name.clone()) {
                continue;
            }
            if gathered.names.len() > MAX_REFERENCES {
                gathered.fault = Some(format!("it refers to more than {MAX_REFERENCES} schemas"));
            } else if let Some(found) = self.api.version(subject, Some(*version)).await? {
                Box::pin(self.gather(found.references(), gathered)).await?;
                gathered.imports.push(Import { name: name.clone(), text: found.text });
            } else {
                gathered.fault = Some(format!("there is no version {version} of {subject}"));
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Gathered {
    names: HashSet<String>,
    imports: Vec<Import>,
    fault: Option<String>,
}
