use misbehave::{Misbehave, spoil};
use tidegate_sdk::{Context, abi, export};

fn check(context: &Context, batch: abi::Batch) -> abi::Answer {
    // A list of one rejection, of the record after the last, with an empty reason.
    let rejection = Box::into_raw(Box::new([batch.count, 0, 0]));
    let list = Box::into_raw(Box::new(abi::List { items: rejection, length: 1 }));
    spoil(abi::check::<Misbehave>(context, batch), list.cast())
}

export!(@setup "record-policy" Misbehave);
export!(@batch "record-policy" "check" () check);
