//! Records, borrowed from the batch that the broker passed in.

use std::borrow::Cow;

/// One record. Its headers are only decoded when asked for.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// `None` for a record that is not written yet.
    pub offset: Option<i64>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    /// Names and values in turn, without their count.
    headers: &'a [u8],
}

/// A header of a replaced record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: String,
    pub value: Option<Vec<u8>>,
}

impl<'a> Record<'a> {
    /// The value of the last header with this name, as in Kafka's own clients.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.raw_headers().filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }

    /// Every header in order. Names may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'a, str>, Option<&'a [u8]>)> + use<'a> {
        self.raw_headers().map(|(name, value)| (String::from_utf8_lossy(name), value))
    }

    /// The size of the key, the value and the headers.
    pub fn size_bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.len()
    }

    /// Like [`Self::headers`], with each name as its bytes.
    #[inline]
    pub fn raw_headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            rest.first()?;
            Some((field(&mut rest)?.unwrap_or_default(), field(&mut rest)?))
        })
    }
}

/// The `batch` of the WIT, as an iterator.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub records: &'a [u8],
    pub count: u32,
    pub base_offset: i64,
    pub base_timestamp: i64,
    pub append_time: i64,
}

impl<'a> Iterator for Batch<'a> {
    type Item = Record<'a>;

    /// A malformed record ends the walk, and the broker then refuses the short answer.
    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        self.count = self.count.checked_sub(1)?;
        let (_attributes, mut rest) = field(&mut self.records)??.split_first()?;
        let created = self.base_timestamp.wrapping_add(varint(&mut rest)?);
        let offset = self.base_offset.wrapping_add(varint(&mut rest)?);
        let (key, value) = (field(&mut rest)?, field(&mut rest)?);
        let _header_count = varint(&mut rest)?;
        Some(Record {
            offset: (self.base_offset >= 0).then_some(offset),
            timestamp: if self.append_time >= 0 { self.append_time } else { created },
            key,
            value,
            headers: rest,
        })
    }
}

/// The outer `None` means that the bytes ran out, and the inner one that the field is null.
#[inline(always)]
fn field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let zigzag = unsigned_varint(bytes)?;
    if zigzag & 1 == 1 {
        return Some(None);
    }
    let (content, rest) = bytes.split_at_checked(usize::try_from(zigzag >> 1).ok()?)?;
    *bytes = rest;
    Some(Some(content))
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<i64> {
    unsigned_varint(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
fn unsigned_varint(bytes: &mut &[u8]) -> Option<u64> {
    // Nearly all are one or two bytes, and a loop costs the sandbox a check of the clock.
    let (zigzag, rest) = match *bytes {
        [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
        [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        long => long_varint(long)?,
    };
    *bytes = rest;
    Some(zigzag)
}

fn long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut zigzag = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((zigzag, &bytes[index + 1..]));
        }
    }
    None
}

/// Builds a [`Record`] for a unit test. By default it has no key, value or headers.
#[derive(Clone, Debug, Default)]
pub struct TestRecord {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<u8>,
}

impl TestRecord {
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn value(self, value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..self }
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        for content in [name.as_bytes(), value.as_ref()] {
            let mut zigzag = content.len() << 1;
            while zigzag >= 0x80 {
                self.headers.push(zigzag as u8 | 0x80);
                zigzag >>= 7;
            }
            self.headers.push(zigzag as u8);
            self.headers.extend_from_slice(content);
        }
        self
    }

    pub fn as_record(&self) -> Record<'_> {
        Record {
            offset: None,
            timestamp: 0,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: &self.headers,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Timestamp delta 3, offset delta 1, a null key, the value "v", and one header "h" with no value.
    const RECORD: &[u8] = &[20, 0, 6, 2, 1, 2, b'v', 2, 2, b'h', 1];

    fn batch(records: &[u8]) -> Batch<'_> {
        Batch { records, count: 1, base_offset: 40, base_timestamp: 1000, append_time: -1 }
    }

    #[test]
    fn decodes_a_record() {
        let record = batch(RECORD).next().unwrap();
        assert_eq!((record.offset, record.timestamp), (Some(41), 1003));
        assert_eq!((record.key, record.value), (None, Some(&b"v"[..])));
        assert_eq!(record.headers().collect::<Vec<_>>(), [("h".into(), None)]);
    }

    #[test]
    fn append_time_wins_and_an_unwritten_record_has_no_offset() {
        let record = Batch { base_offset: -1, append_time: 7, ..batch(RECORD) }.next().unwrap();
        assert_eq!((record.offset, record.timestamp), (None, 7));
    }

    #[test]
    fn a_cut_record_ends_the_walk() {
        for length in 0..RECORD.len() {
            assert!(batch(&RECORD[..length]).next().is_none());
        }
    }

    #[test]
    fn the_last_header_of_a_name_wins_at_any_length() {
        for length in [0, 63, 64, 8191, 8192, 1 << 20] {
            let value = vec![7; length];
            let record = TestRecord::default().header("a", "x").header("a", &value).header("b", "");
            assert_eq!(record.as_record().header("a"), Some(&value[..]));
        }
    }
}
