//! A record as an evaluation reads it, under the names of any version of its schema.

use std::cell::OnceCell;
use std::rc::Rc;

use tidegate_sdk::fields::{Lineage, Object, Part, Payload, RecordType, Unreadable, Value};
use tidegate_sdk::{Context, Record};

use crate::fault::{Fault, Outcome};
use crate::renames::{Lineages, Renames, Whereabouts};
use crate::value::{Budget, Val};

/// The key and the value are opened when they are first read.
pub struct Input<'a> {
    pub context: &'a Context<'a>,
    pub record: &'a Record<'a>,
    renames: &'a Renames,
    key: OnceCell<Result<Option<Payload<'a>>, Unreadable>>,
    value: OnceCell<Result<Option<Payload<'a>>, Unreadable>>,
    claims: OnceCell<Rc<str>>,
}

impl<'a> Input<'a> {
    #[inline]
    pub fn new(context: &'a Context<'a>, record: &'a Record<'a>, renames: &'a Renames) -> Self {
        Self {
            context,
            record,
            renames,
            key: OnceCell::new(),
            value: OnceCell::new(),
            claims: OnceCell::new(),
        }
    }

    #[inline]
    pub fn root(&self, part: Part) -> Outcome<Value<'_>> {
        let cell = if part == Part::Key { &self.key } else { &self.value };
        let root = match cell.get_or_init(|| Payload::of(self.record, part)) {
            Ok(None) => Ok(Value::Null),
            Ok(Some(value)) if part == Part::Value => value.root_of_unchanged_value(),
            Ok(Some(key)) => key.root(),
            Err(why) => Err(why.clone()),
        };
        root.map_err(|why| Fault::unreadable(format!("the {part} cannot be read: {why}")))
    }

    pub fn claims(&self) -> Outcome<Value<'_>> {
        Ok(Value::from_json(self.claims.get_or_init(tidegate_sdk::claims))?)
    }

    /// What the schema of `parent` calls the field, if that is not `name`.
    #[inline]
    pub fn other_name(
        &self,
        parent: &Val,
        name: &str,
        budget: &mut Budget,
    ) -> Outcome<Option<Rc<str>>> {
        match parent {
            Val::Object(object) if let Some(record) = object.record_without(name) => {
                self.look_up_field(object, record, name, budget)
            }
            _ => Ok(None),
        }
    }

    #[inline(never)]
    fn look_up_field(
        &self,
        object: &Object,
        record: RecordType,
        name: &str,
        budget: &mut Budget,
    ) -> Outcome<Option<Rc<str>>> {
        let whereabouts = self.renames.field(self.lineages(), record, name);
        let numbers = match &*whereabouts {
            Whereabouts::Renamed(own_name) => return Ok(Some(own_name.clone())),
            Whereabouts::Undeclared(numbers) => numbers,
        };
        for &number in numbers {
            budget.read(object.size_bytes())?;
            if object.has_number(number)? {
                return Err(Fault::unreadable(format!(
                    "the record has `{name}` (field {number}), but names a version of its schema that lacks it"
                )));
            }
        }
        Ok(None)
    }

    /// Turns each symbol that is compared with a Protobuf enum into its number, since aliases and
    /// other versions give one number several symbols. Either side may be a list, as for `in`.
    ///
    /// A symbol that comes from the record is not looked for in other versions.
    #[inline]
    pub fn number_symbols<'e>(
        &self,
        [left, right]: [&mut Val<'e>; 2],
        are_constant: [bool; 2],
        budget: &mut Budget,
    ) -> Outcome<()> {
        let (of, other, is_constant) = match (left.enum_type(budget)?, right.enum_type(budget)?) {
            (Some(of), None) => (of, right, are_constant[1]),
            (None, Some(of)) => (of, left, are_constant[0]),
            _ => return Ok(()),
        };
        let numbered = |value: &Val<'e>| {
            let symbol = value.text()?;
            let elsewhere =
                || is_constant.then(|| self.renames.number(self.lineages(), of, symbol))?;
            Some(Val::Int(of.number(symbol).or_else(elsewhere)?.into()))
        };
        if let Val::List(items) = other {
            budget.spend(items.len() + items.iter().map(Val::owned_bytes).sum::<usize>() / 16)?;
            *items = Rc::new(
                items.iter().map(|it| numbered(it).unwrap_or_else(|| it.clone())).collect(),
            );
        } else if let Some(number) = numbered(other) {
            *other = number;
        }
        Ok(())
    }

    fn lineages(&self) -> Lineages {
        [(&self.key, Part::Key), (&self.value, Part::Value)].map(|(cell, part)| {
            let payload = cell.get()?.as_ref().ok()?.as_ref()?;
            payload.schema().map(|_| Lineage::of(payload, self.context.topic, part))
        })
    }
}
