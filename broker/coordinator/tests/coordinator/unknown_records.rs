//! A stored record that is not understood stops the load, and is never taken for a tombstone.

use tidegate_coordinator::group::GroupCoordinator;
use tidegate_coordinator::transaction::{TransactionConfig, TransactionCoordinator};
use tidegate_coordinator::{LoadError, Record};
use tidegate_protocol::Timestamp;
use tidegate_protocol::records::{Batch, BatchBuilder, Compression};

/// The string "a" in a key.
const NAME: &[u8] = &[0, 1, b'a'];

/// `key` and `value` are what follows the key's type and the value's version.
fn stored(kind: i16, key: &[u8], version: i16, value: &[u8]) -> Record {
    let (key, value) =
        ([&kind.to_be_bytes(), key].concat(), [&version.to_be_bytes(), value].concat());
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(Timestamp(0), Some(&key), Some(&value), &[]);
    let (bytes, mut scratch) = (builder.finish(), Vec::new());
    let batch = Batch::parse(&bytes).unwrap();
    Record::from_stored(&batch.records(&mut scratch, 1 << 20).unwrap().next().unwrap().unwrap())
}

fn unknown(what: &'static str, number: i16) -> Result<(), LoadError> {
    Err(LoadError::Unknown { what, number })
}

#[test]
fn an_unknown_transaction_record_is_an_error() {
    let config = TransactionConfig { max_timeout_ms: 1, id_expiration_ms: 1 };
    let mut coordinator = TransactionCoordinator::new(config);
    // The producer and the timeout, the state, no topics, two times, and the tagged fields.
    let value = |state: u8, tags: &[u8]| [&[0; 14][..], &[state, 0], &[0; 16], tags].concat();
    for (record, expected) in [
        (stored(0, NAME, 1, &value(5, &[0])), Ok(())),
        (stored(0, NAME, 1, &value(6, &[0])), unknown("transaction state", 6)),
        (stored(0, NAME, 1, &value(255, &[0])), unknown("transaction state", -1)),
        (stored(0, NAME, 1, &value(1, &[1, 2, 2, 0, 3])), unknown("transaction version", 3)),
        (stored(0, NAME, 2, &value(1, &[0])), unknown("value version", 2)),
        (stored(1, NAME, 1, &value(1, &[0])), unknown("key type", 1)),
    ] {
        assert_eq!(coordinator.replay(&record), expected);
    }
}

#[test]
fn an_unknown_group_or_offset_record_is_an_error() {
    let (member, partition) = ([NAME, NAME].concat(), [NAME, NAME, &[0; 4]].concat());
    // Two epochs, the state, two empty lists, and no tagged fields.
    let assignment = |state: u8| [&[0; 8][..], &[state, 1, 1, 0]].concat();
    for (record, expected) in [
        (stored(1, &partition, 3, &[0; 22]), Ok(())),
        (stored(1, &partition, 5, &[1; 22]), unknown("value version", 5)),
        (stored(2, NAME, -1, &[0; 22]), unknown("value version", -1)),
        (stored(8, &member, 0, &assignment(2)), Ok(())),
        (stored(8, &member, 0, &assignment(3)), unknown("member state", 3)),
        (stored(8, &member, 1, &assignment(0)), unknown("value version", 1)),
        (stored(99, NAME, 0, &[]), unknown("key type", 99)),
    ] {
        assert_eq!(GroupCoordinator::new(0).replay(&record, None), expected);
    }
}
