//! One thin file per API, and the one table that drives ApiVersions, validation and dispatch.

mod acls;
mod alter_configs;
mod api_versions;
mod client_quotas;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod discovery;
mod elect_leaders;
mod fetch;
mod find_coordinator;
mod group_membership;
mod group_offsets;
mod groups;
mod list_offsets;
mod mutation_quota;
mod offset_for_leader_epoch;
mod reassignments;
mod sasl;
mod scram_credentials;
mod session;
mod share;
mod transactions;
mod unregister_broker;

use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidegate_metadata::Intent;
use tidegate_node::Metrics;
use tidegate_protocol::frame::{RequestHead, decode_request, encode_response};
use tidegate_protocol::messages::*;
use tidegate_protocol::wire::DecodeError;
use tidegate_protocol::{ApiError, Request, distinct, repeated};
use tokio::time::Instant;

pub(crate) use self::session::Session;
use crate::error::protocol_error;
use crate::send_buffer::SendBuffer;

/// The limit on [`Api::entry_count`]. The decoder's budget alone would let in 8 million partitions.
const MAX_ENTRIES: usize = 200_000;

/// An API that the listener serves, with the versions that it accepts.
#[derive(Clone, Debug)]
pub struct ServedApi {
    pub key: ApiKey,
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
}

macro_rules! served {
    ($($request:ty,)*) => {
        pub fn served_apis() -> Vec<ServedApi> {
            let mut all = vec![served::<ProduceRequest>(), $(served::<$request>()),*];
            all.sort_by_key(|api| api.key);
            all
        }

        fn find_served(key: ApiKey) -> Option<ServedApi> {
            match key {
                ProduceRequest::KEY => Some(served::<ProduceRequest>()),
                $(<$request>::KEY => Some(served::<$request>()),)*
                _ => None,
            }
        }

        /// Answers a request that has passed [`check_served`]. The connection handles Produce
        /// itself.
        pub(crate) fn dispatch<'a>(
            session: &'a mut Session,
            head: RequestHead,
            frame: Bytes,
            arrived: Instant,
            send_buffer: &'a mut SendBuffer,
        ) -> BoxFuture<'a, io::Result<()>> {
            match head.key {
                ApiKey::API_VERSIONS if !ApiVersionsRequest::VERSIONS.contains(&head.version) => {
                    let (head, response) = (RequestHead { version: 0, ..head }, api_versions::unsupported_version());
                    write_reply::<ApiVersionsRequest>(session.shared.metrics(), head, arrived, &response, send_buffer);
                    std::future::ready(Ok(())).boxed()
                }
                $(<$request>::KEY => answer::<$request>(session, head, frame, arrived, send_buffer).boxed(),)*
                _ => unreachable!("the key was checked"),
            }
        }
    };
}

served! {
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    AlterClientQuotasRequest,
    AlterConfigsRequest,
    AlterPartitionReassignmentsRequest,
    AlterShareGroupOffsetsRequest,
    AlterUserScramCredentialsRequest,
    ApiVersionsRequest,
    ConsumerGroupDescribeRequest,
    ConsumerGroupHeartbeatRequest,
    CreateAclsRequest,
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteAclsRequest,
    DeleteGroupsRequest,
    DeleteRecordsRequest,
    DeleteShareGroupOffsetsRequest,
    DeleteTopicsRequest,
    DescribeAclsRequest,
    DescribeClientQuotasRequest,
    DescribeClusterRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
    DescribeLogDirsRequest,
    DescribeProducersRequest,
    DescribeQuorumRequest,
    DescribeShareGroupOffsetsRequest,
    DescribeTopicPartitionsRequest,
    DescribeTransactionsRequest,
    DescribeUserScramCredentialsRequest,
    ElectLeadersRequest,
    EndTxnRequest,
    FetchRequest,
    FindCoordinatorRequest,
    HeartbeatRequest,
    IncrementalAlterConfigsRequest,
    InitProducerIdRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    ListConfigResourcesRequest,
    ListGroupsRequest,
    ListOffsetsRequest,
    ListPartitionReassignmentsRequest,
    ListTransactionsRequest,
    MetadataRequest,
    OffsetCommitRequest,
    OffsetDeleteRequest,
    OffsetFetchRequest,
    OffsetForLeaderEpochRequest,
    SaslAuthenticateRequest,
    SaslHandshakeRequest,
    ShareAcknowledgeRequest,
    ShareFetchRequest,
    ShareGroupDescribeRequest,
    ShareGroupHeartbeatRequest,
    SyncGroupRequest,
    TxnOffsetCommitRequest,
    UnregisterBrokerRequest,
    WriteTxnMarkersRequest,
}

/// A request that is handled only after all earlier ones on its connection have been answered.
pub(crate) trait Api: Request {
    /// How many entries the request names. An entry takes a few bytes to ask for, and many more to
    /// answer.
    fn entry_count(&self) -> usize {
        0
    }

    fn handle(self, session: &mut Session) -> impl Future<Output = Self::Response> + Send;
}

fn served<R: Request>() -> ServedApi {
    ServedApi { key: R::KEY, name: R::NAME, versions: R::VERSIONS }
}

/// Any version of ApiVersions gets an answer, since that is how a client finds the right one.
pub(crate) fn check_served(head: RequestHead) -> io::Result<()> {
    match find_served(head.key) {
        Some(api) if api.versions.contains(&head.version) || api.key == ApiKey::API_VERSIONS => {
            Ok(())
        }
        // Kafka 4 dropped this version, so it is not advertised, but Debian's Burrow knows no
        // other.
        Some(_) if head.key == ApiKey::LIST_OFFSETS && head.version == 0 => Ok(()),
        Some(api) => Err(protocol_error(format!(
            "{} v{} is not supported; only {:?} are",
            api.name, head.version, api.versions
        ))),
        None => Err(protocol_error(format!("API key {} is not supported", head.key.0))),
    }
}

async fn answer<R: Api>(
    session: &mut Session,
    head: RequestHead,
    frame: Bytes,
    arrived: Instant,
    send_buffer: &mut SendBuffer,
) -> io::Result<()> {
    let request: R =
        decode_request(&frame, head.version).map_err(|fault| malformed(R::NAME, head, fault))?;
    // A fetch that waits must not keep a large request in memory.
    drop(frame);
    let count = request.entry_count();
    if count > MAX_ENTRIES {
        return Err(protocol_error(format!(
            "a {} request names {count} entries, and the limit is {MAX_ENTRIES}",
            R::NAME
        )));
    }
    session.caller.call = R::NAME.into();
    let response = request.handle(session).await;
    // A request that waited, such as a fetch, may have outlasted its login.
    if [ApiKey::FETCH, ApiKey::SHARE_FETCH, ApiKey::JOIN_GROUP, ApiKey::SYNC_GROUP]
        .contains(&R::KEY)
    {
        session.check_not_revoked()?;
    }
    for (gap, chunks) in
        write_reply::<R>(session.shared.metrics(), head, arrived, &response, send_buffer)
            .into_iter()
            .zip(session.records.drain(..))
    {
        send_buffer.splice(gap, chunks);
    }
    Ok(())
}

/// Encodes and counts a reply. Returns the positions at which its deferred record sets belong.
pub(crate) fn write_reply<R: Request>(
    metrics: &Metrics,
    head: RequestHead,
    arrived: Instant,
    response: &R::Response,
    send_buffer: &mut SendBuffer,
) -> Vec<usize> {
    let encoded =
        encode_response::<R>(&mut send_buffer.bytes, response, head.version, head.correlation_id);
    let metrics = metrics.api(R::KEY, R::NAME);
    metrics.latency.observe(arrived.elapsed());
    metrics.count_error(encoded.first_error);
    encoded.gaps
}

pub(crate) fn malformed(name: &str, head: RequestHead, fault: DecodeError) -> io::Error {
    protocol_error(format!("a {name} v{} request is malformed: {fault}", head.version))
}

fn intent(validate_only: bool) -> Intent {
    if validate_only { Intent::ValidateOnly } else { Intent::Apply }
}

/// Splits a result as replies carry it: an error, which may be `NONE`, and the value or its
/// default.
fn split<T: Default>(outcome: Result<T, ApiError>) -> (ApiError, T) {
    outcome.map_or_else(|error| (error, T::default()), |value| (ApiError::default(), value))
}
