//! Writes messages, leaving gaps where the caller will send records from elsewhere.

use super::{Version, Wire};
use crate::ErrorCode;

pub struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    version: Version,
    encoded: Encoded,
}

/// What an encoder saw besides the bytes that it wrote.
#[derive(Debug, Default)]
pub struct Encoded {
    /// The position in the output of each [`RecordSet::Deferred`](super::RecordSet::Deferred).
    pub gaps: Vec<usize>,
    /// The total size of the deferred record sets.
    pub deferred_bytes: usize,
    /// The first error code anywhere in the message, for metrics.
    pub first_error: ErrorCode,
}

impl<'a> Encoder<'a> {
    /// Appends to `out`.
    pub fn new(out: &'a mut Vec<u8>, version: Version) -> Self {
        Self { out, version, encoded: Encoded::default() }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    pub fn finish(self) -> Encoded {
        self.encoded
    }

    pub(super) fn note_error(&mut self, code: ErrorCode) {
        if self.encoded.first_error.is_ok() {
            self.encoded.first_error = code;
        }
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    pub(super) fn leave_gap(&mut self, len: usize) {
        self.encoded.gaps.push(self.out.len());
        self.encoded.deferred_bytes += len;
    }

    #[inline]
    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }

    #[inline]
    pub(super) fn short_length(&mut self, len: Option<usize>) {
        if self.version.flexible {
            self.length(len);
        } else {
            self.put(&len.map_or(-1, |len| len as i16).to_be_bytes());
        }
    }

    #[inline]
    pub(super) fn length(&mut self, len: Option<usize>) {
        if self.version.flexible {
            self.varint(len.map_or(0, |len| len + 1));
        } else {
            self.put(&len.map_or(-1, |len| len as i32).to_be_bytes());
        }
    }

    /// Opens a struct's tagged fields. Exactly `count` calls of [`Self::tagged_field`] follow.
    #[inline]
    pub fn tagged_count(&mut self, count: usize) {
        if self.version.flexible {
            self.varint(count);
        }
    }

    pub fn tagged_field(&mut self, tag: u32, value: &impl Wire) {
        let mut field = Vec::new();
        value.encode(&mut Encoder::new(&mut field, self.version));
        self.varint(tag as usize);
        self.varint(field.len());
        self.put(&field);
    }

    /// Writes an empty value in place of null in the versions that have no null.
    pub fn null_since<T: super::Nullable + Default>(&mut self, value: &Option<T>, first: i16) {
        match value {
            None if self.version.number < first => T::default().encode(self),
            _ => value.encode(self),
        }
    }
}
