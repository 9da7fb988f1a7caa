//! A group coordinator with a log, a clock and some topics.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use tidegate_coordinator::Record;
use tidegate_coordinator::group::*;
use tidegate_protocol::messages::consumer_group_heartbeat::TopicPartitions;
use tidegate_protocol::messages::consumer_protocol::{
    ConsumerProtocolSubscription, TopicPartition,
};
use tidegate_protocol::messages::join_group::JoinGroupRequestProtocol;
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use tidegate_protocol::messages::sync_group::SyncGroupRequestAssignment;
use tidegate_protocol::messages::*;
use tidegate_protocol::records::{Batch, BatchHeader, TransactionOutcome};
use tidegate_protocol::wire::{Encoder, Version, Wire};
use tidegate_protocol::{ErrorCode, Offset, ProducerId, Timestamp, TopicId, Uuid};

pub const GROUP: &str = "g";
pub const SESSION_MS: i32 = 10_000;
pub const REBALANCE_MS: i32 = 60_000;
pub const RETENTION_MS: i64 = 1_000_000;
/// The smallest `segment.bytes` that a topic can have.
pub const SEGMENT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Catalog {
    revision: u64,
    topics: BTreeMap<String, TopicInfo>,
}

impl Catalog {
    /// Creates the topic, or gives it more partitions.
    pub fn put(&mut self, name: &str, partition_count: i32) {
        self.revision += 1;
        let id = self.named(name).map_or(Uuid(self.revision.into()), |known| known.id);
        self.topics.insert(name.to_owned(), TopicInfo { id, partition_count });
    }

    pub fn delete(&mut self, name: &str) {
        self.revision += 1;
        self.topics.remove(name);
    }
}

impl Topics for Catalog {
    fn revision(&self) -> u64 {
        self.revision
    }

    fn named(&self, name: &str) -> Option<TopicInfo> {
        self.topics.get(name).copied()
    }

    fn name_of(&self, id: TopicId) -> Option<&str> {
        self.topics.iter().find(|topic| topic.1.id == id).map(|topic| &**topic.0)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.topics.keys().map(String::as_str))
    }
}

#[derive(Clone)]
pub enum Entry {
    Record { key: Vec<u8>, record: Record, transaction: Option<ProducerId> },
    Marker(ProducerId, TransactionOutcome),
}

pub fn entries_of(batch: &[u8], transaction: Option<ProducerId>) -> Vec<Entry> {
    let mut scratch = Vec::new();
    let records =
        Batch::parse(batch).unwrap().records(&mut scratch, usize::MAX).unwrap().map(Result::unwrap);
    records
        .map(|record| Entry::Record {
            key: record.key.unwrap().to_vec(),
            record: Record::from_stored(&record),
            transaction,
        })
        .collect()
}

pub struct Harness {
    pub coordinator: GroupCoordinator,
    pub config: GroupConfig,
    pub topics: Catalog,
    pub now: Timestamp,
    pub version: i16,
    pub log: Vec<Entry>,
    /// The lengths to which a crash may cut the log, until it is compacted.
    pub batch_ends: Vec<usize>,
    pub replies: BTreeMap<Ticket, Reply>,
    tickets: u64,
}

impl Harness {
    /// A coordinator whose cluster has one topic, `t`, with six partitions.
    pub fn new() -> Self {
        let config = GroupConfig {
            initial_rebalance_delay_ms: 0,
            min_session_timeout_ms: 6_000,
            max_session_timeout_ms: 100_000,
            max_size: 100,
            max_batch_bytes: SEGMENT_BYTES,
            consumer_session_timeout_ms: SESSION_MS,
            consumer_heartbeat_interval_ms: 500,
            share_session_timeout_ms: SESSION_MS,
            share_heartbeat_interval_ms: 500,
            share_max_size: 200,
            offset_metadata_max_bytes: 10,
            offsets_retention_ms: RETENTION_MS,
            offsets_retention_check_interval_ms: 100_000,
        };
        let (coordinator, topics) = (GroupCoordinator::new(1), Catalog::default());
        let mut harness = Self {
            coordinator,
            config,
            topics,
            now: Timestamp(0),
            version: 9,
            log: Vec::new(),
            batch_ends: Vec::new(),
            replies: BTreeMap::new(),
            tickets: 0,
        };
        harness.topics.put("t", 6);
        harness.reload();
        harness
    }

    /// Runs an operation as a client that may use every topic but `secret`.
    pub fn run<T>(
        &mut self,
        operation: impl FnOnce(&mut GroupCoordinator, &Client<'_>, &Context<'_>) -> T,
    ) -> T {
        let client = Client {
            id: "client",
            host: "/127.0.0.1",
            version: self.version,
            may_use_topic: &|topic| topic != "secret",
        };
        let outcome = operation(
            &mut self.coordinator,
            &client,
            &Context { now: self.now, config: &self.config, overrides: &(), topics: &self.topics },
        );
        for batch in self.coordinator.pending_records().take_batches(self.now) {
            assert!(batch.len() <= SEGMENT_BYTES, "the log refuses {} bytes", batch.len());
            self.log.extend(entries_of(&batch, None));
            self.batch_ends.push(self.log.len());
        }
        for (ticket, reply) in self.coordinator.take_replies() {
            assert!(self.replies.insert(ticket, reply).is_none(), "a request is answered once");
        }
        outcome
    }

    /// Lets time pass, waking the coordinator only when it asks.
    pub fn wait(&mut self, ms: impl Into<i64>) {
        let until = self.now.plus_ms(ms.into());
        while let Some(deadline) =
            self.coordinator.next_deadline().filter(|&deadline| deadline <= until)
        {
            self.now = self.now.max(deadline);
            self.run(|coordinator, _, context| coordinator.tick(context));
        }
        self.now = until;
    }

    fn apply(&mut self, entry: &Entry) {
        match entry {
            Entry::Record { record, transaction, .. } => {
                self.coordinator.replay(record, *transaction).unwrap()
            }
            Entry::Marker(producer, outcome) => {
                self.coordinator.end_transaction(*producer, *outcome)
            }
        }
    }

    pub fn append(&mut self, entry: Entry) {
        self.apply(&entry);
        self.log.push(entry);
    }

    /// Fails over to a new coordinator.
    pub fn reload(&mut self) {
        self.tickets += 1;
        self.coordinator = GroupCoordinator::new(self.tickets);
        self.log.clone().iter().for_each(|entry| self.apply(entry));
        self.run(|coordinator, _, context| coordinator.finish_loading(context));
    }

    /// Keeps only the last record of each key among the first `count` entries.
    pub fn compact(&mut self, count: usize) {
        let mut seen = HashSet::new();
        let is_kept = |entry: &Entry| !matches!(entry, Entry::Record { key, transaction: None, .. } if !seen.insert(key.clone()));
        let kept: Vec<_> = self.log.drain(..count).rev().filter(is_kept).collect();
        self.log.splice(..0, kept.into_iter().rev());
    }

    /// Like [`Harness::compact`], but aware of transactions. It stops at the first open one, drops
    /// aborted records, and lets a committed record replace earlier ones.
    pub fn compact_decided(&mut self, count: usize) {
        let outcome_at = |place: usize| match self.log[place] {
            Entry::Record { transaction: Some(producer), .. } => {
                self.log[place..].iter().find_map(|later| match *later {
                    Entry::Marker(of, outcome) if of == producer => Some(outcome),
                    _ => None,
                })
            }
            _ => Some(TransactionOutcome::Commit),
        };
        let outcomes: Vec<_> = (0..count).map_while(outcome_at).collect();
        let mut seen = HashSet::new();
        let is_kept = |(entry, outcome): &(Entry, &TransactionOutcome)| match entry {
            Entry::Record { key, .. } => {
                **outcome == TransactionOutcome::Commit && seen.insert(key.clone())
            }
            Entry::Marker(..) => true,
        };
        let decided = self.log.drain(..outcomes.len()).zip(&outcomes);
        let kept: Vec<_> = decided.rev().filter(is_kept).collect();
        self.log.splice(..0, kept.into_iter().rev().map(|(entry, _)| entry));
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    pub fn send_join(&mut self, request: JoinGroupRequest) -> Ticket {
        let ticket = self.ticket();
        self.run(|coordinator, client, context| coordinator.join(request, client, ticket, context));
        ticket
    }

    #[track_caller]
    pub fn joined(&mut self, ticket: Ticket) -> JoinGroupResponse {
        let Some(Reply::Join(response)) = self.replies.remove(&ticket) else {
            panic!("the join is not answered")
        };
        response
    }

    #[track_caller]
    pub fn join(&mut self, request: JoinGroupRequest) -> JoinGroupResponse {
        let ticket = self.send_join(request);
        self.joined(ticket)
    }

    pub fn send_sync(
        &mut self,
        member: &JoinGroupResponse,
        assignments: Vec<(String, Bytes)>,
    ) -> Ticket {
        let request = SyncGroupRequest {
            group_id: GROUP.into(),
            generation_id: member.generation_id,
            member_id: member.member_id.clone(),
            assignments: assignments
                .into_iter()
                .map(|(member_id, assignment)| SyncGroupRequestAssignment { member_id, assignment })
                .collect(),
            ..Default::default()
        };
        let ticket = self.ticket();
        self.run(|coordinator, _, context| coordinator.sync(&request, ticket, context));
        ticket
    }

    #[track_caller]
    pub fn synced(&mut self, ticket: Ticket) -> SyncGroupResponse {
        let Some(Reply::Sync(response)) = self.replies.remove(&ticket) else {
            panic!("the sync is not answered")
        };
        response
    }

    pub fn heartbeat(&mut self, member: &JoinGroupResponse) -> ErrorCode {
        let request = HeartbeatRequest {
            group_id: GROUP.into(),
            generation_id: member.generation_id,
            member_id: member.member_id.clone(),
            group_instance_id: None,
        };
        self.run(|coordinator, _, context| coordinator.heartbeat(&request, context))
    }

    pub fn leave(&mut self, member_id: &str) -> ErrorCode {
        let request = LeaveGroupRequest {
            group_id: GROUP.into(),
            member_id: member_id.into(),
            members: Vec::new(),
        };
        self.run(|coordinator, _, context| coordinator.leave(request, 0, context)).error_code
    }

    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
        self.run(|coordinator, client, context| {
            coordinator.consumer_heartbeat(CheckedHeartbeat::new(request, client)?, client, context)
        })
        .map_err(|error| error.code)
    }

    /// Commits one offset, and returns its error.
    pub fn commit(&mut self, request: impl Into<CommitRequest>) -> ErrorCode {
        let request = request.into();
        let prepared = self.run(|coordinator, client, context| {
            coordinator.prepare_commit(&request, client, context)
        });
        let batch = Record::batch(&prepared.records, BatchHeader::default(), self.now);
        entries_of(&batch, request.transaction).into_iter().for_each(|entry| self.append(entry));
        prepared.topics[0].partitions[0].error_code
    }

    /// The stable offset of the topic's first partition.
    pub fn fetch(&mut self, topic: &str) -> Result<i64, ErrorCode> {
        let topics = vec![OffsetFetchRequestTopics {
            name: topic.into(),
            partition_indexes: vec![0],
            ..Default::default()
        }];
        let request = OffsetFetchRequestGroup {
            group_id: GROUP.into(),
            topics: Some(topics),
            ..Default::default()
        };
        let topics = self.run(|coordinator, client, context| {
            coordinator.fetch_offsets(&request, true, client, context)
        })?;
        let partition = &topics[0].partitions[0];
        assert!(partition.metadata.is_some());
        if partition.error_code.is_ok() {
            Ok(partition.committed_offset.0)
        } else {
            Err(partition.error_code)
        }
    }

    /// The group's type and state, if it exists.
    pub fn state(&self) -> String {
        let listed = self.coordinator.list(&ListGroupsRequest::default());
        listed
            .first()
            .map(|group| format!("{} {}", group.group_type, group.group_state))
            .unwrap_or_default()
    }
}

pub fn embed(value: &impl Wire) -> Bytes {
    let mut out = vec![0, 1];
    value.encode(&mut Encoder::new(&mut out, Version::classic(1)));
    out.into()
}

/// A classic consumer of `t` that still owns these partitions.
pub fn join_request(member_id: &str, owned: impl IntoIterator<Item = i32>) -> JoinGroupRequest {
    let owned_partitions =
        vec![TopicPartition { topic: "t".into(), partitions: owned.into_iter().collect() }];
    let metadata = embed(&ConsumerProtocolSubscription {
        topics: vec!["t".into()],
        owned_partitions,
        ..Default::default()
    });
    JoinGroupRequest {
        group_id: GROUP.into(),
        session_timeout_ms: SESSION_MS,
        rebalance_timeout_ms: REBALANCE_MS,
        member_id: member_id.into(),
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        ..Default::default()
    }
}

/// A full heartbeat of a consumer of `t` that owns these partitions of it.
pub fn heartbeat_request(
    member_id: &str,
    member_epoch: i32,
    owned: impl IntoIterator<Item = i32>,
) -> ConsumerGroupHeartbeatRequest {
    let owned =
        Some(TopicPartitions { topic_id: Uuid(1), partitions: owned.into_iter().collect() });
    ConsumerGroupHeartbeatRequest {
        group_id: GROUP.into(),
        member_id: member_id.into(),
        member_epoch,
        rebalance_timeout_ms: REBALANCE_MS,
        subscribed_topic_names: Some(vec!["t".into()]),
        topic_partitions: Some(
            owned.filter(|owned| !owned.partitions.is_empty()).into_iter().collect(),
        ),
        ..Default::default()
    }
}

/// Commits `offset` for the topic's first partition.
pub fn commit_request(
    member_id: &str,
    generation: i32,
    topic: &str,
    offset: i64,
) -> OffsetCommitRequest {
    let partitions = vec![OffsetCommitRequestPartition {
        committed_offset: Offset(offset),
        ..Default::default()
    }];
    OffsetCommitRequest {
        group_id: GROUP.into(),
        generation_id_or_member_epoch: generation,
        member_id: member_id.into(),
        topics: vec![OffsetCommitRequestTopic {
            name: topic.into(),
            partitions,
            ..Default::default()
        }],
        ..Default::default()
    }
}
