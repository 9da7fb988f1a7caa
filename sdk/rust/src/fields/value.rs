//! A field's value, the same in every format.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use super::decimal::Decimal;
use super::enum_type::EnumType;
use super::error::{Result, fail};
use super::record_type::RecordType;

/// A union has the value of its branch.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// An unsigned Protobuf field, or a JSON number that is too large for `Int`.
    Uint(u64),
    Double(f64),
    Decimal(Decimal),
    /// Also a UUID, or the symbol of an Avro enum.
    String(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Nanoseconds since the Unix epoch. A date is its midnight in UTC.
    Timestamp(i128),
    /// In nanoseconds. A time of day is the time since midnight.
    Duration(i128),
    /// A Protobuf enum. The name is empty for a number that the schema lacks.
    Enum {
        name: &'a str,
        number: i32,
        of: &'a EnumType,
    },
    List(List<'a>),
    /// A record, a message, a map or a JSON object.
    Object(Object<'a>),
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(text.into())
    }
}

impl Value<'_> {
    pub fn number(&self) -> Option<Number> {
        match *self {
            Self::Int(int) => Some(Number::Integer(int.into())),
            Self::Uint(uint) => Some(Number::Integer(uint.into())),
            Self::Double(double) => Some(Number::Double(double)),
            Self::Decimal(decimal) => Some(Number::Decimal(decimal)),
            _ => None,
        }
    }

    pub(super) fn integer<T: TryFrom<i128>>(&self) -> Option<T> {
        if let Number::Integer(integer) = self.number()? { integer.try_into().ok() } else { None }
    }

    /// From a big-endian integer in two's complement. One of over 38 digits becomes a double.
    pub(super) fn from_unscaled(bytes: &[u8], scale: i32) -> Result<Self> {
        let sign = bytes.first().map_or(0, |first| i128::from(first.cast_signed() >> 7));
        let unscaled = bytes.iter().try_fold(sign, |all, byte| {
            (all << 8 >> 8 == all).then_some(all << 8 | i128::from(*byte))
        });
        let Some(decimal) = Decimal::new(unscaled.unwrap_or(1), scale) else {
            return fail("a decimal's scale is beyond 400");
        };
        if unscaled.is_some() {
            return Ok(Self::Decimal(decimal));
        }
        let rounded = bytes.iter().fold(sign as f64, |all, byte| all * 256.0 + f64::from(*byte));
        Ok(Self::Double(rounded * decimal.to_f64()))
    }
}

/// A number of any type. Numbers compare by their value, with no rounding.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Double(f64),
    Decimal(Decimal),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Double(double) => double,
            Self::Decimal(decimal) => decimal.to_f64(),
        }
    }

    /// `None` for a NaN or an infinity.
    pub fn to_decimal(self) -> Option<Decimal> {
        match self {
            Self::Integer(integer) => Some(integer.into()),
            Self::Double(double) => Decimal::from_f64(double),
            Self::Decimal(decimal) => Some(decimal),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (*self, *other) {
            (Self::Integer(one), Self::Integer(other)) => Some(one.cmp(&other)),
            (Self::Double(one), Self::Double(other)) => one.partial_cmp(&other),
            (Self::Double(_), _) => other.partial_cmp(self).map(Ordering::reverse),
            (Self::Integer(one), Self::Double(other)) => match (one as f64).partial_cmp(&other)? {
                Ordering::Equal => Some(one.cmp(&(other as i128))),
                order => Some(order),
            },
            (Self::Decimal(one), Self::Double(other)) => match one.short_f64() {
                Some(one) => one.partial_cmp(&other),
                None if !other.is_finite() => 0_f64.partial_cmp(&other),
                None => Some(one.cmp(&Decimal::from_f64(other)?)),
            },
            (one, other) => Some(one.to_decimal()?.cmp(&other.to_decimal()?)),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

/// Reads the objects and lists of one format. `node` is its own number for their type.
pub(super) trait Layout {
    fn get<'a>(&'a self, node: u32, bytes: &'a [u8], name: &str) -> Result<Option<Value<'a>>>;
    fn record_without(&self, _node: u32, _field: &str) -> Option<RecordType<'_>> {
        None
    }
    fn has_number(&self, _bytes: &[u8], _number: u32) -> Result<bool> {
        Ok(false)
    }
    fn has(&self, node: u32, bytes: &[u8], name: &str) -> Result<bool>;
    fn entries<'a>(&'a self, node: u32, bytes: &'a [u8]) -> Result<Vec<(Value<'a>, Value<'a>)>>;
    fn items<'a>(&'a self, node: u32, bytes: &'a [u8]) -> Result<Vec<Value<'a>>>;
}

/// A part of a payload that is not decoded yet.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub layout: &'a dyn Layout,
    pub node: u32,
    pub bytes: &'a [u8],
}

impl fmt::Debug for Encoded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes.len())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Object<'a>(pub(super) Encoded<'a>);

impl<'a> Object<'a> {
    /// The field of this name or Avro alias. A Protobuf field that is not set has its default.
    #[inline]
    pub fn get(&self, name: &str) -> Result<Option<Value<'a>>> {
        self.0.layout.get(self.0.node, self.0.bytes, name)
    }

    /// Whether the field is there, and is neither a null in Avro nor unset in Protobuf.
    pub fn has(&self, name: &str) -> Result<bool> {
        self.0.layout.has(self.0.node, self.0.bytes, name)
    }

    /// Whether it is a Protobuf message with a field of this number, which need not be declared.
    pub fn has_number(&self, number: u32) -> Result<bool> {
        self.0.layout.has_number(self.0.bytes, number)
    }

    /// Its Avro record or Protobuf message, if that declares no such field. The field may be there
    /// under [another name](RecordType::own_name).
    #[inline]
    pub fn record_without(&self, field: &str) -> Option<RecordType<'a>> {
        self.0.layout.record_without(self.0.node, field)
    }

    /// The names and values of the fields, less the Protobuf fields that are not set.
    pub fn entries(&self) -> Result<Vec<(Value<'a>, Value<'a>)>> {
        self.0.layout.entries(self.0.node, self.0.bytes)
    }

    /// The most bytes that one of these methods reads.
    pub fn size_bytes(&self) -> usize {
        self.0.bytes.len()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct List<'a>(pub(super) Encoded<'a>);

impl<'a> List<'a> {
    pub fn items(&self) -> Result<Vec<Value<'a>>> {
        self.0.layout.items(self.0.node, self.0.bytes)
    }
}

/// Refuses a map that repeats a key, because consumers differ on which entry counts.
pub(super) fn refuse_repeats(entries: &[(Value, Value)]) -> Result<()> {
    let mut seen = std::collections::BTreeSet::new();
    if entries.iter().all(|(key, _)| seen.insert(key_text(key))) {
        Ok(())
    } else {
        fail(REPEATED_NAME)
    }
}

pub(super) const REPEATED_NAME: &str = "an object or a map repeats a name";

/// A map's key, as a path names it.
pub(super) fn key_text<'a>(key: &'a Value) -> Cow<'a, str> {
    match key {
        Value::String(text) => Cow::Borrowed(text),
        Value::Bool(flag) => flag.to_string().into(),
        other => other.integer::<i128>().unwrap_or_default().to_string().into(),
    }
}

#[test]
fn numbers_of_different_types_compare_without_rounding() {
    let decimal = |text| Number::Decimal(Decimal::parse(text).unwrap());
    assert!(Number::Integer((1 << 53) + 1) > Number::Double((1_u64 << 53) as f64));
    assert!(Number::Integer(i64::MAX.into()) < Number::Double(i64::MAX as f64));
    assert!(decimal("19.99") == Number::Double(19.99) && decimal("20.00") == Number::Integer(20));
    assert!(Number::Double(0.1) < decimal("0.100000000000000000001"));
    assert!(decimal("1e-30") < Number::Double(f64::INFINITY));
    assert_eq!(decimal("1").partial_cmp(&Number::Double(f64::NAN)), None);
}
