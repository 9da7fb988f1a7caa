//! No batch may make a reader panic or pass its limit, and one that is accepted must read back whole.

use tidegate_protocol::records::{
    Attributes, Batch, BatchBuilder, BatchHeader, Batches, Compression, Marker, OutboxPosition,
    ProduceRules, Records, check_produced, validate, with_crc,
};

const LIMIT_BYTES: usize = 64 << 10;

/// The first four bytes choose how the rest is made into a batch. Purely random input would hardly
/// ever pass the checksum or reach a codec.
pub fn check(input: &[u8]) {
    let Some((&[shape, codec, place, damage], rest)) = input.split_first_chunk() else { return };
    let codec = Compression::ALL[usize::from(codec) % Compression::ALL.len()];
    match shape % 4 {
        0 => read(rest),
        1 => {
            if let Ok(header) = BatchHeader::parse(rest) {
                read(&batch_with_crc(header, &rest[BatchHeader::SIZE..]));
            }
        }
        2 => read(&batch_with_crc(header_of(codec, place.into()), rest)),
        _ => {
            let mut payload = Vec::new();
            codec.compress(rest, &mut payload);
            if let Some(byte) = payload.get_mut(usize::from(place)) {
                *byte ^= damage;
            }
            read(&batch_with_crc(header_of(codec, Records::new(rest).count() as i32), &payload));
        }
    }
}

fn header_of(codec: Compression, record_count: i32) -> BatchHeader {
    let attributes = Attributes::default().with_compression(codec);
    BatchHeader {
        attributes,
        record_count,
        last_offset_delta: record_count - 1,
        ..Default::default()
    }
}

fn batch_with_crc(header: BatchHeader, payload: &[u8]) -> Vec<u8> {
    [&with_crc(header, payload).to_bytes()[..], payload].concat()
}

fn read(bytes: &[u8]) {
    for batch in Batches::new(bytes).flatten() {
        let _ = (Marker::parse(&batch.header, batch.payload()), OutboxPosition::of(&batch.header));
        let _ = (batch.header.next_offset(), batch.header.last_sequence());
        assert_eq!(batch.header.to_bytes(), batch.bytes()[..BatchHeader::SIZE]);
    }
    let (Ok(batch), mut scratch) = (check_produced(bytes), Vec::new()) else { return };
    let Ok(plain) = batch.decompress(&mut scratch, LIMIT_BYTES) else { return };
    assert!(plain.len() <= LIMIT_BYTES.max(bytes.len()));
    let _ = validate(
        &batch.header,
        plain,
        &ProduceRules { key_required: true, ..Default::default() },
        |_| {},
    );
    if validate(&batch.header, plain, &ProduceRules::default(), |_| {}).is_ok() {
        check_accepted(&batch.header, plain);
    }
}

/// Compaction and routing rebuild accepted batches, and must lose nothing that a consumer sees.
fn check_accepted(header: &BatchHeader, plain: &[u8]) {
    let mut builder = BatchBuilder::replacing(*header).unwrap();
    Records::new(plain).for_each(|record| builder.keep(header, &record.unwrap()));
    let rebuilt = builder.finish();
    let (rebuilt, mut scratch) = (Batch::parse(&rebuilt).unwrap(), Vec::new());
    rebuilt.verify_crc().unwrap();
    let copies: Vec<_> = rebuilt.records(&mut scratch, 16 * LIMIT_BYTES).unwrap().collect();
    assert_eq!(copies.len(), header.record_count as usize);
    for (record, copy) in Records::new(plain).zip(copies) {
        let (record, copy) = (record.unwrap(), copy.unwrap());
        assert_eq!((record.key, record.value), (copy.key, copy.value));
        assert_eq!(record.offset(header), copy.offset(&rebuilt.header));
        assert_eq!(record.timestamp(header), copy.timestamp(&rebuilt.header));
        assert!(record.headers().eq(copy.headers()));
    }
}
