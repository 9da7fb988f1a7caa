//! The four codecs, in the framings that every client reads.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::BatchError;

const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// Format version 1, readable from version 1, both big-endian.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;
const ZSTD_OUTPUT_TOO_SMALL: usize = 70usize.wrapping_neg();

thread_local! {
    // The contexts are reused, because creating one costs more than coding a small batch.
    static ZSTD_DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ZSTD_ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

/// A batch's codec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn from_id(id: i16) -> Result<Self, BatchError> {
        Self::ALL.get(id as usize).copied().ok_or(BatchError::UnknownCodec(id))
    }

    /// The codec's name in a producer's `compression.type`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Decompresses `input` into `out`, replacing its contents. Fails if the result exceeds
    /// `limit_bytes`.
    pub fn decompress(
        self,
        input: &[u8],
        out: &mut Vec<u8>,
        limit_bytes: usize,
    ) -> Result<(), BatchError> {
        out.clear();
        let outcome = match self {
            Self::None => read_capped(input, out, limit_bytes),
            Self::Gzip => {
                read_capped(flate2::bufread::MultiGzDecoder::new(input), out, limit_bytes)
            }
            Self::Snappy => decompress_snappy(input, out, limit_bytes),
            Self::Lz4 => decompress_lz4(input, out, limit_bytes),
            Self::Zstd => decompress_zstd(input, out, limit_bytes),
        };
        outcome.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => BatchError::TooLarge { limit_bytes },
            _ => BatchError::BadCompression { codec: self, reason: error.to_string() },
        })
    }

    /// Appends the compressed form of `input` to `out`.
    pub fn compress(self, input: &[u8], out: &mut Vec<u8>) {
        self.compress_at(None, input, out);
    }

    /// Like [`Self::compress`]. The level must be one that the codec has.
    pub fn compress_at(self, level: Option<i32>, input: &[u8], out: &mut Vec<u8>) {
        let outcome = match self {
            Self::None => out.write_all(input),
            Self::Gzip => {
                let level = level.map(|level| flate2::Compression::new(level as u32));
                let mut encoder = flate2::write::GzEncoder::new(out, level.unwrap_or_default());
                encoder.write_all(input).and_then(|()| encoder.try_finish())
            }
            Self::Snappy => compress_snappy(input, out),
            Self::Lz4 => compress_lz4(level, input, out),
            Self::Zstd => compress_zstd(level, input, out),
        };
        outcome.expect("compressing into memory cannot fail");
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn check_size(size_bytes: usize, limit_bytes: usize) -> io::Result<()> {
    if size_bytes > limit_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

fn read_capped(reader: impl Read, out: &mut Vec<u8>, limit_bytes: usize) -> io::Result<()> {
    reader.take((limit_bytes as u64).saturating_add(1)).read_to_end(out)?;
    check_size(out.len(), limit_bytes)
}

fn decompress_lz4(input: &[u8], out: &mut Vec<u8>, limit_bytes: usize) -> io::Result<()> {
    if input.get(4).is_some_and(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) {
        return Err(io::Error::other("its blocks are linked, which Java consumers cannot read"));
    }
    read_capped(FrameDecoder::new(input), out, limit_bytes)
}

/// Only the C library has the slower modes that compress further.
fn compress_lz4(level: Option<i32>, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let Some(level) = level else {
        let frame =
            FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB);
        let mut encoder = FrameEncoder::with_frame_info(frame, out);
        return encoder.write_all(input).and_then(|()| Ok(encoder.finish().map(drop)?));
    };
    let mut encoder = lz4::EncoderBuilder::new()
        .level(level as u32)
        .block_mode(lz4::BlockMode::Independent)
        .block_size(lz4::BlockSize::Max64KB)
        .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
        .checksum(lz4::ContentChecksum::NoChecksum)
        .build(out)?;
    encoder.write_all(input).and_then(|()| encoder.finish().1)
}

/// Java frames snappy as the xerial library does; librdkafka and most Go clients send it raw.
fn decompress_snappy(input: &[u8], out: &mut Vec<u8>, limit_bytes: usize) -> io::Result<()> {
    let Some(mut rest) = input.strip_prefix(XERIAL_MAGIC) else {
        return append_snappy_block(input, out, limit_bytes);
    };
    let cut_short = || io::Error::other("a block is cut short");
    rest.split_off(..XERIAL_VERSIONS.len()).ok_or_else(cut_short)?;
    while !rest.is_empty() {
        let (length, tail) = rest.split_first_chunk().ok_or_else(cut_short)?;
        rest = tail;
        let block = rest.split_off(..u32::from_be_bytes(*length) as usize).ok_or_else(cut_short)?;
        append_snappy_block(block, out, limit_bytes)?;
    }
    Ok(())
}

fn append_snappy_block(block: &[u8], out: &mut Vec<u8>, limit_bytes: usize) -> io::Result<()> {
    let start = out.len();
    let end = start.saturating_add(snap::raw::decompress_len(block)?);
    check_size(end, limit_bytes)?;
    out.resize(end, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(())
}

fn compress_snappy(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(&XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    for block in input.chunks(XERIAL_BLOCK_BYTES) {
        let start = out.len() + 4;
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let length = encoder.compress(block, &mut out[start..])?;
        out[start - 4..start].copy_from_slice(&(length as u32).to_be_bytes());
        out.truncate(start + length);
    }
    Ok(())
}

fn zstd_error(code: usize) -> io::Error {
    io::Error::other(zstd_safe::get_error_name(code))
}

/// Decodes in one call, and retries with a larger buffer if needed. A streaming decoder would
/// allocate a window of whatever size the sender chose.
fn decompress_zstd(input: &[u8], out: &mut Vec<u8>, limit_bytes: usize) -> io::Result<()> {
    let stated = zstd_safe::get_frame_content_size(input).ok().flatten();
    let mut buffer_bytes = stated.map_or(input.len().saturating_mul(8), |size| size as usize);
    loop {
        out.reserve_exact(buffer_bytes.min(limit_bytes));
        match ZSTD_DECODER.with_borrow_mut(|decoder| decoder.decompress(out, input)) {
            Ok(size_bytes) => return check_size(size_bytes, limit_bytes),
            Err(ZSTD_OUTPUT_TOO_SMALL) => check_size(out.capacity() + 1, limit_bytes)?,
            Err(code) => return Err(zstd_error(code)),
        }
        buffer_bytes = out.capacity().max(1024).saturating_mul(4);
    }
}

fn compress_zstd(level: Option<i32>, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + zstd_safe::compress_bound(input.len()), 0);
    let length = ZSTD_ENCODER
        .with_borrow_mut(|encoder| {
            encoder.compress(
                &mut out[start..],
                input,
                level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL),
            )
        })
        .map_err(zstd_error)?;
    out.truncate(start + length);
    Ok(())
}
