//! Who may make which Kafka request.

use std::collections::BTreeSet;

use tidegate_compat::{Record, Server, batch, eventually};
use tidegate_protocol::messages::*;
use tidegate_protocol::records::{BatchHeader, Compression};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{NodeId, Offset, ProducerEpoch, ProducerId, Request, Timestamp};

use super::*;

/// What a caller without the rights gets.
#[derive(Clone, Copy)]
enum Without {
    Refused,
    /// A reply that leaves this out.
    Omits(&'static str),
}

struct Row {
    key: i16,
    name: &'static str,
    send: Box<dyn Fn(&mut Wire) -> String>,
    /// If there are none, every caller is served.
    rights: &'static [&'static str],
    without: Without,
}

/// It is sent at `version`, or else at the newest.
fn row<R>(
    request: R,
    version: Option<i16>,
    rights: &'static [&'static str],
    without: Without,
) -> Row
where
    R: Request<Response: std::fmt::Debug> + 'static,
{
    let version = version.unwrap_or(*R::VERSIONS.end());
    let send = Box::new(move |wire: &mut Wire| format!("{:?}", wire.call_at(version, &request)));
    Row { key: R::KEY.0, name: R::NAME, send, rights, without }
}

/// A struct with defaults for the fields that are left out. In brackets, a list of one.
macro_rules! new {
    ([$($inner:tt)*]) => { vec![new!($($inner)*)] };
    ($($path:ident)::+ { $($field:ident: $value:expr),* }) => {{
        #[allow(clippy::needless_update, clippy::useless_conversion)]
        let message = $($path)::+ { $($field: $value.into(),)* ..Default::default() };
        message
    }};
}

const ALTER: &[&str] = &["alter --cluster"];
const DESCRIBE: &[&str] = &["describe --cluster"];
const DESCRIBE_TOPIC: &[&str] = &["describe --topic orders"];
const READ_GROUP: &[&str] = &["read --group readers"];
const WRITE_TRANSACTION: &[&str] = &["write --transactional-id writer"];

fn some(text: &str) -> Option<String> {
    Some(text.into())
}

#[rustfmt::skip]
fn topic_rows() -> Vec<Row> {
    use Without::{Omits, Refused};
    let records = RecordSet::Inline(batch(BatchHeader::default(), Compression::None, &[Record::new("x")]));
    let written = new!([produce::PartitionProduceData { records: records }]);
    let trimmed = new!([delete_records::DeleteRecordsPartition { offset: Offset::ZERO }]);
    let fetched = new!([fetch::FetchPartition { fetch_offset: Offset::ZERO }]);
    let listed = new!([list_offsets::ListOffsetsPartition { timestamp: Timestamp(-1) }]);
    let epochs = new!([offset_for_leader_epoch::OffsetForLeaderPartition {}]);
    vec![
        row(new!(ApiVersionsRequest { client_software_name: "a", client_software_version: "1" }), Some(3), &[], Refused),
        row(new!(ProduceRequest { acks: 1_i16, topic_data: new!([produce::TopicProduceData { name: "orders", partition_data: written }]) }), Some(12), &["write --topic orders"], Refused),
        row(new!(FetchRequest { topics: new!([fetch::FetchTopic { topic: "orders", partitions: fetched }]) }), Some(12), &["read --topic orders"], Refused),
        row(new!(ListOffsetsRequest { topics: new!([list_offsets::ListOffsetsTopic { name: "orders", partitions: listed }]) }), None, DESCRIBE_TOPIC, Refused),
        row(new!(MetadataRequest {}), None, DESCRIBE_TOPIC, Omits("orders")),
        row(new!(MetadataRequest { topics: new!([metadata::MetadataRequestTopic { name: some("orders") }]) }), None, DESCRIBE_TOPIC, Refused),
        row(new!(OffsetForLeaderEpochRequest { topics: new!([offset_for_leader_epoch::OffsetForLeaderTopic { topic: "orders", partitions: epochs }]) }), None, DESCRIBE_TOPIC, Refused),
        row(new!(DescribeTopicPartitionsRequest { topics: new!([describe_topic_partitions::TopicRequest { name: "orders" }]) }), None, DESCRIBE_TOPIC, Refused),
        row(new!(DescribeProducersRequest { topics: new!([describe_producers::TopicRequest { name: "orders", partition_indexes: [0] }]) }), None, &["read --topic orders"], Refused),
        row(new!(CreateTopicsRequest { topics: new!([create_topics::CreatableTopic { name: "new", num_partitions: 1, replication_factor: 1_i16 }]) }), None, &["create,describe-configs --topic new"], Refused),
        row(new!(CreatePartitionsRequest { topics: new!([create_partitions::CreatePartitionsTopic { name: "new", count: 2 }]) }), None, &["alter --topic new"], Refused),
        row(new!(DeleteTopicsRequest { topics: new!([delete_topics::DeleteTopicState { name: some("new") }]) }), None, &["delete --topic new"], Refused),
        row(new!(DeleteRecordsRequest { topics: new!([delete_records::DeleteRecordsTopic { name: "orders", partitions: trimmed }]) }), None, &["delete --topic orders"], Refused),
        row(new!(DescribeConfigsRequest { resources: new!([describe_configs::DescribeConfigsResource { resource_type: 2_i8, resource_name: "orders" }]) }), None, &["describe-configs --topic orders"], Refused),
        row(new!(AlterConfigsRequest { resources: new!([alter_configs::AlterConfigsResource { resource_type: 2_i8, resource_name: "orders" }]) }), None, &["alter-configs --topic orders"], Refused),
        row(new!(IncrementalAlterConfigsRequest { resources: new!([incremental_alter_configs::AlterConfigsResource { resource_type: 2_i8, resource_name: "orders" }]) }), None, &["alter-configs --topic orders"], Refused),
    ]
}

#[rustfmt::skip]
fn cluster_rows() -> Vec<Row> {
    use Without::Refused;
    let acl = new!([create_acls::AclCreation { resource_type: 2_i8, resource_name: "t", principal: "User:x", host: "*", operation: 3_i8, permission_type: 3_i8 }]);
    let acl_filter = new!([delete_acls::DeleteAclsFilter { resource_type_filter: 1_i8, principal_filter: some("User:x"), operation: 1_i8, permission_type: 1_i8 }]);
    let entity = new!([alter_client_quotas::EntityData { entity_type: "user" }]);
    let moved = new!([alter_partition_reassignments::ReassignablePartition { replicas: vec![NodeId(1)] }]);
    let quorum = new!([describe_quorum::PartitionData {}]);
    vec![
        row(new!(DescribeClusterRequest {}), None, &[], Refused),
        row(new!(SaslHandshakeRequest { mechanism: "PLAIN" }), None, &[], Refused),
        row(new!(SaslAuthenticateRequest {}), None, &[], Refused),
        row(new!(DescribeConfigsRequest { resources: new!([describe_configs::DescribeConfigsResource { resource_type: 4_i8, resource_name: "1" }]) }), None, &["describe-configs --cluster"], Refused),
        row(new!(IncrementalAlterConfigsRequest { resources: new!([incremental_alter_configs::AlterConfigsResource { resource_type: 4_i8 }]) }), None, &["alter-configs --cluster"], Refused),
        row(new!(DescribeConfigsRequest { resources: new!([describe_configs::DescribeConfigsResource { resource_type: 8_i8, resource_name: "1" }]) }), None, &["describe-configs --cluster"], Refused),
        row(new!(IncrementalAlterConfigsRequest { resources: new!([incremental_alter_configs::AlterConfigsResource { resource_type: 8_i8, resource_name: "1" }]) }), None, &["alter-configs --cluster"], Refused),
        row(new!(ListConfigResourcesRequest { resource_types: [2_i8] }), None, &["describe-configs --cluster"], Refused),
        row(new!(CreateAclsRequest { creations: acl }), None, ALTER, Refused),
        row(new!(DescribeAclsRequest { resource_type_filter: 1_i8, operation: 1_i8, permission_type: 1_i8 }), None, DESCRIBE, Refused),
        row(new!(DeleteAclsRequest { filters: acl_filter }), None, ALTER, Refused),
        row(new!(DescribeClientQuotasRequest {}), None, &["describe-configs --cluster"], Refused),
        row(new!(AlterClientQuotasRequest { entries: new!([alter_client_quotas::EntryData { entity: entity }]) }), None, &["alter-configs --cluster"], Refused),
        row(new!(DescribeUserScramCredentialsRequest {}), None, DESCRIBE, Refused),
        row(new!(AlterUserScramCredentialsRequest { deletions: new!([alter_user_scram_credentials::ScramCredentialDeletion { name: "x", mechanism: 1_i8 }]) }), None, ALTER, Refused),
        row(new!(DescribeLogDirsRequest {}), None, DESCRIBE, Refused),
        row(new!(DescribeQuorumRequest { topics: new!([describe_quorum::TopicData { topic_name: "__cluster_metadata", partitions: quorum }]) }), None, DESCRIBE, Refused),
        row(new!(ElectLeadersRequest {}), None, ALTER, Refused),
        row(new!(AlterPartitionReassignmentsRequest { topics: new!([alter_partition_reassignments::ReassignableTopic { name: "orders", partitions: moved }]) }), None, ALTER, Refused),
        row(new!(ListPartitionReassignmentsRequest {}), None, DESCRIBE, Refused),
        row(new!(UnregisterBrokerRequest { broker_id: NodeId(9) }), None, ALTER, Refused),
    ]
}

#[rustfmt::skip]
fn group_rows() -> Vec<Row> {
    use Without::{Omits, Refused};
    let committed = new!([offset_commit::OffsetCommitRequestPartition { committed_offset: Offset::ZERO }]);
    let commit = new!(OffsetCommitRequest { group_id: "readers", topics: new!([offset_commit::OffsetCommitRequestTopic { name: "orders", partitions: committed }]) });
    let deleted = new!([offset_delete::OffsetDeleteRequestPartition {}]);
    let (describe, names) = (&["describe --group readers"], ["readers".to_owned()]);
    vec![
        row(new!(FindCoordinatorRequest { coordinator_keys: names.clone() }), None, describe, Refused),
        row(commit, Some(9), &["read --group readers", "read --topic orders"], Refused),
        row(new!(OffsetFetchRequest { groups: new!([offset_fetch::OffsetFetchRequestGroup { group_id: "readers" }]) }), None, describe, Refused),
        row(new!(ListGroupsRequest {}), None, describe, Omits("readers")),
        row(new!(DescribeGroupsRequest { groups: names.clone() }), None, describe, Refused),
        row(new!(ConsumerGroupDescribeRequest { group_ids: names.clone() }), None, describe, Refused),
        row(new!(JoinGroupRequest { group_id: "readers" }), None, READ_GROUP, Refused),
        row(new!(SyncGroupRequest { group_id: "readers" }), None, READ_GROUP, Refused),
        row(new!(HeartbeatRequest { group_id: "readers" }), None, READ_GROUP, Refused),
        row(new!(LeaveGroupRequest { group_id: "readers" }), None, READ_GROUP, Refused),
        row(new!(ConsumerGroupHeartbeatRequest { group_id: "readers", member_id: "m", member_epoch: 5 }), None, READ_GROUP, Refused),
        row(new!(OffsetDeleteRequest { group_id: "readers", topics: new!([offset_delete::OffsetDeleteRequestTopic { name: "orders", partitions: deleted }]) }), None, &["delete --group readers", "read --topic orders"], Refused),
        row(new!(ShareGroupHeartbeatRequest { group_id: "workers", member_id: "m", member_epoch: 5, subscribed_topic_names: vec!["orders".to_owned()] }), None, &["read --group workers", "describe --topic orders"], Refused),
        row(new!(ShareGroupDescribeRequest { group_ids: names.clone() }), None, describe, Refused),
        row(new!(ShareFetchRequest { group_id: some("readers"), member_id: some("m") }), None, READ_GROUP, Refused),
        row(new!(ShareAcknowledgeRequest { group_id: some("readers"), member_id: some("m") }), None, READ_GROUP, Refused),
        row(new!(AlterShareGroupOffsetsRequest { group_id: "workers", topics: new!([alter_share_group_offsets::RequestTopic { topic_name: "orders", partitions: new!([alter_share_group_offsets::RequestPartition { start_offset: Offset::ZERO }]) }]) }), None, &["read --group workers", "read --topic orders"], Refused),
        row(new!(DescribeShareGroupOffsetsRequest { groups: new!([describe_share_group_offsets::RequestGroup { group_id: "workers" }]) }), None, &["describe --group workers", "describe --topic orders"], Omits("orders")),
        row(new!(DeleteShareGroupOffsetsRequest { group_id: "workers", topics: new!([delete_share_group_offsets::RequestTopic { topic_name: "orders" }]) }), None, &["delete --group workers", "read --topic orders"], Refused),
        row(new!(DescribeConfigsRequest { resources: new!([describe_configs::DescribeConfigsResource { resource_type: 32_i8, resource_name: "readers" }]) }), None, &["describe-configs --group readers"], Refused),
        row(new!(IncrementalAlterConfigsRequest { resources: new!([incremental_alter_configs::AlterConfigsResource { resource_type: 32_i8, resource_name: "readers" }]) }), None, &["alter-configs --group readers"], Refused),
        row(new!(DeleteGroupsRequest { groups_names: names }), None, &["delete --group readers"], Refused),
    ]
}

/// The right on the topic is checked last, so this needs a transaction that is real.
fn commit_in_a_transaction(wire: &mut Wire) -> String {
    eventually("the coordinators", || {
        let id = "writer";
        for (key_type, key) in [(0_i8, "readers"), (1, id)] {
            wire.call(&new!(FindCoordinatorRequest {
                key_type: key_type,
                coordinator_keys: [key.to_owned()]
            }));
        }
        let producer = wire.call(&new!(InitProducerIdRequest {
            transactional_id: some(id),
            transaction_timeout_ms: 60_000
        }));
        let partitions = new!([txn_offset_commit::TxnOffsetCommitRequestPartition {}]);
        let request = new!(TxnOffsetCommitRequest {
            transactional_id: id,
            group_id: "readers",
            producer_id: producer.producer_id,
            producer_epoch: producer.producer_epoch,
            topics: new!([txn_offset_commit::TxnOffsetCommitRequestTopic {
                name: "orders",
                partitions: partitions
            }])
        });
        let code = wire.call_at(5, &request).topics[0].partitions[0].error_code;
        let (producer_id, producer_epoch) = (request.producer_id, request.producer_epoch);
        wire.call_at(
            4,
            &EndTxnRequest {
                transactional_id: id.into(),
                producer_id,
                producer_epoch,
                committed: false,
            },
        );
        Some(code.to_string()).filter(|name| code.is_ok() || name.contains("AUTHORIZATION_FAILED"))
    })
}

#[rustfmt::skip]
fn transaction_rows() -> Vec<Row> {
    use Without::{Omits, Refused};
    let (id, epoch, names) = (ProducerId(999), ProducerEpoch(0), ["writer".to_owned()]);
    let added = new!([add_partitions_to_txn::AddPartitionsToTxnTopic { name: "orders", partitions: [0] }]);
    let marked = new!([write_txn_markers::WritableTxnMarkerTopic { name: "orders", partition_indexes: [0] }]);
    let describe = &["describe --transactional-id writer"];
    vec![
        row(new!(FindCoordinatorRequest { key_type: 1_i8, coordinator_keys: names.clone() }), None, describe, Refused),
        row(new!(InitProducerIdRequest {}), None, &["write --topic orders"], Refused),
        row(new!(InitProducerIdRequest { transactional_id: some("writer"), transaction_timeout_ms: 9000 }), None, WRITE_TRANSACTION, Refused),
        row(new!(ListTransactionsRequest {}), None, describe, Omits("writer")),
        row(new!(DescribeTransactionsRequest { transactional_ids: names }), None, describe, Refused),
        row(new!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: "writer", v3_and_below_topics: added.clone() }), Some(3), &["write --transactional-id writer", "write --topic orders"], Refused),
        row(new!(AddOffsetsToTxnRequest { transactional_id: "writer", group_id: "readers" }), None, &["write --transactional-id writer", "read --group readers"], Refused),
        Row { send: Box::new(commit_in_a_transaction), ..row(new!(TxnOffsetCommitRequest {}), None, &["write --transactional-id writer", "read --group readers", "read --topic orders"], Refused) },
        row(new!(EndTxnRequest { transactional_id: "writer" }), None, WRITE_TRANSACTION, Refused),
        row(new!(WriteTxnMarkersRequest { markers: new!([write_txn_markers::WritableTxnMarker { producer_id: id, producer_epoch: epoch, topics: marked }]) }), None, ALTER, Refused),
    ]
}

#[test]
fn every_request_needs_each_of_its_rights() {
    let (broker, port) = with_login_port();
    let rows = [topic_rows(), cluster_rows(), group_rows(), transaction_rows()];
    let rows: Vec<_> = rows.into_iter().flatten().collect();
    let served = broker.wire().call_at(0, &ApiVersionsRequest::default()).api_keys;
    let served: BTreeSet<_> = served.iter().map(|api| api.api_key).collect();
    assert_eq!(served, rows.iter().map(|row| row.key).collect(), "each API needs a row");

    as_root(&broker, "topic create orders").succeeds();
    // A coordinator that is still loading would answer before it had checked every right.
    commit_in_a_transaction(&mut log_in(&port, "root"));
    for Row { name, send, rights, without, .. } in rows {
        let is_served = |mut wire: Wire| {
            let reply = send(&mut wire);
            match without {
                Without::Omits(hidden) => reply.contains(hidden),
                Without::Refused => !reply.contains("AUTHORIZATION_FAILED"),
            }
        };
        assert_eq!(is_served(broker.wire()), rights.is_empty(), "{name} as anonymous");
        assert_eq!(is_served(log_in(&port, "nobody")), rights.is_empty(), "{name} without rights");
        for missing in (0..rights.len()).filter(|_| rights.len() > 1) {
            let others = [&rights[..missing], &rights[missing + 1..]].concat();
            holding(&broker, &others, || {
                assert!(!is_served(log_in(&port, "holder")), "{name} with {others:?}")
            });
        }
        holding(&broker, rights, || {
            assert!(is_served(log_in(&port, "holder")), "{name} with its rights")
        });
    }
}

#[test]
fn a_right_on_a_view_does_not_open_its_topic() {
    let (broker, port) = with_login_port();
    let id = as_root(&broker, "topic create orders -o json").json()["id"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    as_root(&broker, "view create shown --topic orders --plugin json-redact --param fields=card")
        .succeeds();
    log_in(&port, "root").append(
        "orders",
        Compression::None,
        &[Record::new(r#"{"card":"SECRET","id":"OPEN"}"#)],
    );

    holding(&broker, &["all --topic shown", "cluster-action --cluster"], || {
        let mut wire = log_in(&port, "holder");
        let mut read = |topic: &str, version, replica_id: NodeId| {
            let partitions = new!([fetch::FetchPartition {
                fetch_offset: Offset::ZERO,
                partition_max_bytes: 1 << 20
            }]);
            let mut topics = new!([fetch::FetchTopic { topic: topic, partitions: partitions }]);
            topics[0].topic_id = id;
            let replica_state = new!(fetch::ReplicaState { replica_id: replica_id });
            let request = new!(FetchRequest {
                replica_id: replica_id,
                replica_state: replica_state,
                topics: topics
            });
            let reply = format!("{:?}", wire.call_at(version, &request));
            assert!(!reply.contains("SECRET"), "{reply}");
            reply
        };
        assert!(read("shown", 12, NodeId::NONE).contains("OPEN"));
        read("shown", 12, NodeId(-2));
        for (topic, version, replica) in
            [("orders", 12, -1), ("", 17, -1), ("shown", 12, 2), ("orders", 12, 2), ("", 17, 2)]
        {
            assert!(
                read(topic, version, NodeId(replica)).contains("AUTHORIZATION_FAILED"),
                "{topic} v{version} {replica}"
            );
        }
    });
}
