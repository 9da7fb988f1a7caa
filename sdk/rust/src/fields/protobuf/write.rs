//! Copies a Protobuf message with some fields changed.
//!
//! Each message on the way to a selected field loses its unknown fields, because a producer that
//! has a newer version of the schema than the one it names may have the field among them.

use super::schema::{Field, Kind, Label, Protobuf, Role};
use super::wire::Occurrence;
use crate::fields::error::{Result, fail};
use crate::fields::limits::{Steps, deeper};
use crate::fields::selection::{Action, Editor, Scope, does_not_fit};
use crate::fields::value::{Value, key_text};

impl Protobuf {
    pub fn rewrite(
        &self,
        message: u32,
        bytes: &[u8],
        editor: &mut Editor,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let scope = editor.selection.root();
        let action = editor.action(scope, || self.message_value(message, bytes))?;
        let mut writer = Writer { schema: self, editor, steps: Steps::for_payload(bytes) };
        match action {
            Action::Copy => out.extend_from_slice(bytes),
            Action::Enter => writer.message(message, bytes, scope, 0, out)?,
            Action::Set { value, may_blank } => match self.encode_message(message, &value) {
                Some(new) => out.extend(new),
                None if may_blank => writer.blank_message(message, 0, out)?,
                None => return Err(does_not_fit()),
            },
            Action::Blank => writer.blank_message(message, 0, out)?,
        }
        Ok(())
    }

    /// Writes one value of a field, or returns `None` if its type cannot hold the value.
    pub fn encode(&self, field: &Field, value: &Value, out: &mut Vec<u8>) -> Option<()> {
        let zigzag = |int: i64| (int << 1 ^ int >> 63).cast_unsigned();
        let (nested, mut bytes);
        bytes = &[][..];
        let bits = match (field.kind, value) {
            (Kind::Bool, Value::Bool(flag)) => (*flag).into(),
            (Kind::Int32, _) => value.integer::<i32>()? as u64,
            (Kind::Int64, _) => value.integer::<i64>()?.cast_unsigned(),
            (Kind::Sint32, _) => zigzag(value.integer::<i32>()?.into()),
            (Kind::Sint64, _) => zigzag(value.integer()?),
            (Kind::Uint32, _) => value.integer::<u32>()?.into(),
            (Kind::Uint64, _) => value.integer()?,
            (Kind::Float, Value::Double(double)) => (*double as f32).to_bits().into(),
            (Kind::Double, Value::Double(double)) => double.to_bits(),
            (Kind::Enum(_), Value::Enum { number, .. }) => *number as u64,
            (Kind::Enum(index), Value::String(symbol)) => {
                self.enums[index as usize].number(symbol)? as u64
            }
            _ => {
                bytes = match (field.kind, value) {
                    (Kind::String, Value::String(text)) => text.as_bytes(),
                    (Kind::Bytes, Value::Bytes(content)) => content,
                    (Kind::Message(message), _) => {
                        nested = self.encode_message(message, value)?;
                        &nested
                    }
                    _ => return None,
                };
                0
            }
        };
        Occurrence { number: field.number, wire: field.wire, bits, bytes }.write(out);
        Some(())
    }

    fn encode_message(&self, message: u32, value: &Value) -> Option<Vec<u8>> {
        const NANOS_PER_SECOND: i128 = 1_000_000_000;
        let mut out = Vec::new();
        let mut put =
            |number, value: &Value| self.encode(self.numbered(message, number)?, value, &mut out);
        let (seconds, nanos) = match (self.message(message).role, value) {
            (Role::Wrapper, _) => return put(1, value).map(|()| out),
            (Role::TextDecimal, Value::Decimal(decimal)) => {
                return put(1, &Value::String(decimal.to_string().into())).map(|()| out);
            }
            (Role::Timestamp, Value::Timestamp(it)) => {
                (it.div_euclid(NANOS_PER_SECOND), it.rem_euclid(NANOS_PER_SECOND))
            }
            (Role::Duration, Value::Duration(it)) => (it / NANOS_PER_SECOND, it % NANOS_PER_SECOND),
            _ => return None,
        };
        put(1, &Value::Int(seconds.try_into().ok()?))?;
        put(2, &Value::Int(nanos as i64))?;
        Some(out)
    }
}

struct Writer<'w, 'a, 'v> {
    schema: &'w Protobuf,
    editor: &'w mut Editor<'a, 'v>,
    steps: Steps,
}

impl Writer<'_, '_, '_> {
    fn message(
        &mut self,
        message: u32,
        bytes: &[u8],
        scope: Scope,
        depth: u32,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (schema, depth, mut rest) = (self.schema, deeper(depth)?, bytes);
        while !rest.is_empty() {
            let occurrence = Occurrence::take(&mut rest, depth)?;
            let Some(field) = schema.numbered(message, occurrence.number) else { continue };
            field.is_packed(&occurrence)?;
            let scope = self.editor.selection.field(scope, &field.name, &[]);
            let written = match field.label {
                Label::Repeated => self.repeated(field, occurrence, bytes, scope, depth, out),
                _ => self.singular(field, occurrence, scope, depth, out),
            };
            written.map_err(|it| it.within(&field.name))?;
        }
        if !self.editor.asks_about_defaults() {
            return Ok(());
        }
        self.steps.take(schema.fields_of(message).len() as u64 / 16)?;
        for field in schema.fields_of(message).iter().filter(|it| it.label == Label::Implicit) {
            if self.editor.selection.field(scope, &field.name, &[]) == Scope::Selected
                && schema.find(message, field, bytes)?.is_none()
            {
                let zero = || schema.decode(field.kind, Occurrence::ZERO);
                if let Action::Set { value, may_blank } =
                    self.editor.action(Scope::Selected, zero)?
                {
                    self.set(field, &value, may_blank, out)?;
                }
            }
        }
        Ok(())
    }

    fn singular(
        &mut self,
        field: &Field,
        occurrence: Occurrence,
        scope: Scope,
        depth: u32,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if !self.value(field, occurrence, scope, depth, out)? && field.label == Label::Required {
            self.blank_required(field, depth, out)?;
        }
        Ok(())
    }

    /// `message` is the message that the occurrence is in.
    fn repeated(
        &mut self,
        field: &Field,
        occurrence: Occurrence,
        message: &[u8],
        scope: Scope,
        depth: u32,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let schema = self.schema;
        match self.editor.action(scope, || Ok(schema.collection(field, message)))? {
            Action::Copy => occurrence.write(out),
            Action::Blank | Action::Set { may_blank: true, .. } => {}
            Action::Set { .. } => return Err(does_not_fit()),
            Action::Enter if schema.map_entry(field).is_some() => {
                let [(key_field, key), (value_field, value)] =
                    schema.split_entry(field, occurrence.bytes)?;
                let name = schema.decode(key_field.kind, key)?;
                let (scope, mut entry) =
                    (self.editor.selection.field(scope, &key_text(&name), &[]), Vec::new());
                key.write(&mut entry);
                if self.value(value_field, value, scope, depth, &mut entry)? {
                    Occurrence { bytes: &entry, ..occurrence }.write(out);
                }
            }
            // Parsers take a packed field unpacked too.
            Action::Enter => field.for_each_value(occurrence, |item| {
                self.value(field, item, scope, depth, out).map(drop)
            })?,
        }
        Ok(())
    }

    /// Returns false, having written nothing, if the value is to be blanked.
    fn value(
        &mut self,
        field: &Field,
        occurrence: Occurrence,
        scope: Scope,
        depth: u32,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let schema = self.schema;
        match (self.editor.action(scope, || schema.decode(field.kind, occurrence))?, field.kind) {
            (Action::Copy, _) => occurrence.write(out),
            (Action::Enter, Kind::Message(inner)) => {
                let mut bytes = Vec::with_capacity(occurrence.bytes.len());
                self.message(inner, occurrence.bytes, scope, depth, &mut bytes)?;
                Occurrence { bytes: &bytes, ..occurrence }.write(out);
            }
            (Action::Enter, _) => return fail("a scalar has no fields"),
            (Action::Blank, _) => return Ok(false),
            (Action::Set { value, may_blank }, _) => {
                return self.set(field, &value, may_blank, out);
            }
        }
        Ok(true)
    }

    fn set(
        &self,
        field: &Field,
        value: &Value,
        may_blank: bool,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let fits = self.schema.encode(field, value, out).is_some();
        if fits || may_blank { Ok(fits) } else { Err(does_not_fit()) }
    }

    fn blank_required(&mut self, field: &Field, depth: u32, out: &mut Vec<u8>) -> Result<()> {
        self.steps.take(1 + field.default.1.len() as u64 / 16)?;
        let mut bytes = field.default.1.clone();
        if let Kind::Message(inner) = field.kind {
            self.blank_message(inner, deeper(depth)?, &mut bytes)?;
        }
        Occurrence { bytes: &bytes, ..field.default_occurrence() }.write(out);
        Ok(())
    }

    fn blank_message(&mut self, message: u32, depth: u32, out: &mut Vec<u8>) -> Result<()> {
        let mut required =
            self.schema.fields_of(message).iter().filter(|it| it.label == Label::Required);
        required.try_for_each(|field| self.blank_required(field, depth, out))
    }
}
