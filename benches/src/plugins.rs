//! What plugins and tracing cost, against the same broker without them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tidegate_compat::{Broker, Run, in_checkout};
use tidegate_protocol::records::Records;

use crate::against_kafka::UNSYNCED;
use crate::floor::append_and_sync;
use crate::load::{Shape, Target};
use crate::perf_tools;
use crate::rounds::{Bench, P99, RETAINED, RETENTION_CHECK, Work, cost, launch, ms};

const LOG_RATE: &str = "million records of the log per second";
/// Enough records that the JVM's warm-up is a small part of a read.
const VIEWED_RECORDS: usize = 2_000_000;
const BATCHES_OF_100: Work = Work::Produce(Shape::of(100));

const DEPLOYMENT: &str = "deploy and attach a small plugin";
const HEADER_POLICY: &str = "header policy";
const VIEW_BY_JAVA: &str = "a view that keeps 1 in 100, Java consumer";
const VIEW_BY_RUST: &str = "a view that keeps 1 in 100, bare Rust reader";
const FOLLOWED_VIEW: &str = "a view that is followed live";
const REPLAYED_VIEW: &str = "a view that is read from its start";

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.comparison = "With / without";
    let mut broker = Broker::new(&[RETENTION_CHECK]);
    let tidegate = launch(bench, &mut broker)?.0;
    let topic =
        |bench: &Bench, name, partitions| bench.create(&tidegate, name, partitions, &[&RETAINED]);
    let (plain, single) = (topic(bench, "plain", 4)?, topic(bench, "single", 1)?);
    if bench.wants(HEADER_POLICY) || bench.wants(DEPLOYMENT) {
        build_header_policy(&broker)?;
        let (policed, started) = (topic(bench, "policed", 4)?, Instant::now());
        broker.admin(&[
            "plugin deploy policy/plugin.wasm --name policy",
            "plugin attach policy --topic policed --param header=region",
        ]);
        bench.record(DEPLOYMENT, "ms", 0, ms(started.elapsed()));
        bench.compare(HEADER_POLICY, BATCHES_OF_100, [&policed, &plain])?;
    }
    // With one partition, every key passes the check, and each is still hashed.
    let (checked, routed, looping) =
        (topic(bench, "checked", 1)?, topic(bench, "routed", 4)?, topic(bench, "looping", 1)?);
    let fixture = in_checkout("plugins/host/tests/fixtures/misbehave-record-policy.wasm");
    broker.admin(&[
        "plugin attach key-hash --topic checked --mode check",
        "plugin attach round-robin --topic routed",
        &format!("plugin deploy {} --name misbehave", fixture.display()),
        "plugin attach misbehave --topic looping --param act=loop --timeout-ms 10000 --on-error pass",
    ]);
    bench.compare("check partitioner", BATCHES_OF_100, [&checked, &single])?;
    bench.compare("route partitioner", BATCHES_OF_100, [&routed, &plain])?;
    bench.compare_by("route partitioner's two writes, on the disk alone", |bench, side| {
        append_and_sync(Shape::of(100).bytes_in_flight(), [2, 1][side], bench.length)
    })?;
    let unsynced = |name| bench.create(&tidegate, name, 4, &[&RETAINED, UNSYNCED[0]]);
    let (routed, unrouted) = (unsynced("routed-unsynced")?, unsynced("plain-unsynced")?);
    broker.admin(&["plugin attach round-robin --topic routed-unsynced"]);
    bench.compare("route partitioner, durability=write", BATCHES_OF_100, [&routed, &unrouted])?;
    bench.compare(
        "no plugin, beside topics that have them",
        BATCHES_OF_100,
        [&plain, &Sibling::start(bench, &[])?.target],
    )?;
    if bench.wants(VIEW_BY_JAVA) || bench.wants(VIEW_BY_RUST) {
        compare_view(bench, &broker, &tidegate)?;
    }
    if bench.wants(FOLLOWED_VIEW) || bench.wants(REPLAYED_VIEW) {
        compare_readers(bench, &broker, &tidegate)?;
    }

    let live = topic(bench, "live", 1)?;
    bench.compare_by("a looping plugin on another topic", |bench, side| {
        let limit_ms = bench.length.as_millis() + 100;
        broker.admin(&[&format!("plugin attach misbehave --topic looping --param act=loop --timeout-ms {limit_ms} --on-error pass")]);
        let neighbour = looping.produce(Shape { connections: 1, ..Shape::of(1) }, bench.length, 1 - side);
        let (_, (_, p99)) = bench.runtime.block_on(async { tokio::try_join!(neighbour, live.latency_p99(bench.length)) })?;
        // Changing the limit restarts the plugin, which resets its circuit breaker.
        broker.admin(&["plugin attach misbehave --topic looping --param act=loop --on-error pass"]);
        Ok(vec![(P99, ms(p99))])
    })?;

    let endpoint = format!("http://{}", collector()?);
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0.01"),
    ];
    let (traced, untraced) = (Sibling::start(bench, &variables)?, Sibling::start(bench, &[])?);
    bench.compare("tracing at 1%", BATCHES_OF_100, [&traced.target, &untraced.target])
}

/// Another broker, with one topic and no plugin.
struct Sibling {
    target: Target,
    _broker: Broker,
}

impl Sibling {
    fn start(bench: &Bench, variables: &[(&str, &str)]) -> Result<Self> {
        let mut broker = Broker::new(&[RETENTION_CHECK]);
        broker.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        Ok(Self {
            target: bench.create(&launch(bench, &mut broker)?.0, "plain", 4, &[&RETAINED])?,
            _broker: broker,
        })
    }
}

/// Builds a policy that requires a header. The project that `plugin new` writes does exactly that.
fn build_header_policy(broker: &Broker) -> Result<()> {
    let rustc =
        Command::new(in_checkout("scripts/build-plugins")).arg("--toolchain").output()?.stdout;
    broker.admin(&["plugin new policy --kind record-policy"]);
    broker
        .cli_command("plugin build policy")
        .env("RUSTC", String::from_utf8(rustc)?.trim())
        .env_remove("CARGO_TARGET_DIR")
        .run()
        .succeeds();
    Ok(())
}

/// A view that keeps 1 record in 100, against a client that reads all and does the same test.
fn compare_view(bench: &mut Bench, broker: &Broker, tidegate: &Target) -> Result<()> {
    let stored = bench.create(tidegate, "stored", 1, &[])?;
    bench.fill(&stored, VIEWED_RECORDS, 100)?;
    broker.admin(&["view create eu --topic stored --plugin header-filter --param name=region --param equals=eu"]);
    let sides = [Target { topic: "eu".into(), ..stored.clone() }, stored];
    bench.compare_by(VIEW_BY_JAVA, |_, side| {
        let records = [VIEWED_RECORDS / 100, VIEWED_RECORDS][side];
        let (_, fetch_ms) = perf_tools::consume(&sides[side], records)?;
        Ok(vec![(LOG_RATE, VIEWED_RECORDS as f64 / 1000.0 / fetch_ms)])
    })?;
    bench.compare_by(VIEW_BY_RUST, |bench, side| {
        let (mut kept, started) = (0, Instant::now());
        let reading = sides[side].fetch(1 << 20, bench.length, |batch| {
            let records = Records::new(batch.payload()).flatten();
            kept += records
                .filter(|record| {
                    record
                        .headers()
                        .any(|header| header.key == b"region" && header.value == Some(b"eu"))
                })
                .count();
        });
        let (_, offsets) = bench.runtime.block_on(reading)?;
        ensure!(kept * 100 == offsets, "{kept} of {offsets} records were kept");
        Ok(vec![(LOG_RATE, offsets as f64 / 1e6 / started.elapsed().as_secs_f64())])
    })
}

/// Ten readers of one view against one. The cost is per GiB of the log, however many read it.
fn compare_readers(bench: &mut Bench, broker: &Broker, tidegate: &Target) -> Result<()> {
    const READERS: [usize; 2] = [10, 1];
    let viewed = |topic: &'static str, configs| {
        let stored = bench.create(tidegate, topic, 1, &[configs])?;
        broker.admin(&[&format!("view create {topic}-eu --topic {topic} --plugin header-filter --param name=region --param equals=eu")]);
        anyhow::Ok((Target { topic: format!("{topic}-eu"), ..stored.clone() }, stored))
    };
    let (followed, replayed) = (viewed("followed", &RETAINED[..])?, viewed("replayed", &[])?);
    let outer = std::mem::replace(&mut bench.comparison, "Ten readers / one");
    bench.compare_by(FOLLOWED_VIEW, |bench, side| {
        let (view, stored) = &followed;
        let following = stored.follow(view, READERS[side], Shape::of(100), 1500);
        cost(view, || bench.runtime.block_on(following))
    })?;
    // The results for this log do not all fit in what the broker remembers.
    bench.fill(&replayed.1, VIEWED_RECORDS / 2, 100)?;
    bench.compare_by(REPLAYED_VIEW, |bench, side| {
        let view = &replayed.0;
        let readers = (0..READERS[side]).map(|_| view.fetch(1 << 20, bench.length, |_| {}));
        cost(view, || {
            let read = bench.runtime.block_on(try_join_all(readers))?;
            Ok(read.iter().map(|(_, offsets)| offsets * 1000).sum::<usize>() / READERS[side])
        })
    })?;
    bench.comparison = outer;
    Ok(())
}

/// Accepts OTLP over HTTP, and drops it.
fn collector() -> Result<std::net::SocketAddr> {
    let port = TcpListener::bind("127.0.0.1:0")?;
    let address = port.local_addr()?;
    let answer = |socket: std::net::TcpStream| -> std::io::Result<()> {
        let mut reader = BufReader::new(&socket);
        let head: Vec<_> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head
            .iter()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        std::io::copy(&mut std::io::Read::take(reader, length.unwrap_or(0)), &mut std::io::sink())?;
        (&socket).write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
    };
    std::thread::spawn(move || port.incoming().flatten().for_each(|socket| drop(answer(socket))));
    Ok(address)
}
