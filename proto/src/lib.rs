//! The `tidegate.admin.v1` messages, clients and servers.

use serde::{Serialize, Serializer};

include!(concat!(env!("OUT_DIR"), "/tidegate.admin.v1.rs"));

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The limit on a message in either direction. It is the largest module plus 1 MiB for the other
/// fields.
pub const MAX_MESSAGE_BYTES: usize = 65 << 20;

/// Serializes an enum field by name, since prost stores it as a number. A value from a later
/// release stays a number.
fn by_name<E, S>(number: &i32, serializer: S) -> Result<S::Ok, S::Error>
where
    E: TryFrom<i32> + Serialize,
    S: Serializer,
{
    match E::try_from(*number) {
        Ok(known) => known.serialize(serializer),
        Err(_) => number.serialize(serializer),
    }
}
