//! A decimal number in text, with every digit kept.

/// It has one form for each value: zero has no digits, and any other has no zero at either end.
#[derive(Clone, PartialEq)]
pub(crate) struct Numeral {
    is_negative: bool,
    digits: String,
    exponent: i64,
}

impl Numeral {
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = format!("{whole}{fraction}");
        if whole.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let zeros = all.len() - all.trim_end_matches('0').len();
        let exponent =
            i64::from(exponent.parse::<i32>().ok()?) + zeros as i64 - fraction.len() as i64;
        Some(match all.trim_matches('0') {
            "" => Self { is_negative: false, digits: String::new(), exponent: 0 },
            digits => Self { is_negative: text.starts_with('-'), digits: digits.into(), exponent },
        })
    }

    /// The number times ten to the power of `scale`, if that is whole and fits.
    pub fn unscaled(&self, scale: usize) -> Option<i128> {
        let power = 10_i128.checked_pow((self.exponent + scale as i64).try_into().ok()?)?;
        let sign = if self.is_negative { "-" } else { "" };
        format!("{sign}0{}", self.digits).parse::<i128>().ok()?.checked_mul(power)
    }
}

#[test]
fn a_numeral_is_scaled_without_rounding() {
    let cents = |text| Numeral::parse(text)?.unscaled(2);
    let exact = ["1.50", "+15e-1", "-0.015E2", "-0.000", "1e3", "7."];
    assert_eq!(exact.map(cents), [150, 150, -150, 0, 100_000, 700].map(Some));
    assert_eq!(["1.505", "1e37", ".5", "--1", "1.-5", "1e", ""].map(cents), [None; 7]);
}
