//! The wire form of each primitive.

use bytes::Bytes;

use super::{DecodeError, Decoder, Encoder, Nullable, Wire};
use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerEpoch, ProducerId, Timestamp, Uuid};

/// The longest string that the protocol carries.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            #[inline]
            fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
                decoder.take_array().map(Self::from_be_bytes)
            }

            #[inline]
            fn encode(&self, encoder: &mut Encoder<'_>) {
                encoder.put(&self.to_be_bytes());
            }
        }
    )*};
}

macro_rules! wrappers {
    ($($wrapper:ty),*) => {$(
        impl Wire for $wrapper {
            #[inline]
            fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
                decoder.read().map(Self)
            }

            #[inline]
            fn encode(&self, encoder: &mut Encoder<'_>) {
                self.0.encode(encoder);
            }
        }
    )*};
}

/// For types whose length says whether they are null.
macro_rules! length_prefixed {
    () => {
        fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
            Self::decode_nullable(decoder)?.ok_or(DecodeError::UnexpectedNull)
        }

        fn encode(&self, encoder: &mut Encoder<'_>) {
            Self::encode_nullable(Some(self), encoder);
        }
    };
}

numbers!(i8, i16, u16, i32, i64, u128, f64);
wrappers!(LeaderEpoch, NodeId, Offset, ProducerEpoch, ProducerId, Timestamp, Uuid);

impl Wire for ErrorCode {
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        decoder.read().map(Self)
    }

    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.note_error(*self);
        self.0.encode(encoder);
    }
}

impl Wire for bool {
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        Ok(i8::decode(decoder)? != 0)
    }

    fn encode(&self, encoder: &mut Encoder<'_>) {
        i8::from(*self).encode(encoder);
    }
}

impl Wire for String {
    length_prefixed!();
}

impl Nullable for String {
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        let Some(len) = decoder.short_length()? else { return Ok(None) };
        if len > MAX_STRING_BYTES {
            return Err(DecodeError::StringTooLong(len));
        }
        decoder.take_string(len).map(Some)
    }

    /// Cuts a string that is too long. Only an error message that quotes a client's text can be.
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder<'_>) {
        let text = value.map(|text| &text[..text.floor_char_boundary(MAX_STRING_BYTES)]);
        encoder.short_length(text.map(str::len));
        encoder.put(text.unwrap_or_default().as_bytes());
    }
}

impl Wire for Bytes {
    length_prefixed!();
}

impl Nullable for Bytes {
    /// Copies the bytes. A group keeps them for a long time, and a slice would keep the whole read
    /// buffer alive.
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        decoder.length()?.map(|len| decoder.take(len).map(Self::copy_from_slice)).transpose()
    }

    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder<'_>) {
        encoder.length(value.map(Self::len));
        encoder.put(value.map_or(&[], |bytes| bytes));
    }
}

impl<T: Wire> Wire for Vec<T> {
    length_prefixed!();
}

impl<T: Wire> Nullable for Vec<T> {
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        let Some(count) = decoder.length()? else { return Ok(None) };
        let mut elements = decoder.reserve(count)?;
        for _ in 0..count {
            elements.push(T::decode(decoder)?);
        }
        Ok(Some(elements))
    }

    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder<'_>) {
        encoder.length(value.map(Self::len));
        for element in value.into_iter().flatten() {
            element.encode(encoder);
        }
    }
}

/// Record batches in a message. Null is decoded as empty. It is never encoded, because clients fail
/// on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordSet {
    Inline(Bytes),
    /// A placeholder for this many bytes. The encoder leaves a gap, and the sender fills it.
    Deferred(usize),
}

impl RecordSet {
    /// The batches of a decoded message. Decoding never yields deferred records.
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Deferred(_) => Bytes::new(),
        }
    }
}

impl Default for RecordSet {
    fn default() -> Self {
        Self::Inline(Bytes::new())
    }
}

impl Wire for RecordSet {
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        let len = decoder.length()?.unwrap_or(0);
        decoder.take_shared(len).map(Self::Inline)
    }

    fn encode(&self, encoder: &mut Encoder<'_>) {
        match self {
            Self::Inline(bytes) => bytes.encode(encoder),
            Self::Deferred(len) => {
                encoder.length(Some(*len));
                encoder.leave_gap(*len);
            }
        }
    }
}
