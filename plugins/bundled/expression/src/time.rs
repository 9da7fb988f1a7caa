//! Timestamps and durations as text and as dates. Both count nanoseconds.

use tidegate_sdk::fields::Decimal;

pub const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// From the start of the year 1 to the end of the year 9999.
const TIMESTAMPS: std::ops::Range<i128> = -719_162 * DAY..2_932_897 * DAY;

pub fn timestamp(nanos: i128) -> Option<i128> {
    TIMESTAMPS.contains(&nanos).then_some(nanos)
}

pub fn duration(nanos: i128) -> Option<i128> {
    i64::try_from(nanos).ok().map(i128::from)
}

/// A moment on the calendar.
pub struct Date {
    pub year: i64,
    /// From 1, as is the day.
    pub month: i64,
    pub day: i64,
    pub days_since_epoch: i64,
    pub second_of_day: i64,
    pub nanos: i64,
}

/// Years are counted from March here, so that the leap day comes last.
pub fn days_since_epoch(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 719_469
}

impl Date {
    pub fn of(nanos: i128) -> Self {
        let (days, of_day) = (nanos.div_euclid(DAY) as i64, nanos.rem_euclid(DAY) as i64);
        let mut year = 1971 + (days * 400).div_euclid(146_097);
        while days_since_epoch(year, 1, 1) > days {
            year -= 1;
        }
        let month = (1..=12).rfind(|month| days_since_epoch(year, *month, 1) <= days).unwrap_or(1);
        let (day, second) = (days - days_since_epoch(year, month, 0), SECOND as i64);
        Self {
            year,
            month,
            day,
            days_since_epoch: days,
            second_of_day: of_day / second,
            nanos: of_day % second,
        }
    }
}

fn digits(text: &str, range: std::ops::Range<usize>) -> Option<i64> {
    text.get(range).filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

/// Reads RFC 3339.
pub fn parse_timestamp(text: &str) -> Option<i128> {
    let marks = [(4, b'-'), (7, b'-'), (10, b'T'), (13, b':'), (16, b':')];
    if !marks
        .iter()
        .all(|(at, mark)| text.as_bytes().get(*at).is_some_and(|it| it.eq_ignore_ascii_case(mark)))
    {
        return None;
    }
    let [year, month, day, hour, minute, second] =
        [0..4, 5..7, 8..10, 11..13, 14..16, 17..19].map(|it| digits(text, it));
    let days = days_since_epoch(year?, month.filter(|it| (1..=12).contains(it))?, day?);
    let seconds = hour.filter(|it| *it < 24)? * 3600
        + minute.filter(|it| *it < 60)? * 60
        + second.filter(|it| *it < 60)?;
    let (fraction, zone) = text[19..].split_at(text[19..].find(['Z', 'z', '+', '-'])?);
    let nanos = match fraction.strip_prefix('.') {
        Some(places) if !places.is_empty() && places.bytes().all(|it| it.is_ascii_digit()) => {
            digits(&format!("{places:0<9}"), 0..9)?
        }
        _ if fraction.is_empty() => 0,
        _ => return None,
    };
    let midnight = i128::from(days) * DAY;
    let offset = if zone.eq_ignore_ascii_case("Z") { 0 } else { parse_zone(zone)? };
    timestamp(midnight + i128::from(seconds) * SECOND + i128::from(nanos) - offset)
        .filter(|_| Some(Date::of(midnight).day) == day)
}

/// Reads `UTC` or an offset such as `+01:00`.
pub fn parse_zone(text: &str) -> Option<i128> {
    let offset = text.strip_prefix(['+', '-']).unwrap_or(text);
    if offset.len() != 5 || offset.as_bytes()[2] != b':' {
        return (text == "UTC").then_some(0);
    }
    let minutes = digits(offset, 0..2).filter(|it| *it < 24)? * 60
        + digits(offset, 3..5).filter(|it| *it < 60)?;
    Some(i128::from(if text.starts_with('-') { -minutes } else { minutes }) * 60 * SECOND)
}

/// Reads text such as `1h30m` or `-0.5s`.
pub fn parse_duration(text: &str) -> Option<i128> {
    let (mut rest, mut total) = (text.strip_prefix(['+', '-']).unwrap_or(text), 0_i128);
    if rest == "0" {
        return Some(0);
    }
    loop {
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let (amount, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = match unit {
            "h" => 3600 * SECOND,
            "m" => 60 * SECOND,
            "s" => SECOND,
            "ms" => 1_000_000,
            "us" | "µs" => 1000,
            "ns" => 1,
            _ => return None,
        };
        total = total.checked_add(Decimal::parse(amount)?.checked_mul(unit.into())?.truncate()?)?;
        rest = after;
        if rest.is_empty() {
            return duration(if text.starts_with('-') { -total } else { total });
        }
    }
}

fn fraction(nanos: i64) -> String {
    format!(".{nanos:09}").trim_end_matches('0').trim_end_matches('.').into()
}

pub fn format_timestamp(nanos: i128) -> String {
    let Date { year, month, day, second_of_day: time, nanos, .. } = Date::of(nanos);
    format!(
        "{year:04}-{month:02}-{day:02}T{:02}:{:02}:{:02}{}Z",
        time / 3600,
        time / 60 % 60,
        time % 60,
        fraction(nanos)
    )
}

pub fn format_duration(nanos: i128) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    format!("{sign}{}{}s", nanos.abs() / SECOND, fraction((nanos.abs() % SECOND) as i64))
}
