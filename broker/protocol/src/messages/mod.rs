//! The requests and replies, one module for each API, at the versions of Apache Kafka 4.4.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod alter_client_quotas;
pub mod alter_configs;
pub mod alter_partition_reassignments;
pub mod alter_share_group_offsets;
pub mod alter_user_scram_credentials;
pub mod api_versions;
pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod consumer_protocol;
pub mod create_acls;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_acls;
pub mod delete_groups;
pub mod delete_records;
pub mod delete_share_group_offsets;
pub mod delete_topics;
pub mod describe_acls;
pub mod describe_client_quotas;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_groups;
pub mod describe_log_dirs;
pub mod describe_producers;
pub mod describe_quorum;
pub mod describe_share_group_offsets;
pub mod describe_topic_partitions;
pub mod describe_transactions;
pub mod describe_user_scram_credentials;
pub mod elect_leaders;
pub mod end_txn;
pub mod fetch;
pub mod find_coordinator;
pub mod heartbeat;
pub mod incremental_alter_configs;
pub mod init_producer_id;
pub mod join_group;
pub mod leave_group;
pub mod list_config_resources;
pub mod list_groups;
pub mod list_offsets;
pub mod list_partition_reassignments;
pub mod list_transactions;
pub mod metadata;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod offset_for_leader_epoch;
pub mod produce;
pub mod sasl_authenticate;
pub mod sasl_handshake;
pub mod share_acknowledge;
pub mod share_fetch;
pub mod share_group_describe;
pub mod share_group_heartbeat;
pub mod sync_group;
pub mod txn_offset_commit;
pub mod unregister_broker;
pub mod write_txn_markers;

use std::ops::RangeInclusive;

use crate::wire::{Version, Wire};

/// A Kafka request, tied to its reply and its versions.
pub trait Request: Wire + Send + 'static {
    const KEY: ApiKey;
    const NAME: &'static str;
    const VERSIONS: RangeInclusive<i16>;
    const FIRST_FLEXIBLE: i16;
    type Response: Wire + Default + Send + 'static;

    fn version(number: i16) -> Version {
        Version { number, flexible: number >= Self::FIRST_FLEXIBLE }
    }
}

/// The number that says which API a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKey(pub i16);

/// Lets [`ApiKey::visit`] call generic code with the request type of a key.
pub trait ApiVisitor {
    fn visit<R: Request>(self);
}

macro_rules! apis {
    ($($constant:ident = $key:literal, $name:literal, $module:ident::{$request:ident, $response:ident},
        $versions:expr, $first_flexible:expr;)*) => {
        impl ApiKey {
            $(pub const $constant: Self = Self($key);)*

            /// Calls the visitor with this key's request type. Does nothing for an unknown key.
            pub fn visit(self, visitor: impl ApiVisitor) {
                match self {
                    $(Self::$constant => visitor.visit::<$request>(),)*
                    _ => {}
                }
            }
        }

        $(
            pub use $module::{$request, $response};

            impl Request for $request {
                const KEY: ApiKey = ApiKey::$constant;
                const NAME: &'static str = $name;
                const VERSIONS: RangeInclusive<i16> = $versions;
                const FIRST_FLEXIBLE: i16 = $first_flexible;
                type Response = $response;
            }
        )*
    };
}

// Key, name, messages, versions, first flexible version.
apis! {
    PRODUCE = 0, "Produce", produce::{ProduceRequest, ProduceResponse}, 3..=13, 9;
    FETCH = 1, "Fetch", fetch::{FetchRequest, FetchResponse}, 4..=18, 12;
    LIST_OFFSETS = 2, "ListOffsets", list_offsets::{ListOffsetsRequest, ListOffsetsResponse}, 1..=11, 6;
    METADATA = 3, "Metadata", metadata::{MetadataRequest, MetadataResponse}, 0..=13, 9;
    OFFSET_COMMIT = 8, "OffsetCommit", offset_commit::{OffsetCommitRequest, OffsetCommitResponse}, 2..=10, 8;
    OFFSET_FETCH = 9, "OffsetFetch", offset_fetch::{OffsetFetchRequest, OffsetFetchResponse}, 1..=10, 6;
    FIND_COORDINATOR = 10, "FindCoordinator", find_coordinator::{FindCoordinatorRequest, FindCoordinatorResponse}, 0..=6, 3;
    JOIN_GROUP = 11, "JoinGroup", join_group::{JoinGroupRequest, JoinGroupResponse}, 0..=9, 6;
    HEARTBEAT = 12, "Heartbeat", heartbeat::{HeartbeatRequest, HeartbeatResponse}, 0..=4, 4;
    LEAVE_GROUP = 13, "LeaveGroup", leave_group::{LeaveGroupRequest, LeaveGroupResponse}, 0..=5, 4;
    SYNC_GROUP = 14, "SyncGroup", sync_group::{SyncGroupRequest, SyncGroupResponse}, 0..=5, 4;
    DESCRIBE_GROUPS = 15, "DescribeGroups", describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse}, 0..=6, 5;
    LIST_GROUPS = 16, "ListGroups", list_groups::{ListGroupsRequest, ListGroupsResponse}, 0..=5, 3;
    SASL_HANDSHAKE = 17, "SaslHandshake", sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse}, 0..=1, i16::MAX;
    API_VERSIONS = 18, "ApiVersions", api_versions::{ApiVersionsRequest, ApiVersionsResponse}, 0..=5, 3;
    CREATE_TOPICS = 19, "CreateTopics", create_topics::{CreateTopicsRequest, CreateTopicsResponse}, 2..=7, 5;
    DELETE_TOPICS = 20, "DeleteTopics", delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse}, 1..=6, 4;
    DELETE_RECORDS = 21, "DeleteRecords", delete_records::{DeleteRecordsRequest, DeleteRecordsResponse}, 0..=2, 2;
    INIT_PRODUCER_ID = 22, "InitProducerId", init_producer_id::{InitProducerIdRequest, InitProducerIdResponse}, 0..=5, 2;
    OFFSET_FOR_LEADER_EPOCH = 23, "OffsetForLeaderEpoch", offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse}, 2..=4, 4;
    ADD_PARTITIONS_TO_TXN = 24, "AddPartitionsToTxn", add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse}, 0..=5, 3;
    ADD_OFFSETS_TO_TXN = 25, "AddOffsetsToTxn", add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse}, 0..=4, 3;
    END_TXN = 26, "EndTxn", end_txn::{EndTxnRequest, EndTxnResponse}, 0..=5, 3;
    WRITE_TXN_MARKERS = 27, "WriteTxnMarkers", write_txn_markers::{WriteTxnMarkersRequest, WriteTxnMarkersResponse}, 1..=2, 1;
    TXN_OFFSET_COMMIT = 28, "TxnOffsetCommit", txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse}, 0..=6, 3;
    DESCRIBE_ACLS = 29, "DescribeAcls", describe_acls::{DescribeAclsRequest, DescribeAclsResponse}, 1..=3, 2;
    CREATE_ACLS = 30, "CreateAcls", create_acls::{CreateAclsRequest, CreateAclsResponse}, 1..=3, 2;
    DELETE_ACLS = 31, "DeleteAcls", delete_acls::{DeleteAclsRequest, DeleteAclsResponse}, 1..=3, 2;
    DESCRIBE_CONFIGS = 32, "DescribeConfigs", describe_configs::{DescribeConfigsRequest, DescribeConfigsResponse}, 1..=4, 4;
    ALTER_CONFIGS = 33, "AlterConfigs", alter_configs::{AlterConfigsRequest, AlterConfigsResponse}, 0..=2, 2;
    DESCRIBE_LOG_DIRS = 35, "DescribeLogDirs", describe_log_dirs::{DescribeLogDirsRequest, DescribeLogDirsResponse}, 1..=5, 2;
    SASL_AUTHENTICATE = 36, "SaslAuthenticate", sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse}, 0..=2, 2;
    CREATE_PARTITIONS = 37, "CreatePartitions", create_partitions::{CreatePartitionsRequest, CreatePartitionsResponse}, 0..=3, 2;
    DELETE_GROUPS = 42, "DeleteGroups", delete_groups::{DeleteGroupsRequest, DeleteGroupsResponse}, 0..=3, 2;
    ELECT_LEADERS = 43, "ElectLeaders", elect_leaders::{ElectLeadersRequest, ElectLeadersResponse}, 0..=2, 2;
    INCREMENTAL_ALTER_CONFIGS = 44, "IncrementalAlterConfigs", incremental_alter_configs::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse}, 0..=1, 1;
    ALTER_PARTITION_REASSIGNMENTS = 45, "AlterPartitionReassignments", alter_partition_reassignments::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse}, 0..=1, 0;
    LIST_PARTITION_REASSIGNMENTS = 46, "ListPartitionReassignments", list_partition_reassignments::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse}, 0..=0, 0;
    OFFSET_DELETE = 47, "OffsetDelete", offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse}, 0..=0, i16::MAX;
    DESCRIBE_CLIENT_QUOTAS = 48, "DescribeClientQuotas", describe_client_quotas::{DescribeClientQuotasRequest, DescribeClientQuotasResponse}, 0..=1, 1;
    ALTER_CLIENT_QUOTAS = 49, "AlterClientQuotas", alter_client_quotas::{AlterClientQuotasRequest, AlterClientQuotasResponse}, 0..=1, 1;
    DESCRIBE_USER_SCRAM_CREDENTIALS = 50, "DescribeUserScramCredentials", describe_user_scram_credentials::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse}, 0..=0, 0;
    ALTER_USER_SCRAM_CREDENTIALS = 51, "AlterUserScramCredentials", alter_user_scram_credentials::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse}, 0..=0, 0;
    DESCRIBE_QUORUM = 55, "DescribeQuorum", describe_quorum::{DescribeQuorumRequest, DescribeQuorumResponse}, 0..=2, 0;
    DESCRIBE_CLUSTER = 60, "DescribeCluster", describe_cluster::{DescribeClusterRequest, DescribeClusterResponse}, 0..=2, 0;
    DESCRIBE_PRODUCERS = 61, "DescribeProducers", describe_producers::{DescribeProducersRequest, DescribeProducersResponse}, 0..=0, 0;
    UNREGISTER_BROKER = 64, "UnregisterBroker", unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse}, 0..=0, 0;
    DESCRIBE_TRANSACTIONS = 65, "DescribeTransactions", describe_transactions::{DescribeTransactionsRequest, DescribeTransactionsResponse}, 0..=0, 0;
    LIST_TRANSACTIONS = 66, "ListTransactions", list_transactions::{ListTransactionsRequest, ListTransactionsResponse}, 0..=2, 0;
    CONSUMER_GROUP_HEARTBEAT = 68, "ConsumerGroupHeartbeat", consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse}, 0..=1, 0;
    CONSUMER_GROUP_DESCRIBE = 69, "ConsumerGroupDescribe", consumer_group_describe::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse}, 0..=1, 0;
    LIST_CONFIG_RESOURCES = 74, "ListConfigResources", list_config_resources::{ListConfigResourcesRequest, ListConfigResourcesResponse}, 0..=1, 0;
    DESCRIBE_TOPIC_PARTITIONS = 75, "DescribeTopicPartitions", describe_topic_partitions::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse}, 0..=0, 0;
    SHARE_GROUP_HEARTBEAT = 76, "ShareGroupHeartbeat", share_group_heartbeat::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse}, 1..=1, 0;
    SHARE_GROUP_DESCRIBE = 77, "ShareGroupDescribe", share_group_describe::{ShareGroupDescribeRequest, ShareGroupDescribeResponse}, 1..=1, 0;
    SHARE_FETCH = 78, "ShareFetch", share_fetch::{ShareFetchRequest, ShareFetchResponse}, 1..=2, 0;
    SHARE_ACKNOWLEDGE = 79, "ShareAcknowledge", share_acknowledge::{ShareAcknowledgeRequest, ShareAcknowledgeResponse}, 1..=2, 0;
    DESCRIBE_SHARE_GROUP_OFFSETS = 90, "DescribeShareGroupOffsets", describe_share_group_offsets::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse}, 0..=1, 0;
    ALTER_SHARE_GROUP_OFFSETS = 91, "AlterShareGroupOffsets", alter_share_group_offsets::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse}, 0..=0, 0;
    DELETE_SHARE_GROUP_OFFSETS = 92, "DeleteShareGroupOffsets", delete_share_group_offsets::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse}, 0..=0, 0;
}
