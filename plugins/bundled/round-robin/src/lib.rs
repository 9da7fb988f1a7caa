//! Spreads records evenly over partitions, whatever their keys.

use tidegate_sdk::{Context, Partitioner, Placement, Record};

#[derive(serde::Deserialize)]
struct RoundRobin;

impl Partitioner for RoundRobin {
    const USES_POSITION: bool = true;

    fn partition(&self, _: &Context, _: &Record, placement: Placement) -> Option<u32> {
        Some((placement.position % u64::from(placement.partition_count)) as u32)
    }
}

tidegate_sdk::export!(partitioner: RoundRobin);

#[test]
fn follows_the_position_past_32_bits() {
    let record = tidegate_sdk::TestRecord::default();
    let chosen = [0, 1, 2, 3, 1 << 32].map(|position| {
        let placement = Placement { partition_count: 3, position };
        RoundRobin.partition(&Context::default(), &record.as_record(), placement)
    });
    assert_eq!(chosen, [0, 1, 2, 0, 1].map(Some));
}
