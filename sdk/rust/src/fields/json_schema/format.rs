//! The keyword `format`.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::fields::uuid::parse_uuid;

/// Whether a check against a JSON Schema includes the keyword `format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Formats {
    Check,
    /// The standard's default. Stock serializers write records that break their own formats.
    #[default]
    Ignore,
}

#[derive(Clone, Copy, Default)]
pub enum Test {
    /// The name is not in the standard, so it is only a note.
    #[default]
    None,
    Is(fn(&str) -> bool),
    Unsupported,
}

impl Test {
    pub fn of(format: &str) -> Self {
        Self::Is(match format {
            "date" => is_date,
            "time" => is_time,
            "date-time" => |text| {
                text.split_once(['T', 't'])
                    .is_some_and(|(date, time)| is_date(date) && is_time(time))
            },
            "duration" => is_duration,
            "email" => is_email,
            "hostname" => is_hostname,
            "ipv4" => |text| text.parse::<Ipv4Addr>().is_ok(),
            "ipv6" => |text| text.parse::<Ipv6Addr>().is_ok(),
            "uri" => |text| text.is_ascii() && scheme_of_reference(text) == Some(true),
            "uri-reference" => |text| text.is_ascii() && scheme_of_reference(text).is_some(),
            "iri" => |text| scheme_of_reference(text) == Some(true),
            "iri-reference" => |text| scheme_of_reference(text).is_some(),
            "uuid" => |text| parse_uuid(text).is_some(),
            "json-pointer" => is_pointer,
            "relative-json-pointer" => |text| {
                let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
                let digits = text.len() - rest.len();
                (digits == 1 || digits > 1 && !text.starts_with('0'))
                    && (rest == "#" || is_pointer(rest))
            },
            "idn-email" | "idn-hostname" | "regex" | "uri-template" => return Self::Unsupported,
            _ => return Self::None,
        })
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Reads numbers of these widths, with a separator between them.
fn numbers<const N: usize>(text: &str, separator: char, widths: [usize; N]) -> Option<[i32; N]> {
    let (mut parts, mut all) = (text.split(separator), [0; N]);
    for (number, width) in all.iter_mut().zip(widths) {
        *number = parts.next().filter(|it| it.len() == width && is_digits(it))?.parse().ok()?;
    }
    parts.next().is_none().then_some(all)
}

fn is_date(text: &str) -> bool {
    let Some([year, month, day]) = numbers(text, '-', [4, 2, 2]) else { return false };
    let days = match month {
        2 => 28 + i32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    };
    (1..=days).contains(&day)
}

fn is_time(text: &str) -> bool {
    let Some(at) = text.find(['Z', 'z', '+', '-']) else { return false };
    let (clock, fraction) = text[..at].split_once('.').unwrap_or((&text[..at], "0"));
    let offset = match (&text[at..=at], numbers(&text[at + 1..], ':', [2, 2])) {
        ("Z" | "z", _) if at + 1 == text.len() => 0,
        ("+", Some([hours @ ..24, minutes @ ..60])) => hours * 60 + minutes,
        ("-", Some([hours @ ..24, minutes @ ..60])) => -(hours * 60 + minutes),
        _ => return false,
    };
    let Some([hour @ ..24, minute @ ..60, second @ ..=60]) = numbers(clock, ':', [2, 2, 2]) else {
        return false;
    };
    let may_leap = (hour * 60 + minute - offset).rem_euclid(24 * 60) == 24 * 60 - 1;
    is_digits(fraction) && (second < 60 || may_leap)
}

/// As RFC 3339 has it, with no fractions, and no unit left out between two others.
fn is_duration(text: &str) -> bool {
    let has_units = |part: &str, units: &str| {
        let is_unit = |c: char| !c.is_ascii_digit();
        part.split_inclusive(is_unit).all(|term| term.strip_suffix(is_unit).is_some_and(is_digits))
            && units.contains(&part.matches(is_unit).collect::<String>())
    };
    let Some(rest) = text.strip_prefix('P').filter(|it| !it.is_empty()) else { return false };
    match rest.split_once('T') {
        Some((date, time)) => has_units(date, "YMD") && !time.is_empty() && has_units(time, "HMS"),
        None => has_units(rest, "YMD") || has_units(rest, "W"),
    }
}

fn is_hostname(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !(label.starts_with('-') || label.ends_with('-'))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_email(text: &str) -> bool {
    let Some((local, domain)) = text.rsplit_once('@') else { return false };
    let is_atom = |atom: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c);
        !atom.is_empty() && atom.chars().all(is_allowed)
    };
    let is_local = match local.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(quoted) => is_quotable(quoted),
        None => local.split('.').all(is_atom),
    };
    let is_domain = match domain.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => match address.strip_prefix("IPv6:") {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => address.parse::<Ipv4Addr>().is_ok(),
        },
        None => is_hostname(domain),
    };
    local.len() <= 64 && is_local && is_domain
}

fn is_quotable(text: &str) -> bool {
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        let meant = if byte == b'\\' { bytes.next() } else { Some(byte).filter(|it| *it != b'"') };
        if !matches!(meant, Some(b' '..=b'~')) {
            return false;
        }
    }
    true
}

fn is_pointer(text: &str) -> bool {
    (text.is_empty() || text.starts_with('/'))
        && text.split('~').skip(1).all(|escape| escape.starts_with(['0', '1']))
}

/// Whether an IRI reference has a scheme. `None` if the text is not one.
fn scheme_of_reference(text: &str) -> Option<bool> {
    let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (scheme, rest) = match text.split_once(':') {
        Some((scheme, rest)) if !scheme.contains('/') => (Some(scheme), rest),
        _ => (None, text),
    };
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
        None => ("", rest),
    };
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let is_valid = scheme.is_none_or(is_scheme)
        && is_authority(authority)
        && [path, query, fragment].iter().all(|part| is_escaped(part, ":@/?"));
    is_valid.then_some(scheme.is_some())
}

fn is_authority(text: &str) -> bool {
    let (user, rest) = text.split_once('@').unwrap_or(("", text));
    let (host, port) = rest.rsplit_once(':').filter(|_| !rest.ends_with(']')).unwrap_or((rest, ""));
    let is_host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_escaped(host, ""),
    };
    is_escaped(user, ":") && is_host && (port.is_empty() || is_digits(port))
}

fn is_escaped(text: &str, also_allowed: &str) -> bool {
    let is_allowed = |c: char| {
        c.is_ascii_alphanumeric()
            || c >= '\u{a0}'
            || "-._~!$&'()*+,;=%".contains(c)
            || also_allowed.contains(c)
    };
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    text.chars().all(is_allowed) && text.split('%').skip(1).all(is_escape)
}
