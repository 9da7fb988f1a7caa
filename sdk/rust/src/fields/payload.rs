//! A record's key or value, with the schema that it names.

use std::rc::Rc;

use super::error::{Result, Unreadable, fail};
use super::json::{self, Json, Unguided};
use super::json_schema::{Formats, Place};
use super::path::Path;
use super::registry::{Part, SchemaId, latest_schema, look_up, schema_by_id, values_are_valid};
use super::schema::{Body, Schema};
use super::selection::{Action, Edit, Editor, Scope, Selection, does_not_fit};
use super::value::Value;
use crate::Record;

/// A record's key or value, in any format.
pub struct Payload<'a> {
    /// The schema's id, if it is in front of the body.
    prefix: &'a [u8],
    body: &'a [u8],
    schema: Option<Rc<Schema>>,
    /// Which of a Protobuf schema's messages it is.
    message: u32,
    /// Whether it is a key that has no fields, such as a string or a number in binary.
    is_opaque: bool,
}

impl<'a> Value<'a> {
    /// Reads plain JSON, such as the client's [claims](crate::claims).
    pub fn from_json(text: &'a str) -> Result<Self> {
        Json::document(text.as_bytes())?.value()
    }
}

/// Splits a schema's id from what follows it.
#[inline]
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(*guid), rest)),
        _ => None,
    }
}

/// Deserializers differ on whether the first or the last of several headers counts.
#[inline(never)]
fn id_header<'a>(record: &Record<'a>, part: Part) -> Result<Option<&'a [u8]>> {
    let mut found = None;
    for (name, value) in record.raw_headers() {
        if name == part.id_header().as_bytes() && found.replace(value).is_some_and(|it| it != value)
        {
            return fail("its headers give two different schema ids");
        }
    }
    Ok(found.flatten())
}

#[cold]
fn unknown(id: SchemaId) -> Unreadable {
    match id {
        SchemaId::Number(id) => Unreadable::new(format!("the registry has no schema {id}")),
        SchemaId::Guid(_) => Unreadable::new("the registry has no schema with its GUID"),
    }
}

#[inline(never)]
fn is_nested_json(bytes: &[u8]) -> bool {
    Json(bytes.trim_ascii_start()).is_nested() && Json::checked(bytes).is_ok()
}

/// A consumer of plain JSON ignores the header, and would see other fields than a rule does.
#[inline(never)]
fn check_not_disguised(body: &[u8], schema: &Schema) -> Result<()> {
    let text = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body).trim_ascii_start();
    // Many parsers ignore what follows the object. Without a member, it may be two numbers in Avro.
    let has_member = json::token_after::<false>(text, 0, b'{').is_some_and(|it| it.0 == b'"');
    let Some(length) = has_member.then(|| json::skip_value(text, 0, 0).ok()).flatten() else {
        return Ok(());
    };
    // If the first field is a string of JSON, a short length looks like white space.
    let is_string_field = match (&schema.body, &body[..body.len() - text.len()]) {
        (Body::Json(_), _) => return Ok(()),
        (Body::Avro(avro), _) if avro.is_raw() => return Ok(()),
        (Body::Avro(_), &[doubled]) => usize::from(doubled) == 2 * length,
        (Body::Protobuf(_), &[b'\n', given]) => usize::from(given) == length,
        _ => false,
    };
    if is_string_field {
        Ok(())
    } else {
        fail("it is JSON, and its header names a schema of another format")
    }
}

impl<'a> Payload<'a> {
    /// Finds the payload's schema as deserializers do: by the id in its header if the record has
    /// one, and otherwise by the id in its first bytes. With neither, a value is plain JSON, and so
    /// is a key that is an object or an array. `None` for a null key or a tombstone.
    #[inline(always)]
    pub fn of(record: &Record<'a>, part: Part) -> Result<Option<Self>> {
        let Some(bytes) = (if part == Part::Key { record.key } else { record.value }) else {
            return Ok(None);
        };
        let has_headers = record.raw_headers().next().is_some();
        let header = if has_headers { id_header(record, part)? } else { None };
        if header.is_none()
            && part == Part::Value
            && let Some((&[0, ref id @ ..], rest)) = bytes.split_first_chunk::<5>()
            && let Some(schema) = latest_schema(u32::from_be_bytes(*id))
        {
            return Self::with_schema(bytes, schema, rest, true).map(Some);
        }
        Self::after_look_up(bytes, header, part)
    }

    #[inline(never)]
    fn after_look_up(
        bytes: &'a [u8],
        header: Option<&'a [u8]>,
        part: Part,
    ) -> Result<Option<Self>> {
        let Some((id, rest)) = split_id(header.unwrap_or(bytes)) else {
            return if header.is_some() {
                fail("the header with its schema's id is malformed")
            } else {
                Ok(Some(Self::plain(bytes, part)))
            };
        };
        let Some(schema) = look_up(id)? else {
            // A number in binary often starts as an id does.
            let is_plain = part == Part::Key && header.is_none();
            return if is_plain { Ok(Some(Self::plain(bytes, part))) } else { Err(unknown(id)) };
        };
        if header.is_some() {
            check_not_disguised(bytes, &schema)?;
        }
        let payload = Self::with_schema(bytes, schema, rest, header.is_none());
        // Many a long starts with the id of some schema, but hardly any decodes under it.
        let may_be_long = part == Part::Key && header.is_none() && bytes.len() == size_of::<i64>();
        if may_be_long && !payload.as_ref().is_ok_and(|it| it.validate().is_ok()) {
            return Ok(Some(Self::plain(bytes, part)));
        }
        payload.map(Some)
    }

    /// `rest` is what follows the id, which is in `bytes` if they have a prefix.
    #[inline(always)]
    fn with_schema(
        bytes: &'a [u8],
        schema: Rc<Schema>,
        mut rest: &[u8],
        has_prefix: bool,
    ) -> Result<Self> {
        let message = match &schema.body {
            Body::Protobuf(protobuf) => protobuf.take_message(&mut rest)?,
            _ => 0,
        };
        let (prefix, body) = bytes.split_at(if has_prefix { bytes.len() - rest.len() } else { 0 });
        Ok(Self { prefix, body, schema: Some(schema), message, is_opaque: false })
    }

    #[inline]
    fn plain(body: &'a [u8], part: Part) -> Self {
        let is_opaque = part == Part::Key && !is_nested_json(body);
        Self { prefix: &[], body, schema: None, message: 0, is_opaque }
    }

    /// `None` for a payload that names no schema.
    pub fn schema(&self) -> Option<&Rc<Schema>> {
        self.schema.as_ref()
    }

    /// The full name of its Protobuf message.
    pub fn message_name(&self) -> Option<&str> {
        self.schema.as_ref()?.message_name(self.message)
    }

    pub(super) fn message(&self) -> u32 {
        self.message
    }

    fn format(&self) -> Option<&Body> {
        self.schema.as_ref().map(|schema| &schema.body)
    }

    /// The whole payload. A key that has no schema and is not JSON is a string, or else bytes.
    #[inline(always)]
    pub fn root(&self) -> Result<Value<'_>> {
        match self.format() {
            Some(Body::Avro(avro)) => avro.root_value(self.body),
            Some(Body::Protobuf(protobuf)) => protobuf.message_value(self.message, self.body),
            None if self.is_opaque => {
                Ok(str::from_utf8(self.body).map_or(Value::Bytes(self.body.into()), Value::from))
            }
            Some(Body::Json(_)) | None => Json::document(self.body)?.value(),
        }
    }

    /// [`Self::root`], for nothing but a record's value as the broker passed it. If `valid-schema` has
    /// checked that already, a JSON object is read only as far as the member that is asked for.
    #[inline(always)]
    pub fn root_of_unchanged_value(&self) -> Result<Value<'_>> {
        match self.format() {
            Some(Body::Json(_)) if values_are_valid() => Json::document(self.body)?.valid_value(),
            _ => self.root(),
        }
    }

    /// The field at a path, or `None` if there is none. It reads no more than it must, so the rest
    /// of the payload may be damaged.
    pub fn get(&self, path: &Path) -> Result<Option<Value<'_>>> {
        path.0.iter().try_fold(Some(self.root()?), |value, name| match value {
            Some(Value::Object(object)) => object.get(name),
            _ => Ok(None),
        })
    }

    /// Checks that all of the payload decodes, under its schema if it has one.
    pub fn validate(&self) -> Result<()> {
        self.validate_with(Formats::Ignore)
    }

    /// The same, with a choice about JSON Schema's `format`.
    pub fn validate_with(&self, formats: Formats) -> Result<()> {
        match self.format() {
            Some(Body::Avro(avro)) => avro.validate(self.body),
            Some(Body::Protobuf(protobuf)) => protobuf.validate(self.message, self.body, 0),
            Some(Body::Json(json)) => json.get()?.validate(self.body, formats),
            None if self.is_opaque => Ok(()),
            None => Json::unambiguous(self.body).map(drop),
        }
    }

    /// Fails if a header names the schema, and the payload also decodes as one with a prefix, whose id
    /// `is_plausible`. Older deserializers ignore the header, and would see other fields than a rule.
    #[inline]
    pub fn check_one_reading(&self, is_plausible: impl FnOnce(u32) -> bool) -> Result<()> {
        if !self.prefix.is_empty() || self.schema.is_none() {
            return Ok(());
        }
        let Some((SchemaId::Number(id), rest)) = split_id(self.body) else { return Ok(()) };
        let other = if is_plausible(id) { schema_by_id(id)? } else { None };
        match other.as_ref().map(|schema| &schema.body) {
            None => Ok(()),
            Some(Body::Avro(avro)) if avro.is_raw() || !avro.starts_with_value(rest) => Ok(()),
            Some(_) => fail("it has a schema's id both in a header and in its first bytes"),
        }
    }

    /// A copy of the payload with a new value for the field at a path, wherever it is present.
    pub fn set(&self, path: &Path, value: Value) -> Result<Vec<u8>> {
        self.rewrite(&Selection::of(std::slice::from_ref(path)), |_| Edit::Set(value.clone()))
    }

    /// A copy of the payload, with each selected field changed as `edit` says. The copy names the
    /// same schema, and decodes under it. `edit` may be asked about one Protobuf list many times.
    pub fn rewrite<'v>(
        &self,
        selection: &Selection,
        mut edit: impl FnMut(&Value) -> Edit<'v>,
    ) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(self.prefix.len() + self.body.len());
        out.extend_from_slice(self.prefix);
        self.write_body(&mut Editor { selection, edit: &mut edit }, &mut out).map(|()| out)
    }

    fn write_body(&self, editor: &mut Editor, out: &mut Vec<u8>) -> Result<()> {
        match self.format() {
            Some(Body::Avro(avro)) => avro.rewrite(self.body, editor, out),
            Some(Body::Protobuf(protobuf)) => {
                protobuf.rewrite(self.message, self.body, editor, out)
            }
            Some(Body::Json(schema)) => {
                let schema = schema.get()?;
                json::rewrite(self.body, &Place::root(schema), editor, out)?;
                // A keyword such as `oneOf` or `minProperties` can depend on the changed fields.
                let is_valid = |bytes| Json::document(bytes).is_ok_and(|it| schema.admits(0, it));
                if !is_valid(&out[self.prefix.len()..]) && is_valid(self.body) {
                    return fail("it would break its schema with those fields changed");
                }
                Ok(())
            }
            None if self.is_opaque => self.write_opaque(editor, out),
            None => json::rewrite(self.body, &Unguided, editor, out),
        }
    }

    fn write_opaque(&self, editor: &mut Editor, out: &mut Vec<u8>) -> Result<()> {
        let scope = editor.selection.root();
        if matches!(scope, Scope::OnTheWay { .. }) {
            return fail("it has no schema and is not JSON, so it has no fields");
        }
        out.extend_from_slice(match &editor.action(scope, || self.root())? {
            Action::Copy => self.body,
            Action::Set { value: Value::String(text), .. } => text.as_bytes(),
            Action::Set { value: Value::Bytes(bytes), .. } => bytes,
            Action::Set { may_blank: false, .. } => return Err(does_not_fit()),
            Action::Set { .. } | Action::Blank | Action::Enter => &[],
        });
        Ok(())
    }
}
