//! `produce`, against a fake broker that refuses a batch for a while.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use tidegate_protocol::frame::{RequestHead, encode_response};
use tidegate_protocol::messages::api_versions::ApiVersion;
use tidegate_protocol::messages::metadata::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use tidegate_protocol::messages::produce::{PartitionProduceResponse, TopicProduceResponse};
use tidegate_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, InitProducerIdRequest, InitProducerIdResponse,
    MetadataRequest, MetadataResponse, ProduceRequest, ProduceResponse,
};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Request};

use super::*;

#[test]
fn a_brief_refusal_is_retried_in_silence() {
    assert_eq!(stderr_of_produce(1), "");
}

/// Attempts are at least 100 ms apart, so several of these come after the first 2 s.
#[test]
fn a_lasting_refusal_is_named_once_and_harmlessly() {
    assert_eq!(
        stderr_of_produce(26),
        "warning: still retrying from line 1: the disk is full\\u{1b}[2J\\n\n"
    );
}

/// Writes one record, which the broker takes after refusing it `refusals` times.
fn stderr_of_produce(refusals: usize) -> String {
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = port.local_addr().unwrap().to_string();
    std::thread::spawn(move || serve(port.accept().unwrap().0, refusals));

    let desk = Desk::new();
    desk.write("lines", "one\n");
    let output = Command::new(env!("CARGO_BIN_EXE_tidegate"))
        .args(["produce", "orders", "--bootstrap", &address])
        .stdin(File::open(desk.folder.path().join("lines")).unwrap())
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "Wrote 1 record to orders.\n", "{stderr}");
    stderr
}

fn serve(mut socket: TcpStream, refusals: usize) {
    let full = ErrorCode::KAFKA_STORAGE_ERROR.because("the disk is full\x1b[2J\n");
    let mut errors = std::iter::repeat_n(full, refusals);
    let mut size = [0; 4];
    while socket.read_exact(&mut size).is_ok() {
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        socket.read_exact(&mut frame).unwrap();
        let head = RequestHead::peek(&frame).unwrap();
        let reply = match head.key {
            ApiKey::API_VERSIONS => encode::<ApiVersionsRequest>(head, versions()),
            ApiKey::METADATA => {
                encode::<MetadataRequest>(head, one_partition(socket.local_addr().unwrap()))
            }
            ApiKey::INIT_PRODUCER_ID => {
                encode::<InitProducerIdRequest>(head, InitProducerIdResponse::default())
            }
            ApiKey::PRODUCE => {
                encode::<ProduceRequest>(head, produced(errors.next().unwrap_or_default()))
            }
            other => panic!("unexpected {other:?}"),
        };
        socket.write_all(&reply).unwrap();
    }
}

fn encode<R: Request>(head: RequestHead, response: R::Response) -> Vec<u8> {
    let mut frame = Vec::new();
    encode_response::<R>(&mut frame, &response, head.version, head.correlation_id);
    frame
}

fn versions() -> ApiVersionsResponse {
    let api_keys = [ApiKey::METADATA, ApiKey::INIT_PRODUCER_ID, ApiKey::PRODUCE]
        .map(|key| ApiVersion { api_key: key.0, min_version: 0, max_version: i16::MAX });
    ApiVersionsResponse { api_keys: api_keys.into(), ..Default::default() }
}

fn one_partition(leader: SocketAddr) -> MetadataResponse {
    let (node_id, host, port) = (NodeId(1), leader.ip().to_string(), leader.port().into());
    let partitions = vec![MetadataResponsePartition { leader_id: node_id, ..Default::default() }];
    MetadataResponse {
        brokers: vec![MetadataResponseBroker { node_id, host, port, rack: None }],
        topics: vec![MetadataResponseTopic { partitions, ..Default::default() }],
        ..Default::default()
    }
}

fn produced(ApiError { code: error_code, message: error_message }: ApiError) -> ProduceResponse {
    let partition_responses =
        vec![PartitionProduceResponse { error_code, error_message, ..Default::default() }];
    let responses = vec![TopicProduceResponse { partition_responses, ..Default::default() }];
    ProduceResponse { responses, ..Default::default() }
}
