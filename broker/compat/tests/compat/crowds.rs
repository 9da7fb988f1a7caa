//! Connections that hold on to the broker: idle ones, slow senders, and consumers that stop reading.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidegate_compat::{Broker, Client, PATIENCE, Record, Server, wait_until};
use tidegate_protocol::Offset;
use tidegate_protocol::frame::encode_request;
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use tidegate_protocol::records::Compression;

use crate::kafka::fetching::fetch;
use crate::kafka::sockets::{frame, reply, socket};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

const IDLE: usize = 5000;
/// They stop a few bytes into a request.
const DRIBBLERS: usize = 200;
/// They stop just short of the end of a request.
const HOGS: usize = 64;
/// For each of the topic and the view.
const STALLED_CONSUMERS: usize = 24;

const REQUEST_BYTES: usize = 4 * MIB;
const REQUEST_MEMORY_BYTES: usize = 16 * MIB;
const REPLY_MEMORY_BYTES: usize = 8 * MIB;
const BATCH_BYTES: usize = 256 * KIB;
const BATCHES: usize = 48;

/// What the page on security promises, and room for the allocator and the well-behaved clients.
const ALLOWED_BYTES: usize = REQUEST_MEMORY_BYTES
    + REPLY_MEMORY_BYTES
    + IDLE * 16 * KIB
    + (DRIBBLERS + HOGS + 2 * STALLED_CONSUMERS) * 144 * KIB
    + STALLED_CONSUMERS * BATCH_BYTES
    + 16 * MIB;

fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // The broker inherits it, and gives connections half of it, less 1,024.
    let needed = 2 * (IDLE + 1500) as u64;
    assert!(
        limit.maximum.is_none_or(|most| most >= needed),
        "`ulimit -Hn` must be {needed} or more"
    );
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

fn is_answered(socket: &mut TcpStream) -> bool {
    let api_versions = frame(18, 0, &[]);
    socket.write_all(&api_versions).is_ok() && reply(socket).is_some()
}

fn connections(broker: &Broker) -> usize {
    let metrics = broker.http_get("/metrics").unwrap();
    let value = metrics.lines().find_map(|line| line.strip_prefix("tidegate_connections "));
    value.unwrap().parse::<f64>().unwrap() as usize
}

/// Sends what the sockets will take of `bytes`, and then nothing more.
fn slow_sender(broker: &Broker, mut bytes: &[u8]) -> TcpStream {
    let mut socket = socket(broker);
    socket.set_nonblocking(true).unwrap();
    while !bytes.is_empty() {
        match socket.write(bytes) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("a slow sender was cut off: {error}"),
        }
    }
    socket.set_nonblocking(false).unwrap();
    socket
}

/// Asks for all of `topic`, more often than the sockets can buffer, and reads nothing.
fn stalled_consumer(broker: &Broker, topic: &str) -> TcpStream {
    let partitions = vec![FetchPartition {
        fetch_offset: Offset::ZERO,
        partition_max_bytes: i32::MAX,
        ..Default::default()
    }];
    let topics = vec![FetchTopic { topic: topic.into(), partitions, ..Default::default() }];
    let (request, mut frames) = (FetchRequest { topics, ..Default::default() }, Vec::new());
    for id in 0..100 {
        encode_request(&mut frames, &request, 12, id, &"stalled".into());
    }
    let mut socket = socket(broker);
    socket.write_all(&frames).unwrap();
    let mut size = [0; 4];
    wait_until("the first reply to begin", || socket.peek(&mut size).is_ok_and(|it| it == 4));
    assert!(u32::from_be_bytes(size) as usize > BATCH_BYTES, "the reply has no records");
    socket
}

#[test]
fn a_crowd_leaves_other_clients_served_and_memory_within_the_limit() {
    raise_open_file_limit();
    let mut broker = Broker::start(&[
        &format!("socket.request.max.bytes={}", 2 * REQUEST_BYTES),
        &format!("queued.max.request.bytes={REQUEST_MEMORY_BYTES}"),
        &format!("view.replies.max.bytes={REPLY_MEMORY_BYTES}"),
        "socket.request.read.timeout.ms=600000",
        "offsets.topic.num.partitions=1",
    ]);
    broker.admin(&[
        "topic create bulk",
        "topic create orders",
        "view create halved --topic bulk --plugin header-filter --param name=keep --param equals=1",
    ]);
    // The view must rewrite every batch, and so cannot send it from the file.
    let large = [Record::new("x".repeat(BATCH_BYTES)).header("keep", 1), Record::new("dropped")];
    let mut wire = broker.wire();
    (0..BATCHES).for_each(|_| wire.append("bulk", Compression::None, &large));
    assert!(wire.fetch("halved", 0, 0).error_code.is_ok());
    let before = broker.process().peak_memory_bytes();

    let mut idle: Vec<_> = (0..IDLE).map(|_| socket(&broker)).collect();
    assert!(idle.iter_mut().all(is_answered));
    let idle_bytes = (broker.process().peak_memory_bytes() - before) / IDLE;
    assert!(idle_bytes < 16 * KIB, "an idle connection takes {idle_bytes} bytes");

    let request = frame(0, 3, &vec![0; REQUEST_BYTES]);
    let dribblers: Vec<_> = (0..DRIBBLERS).map(|_| slow_sender(&broker, &request[..100])).collect();
    // What they claim is not reserved, so even a large request goes through.
    wire.append("bulk", Compression::None, &large);
    let hogs: Vec<_> = (0..HOGS).map(|_| slow_sender(&broker, &request[..REQUEST_BYTES])).collect();
    let topics = ["bulk", "halved"].repeat(STALLED_CONSUMERS);
    let stalled: Vec<_> = topics.iter().map(|topic| stalled_consumer(&broker, topic)).collect();

    broker.client(Client::FranzGo, "orders").produce((0..100).map(Record::new));
    assert_eq!(broker.client(Client::FranzGo, "orders").group("g").consume(100).len(), 100);
    assert_eq!(broker.records("halved").len(), BATCHES + 1);
    assert!(connections(&broker) >= IDLE + dribblers.len() + hogs.len() + stalled.len());
    // The hogs have asked for more memory than there is, and still hold up nobody.
    wire.append("bulk", Compression::None, &large);
    let grown_mib = (broker.process().peak_memory_bytes() - before) / MIB;
    println!("{idle_bytes} bytes an idle connection, and {grown_mib} MiB in all");
    assert!(grown_mib < ALLOWED_BYTES / MIB, "{grown_mib} MiB, over {}", ALLOWED_BYTES / MIB);

    drop((dribblers, hogs, stalled));
    wire.append("bulk", Compression::None, &large);
    assert!(idle.iter_mut().all(is_answered));
    drop((idle, wire));
    wait_until("every connection to be let go", || connections(&broker) == 0);
}

#[test]
fn a_consumer_that_waits_takes_little_memory_even_with_a_request_behind_its_fetch() {
    const CONSUMERS: usize = 500;
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create a"]);
    let (mut wire, record) = (broker.wire(), [Record::new("x".repeat(KIB))]);
    // A read buffer counts only once it is filled, as these requests do.
    let padded = frame(3, 1, &vec![0; 100 * KIB]);
    let before = broker.process().peak_memory_bytes();
    let mut consumers: Vec<_> = (0..CONSUMERS).map(|_| socket(&broker)).collect();
    for offset in 0..3 {
        let request = FetchRequest { max_wait_ms: 60_000, min_bytes: 1, ..fetch(&[offset], 1) };
        let mut frames = padded.clone();
        encode_request(&mut frames, &request, 12, 1, &"waiting".into());
        frames.extend(frame(18, 0, &[]));
        for consumer in &mut consumers {
            consumer.write_all(&frames).unwrap();
            assert!(reply(consumer).is_some());
        }
        wire.append("a", Compression::None, &record);
        for consumer in &mut consumers {
            assert!(reply(consumer).unwrap().len() > KIB && reply(consumer).is_some());
        }
    }
    let each_bytes = (broker.process().peak_memory_bytes() - before) / CONSUMERS;
    assert!(each_bytes < 32 * KIB, "a waiting consumer takes {each_bytes} bytes");
}

#[test]
fn senders_that_stall_hold_up_no_other_large_request_and_can_go_on_later() {
    let broker = Broker::start(&[
        "queued.max.request.bytes=8388608",
        "socket.request.max.bytes=4194304",
        "socket.request.read.timeout.ms=600000",
    ]);
    broker.admin(&["topic create bulk --config max.message.bytes=4000000"]);
    let sizes = [(900 * KIB, 200 * KIB), (3 * MIB, 3 * MIB / 2)].repeat(8);
    let stall = |(size, sent)| {
        let (request, mut socket) = (frame(3, 1, &vec![0; size]), socket(&broker));
        socket.write_all(&request[..sent]).unwrap();
        (socket, request[sent..].to_vec())
    };
    let mut stalled: Vec<_> = sizes.into_iter().map(stall).collect();
    let spooled = || std::fs::read_dir(broker.data_dir().join("spool")).map_or(0, Iterator::count);
    wait_until("the memory to be taken", || spooled() >= 12);

    let values = [200 * KIB, 900 * KIB, 3 * MIB]
        .map(|size| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(size)));
    let mut wire = broker.wire();
    values.iter().for_each(|it| wire.append("bulk", Compression::None, &[Record::new(it)]));
    assert!(broker.records("bulk").iter().map(Record::text).eq(&values));

    for (mut socket, rest) in stalled.drain(..8) {
        socket.write_all(&[rest, frame(3, 1, &[0; 4])].concat()).unwrap();
        assert!(reply(&mut socket).is_some() && reply(&mut socket).is_some());
    }
    drop(stalled);
    wait_until("the spool to be empty", || spooled() == 0);
}

#[test]
fn a_sender_that_stalls_is_closed_and_an_idle_one_is_not() {
    let broker = Broker::start(&["socket.request.read.timeout.ms=500"]);
    let (mut idle, request) = (socket(&broker), frame(0, 3, &vec![0; MIB]));
    for sent in [2, 100, MIB] {
        assert_eq!(reply(&mut slow_sender(&broker, &request[..sent])), None);
    }
    assert!(is_answered(&mut idle));
}

#[test]
fn idle_connections_and_consumers_that_stop_reading_are_closed_in_the_end() {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create bulk"]);
    broker.wire().append("bulk", Compression::None, &[Record::new("x".repeat(3 * BATCH_BYTES))]);
    broker.set("connections.max.idle.ms=2000");
    broker.restart();
    let (mut idle, _stalled) = (socket(&broker), stalled_consumer(&broker, "bulk"));
    assert_eq!(reply(&mut idle), None);
    wait_until("the consumer to be closed", || connections(&broker) == 0);
}

#[test]
fn a_connection_over_the_limit_is_refused_until_another_leaves() {
    for limit in ["max.connections=2", "max.connections.per.ip=2"] {
        let broker = Broker::start(&[limit]);
        let mut admitted = vec![socket(&broker), socket(&broker)];
        assert!(admitted.iter_mut().all(is_answered));
        assert!(!is_answered(&mut socket(&broker)), "{limit}");
        admitted.pop();
        wait_until("the place to be free", || is_answered(&mut socket(&broker)));
    }
}

#[test]
fn a_crowd_on_the_metrics_port_loses_its_oldest_and_fails_no_probe() {
    raise_open_file_limit();
    let broker = Broker::start(&[]);
    let connect = |_| TcpStream::connect(broker.metrics.to_string()).unwrap();
    let mut crowd: Vec<_> = (0..300).map(connect).collect();
    assert_eq!(broker.http_get("/healthz").as_deref(), Some("ok\n"));
    crowd[0].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(reply(&mut crowd[0]), None);
}
