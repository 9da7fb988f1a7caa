use misbehave::{Misbehave, empty_lists, spoil};
use tidegate_sdk::{Context, abi, export};

fn apply(context: &Context, batch: abi::Batch) -> abi::Answer {
    spoil(abi::apply::<Misbehave>(context, batch), empty_lists())
}

export!(@setup "filter" Misbehave);
export!(@batch "filter" "apply" () apply);
