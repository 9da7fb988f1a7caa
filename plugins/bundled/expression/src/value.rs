//! The values of an evaluation, and the budget that it has for working on them.

use std::borrow::Cow;
use std::fmt;
use std::ops::BitOr;
use std::rc::Rc;

use tidegate_sdk::Record;
use tidegate_sdk::fields::{Decimal, EnumType, Number, Object, Value};

use crate::fault::{Fault, Outcome};

pub type Entries<'a> = Rc<Vec<(Val<'a>, Val<'a>)>>;

#[derive(Clone)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Decimal(Decimal),
    String(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// In nanoseconds, as is a duration.
    Timestamp(i128),
    Duration(i128),
    /// It equals both its name and its number.
    Enum {
        name: &'a str,
        number: i32,
        of: &'a EnumType,
    },
    List(Rc<Vec<Val<'a>>>),
    Map(Entries<'a>),
    Object(Object<'a>),
    Headers(&'a Record<'a>),
    Type(Kinds),
}

/// A set of types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kinds(u16);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const NULL: Self = Self(1);
    pub const BOOL: Self = Self(1 << 1);
    pub const INT: Self = Self(1 << 2);
    pub const UINT: Self = Self(1 << 3);
    pub const DOUBLE: Self = Self(1 << 4);
    pub const DECIMAL: Self = Self(1 << 5);
    pub const STRING: Self = Self(1 << 6);
    pub const BYTES: Self = Self(1 << 7);
    pub const TIMESTAMP: Self = Self(1 << 8);
    pub const DURATION: Self = Self(1 << 9);
    pub const LIST: Self = Self(1 << 10);
    pub const MAP: Self = Self(1 << 11);
    pub const TYPE: Self = Self(1 << 12);
    pub const ANY: Self = Self((1 << 13) - 1);
    pub const NUMBER: Self = Self::INT.or(Self::UINT).or(Self::DOUBLE).or(Self::DECIMAL);
    pub const TEXT: Self = Self::STRING.or(Self::BYTES);
    pub const TIME: Self = Self::TIMESTAMP.or(Self::DURATION);
    pub const NESTED: Self = Self::LIST.or(Self::MAP);
    /// What has a form as text, and an order.
    pub const KEY: Self = Self::NUMBER.or(Self::TEXT).or(Self::TIME).or(Self::BOOL);

    const NAMES: [&str; 13] = [
        "null_type",
        "bool",
        "int",
        "uint",
        "double",
        "decimal",
        "string",
        "bytes",
        "timestamp",
        "duration",
        "list",
        "map",
        "type",
    ];

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|it| *it == name).map(|bit| Self(1 << bit))
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.or(other)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_number = self.or(Self::NUMBER) == *self;
        let own = if is_number { self.0 & !Self::NUMBER.0 } else { self.0 };
        let names = Self::NAMES.iter().enumerate().filter(|(bit, _)| own >> bit & 1 == 1);
        let names = names
            .map(|(_, name)| name.trim_end_matches("_type"))
            .chain(is_number.then_some("number"));
        f.write_str(&names.collect::<Vec<_>>().join(" or "))
    }
}

impl<'a> Val<'a> {
    pub fn kind(&self) -> Kinds {
        match self {
            Self::Null => Kinds::NULL,
            Self::Bool(_) => Kinds::BOOL,
            Self::Int(_) | Self::Enum { .. } => Kinds::INT,
            Self::Uint(_) => Kinds::UINT,
            Self::Double(_) => Kinds::DOUBLE,
            Self::Decimal(_) => Kinds::DECIMAL,
            Self::String(_) => Kinds::STRING,
            Self::Bytes(_) => Kinds::BYTES,
            Self::Timestamp(_) => Kinds::TIMESTAMP,
            Self::Duration(_) => Kinds::DURATION,
            Self::List(_) => Kinds::LIST,
            Self::Map(_) | Self::Object(_) | Self::Headers(_) => Kinds::MAP,
            Self::Type(_) => Kinds::TYPE,
        }
    }

    pub fn number(&self) -> Option<Number> {
        match *self {
            Self::Int(int) => Some(Number::Integer(int.into())),
            Self::Uint(uint) => Some(Number::Integer(uint.into())),
            Self::Enum { number, .. } => Some(Number::Integer(number.into())),
            Self::Double(double) => Some(Number::Double(double)),
            Self::Decimal(decimal) => Some(Number::Decimal(decimal)),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            Self::Enum { name, .. } => Some(name),
            _ => None,
        }
    }

    /// Those of a string too, because a header or a key is one only if it happens to be UTF-8.
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { self.text().map(str::as_bytes) }
    }

    /// Its Protobuf enum, or for a list the one of all its items.
    #[inline]
    pub fn enum_type(&self, budget: &mut Budget) -> Outcome<Option<&'a EnumType>> {
        let own = |it: &Self| if let Self::Enum { of, .. } = it { Some(*of) } else { None };
        let Self::List(items) = self else { return Ok(own(self)) };
        let Some(first) = items.first().and_then(own) else { return Ok(None) };
        budget.spend(items.len())?;
        Ok(items
            .iter()
            .all(|it| own(it).is_some_and(|of| std::ptr::eq(of, first)))
            .then_some(first))
    }

    /// The bytes that a clone copies.
    pub fn owned_bytes(&self) -> usize {
        match self {
            Self::String(Cow::Owned(text)) => text.len(),
            Self::Bytes(Cow::Owned(bytes)) => bytes.len(),
            _ => 0,
        }
    }

    /// A copy that allocates nothing.
    #[inline]
    pub fn lend(&'a self) -> Self {
        match self {
            Self::Int(int) => Self::Int(*int),
            Self::String(text) => Self::String(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Self::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    pub fn header(value: Option<&'a [u8]>) -> Self {
        value.map_or(Self::Null, |it| {
            str::from_utf8(it).map_or(Self::Bytes(it.into()), |text| Self::String(text.into()))
        })
    }

    #[inline]
    pub fn from_field(value: Value<'a>, budget: &mut Budget) -> Outcome<Self> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(int) => Self::Int(int),
            Value::Uint(uint) => Self::Uint(uint),
            Value::Double(double) => Self::Double(double),
            Value::Decimal(decimal) => Self::Decimal(decimal),
            Value::String(text) => Self::String(text),
            Value::Bytes(bytes) => Self::Bytes(bytes),
            Value::Timestamp(nanos) => Self::Timestamp(nanos),
            Value::Duration(nanos) => Self::Duration(nanos),
            Value::Enum { name, number, of } => Self::Enum { name, number, of },
            Value::Object(object) => Self::Object(object),
            Value::List(list) => Self::from_items(list.items()?, budget, 0)?,
        })
    }

    fn from_items(items: Vec<Value<'a>>, budget: &mut Budget, depth: u32) -> Outcome<Self> {
        if depth == MAX_DEPTH {
            return Err(too_deep());
        }
        budget.keep(items.len() * size_of::<Self>())?;
        let mut all = Vec::with_capacity(items.len());
        for item in items {
            all.push(match item {
                Value::List(inner) => Self::from_items(inner.items()?, budget, depth + 1)?,
                other => Self::from_field(other, budget)?,
            });
        }
        Ok(Self::List(all.into()))
    }

    /// The entries of a map of any sort. Of several headers with one name, the last counts.
    pub fn entries(&self, budget: &mut Budget) -> Outcome<Option<Entries<'a>>> {
        let mut all: Vec<(Self, Self)> = Vec::new();
        match self {
            Self::Map(entries) => return Ok(Some(entries.clone())),
            Self::Object(object) => {
                budget.read(object.size_bytes())?;
                for (key, value) in object.entries()? {
                    budget.keep(size_of::<(Self, Self)>())?;
                    all.push((Self::from_field(key, budget)?, Self::from_field(value, budget)?));
                }
            }
            Self::Headers(record) => {
                for (name, value) in record.headers() {
                    budget.spend(1 + all.len())?;
                    all.retain(|(earlier, _)| earlier.text() != Some(&name));
                    all.push((Self::String(name), Self::header(value)));
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(all.into()))
    }
}

pub const MAX_DEPTH: u32 = 100;

pub fn too_deep() -> Fault {
    Fault::unreadable("the record is nested more than 100 levels deep".into())
}

/// What is left for one record.
pub struct Budget {
    steps: usize,
    memory_bytes: usize,
}

impl Budget {
    pub fn for_record(size_bytes: usize) -> Self {
        Self { steps: size_bytes.saturating_mul(20).saturating_add(10_000), memory_bytes: 16 << 20 }
    }

    #[inline(always)]
    pub fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.steps = self.steps.checked_sub(steps).ok_or_else(too_many_steps)?;
        Ok(())
    }

    /// Pays for a pass over some bytes.
    #[inline(always)]
    pub fn read(&mut self, size_bytes: usize) -> Outcome<()> {
        self.spend(size_bytes / 16)
    }

    /// Pays for new values. Freed memory is not given back, which keeps the count simple.
    pub fn keep(&mut self, size_bytes: usize) -> Outcome<()> {
        let spent = || Fault::unreadable("the expression makes more than 16 MiB of values".into());
        self.memory_bytes = self.memory_bytes.checked_sub(size_bytes).ok_or_else(spent)?;
        self.read(size_bytes)
    }
}

#[cold]
fn too_many_steps() -> Fault {
    Fault::unreadable(
        "the expression takes more than 10,000 steps, plus 20 for each byte of the record".into(),
    )
}
