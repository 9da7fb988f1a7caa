//! An entry of the journal: a copy of some bytes of a segment, and where they belong.

use tidegate_protocol::Offset;
use tidegate_protocol::records::crc32c;

use crate::stored::{Stored, stored_struct};

/// Starts each entry. A CRC of the rest of the entry follows it.
const MAGIC: &[u8; 4] = b"TGJ1";
const CHECKED_FROM: usize = MAGIC.len() + size_of::<u32>();

/// Names a log from one recovery until the next. Clients cannot learn it, so they cannot hide an
/// entry in a record.
pub(crate) type Tag = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub tag: Tag,
    pub segment_base: Offset,
    pub position: u64,
    pub length: u32,
    /// The offset after the last batch in the entry.
    pub end_offset: Offset,
}

stored_struct!(Place { tag, segment_base, position, length, end_offset });

/// Appends an entry to `out`. `fill` must append the `place.length` bytes.
pub(crate) fn encode<E>(
    out: &mut Vec<u8>,
    place: Place,
    fill: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let start = out.len();
    out.extend_from_slice(MAGIC);
    0u32.put(out);
    place.put(out);
    fill(out)?;
    let (head, checked) = out[start..].split_at_mut(CHECKED_FROM);
    head[MAGIC.len()..].copy_from_slice(&crc32c(checked).to_be_bytes());
    Ok(())
}

/// The whole entries in a file that have a wanted tag. The search relies on nothing else in the
/// file, so a torn write or a flipped bit costs only the entries that it touches.
pub(crate) fn find_all(
    file: &[u8],
    is_wanted: impl Fn(Tag) -> bool,
) -> impl Iterator<Item = (Place, &[u8])> {
    memchr::memmem::find_iter(file, MAGIC).filter_map(move |start| {
        let mut rest = &file[start + MAGIC.len()..];
        let (crc, checked) = (u32::take(&mut rest)?, rest);
        let place = Place::take(&mut rest).filter(|place| is_wanted(place.tag))?;
        let (bytes, after) = rest.split_at_checked(place.length as usize)?;
        (crc32c(&checked[..checked.len() - after.len()]) == crc).then_some((place, bytes))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flipped_bit_costs_only_its_own_entry() {
        let place = |number: u64| Place {
            tag: 7,
            segment_base: Offset(10),
            position: number * 8,
            length: 8,
            end_offset: Offset(11 + number as i64),
        };
        let mut file = Vec::new();
        for number in 0..3 {
            let fill = |out: &mut Vec<u8>| std::io::Write::write_all(out, &MAGIC.repeat(2));
            encode(&mut file, place(number), fill).unwrap();
        }
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let hit = (bit / 8 / (file.len() / 3)) as u64;
            let found = find_all(&damaged, |_| true).map(|(place, _)| place);
            assert!(found.eq((0..3).filter(|&number| number != hit).map(place)), "bit {bit}");
        }
    }
}
