//! Reads JSON values one level at a time.

use std::borrow::Cow;

use super::lookup::{self, Extent};
use super::scan::{Inside, malformed, skip_scalar, skip_space, skip_value, token_after};
use super::survey::survey;
use crate::fields::chunk::is_same;
use crate::fields::decimal::Decimal;
use crate::fields::error::{Result, fail, utf8};
use crate::fields::limits::{deeper, push_item};
use crate::fields::value::{Encoded, Layout, List, Object, REPEATED_NAME, Value, refuse_repeats};

/// The text of one value, with no space around it. The syntax of an object or an array is checked
/// when it is read.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(pub &'a [u8]);

impl<'a> Json<'a> {
    #[inline]
    pub fn document(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = &bytes[skip_space(bytes, 0)..];
        while let [rest @ .., b' ' | b'\n' | b'\r' | b'\t'] = bytes {
            bytes = rest;
        }
        let json = Self(bytes);
        if json.is_nested() || skip_value(bytes, 0, 0)? == bytes.len() {
            Ok(json)
        } else {
            malformed()
        }
    }

    /// A document whose whole syntax is checked.
    pub fn checked(bytes: &'a [u8]) -> Result<Self> {
        let json = Self::document(utf8(bytes)?.as_bytes())?;
        if skip_value(json.0, 0, 0)? == json.0.len() { Ok(json) } else { malformed() }
    }

    /// Like [`Self::checked`], and no object may repeat a name.
    pub fn unambiguous(bytes: &'a [u8]) -> Result<Self> {
        let json = Self::document(utf8(bytes)?.as_bytes())?;
        let end = skip_unambiguous(json.0, 0, 0, &mut Vec::with_capacity(32))?;
        if end == json.0.len() { Ok(json) } else { malformed() }
    }

    pub fn is_object(self) -> bool {
        self.0.first() == Some(&b'{')
    }

    pub fn is_array(self) -> bool {
        self.0.first() == Some(&b'[')
    }

    pub fn is_nested(self) -> bool {
        self.is_object() || self.is_array()
    }

    /// Calls `visit` with the name and the value of each member of an object, or with an empty name
    /// for each item of an array.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(Self, Self) -> Result<()>) -> Result<()> {
        let mut inside = Inside::new(self.0, 0);
        while let Some(name) = inside.next_name()? {
            let start = inside.at;
            inside.at = skip_value(self.0, start, 1)?;
            visit(Self(name), Self(&self.0[start..inside.at]))?;
        }
        if inside.at == self.0.len() { Ok(()) } else { malformed() }
    }

    /// What [`Self::for_each`] visits in checked JSON. A scalar has nothing.
    pub fn children(self) -> Vec<(Self, Self)> {
        let mut all = Vec::with_capacity(if self.is_nested() { 16 } else { 0 });
        if self.is_nested() {
            // The syntax is checked already.
            let _ = self.for_each(|name, value| {
                all.push((name, value));
                Ok(())
            });
        }
        all
    }

    /// The items of an array in checked JSON. Anything else has none.
    pub fn items(self) -> Vec<Self> {
        self.children().into_iter().filter(|_| self.is_array()).map(|(_, item)| item).collect()
    }

    /// A member of an object in checked JSON.
    pub fn member(self, name: &str) -> Option<Self> {
        self.is_object().then(|| self.find(name).ok())??
    }

    /// A repeated name is an error, because consumers differ on which member counts.
    #[inline(never)]
    pub(super) fn find(self, name: &str) -> Result<Option<Self>> {
        // With a quote, the comparisons below could run on past a name's end.
        if name.bytes().any(|byte| byte == b'"') {
            return self.find_in_steps(name);
        }
        let (bytes, wanted, mut found_at, mut count) = (self.0, name.as_bytes(), 0, 0);
        let end = survey(bytes, 0, 0, |at| {
            let closing_quote = at + 1 + wanted.len();
            if bytes.get(closing_quote) == Some(&b'"')
                && is_same(&bytes[at + 1..closing_quote], wanted)
            {
                (found_at, count) = (at, count + 1);
            }
        });
        if end != Some(bytes.len()) || count > 1 {
            return self.find_in_steps(name);
        } else if count == 0 {
            return Ok(None);
        }
        let name_end = found_at + wanted.len() + 2;
        let Some((_, start)) = token_after::<false>(bytes, name_end, b':') else {
            return malformed();
        };
        let quick_end = skip_scalar::<true>(bytes, start, bytes[start]);
        Ok(Some(Self(&bytes[start..quick_end.map_or_else(|| skip_value(bytes, start, 1), Ok)?])))
    }

    #[inline(never)]
    fn find_in_steps(self, name: &str) -> Result<Option<Self>> {
        let mut found = None;
        self.for_each(|candidate, value| {
            let is_repeated = candidate.spells(name) && found.replace(value).is_some();
            if is_repeated { fail(REPEATED_NAME) } else { Ok(()) }
        })?;
        Ok(found)
    }

    /// Whether what is known to be a string has this content.
    pub(super) fn spells(self, text: &str) -> bool {
        self.unescaped().is_ok_and(|it| *it == *text.as_bytes())
    }

    /// The content of a string.
    pub fn text(self) -> Option<Cow<'a, str>> {
        (self.0.first() == Some(&b'"')).then(|| self.string().ok())?
    }

    /// The content of what is known to be a string, without a check that it is UTF-8.
    #[inline]
    pub fn unescaped(self) -> Result<Cow<'a, [u8]>> {
        let inner = &self.0[1..self.0.len() - 1];
        if inner.contains(&b'\\') {
            Ok(unescape(utf8(inner)?).into_bytes().into())
        } else {
            Ok(inner.into())
        }
    }

    /// The content of what is known to be a string.
    pub fn string(self) -> Result<Cow<'a, str>> {
        let inner = utf8(&self.0[1..self.0.len() - 1])?;
        Ok(if inner.as_bytes().contains(&b'\\') { unescape(inner).into() } else { inner.into() })
    }

    #[inline(always)]
    pub fn value(self) -> Result<Value<'a>> {
        if self.is_object() {
            return Ok(Value::Object(Object(self.encoded())));
        }
        let digit =
            |all: i64, byte: &u8| byte.is_ascii_digit().then(|| all * 10 + i64::from(byte - b'0'));
        let whole = (1..=18).contains(&self.0.len()).then(|| self.0.iter().try_fold(0, digit));
        whole.flatten().map_or_else(|| self.other_value(), |whole| Ok(Value::Int(whole)))
    }

    /// `None` on any fault. `is_valid` says whether [`Self::unambiguous`] would accept it.
    #[inline(always)]
    pub fn member_value(self, name: &str, is_valid: bool) -> Option<Value<'a>> {
        let extent = if is_valid { Extent::UpToMember } else { Extent::Whole };
        self.is_object().then_some(())?;
        lookup::member(self, name, extent).ok()??.value().ok()
    }

    /// [`Self::value`], for a document that [`Self::unambiguous`] would accept.
    #[inline(always)]
    pub fn valid_value(self) -> Result<Value<'a>> {
        if !self.is_object() {
            return self.value();
        }
        Ok(Value::Object(Object(Encoded {
            layout: &JsonLayout(Extent::UpToMember),
            ..self.encoded()
        })))
    }

    fn encoded(self) -> Encoded<'a> {
        Encoded { layout: &JsonLayout(Extent::Whole), node: 0, bytes: self.0 }
    }

    #[inline(never)]
    fn other_value(self) -> Result<Value<'a>> {
        Ok(match self.0.first() {
            Some(b'[') => Value::List(List(self.encoded())),
            Some(b'"') => Value::String(self.string()?),
            Some(b't') => Value::Bool(true),
            Some(b'f') => Value::Bool(false),
            Some(b'n') => Value::Null,
            _ => number(utf8(self.0)?)?,
        })
    }
}

/// A whole number stays exact, where most parsers would round it to a double.
fn number(text: &str) -> Result<Value<'static>> {
    if let Ok(int) = text.parse() {
        return Ok(Value::Int(int));
    }
    if text.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit())
        && let Some(whole) = Decimal::parse(text)
    {
        return Ok(text.parse().map_or(Value::Decimal(whole), Value::Uint));
    }
    text.parse().map(Value::Double).or_else(|_| malformed())
}

/// The escapes are known to be well formed. Half a surrogate pair becomes U+FFFD.
fn unescape(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some((plain, escape)) = rest.split_once('\\') {
        text.push_str(plain);
        rest = &rest[plain.len()..];
        if escape.starts_with('u') {
            let units = std::iter::from_fn(|| {
                let (digits, after) = rest.strip_prefix("\\u")?.split_at_checked(4)?;
                rest = after;
                u16::from_str_radix(digits, 16).ok()
            });
            text.extend(
                char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)),
            );
            continue;
        }
        text.push(match escape.as_bytes()[0] {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            other => other.into(),
        });
        rest = &escape[1..];
    }
    text + rest
}

/// `names` holds the names so far of the objects around the value.
pub fn skip_unambiguous<'a>(
    bytes: &'a [u8],
    at: usize,
    depth: u32,
    names: &mut Vec<Cow<'a, [u8]>>,
) -> Result<usize> {
    if !matches!(bytes.get(at), Some(b'{' | b'[')) {
        return skip_value(bytes, at, depth);
    }
    let (depth, first, mut inside) = (deeper(depth)?, names.len(), Inside::new(bytes, at));
    while let Some(name) = inside.next_name()? {
        if !name.is_empty() {
            names.push(Json(name).unescaped()?);
        }
        inside.at = skip_unambiguous(bytes, inside.at, depth, names)?;
    }
    let repeats = has_repeats(&mut names[first..]);
    names.truncate(first);
    if repeats { fail(REPEATED_NAME) } else { Ok(inside.at) }
}

pub fn has_repeats(names: &mut [Cow<[u8]>]) -> bool {
    /// Up to this many names are quicker to compare in pairs than to sort.
    const FEW: usize = 24;
    if names.len() > FEW {
        names.sort_unstable();
        return names.windows(2).any(|pair| pair[0] == pair[1]);
    }
    (1..names.len()).any(|index| names[..index].iter().any(|it| is_same(it, &names[index])))
}

struct JsonLayout(Extent);

impl Layout for JsonLayout {
    fn get<'a>(&'a self, _: u32, bytes: &'a [u8], name: &str) -> Result<Option<Value<'a>>> {
        lookup::member(Json(bytes), name, self.0)?.map(Json::value).transpose()
    }

    fn has(&self, _: u32, bytes: &[u8], name: &str) -> Result<bool> {
        Ok(lookup::member(Json(bytes), name, self.0)?.is_some())
    }

    fn entries<'a>(&'a self, _: u32, bytes: &'a [u8]) -> Result<Vec<(Value<'a>, Value<'a>)>> {
        let mut entries = Vec::new();
        Json(bytes)
            .for_each(|name, value| push_item(&mut entries, (name.value()?, value.value()?)))?;
        refuse_repeats(&entries).map(|()| entries)
    }

    fn items<'a>(&'a self, _: u32, bytes: &'a [u8]) -> Result<Vec<Value<'a>>> {
        let mut items = Vec::new();
        Json(bytes).for_each(|_, item| push_item(&mut items, item.value()?))?;
        Ok(items)
    }
}

#[test]
fn a_name_is_found_only_where_it_is_one() {
    let find =
        |name| Json(br#"{"a":1,"b":{"c":2},"":3,"d\"":4}"#).find(name).unwrap().map(|it| it.0);
    assert_eq!([find("a"), find(""), find("d\"")], [b"1", b"3", b"4"].map(|it| Some(&it[..])));
    assert_eq!(find("c"), None);
    assert!(Json(br#"{"a":1,"b":2}"#).find(r#"a":1,"b"#).unwrap().is_none());
    assert!(Json(br#"{"a":1,"a":2}"#).find("a").is_err());
}
