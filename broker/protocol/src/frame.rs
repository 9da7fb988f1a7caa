//! The size prefix and header around each request and reply.

use bytes::Bytes;

use crate::messages::ApiKey;
pub use crate::messages::Request;
use crate::wire::{DecodeError, Decoder, Encoded, Encoder, Version, Wire};

pub const SIZE_PREFIX_BYTES: usize = 4;

/// The part of a request header that is the same in every version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHead {
    const BYTES: usize = 8;

    /// Reads the start of a frame, given without its size prefix.
    pub fn peek(frame: &[u8]) -> Option<Self> {
        let &[k0, k1, v0, v1, c0, c1, c2, c3] = frame.first_chunk::<{ Self::BYTES }>()?;
        Some(Self {
            key: ApiKey(i16::from_be_bytes([k0, k1])),
            version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes([c0, c1, c2, c3]),
        })
    }

    /// Returns the frame's client id, which is empty if it is null, and the position just after it.
    pub fn client_id(frame: &[u8]) -> Result<(&[u8], usize), DecodeError> {
        let start = Self::BYTES + 2;
        let short = |end: usize| DecodeError::Truncated { missing: end - frame.len() };
        let prefix = frame.get(Self::BYTES..start).ok_or_else(|| short(start))?;
        let end = start + usize::try_from(i16::from_be_bytes([prefix[0], prefix[1]])).unwrap_or(0);
        Ok((frame.get(start..end).ok_or_else(|| short(end))?, end))
    }
}

/// Decodes the body of a request frame, given without its size prefix.
pub fn decode_request<R: Request>(frame: &Bytes, version: i16) -> Result<R, DecodeError> {
    let rest = frame.slice(RequestHead::client_id(frame)?.1..);
    let mut decoder = Decoder::new(&rest, R::version(version));
    decoder.tagged_fields(|_, _| Ok(()))?;
    decoder.read()
}

/// Appends a whole request frame to `out`.
pub fn encode_request<R: Request>(
    out: &mut Vec<u8>,
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &String,
) -> Encoded {
    framed(out, |encoder| {
        R::KEY.0.encode(encoder);
        version.encode(encoder);
        correlation_id.encode(encoder);
        client_id.encode(encoder);
        encoder.set_version(R::version(version));
        encoder.tagged_count(0);
        request.encode(encoder);
    })
}

/// Appends a whole reply frame to `out`.
pub fn encode_response<R: Request>(
    out: &mut Vec<u8>,
    response: &R::Response,
    version: i16,
    correlation_id: i32,
) -> Encoded {
    framed(out, |encoder| {
        correlation_id.encode(encoder);
        encoder.set_version(R::version(version));
        if reply_header_has_tags::<R>() {
            encoder.tagged_count(0);
        }
        response.encode(encoder);
    })
}

/// Decodes a reply frame, given without its size prefix, into its correlation id and body.
pub fn decode_response<R: Request>(
    frame: &Bytes,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let mut decoder = Decoder::new(frame, R::version(version));
    let correlation_id = decoder.read()?;
    if reply_header_has_tags::<R>() {
        decoder.tagged_fields(|_, _| Ok(()))?;
    }
    Ok((correlation_id, decoder.read()?))
}

/// The ApiVersions reply header never has tags, because a client reads that reply before it knows
/// which headers the broker supports.
fn reply_header_has_tags<R: Request>() -> bool {
    R::KEY != ApiKey::API_VERSIONS
}

fn framed(out: &mut Vec<u8>, write: impl FnOnce(&mut Encoder<'_>)) -> Encoded {
    let start = out.len();
    out.extend_from_slice(&[0; SIZE_PREFIX_BYTES]);
    let mut encoder = Encoder::new(out, Version::classic(0));
    write(&mut encoder);
    let encoded = encoder.finish();
    let size = out.len() - start - SIZE_PREFIX_BYTES + encoded.deferred_bytes;
    out[start..start + SIZE_PREFIX_BYTES].copy_from_slice(&(size as u32).to_be_bytes());
    encoded
}
