//! Kafka's wire types, and the macro that derives a codec from a declaration.

mod declare;
mod decoder;
mod encoder;
mod types;

pub use decoder::{DecodeError, Decoder};
pub use encoder::{Encoded, Encoder};
pub use types::{MAX_STRING_BYTES, RecordSet};

/// A value with a form on the wire. The version comes from the decoder or encoder.
pub trait Wire: Sized {
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError>;
    fn encode(&self, encoder: &mut Encoder<'_>);
}

/// A value that may be null on the wire. The provided methods are the form for structs.
pub trait Nullable: Wire {
    fn decode_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, DecodeError> {
        if i8::decode(decoder)? < 0 { Ok(None) } else { Self::decode(decoder).map(Some) }
    }

    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder<'_>) {
        match value {
            Some(value) => {
                1_i8.encode(encoder);
                value.encode(encoder);
            }
            None => (-1_i8).encode(encoder),
        }
    }
}

impl<T: Nullable> Wire for Option<T> {
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        T::decode_nullable(decoder)
    }

    fn encode(&self, encoder: &mut Encoder<'_>) {
        T::encode_nullable(self.as_ref(), encoder);
    }
}

/// The version of a message, and whether it has compact lengths and tagged fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub number: i16,
    pub flexible: bool,
}

impl Version {
    /// A version from before compact lengths.
    pub const fn classic(number: i16) -> Self {
        Self { number, flexible: false }
    }

    pub const fn flexible(number: i16) -> Self {
        Self { number, flexible: true }
    }
}
