//! The tests of the coordinators' state machines.

mod classic;
mod consumer;
mod harness;
mod limits;
mod offsets;
mod rebalance_model;
mod share;
mod transactions;
mod unknown_records;

#[test]
fn keys_go_to_the_partitions_that_kafka_chooses() {
    // Java's hash codes are 99162322, -2147483648 and -1268878963.
    let partitions = ["hello", "polygenelubricants", "foobar"]
        .map(|key| tidegate_coordinator::partition_for(key, 50));
    assert_eq!(partitions, [22, 0, 13]);
}
