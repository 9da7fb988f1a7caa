//! A member of a share group that makes each request by hand.

use std::ops::RangeInclusive;

use tidegate_protocol::messages::share_acknowledge::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use tidegate_protocol::messages::{
    FindCoordinatorRequest, MetadataRequest, ShareAcknowledgeRequest, ShareFetchRequest,
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse, fetch, share_fetch,
};
use tidegate_protocol::{ErrorCode, Offset, TopicId};

use crate::{Record, Wire, batches, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

impl Ack {
    pub fn of(self, offsets: RangeInclusive<i64>) -> AcknowledgementBatch {
        let (first_offset, last_offset) = (Offset(*offsets.start()), Offset(*offsets.end()));
        AcknowledgementBatch { first_offset, last_offset, acknowledge_types: vec![self as i8] }
    }
}

/// It reads partition 0 of one topic or view, from a broker that also coordinates its group.
pub struct ShareMember {
    pub wire: Wire,
    pub group: String,
    pub id: String,
    pub topic: String,
    pub topic_id: TopicId,
    /// The epoch of its session's next request.
    pub session_epoch: i32,
}

impl ShareMember {
    /// It has not joined yet.
    pub fn new(mut wire: Wire, group: &str, topic: &str) -> Self {
        let topics = wire.call(&MetadataRequest { topics: None, ..Default::default() }).topics;
        let topic_id = topics.iter().find(|it| it.name.as_deref() == Some(topic)).unwrap().topic_id;
        let id =
            tidegate_protocol::Uuid(u128::from_be_bytes(tidegate_protocol::scram::secure_random()));
        let (group, id, topic) = (group.into(), id.to_string(), topic.into());
        Self { wire, group, id, topic, topic_id, session_epoch: 0 }
    }

    #[track_caller]
    pub fn join(wire: Wire, group: &str, topic: &str) -> Self {
        let mut member = Self::new(wire, group, topic);
        assert_eq!(member.heartbeat(0).error_code, ErrorCode::NONE);
        member
    }

    /// Waits for the coordinator to load.
    pub fn heartbeat(&mut self, member_epoch: i32) -> ShareGroupHeartbeatResponse {
        let request = ShareGroupHeartbeatRequest {
            group_id: self.group.clone(),
            member_id: self.id.clone(),
            member_epoch,
            rack_id: None,
            subscribed_topic_names: (member_epoch == 0).then(|| vec![self.topic.clone()]),
        };
        eventually("the group's coordinator", || {
            let key = self.group.clone();
            self.wire.call_at(3, &FindCoordinatorRequest { key, ..Default::default() });
            Some(self.wire.call(&request))
                .filter(|it| !it.error_code.to_string().contains("COORDINATOR"))
        })
    }

    fn topics(&self, acknowledgement_batches: Vec<AcknowledgementBatch>) -> Vec<AcknowledgeTopic> {
        let partitions = vec![AcknowledgePartition { partition_index: 0, acknowledgement_batches }];
        vec![AcknowledgeTopic { topic_id: self.topic_id, partitions }]
    }

    fn next_epoch(&mut self) -> i32 {
        self.session_epoch += 1;
        self.session_epoch - 1
    }

    /// The session's next request. It takes at most `max_records`, and does not wait for any.
    pub fn fetch_request(&mut self, max_records: i32) -> ShareFetchRequest {
        ShareFetchRequest {
            group_id: Some(self.group.clone()),
            member_id: Some(self.id.clone()),
            share_session_epoch: self.next_epoch(),
            min_bytes: 1,
            max_records,
            batch_size: max_records,
            share_acquire_mode: 1,
            topics: self.topics(Vec::new()),
            ..Default::default()
        }
    }

    pub fn acknowledge_request(
        &mut self,
        batches: Vec<AcknowledgementBatch>,
    ) -> ShareAcknowledgeRequest {
        ShareAcknowledgeRequest {
            group_id: Some(self.group.clone()),
            member_id: Some(self.id.clone()),
            share_session_epoch: self.next_epoch(),
            is_renew_ack: batches
                .iter()
                .any(|it| it.acknowledge_types.contains(&(Ack::Renew as i8))),
            topics: self.topics(batches),
        }
    }

    /// Each record that it has acquired, with its delivery count.
    #[track_caller]
    pub fn try_fetch(&mut self, max_records: i32) -> Result<Vec<(Record, i16)>, ErrorCode> {
        let request = self.fetch_request(max_records);
        let reply = self.wire.call(&request);
        let data = reply.responses.iter().flat_map(|topic| &topic.partitions).next();
        match [reply.error_code, data.map_or(ErrorCode::NONE, |data| data.error_code)] {
            [ErrorCode::NONE, ErrorCode::NONE] => Ok(data.map(acquired).unwrap_or_default()),
            [ErrorCode::NONE, error] | [error, _] => Err(error),
        }
    }

    /// The offset and the delivery count of each record that it has acquired.
    #[track_caller]
    pub fn fetch(&mut self, max_records: i32) -> Vec<(i64, i16)> {
        let records = self.try_fetch(max_records).unwrap();
        records.into_iter().map(|(record, count)| (record.offset.unwrap(), count)).collect()
    }

    /// Fetches until it gets something.
    #[track_caller]
    pub fn await_records(&mut self, max_records: i32) -> Vec<(i64, i16)> {
        eventually("records", || Some(self.fetch(max_records)).filter(|it| !it.is_empty()))
    }

    pub fn try_acknowledge(&mut self, ack: Ack, offsets: RangeInclusive<i64>) -> ErrorCode {
        let request = self.acknowledge_request(vec![ack.of(offsets)]);
        let reply = self.wire.call(&request);
        reply.responses.first().map_or(reply.error_code, |topic| topic.partitions[0].error_code)
    }

    #[track_caller]
    pub fn acknowledge(&mut self, ack: Ack, offsets: RangeInclusive<i64>) {
        assert_eq!(self.try_acknowledge(ack, offsets), ErrorCode::NONE);
    }

    /// Closes its session, and leaves its group.
    #[track_caller]
    pub fn leave(mut self) {
        let request = self.acknowledge_request(Vec::new());
        self.wire.call(&ShareAcknowledgeRequest { share_session_epoch: -1, ..request });
        assert_eq!(self.heartbeat(-1).error_code, ErrorCode::NONE);
    }
}

/// The records of a reply that were acquired, each with its delivery count.
pub fn acquired(data: &share_fetch::PartitionData) -> Vec<(Record, i16)> {
    let as_fetched = fetch::PartitionData { records: data.records.clone(), ..Default::default() };
    let plain = batches(&as_fetched).into_iter().filter(|(header, _)| !header.is_control());
    let counted = plain.flat_map(|(_, records)| records).filter_map(|record| {
        let (offset, mut ranges) = (Offset(record.offset?), data.acquired_records.iter());
        let range = ranges.find(|it| (it.first_offset..=it.last_offset).contains(&offset))?;
        Some((record, range.delivery_count))
    });
    counted.collect()
}
