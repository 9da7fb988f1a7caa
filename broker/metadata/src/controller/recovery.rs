//! The metadata with which one survivor starts a lost quorum again.

use std::sync::Arc;

use tidegate_protocol::{LeaderEpoch, NodeId, ProducerId};

use crate::{Broker, BrokerState, Image, PartitionState, Record};

/// The survivor may lack changes, and they may have issued numbers. Each counter jumps past
/// anything that they can have reached.
const REVISION_JUMP: u64 = 1 << 32;
const PRODUCER_ID_JUMP: i64 = 1 << 40;
const SOURCE_ID_BLOCK_JUMP: i32 = 1 << 12;
const EPOCH_JUMP: i32 = 1 << 20;

pub fn recover_quorum(survivor: &Image) -> Image {
    let mut image = survivor.clone();
    image.revision += REVISION_JUMP;
    image.recovered_at = image.revision;
    image.replay(Record::NextProducerId(ProducerId(survivor.next_producer_id + PRODUCER_ID_JUMP)));
    image.last_source_id_block += SOURCE_ID_BLOCK_JUMP;
    for broker in survivor.brokers.values() {
        image.replay(Record::Broker(Broker {
            state: BrokerState::Fenced,
            ..Arc::as_ref(broker).clone()
        }));
    }
    for (_, id, state) in survivor.partitions() {
        // The ISR may have changed since, so the logs themselves must show which is complete.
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
