//! Reads Avro values, and moves past those that are not wanted.

use super::plain::Skipped;
use super::schema::{Avro, Content, Count, Field, Type};
use crate::fields::error::{Result, fail, utf8};
use crate::fields::limits::{Steps, deeper, push_item};
use crate::fields::record_type::RecordType;
use crate::fields::shape::Shape;
use crate::fields::uuid::format_uuid;
use crate::fields::value::{Encoded, Layout, List, Object, REPEATED_NAME, Value, refuse_repeats};

const CUT_SHORT: &str = "it ends too soon";

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    schema: &'a Avro,
    pub rest: &'a [u8],
    pub steps: Steps,
}

/// A position in the blocks of an array or a map.
#[derive(Default)]
pub struct Blocks {
    items_left: u64,
    /// How much of the payload should be left after the block, if it gives its size.
    rest_after: Option<usize>,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(schema: &'a Avro, bytes: &'a [u8]) -> Self {
        Self { schema, rest: bytes, steps: Steps::for_payload(bytes) }
    }

    #[inline(always)]
    pub fn long(&mut self) -> Result<i64> {
        let zigzag = match self.rest {
            [low @ ..0x80, rest @ ..] => {
                self.rest = rest;
                u64::from(*low)
            }
            _ => self.long_varint()?,
        };
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn long_varint(&mut self) -> Result<u64> {
        let mut all = 0;
        for (index, &byte) in self.rest.iter().enumerate() {
            if index == 9 && byte > 1 {
                return fail("a number has more than 64 bits");
            }
            all |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.rest = &self.rest[index + 1..];
                return Ok(all);
            }
        }
        fail(CUT_SHORT)
    }

    #[inline(always)]
    fn int(&mut self) -> Result<i32> {
        self.long()?.try_into().or_else(|_| fail("an int has more than 32 bits"))
    }

    #[inline(always)]
    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..size).map_or_else(|| fail(CUT_SHORT), Ok)
    }

    fn array<const SIZE: usize>(&mut self) -> Result<[u8; SIZE]> {
        self.take(SIZE)?.try_into().or_else(|_| fail(CUT_SHORT))
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let Ok(size) = self.long()?.try_into() else { return fail("a length is out of range") };
        self.take(size)
    }

    #[inline(always)]
    fn boolean(&mut self) -> Result<bool> {
        match self.take(1)? {
            [byte @ (0 | 1)] => Ok(*byte == 1),
            _ => fail("a boolean is neither 0 nor 1"),
        }
    }

    /// Reads which of a union's branches or an enum's symbols follows.
    #[inline(always)]
    pub fn choice<'t, T>(&mut self, choices: &'t [T]) -> Result<&'t T> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.map_or_else(|| fail("the index of an enum or a union is out of range"), Ok)
    }

    /// Whether the array or the map has another item.
    ///
    /// A block's size is checked and never used, or it could show a rule and a consumer different
    /// fields.
    #[inline]
    pub fn has_item(&mut self, blocks: &mut Blocks) -> Result<bool> {
        if blocks.items_left == 0 {
            if blocks.rest_after.take().is_some_and(|size| size != self.rest.len()) {
                return fail("a block's size is not that of its items");
            }
            let count = self.long()?;
            if count == 0 {
                return Ok(false);
            }
            if count < 0 {
                let size = self.long()?.try_into().ok();
                let after = size.and_then(|size| self.rest.len().checked_sub(size));
                blocks.rest_after = Some(after.map_or_else(|| fail(CUT_SHORT), Ok)?);
            }
            blocks.items_left = count.unsigned_abs();
            self.steps.take(blocks.items_left)?;
        }
        blocks.items_left -= 1;
        Ok(true)
    }

    /// Moves past a value. `CHECKS_TEXT` adds the one check that finding its end does not need.
    #[inline(always)]
    pub fn skip<const CHECKS_TEXT: bool>(&mut self, node: u32, depth: u32) -> Result<()> {
        match self.schema.type_of(node) {
            Type::Null => Ok(()),
            Type::Boolean => self.boolean().map(drop),
            Type::Int(_) => self.int().map(drop),
            Type::Long(_) => self.long().map(drop),
            Type::Float => self.take(4).map(drop),
            Type::Double => self.take(8).map(drop),
            Type::String { .. } if CHECKS_TEXT => utf8(self.bytes()?).map(drop),
            Type::Bytes(_) | Type::String { .. } => self.bytes().map(drop),
            Type::Fixed(size, _) => self.take(*size).map(drop),
            Type::Enum(symbols) => self.choice(symbols).map(drop),
            Type::Record(fields) => self.skip_fields::<CHECKS_TEXT>(node, fields, deeper(depth)?),
            nested => self.skip_nested::<CHECKS_TEXT>(nested, depth),
        }
    }

    /// Moves past the first fields of the record `node`.
    #[inline(always)]
    fn skip_fields<const CHECKS_TEXT: bool>(
        &mut self,
        node: u32,
        fields: &[Field],
        depth: u32,
    ) -> Result<()> {
        let route = &self.schema.routes[node as usize];
        let Skipped { fields: plain, size_bytes, cost } =
            route.skip::<CHECKS_TEXT>(self.rest, fields.len(), depth).unwrap_or_default();
        self.rest = &self.rest[size_bytes..];
        self.steps.take(cost)?;
        if plain < fields.len() {
            self.skip_each::<CHECKS_TEXT>(&fields[plain..], depth)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn skip_each<const CHECKS_TEXT: bool>(&mut self, fields: &[Field], depth: u32) -> Result<()> {
        self.steps.take(fields.len() as u64)?;
        fields.iter().try_for_each(|field| {
            self.skip::<CHECKS_TEXT>(field.node, depth).map_err(|it| it.within(&field.name))
        })
    }

    fn skip_nested<const CHECKS_TEXT: bool>(&mut self, nested: &Type, depth: u32) -> Result<()> {
        match nested {
            Type::Union(branches) => {
                let branch = *self.choice(branches)?;
                self.skip::<CHECKS_TEXT>(branch, depth)?;
            }
            Type::Array(item) | Type::Map(item) => {
                let (depth, mut blocks) = (deeper(depth)?, Blocks::default());
                while self.has_item(&mut blocks)? {
                    if matches!(nested, Type::Map(_)) {
                        let key = self.bytes()?;
                        if CHECKS_TEXT {
                            utf8(key)?;
                        }
                    }
                    self.skip::<CHECKS_TEXT>(*item, depth)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The value that comes next. An object or a list is given all the bytes that are left.
    #[inline(always)]
    pub fn peek(mut self, mut node: u32) -> Result<Value<'a>> {
        while let Type::Union(branches) = self.schema.type_of(node) {
            node = *self.choice(branches)?;
        }
        let encoded = Encoded { layout: self.schema, node, bytes: self.rest };
        Ok(match self.schema.type_of(node) {
            Type::Null => Value::Null,
            Type::Boolean => Value::Bool(self.boolean()?),
            Type::Int(count) => counted(self.int()?.into(), *count),
            Type::Long(count) => counted(self.long()?, *count),
            Type::Float => Value::Double(f32::from_le_bytes(self.array()?).into()),
            Type::Double => Value::Double(f64::from_le_bytes(self.array()?)),
            Type::Bytes(content) => self.schema.content(self.bytes()?, *content)?,
            Type::Fixed(size, content) => self.schema.content(self.take(*size)?, *content)?,
            Type::String { .. } => utf8(self.bytes()?)?.into(),
            Type::Enum(symbols) => self.choice(symbols)?.as_str().into(),
            Type::Array(_) => Value::List(List(encoded)),
            Type::Map(_) | Type::Record(_) => Value::Object(Object(encoded)),
            Type::Union(_) => unreachable!("its branch has been chosen"),
        })
    }

    /// Moves past a value, and returns its bytes.
    pub fn encoded(&mut self, node: u32, depth: u32) -> Result<&'a [u8]> {
        let start = self.rest;
        self.skip::<false>(node, depth)?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    fn read(&mut self, node: u32) -> Result<Value<'a>> {
        Self::new(self.schema, self.encoded(node, 0)?).peek(node)
    }

    pub fn finish(self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { fail("there are bytes after its last field") }
    }
}

#[inline(always)]
fn counted(number: i64, count: Count) -> Value<'static> {
    match count {
        Count::Plain => Value::Int(number),
        Count::Timestamp { unit_nanos } => {
            Value::Timestamp(i128::from(number) * i128::from(unit_nanos))
        }
        Count::Duration { unit_nanos } => {
            Value::Duration(i128::from(number) * i128::from(unit_nanos))
        }
    }
}

impl Avro {
    #[inline(always)]
    pub fn root_value<'a>(&'a self, bytes: &'a [u8]) -> Result<Value<'a>> {
        match self.type_of(self.root) {
            Type::Record(_) => {
                Ok(Value::Object(Object(Encoded { layout: self, node: self.root, bytes })))
            }
            Type::Bytes(content) => self.content(bytes, *content),
            _ => Reader::new(self, bytes).peek(self.root),
        }
    }

    pub fn validate(&self, bytes: &[u8]) -> Result<()> {
        if self.is_raw() {
            return Ok(());
        }
        let mut reader = Reader::new(self, bytes);
        reader.skip::<true>(self.root, 0)?;
        reader.finish()
    }

    /// Whether a lenient decoder would take it. That ignores what is left over, and bad UTF-8.
    pub fn starts_with_value(&self, bytes: &[u8]) -> bool {
        Reader::new(self, bytes).skip::<false>(self.root, 0).is_ok()
    }

    fn content<'a>(&'a self, bytes: &'a [u8], content: Content) -> Result<Value<'a>> {
        match content {
            Content::Plain => Ok(Value::Bytes(bytes.into())),
            Content::Decimal { scale, .. } => Value::from_unscaled(bytes, scale),
            Content::BigDecimal => {
                let mut inner = Reader::new(self, bytes);
                Value::from_unscaled(inner.bytes()?, inner.int()?)
            }
            Content::Uuid => {
                Ok(Value::String(format_uuid(Reader::new(self, bytes).array()?).into()))
            }
        }
    }

    /// The index of the field with this name, or else with this alias.
    #[inline(always)]
    fn position(&self, fields: &[Field], name: &str) -> Option<usize> {
        let by_alias = || fields.iter().position(|field| field.aliases.iter().any(|it| it == name));
        self.hints.position(fields, name, |it| &it.name).or_else(by_alias)
    }

    #[inline(always)]
    fn field<'a>(
        &'a self,
        (node, fields): (u32, &[Field]),
        bytes: &'a [u8],
        name: &str,
    ) -> Result<Option<Value<'a>>> {
        let Some(index) = self.position(fields, name) else { return Ok(None) };
        let (mut reader, wanted) = (Reader::new(self, bytes), &fields[index]);
        reader.skip_fields::<false>(node, &fields[..index], 1)?;
        // A copy of the whole reader would wait for the writes to its parts.
        let reader = Reader::new(self, reader.rest);
        reader.peek(wanted.node).map(Some).map_err(|it| it.within(&wanted.name))
    }

    #[inline(never)]
    fn entry<'a>(&'a self, values: u32, map: &'a [u8], name: &str) -> Result<Option<Value<'a>>> {
        let (mut reader, mut blocks, mut found) = (Reader::new(self, map), Blocks::default(), None);
        while reader.has_item(&mut blocks)? {
            let (key, value) = (reader.bytes()?, reader.encoded(values, 1)?);
            if key == name.as_bytes() && found.replace(value).is_some() {
                return fail(REPEATED_NAME);
            }
        }
        found.map(|value| Reader::new(self, value).peek(values)).transpose()
    }
}

impl Layout for Avro {
    fn get<'a>(&'a self, node: u32, bytes: &'a [u8], name: &str) -> Result<Option<Value<'a>>> {
        match self.type_of(node) {
            Type::Record(fields) => self.field((node, fields), bytes, name),
            Type::Map(values) => self.entry(*values, bytes, name),
            _ => Ok(None),
        }
    }

    fn record_without(&self, node: u32, field: &str) -> Option<RecordType<'_>> {
        let Type::Record(fields) = self.type_of(node) else { return None };
        if self.position(fields, field).is_some() {
            return None;
        }
        Some(RecordType { name: self.name_of(node)?, shape: Shape { outline: self, node } })
    }

    fn has(&self, node: u32, bytes: &[u8], name: &str) -> Result<bool> {
        let is_map = matches!(self.type_of(node), Type::Map(_));
        Ok(self
            .get(node, bytes, name)?
            .is_some_and(|value| is_map || !matches!(value, Value::Null)))
    }

    fn entries<'a>(&'a self, node: u32, bytes: &'a [u8]) -> Result<Vec<(Value<'a>, Value<'a>)>> {
        let (mut reader, mut blocks, mut entries) =
            (Reader::new(self, bytes), Blocks::default(), Vec::new());
        match self.type_of(node) {
            Type::Record(fields) => {
                for field in fields {
                    entries.push((field.name.as_str().into(), reader.read(field.node)?));
                }
            }
            Type::Map(values) => {
                while reader.has_item(&mut blocks)? {
                    push_item(
                        &mut entries,
                        (utf8(reader.bytes()?)?.into(), reader.read(*values)?),
                    )?;
                }
                refuse_repeats(&entries)?;
            }
            _ => {}
        }
        Ok(entries)
    }

    fn items<'a>(&'a self, node: u32, bytes: &'a [u8]) -> Result<Vec<Value<'a>>> {
        let (mut reader, mut blocks, mut items) =
            (Reader::new(self, bytes), Blocks::default(), Vec::new());
        if let Type::Array(item) = self.type_of(node) {
            while reader.has_item(&mut blocks)? {
                push_item(&mut items, reader.read(*item)?)?;
            }
        }
        Ok(items)
    }
}
