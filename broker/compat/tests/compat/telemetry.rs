//! Traces over OTLP, and the metrics that the dashboard and the alerts read.

use std::process::Command;

use serde_json::{Value, json};
use tidegate_compat::{Broker, Client, Port, Process, Record, Server, in_checkout, installed};
use tidegate_protocol::records::Compression;

fn traced_broker(protocol: &str, endpoint: &Port) -> Broker {
    let mut broker = Broker::new(&[]);
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{endpoint}")),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ];
    broker.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
    broker.restart();
    broker
}

#[test]
fn the_produce_the_plugin_and_the_sync_join_the_trace_of_the_send() {
    const SEND: &str = "00f067aa0ba902b7";
    const STEPS: [&str; 4] = ["plugin key-hash", "append", "sync", "wait for replicas"];
    for protocol in ["grpc", "http/protobuf"] {
        let (port, mut receiver) = (Port::reserve(), Command::new(installed("otlp")));
        receiver
            .arg(in_checkout("broker/compat/clients/python/otlp_receiver.py"))
            .args([protocol, &port.number.to_string()]);
        let mut receiver = Process::spawn(&mut receiver);
        assert_eq!(receiver.next_line().as_deref(), Some("listening"));
        let broker = traced_broker(protocol, &port);
        broker
            .admin(&["topic create orders", "plugin attach key-hash --topic orders --mode check"]);
        let [unsampled, first, second] = [1, 2, 3].map(|id| format!("{id:032x}"));
        let record = |trace: &str, flags| {
            Record::new("{}").header("traceparent", format!("00-{trace}-{SEND}-{flags}"))
        };
        let mut wire = broker.wire();
        wire.append("orders", Compression::Zstd, &[record(&unsampled, "00")]);
        wire.append(
            "orders",
            Compression::Zstd,
            &[record(&unsampled, "00"), record(&first, "01"), record(&second, "01")],
        );
        wire.fetch("orders", 0, 0);

        let mut spans = Vec::<Value>::new();
        while spans.last().is_none_or(|span| span["name"] != "fetch orders") {
            spans.push(serde_json::from_str(&receiver.next_line().unwrap()).unwrap());
        }
        let named = |name: &str| {
            spans
                .iter()
                .find(|span| span["name"] == name)
                .unwrap_or_else(|| panic!("no {name} in {spans:?}"))
        };
        let produce = named("produce orders");
        assert_eq!(
            [&produce["trace"], &produce["parent"], &produce["links"]],
            [&json!(first), &json!(SEND), &json!([second])]
        );
        assert_eq!(produce["attributes"]["messaging.system"], "kafka");
        for step in STEPS {
            assert_eq!(
                [&named(step)["trace"], &named(step)["parent"]],
                [&produce["trace"], &produce["id"]]
            );
        }
        assert_eq!(named("fetch orders")["links"], json!([first, second]));
        assert!(spans.iter().all(|span| span["trace"] != unsampled));
    }
}

#[test]
fn a_collector_that_never_answers_stops_neither_traffic_nor_a_clean_exit() {
    let port = Port::reserve();
    let _deaf = std::net::TcpListener::bind(port.to_string()).unwrap();
    let mut broker = traced_broker("http/protobuf", &port);
    broker.admin(&["topic create orders --config durability=write"]);
    let (mut wire, traced) = (
        broker.wire(),
        [Record::new(1).header("traceparent", format!("00-{:032x}-{:016x}-01", 7, 7))],
    );
    // More spans than the exporter's queue holds.
    (0..3000).for_each(|_| wire.append("orders", Default::default(), &traced));
    assert!(broker.stop().success());
}

#[test]
fn every_metric_in_the_dashboard_and_the_alerts_is_exported() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    broker.admin(&["topic create orders", "plugin attach round-robin --topic orders"]);
    broker.client(Client::FranzGo, "orders").produce([Record::new(1)]);
    broker.client(Client::FranzGo, "orders").group("odd \"name\"\n").consume(1);
    broker.client(Client::FranzGo, "orders").produce([Record::new(2), Record::new(3)]);
    broker.wire().fetch("missing", 0, 0);

    let metrics = broker.http_get("/metrics").unwrap();
    for expected in [
        r#"tidegate_consumer_lag_records{group="odd _name__",topic="orders"} 2"#,
        "tidegate_produced_records_total 3",
        r#"{api="Fetch",error="UNKNOWN_TOPIC_OR_PARTITION"} 1"#,
    ] {
        assert!(metrics.contains(expected), "{expected} is not in {metrics}");
    }
    for file in ["dashboard.json", "alerts.yaml"] {
        let text = std::fs::read_to_string(in_checkout("deploy/monitoring").join(file)).unwrap();
        let names: Vec<_> = text
            .split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .filter(|word| word.starts_with("tidegate_"))
            .collect();
        assert!(!names.is_empty());
        for name in names {
            assert!(
                metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
                "{file} reads {name}"
            );
        }
    }
}
