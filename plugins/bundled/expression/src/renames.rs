//! Finds the name that a record's own schema has for a field that was renamed.

use std::cell::RefCell;
use std::rc::Rc;

use tidegate_sdk::fields::{Lineage, RecordType};

const MAX_KNOWN: usize = 256;

/// The most recently found is last.
#[derive(Default)]
pub struct Renames(RefCell<Vec<Known>>);

struct Known {
    /// Those of the key and of the value, if they have been read.
    lineages: [Option<Lineage>; 2],
    record: String,
    field: String,
    own_name: Option<Rc<str>>,
}

impl Renames {
    pub fn own_name(
        &self,
        lineages: [Option<Lineage>; 2],
        record: RecordType,
        field: &str,
    ) -> Option<Rc<str>> {
        let all = &mut *self.0.borrow_mut();
        let is_it =
            |it: &&Known| it.field == field && it.record == record.name && it.lineages == lineages;
        if let Some(known) = all.iter().rfind(is_it) {
            return known.own_name.clone();
        }
        let versions = Vec::from_iter(lineages.iter().flatten().flat_map(Lineage::versions));
        let own_name = record.own_name(field, &versions).map(Rc::from);
        if all.len() == MAX_KNOWN {
            all.remove(0);
        }
        let (record, field) = (record.name.into(), field.into());
        all.push(Known { lineages, record, field, own_name: own_name.clone() });
        own_name
    }
}
