//! Finds the name that a record's own schema has for a field that was renamed.

use std::cell::RefCell;
use std::rc::Rc;

use tidegate_sdk::fields::{Lineage, Object, names_of_field};

const MAX_KNOWN: usize = 256;

/// The most recently found is last.
#[derive(Default)]
pub struct Renames(RefCell<Vec<Known>>);

struct Known {
    /// Those of the key and of the value, if they have been read.
    lineages: [Option<Lineage>; 2],
    record: String,
    field: String,
    names: Vec<Rc<str>>,
}

impl Renames {
    /// For an object of the type `record`, which declares no `field`.
    pub fn own_name(
        &self,
        lineages: [Option<Lineage>; 2],
        (object, record): (&Object, &str),
        field: &str,
    ) -> Option<Rc<str>> {
        let all = &mut *self.0.borrow_mut();
        let is_it =
            |it: &Known| it.field == field && it.record == record && it.lineages == lineages;
        let place = all.iter().rposition(is_it).unwrap_or_else(|| {
            let versions = Vec::from_iter(lineages.iter().flatten().flat_map(Lineage::versions));
            let names =
                names_of_field(record, field, &versions).into_iter().map(Rc::from).collect();
            if all.len() == MAX_KNOWN {
                all.remove(0);
            }
            all.push(Known { lineages, record: record.into(), field: field.into(), names });
            all.len() - 1
        });
        all[place].names.iter().find(|name| object.record_without(name).is_none()).cloned()
    }
}
