//! Borrowed views of whole batches.

use crc_fast::{CrcAlgorithm, Digest};

use super::{BatchError, BatchHeader, Compression, Records};

/// The checksum of batches (Castagnoli).
#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// One whole batch. Its header is parsed; its CRC and records are checked only on request.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Views the batch at the start of `bytes`, ignoring what follows it.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        match bytes.get(..header.size_bytes) {
            Some(bytes) => Ok(Self { header, bytes }),
            None => {
                Err(BatchError::Truncated { needed: header.size_bytes, available: bytes.len() })
            }
        }
    }

    /// The batch as it was parsed, header included.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The records as they are stored, which may be compressed.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[BatchHeader::SIZE..]
    }

    #[inline]
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let computed = crc32c(&self.bytes[BatchHeader::CRC_COVERS_FROM..]);
        if computed == self.header.crc {
            Ok(())
        } else {
            Err(BatchError::BadCrc { stated: self.header.crc, computed })
        }
    }

    /// The records' plain bytes. `scratch` is overwritten only if the batch is compressed.
    pub fn decompress<'s>(
        &self,
        scratch: &'s mut Vec<u8>,
        limit_bytes: usize,
    ) -> Result<&'s [u8], BatchError>
    where
        'a: 's,
    {
        match self.header.compression()? {
            Compression::None => Ok(self.payload()),
            codec => {
                codec.decompress(self.payload(), scratch, limit_bytes)?;
                Ok(scratch)
            }
        }
    }

    /// Decompresses as [`Batch::decompress`] does, and iterates over the records.
    pub fn records<'s>(
        &self,
        scratch: &'s mut Vec<u8>,
        limit_bytes: usize,
    ) -> Result<Records<'s>, BatchError>
    where
        'a: 's,
    {
        self.decompress(scratch, limit_bytes).map(Records::new)
    }
}

/// Iterates over concatenated batches, and stops after the first error. A partial batch at the end
/// is an error.
#[derive(Clone, Debug)]
pub struct Batches<'a> {
    rest: &'a [u8],
}

impl<'a> Batches<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let batch = Batch::parse(self.rest);
        self.rest = batch.as_ref().map_or(&[], |batch| &self.rest[batch.header.size_bytes..]);
        Some(batch)
    }
}

/// Returns `header` with the size and CRC that it needs in front of `payload`.
///
/// This changes a batch's header fields without copying its records: write
/// [`BatchHeader::to_bytes`] and then the payload.
pub fn with_crc(header: BatchHeader, payload: &[u8]) -> BatchHeader {
    let mut header = header.sized_for(payload);
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&header.to_bytes()[BatchHeader::CRC_COVERS_FROM..]);
    digest.update(payload);
    header.crc = digest.finalize() as u32;
    header
}
