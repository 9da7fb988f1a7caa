//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;

/// Covers every `f64`, and bounds the length of a number as text.
const MAX_SCALE: u32 = 400;

/// A number with up to 38 digits: `unscaled` divided by ten to the power of `scale`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    unscaled: i128,
    scale: i32,
}

impl Decimal {
    /// `None` if the scale is beyond 400 either way.
    pub fn new(unscaled: i128, scale: i32) -> Option<Self> {
        (scale.unsigned_abs() <= MAX_SCALE).then_some(Self { unscaled, scale })
    }

    /// Reads text such as `-12.50` or `1e-3`.
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, exponent) = match text.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, exponent.parse::<i32>().ok()?),
            None => (text, 0),
        };
        let sign = if digits.starts_with('-') { -1 } else { 1 };
        let digits = digits.strip_prefix(['-', '+']).unwrap_or(digits);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let unscaled = whole.chars().chain(fraction.chars()).try_fold(0_i128, |all, digit| {
            all.checked_mul(10)?.checked_add(sign * i128::from(digit.to_digit(10)?))
        })?;
        Self::new(unscaled, i32::try_from(fraction.len()).ok()?.checked_sub(exponent)?)
    }

    /// The shortest decimal that reads as this double, which is what its author wrote.
    pub fn from_f64(double: f64) -> Option<Self> {
        Self::parse(&format!("{double:e}"))
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        self.short_f64().unwrap_or_else(|| {
            format!("{}e{}", self.unscaled, -self.scale).parse().unwrap_or(f64::NAN)
        })
    }

    /// The nearest double, if it is quick to find and no other decimal this short has the same.
    pub(super) fn short_f64(self) -> Option<f64> {
        let is_short =
            self.unscaled.unsigned_abs() < 10_u128.pow(15) && (0..=18).contains(&self.scale);
        is_short.then(|| self.unscaled as i64 as f64 / 10_u64.pow(self.scale as u32) as f64)
    }

    /// The whole part.
    pub fn truncate(self) -> Option<i128> {
        match u32::try_from(self.scale) {
            Ok(scale) => Some(10_i128.checked_pow(scale).map_or(0, |unit| self.unscaled / unit)),
            Err(_) => self.unscaled_at(0),
        }
    }

    /// The unscaled value at another scale, if that loses nothing.
    pub(super) fn unscaled_at(self, scale: i32) -> Option<i128> {
        if self.unscaled == 0 || scale == self.scale {
            return Some(self.unscaled);
        }
        let unit = 10_i128.checked_pow(scale.abs_diff(self.scale))?;
        if scale > self.scale {
            self.unscaled.checked_mul(unit)
        } else {
            (self.unscaled % unit == 0).then_some(self.unscaled / unit)
        }
    }

    fn without_trailing_zeros(mut self) -> Self {
        while self.scale > 0 && self.unscaled % 10 == 0 {
            self = Self { unscaled: self.unscaled / 10, scale: self.scale - 1 };
        }
        self
    }

    /// A column such as `decimal(38, 18)` pads its numbers with zeros, which must not use up the digits.
    fn combine(self, other: Self, calculate: impl Fn(Self, Self) -> Option<Self>) -> Option<Self> {
        calculate(self, other)
            .or_else(|| calculate(self.without_trailing_zeros(), other.without_trailing_zeros()))
    }

    fn aligned(self, other: Self, calculate: fn(i128, i128) -> Option<i128>) -> Option<Self> {
        self.combine(other, |one, other| {
            let scale = one.scale.max(other.scale);
            Self::new(calculate(one.unscaled_at(scale)?, other.unscaled_at(scale)?)?, scale)
        })
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_add)
    }

    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_sub)
    }

    pub fn checked_rem(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_rem)
    }

    pub fn checked_mul(self, other: Self) -> Option<Self> {
        self.combine(other, |one, other| {
            Self::new(one.unscaled.checked_mul(other.unscaled)?, one.scale + other.scale)
        })
    }
}

impl From<i128> for Decimal {
    fn from(unscaled: i128) -> Self {
        Self { unscaled, scale: 0 }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        match (self.unscaled_at(scale), other.unscaled_at(scale)) {
            (Some(one), Some(other)) => one.cmp(&other),
            // The one that overflows is the further from zero.
            (None, _) => self.unscaled.cmp(&0),
            (_, None) => 0.cmp(&other.unscaled),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.unscaled < 0 { "-" } else { "" };
        let (digits, places) = (self.unscaled.unsigned_abs(), self.scale.unsigned_abs() as usize);
        if self.scale <= 0 {
            return write!(f, "{sign}{digits}{}", "0".repeat(if digits == 0 { 0 } else { places }));
        }
        let digits = format!("{digits:0width$}", width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        write!(f, "{sign}{whole}.{fraction}")
    }
}

#[test]
fn decimals_keep_their_digits_and_compare_by_value() {
    let parse = |text| Decimal::parse(text).unwrap();
    for text in ["0", "-0.05", "12.50", "170141183460469231731687303715884105727"] {
        assert_eq!(parse(text).to_string(), text);
    }
    let ascending =
        ["-1e300", "-1.5", "-1e-300", "0", "0.1", "0.10000000000000000001", "2", "1e300"];
    assert!(ascending.map(parse).is_sorted_by(|one, other| one < other && other.cmp(one).is_gt()));
    assert_eq!(parse("0.1").checked_add(parse("0.20")), Decimal::from_f64(0.3));
    assert!(["", "-", ".", "1e", "1.2.3", "1e999", "--1", "inf"].map(Decimal::parse) == [None; 8]);
}

#[test]
fn trailing_zeros_use_up_no_digits() {
    let padded = |text: &str| Decimal::parse(&format!("{text:0<21}")).unwrap();
    assert_eq!(padded("19.99").checked_mul(padded("50.0")), Decimal::parse("999.5"));
    let product = padded("10.5").checked_mul(padded("10.0")).unwrap();
    assert_eq!(product.checked_add(1000.into()), Decimal::parse("1105"));
}
