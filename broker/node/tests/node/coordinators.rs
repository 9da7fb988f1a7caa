//! The coordinators, with their logs, timers and markers.

use std::time::Duration;

use tidegate_cluster::{Isolation, MarkerEpoch, ReadSpec};
use tidegate_metadata::{Intent, OFFSETS_TOPIC};
use tidegate_node::{Node, OffsetReset, ResetPosition};
use tidegate_protocol::messages::join_group::JoinGroupRequestProtocol;
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::offset_fetch::OffsetFetchRequestTopic;
use tidegate_protocol::messages::produce::{PartitionProduceData, TopicProduceData};
use tidegate_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use tidegate_protocol::messages::*;
use tidegate_protocol::records::{
    Attributes, BatchBuilder, BatchHeader, Batches, Compression, Marker, TransactionOutcome,
};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use tidegate_storage::{FakeDisk, FirstBatch};
use tokio::time::Instant;

use crate::broker::*;

const TOPIC: &str = "t";
const GROUP: &str = "g";
const TRANSACTIONAL_ID: &str = "tx";
const TIMEOUT: Duration = Duration::from_secs(2);

fn check(code: ErrorCode) -> Result<(), ErrorCode> {
    if code.is_ok() { Ok(()) } else { Err(code) }
}

/// A broker with a topic of two partitions, and both internal topics.
async fn set_up(disk: &FakeDisk) -> Broker {
    let node = start(disk).await;
    create_topic(&node, TOPIC, 2).await;
    for key_type in [0, 1] {
        let request = FindCoordinatorRequest { key: "any".into(), key_type, ..Default::default() };
        assert_eq!(node.coordinator_finder.find(&caller(), 3, request).await.host, "broker");
    }
    node
}

/// A transactional producer of the newer protocol.
#[derive(Clone, Copy)]
struct Producer<'a> {
    node: &'a Node,
    id: ProducerId,
    epoch: ProducerEpoch,
}

impl<'a> Producer<'a> {
    async fn init(node: &'a Node) -> Result<Self, ErrorCode> {
        let request = InitProducerIdRequest {
            transactional_id: Some(TRANSACTIONAL_ID.into()),
            transaction_timeout_ms: TIMEOUT.as_millis() as i32,
            ..Default::default()
        };
        let response = node.transactions.init_producer_id(&caller(), 5, request).await;
        check(response.error_code).map(|()| Self {
            node,
            id: response.producer_id,
            epoch: response.producer_epoch,
        })
    }

    /// Writes one record whose timestamp is `number`.
    async fn write(&self, index: i32, number: i64, version: i16) -> Result<(), ErrorCode> {
        let header = BatchHeader {
            attributes: Attributes::TRANSACTIONAL,
            producer_id: self.id,
            producer_epoch: self.epoch,
            base_sequence: 0,
            ..Default::default()
        };
        let mut batch = BatchBuilder::with_header(header, Compression::None);
        batch.push(Timestamp(number), None, None, &[]);
        let partition_data =
            vec![PartitionProduceData { index, records: RecordSet::Inline(batch.finish().into()) }];
        let topic_data =
            vec![TopicProduceData { name: TOPIC.into(), partition_data, ..Default::default() }];
        let request = ProduceRequest {
            transactional_id: Some(TRANSACTIONAL_ID.into()),
            acks: -1,
            timeout_ms: 5_000,
            topic_data,
        };
        let response = self.node.produce.handle(&caller(), version, request).await.settle().await;
        check(response.responses[0].partition_responses[0].error_code)
    }

    async fn commit_offset(&self, offset: i64) -> Result<(), ErrorCode> {
        let partitions = vec![TxnOffsetCommitRequestPartition {
            committed_offset: Offset(offset),
            ..Default::default()
        }];
        let request = TxnOffsetCommitRequest {
            transactional_id: TRANSACTIONAL_ID.into(),
            group_id: GROUP.into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            topics: vec![TxnOffsetCommitRequestTopic {
                name: TOPIC.into(),
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        check(
            self.node.groups.txn_offset_commit(&caller(), 5, request).await.topics[0].partitions[0]
                .error_code,
        )
    }

    async fn end(&mut self, outcome: TransactionOutcome) -> Result<(), ErrorCode> {
        let committed = outcome == TransactionOutcome::Commit;
        let request = EndTxnRequest {
            transactional_id: TRANSACTIONAL_ID.into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            committed,
        };
        let response = self.node.transactions.end_txn(&caller(), 5, request).await;
        check(response.error_code)
            .map(|()| (self.id, self.epoch) = (response.producer_id, response.producer_epoch))
    }

    async fn transact(
        &mut self,
        number: i64,
        outcome: TransactionOutcome,
    ) -> Result<(), ErrorCode> {
        self.write(0, number, 12).await?;
        self.write(1, number, 12).await?;
        self.commit_offset(number).await?;
        self.end(outcome).await
    }
}

/// The numbers that a `read_committed` consumer sees in a partition that has no open transaction.
async fn committed_numbers(node: &Broker, index: i32) -> Vec<i64> {
    let partition = node.partition(TOPIC, index);
    let (mut numbers, mut offset) = (Vec::new(), Offset::ZERO);
    loop {
        let spec = ReadSpec {
            offset,
            max_bytes: 1 << 20,
            first_batch: FirstBatch::AnySize,
            isolation: Isolation::ReadCommitted,
            leader_epoch: LeaderEpoch::NONE,
        };
        let read = partition.read(spec, None).unwrap();
        assert_eq!(read.bounds.last_stable, read.bounds.log_end, "a transaction hangs");
        let Some(located) = read.job.run().await.unwrap() else { return numbers };
        let bytes = located.range.read().await.unwrap();
        let headers = Batches::new(&bytes).map(|batch| batch.unwrap().header);
        let kept = headers.filter(|header| {
            !header.is_control()
                && partition
                    .aborted_transactions(&read.bounds, header.base_offset, header.next_offset())
                    .unwrap()
                    .is_empty()
        });
        numbers.extend(kept.map(|header| header.max_timestamp.0));
        offset = located.next_offset;
    }
}

async fn stable_offset(node: &Node) -> Result<i64, ErrorCode> {
    let topics =
        Some(vec![OffsetFetchRequestTopic { name: TOPIC.into(), partition_indexes: vec![0] }]);
    let response = node
        .groups
        .offset_fetch(
            &caller(),
            7,
            OffsetFetchRequest {
                group_id: GROUP.into(),
                topics,
                require_stable: true,
                ..Default::default()
            },
        )
        .await;
    check(response.error_code)?;
    let partition = &response.topics[0].partitions[0];
    check(partition.error_code).map(|()| partition.committed_offset.0)
}

#[tokio::test(start_paused = true)]
async fn transactions_are_atomic_with_the_power_cut_at_every_step() {
    for cut_at in 0.. {
        let disk = FakeDisk::new(cut_at);
        let node = set_up(&disk).await;
        disk.cut_power_after(cut_at);
        let mut acknowledged = Vec::new();
        let work = async {
            let mut producer = Producer::init(&node).await?;
            for (number, outcome) in [
                (1, TransactionOutcome::Commit),
                (2, TransactionOutcome::Abort),
                (3, TransactionOutcome::Commit),
            ] {
                producer.transact(number, outcome).await?;
                acknowledged.extend((outcome == TransactionOutcome::Commit).then_some(number));
            }
            Ok::<(), ErrorCode>(())
        };
        let outcome = work.await;
        tokio::time::sleep(Duration::from_millis(10)).await;
        let was_cut = disk.is_off();
        assert!(was_cut || outcome.is_ok(), "{outcome:?}");
        let disk = disk.after_power_loss();
        node.cluster.abandon().await;

        let node = start(&disk).await;
        tokio::time::sleep(TIMEOUT + Duration::from_secs(1)).await;
        let numbers = committed_numbers(&node, 0).await;
        assert!(
            numbers.starts_with(&acknowledged) && [1, 3].starts_with(&numbers),
            "step {cut_at}: {numbers:?}"
        );
        assert_eq!(committed_numbers(&node, 1).await, numbers, "step {cut_at}");
        assert_eq!(
            stable_offset(&node).await,
            Ok(numbers.last().copied().unwrap_or(-1)),
            "step {cut_at}"
        );
        node.cluster.abandon().await;
        if !was_cut {
            return assert!(cut_at > 50 && numbers == [1, 3]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fenced_producer_writes_nothing_and_a_late_marker_ends_nothing() {
    let node = set_up(&FakeDisk::new(1)).await;
    let mut old = Producer::init(&node).await.unwrap();
    assert_eq!(
        old.write(0, 1, 11).await,
        Err(ErrorCode::TRANSACTION_ABORTABLE),
        "this version must add the partition itself"
    );
    old.write(0, 1, 12).await.unwrap();
    old.commit_offset(1).await.unwrap();
    assert_eq!(stable_offset(&node).await, Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));

    let mut new = Producer::init(&node).await.unwrap();
    assert_eq!(
        [old.write(1, 1, 12).await, old.commit_offset(1).await],
        [Err(ErrorCode::INVALID_PRODUCER_EPOCH); 2]
    );
    assert_eq!(old.end(TransactionOutcome::Commit).await, Err(ErrorCode::PRODUCER_FENCED));
    new.transact(2, TransactionOutcome::Abort).await.unwrap();
    new.write(0, 3, 12).await.unwrap();
    let late = Marker {
        producer_id: new.id,
        producer_epoch: new.epoch,
        coordinator_epoch: i32::MAX,
        outcome: TransactionOutcome::Abort,
    };
    let replica = node.partition(TOPIC, 0);
    let refusal = replica.append_marker(late, MarkerEpoch::Raised).err();
    assert_eq!(refusal.map(|error| error.code), Some(ErrorCode::INVALID_PRODUCER_EPOCH));
    new.end(TransactionOutcome::Commit).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((committed_numbers(&node, 0).await, stable_offset(&node).await), (vec![3], Ok(-1)));
}

#[tokio::test(start_paused = true)]
async fn the_next_transaction_may_start_before_the_markers_of_the_last() {
    let node = set_up(&FakeDisk::new(1)).await;
    let mut producer = Producer::init(&node).await.unwrap();
    producer.write(0, 1, 12).await.unwrap();
    producer.commit_offset(1).await.unwrap();
    let mut next = Producer { epoch: ProducerEpoch(producer.epoch.0 + 1), ..producer };
    let outcomes = tokio::join!(biased; producer.end(TransactionOutcome::Abort), next.write(0, 2, 12), next.commit_offset(2));
    assert_eq!(outcomes, (Ok(()), Ok(()), Ok(())));
    next.end(TransactionOutcome::Commit).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((committed_numbers(&node, 0).await, stable_offset(&node).await), (vec![2], Ok(2)));
}

/// Makes a stable group of one member, and returns that member's heartbeat.
async fn join(node: &Node) -> Result<HeartbeatRequest, ErrorCode> {
    let protocols = vec![JoinGroupRequestProtocol { name: "p".into(), ..Default::default() }];
    let request = JoinGroupRequest {
        group_id: GROUP.into(),
        session_timeout_ms: 10_000,
        protocol_type: "test".into(),
        protocols,
        ..Default::default()
    };
    let JoinGroupResponse { error_code, generation_id, member_id, .. } =
        node.groups.join_group(&caller(), 3, request).await;
    check(error_code)?;
    let sync = SyncGroupRequest {
        group_id: GROUP.into(),
        generation_id,
        member_id: member_id.clone(),
        ..Default::default()
    };
    check(node.groups.sync_group(&caller(), sync).await.error_code)?;
    Ok(HeartbeatRequest {
        group_id: GROUP.into(),
        generation_id,
        member_id,
        group_instance_id: None,
    })
}

#[tokio::test(start_paused = true)]
async fn a_group_outlives_a_full_disk_and_a_power_loss_but_not_its_session() {
    let disk = FakeDisk::new(1);
    let node = set_up(&disk).await;
    disk.set_capacity(Some(0));
    assert_eq!(join(&node).await, Err(ErrorCode::NOT_COORDINATOR));
    disk.set_capacity(None);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let heartbeat = join(&node).await.unwrap();
    let disk = disk.after_power_loss();
    node.cluster.abandon().await;

    let node = start(&disk).await;
    for (pause_s, expected) in
        [(0, ErrorCode::NONE), (9, ErrorCode::NONE), (11, ErrorCode::UNKNOWN_MEMBER_ID)]
    {
        tokio::time::sleep(Duration::from_secs(pause_s)).await;
        assert_eq!(node.groups.heartbeat(&caller(), heartbeat.clone()).await.error_code, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_resets_and_deletes_a_group_without_members() {
    let node = set_up(&FakeDisk::new(1)).await;
    let mut producer = Producer::init(&node).await.unwrap();
    for number in [10, 20] {
        producer.transact(number, TransactionOutcome::Commit).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    let reset = async |position, intent| {
        let reset = OffsetReset {
            creates_group: false,
            group: GROUP.into(),
            topic: None,
            partitions: Vec::new(),
            position,
        };
        node.group_admin
            .reset_offsets(&caller(), reset, intent)
            .await
            .map(|offsets| offsets[0].offset.unwrap().0)
            .map_err(|error| error.code)
    };
    for (position, expected) in [
        (ResetPosition::Latest, 4),
        (ResetPosition::Shift(-3), 1),
        (ResetPosition::Offset(Offset(99)), 4),
        (ResetPosition::Time(Timestamp(5)), 0),
    ] {
        assert_eq!(
            (reset(position, Intent::Apply).await, stable_offset(&node).await),
            (Ok(expected), Ok(expected))
        );
    }
    assert_eq!(reset(ResetPosition::Latest, Intent::ValidateOnly).await, Ok(4));
    assert_eq!(node.group_admin.describe(&caller(), GROUP).await.unwrap().offsets[0].lag, Some(4));

    join(&node).await.unwrap();
    assert_eq!(
        reset(ResetPosition::Earliest, Intent::Apply).await,
        Err(ErrorCode::NON_EMPTY_GROUP)
    );
    assert_eq!(
        node.group_admin.delete(&caller(), GROUP, Intent::Apply).await.unwrap_err().code,
        ErrorCode::NON_EMPTY_GROUP
    );
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert_eq!(node.group_admin.list(&caller()).await.unwrap()[0].state, "Empty");
    node.group_admin.delete(&caller(), GROUP, Intent::Apply).await.unwrap();
    assert_eq!(
        (node.group_admin.list(&caller()).await.unwrap().len(), stable_offset(&node).await),
        (0, Ok(-1))
    );
}

#[tokio::test(start_paused = true)]
async fn a_commit_larger_than_a_segment_is_refused_whole() {
    let settings =
        [("offsets.topic.segment.bytes", "1048576"), ("offset.metadata.max.bytes", "30000")];
    let node = start_with(&FakeDisk::new(1), &settings).await;
    create_topic(&node, TOPIC, 40).await;
    let request = FindCoordinatorRequest { key: GROUP.into(), ..Default::default() };
    assert_eq!(node.coordinator_finder.find(&caller(), 3, request).await.host, "broker");
    for (count, expected) in [(30, ErrorCode::NONE), (40, ErrorCode::INVALID_COMMIT_OFFSET_SIZE)] {
        let partitions = (0..count).map(|partition_index| OffsetCommitRequestPartition {
            partition_index,
            committed_offset: Offset(count.into()),
            committed_metadata: Some("x".repeat(30_000)),
            ..Default::default()
        });
        let topics = vec![OffsetCommitRequestTopic {
            name: TOPIC.into(),
            partitions: partitions.collect(),
            ..Default::default()
        }];
        let request = OffsetCommitRequest { group_id: GROUP.into(), topics, ..Default::default() };
        let response = node.groups.offset_commit(&caller(), 8, request).await;
        let codes = Vec::from_iter(response.topics[0].partitions.iter().map(|it| it.error_code));
        assert_eq!(codes, vec![expected; count as usize]);
        assert_eq!(stable_offset(&node).await, Ok(30));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_too_large_for_the_topics_segments_is_refused() {
    let node = start_with(&FakeDisk::new(1), &[("offsets.topic.segment.bytes", "1048576")]).await;
    let request = FindCoordinatorRequest { key: GROUP.into(), ..Default::default() };
    assert_eq!(node.coordinator_finder.find(&caller(), 3, request).await.host, "broker");
    let metadata = vec![0; 1 << 20].into();
    let request = JoinGroupRequest {
        group_id: GROUP.into(),
        session_timeout_ms: 10_000,
        protocol_type: "test".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "p".into(), metadata }],
        ..Default::default()
    };
    let refused = node.groups.join_group(&caller(), 3, request).await;
    assert_eq!(refused.error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
    join(&node).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn groups_of_a_coordinator_that_cannot_load_share_one_wait() {
    let disk = FakeDisk::new(1);
    let node = set_up(&disk).await;
    join(&node).await.unwrap();
    // The key of a group that ends early.
    let mut unreadable = BatchBuilder::new(Compression::None);
    unreadable.push(Timestamp(1), Some(&[0, 2, 0]), None, &[]);
    let log = node.partition(OFFSETS_TOPIC, 0);
    let appended = log.append_internal(&unreadable.finish(), LeaderEpoch::NONE, None).unwrap();
    appended.commit.wait(Instant::now() + TIMEOUT).await.unwrap();
    let disk = disk.after_power_loss();
    node.cluster.abandon().await;

    let (node, began) = (start(&disk).await, Instant::now());
    let groups = (0..20).map(|number| number.to_string()).collect();
    let request = DescribeGroupsRequest { groups, ..Default::default() };
    let described = node.groups.describe_groups(&caller(), 5, request).await.groups;
    let codes = Vec::from_iter(described.iter().map(|group| group.error_code));
    assert_eq!(codes, [ErrorCode::COORDINATOR_LOAD_IN_PROGRESS; 20]);
    assert!(began.elapsed() < Duration::from_secs(3), "{:?}", began.elapsed());
}
