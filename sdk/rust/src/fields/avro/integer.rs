//! Reads an integer among the outermost fields, if a route leads to it.

use super::read::Reader;
use super::schema::{Avro, Count, Type};
use crate::fields::limits::Steps;

#[derive(Clone, Copy)]
pub struct IntegerPlace {
    index: usize,
    /// In a union, the byte that chooses the integer.
    branch: Option<u8>,
    is_long: bool,
}

impl Avro {
    pub fn integer_place(&self, name: &str) -> Option<IntegerPlace> {
        let Type::Record(fields) = self.type_of(self.root) else { return None };
        let index = fields.iter().position(|it| it.name == name)?;
        let place = |node: u32, branch| match self.type_of(node) {
            Type::Int(Count::Plain) => Some(IntegerPlace { index, branch, is_long: false }),
            Type::Long(Count::Plain) => Some(IntegerPlace { index, branch, is_long: true }),
            _ => None,
        };
        match self.type_of(fields[index].node) {
            Type::Union(branches) => {
                (0..64).zip(branches).find_map(|(branch, node)| place(*node, Some(branch * 2)))
            }
            _ => place(fields[index].node, None),
        }
    }

    #[inline(always)]
    pub fn integer_at(&self, place: IntegerPlace, bytes: &[u8]) -> Option<i64> {
        let mut rest = bytes;
        if place.index > 0 {
            let skipped =
                self.routes.get(self.root as usize)?.skip::<false>(bytes, place.index, 1)?;
            Steps::for_payload(bytes).take(skipped.cost).ok()?;
            rest = bytes.get(skipped.size_bytes..).filter(|_| skipped.fields == place.index)?;
        }
        if let Some(branch) = place.branch {
            rest = rest.strip_prefix(&[branch])?;
        }
        let zigzag = match *rest {
            [low @ ..0x80, ..] => i64::from(low),
            [low, high @ ..0x80, ..] => i64::from(low & 0x7f) | i64::from(high) << 7,
            _ => return self.long_integer(rest, place.is_long),
        };
        Some(zigzag >> 1 ^ -(zigzag & 1))
    }

    #[inline(never)]
    fn long_integer(&self, bytes: &[u8], is_long: bool) -> Option<i64> {
        Reader::new(self, bytes).long().ok().filter(|it| is_long || i32::try_from(*it).is_ok())
    }
}
