//! A Protobuf schema, as tables of messages and fields, read from a `FileDescriptorSet`.

use std::collections::BTreeMap;
use std::ops::Range;

use super::plain::Expected;
use super::wire::{self, Occurrence, Wire, take_varint, unzigzag};
use crate::fields::enum_type::EnumType;
use crate::fields::error::{Result, Unreadable, fail, utf8};
use crate::fields::limits::deeper;
use crate::fields::name_hints::NameHints;

#[derive(Default)]
pub struct Protobuf {
    pub messages: Vec<Message>,
    /// Those of all messages. Each message's are together, in the order of their numbers.
    pub fields: Vec<Field>,
    pub enums: Vec<EnumType>,
    /// The outermost messages of the schema's own file.
    pub top: Vec<u32>,
    /// For each message, what its fields must be like.
    pub tables: Vec<Vec<Expected>>,
    pub hints: NameHints,
}

pub struct Message {
    pub name: String,
    pub fields: Range<usize>,
    pub nested: Vec<u32>,
    pub role: Role,
    pub standing: Standing,
    pub has_required: bool,
}

impl Message {
    pub fn full_name(&self) -> &str {
        &self.name[1..]
    }
}

/// How likely a message is to be a whole payload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Inner,
    /// Every message that has it as a field has no other, as with a batch or a reply.
    Wrapped,
    /// It is its file's first, or no field of another.
    Outermost,
}

/// Some messages stand for a simpler value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    MapEntry,
    Wrapper,
    Timestamp,
    Duration,
    /// Unscaled bytes, a precision and a scale.
    BinaryDecimal,
    TextDecimal,
}

pub struct Field {
    pub name: String,
    pub number: u32,
    /// Its position in [`Protobuf::fields`].
    pub index: u32,
    pub kind: Kind,
    /// The wire type of one value.
    pub wire: Wire,
    pub label: Label,
    pub oneof: Option<u32>,
    /// The default of a number, as on the wire, and that of a string or bytes.
    pub default: (u64, Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// Being left out is the same as being zero.
    Implicit,
    Optional,
    Required,
    Repeated,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int32,
    Int64,
    Sint32,
    Sint64,
    Uint32,
    Uint64,
    Float,
    Double,
    String,
    Bytes,
    Enum(u32),
    Message(u32),
}

/// What the number in an object, a list or a shape stands for.
#[derive(Clone, Copy)]
pub enum Node<'a> {
    Message(u32),
    Field(&'a Field),
    /// One value of a repeated field.
    Item(&'a Field),
}

impl Field {
    /// Whether the occurrence is several values in one.
    #[inline(always)]
    pub fn is_packed(&self, occurrence: &Occurrence) -> Result<bool> {
        match (occurrence.wire, self.wire) {
            (found, wanted) if found == wanted => Ok(false),
            (Wire::Sized, Wire::Varint | Wire::Fixed32 | Wire::Fixed64)
                if self.label == Label::Repeated =>
            {
                Ok(true)
            }
            _ => Err(Unreadable::new("its wire type is not the schema's").within(&self.name)),
        }
    }

    #[inline]
    pub fn for_each_value<'a>(
        &self,
        occurrence: Occurrence<'a>,
        mut visit: impl FnMut(Occurrence<'a>) -> Result<()>,
    ) -> Result<()> {
        if !self.is_packed(&occurrence)? {
            return visit(occurrence);
        }
        let mut rest = occurrence.bytes;
        while !rest.is_empty() {
            visit(Occurrence::take_value(&mut rest, self.number, self.wire, 0)?)?;
        }
        Ok(())
    }

    pub fn default_occurrence(&self) -> Occurrence<'_> {
        Occurrence {
            number: self.number,
            wire: self.wire,
            bits: self.default.0,
            bytes: &self.default.1,
        }
    }
}

impl Protobuf {
    #[inline(always)]
    pub fn message(&self, message: u32) -> &Message {
        &self.messages[message as usize]
    }

    #[inline(always)]
    pub fn fields_of(&self, message: u32) -> &[Field] {
        &self.fields[self.message(message).fields.clone()]
    }

    #[inline(always)]
    pub fn numbered(&self, message: u32, number: u32) -> Option<&Field> {
        let fields = self.fields_of(message);
        // Most messages number their fields from 1 with no gaps.
        let guess = fields.get(number as usize - 1).filter(|field| field.number == number);
        guess.or_else(|| Some(&fields[fields.binary_search_by_key(&number, |it| it.number).ok()?]))
    }

    /// The key and the value of a map field's entries.
    pub fn map_entry(&self, field: &Field) -> Option<(&Field, &Field)> {
        let Kind::Message(entry) = field.kind else { return None };
        match self.fields_of(entry) {
            [key, value] if self.message(entry).role == Role::MapEntry => Some((key, value)),
            _ => None,
        }
    }

    pub fn number_of(node: Node) -> u32 {
        match node {
            Node::Message(message) => message * 3,
            Node::Field(field) => field.index * 3 + 1,
            Node::Item(field) => field.index * 3 + 2,
        }
    }

    #[inline]
    pub fn node(&self, number: u32) -> Node<'_> {
        match number % 3 {
            0 => Node::Message(number / 3),
            1 => Node::Field(&self.fields[number as usize / 3]),
            _ => Node::Item(&self.fields[number as usize / 3]),
        }
    }

    /// Reads the indexes that follow a schema's id, and returns the message that they name.
    #[inline]
    pub fn take_message(&self, rest: &mut &[u8]) -> Result<u32> {
        let count = unzigzag(take_varint(rest)?);
        let (mut choices, mut chosen) = (&self.top, self.top.first().filter(|_| count >= 0));
        for _ in 0..count {
            chosen =
                usize::try_from(unzigzag(take_varint(rest)?)).ok().and_then(|it| choices.get(it));
            let Some(message) = chosen else { break };
            choices = &self.message(*message).nested;
        }
        match chosen {
            Some(&message) if self.message(message).role != Role::MapEntry => Ok(message),
            _ => fail("its message indexes name no message of the schema"),
        }
    }

    fn rank_messages(&mut self) {
        for outer in 0..self.messages.len() {
            let fields = &self.fields[self.messages[outer].fields.clone()];
            for field in fields {
                if let Kind::Message(inner) = field.kind
                    && inner as usize != outer
                    && self.top.first() != Some(&inner)
                {
                    let inner = &mut self.messages[inner as usize];
                    let is_wrapped = fields.len() == 1 && inner.role != Role::MapEntry;
                    let standing = if is_wrapped { Standing::Wrapped } else { Standing::Inner };
                    inner.standing = inner.standing.min(standing);
                }
            }
        }
    }

    pub fn parse(file_set: &[u8]) -> Result<Self> {
        let mut parser = Parser::default();
        for file in all(file_set, 1)? {
            let (package, is_proto3) = (text(file, 2)?, text(file, 12)? == "proto3");
            let scope = if package.is_empty() { String::new() } else { format!(".{package}") };
            parser.declare_enums(&all(file, 5)?, &scope)?;
            parser.schema.top = parser.declare_messages(&all(file, 4)?, &scope, is_proto3, 0)?;
        }
        parser.define_fields()
    }
}

// The numbers below are those of `descriptor.proto`.

fn all(descriptor: &[u8], number: u32) -> Result<Vec<&[u8]>> {
    let mut found = Vec::new();
    wire::for_each(descriptor, |it| {
        found.extend((it.number == number).then_some(it.bytes));
        Ok(())
    })?;
    Ok(found)
}

fn text(descriptor: &[u8], number: u32) -> Result<&str> {
    utf8(wire::last(descriptor, number)?.map_or(&[], |it| it.bytes))
}

fn bits(descriptor: &[u8], number: u32) -> Result<Option<u64>> {
    Ok(wire::last(descriptor, number)?.map(|it| it.bits))
}

#[derive(Default)]
struct Parser<'a> {
    schema: Protobuf,
    by_full_name: BTreeMap<String, Kind>,
    /// For each message, its descriptor and whether its file is proto3.
    descriptors: Vec<(&'a [u8], bool)>,
}

impl<'a> Parser<'a> {
    fn declare_enums(&mut self, descriptors: &[&[u8]], scope: &str) -> Result<()> {
        for descriptor in descriptors {
            let value = |it| Ok((bits(it, 2)?.unwrap_or(0) as i32, text(it, 1)?.to_owned()));
            let kind = Kind::Enum(self.schema.enums.len() as u32);
            let full_name = format!("{scope}.{}", text(descriptor, 1)?);
            self.by_full_name.insert(full_name.clone(), kind);
            let symbols = all(descriptor, 2)?.into_iter().map(value).collect::<Result<_>>()?;
            self.schema.enums.push(EnumType { full_name, symbols });
        }
        Ok(())
    }

    fn declare_messages(
        &mut self,
        descriptors: &[&'a [u8]],
        scope: &str,
        is_proto3: bool,
        depth: u32,
    ) -> Result<Vec<u32>> {
        let mut declared = Vec::new();
        for &descriptor in descriptors {
            let name = format!("{scope}.{}", text(descriptor, 1)?);
            self.declare_enums(&all(descriptor, 4)?, &name)?;
            let nested =
                self.declare_messages(&all(descriptor, 3)?, &name, is_proto3, deeper(depth)?)?;
            let options = all(descriptor, 7)?.concat();
            let role = if bits(&options, 7)? == Some(1) { Role::MapEntry } else { role_of(&name) };
            let message = self.schema.messages.len() as u32;
            self.by_full_name.insert(name.clone(), Kind::Message(message));
            self.schema.messages.push(Message {
                name,
                fields: 0..0,
                nested,
                role,
                standing: Standing::Outermost,
                has_required: false,
            });
            self.descriptors.push((descriptor, is_proto3));
            declared.push(message);
        }
        Ok(declared)
    }

    fn define_fields(mut self) -> Result<Protobuf> {
        for (index, (descriptor, is_proto3)) in
            std::mem::take(&mut self.descriptors).into_iter().enumerate()
        {
            let mut by_number = BTreeMap::new();
            for field in all(descriptor, 2)? {
                by_number.insert(bits(field, 3)?.unwrap_or(0) as u32, field);
            }
            let first = self.schema.fields.len();
            for (number, field) in by_number {
                let field = self.field(field, number, is_proto3)?;
                self.schema.fields.push(field);
            }
            let (message, fields) =
                (&mut self.schema.messages[index], &self.schema.fields[first..]);
            message.fields = first..first + fields.len();
            message.has_required = fields.iter().any(|field| field.label == Label::Required);
            // A schema can bring its own file under a well-known name.
            let is_scalar = |field: &Field| {
                field.label != Label::Repeated && !matches!(field.kind, Kind::Message(_))
            };
            if message.role != Role::MapEntry
                && (fields.is_empty() || !fields.iter().all(is_scalar))
            {
                message.role = Role::Plain;
            }
        }
        self.schema.rank_messages();
        let messages = 0..self.schema.messages.len() as u32;
        self.schema.tables = messages.map(|message| self.schema.expectations(message)).collect();
        Ok(self.schema)
    }

    fn field(&self, descriptor: &[u8], number: u32, is_proto3: bool) -> Result<Field> {
        let (kind, wire) = match bits(descriptor, 5)?.unwrap_or(0) {
            1 => (Kind::Double, Wire::Fixed64),
            2 => (Kind::Float, Wire::Fixed32),
            3 => (Kind::Int64, Wire::Varint),
            4 => (Kind::Uint64, Wire::Varint),
            5 => (Kind::Int32, Wire::Varint),
            6 => (Kind::Uint64, Wire::Fixed64),
            7 => (Kind::Uint32, Wire::Fixed32),
            8 => (Kind::Bool, Wire::Varint),
            9 => (Kind::String, Wire::Sized),
            12 => (Kind::Bytes, Wire::Sized),
            13 => (Kind::Uint32, Wire::Varint),
            15 => (Kind::Int32, Wire::Fixed32),
            16 => (Kind::Int64, Wire::Fixed64),
            17 => (Kind::Sint32, Wire::Varint),
            18 => (Kind::Sint64, Wire::Varint),
            code => match (self.by_full_name.get(text(descriptor, 6)?), code) {
                (Some(&kind @ Kind::Enum(_)), _) => (kind, Wire::Varint),
                (Some(&kind), 10) => (kind, Wire::Group),
                (Some(&kind), _) => (kind, Wire::Sized),
                (None, _) => {
                    return Err(Unreadable::new(format!(
                        "the type `{}` is not defined",
                        text(descriptor, 6)?
                    )));
                }
            },
        };
        let oneof = bits(descriptor, 9)?.map(|index| index as u32);
        let label = match bits(descriptor, 4)? {
            Some(3) => Label::Repeated,
            Some(2) => Label::Required,
            _ if !is_proto3 || oneof.is_some() || matches!(kind, Kind::Message(_)) => {
                Label::Optional
            }
            _ => Label::Implicit,
        };
        let (name, index) = (text(descriptor, 1)?.into(), self.schema.fields.len() as u32);
        let default = self.default_of(kind, text(descriptor, 7)?);
        Ok(Field { name, number, index, kind, wire, label, oneof, default })
    }

    fn default_of(&self, kind: Kind, text: &str) -> (u64, Vec<u8>) {
        let integer = text.parse::<i128>().unwrap_or(0);
        let bits = match kind {
            Kind::String => return (0, text.into()),
            Kind::Bytes => return (0, unescape(text)),
            Kind::Bool => (text == "true").into(),
            Kind::Float => text.parse().map_or(0, f32::to_bits).into(),
            Kind::Double => text.parse().map_or(0, f64::to_bits),
            Kind::Sint32 | Kind::Sint64 => (integer << 1 ^ integer >> 127) as u64,
            Kind::Enum(index) => {
                let of = &self.schema.enums[index as usize];
                of.number(text).or(of.symbols.first().map(|it| it.0)).unwrap_or(0) as u64
            }
            _ => integer as u64,
        };
        (bits, Vec::new())
    }
}

fn role_of(full_name: &str) -> Role {
    match (
        full_name,
        full_name.strip_prefix(".google.protobuf.").and_then(|it| it.strip_suffix("Value")),
    ) {
        (
            _,
            Some(
                "Bool" | "Bytes" | "Double" | "Float" | "Int32" | "Int64" | "String" | "UInt32"
                | "UInt64",
            ),
        ) => Role::Wrapper,
        (".google.protobuf.Timestamp", _) => Role::Timestamp,
        (".google.protobuf.Duration", _) => Role::Duration,
        (".confluent.type.Decimal", _) => Role::BinaryDecimal,
        (".google.type.Decimal", _) => Role::TextDecimal,
        _ => Role::Plain,
    }
}

/// A descriptor writes the default of a `bytes` field with C's escapes.
fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, size) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', other, ..] => (other, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[size..];
    }
    bytes
}
