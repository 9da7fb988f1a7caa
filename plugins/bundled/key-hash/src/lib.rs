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
    const PARAMETERS: &[(&str, &str)] = &[(
        "algorithm",
        "`murmur2` as in Java (the default), `crc32` as in librdkafka, or `fnv1a` as in sarama.",
    )];

    fn partition(&self, _: &Context, record: &Record, placement: Placement) -> Option<u32> {
        let key = record.key?;
        let hash = match self.algorithm {
            Algorithm::Murmur2 => matching::java_hash(key),
            // librdkafka places an empty key at random, as it does a null one.
            Algorithm::Crc32 if key.is_empty() => return None,
            Algorithm::Crc32 => crc32fast::hash(key),
            Algorithm::Fnv1a => fnv1a(key).cast_signed().unsigned_abs(),
        };
        Some(hash % placement.partition_count)
    }
}

tidegate_sdk::export!(partitioner: KeyHash);

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use tidegate_sdk::{TestRecord, configure};

    use super::*;

    #[test]
    fn fnv1a_matches_its_published_value() {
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
