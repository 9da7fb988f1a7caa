//! Copies Avro with some fields changed, so that it still decodes under its schema.

use super::read::{Blocks, Reader};
use super::schema::{Avro, Content, Count, Type};
use crate::fields::error::{Result, fail, utf8};
use crate::fields::limits::{MAX_BLANK_BYTES, Steps, deeper};
use crate::fields::selection::{Action, Editor, Scope, does_not_fit};
use crate::fields::uuid::{format_uuid, parse_uuid};
use crate::fields::value::Value;

fn put_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = (number << 1 ^ number >> 63).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

impl Avro {
    pub fn rewrite(&self, bytes: &[u8], editor: &mut Editor, out: &mut Vec<u8>) -> Result<()> {
        if !self.is_raw() {
            return self.rewrite_encoded(bytes, editor, out);
        }
        let (mut before, mut after) = (Vec::new(), Vec::new());
        put_bytes(bytes, &mut before);
        self.rewrite_encoded(&before, editor, &mut after)?;
        out.extend_from_slice(Reader::new(self, &after).bytes()?);
        Ok(())
    }

    fn rewrite_encoded(&self, bytes: &[u8], editor: &mut Editor, out: &mut Vec<u8>) -> Result<()> {
        let scope = editor.selection.root();
        // A string or bytes may hold a whole object, whose fields a path would not reach.
        if editor.selection.needs_fields()
            && matches!(
                Reader::new(self, bytes).peek(self.root)?,
                Value::String(_) | Value::Bytes(_)
            )
        {
            return fail("it is a string or bytes, so it has no fields");
        }
        let mut writer = Writer { schema: self, reader: Reader::new(self, bytes), editor, out };
        writer.value_or_blank(self.root, scope, 0)?;
        writer.reader.finish()
    }

    /// Writes a value, or returns `None` if the type cannot hold it.
    pub fn encode(&self, node: u32, value: &Value, out: &mut Vec<u8>) -> Option<()> {
        match (self.type_of(node), value) {
            (Type::Null, Value::Null) => {}
            (Type::Boolean, Value::Bool(flag)) => out.push((*flag).into()),
            (Type::Int(count), _) => {
                put_long(i32::try_from(uncounted(value, *count)?).ok()?.into(), out)
            }
            (Type::Long(count), _) => put_long(uncounted(value, *count)?, out),
            (Type::Float, Value::Double(double)) => out.extend((*double as f32).to_le_bytes()),
            (Type::Double, Value::Double(double)) => out.extend(double.to_le_bytes()),
            (Type::String { is_uuid }, Value::String(text))
                if !is_uuid || parse_uuid(text).is_some() =>
            {
                put_bytes(text.as_bytes(), out);
            }
            (Type::Bytes(content), _) => put_bytes(&encode_content(value, *content, None)?, out),
            (Type::Fixed(size, content), _) => {
                out.extend(
                    encode_content(value, *content, Some(*size)).filter(|it| it.len() == *size)?,
                );
            }
            (Type::Enum(symbols), Value::String(symbol)) => {
                put_long(symbols.iter().position(|it| it == symbol)? as i64, out);
            }
            (Type::Union(branches), _) => {
                let holds = |branch: &u32| self.encode(*branch, value, &mut Vec::new()).is_some();
                let index = branches.iter().position(holds)?;
                put_long(index as i64, out);
                self.encode(branches[index], value, out)?;
            }
            _ => return None,
        }
        Some(())
    }

    /// Writes a value that depends only on the type.
    fn blank(&self, node: u32, depth: u32, steps: &mut Steps, out: &mut Vec<u8>) -> Result<()> {
        let depth = deeper(depth)?;
        match self.type_of(node) {
            Type::Null => {}
            Type::Float => out.extend([0; 4]),
            Type::Double => out.extend([0; 8]),
            Type::String { is_uuid: true } => put_bytes(format_uuid([0; 16]).as_bytes(), out),
            // Java refuses a decimal of no bytes.
            Type::Bytes(Content::Decimal { .. }) => put_bytes(&[0], out),
            Type::Bytes(Content::BigDecimal) => put_bytes(&[2, 0, 0], out),
            Type::Fixed(size, _) if *size > MAX_BLANK_BYTES => {
                return fail("a fixed type of over 64 KiB cannot be blanked");
            }
            Type::Fixed(size, _) => {
                steps.take(*size as u64 / 16)?;
                out.resize(out.len() + size, 0);
            }
            Type::Record(fields) => {
                steps.take(fields.len() as u64)?;
                fields.iter().try_for_each(|field| self.blank(field.node, depth, steps, out))?;
            }
            Type::Union(branches) => {
                // A record comes last, because it may contain this union.
                let rank = |(_, branch): &(usize, &u32)| match self.type_of(**branch) {
                    Type::Null => 0,
                    Type::Record(_) => 2,
                    _ => 1,
                };
                let Some((index, branch)) = branches.iter().enumerate().min_by_key(rank) else {
                    return fail("a union has no branches");
                };
                put_long(index as i64, out);
                self.blank(*branch, depth, steps, out)?;
            }
            // False, zero, the first symbol, or a length of zero.
            _ => out.push(0),
        }
        Ok(())
    }
}

fn uncounted(value: &Value, count: Count) -> Option<i64> {
    match (count, value) {
        (Count::Plain, _) => value.integer(),
        (Count::Timestamp { unit_nanos }, Value::Timestamp(nanos))
        | (Count::Duration { unit_nanos }, Value::Duration(nanos)) => {
            nanos.div_euclid(unit_nanos.into()).try_into().ok()
        }
        _ => None,
    }
}

fn encode_content(value: &Value, content: Content, size: Option<usize>) -> Option<Vec<u8>> {
    match (content, value) {
        (Content::Plain, Value::Bytes(bytes)) => Some(bytes.to_vec()),
        (Content::Uuid, Value::String(text)) => parse_uuid(text).map(Vec::from),
        (Content::Decimal { precision, scale }, Value::Decimal(decimal)) => {
            let unscaled = decimal.unscaled_at(scale)?;
            let digits = unscaled.unsigned_abs().checked_ilog10().map_or(1, |log| log + 1);
            let least = (128 - (unscaled ^ unscaled >> 127).leading_zeros() as usize) / 8 + 1;
            let size = size.unwrap_or(least);
            let byte = |index: usize| (unscaled >> (8 * index).min(127)) as u8;
            let fits = digits <= precision && (least..=MAX_BLANK_BYTES).contains(&size);
            fits.then(|| (0..size).rev().map(byte).collect())
        }
        _ => None,
    }
}

struct Writer<'w, 'a, 'v> {
    schema: &'w Avro,
    reader: Reader<'w>,
    editor: &'w mut Editor<'a, 'v>,
    out: &'w mut Vec<u8>,
}

impl Writer<'_, '_, '_> {
    fn value_or_blank(&mut self, node: u32, scope: Scope, depth: u32) -> Result<()> {
        if self.value(node, scope, depth)? {
            return Ok(());
        }
        self.schema.blank(node, depth, &mut self.reader.steps, self.out)
    }

    /// Returns false, having written nothing, if the value is to be blanked.
    fn value(&mut self, node: u32, scope: Scope, depth: u32) -> Result<bool> {
        let reader = self.reader;
        match self.editor.action(scope, || reader.peek(node))? {
            Action::Copy => self.out.extend_from_slice(self.reader.encoded(node, depth)?),
            Action::Enter => self.enter(node, scope, depth)?,
            Action::Blank => return self.reader.encoded(node, depth).map(|_| false),
            Action::Set { value, may_blank } => {
                self.reader.encoded(node, depth)?;
                if self.schema.encode(node, &value, self.out).is_none() {
                    return if may_blank { Ok(false) } else { Err(does_not_fit()) };
                }
            }
        }
        Ok(true)
    }

    fn enter(&mut self, node: u32, scope: Scope, depth: u32) -> Result<()> {
        let (start, mut count, mut blocks) = (self.out.len(), 0, Blocks::default());
        match self.schema.type_of(node) {
            Type::Union(branches) => {
                let before = self.reader.rest;
                let branch = *self.reader.choice(branches)?;
                self.out.extend_from_slice(&before[..before.len() - self.reader.rest.len()]);
                return self.enter(branch, scope, depth);
            }
            Type::Record(fields) => {
                self.reader.steps.take(fields.len() as u64)?;
                return fields.iter().try_for_each(|field| {
                    let scope = self.editor.selection.field(scope, &field.name, &field.aliases);
                    self.value_or_blank(field.node, scope, deeper(depth)?)
                        .map_err(|it| it.within(&field.name))
                });
            }
            Type::Array(item) => {
                while self.reader.has_item(&mut blocks)? {
                    self.value_or_blank(*item, scope, deeper(depth)?)?;
                    count += 1;
                }
            }
            Type::Map(values) => {
                while self.reader.has_item(&mut blocks)? {
                    let (key, entry) = (utf8(self.reader.bytes()?)?, self.out.len());
                    put_bytes(key.as_bytes(), self.out);
                    let scope = self.editor.selection.field(scope, key, &[]);
                    match self.value(*values, scope, deeper(depth)?)? {
                        true => count += 1,
                        false => self.out.truncate(entry),
                    }
                }
            }
            _ => return fail("a scalar has no fields"),
        }
        // The items go in one block, whose count comes before them.
        if count > 0 {
            let end = self.out.len();
            put_long(count, self.out);
            let count_bytes = self.out.len() - end;
            self.out[start..].rotate_right(count_bytes);
        }
        self.out.push(0);
        Ok(())
    }
}
