//! Decodes untrusted bytes. No count on the wire can make the decoder allocate beyond a fixed
//! budget.

use bytes::Bytes;

use super::{MAX_STRING_BYTES, Version, Wire};

/// The most memory that the arrays of one decoded message may take.
const MAX_DECODED_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends {missing} bytes early")]
    Truncated { missing: usize },
    #[error("an array claims {count} elements, but only {remaining} bytes remain")]
    ImpossibleCount { count: usize, remaining: usize },
    #[error("the message's arrays would take more than {MAX_DECODED_BYTES} bytes of memory")]
    TooManyElements,
    #[error("a field that must have a value is null")]
    UnexpectedNull,
    #[error("a string of {0} bytes is longer than Kafka allows")]
    StringTooLong(usize),
    #[error("a variable-length integer has more than five bytes")]
    LongVarint,
}

pub struct Decoder<'a> {
    source: &'a Bytes,
    rest: &'a [u8],
    version: Version,
    budget_bytes: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(source: &'a Bytes, version: Version) -> Self {
        Self { source, rest: source, version, budget_bytes: MAX_DECODED_BYTES }
    }

    /// A decoder with no allocation budget, for bytes that the broker wrote itself. Those may
    /// combine several requests, so only their length bounds the memory.
    pub fn trusting(source: &'a Bytes, version: Version) -> Self {
        Self { budget_bytes: usize::MAX, ..Self::new(source, version) }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Changes the version midway, because a frame's header and body have separate versions.
    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    pub fn read<T: Wire>(&mut self) -> Result<T, DecodeError> {
        T::decode(self)
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        let (taken, rest) = self
            .rest
            .split_at_checked(len)
            .ok_or_else(|| DecodeError::Truncated { missing: len - self.rest.len() })?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub(super) fn take_array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    /// Shares the source's memory rather than copy it.
    pub(super) fn take_shared(&mut self, len: usize) -> Result<Bytes, DecodeError> {
        let taken = self.take(len)?;
        Ok(self.source.slice_ref(taken))
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take_array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::LongVarint)
    }

    /// The length of a string, or `None` for null.
    #[inline]
    pub(super) fn short_length(&mut self) -> Result<Option<usize>, DecodeError> {
        if self.version.flexible {
            return self.length();
        }
        Ok(usize::try_from(i16::from_be_bytes(self.take_array()?)).ok())
    }

    /// The length of an array or of bytes, or `None` for null.
    #[inline]
    pub(super) fn length(&mut self) -> Result<Option<usize>, DecodeError> {
        if self.version.flexible {
            return Ok((self.varint()? as usize).checked_sub(1));
        }
        Ok(usize::try_from(i32::from_be_bytes(self.take_array()?)).ok())
    }

    /// As in Java, each byte sequence that is not UTF-8 becomes U+FFFD. That can triple the length,
    /// so the result is charged to the budget and cut to what the protocol can carry.
    pub(super) fn take_string(&mut self, len: usize) -> Result<String, DecodeError> {
        let bytes = self.take(len)?;
        if let Ok(text) = str::from_utf8(bytes) {
            return Ok(text.to_owned());
        }
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        self.charge(text.len())?;
        text.truncate(text.floor_char_boundary(MAX_STRING_BYTES));
        Ok(text)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), DecodeError> {
        let left = self.budget_bytes.checked_sub(bytes);
        self.budget_bytes = left.ok_or(DecodeError::TooManyElements)?;
        Ok(())
    }

    pub(super) fn reserve<T>(&mut self, count: usize) -> Result<Vec<T>, DecodeError> {
        if count > self.rest.len() {
            return Err(DecodeError::ImpossibleCount { count, remaining: self.rest.len() });
        }
        self.charge(count.saturating_mul(size_of::<T>()))?;
        Ok(Vec::with_capacity(count))
    }

    /// Gives each tagged field to `read`, and skips whatever `read` leaves of it.
    #[inline]
    pub fn tagged_fields(
        &mut self,
        mut read: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.version.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let len = self.varint()? as usize;
            let field = self.take(len)?;
            let after = std::mem::replace(&mut self.rest, field);
            read(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }
}
