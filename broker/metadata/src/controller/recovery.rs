//! Builds the metadata with which one surviving broker restarts a lost quorum.

use std::sync::Arc;

use tidegate_protocol::{LeaderEpoch, NodeId, ProducerId};

use crate::{Broker, BrokerState, Image, PartitionState, Record};

/// The survivor may lack the latest changes, which may have issued revisions, ids and epochs. So
/// each counter jumps past any value that those changes can have reached.
const REVISION_JUMP: u64 = 1 << 32;
const PRODUCER_ID_JUMP: i64 = 1 << 40;
const SOURCE_ID_BLOCK_JUMP: i32 = 1 << 12;
const SCHEMA_ID_JUMP: u32 = 1 << 22;
const EPOCH_JUMP: i32 = 1 << 20;

pub fn recover_quorum(survivor: &Image) -> Image {
    let mut image = survivor.clone();
    image.revision += REVISION_JUMP;
    image.recovered_at = image.revision;
    // The lost voters may have taken this step already.
    for record in super::producer_ids::leaving_low_producer_ids(survivor).into_iter().flatten() {
        image.replay(record);
    }
    image.replay(Record::NextProducerId(ProducerId(image.next_producer_id + PRODUCER_ID_JUMP)));
    image.last_source_id_block += SOURCE_ID_BLOCK_JUMP;
    image.registry.last_id += SCHEMA_ID_JUMP;
    for broker in survivor.brokers.values() {
        image.replay(Record::Broker(Broker {
            state: BrokerState::Fenced,
            ..Arc::as_ref(broker).clone()
        }));
    }
    for (_, id, state) in survivor.partitions() {
        // The ISR may have changed in a lost change, so only a comparison of the logs can show
        // which replica is complete.
        let eligible = if state.replicas.len() == 1 { state.replicas.clone() } else { Vec::new() };
        let state = PartitionState {
            isr: Vec::new(),
            unverified: eligible.clone(),
            eligible,
            leader: NodeId::NONE,
            leader_epoch: LeaderEpoch(state.leader_epoch.0 + EPOCH_JUMP),
            partition_epoch: state.partition_epoch + EPOCH_JUMP,
            ..state.clone()
        };
        image.replay(Record::Partition(id, state));
    }
    image
}
