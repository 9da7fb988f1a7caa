//! Comparison, arithmetic and indexing.
//!
//! Unlike in CEL itself, numbers of different types can be added and multiplied. In JSON, one
//! field may be `10` in one record and `10.5` in the next.

use std::cmp::Ordering;

use tidegate_sdk::fields::Number;

use crate::fault::{Fault, Outcome, or_undefined};
use crate::time;
use crate::value::{Budget, MAX_DEPTH, Val, too_deep};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Index,
}

const OVERFLOW: &str = "the result is out of range";

#[cold]
fn mismatch(left: &Val, right: &Val) -> Fault {
    Fault::undefined(format!("the operator does not take {} and {}", left.kind(), right.kind()))
}

impl Operator {
    /// `None` unless it is a comparison.
    #[inline(always)]
    pub fn holds_for(self, order: Ordering) -> Option<bool> {
        match self {
            Self::Less => Some(order.is_lt()),
            Self::LessOrEqual => Some(order.is_le()),
            Self::Greater => Some(order.is_gt()),
            Self::GreaterOrEqual => Some(order.is_ge()),
            Self::Equal => Some(order.is_eq()),
            Self::NotEqual => Some(order.is_ne()),
            _ => None,
        }
    }

    #[inline]
    pub fn apply<'a>(
        self,
        left: &Val<'a>,
        right: &Val<'a>,
        budget: &mut Budget,
    ) -> Outcome<Val<'a>> {
        match self {
            Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual => {
                let order = compare(left, right, budget)?;
                Ok(Val::Bool(order.and_then(|it| self.holds_for(it)) == Some(true)))
            }
            Self::Equal => Ok(Val::Bool(equal(left, right, budget, 0)?)),
            Self::NotEqual => Ok(Val::Bool(!equal(left, right, budget, 0)?)),
            Self::In => contains(right, left, budget).map(Val::Bool),
            Self::Index => index(left, right, budget),
            _ => self.arithmetic(left, right, budget),
        }
    }

    #[inline(never)]
    fn arithmetic<'a>(
        self,
        left: &Val<'a>,
        right: &Val<'a>,
        budget: &mut Budget,
    ) -> Outcome<Val<'a>> {
        if let (Some(one), Some(other)) = (left.number(), right.number()) {
            let is_unsigned = matches!((left, right), (Val::Uint(_), Val::Uint(_)));
            return match self.calculate(one, other)? {
                Number::Integer(it) if is_unsigned => {
                    or_undefined(it.try_into().ok().map(Val::Uint), OVERFLOW)
                }
                Number::Integer(it) => {
                    let may_be_unsigned =
                        matches!((left, right), (Val::Uint(_), _) | (_, Val::Uint(_)));
                    let unsigned = || it.try_into().ok().filter(|_| may_be_unsigned).map(Val::Uint);
                    or_undefined(it.try_into().ok().map(Val::Int).or_else(unsigned), OVERFLOW)
                }
                Number::Double(double) => Ok(Val::Double(double)),
                Number::Decimal(decimal) => Ok(Val::Decimal(decimal)),
            };
        }
        let timestamp = |nanos| or_undefined(time::timestamp(nanos).map(Val::Timestamp), OVERFLOW);
        let duration = |nanos| or_undefined(time::duration(nanos).map(Val::Duration), OVERFLOW);
        match (self, left, right) {
            (Self::Add, Val::Timestamp(one), Val::Duration(other))
            | (Self::Add, Val::Duration(one), Val::Timestamp(other)) => timestamp(one + other),
            (Self::Add, Val::Duration(one), Val::Duration(other)) => duration(one + other),
            (Self::Subtract, Val::Timestamp(one), Val::Duration(other)) => timestamp(one - other),
            (Self::Subtract, Val::Timestamp(one), Val::Timestamp(other))
            | (Self::Subtract, Val::Duration(one), Val::Duration(other)) => duration(one - other),
            (Self::Add, Val::List(one), Val::List(other)) => {
                one.iter().chain(&**other).try_for_each(|it| {
                    budget.keep(size_of::<Val>() + it.bytes().map_or(0, <[u8]>::len))
                })?;
                Ok(Val::List([&one[..], other].concat().into()))
            }
            _ => {
                let (Self::Add, Some(one), Some(other)) = (self, left.bytes(), right.bytes())
                else {
                    return Err(mismatch(left, right));
                };
                budget.keep(one.len() + other.len())?;
                Ok(match (left.text(), right.text()) {
                    (Some(one), Some(other)) => Val::String([one, other].concat().into()),
                    _ => Val::Bytes([one, other].concat().into()),
                })
            }
        }
    }

    fn calculate(self, one: Number, other: Number) -> Outcome<Number> {
        match (one, other) {
            (Number::Integer(_), Number::Integer(0))
                if matches!(self, Self::Divide | Self::Remainder) =>
            {
                Err(Fault::undefined("it divides by zero"))
            }
            (Number::Integer(one), Number::Integer(other)) => {
                let result = match self {
                    Self::Add => Some(one + other),
                    Self::Subtract => Some(one - other),
                    Self::Multiply => one.checked_mul(other),
                    Self::Divide => Some(one / other),
                    _ => Some(one % other).filter(|_| (one, other) != (i64::MIN.into(), -1)),
                };
                or_undefined(result.map(Number::Integer), OVERFLOW)
            }
            (Number::Decimal(_), _) | (_, Number::Decimal(_)) if self != Self::Divide => {
                let result =
                    one.to_decimal().zip(other.to_decimal()).and_then(|(one, other)| match self {
                        Self::Add => one.checked_add(other),
                        Self::Subtract => one.checked_sub(other),
                        Self::Multiply => one.checked_mul(other),
                        _ => one.checked_rem(other),
                    });
                or_undefined(result.map(Number::Decimal), OVERFLOW)
            }
            _ => Ok(Number::Double(match (self, one.to_f64(), other.to_f64()) {
                (Self::Add, one, other) => one + other,
                (Self::Subtract, one, other) => one - other,
                (Self::Multiply, one, other) => one * other,
                (Self::Divide, one, other) => one / other,
                _ => return Err(Fault::undefined("`%` does not take a double")),
            })),
        }
    }
}

pub fn negate<'a>(value: &Val) -> Outcome<Val<'a>> {
    let negated = match *value {
        Val::Int(int) => int.checked_neg().map(Val::Int),
        Val::Double(double) => Some(Val::Double(-double)),
        Val::Decimal(decimal) => decimal.checked_mul((-1).into()).map(Val::Decimal),
        _ => return Err(Fault::undefined(format!("`-` does not take {}", value.kind()))),
    };
    or_undefined(negated, OVERFLOW)
}

/// `None` for a NaN.
#[inline]
fn compare(left: &Val, right: &Val, budget: &mut Budget) -> Outcome<Option<Ordering>> {
    match (left, right) {
        (Val::Int(one), Val::Int(other)) => Ok(Some(one.cmp(other))),
        _ => compare_scalars(left, right, budget)?.ok_or_else(|| mismatch(left, right)),
    }
}

/// The outer `None` is for types that do not compare.
fn compare_scalars(
    left: &Val,
    right: &Val,
    budget: &mut Budget,
) -> Outcome<Option<Option<Ordering>>> {
    if let (Some(one), Some(other)) = (left.number(), right.number()) {
        return Ok(Some(one.partial_cmp(&other)));
    }
    if let (Some(one), Some(other)) = (left.bytes(), right.bytes()) {
        return budget.read(one.len().min(other.len())).map(|()| Some(Some(one.cmp(other))));
    }
    Ok(match (left, right) {
        (Val::Bool(one), Val::Bool(other)) => Some(Some(one.cmp(other))),
        (Val::Timestamp(one), Val::Timestamp(other))
        | (Val::Duration(one), Val::Duration(other)) => Some(Some(one.cmp(other))),
        _ => None,
    })
}

pub fn equal<'a>(
    left: &Val<'a>,
    right: &Val<'a>,
    budget: &mut Budget,
    depth: u32,
) -> Outcome<bool> {
    budget.spend(1)?;
    if let Some(order) = compare_scalars(left, right, budget)? {
        return Ok(order == Some(Ordering::Equal));
    }
    match (left, right) {
        _ if left.kind() != right.kind() => Ok(false),
        _ if depth == MAX_DEPTH => Err(too_deep()),
        (Val::Null, Val::Null) => Ok(true),
        (Val::Type(one), Val::Type(other)) => Ok(one == other),
        (Val::List(one), Val::List(other)) => {
            let mut is_equal = one.len() == other.len();
            for (one, other) in one.iter().zip(&**other) {
                is_equal = is_equal && equal(one, other, budget, depth + 1)?;
            }
            Ok(is_equal)
        }
        _ => {
            let (Some(one), Some(other)) = (left.entries(budget)?, right.entries(budget)?) else {
                return Ok(false);
            };
            let mut is_equal = one.len() == other.len();
            for (key, value) in &*one {
                is_equal = is_equal
                    && match find(&other, key, budget)? {
                        Some(found) => equal(value, found, budget, depth + 1)?,
                        None => false,
                    };
            }
            Ok(is_equal)
        }
    }
}

pub fn find<'m, 'a>(
    entries: &'m [(Val<'a>, Val<'a>)],
    key: &Val<'a>,
    budget: &mut Budget,
) -> Outcome<Option<&'m Val<'a>>> {
    for (candidate, value) in entries {
        if equal(candidate, key, budget, 0)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// The field of a map of any sort, or `None` if it has none of that name.
#[inline]
pub fn select<'a>(map: &Val<'a>, name: &str, budget: &mut Budget) -> Outcome<Option<Val<'a>>> {
    match map {
        Val::Object(object) => {
            budget.read(object.size_bytes())?;
            object.get(name)?.map(|value| Val::from_field(value, budget)).transpose()
        }
        Val::Headers(record) => {
            let mut found = None;
            for (candidate, value) in record.raw_headers() {
                budget.spend(1)?;
                if candidate == name.as_bytes() {
                    found = Some(value);
                }
            }
            budget.read(found.flatten().map_or(0, <[u8]>::len))?;
            Ok(found.map(Val::header))
        }
        Val::Map(entries) => {
            budget.spend(entries.len())?;
            Ok(entries
                .iter()
                .find(|(key, _)| key.text() == Some(name))
                .map(|(_, value)| value.clone()))
        }
        other => Err(Fault::undefined(format!("{} has no fields", other.kind()))),
    }
}

pub fn has(map: &Val, name: &str, budget: &mut Budget) -> Outcome<bool> {
    let Val::Object(object) = map else { return Ok(select(map, name, budget)?.is_some()) };
    budget.read(object.size_bytes())?;
    Ok(object.has(name)?)
}

fn look_up<'a>(map: &Val<'a>, key: &Val<'a>, budget: &mut Budget) -> Outcome<Option<Val<'a>>> {
    if let Val::String(name) = key {
        return select(map, name, budget);
    }
    let entries = map.entries(budget)?.ok_or_else(|| mismatch(map, key))?;
    Ok(find(&entries, key, budget)?.cloned())
}

fn index<'a>(container: &Val<'a>, key: &Val<'a>, budget: &mut Budget) -> Outcome<Val<'a>> {
    let Val::List(items) = container else {
        return or_undefined(look_up(container, key, budget)?, "there is no such key");
    };
    let position = key
        .number()
        .map(Number::to_f64)
        .filter(|it| it.fract() == 0.0)
        .ok_or_else(|| mismatch(container, key))?;
    or_undefined(
        items.get(position as usize).filter(|_| position >= 0.0).cloned(),
        "the index is out of range",
    )
}

fn contains<'a>(container: &Val<'a>, wanted: &Val<'a>, budget: &mut Budget) -> Outcome<bool> {
    match (container, wanted) {
        (Val::List(items), _) => {
            for item in &**items {
                if equal(item, wanted, budget, 0)? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        (_, Val::String(name)) => has(container, name, budget),
        _ => Ok(look_up(container, wanted, budget)?.is_some()),
    }
}
