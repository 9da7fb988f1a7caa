//! Traces over OTLP, and the metrics that the dashboard and the alerts read.

use std::process::Command;

use serde_json::json;
use tidegate_compat::{
    Authority, Broker, Client, Collector, Port, Record, Run, Server, in_checkout, installed,
    wait_until,
};
use tidegate_protocol::records::Compression;

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];
const CALLER: &str = "00f067aa0ba902b7";

/// A broker that is not running yet. It traces only what its callers have sampled.
fn exporting_to(protocol: &str, endpoint: &str) -> Broker {
    let mut broker = Broker::new(&[]);
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ];
    broker.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
    broker
}

fn traced_broker(protocol: &str, endpoint: &str) -> Broker {
    let mut broker = exporting_to(protocol, endpoint);
    broker.restart();
    broker
}

fn record_in(trace: &str, flags: &str) -> Record {
    Record::new("{}").header("traceparent", format!("00-{trace}-{CALLER}-{flags}"))
}

#[test]
fn one_trace_holds_the_applications_send_the_produce_the_plugin_and_the_sync() {
    let mut collector = Collector::start(None);
    let broker = traced_broker("grpc", &collector.endpoint("grpc"));
    broker.admin(&["topic create orders", "plugin attach key-hash --topic orders --mode check"]);
    broker.wire().append("orders", Compression::None, &[Record::new("untraced")]);
    let mut application = Command::new(installed("python"));
    application.arg(in_checkout("broker/compat/clients/python/traced_producer.py"));
    application.args([&broker.bootstrap(), "orders"]).env("OTEL_SERVICE_NAME", "shop");
    application.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint("http/protobuf"));
    application.run().succeeds();

    let (send, produce) = (collector.span("send orders"), collector.span("produce orders"));
    assert_eq!([&send.service, &produce.service], ["shop", "tidegate"]);
    assert_eq!([&produce.trace_id, &produce.parent_span_id], [&send.trace_id, &send.span_id]);
    assert_eq!(produce.attribute("messaging.system"), Some("kafka"));
    assert_eq!(produce.attribute("messaging.destination.name"), Some("orders"));
    assert_eq!(produce.attribute("messaging.operation.type"), None);
    for name in ["plugin key-hash", "append", "sync", "wait for replicas"] {
        let step = collector.span(name);
        assert_eq!([&step.trace_id, &step.parent_span_id], [&send.trace_id, &produce.span_id]);
    }
    broker.client(Client::Librdkafka, "orders").consume(2);
    assert_eq!(collector.span("fetch orders").linked_traces(), [&send.trace_id]);
}

#[test]
fn the_first_sampled_record_is_the_parent_and_the_others_are_links() {
    for protocol in PROTOCOLS {
        let mut collector = Collector::start(None);
        let broker = traced_broker(protocol, &collector.endpoint(protocol));
        broker.admin(&["topic create orders"]);
        let [unsampled, first, second] = [1, 2, 3].map(|id| format!("{id:032x}"));
        let records =
            [record_in(&unsampled, "00"), record_in(&first, "01"), record_in(&second, "01")];
        let mut wire = broker.wire();
        wire.append("orders", Compression::Zstd, &records[..1]);
        wire.append("orders", Compression::Zstd, &records);
        wire.fetch("orders", 0, 0);

        let produce = collector.span("produce orders");
        assert_eq!([&produce.trace_id, &produce.parent_span_id], [&first, CALLER]);
        assert_eq!(produce.linked_traces(), [&second]);
        assert_eq!(collector.span("fetch orders").linked_traces(), [&first, &second]);
        assert!(collector.spans.iter().all(|span| span.trace_id != unsampled));

        broker.admin(&["topic create crowded"]);
        let many: Vec<_> = (1..100).map(|id| record_in(&format!("{id:032x}"), "01")).collect();
        wire.append("crowded", Compression::None, &many);
        assert_eq!(collector.span("produce crowded").linked_traces().len(), 32);
    }
}

#[test]
fn a_grpc_call_joins_its_callers_trace() {
    let mut collector = Collector::start(None);
    let (broker, trace) = (traced_broker("grpc", &collector.endpoint("grpc")), "54".repeat(16));
    // With no trace to join it is left to the sampler, which takes none.
    broker.admin(&["topic create orders"]);
    let flags = ["-rpc-header", &format!("traceparent: 00-{trace}-{CALLER}-01")];
    crate::admin::call(&broker, &flags, "TopicService/ListTopics", &json!({})).unwrap();
    let call = collector.span("tidegate.admin.v1.TopicService/ListTopics");
    assert_eq!([&call.trace_id, &call.parent_span_id], [&trace, CALLER]);
    assert_eq!(collector.spans.len(), 1, "{:?}", collector.spans);

    let method = "TopicService/GetTopic";
    crate::admin::call(&broker, &flags, method, &json!({"name": "missing"})).unwrap_err();
    let mistake = collector.span(&format!("tidegate.admin.v1.{method}"));
    assert_eq!(
        ["rpc.system.name", "rpc.method", "rpc.response.status_code"]
            .map(|it| mistake.attribute(it)),
        ["grpc", &mistake.name, "NOT_FOUND"].map(Some)
    );
    assert_ne!(mistake.status["code"], 2, "a client's mistake is not the server's error");
}

#[test]
fn a_ratio_goes_by_the_trace_id_and_the_trace_state_is_kept() {
    let mut collector = Collector::start(None);
    let mut broker = exporting_to("grpc", &collector.endpoint("grpc"));
    let variables = [("OTEL_TRACES_SAMPLER", "TraceIdRatio"), ("OTEL_TRACES_SAMPLER_ARG", "0.5")];
    broker.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
    broker.restart();
    broker.admin(&["topic create orders", "topic create last"]);
    let trace = |low: u64| format!("{:016x}{low:016x}", 1);
    let traces: Vec<_> = (0..32).map(|step| trace(step << 59)).collect();
    let mut wire = broker.wire();
    for (trace, flags) in traces.iter().zip(["00", "01"].repeat(16)) {
        wire.append("orders", Compression::None, &[record_in(trace, flags)]);
    }
    let last = record_in(&trace(1), "01").header("tracestate", "shop=7,other=x");
    wire.append("last", Compression::None, &[last]);

    assert_eq!(collector.span("produce last").trace_state, "shop=7,other=x");
    let taken = collector.spans.iter().filter(|span| span.name == "produce orders");
    assert_eq!(Vec::from_iter(taken.map(|span| span.trace_id.clone())), traces[..16]);
}

#[test]
fn a_tracing_value_that_is_not_understood_is_ignored_with_a_warning() {
    let unknown = [
        ("OTEL_TRACES_SAMPLER", "parentbased_jaeger_remote"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "soon"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
    ];
    let odd = [
        ("OTEL_TRACES_SAMPLER_ARG", "half"),
        ("OTEL_TRACES_SAMPLER", "PARENTBASED_TRACEIDRATIO"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/Protobuf"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
    ];
    let mut collector = Collector::start(None);
    for (topic, variables, ignored) in [("unknown", unknown, 4), ("odd", odd, 1)] {
        let mut broker = exporting_to("http/protobuf", &collector.endpoint("http/protobuf"));
        broker.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
        broker.restart();
        broker.admin(&[&format!("topic create {topic}")]);
        broker.wire().append(topic, Compression::None, &[Record::new("untraced")]);
        collector.span(&format!("produce {topic}"));
        let log = broker.process().log();
        let warned = variables.map(|(name, _)| log.contains(&format!("ignoring {name}=")));
        assert_eq!(warned, std::array::from_fn(|place| place < ignored), "{log}");
    }
}

#[test]
fn spans_travel_over_mutual_tls_and_only_to_a_trusted_collector() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let identity = authority.issue("broker");
    for protocol in PROTOCOLS {
        let mut collector = Collector::start(Some(&authority));
        // A topic for each way of trusting: the variable, and the system's authorities.
        let send = |topic: &str, variable: &str, trusted: &Authority| {
            let mut broker = exporting_to(protocol, &collector.endpoint(protocol));
            let files = [
                (variable, &trusted.certificate()),
                ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &identity),
                ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &identity),
            ];
            broker
                .variables
                .extend(files.map(|(name, it)| (name.into(), it.display().to_string())));
            broker.restart();
            broker.admin(&[&format!("topic create {topic}")]);
            broker.wire().append(topic, Compression::None, &[record_in(&"54".repeat(16), "01")]);
            broker
        };
        let mut wary = send("withheld", "OTEL_EXPORTER_OTLP_CERTIFICATE", &stranger);
        let _trusting = [
            send("named", "OTEL_EXPORTER_OTLP_CERTIFICATE", &authority),
            send("system", "SSL_CERT_FILE", &authority),
        ];
        wait_until("the warning", || wary.process().log().contains("dropping spans"));
        collector.span("produce named");
        collector.span("produce system");
        assert!(collector.spans.iter().all(|span| span.name != "produce withheld"));
    }
}

#[test]
fn a_mistake_in_the_exporters_address_or_certificates_stops_the_start() {
    let port = Port::reserve();
    let cases = [
        ("ENDPOINT", &*port.to_string(), "must start with http:// or https://"),
        ("CERTIFICATE", "missing.pem", "cannot use missing.pem"),
        ("CLIENT_KEY", "key.pem", "go together"),
    ];
    let authority = Authority::generate();
    for (name, value, advice) in cases {
        let broker = exporting_to("http/protobuf", &format!("https://{port}"));
        let (mut serve, name) = (broker.serve_command(), format!("OTEL_EXPORTER_OTLP_{name}"));
        let outcome = serve.env("SSL_CERT_FILE", authority.certificate()).env(&name, value).run();
        assert!(outcome.stderr.contains(&name), "{outcome:?}");
        outcome.fails_with(advice);
    }
}

#[test]
fn a_collector_that_never_answers_stops_neither_traffic_nor_a_clean_exit() {
    let port = Port::reserve();
    let _deaf = std::net::TcpListener::bind(port.to_string()).unwrap();
    let mut broker = traced_broker("http/protobuf", &format!("http://{port}"));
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
    let (store, source) = (tempfile::tempdir().unwrap(), Broker::start(&[]));
    let url = format!("remote.storage.url=file://{}", store.path().display());
    let broker = Broker::start(&["offsets.topic.num.partitions=1", &url]);
    source.admin(&["topic create stock"]);
    broker.admin(&[
        "topic create orders",
        "plugin attach round-robin --topic orders",
        "topic create archive --config remote.storage.enable=true",
        &format!("mirror create old --from {} --topic-pattern stock", source.kafka),
    ]);
    tidegate_compat::wait_until("the mirror's metrics", || {
        broker.http_get("/metrics").unwrap().contains("\ntidegate_mirror_stalled_seconds")
    });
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

#[test]
fn a_delivery_from_a_queue_links_to_the_trace_of_its_record() {
    let mut collector = Collector::start(None);
    let broker = traced_broker("grpc", &collector.endpoint("grpc"));
    broker.admin(&["topic create jobs", "group alter g --config share.auto.offset.reset=earliest"]);
    let trace = format!("{:032x}", 1);
    broker.wire().append("jobs", Compression::None, &[record_in(&trace, "01")]);
    tidegate_compat::ShareMember::join(broker.wire(), "g", "jobs").await_records(1);
    assert_eq!(collector.span("fetch jobs").linked_traces(), [&trace]);
}
