//! Record batches.

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use tidegate_protocol::records::*;
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

const LIMIT_BYTES: usize = 1 << 20;
const REPEATED: [Header<'static>; 2] =
    [Header { key: b"h", value: Some(b"1") }, Header { key: b"h", value: None }];
/// Out of order, and further apart than 32 bits.
const TIMES: [i64; 3] = [5_000, 1 << 40, 7];

fn sample(codec: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    builder.push(Timestamp(TIMES[0]), Some(b"a"), Some(&[7; 100_000]), &REPEATED);
    builder.push(Timestamp(TIMES[1]), None, Some(b""), &[]);
    builder.push(Timestamp(TIMES[2]), Some(b"c"), None, &[]);
    builder.finish()
}

fn batch_with_crc(header: BatchHeader, payload: &[u8]) -> Vec<u8> {
    [&with_crc(header, payload).to_bytes()[..], payload].concat()
}

fn produce(bytes: &[u8], rules: &ProduceRules) -> Result<Validated, InvalidBatch> {
    let batch = check_produced(bytes)?;
    validate(&batch.header, batch.decompress(&mut Vec::new(), LIMIT_BYTES)?, rules, |_| {})
}

#[test]
fn every_codec_gives_back_what_was_built() {
    for codec in Compression::ALL {
        let bytes = sample(codec);
        let batch = check_produced(&bytes).unwrap();
        assert_eq!(batch.header.compression(), Ok(codec));
        let mut scratch = Vec::new();
        let records: Vec<_> =
            batch.records(&mut scratch, LIMIT_BYTES).unwrap().map(Result::unwrap).collect();
        assert!(records.iter().map(|record| record.timestamp(&batch.header).0).eq(TIMES));
        assert!(records[0].headers().eq(REPEATED));
        assert_eq!(records[0].value, Some(&[7; 100_000][..]));
        assert_eq!(
            (records[1].key, records[1].value, records[2].value),
            (None, Some(&[][..]), None)
        );
    }
}

#[test]
fn another_implementation_reads_what_was_built() {
    let decoded = RecordBatchDecoder::decode(&mut Bytes::from(sample(Compression::None))).unwrap();
    assert!(
        decoded.records.iter().map(|record| (record.offset, record.timestamp)).eq((0..).zip(TIMES))
    );
    assert_eq!(decoded.records[2].key.as_deref(), Some(&b"c"[..]));
}

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn decompression_stops_at_the_limit() {
    let plain = vec![0; 300_000];
    let mut inputs = Compression::ALL.map(|codec| (codec, Vec::new())).to_vec();
    inputs.iter_mut().for_each(|(codec, packed)| codec.compress(&plain, packed));
    inputs.push((Compression::Snappy, snap::raw::Encoder::new().compress_vec(&plain).unwrap()));
    inputs.push((Compression::Zstd, zstd::stream::encode_all(&plain[..], 3).unwrap()));
    for (codec, packed) in inputs {
        let mut out = Vec::new();
        assert_eq!(
            codec.decompress(&packed, &mut out, 299_999),
            Err(BatchError::TooLarge { limit_bytes: 299_999 })
        );
        codec.decompress(&packed, &mut out, 300_000).unwrap();
        assert!(out == plain, "{codec}");
    }
}

#[test]
fn framings_are_the_ones_that_java_reads() {
    let mut snappy = Vec::new();
    Compression::Snappy.compress(b"x", &mut snappy);
    assert!(snappy.starts_with(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"));

    let linked = lz4_flex::frame::FrameInfo::new().block_mode(lz4_flex::frame::BlockMode::Linked);
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(linked, Vec::new());
    std::io::Write::write_all(&mut encoder, b"x").unwrap();
    let error =
        Compression::Lz4.decompress(&encoder.finish().unwrap(), &mut Vec::new(), 10).unwrap_err();
    assert!(error.to_string().contains("linked"));
}

#[test]
fn headers_that_no_client_may_send_are_refused() {
    let bytes = sample(Compression::None);
    let batch = Batch::parse(&bytes).unwrap();
    let good = batch.header;
    let producer = |id, base_sequence| BatchHeader {
        producer_id: ProducerId(id),
        producer_epoch: ProducerEpoch(0),
        base_sequence,
        ..good
    };
    for (header, expected) in [
        (producer(1, 0), ErrorCode::NONE),
        (producer(1, -1), ErrorCode::INVALID_RECORD),
        (producer(1 << 62, 0), ErrorCode::INVALID_RECORD),
        (BatchHeader { last_offset_delta: 5, ..good }, ErrorCode::INVALID_RECORD),
        (BatchHeader { record_count: 2, last_offset_delta: 1, ..good }, ErrorCode::INVALID_RECORD),
        (BatchHeader { record_count: 0, last_offset_delta: -1, ..good }, ErrorCode::INVALID_RECORD),
        (BatchHeader { attributes: Attributes::CONTROL, ..good }, ErrorCode::INVALID_RECORD),
        (BatchHeader { attributes: Attributes::TRANSACTIONAL, ..good }, ErrorCode::INVALID_RECORD),
        (
            BatchHeader { attributes: Attributes::LOG_APPEND_TIME, ..good },
            ErrorCode::INVALID_TIMESTAMP,
        ),
        (
            BatchHeader { attributes: Attributes(6), ..good },
            ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
        ),
    ] {
        let outcome = produce(&batch_with_crc(header, batch.payload()), &ProduceRules::default());
        assert_eq!(
            outcome.map_or_else(|refusal| refusal.error.code, |_| ErrorCode::NONE),
            expected,
            "{header:?}"
        );
    }
    let mut flipped = bytes.clone();
    flipped[100] ^= 1;
    assert_eq!(check_produced(&flipped).unwrap_err().code, ErrorCode::CORRUPT_MESSAGE);
    assert_eq!(check_produced(&bytes.repeat(2)).unwrap_err().code, ErrorCode::INVALID_RECORD);
}

#[test]
fn validation_names_bad_records_and_finds_the_true_max_timestamp() {
    let bytes = sample(Compression::Lz4);
    let batch = Batch::parse(&bytes).unwrap();
    let unset = batch_with_crc(
        BatchHeader { max_timestamp: Timestamp::NONE, ..batch.header },
        batch.payload(),
    );
    assert_eq!(
        produce(&unset, &ProduceRules::default()).unwrap().max_timestamp,
        Timestamp(1 << 40)
    );

    let keyed = ProduceRules { key_required: true, ..ProduceRules::default() };
    let recent = ProduceRules { min_timestamp: Timestamp(8), ..keyed };
    for (rules, code, indexes) in [
        (keyed, ErrorCode::INVALID_RECORD, &[1][..]),
        (recent, ErrorCode::INVALID_TIMESTAMP, &[1, 2]),
    ] {
        let refusal = produce(&bytes, &rules).unwrap_err();
        assert_eq!(refusal.error.code, code);
        assert!(refusal.records.iter().map(|record| &record.index).eq(indexes));
    }
}

#[test]
fn what_validation_accepts_of_damaged_records_reads_back_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for round in 0..2_000 {
        let mut builder = BatchBuilder::new(Compression::ALL[round % 5]);
        (0..3).for_each(|time| {
            builder.push(Timestamp(time), Some(b"key"), Some(b"value"), &REPEATED)
        });
        let mut bytes = builder.finish();
        let position = random.usize(BatchHeader::SIZE..bytes.len());
        bytes[position] = random.u8(..);
        let bytes =
            batch_with_crc(BatchHeader::parse(&bytes).unwrap(), &bytes[BatchHeader::SIZE..]);
        match produce(&bytes, &ProduceRules::default()) {
            Ok(_) => assert_eq!(
                Batch::parse(&bytes)
                    .unwrap()
                    .records(&mut Vec::new(), LIMIT_BYTES)
                    .unwrap()
                    .flatten()
                    .count(),
                3
            ),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 500, "{refused}");
}

#[test]
fn a_rewritten_batch_keeps_offsets_producer_and_times() {
    let bytes = sample(Compression::Zstd);
    let batch = Batch::parse(&bytes).unwrap();
    let header = BatchHeader {
        base_offset: Offset(40),
        producer_id: ProducerId(9),
        base_sequence: 3,
        ..batch.header
    };
    let mut scratch = Vec::new();
    let plain = batch.decompress(&mut scratch, LIMIT_BYTES).unwrap();
    let second = Records::new(plain).nth(1).unwrap().unwrap();
    let mut builder = BatchBuilder::replacing(header).unwrap();
    builder.keep_altered(&header, &second, Some(b"new"), &REPEATED[..1]);
    let rewritten = builder.finish();
    let batch = Batch::parse(&rewritten).unwrap();
    batch.verify_crc().unwrap();
    let new = batch.header;
    assert_eq!((new.base_offset, new.last_offset(), new.record_count), (Offset(40), Offset(42), 1));
    assert_eq!(
        (new.producer_id, new.last_sequence(), new.attributes),
        (ProducerId(9), 5, header.attributes)
    );
    let record = batch.records(&mut scratch, LIMIT_BYTES).unwrap().next().unwrap().unwrap();
    assert_eq!((record.offset(&new), record.timestamp(&new)), (Offset(41), Timestamp(TIMES[1])));
    assert_eq!((record.value, record.headers().count()), (Some(&b"new"[..]), 1));
}

#[test]
fn markers_read_back_and_a_cut_tail_is_an_error() {
    let markers = [TransactionOutcome::Abort, TransactionOutcome::Commit].map(|outcome| Marker {
        producer_id: ProducerId(4),
        producer_epoch: ProducerEpoch(2),
        coordinator_epoch: 77,
        outcome,
    });
    let bytes = markers.map(|marker| marker.to_batch(Timestamp(1))).concat();
    let parsed =
        Batches::new(&bytes).flatten().map(|batch| Marker::parse(&batch.header, batch.payload()));
    assert!(parsed.eq(markers.map(|marker| Ok(Some(marker)))));
    assert!(Batches::new(&bytes[..bytes.len() - 1]).map(|batch| batch.is_ok()).eq([true, false]));
}

#[test]
fn outbox_positions_fit_non_negative_producer_fields() {
    for (number, offset) in
        [(0, Offset::ZERO), (5, Offset(1 << 31)), (i32::MAX, OutboxPosition::MAX_OFFSET)]
    {
        let position =
            OutboxPosition { source: number, leader_epoch: LeaderEpoch(i32::MAX - number), offset };
        let mut header = BatchHeader::default();
        assert_eq!(OutboxPosition::of(&header), None);
        position.stamp(&mut header);
        assert!(
            header.producer_id.is_set()
                && header.producer_epoch.is_set()
                && header.base_sequence >= 0
        );
        assert_eq!(OutboxPosition::of(&header), Some(position));
    }
}

#[test]
fn sequences_wrap_to_zero() {
    assert_eq!([sequence_after(i32::MAX, 1), sequence_after(i32::MAX - 1, 4)], [0, 2]);
}

#[test]
fn records_with_wrong_offset_deltas_are_renumbered_and_otherwise_unchanged() {
    let bytes = sample(Compression::None);
    let batch = Batch::parse(&bytes).unwrap();
    assert_eq!(renumbered(&batch.header, batch.payload()), None);

    let mut builder = BatchBuilder::replacing(batch.header).unwrap();
    for mut record in Records::new(batch.payload()).flatten() {
        record.offset_delta = 0;
        builder.keep(&batch.header, &record);
    }
    let misnumbered = builder.finish();
    let Batch { header, .. } = check_produced(&misnumbered).unwrap();
    let records = &misnumbered[BatchHeader::SIZE..];
    assert_eq!(renumbered(&header, records), Some(bytes));
    assert_eq!(renumbered(&header, &records[..records.len() - 1]), None);
}
