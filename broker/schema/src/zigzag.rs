//! The signed numbers of Avro, and of the list that names a Protobuf message.

use prost::encoding::{decode_varint, encode_varint};

pub(crate) fn read(input: &mut &[u8]) -> Result<i64, String> {
    let bits = decode_varint(input).map_err(|_| "a number is cut short or too long")?;
    Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed())
}

pub(crate) fn write(number: i64, output: &mut Vec<u8>) {
    encode_varint((number << 1 ^ number >> 63).cast_unsigned(), output);
}
