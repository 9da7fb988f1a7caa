//! Places each key where a chosen Kafka client would.

use serde::Deserialize;
use tidegate_sdk::{Context, Partitioner, Placement, Record};

#[derive(Deserialize)]
struct KeyHash {
    #[serde(default)]
    algorithm: Algorithm,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Algorithm {
    /// The default of Java, franz-go, kafka-python and kafkajs.
    #[default]
    Murmur2,
    /// The default of librdkafka.
    Crc32,
    /// The default of sarama.
    Fnv1a,
}

impl Partitioner for KeyHash {
    fn partition(&self, _: &Context, record: &Record, placement: Placement) -> Option<u32> {
        let key = record.key?;
        let hash = match self.algorithm {
            Algorithm::Murmur2 => murmur2(key) & 0x7fff_ffff,
            // librdkafka places an empty key at random, as it does a null one.
            Algorithm::Crc32 if key.is_empty() => return None,
            Algorithm::Crc32 => crc32fast::hash(key),
            Algorithm::Fnv1a => fnv1a(key).cast_signed().unsigned_abs(),
        };
        Some(hash % placement.partition_count)
    }
}

tidegate_sdk::export!(partitioner: KeyHash);

fn murmur2(key: &[u8]) -> u32 {
    const KAFKA_SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = KAFKA_SEED ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    #[test]
    fn hashes_match_their_published_values() {
        assert_eq!(murmur2(b"21").cast_signed(), -973_932_308);
        assert_eq!(murmur2(b"abc").cast_signed(), 479_470_107);
        assert_eq!(murmur2(b"foobar").cast_signed(), -790_332_482);
        assert_eq!(fnv1a(b"foobar"), 0xbf9c_f968);
    }

    #[test]
    fn keys_that_clients_place_at_random_stay_put() {
        let place = |algorithm, record: TestRecord| {
            let plugin: KeyHash = configure(&[("algorithm", algorithm)]).unwrap();
            let placement = Placement { partition_count: 7, position: 0 };
            plugin.partition(&Context::default(), &record.as_record(), placement)
        };
        assert_eq!(place("murmur2", TestRecord::default()), None);
        assert_eq!(place("crc32", TestRecord::default().key("")), None);
        assert!(place("murmur2", TestRecord::default().key("")).is_some());
    }
}
