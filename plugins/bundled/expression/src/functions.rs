//! The functions that an expression can call.

use std::borrow::Cow;
use std::collections::BTreeSet;

use regex_lite::{Regex, RegexBuilder};
use tidegate_sdk::fields::{Decimal, Number};

use crate::fault::{Fault, Outcome, or_undefined};
use crate::time::{self, Date, SECOND};
use crate::value::{Budget, Kinds, Val};

const MAX_PATTERN_BYTES: usize = 256 << 10;

type Body = for<'a> fn(&[Val<'a>], &mut Budget) -> Outcome<Val<'a>>;

pub struct Function {
    pub name: &'static str,
    /// A method's receiver comes first.
    pub takes: &'static [Kinds],
    /// How many of the last arguments may be left out.
    pub optional: usize,
    pub gives: Kinds,
    body: Body,
}

impl Function {
    pub fn call<'a>(&self, arguments: &[Val<'a>], budget: &mut Budget) -> Outcome<Val<'a>> {
        for (argument, takes) in arguments.iter().zip(self.takes) {
            let kinds = if argument.text().is_some() {
                argument.kind() | Kinds::STRING
            } else {
                argument.kind()
            };
            if !takes.meets(kinds) {
                return Err(Fault::undefined(format!(
                    "`{}` takes {takes}, not {kinds}",
                    self.name
                )));
            }
            budget.read(argument.bytes().map_or(0, <[u8]>::len))?;
        }
        (self.body)(arguments, budget)
    }
}

const fn function(
    name: &'static str,
    takes: &'static [Kinds],
    gives: Kinds,
    body: Body,
) -> Function {
    Function { name, takes, optional: 0, gives, body }
}

/// A part of a timestamp, or the whole units in a duration.
macro_rules! time_part {
    ($name:literal, $of_date:expr $(, $unit:expr)?) => {
        Function {
            optional: 1,
            ..function($name, &[Kinds::TIMESTAMP $(.or({ let _ = $unit; Kinds::DURATION }))?, STRING], Kinds::INT, |it, _| {
                $(if let [Val::Duration(nanos)] = it {
                    return Ok(Val::Int((nanos / $unit) as i64));
                })?
                date(it).map($of_date).map(Val::Int)
            })
        }
    };
}

const STRING: Kinds = Kinds::STRING;
const NUMERIC: Kinds = Kinds::NUMBER.or(STRING);

pub static FUNCTIONS: &[Function] = &[
    function("size", &[Kinds::TEXT.or(Kinds::NESTED)], Kinds::INT, size),
    function("contains", &[STRING, STRING], Kinds::BOOL, |it, _| {
        Ok(Val::Bool(text(it, 0).contains(text(it, 1))))
    }),
    function("startsWith", &[STRING, STRING], Kinds::BOOL, |it, _| {
        Ok(Val::Bool(text(it, 0).starts_with(text(it, 1))))
    }),
    function("endsWith", &[STRING, STRING], Kinds::BOOL, |it, _| {
        Ok(Val::Bool(text(it, 0).ends_with(text(it, 1))))
    }),
    function("matches", &[STRING, STRING], Kinds::BOOL, |it, budget| {
        budget.spend(100 + text(it, 1).len().saturating_mul(text(it, 0).len()))?;
        matches(
            &or_undefined(pattern(text(it, 1)).ok(), "the pattern is not valid")?,
            &it[0],
            budget,
        )
    }),
    function("lowerAscii", &[STRING], STRING, |it, budget| {
        owned(text(it, 0).to_ascii_lowercase(), budget)
    }),
    function("upperAscii", &[STRING], STRING, |it, budget| {
        owned(text(it, 0).to_ascii_uppercase(), budget)
    }),
    function("trim", &[STRING], STRING, |it, budget| owned(text(it, 0).trim().into(), budget)),
    function("split", &[STRING, STRING], Kinds::LIST, split),
    Function {
        optional: 1,
        ..function("substring", &[STRING, Kinds::INT, Kinds::INT], STRING, substring)
    },
    function("dyn", &[Kinds::ANY], Kinds::ANY, |it, _| Ok(it[0].clone())),
    function("type", &[Kinds::ANY], Kinds::TYPE, |it, _| Ok(Val::Type(it[0].kind()))),
    function("bool", &[Kinds::BOOL.or(STRING)], Kinds::BOOL, |it, _| match (&it[0], text(it, 0)) {
        (Val::Bool(true), _) | (_, "1" | "t" | "true" | "True" | "TRUE") => Ok(Val::Bool(true)),
        (Val::Bool(false), _) | (_, "0" | "f" | "false" | "False" | "FALSE") => {
            Ok(Val::Bool(false))
        }
        _ => converted(None),
    }),
    function("int", &[NUMERIC.or(Kinds::TIMESTAMP)], Kinds::INT, |it, _| {
        converted(integer(&it[0]).and_then(|it| it.try_into().ok()).map(Val::Int))
    }),
    function("uint", &[NUMERIC], Kinds::UINT, |it, _| {
        let is_negative = matches!(it[0], Val::Double(double) if double < 0.0);
        converted(
            integer(&it[0])
                .filter(|_| !is_negative)
                .and_then(|it| it.try_into().ok())
                .map(Val::Uint),
        )
    }),
    function("double", &[NUMERIC], Kinds::DOUBLE, |it, _| {
        converted(
            it[0]
                .number()
                .map(Number::to_f64)
                .or_else(|| text(it, 0).parse().ok())
                .map(Val::Double),
        )
    }),
    function("decimal", &[NUMERIC], Kinds::DECIMAL, |it, _| {
        converted(
            it[0]
                .number()
                .map_or_else(|| Decimal::parse(text(it, 0)), Number::to_decimal)
                .map(Val::Decimal),
        )
    }),
    function("string", &[Kinds::KEY], STRING, |it, budget| {
        owned(or_undefined(to_text(&it[0]), "the bytes are not UTF-8")?.into(), budget)
    }),
    function("bytes", &[Kinds::TEXT], Kinds::BYTES, |it, budget| {
        let bytes = it[0].bytes().unwrap_or_default();
        budget.keep(bytes.len()).map(|()| Val::Bytes(bytes.to_vec().into()))
    }),
    function(
        "timestamp",
        &[Kinds::TIMESTAMP.or(STRING).or(Kinds::INT)],
        Kinds::TIMESTAMP,
        |it, _| {
            let nanos = match it[0] {
                Val::Timestamp(nanos) => Some(nanos),
                Val::Int(seconds) => time::timestamp(i128::from(seconds) * SECOND),
                _ => time::parse_timestamp(text(it, 0)),
            };
            or_undefined(
                nanos.map(Val::Timestamp),
                "it is not a timestamp such as 2030-01-31T12:00:00Z",
            )
        },
    ),
    function("duration", &[Kinds::DURATION.or(STRING)], Kinds::DURATION, |it, _| {
        let nanos = if let Val::Duration(nanos) = it[0] {
            Some(nanos)
        } else {
            time::parse_duration(text(it, 0))
        };
        or_undefined(nanos.map(Val::Duration), "it is not a duration such as 1h30m")
    }),
    time_part!("getFullYear", |it| it.year),
    time_part!("getMonth", |it| it.month - 1),
    time_part!("getDate", |it| it.day),
    time_part!("getDayOfMonth", |it| it.day - 1),
    time_part!("getDayOfWeek", |it| (it.days_since_epoch + 4).rem_euclid(7)),
    time_part!("getDayOfYear", |it| it.days_since_epoch - time::days_since_epoch(it.year, 1, 1)),
    time_part!("getHours", |it| it.second_of_day / 3600, 3600 * SECOND),
    time_part!("getMinutes", |it| it.second_of_day / 60 % 60, 60 * SECOND),
    time_part!("getSeconds", |it| it.second_of_day % 60, SECOND),
    time_part!("getMilliseconds", |it| it.nanos / 1_000_000, 1_000_000),
];

fn text<'t>(arguments: &'t [Val], index: usize) -> &'t str {
    arguments[index].text().unwrap_or_default()
}

fn owned<'a>(text: String, budget: &mut Budget) -> Outcome<Val<'a>> {
    budget.keep(text.len()).map(|()| Val::String(text.into()))
}

fn converted(value: Option<Val>) -> Outcome<Val> {
    or_undefined(value, "the value does not convert to that type")
}

fn integer(value: &Val) -> Option<i128> {
    match (value, value.number()) {
        (_, Some(Number::Integer(integer))) => Some(integer),
        (_, Some(Number::Double(double))) => (double > i64::MIN as f64).then_some(double as i128),
        (_, Some(Number::Decimal(decimal))) => decimal.truncate(),
        (Val::Timestamp(nanos), _) => Some(nanos.div_euclid(SECOND)),
        _ => value.text()?.parse().ok(),
    }
}

pub fn to_text<'t>(value: &'t Val) -> Option<Cow<'t, str>> {
    Some(Cow::Owned(match value {
        Val::Enum { name: "", number, .. } => number.to_string(),
        Val::String(_) | Val::Enum { .. } => return value.text().map(Cow::Borrowed),
        Val::Bytes(bytes) => return str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Val::Bool(flag) => flag.to_string(),
        Val::Int(int) => int.to_string(),
        Val::Uint(uint) => uint.to_string(),
        Val::Double(double) => double.to_string(),
        Val::Decimal(decimal) => decimal.to_string(),
        Val::Timestamp(nanos) => time::format_timestamp(*nanos),
        Val::Duration(nanos) => time::format_duration(*nanos),
        _ => return None,
    }))
}

pub fn pattern(text: &str) -> Result<Regex, String> {
    if let Some([one, other]) = unfolded_letter(text) {
        return Err(format!("`(?i)` covers only A to Z, so write `[{one}{other}]` for `{one}`"));
    }
    RegexBuilder::new(text).size_limit(MAX_PATTERN_BYTES).build().map_err(|why| why.to_string())
}

/// A letter outside ASCII and its other case, if the pattern ignores case and lacks the second.
fn unfolded_letter(pattern: &str) -> Option<[char; 2]> {
    let has_flag =
        |flags: &str| flags.chars().take_while(char::is_ascii_alphabetic).any(|it| it == 'i');
    pattern.split("(?").skip(1).any(has_flag).then_some(())?;
    let letters = BTreeSet::from_iter(pattern.chars().filter(|it| !it.is_ascii()));
    // A range, such as `À-ÿ`, is taken to have the cases that its author wants.
    let around = |(at, _)| [pattern[..at].chars().next_back(), pattern[at + 1..].chars().next()];
    let ends = BTreeSet::from_iter(pattern.match_indices('-').flat_map(around).flatten());
    letters.difference(&ends).find_map(|&one| {
        let mut cases = one.to_lowercase().chain(one.to_uppercase());
        Some([one, cases.find(|it| it.is_alphabetic() && !it.is_ascii() && !letters.contains(it))?])
    })
}

pub fn matches<'a>(pattern: &Regex, subject: &Val, budget: &mut Budget) -> Outcome<Val<'a>> {
    let text = or_undefined(subject.text(), "`matches` takes a string")?;
    budget.spend(text.len()).map(|()| Val::Bool(pattern.is_match(text)))
}

fn size<'a>(arguments: &[Val<'a>], budget: &mut Budget) -> Outcome<Val<'a>> {
    let size = match &arguments[0] {
        Val::Bytes(bytes) => bytes.len(),
        Val::List(items) => items.len(),
        other => {
            other.entries(budget)?.map_or_else(|| text(arguments, 0).chars().count(), |it| it.len())
        }
    };
    Ok(Val::Int(size as i64))
}

fn split<'a>(arguments: &[Val<'a>], budget: &mut Budget) -> Outcome<Val<'a>> {
    let (whole, separator, mut parts) = (text(arguments, 0), text(arguments, 1), Vec::new());
    for part in whole.split(separator).filter(|part| !separator.is_empty() || !part.is_empty()) {
        budget.keep(size_of::<Val>())?;
        parts.push(owned(part.into(), budget)?);
    }
    Ok(Val::List(parts.into()))
}

fn substring<'a>(arguments: &[Val<'a>], budget: &mut Budget) -> Outcome<Val<'a>> {
    let whole = text(arguments, 0);
    let offset = |index: &Val| {
        let mut offsets = whole.char_indices().map(|(at, _)| at).chain([whole.len()]);
        offsets.nth(integer(index)?.try_into().ok()?)
    };
    let range = offset(&arguments[1]).zip(arguments.get(2).map_or(Some(whole.len()), offset));
    owned(
        or_undefined(
            range.and_then(|(start, end)| whole.get(start..end)),
            "the index is out of range",
        )?
        .into(),
        budget,
    )
}

pub const ZONES: &str = "a time zone must be `UTC` or an offset such as `+01:00`";

fn date(arguments: &[Val]) -> Outcome<Date> {
    let Val::Timestamp(nanos) = arguments[0] else {
        return Err(Fault::undefined("a duration has no time zone"));
    };
    let offset = arguments.get(1).map_or(Some(0), |zone| time::parse_zone(zone.text()?));
    Ok(Date::of(nanos + or_undefined(offset, ZONES)?))
}
