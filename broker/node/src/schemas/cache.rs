//! Parsed schemas by id, in bounded memory.

use std::collections::HashMap;
use std::sync::Arc;

use tidegate_metadata::SchemaId;
use tidegate_plugin_api::{Definition, Schema};

const MAX_BYTES: usize = 32 << 20;

/// Forgets the schemas that have gone unused the longest, half of its memory at a time.
#[derive(Default)]
pub(super) struct SchemaCache {
    recent: HashMap<SchemaId, Arc<Schema>>,
    recent_bytes: usize,
    older: HashMap<SchemaId, Arc<Schema>>,
}

impl SchemaCache {
    pub fn get(&mut self, id: SchemaId) -> Option<Arc<Schema>> {
        if let Some(schema) = self.recent.get(&id) {
            return Some(schema.clone());
        }
        self.older.remove(&id).inspect(|schema| self.insert(schema.clone()))
    }

    pub fn insert(&mut self, schema: Arc<Schema>) {
        if self.recent_bytes > MAX_BYTES / 2 {
            (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
        }
        self.recent_bytes += size_of::<Schema>()
            + match &schema.definition {
                Definition::Avro(text) => text.len(),
                Definition::Protobuf(files) => files.len(),
                Definition::Json { text, references } => {
                    text.len() + references.iter().map(|it| it.1.len()).sum::<usize>()
                }
            };
        self.recent.insert(schema.id, schema);
    }
}

#[test]
fn a_schema_in_use_outlasts_a_flood_of_others() {
    let mut cache = SchemaCache::default();
    for id in 1..100 {
        cache.insert(Schema { id, definition: Definition::Avro("x".repeat(1 << 20)) }.into());
        assert!(cache.get(1).is_some());
    }
    assert!(cache.get(2).is_none());
}
