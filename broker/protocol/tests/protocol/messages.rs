//! The message codecs, against another implementation and against hostile bytes.

use bytes::{Bytes, BytesMut};
use kafka_protocol::protocol::{Decodable, Encodable, Message};
use tidegate_protocol::Request;
use tidegate_protocol::messages::{self, ApiKey, ApiVisitor, MetadataRequest};
use tidegate_protocol::wire::{DecodeError, Decoder, Encoder, Version, Wire};

const SAMPLES: usize = 20;

fn decode<T: Wire>(bytes: impl Into<Bytes>, version: Version) -> Result<T, DecodeError> {
    Decoder::new(&bytes.into(), version).read()
}

/// A random message. Mostly small bytes are used, because they often decode, and give short arrays,
/// short strings and nulls.
fn sample<T: Wire>(random: &mut fastrand::Rng, version: Version) -> T {
    let odds = if version.flexible { [1, 1, 1, 2, 2, 0, 0, 0] } else { [0, 0, 0, 0, 0, 0, 0, 1] };
    let mut attempt =
        || decode(Vec::from_iter((0..160).map(|_| odds[random.usize(..8)])), version).ok();
    (0..100_000).find_map(|_| attempt()).expect("some bytes decode")
}

fn agree<Ours: Wire, Theirs: Decodable + Encodable>(name: &str, version: Version) {
    let mut random = fastrand::Rng::with_seed(version.number as u64);
    for _ in 0..SAMPLES {
        let (mut ours, mut theirs) = (Vec::new(), BytesMut::new());
        sample::<Ours>(&mut random, version).encode(&mut Encoder::new(&mut ours, version));
        let decoded = Theirs::decode(&mut Bytes::from(ours.clone()), version.number);
        decoded
            .and_then(|message| message.encode(&mut theirs, version.number))
            .unwrap_or_else(|fault| panic!("{name} {version:?}: {fault}"));
        assert_eq!(ours, theirs, "{name} {version:?}");
    }
}

fn agree_on_api<Ours: Request, Theirs: kafka_protocol::protocol::Request>() -> ApiKey {
    assert_eq!(Ours::KEY.0, Theirs::KEY);
    for number in Ours::VERSIONS.filter(|&number| number <= <Theirs as Message>::VERSIONS.max) {
        agree::<Ours, Theirs>(Ours::NAME, Ours::version(number));
        agree::<Ours::Response, Theirs::Response>(Ours::NAME, Ours::version(number));
    }
    Ours::KEY
}

struct IsAmong<'a>(&'a [ApiKey]);

impl ApiVisitor for IsAmong<'_> {
    fn visit<R: Request>(self) {
        assert!(self.0.contains(&R::KEY), "{} was not compared", R::NAME);
    }
}

macro_rules! agree_on_apis {
    ($($request:ident)*) => {
        [$(agree_on_api::<messages::$request, kafka_protocol::messages::$request>()),*]
    };
}

#[test]
fn every_message_has_the_same_bytes_as_in_the_kafka_protocol_crate() {
    let compared = agree_on_apis! {
        ProduceRequest FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest
        OffsetFetchRequest FindCoordinatorRequest JoinGroupRequest HeartbeatRequest
        LeaveGroupRequest SyncGroupRequest DescribeGroupsRequest ListGroupsRequest
        SaslHandshakeRequest ApiVersionsRequest CreateTopicsRequest DeleteTopicsRequest
        DeleteRecordsRequest InitProducerIdRequest OffsetForLeaderEpochRequest
        AddPartitionsToTxnRequest AddOffsetsToTxnRequest EndTxnRequest WriteTxnMarkersRequest
        TxnOffsetCommitRequest DescribeAclsRequest CreateAclsRequest DeleteAclsRequest
        DescribeConfigsRequest AlterConfigsRequest DescribeLogDirsRequest SaslAuthenticateRequest
        CreatePartitionsRequest DeleteGroupsRequest ElectLeadersRequest
        IncrementalAlterConfigsRequest AlterPartitionReassignmentsRequest
        ListPartitionReassignmentsRequest OffsetDeleteRequest DescribeClientQuotasRequest
        AlterClientQuotasRequest DescribeUserScramCredentialsRequest
        AlterUserScramCredentialsRequest DescribeQuorumRequest DescribeClusterRequest
        DescribeProducersRequest UnregisterBrokerRequest DescribeTransactionsRequest
        ListTransactionsRequest ConsumerGroupHeartbeatRequest ConsumerGroupDescribeRequest
        ListConfigResourcesRequest DescribeTopicPartitionsRequest ShareGroupHeartbeatRequest
        ShareGroupDescribeRequest ShareFetchRequest ShareAcknowledgeRequest
        DescribeShareGroupOffsetsRequest AlterShareGroupOffsetsRequest
        DeleteShareGroupOffsetsRequest
    };
    (0..=i16::MAX).for_each(|key| ApiKey(key).visit(IsAmong(&compared)));
}

#[test]
fn a_count_cannot_claim_more_than_the_bytes_or_the_budget_allow() {
    let topics =
        |count: i32, padding: usize| [&count.to_be_bytes()[..], &vec![0; padding]].concat();
    let decode = |bytes| decode::<MetadataRequest>(bytes, Version::classic(1)).err();
    assert_eq!(
        decode(topics(i32::MAX, 4)),
        Some(DecodeError::ImpossibleCount { count: i32::MAX as usize, remaining: 4 })
    );
    assert_eq!(decode(topics(2_000_000, 4_000_000)), Some(DecodeError::TooManyElements));
    assert_eq!(decode(topics(2, 4)), None);
}
