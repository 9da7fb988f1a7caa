//! `produce` and `consume`, against fake brokers that have trouble.

use std::fs::File;
use std::net::SocketAddr;
use std::process::Output;
use std::time::{Duration, Instant};

use tidegate_protocol::messages::fetch::{FetchableTopicResponse, PartitionData};
use tidegate_protocol::messages::list_offsets::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use tidegate_protocol::messages::produce::{PartitionProduceResponse, TopicProduceResponse};
use tidegate_protocol::messages::{
    ApiKey, FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, ProduceRequest,
    ProduceResponse,
};
use tidegate_protocol::records::{BatchBuilder, BatchHeader, Compression};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp};

use super::fake::{self, Asked};
use super::*;

#[test]
fn a_brief_refusal_is_retried_in_silence() {
    assert_eq!(stderr_of_produce(refusing(1, 0)), "");
}

/// Attempts are at least 100 ms apart, so several of the 26 refusals come after the first 2 s.
#[test]
fn a_lasting_refusal_is_named_once_and_harmlessly() {
    assert_eq!(
        stderr_of_produce(refusing(26, 0)),
        "warning: still retrying from line 1: the disk is full\\u{1b}[2J\\n\n"
    );
}

#[test]
fn a_pause_for_a_quota_is_kept() {
    let started = Instant::now();
    stderr_of_produce(refusing(1, 1500));
    assert!(started.elapsed() >= Duration::from_millis(1500));
}

/// The client's timeout on the silent broker is longer than the time for which it retries.
#[test]
fn a_leader_that_goes_silent_is_left_for_its_successor() {
    let successor = refusing(0, 0);
    let silent = fake::broker(move |asked| match asked.key() {
        ApiKey::METADATA => asked.led_by(&[Some(asked.broker)]),
        _ => Vec::new(),
    });
    stderr_of_produce(format!("{silent},{successor}"));
}

#[test]
fn a_partition_that_cannot_be_read_fails_consume_after_the_others_records() {
    let broker = fake::broker(|asked| match asked.key() {
        ApiKey::METADATA => asked.led_by(&[Some(asked.broker); 3]),
        ApiKey::LIST_OFFSETS => asked.answer(from_zero),
        _ => fetched(asked, |partition| match partition {
            1 => Err(ErrorCode::POLICY_VIOLATION),
            _ => Ok(()),
        }),
    });
    let Output { status, stdout, stderr } = run(broker, "consume orders --count 20");
    assert_eq!((status.code(), &*stdout), (Some(1), &b"0\n2\n"[..]));
    assert!(String::from_utf8_lossy(&stderr).contains("cannot read orders-1"));
}

#[test]
fn a_partition_that_loses_its_leader_holds_up_no_other_and_is_read_again() {
    // Whether the second partition has a leader, in each Metadata reply in order.
    let mut has_leader = [true, false, true].into_iter();
    let mut is_readable = false;
    let broker = fake::broker(move |asked| match asked.key() {
        ApiKey::METADATA => {
            let second = has_leader.next().unwrap_or(true).then_some(asked.broker);
            is_readable = has_leader.len() == 0;
            asked.led_by(&[Some(asked.broker), second])
        }
        ApiKey::LIST_OFFSETS => asked.answer(from_zero),
        _ => fetched(asked, |partition| match partition {
            1 if !is_readable => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            _ => Ok(()),
        }),
    });
    assert_eq!(run(broker, "consume orders --count 4").stdout, b"0\n0\n0\n1\n");
}

/// Runs the binary with one line on stdin.
fn run(bootstrap: impl ToString, arguments: &str) -> Output {
    let workdir = Workdir::new();
    workdir.write("lines", "one\n");
    Command::new(env!("CARGO_BIN_EXE_tidegate"))
        .args(arguments.split(' '))
        .args(["--bootstrap", &bootstrap.to_string()])
        .stdin(File::open(workdir.folder.path().join("lines")).unwrap())
        .output()
        .unwrap()
}

/// Writes one record, which must succeed.
fn stderr_of_produce(bootstrap: impl ToString) -> String {
    let output = run(bootstrap, "produce orders");
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "Wrote 1 record to orders.\n", "{stderr}");
    stderr
}

/// A broker that takes a batch after refusing it `refusals` times.
fn refusing(refusals: usize, throttle_time_ms: i32) -> SocketAddr {
    let full = ErrorCode::KAFKA_STORAGE_ERROR.because("the disk is full\x1b[2J\n");
    let mut errors = std::iter::repeat_n(full, refusals);
    fake::broker(move |asked| match asked.key() {
        ApiKey::METADATA => asked.led_by(&[Some(asked.broker)]),
        _ => asked.answer(|_: ProduceRequest| ProduceResponse {
            throttle_time_ms,
            ..produced(errors.next().unwrap_or_default())
        }),
    })
}

fn produced(ApiError { code: error_code, message: error_message }: ApiError) -> ProduceResponse {
    let partition_responses =
        vec![PartitionProduceResponse { error_code, error_message, ..Default::default() }];
    let responses = vec![TopicProduceResponse { partition_responses, ..Default::default() }];
    ProduceResponse { responses, ..Default::default() }
}

fn from_zero(_: ListOffsetsRequest) -> ListOffsetsResponse {
    let partitions =
        vec![ListOffsetsPartitionResponse { offset: Offset::ZERO, ..Default::default() }];
    let topics = vec![ListOffsetsTopicResponse { partitions, ..Default::default() }];
    ListOffsetsResponse { topics, ..Default::default() }
}

/// Each partition that passes `check` gives one more record, whose value is its number.
fn fetched(asked: &Asked, check: impl Fn(i32) -> Result<(), ErrorCode>) -> Vec<u8> {
    asked.answer(|request: FetchRequest| {
        let partitions = request.topics[0].partitions.iter().map(|it| {
            let header = BatchHeader { base_offset: it.fetch_offset, ..Default::default() };
            let mut batch = BatchBuilder::with_header(header, Compression::None);
            batch.push(Timestamp(0), None, Some(it.partition.to_string().as_bytes()), &[]);
            let data = PartitionData { partition_index: it.partition, ..Default::default() };
            match check(it.partition) {
                Ok(()) => {
                    PartitionData { records: RecordSet::Inline(batch.finish().into()), ..data }
                }
                Err(error_code) => PartitionData { error_code, ..data },
            }
        });
        let topic =
            FetchableTopicResponse { partitions: partitions.collect(), ..Default::default() };
        FetchResponse { responses: vec![topic], ..Default::default() }
    })
}
