//! Requests of transactional producers, at either version of KIP-890.

use tidegate_compat::{Record, batch, produce_request, wait_until};
use tidegate_protocol::messages::add_partitions_to_txn::AddPartitionsToTxnTopic;
use tidegate_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use tidegate_protocol::messages::*;
use tidegate_protocol::records::{Attributes, BatchHeader, Compression};
use tidegate_protocol::{Offset, ProducerEpoch, ProducerId};

use super::Session;

pub fn v1(session: &mut Session) {
    script(session, false);
}

pub fn v2(session: &mut Session) {
    script(session, true);
}

fn script(session: &mut Session, is_v2: bool) {
    let (topic, id) = (session.create("t", 1, &[("retention.ms", "-1")]), session.name("tx"));
    let (mut producer_id, mut own_epoch, mut base_sequence) = (ProducerId(0), ProducerEpoch(0), 0);
    let describe = DescribeTransactionsRequest { transactional_ids: vec![id.clone()] };
    for step in 0..100 {
        let transactional_id = id.clone();
        let producer_epoch =
            ProducerEpoch((own_epoch.0 - i16::from(session.random.u8(..8) == 0)).max(0));
        let mut successor = None;
        match if step == 0 { 0 } else { session.random.u8(..16) } {
            0 => {
                let transaction_timeout_ms =
                    if step == 0 { 600_000 } else { session.pick(&[600_000, 600_000, 0, 1 << 30]) };
                let reply = session.ask(
                    (0, 5),
                    &InitProducerIdRequest {
                        transactional_id: Some(transactional_id),
                        transaction_timeout_ms,
                        ..Default::default()
                    },
                );
                successor = Some((reply.producer_id, reply.producer_epoch))
                    .filter(|_| reply.error_code.is_ok());
            }
            1..4 if !is_v2 => {
                let partitions = session.pick(&[vec![0], vec![0], vec![0], vec![7]]);
                let request = AddPartitionsToTxnRequest {
                    v3_and_below_transactional_id: transactional_id,
                    v3_and_below_producer_id: producer_id,
                    v3_and_below_producer_epoch: producer_epoch,
                    v3_and_below_topics: vec![AddPartitionsToTxnTopic {
                        name: topic.clone(),
                        partitions,
                    }],
                    ..Default::default()
                };
                session.ask((0, 3), &request);
            }
            4 if !is_v2 => drop(session.ask(
                (0, 4),
                &AddOffsetsToTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    group_id: session.name("g"),
                },
            )),
            1..8 => {
                let header = BatchHeader {
                    attributes: Attributes::TRANSACTIONAL,
                    producer_id,
                    producer_epoch,
                    base_sequence,
                    ..Default::default()
                };
                let request = ProduceRequest {
                    transactional_id: Some(transactional_id),
                    ..produce_request(
                        &topic,
                        0,
                        batch(header, Compression::None, &[Record::new(step).at_time(1)]),
                    )
                };
                let version = if is_v2 { 12 } else { session.random.i16(9..=11) };
                let outcome = |reply: &ProduceResponse| {
                    (
                        reply.responses[0].partition_responses[0].error_code,
                        reply.responses[0].partition_responses[0].base_offset,
                    )
                };
                base_sequence += i32::from(
                    outcome(&session.ask_viewing(version, &request, outcome)).0.is_ok()
                        && producer_epoch == own_epoch,
                );
            }
            8 | 9 => {
                let partitions = vec![TxnOffsetCommitRequestPartition {
                    committed_offset: Offset(step),
                    ..Default::default()
                }];
                let topics = vec![TxnOffsetCommitRequestTopic {
                    name: topic.clone(),
                    partitions,
                    ..Default::default()
                }];
                let request = TxnOffsetCommitRequest {
                    transactional_id,
                    group_id: session.name("g"),
                    producer_id,
                    producer_epoch,
                    topics,
                    ..Default::default()
                };
                session.ask(if is_v2 { (5, 5) } else { (0, 4) }, &request);
            }
            10..13 => {
                let request = EndTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    committed: session.random.bool(),
                };
                let reply = session.ask(if is_v2 { (5, 5) } else { (0, 4) }, &request);
                successor = Some((reply.producer_id, reply.producer_epoch))
                    .filter(|_| reply.error_code.is_ok() && is_v2);
            }
            13 => session.read(&topic, 0),
            14 => session.fetch_offsets(&topic),
            _ => {
                let outline = |reply: &DescribeTransactionsResponse| {
                    let state = &reply.transaction_states[0];
                    (
                        state.transaction_state.clone(),
                        state.producer_epoch,
                        state.transaction_timeout_ms,
                        state.topics.len(),
                    )
                };
                session.ask_viewing(0, &describe, outline);
            }
        }
        if let Some(successor) =
            successor.filter(|&successor| successor != (producer_id, own_epoch))
        {
            ((producer_id, own_epoch), base_sequence) = (successor, 0);
        }
        wait_until("the markers", || {
            !session.settled(0, &describe).transaction_states[0]
                .transaction_state
                .starts_with("Prepare")
        });
    }
}
