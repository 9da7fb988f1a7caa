use misbehave::{Misbehave, empty_lists, spoil};
use tidegate_sdk::{Context, abi, export};

fn partition(context: &Context, batch: abi::Batch, count: u32, position: u64) -> abi::Answer {
    spoil(abi::partition::<Misbehave>(context, batch, count, position), empty_lists())
}

export!(@setup "partitioner" Misbehave);
export!(@function "partitioner" "uses-position" () -> u32 { 0 });
export!(@batch "partitioner" "partition" (count: u32, position: u64) partition);
