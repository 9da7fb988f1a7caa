//! The records that coordinators write, in Kafka's framing: a type before a key, a version before a value.

use bytes::Bytes;
use tidegate_protocol::records::{self, BatchBuilder, BatchHeader, Compression, Header};
use tidegate_protocol::wire::{DecodeError, Decoder, Encoder, Version, Wire};
use tidegate_protocol::{Timestamp, TopicId};

/// An offset's topic id is stored in this record header. Kafka's own field for it needs a value
/// version that lag monitors cannot read.
const TOPIC_ID_HEADER: &[u8] = b"topic-id";

/// Why a stored record cannot be loaded. Skipping it would lose an offset, a group or a transaction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error("it has the unknown {what} {number}, so it is damaged or a newer release wrote it")]
    Unknown { what: &'static str, number: i16 },
}

impl LoadError {
    pub(crate) fn unknown(what: &'static str, number: impl Into<i16>) -> Self {
        Self::Unknown { what, number: number.into() }
    }
}

/// One record of an internal topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    key: Bytes,
    value: Option<Bytes>,
    /// For a committed offset, the id of its topic. It distinguishes topics that had the same name.
    pub(crate) topic_id: TopicId,
}

/// Encodes `prefix`, which is a record type or a version, and then `value`.
pub(crate) fn encode(prefix: i16, version: Version, value: &impl Wire) -> Bytes {
    let mut out = prefix.to_be_bytes().to_vec();
    value.encode(&mut Encoder::new(&mut out, version));
    out.into()
}

/// Reads the prefix, and decodes the rest at the version that `version_of` returns for it.
pub(crate) fn decode<T: Wire>(
    mut decoder: Decoder<'_>,
    version_of: impl FnOnce(i16) -> Version,
) -> Result<T, DecodeError> {
    let prefix = decoder.read()?;
    decoder.set_version(version_of(prefix));
    decoder.read()
}

/// A decoder without the limits on requests, because every record that was written must load.
fn stored(bytes: &Bytes) -> Decoder<'_> {
    Decoder::trusting(bytes, Version::classic(0))
}

pub(crate) fn prefix_of(bytes: &[u8]) -> Option<i16> {
    bytes.first_chunk().copied().map(i16::from_be_bytes)
}

impl Record {
    pub(crate) fn tombstone(kind: i16, key: &impl Wire) -> Self {
        Self { key: encode(kind, Version::classic(0), key), value: None, topic_id: TopicId::ZERO }
    }

    /// Turns a tombstone into a record with this value.
    pub(crate) fn with(self, version: Version, value: &impl Wire) -> Self {
        Self { value: Some(encode(version.number, version, value)), ..self }
    }

    pub(crate) fn is_tombstone(&self) -> bool {
        self.value.is_none()
    }

    pub(crate) fn kind(&self) -> Result<i16, DecodeError> {
        stored(&self.key).read()
    }

    pub(crate) fn key<T: Wire>(&self) -> Result<T, DecodeError> {
        decode(stored(&self.key), |_| Version::classic(0))
    }

    /// Decodes the value. `newest` is the format's highest version, which in every stored format is
    /// also its only flexible one.
    pub(crate) fn value<T: Wire>(&self, newest: i16) -> Result<Option<T>, LoadError> {
        let Some(value) = &self.value else { return Ok(None) };
        let mut decoder = stored(value);
        let number = decoder.read()?;
        if !(0..=newest).contains(&number) {
            return Err(LoadError::unknown("value version", number));
        }
        decoder.set_version(Version { number, flexible: number == newest });
        Ok(Some(decoder.read()?))
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }

    /// Copies a record that was read from the log.
    pub fn from_stored(record: &records::Record<'_>) -> Self {
        let topic_id = record
            .headers()
            .find(|header| header.key == TOPIC_ID_HEADER)
            .and_then(|header| header.value?.try_into().ok());
        Self {
            key: Bytes::copy_from_slice(record.key.unwrap_or_default()),
            value: record.value.map(Bytes::copy_from_slice),
            topic_id: topic_id
                .map_or(TopicId::ZERO, |bytes| tidegate_protocol::Uuid(u128::from_be_bytes(bytes))),
        }
    }

    /// One batch of `records`, with the flags and producer of `header`.
    pub fn batch(records: &[Self], header: BatchHeader, now: Timestamp) -> Vec<u8> {
        let mut builder = BatchBuilder::with_header(header, Compression::None);
        for record in records {
            let topic_id = record.topic_id.0.to_be_bytes();
            let header = record
                .topic_id
                .is_set()
                .then_some(Header { key: TOPIC_ID_HEADER, value: Some(&topic_id) });
            builder.push(now, Some(&record.key), record.value.as_deref(), header.as_slice());
        }
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_loads_even_if_a_request_of_its_size_is_refused() {
        let (names, version) = (vec![String::new(); 1_500_000], Version::flexible(0));
        let record = Record::tombstone(0, &0_i32).with(version, &names);
        assert_eq!(record.value::<Vec<String>>(0).map(|read| read == Some(names)), Ok(true));
        let request = record.value.unwrap().slice(2..);
        assert_eq!(
            Decoder::new(&request, version).read::<Vec<String>>().err(),
            Some(DecodeError::TooManyElements)
        );
    }
}
