//! Reads one whole number from record after record, without finding it in the schema each time.
//!
//! It never refuses. What it cannot vouch for goes to [`Payload`](super::Payload), which also finds
//! the reason.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::avro::IntegerPlace;
use super::json::Json;
use super::registry::{schema_by_id, values_are_valid};
use super::schema::{Body, Schema};
use super::value::Value;
use crate::Record;

/// An outermost field of the value, for a rule that asks every record for it.
pub struct IntegerField {
    name: String,
    latest: RefCell<Option<(Rc<Schema>, Cell<Place>)>>,
}

#[derive(Clone, Copy)]
enum Place {
    Unusual,
    Avro(IntegerPlace),
    /// Its index among all the schema's fields. It is in the first message.
    Protobuf(u32),
    Json,
}

impl IntegerField {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), latest: RefCell::default() }
    }

    /// The field of a record as the broker passed it. `None` says nothing about the record: it may
    /// have headers, no schema's id in front, or a field of another type.
    #[inline(always)]
    pub fn get(&self, record: &Record) -> Option<i64> {
        let (&[0, ref id @ ..], body) = record.value?.split_first_chunk::<5>()? else {
            return None;
        };
        if record.raw_headers().next().is_some() {
            return None;
        }
        let (id, latest) = (u32::from_be_bytes(*id), self.latest.borrow());
        let Some((schema, place)) = latest.as_ref().filter(|(schema, _)| schema.id() == id) else {
            drop(latest);
            self.learn(id);
            return None;
        };
        match (place.get(), &schema.body) {
            (Place::Avro(place), Body::Avro(avro)) => avro.integer_at(place, body),
            (Place::Protobuf(field), Body::Protobuf(protobuf)) => {
                protobuf.integer_at(field, body.strip_prefix(&[0])?)
            }
            (Place::Json, _) => {
                match Json::document(body).ok()?.member_value(&self.name, values_are_valid())? {
                    Value::Int(int) => Some(int),
                    // Only the records tell its type, and each one like this would be read twice.
                    _ => {
                        place.set(Place::Unusual);
                        None
                    }
                }
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn learn(&self, id: u32) {
        let Ok(Some(schema)) = schema_by_id(id) else { return };
        let place = match &schema.body {
            Body::Avro(avro) => avro.integer_place(&self.name).map(Place::Avro),
            Body::Protobuf(protobuf) => protobuf.integer_place(&self.name).map(Place::Protobuf),
            Body::Json(_) => Some(Place::Json),
        };
        self.latest.replace(Some((schema, place.unwrap_or(Place::Unusual).into())));
    }
}
