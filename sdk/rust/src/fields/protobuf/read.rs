//! Reads the fields of Protobuf messages.

use super::plain::other_fields_bytes;
use super::schema::{Field, Kind, Label, Node, Protobuf, Role};
use super::wire::{self, Occurrence, unzigzag};
use crate::fields::decimal::Decimal;
use crate::fields::error::{Result, Unreadable, fail, utf8};
use crate::fields::limits::{deeper, push_item};
use crate::fields::record_type::RecordType;
use crate::fields::value::{
    Encoded, Layout, List, Object, REPEATED_NAME, Value, key_text, refuse_repeats,
};

impl Protobuf {
    /// Checks that a parser would take the bytes as this message. Like one, it allows unknown fields.
    pub fn validate(&self, message: u32, bytes: &[u8], depth: u32) -> Result<()> {
        let (depth, mut rest) = (deeper(depth)?, bytes);
        loop {
            rest = &rest[self.valid_fields_bytes(message, rest, depth)..];
            if rest.is_empty() {
                break;
            }
            let occurrence = Occurrence::take(&mut rest, depth)?;
            let Some(field) = self.numbered(message, occurrence.number) else { continue };
            let checked = match (field.is_packed(&occurrence)?, field.kind) {
                (true, _) => field.for_each_value(occurrence, |_| Ok(())),
                (_, Kind::String) => utf8(occurrence.bytes).map(drop),
                (_, Kind::Message(inner)) => self.validate(inner, occurrence.bytes, depth),
                _ => continue,
            };
            checked.map_err(|it| it.within(&field.name))?;
        }
        if self.message(message).has_required {
            for field in self.fields_of(message).iter().filter(|it| it.label == Label::Required) {
                if wire::last(bytes, field.number)?.is_none() {
                    return Err(
                        Unreadable::new("it is required, and is not set").within(&field.name)
                    );
                }
            }
        }
        Ok(())
    }

    /// The occurrence that gives a singular field its value.
    #[inline(always)]
    pub fn find<'a>(
        &self,
        message: u32,
        field: &Field,
        bytes: &'a [u8],
    ) -> Result<Option<Occurrence<'a>>> {
        let (mut found, mut rest) = (None, bytes);
        loop {
            if field.oneof.is_none() || found.is_none() {
                rest = &rest[other_fields_bytes(rest, field.number)..];
            }
            if rest.is_empty() {
                return Ok(found);
            }
            let it = Occurrence::take(&mut rest, 0)?;
            if it.number == field.number {
                field.is_packed(&it)?;
                // Parsers merge the parts. No serializer writes them, so they are not worth a copy.
                if found.replace(it).is_some() && matches!(field.kind, Kind::Message(_)) {
                    return Err(
                        Unreadable::new("the message comes in several parts").within(&field.name)
                    );
                }
            } else if field.oneof.is_some()
                && found.is_some()
                && let Some(other) = self.numbered(message, it.number)
                && other.oneof == field.oneof
            {
                other.is_packed(&it)?;
                found = None;
            }
        }
    }

    #[inline(always)]
    fn field_value<'a>(
        &'a self,
        message: u32,
        field: &'a Field,
        bytes: &'a [u8],
    ) -> Result<Value<'a>> {
        if field.label == Label::Repeated {
            return Ok(self.collection(field, bytes));
        }
        match (self.find(message, field, bytes)?, field.kind) {
            (None, Kind::Message(inner)) if self.message(inner).role == Role::Wrapper => {
                Ok(Value::Null)
            }
            (found, _) => {
                let occurrence = found.unwrap_or_else(|| field.default_occurrence());
                self.decode(field.kind, occurrence).map_err(|it| it.within(&field.name))
            }
        }
    }

    /// The index of a field of the first message, if it is one `int32` or `int64`.
    pub fn integer_place(&self, name: &str) -> Option<u32> {
        let first = self.top.first().filter(|it| self.message(**it).role == Role::Plain)?;
        let field = self.named(*first, name).filter(|it| it.label != Label::Repeated)?;
        matches!(field.kind, Kind::Int32 | Kind::Int64).then_some(field.index)
    }

    #[inline(always)]
    pub fn integer_at(&self, place: u32, bytes: &[u8]) -> Option<i64> {
        let field = self.fields.get(place as usize)?;
        let bits =
            self.find(*self.top.first()?, field, bytes).ok()?.map_or(field.default.0, |it| it.bits);
        Some(if field.kind == Kind::Int32 { (bits as i32).into() } else { bits.cast_signed() })
    }

    /// A repeated field of the message in `bytes`.
    pub fn collection<'a>(&'a self, field: &Field, bytes: &'a [u8]) -> Value<'a> {
        let encoded = Encoded { layout: self, node: Self::number_of(Node::Field(field)), bytes };
        if self.map_entry(field).is_some() {
            Value::Object(Object(encoded))
        } else {
            Value::List(List(encoded))
        }
    }

    #[inline(always)]
    pub fn decode<'a>(
        &'a self,
        kind: Kind,
        Occurrence { bits, bytes, .. }: Occurrence<'a>,
    ) -> Result<Value<'a>> {
        Ok(match kind {
            Kind::Bool => Value::Bool(bits != 0),
            Kind::Int32 => Value::Int((bits as i32).into()),
            Kind::Int64 => Value::Int(bits.cast_signed()),
            Kind::Sint32 => Value::Int(unzigzag((bits as u32).into())),
            Kind::Sint64 => Value::Int(unzigzag(bits)),
            Kind::Uint32 => Value::Uint((bits as u32).into()),
            Kind::Uint64 => Value::Uint(bits),
            Kind::Float => Value::Double(f32::from_bits(bits as u32).into()),
            Kind::Double => Value::Double(f64::from_bits(bits)),
            Kind::String => utf8(bytes)?.into(),
            Kind::Bytes => Value::Bytes(bytes.into()),
            Kind::Enum(index) => {
                let (of, number) = (&self.enums[index as usize], bits as i32);
                Value::Enum { name: of.symbol(number), number, of }
            }
            Kind::Message(message) => self.message_value(message, bytes)?,
        })
    }

    #[inline]
    pub fn message_value<'a>(&'a self, message: u32, bytes: &'a [u8]) -> Result<Value<'a>> {
        match self.message(message).role {
            Role::Plain | Role::MapEntry => {
                let node = Self::number_of(Node::Message(message));
                Ok(Value::Object(Object(Encoded { layout: self, node, bytes })))
            }
            role => self.well_known(message, role, bytes),
        }
    }

    #[inline(never)]
    fn well_known<'a>(&'a self, message: u32, role: Role, bytes: &'a [u8]) -> Result<Value<'a>> {
        let part = |number| match self.numbered(message, number) {
            Some(field) => self.field_value(message, field, bytes),
            None => Ok(Value::Null),
        };
        let integer = |number| part(number).map(|it| it.integer::<i128>().unwrap_or(0));
        match (role, part(1)?) {
            (Role::Timestamp, _) => Ok(Value::Timestamp(integer(1)? * 1_000_000_000 + integer(2)?)),
            (Role::Duration, _) => Ok(Value::Duration(integer(1)? * 1_000_000_000 + integer(2)?)),
            (Role::BinaryDecimal, Value::Bytes(unscaled)) => {
                Value::from_unscaled(&unscaled, integer(3)? as i32)
            }
            (Role::TextDecimal, Value::String(text)) => {
                let decimal = Decimal::parse(if text.is_empty() { "0" } else { &text });
                decimal.map_or_else(
                    || fail("it is not a decimal of up to 38 digits"),
                    |it| Ok(Value::Decimal(it)),
                )
            }
            (_, wrapped) => Ok(wrapped),
        }
    }

    fn is_set(&self, message: u32, field: &Field, bytes: &[u8]) -> Result<bool> {
        Ok(match field.label {
            Label::Repeated => {
                let mut has_any = false;
                for_each_item(field, bytes, |_| {
                    has_any = true;
                    Ok(())
                })?;
                has_any
            }
            Label::Implicit => self
                .find(message, field, bytes)?
                .is_some_and(|it| it.bits != 0 || !it.bytes.is_empty()),
            Label::Optional | Label::Required => self.find(message, field, bytes)?.is_some(),
        })
    }

    /// The key and the value of one entry of a map field.
    pub fn split_entry<'a>(
        &'a self,
        map: &Field,
        entry: &'a [u8],
    ) -> Result<[(&'a Field, Occurrence<'a>); 2]> {
        let (Kind::Message(message), Some((key, value))) = (map.kind, self.map_entry(map)) else {
            return fail("a list has no keys");
        };
        let part = |field: &'a Field| -> Result<_> {
            Ok((
                field,
                self.find(message, field, entry)?.unwrap_or_else(|| field.default_occurrence()),
            ))
        };
        Ok([part(key)?, part(value)?])
    }

    fn for_each_entry<'a>(
        &'a self,
        map: &Field,
        bytes: &'a [u8],
        visit: &mut dyn FnMut(Value<'a>, Value<'a>) -> Result<()>,
    ) -> Result<()> {
        for_each_item(map, bytes, |entry| {
            let [key, value] = self.split_entry(map, entry.bytes)?;
            visit(self.decode(key.0.kind, key.1)?, self.decode(value.0.kind, value.1)?)
        })
    }

    #[inline(never)]
    fn entry<'a>(&'a self, map: &Field, bytes: &'a [u8], name: &str) -> Result<Option<Value<'a>>> {
        let mut found = None;
        self.for_each_entry(map, bytes, &mut |key, value| {
            let is_repeated = key_text(&key) == name && found.replace(value).is_some();
            if is_repeated { fail(REPEATED_NAME) } else { Ok(()) }
        })?;
        Ok(found)
    }

    #[inline(always)]
    fn named(&self, message: u32, name: &str) -> Option<&Field> {
        let fields = self.fields_of(message);
        fields.get(self.hints.position(fields, name, |it| &it.name)?)
    }
}

fn for_each_item<'a>(
    field: &Field,
    message: &'a [u8],
    mut visit: impl FnMut(Occurrence<'a>) -> Result<()>,
) -> Result<()> {
    wire::for_each(message, |it| {
        if it.number == field.number { field.for_each_value(it, &mut visit) } else { Ok(()) }
    })
}

impl Layout for Protobuf {
    fn get<'a>(&'a self, node: u32, bytes: &'a [u8], name: &str) -> Result<Option<Value<'a>>> {
        match self.node(node) {
            Node::Message(message) => {
                let Some(field) = self.named(message, name) else { return Ok(None) };
                self.field_value(message, field, bytes).map(Some)
            }
            Node::Field(map) | Node::Item(map) => self.entry(map, bytes, name),
        }
    }

    fn record_without(&self, node: u32, field: &str) -> Option<RecordType<'_>> {
        let Node::Message(message) = self.node(node) else { return None };
        self.named(message, field).is_none().then(|| RecordType {
            name: self.message(message).full_name(),
            shape: self.shape(Node::Message(message)),
        })
    }

    fn has_number(&self, bytes: &[u8], number: u32) -> Result<bool> {
        Ok(wire::last(bytes, number)?.is_some())
    }

    fn has(&self, node: u32, bytes: &[u8], name: &str) -> Result<bool> {
        let Node::Message(message) = self.node(node) else {
            return Ok(self.get(node, bytes, name)?.is_some());
        };
        self.named(message, name).map_or(Ok(false), |field| self.is_set(message, field, bytes))
    }

    fn entries<'a>(&'a self, node: u32, bytes: &'a [u8]) -> Result<Vec<(Value<'a>, Value<'a>)>> {
        let mut entries = Vec::new();
        match self.node(node) {
            Node::Message(message) => {
                for field in self.fields_of(message) {
                    if self.is_set(message, field, bytes)? {
                        entries.push((
                            field.name.as_str().into(),
                            self.field_value(message, field, bytes)?,
                        ));
                    }
                }
            }
            Node::Field(map) | Node::Item(map) => {
                self.for_each_entry(map, bytes, &mut |key, value| {
                    push_item(&mut entries, (key, value))
                })?;
                refuse_repeats(&entries)?;
            }
        }
        Ok(entries)
    }

    fn items<'a>(&'a self, node: u32, bytes: &'a [u8]) -> Result<Vec<Value<'a>>> {
        let mut items = Vec::new();
        if let Node::Field(field) = self.node(node) {
            for_each_item(field, bytes, |item| {
                push_item(&mut items, self.decode(field.kind, item)?)
            })?;
        }
        Ok(items)
    }
}
