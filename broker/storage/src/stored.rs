//! The binary form of checkpoints, snapshots and recovery points: big-endian fields, in order.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use tidegate_protocol::records::crc32c;
use tidegate_protocol::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp, Uuid};

const FORMAT_VERSION: u32 = 1;

pub(crate) trait Stored: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;
}

macro_rules! stored_numbers {
    ($($number:ty: $put:ident $take:ident,)*) => {$(
        impl Stored for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.$put(*self);
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                input.$take().ok()
            }
        }
    )*};
}

stored_numbers! {
    i16: put_i16 try_get_i16,
    i32: put_i32 try_get_i32,
    u32: put_u32 try_get_u32,
    i64: put_i64 try_get_i64,
    u64: put_u64 try_get_u64,
    u128: put_u128 try_get_u128,
}

/// Stores a struct as the named fields, in the order given.
macro_rules! stored_struct {
    ($($name:ty { $($field:tt),* })*) => {$(
        impl $crate::stored::Stored for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::stored::Stored::put(&self.$field, out);)*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::stored::Stored::take(input)?),* })
            }
        }
    )*};
}
pub(crate) use stored_struct;

stored_struct! {
    Offset { 0 }
    LeaderEpoch { 0 }
    ProducerId { 0 }
    ProducerEpoch { 0 }
    Timestamp { 0 }
    Uuid { 0 }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

impl<T: Stored> Stored for [T; 2] {
    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        <(T, T)>::take(input).map(Self::from)
    }
}

impl<T: Stored> Stored for Arc<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take(input).map(Self::new)
    }
}

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(self.is_some().into());
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if input.try_get_u8().ok()? == 0 { Some(None) } else { T::take(input).map(Some) }
    }
}

pub(crate) fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl ExactSizeIterator<Item = T>,
    mut put: impl FnMut(T, &mut Vec<u8>),
) {
    (items.len() as u32).put(out);
    items.for_each(|item| put(item, out));
}

pub(crate) fn take_list<T: Stored, List: FromIterator<T>>(input: &mut &[u8]) -> Option<List> {
    (0..u32::take(input)?).map(|_| T::take(input)).collect()
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(out, self.iter(), T::put);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_list(input)
    }
}

/// Returns a format version, then the bytes that `fill` writes, then a CRC of both.
pub(crate) fn encode_checked(fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    FORMAT_VERSION.put(&mut out);
    fill(&mut out);
    crc32c(&out).put(&mut out);
    out
}

/// Decodes what [`encode_checked`] wrote. The error says what is wrong with the bytes.
pub(crate) fn decode_checked<T>(
    bytes: &[u8],
    take: impl FnOnce(&mut &[u8]) -> Option<T>,
) -> Result<T, String> {
    let checked =
        bytes.split_last_chunk().filter(|(body, crc)| crc32c(body) == u32::from_be_bytes(**crc));
    let (mut body, _) = checked.ok_or("fails its checksum")?;
    match u32::take(&mut body) {
        Some(FORMAT_VERSION) | None => take(&mut body).ok_or_else(|| "is cut short".to_owned()),
        Some(other) => {
            Err(format!("has format version {other}, and this release reads only {FORMAT_VERSION}"))
        }
    }
}
