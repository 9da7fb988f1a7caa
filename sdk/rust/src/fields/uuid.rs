//! UUIDs as text.

pub fn format_uuid(uuid: [u8; 16]) -> String {
    let mut text = format!("{:032x}", u128::from_be_bytes(uuid));
    [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
    text
}

/// Reads the usual form, with its four hyphens.
pub fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    if text.len() != 36 || !text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    let mut digits = text.chars().filter(|c| *c != '-');
    digits.try_fold(0, |all, c| Some(all << 4 | u128::from(c.to_digit(16)?))).map(u128::to_be_bytes)
}
