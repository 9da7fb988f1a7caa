//! The logical type `decimal`, up to 38 digits.

use super::Attributes;
use crate::numeral::Numeral;

/// `None` for any other type.
pub(super) fn scale(attributes: &Attributes) -> Option<usize> {
    let scale = attributes.get("scale").and_then(|it| it.as_u64()).unwrap_or(0);
    (attributes.get("logicalType")? == "decimal" && scale <= 38).then_some(scale as usize)
}

pub(super) fn to_text(bytes: &[u8], scale: usize) -> Option<String> {
    let mut whole = [if *bytes.first()? > 127 { 0xff } else { 0 }; 16];
    whole[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    let unscaled = i128::from_be_bytes(whole);
    let mut digits = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    Some(if unscaled < 0 { format!("-{digits}") } else { digits })
}

/// Gives as few bytes as hold the number, or else `size`. It never rounds.
pub(super) fn from_numeral(numeral: &Numeral, scale: usize, size: Option<u64>) -> Option<Vec<u8>> {
    let unscaled = numeral.unscaled(scale)?;
    let magnitude = if unscaled < 0 { !unscaled } else { unscaled };
    let needed = u64::from((128 - magnitude.leading_zeros()) / 8 + 1);
    let size = Some(size.unwrap_or(needed)).filter(|size| (needed..=16).contains(size))?;
    Some(unscaled.to_be_bytes()[16 - size as usize..].to_vec())
}
