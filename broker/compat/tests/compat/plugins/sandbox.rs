//! Plugins that misbehave, and what clients see of it.

use std::time::{Duration, Instant};

use tidegate_compat::{Client, Process, Server, Wire, batches, bundled_module, wait_until};
use tidegate_protocol::ErrorCode;

use super::load::Load;
use super::*;

const FAULTS: [(&str, &str); 5] = [
    ("loop", "time limit of 100 ms"),
    ("panic", "asked to"),
    ("recurse", "stack exhausted"),
    ("exhaust-memory", "8 MiB of memory"),
    ("wrong-length", "bad answer"),
];
const LIMITS: &str = "--timeout-ms 100 --memory-mib 8";
const HOLD: Duration = Duration::from_millis(300);

fn write(wire: &mut Wire, value: &str) -> (ErrorCode, String) {
    let reply = wire.produce("victim", 0, &batch_of(BatchHeader::default(), &[value]));
    (reply.error_code, reply.error_message.unwrap_or_default())
}

#[test]
fn each_fault_costs_its_own_request_while_other_topics_carry_on() {
    let broker = Broker::start(&[]);
    ["record-policy", "partitioner", "topic-policy", "filter"]
        .iter()
        .for_each(|it| deploy_misbehaving(&broker, it));
    broker.admin(&["topic create victim", "topic create bystander --partitions 3"]);
    let mut wire = broker.wire();
    let load = Load::during(vec![broker.client(Client::FranzGo, "bystander")], |_| {
        let writes = FAULTS.iter().flat_map(|&it| [("record-policy", it), ("partitioner", it)]);
        for (kind, (act, cause)) in
            writes.chain([("partitioner", ("out-of-range", "partition 1 of"))])
        {
            broker.admin(&[&format!("plugin attach bad-{kind} --topic victim --name bad --param act={act} --param on=poison {LIMITS}")]);
            let (code, message) = write(&mut wire, "poison");
            assert_eq!(code, ErrorCode::POLICY_VIOLATION, "{kind} {act}");
            assert!(
                message.contains(&format!("bad-{kind}")) && message.contains(cause),
                "{message}"
            );
            assert_eq!(write(&mut wire, "fine").0, ErrorCode::NONE, "{kind} {act}");
        }
        wire.wait = HOLD;
        for (act, cause) in FAULTS {
            broker.admin(&[&format!(
                "view create {act} --topic victim --plugin bad-filter --param act={act} {LIMITS}"
            )]);
            let started = Instant::now();
            let reply = wire.fetch(act, 0, 0);
            assert!(started.elapsed() >= HOLD, "the error was not held");
            assert_eq!(
                (reply.error_code, batches(&reply).len()),
                (ErrorCode::KAFKA_STORAGE_ERROR, 0)
            );
            assert_logged(&broker, "bad-filter", &[act, cause]);
        }
        for (act, cause) in &FAULTS[..4] {
            broker.admin(&[&format!(
                "plugin attach bad-topic-policy --cluster --param act={act} {LIMITS}"
            )]);
            broker.cli("topic create another").fails_with(cause);
        }
    });
    load.check(&broker.records("bystander"));
    assert_eq!(values(&broker.records("victim")), ["fine"; 11]);
}

#[test]
fn a_log_flood_is_bounded_and_cannot_reach_the_terminal() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&[
        "topic create victim",
        "plugin attach bad-record-policy --cluster --param act=flood-log --timeout-ms 10000",
    ]);
    let mut following =
        Process::spawn(&mut broker.cli_command("plugin logs bad-record-policy --follow"));
    assert_eq!(write(&mut broker.wire(), "x").0, ErrorCode::NONE);
    assert!(following.next_line().unwrap().contains(r"\u{1b}[2Jflood\n"));
    let log = broker.cli("plugin logs bad-record-policy").succeeds();
    assert!(
        log.lines().count() <= 1000
            && log.contains("the rest are dropped")
            && !log.contains('\x1b')
    );
}

#[test]
fn on_error_says_what_a_failure_means_for_a_write() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&["topic create victim"]);
    let attach = |flags: &str| {
        broker.cli(&format!("plugin attach bad-record-policy --cluster --param act=panic {flags}"))
    };
    let cases = [
        ("--on-error fail", ErrorCode::POLICY_VIOLATION),
        ("--on-error pass", ErrorCode::NONE),
        ("--mode shadow", ErrorCode::NONE),
        ("--on-error retry", ErrorCode::KAFKA_STORAGE_ERROR),
    ];
    for (flags, code) in cases {
        attach(flags).succeeds();
        assert_eq!(write(&mut broker.wire(), flags).0, code, "{flags}");
    }
    let failures =
        || describe(&broker, "bad-record-policy")["attachments"][0]["stats"]["failures"].as_u64();
    assert_eq!(failures(), Some(4));
    attach("--on-error drop").fails_with("for views");

    let mut producer = broker.client(Client::Java, "victim").producer();
    producer.send([Record::new("retried")]);
    wait_until("the producer to retry", || failures() > Some(5));
    broker.admin(&["plugin disable bad-record-policy"]);
    assert_eq!(producer.finish(), [Ok((0, 2))]);
}

#[test]
fn repeated_timeouts_open_the_breaker_for_a_while() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&[
        "topic create victim",
        &format!(
            "plugin attach bad-record-policy --cluster --param act=loop --param on=poison {LIMITS}"
        ),
    ]);
    let mut wire = broker.wire();
    for _ in 0..5 {
        assert!(write(&mut wire, "poison").1.contains("time limit"));
    }
    // The plugin has not seen this batch, so its producer may try again.
    let (code, message) = write(&mut wire, "fine");
    assert!(code == ErrorCode::KAFKA_STORAGE_ERROR && message.contains("breaker"), "{message}");
    wait_until("the breaker to close", || write(&mut wire, "fine").0.is_ok());
}

/// Reads `stored` through a view that drops what times out. Returns the values and the replies.
fn read_past_timeouts(stored: &[&str], flags: &str) -> (Vec<String>, usize) {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "filter");
    broker.admin(&[
        "topic create victim",
        &format!(
            "view create safe --topic victim --plugin bad-filter --param act=loop --param on=poison --on-error drop {LIMITS} {flags}"
        ),
    ]);
    let mut wire = broker.wire();
    wire.produce("victim", 0, &batch_of(BatchHeader::default(), stored));
    wire.wait = HOLD;
    let (mut offset, mut read, mut replies) = (0, Vec::new(), 0);
    wait_until("the end of the view", || {
        for (header, records) in batches(&wire.fetch("safe", 0, offset)) {
            (offset, replies) = (header.next_offset().0, replies + 1);
            if !header.is_control() {
                read.extend(values(&records).into_iter().map(String::from));
            }
        }
        offset == stored.len() as i64
    });
    (read, replies)
}

#[test]
fn a_view_that_drops_gets_past_a_run_that_opens_the_breaker() {
    let stored = [&["poison"; 6][..], &["a", "b"]].concat();
    for flags in ["", "--skip-markers false"] {
        assert_eq!(read_past_timeouts(&stored, flags).0, ["a", "b"], "{flags}");
    }
}

#[test]
fn a_view_that_drops_sends_a_slow_batch_in_parts() {
    let fine: Vec<_> = (0..12).map(|number| number.to_string()).collect();
    let stored: Vec<_> = fine.iter().flat_map(|value| [value, "poison"]).collect();
    let (read, replies) = read_past_timeouts(&stored, "");
    assert_eq!(read, fine);
    assert!(replies > 1);
}

#[test]
fn a_file_that_is_no_plugin_is_refused_at_deploy() {
    let broker = Broker::start(&[]);
    let renamed = |from: &str, to: &str| {
        let mut module = bundled_module("round-robin");
        while let Some(at) = module.windows(from.len()).position(|it| it == from.as_bytes()) {
            module.splice(at..at + from.len(), to.bytes());
        }
        module
    };
    let cases = [
        (b"hello".to_vec(), "not WebAssembly"),
        (vec![0; 5 << 20], "not WebAssembly"),
        (
            renamed("tidegate:plugin/host@1.1.0", "wasi:sockets/network@0.2.0"),
            "wasi:sockets/network@0.2.0",
        ),
        (renamed("@1.1.0", "@2.0.0"), "version 2.0.0 of the plugin WIT"),
    ];
    for (module, reason) in cases {
        broker.write_file("module", module);
        broker.cli("plugin deploy module --name bad").fails_with(reason);
    }
    broker.cli("plugin describe bad").fails_with("no plugin");
}
