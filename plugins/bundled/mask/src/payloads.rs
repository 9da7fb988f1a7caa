//! Masks the fields of a key or a value, under every name that they have had.

use std::cell::RefCell;
use std::rc::Rc;

use tidegate_sdk::Record;
use tidegate_sdk::fields::{Lineage, Missing, Part, Path, Payload, Selection, Subject, resolve};

use crate::params::Sense;
use crate::replacement::Replacement;

const MAX_PLANS: usize = 256;

pub struct PayloadMask {
    part: Part,
    sense: Sense,
    paths: Vec<Path>,
    /// The most recently made is last.
    plans: RefCell<Vec<Rc<Plan>>>,
}

/// The paths, as some versions of a schema know them.
struct Plan {
    /// A schema from outside the topic's subject gets a plan of its own, or a producer could change
    /// what is kept of other records.
    lineage: Lineage,
    message_name: Option<String>,
    selection: Selection,
    /// Why it cannot be trusted with a record that has a schema.
    flaw: Option<String>,
}

impl PayloadMask {
    /// `None` if the part is to stay as it is. `keep` spares a key that it does not mention.
    pub fn new(part: Part, sense: Sense, paths: Vec<Path>) -> Option<Self> {
        let is_spared = match sense {
            Sense::Masked => paths.is_empty(),
            Sense::Kept => {
                paths.iter().any(|path| path.0.is_empty()) || paths.is_empty() && part == Part::Key
            }
        };
        (!is_spared).then(|| Self { part, sense, paths, plans: RefCell::default() })
    }

    /// Checks the paths against the versions of the topic's schema, if there are any.
    pub fn check(&self, topic: &str, replacement: &Replacement) -> Result<(), String> {
        let versions = Subject::of_topic(topic, self.part).versions();
        for path in self.paths.iter().filter(|_| !versions.is_empty()) {
            let shapes =
                resolve(path, &versions).shapes.map_err(|missing| self.explain(path, &missing))?;
            if self.sense == Sense::Masked && !replacement.suits(&shapes) {
                let name = self.full_name(path);
                return Err(format!(
                    "`{name}` cannot hold a hash, which needs a string, bytes or a 64-bit integer; blank it with another mask"
                ));
            }
        }
        Ok(())
    }

    fn full_name(&self, path: &Path) -> String {
        format!("{}.{path}", self.part).trim_end_matches('.').into()
    }

    fn explain(&self, path: &Path, missing: &Missing) -> String {
        format!("in `{}`: {missing}", self.full_name(path))
    }

    /// The new key or value, if it differs.
    pub fn apply(
        &self,
        topic: &str,
        record: &Record,
        replacement: &Replacement,
    ) -> Result<Option<Vec<u8>>, String> {
        let unreadable = |why| format!("the {} cannot be masked: {why}", self.part);
        let Some(payload) = Payload::of(record, self.part).map_err(unreadable)? else {
            return Ok(None);
        };
        let plan = self.plan(Lineage::of(&payload, topic, self.part), payload.message_name());
        if let Some(flaw) = plan.flaw.as_ref().filter(|_| payload.schema().is_some()) {
            return Err(flaw.clone());
        }
        let masked = payload
            .rewrite(&plan.selection, |value| replacement.edit(value))
            .map_err(unreadable)?;
        let before = if self.part == Part::Key { record.key } else { record.value };
        Ok(Some(masked).filter(|masked| Some(&masked[..]) != before))
    }

    fn plan(&self, lineage: Lineage, message_name: Option<&str>) -> Rc<Plan> {
        let mut plans = self.plans.borrow_mut();
        let suits = |it: &&Rc<Plan>| match self.sense {
            Sense::Kept => it.lineage == lineage,
            Sense::Masked => {
                it.lineage.has_same_versions(&lineage) && it.message_name.as_deref() == message_name
            }
        };
        if let Some(plan) = plans.iter().rfind(suits) {
            return plan.clone();
        }
        let (versions, mut names, mut flaw) = (lineage.versions(), Vec::new(), None);
        for path in &self.paths {
            if self.sense == Sense::Kept {
                let as_given = || path.0.iter().map(|name| vec![name.clone()]).collect();
                names.push(lineage.own_names(path, &versions).unwrap_or_else(as_given));
                continue;
            }
            let resolved = lineage.resolve(path, &versions);
            // The path is misspelled, or the version that told its field's new name is gone.
            if let Err(missing) = resolved.shapes
                && lineage.has_topic_subject()
            {
                flaw = Some(self.explain(path, &missing));
            }
            names.push(resolved.names);
        }
        let selection = Selection::of_names(names);
        let selection = if self.sense == Sense::Kept { selection.inverted() } else { selection };
        let message_name = message_name.map(String::from);
        let plan = Rc::new(Plan { lineage, message_name, selection, flaw });
        if plans.len() == MAX_PLANS {
            plans.remove(0);
        }
        plans.push(plan.clone());
        plan
    }
}
