//! Places a record by its key, as Java's client does.

/// `partitions` must be above 0.
pub fn partition_of_key(key: &[u8], partitions: i32) -> i32 {
    (murmur2(key) & 0x7fff_ffff).cast_signed() % partitions
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    let mix = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let hash = key.chunks(4).fold(0x9747_b28c ^ key.len() as u32, |hash, chunk| {
        let word = chunk.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte));
        if chunk.len() < 4 {
            mix(hash ^ word)
        } else {
            mix(hash) ^ mix(mix(word) ^ mix(word) >> 24)
        }
    });
    let hash = mix(hash ^ hash >> 13);
    hash ^ hash >> 15
}

#[test]
fn hashes_keys_as_java_does() {
    assert_eq!(murmur2(b"foobar").cast_signed(), -790_332_482);
    assert_eq!(murmur2(b"abc").cast_signed(), 479_470_107);
}
