//! The OpenTelemetry Collector, and the spans that reach it.

use std::net::TcpStream;
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Authority, Port, Process, installed, wait_until};

pub struct Collector {
    process: Process,
    scheme: &'static str,
    grpc: Port,
    http: Port,
    /// Those that have been read so far.
    pub spans: Vec<Span>,
}

/// Its ids are hexadecimal.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Span {
    pub service: String,
    pub name: String,
    pub trace_id: String,
    pub span_id: String,
    pub parent_span_id: String,
    pub trace_state: String,
    /// Its `code` is 2 for an error.
    pub status: Value,
    links: Vec<Value>,
    attributes: Value,
}

impl Span {
    pub fn linked_traces(&self) -> Vec<&str> {
        self.links.iter().filter_map(|link| link["traceId"].as_str()).collect()
    }

    pub fn attribute(&self, key: &str) -> Option<&str> {
        text_attribute(&self.attributes, key)
    }
}

impl Collector {
    /// With an authority it speaks TLS, and takes only clients that the authority has certified.
    pub fn start(authority: Option<&Authority>) -> Self {
        let (grpc, http) = (Port::reserve(), Port::reserve());
        let tls = authority.map(|authority| {
            let (own, ca) = (authority.issue("collector"), authority.certificate());
            json!({"cert_file": own, "key_file": own, "client_ca_file": ca})
        });
        let server = |port: &Port| match &tls {
            Some(tls) => json!({"endpoint": port.to_string(), "tls": tls}),
            None => json!({"endpoint": port.to_string()}),
        };
        let config = json!({
            "receivers": {"otlp": {"protocols": {"grpc": server(&grpc), "http": server(&http)}}},
            "exporters": {"stdout": {}},
            "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["stdout"]}}},
        });
        let mut command = Command::new(installed("collector"));
        let mut process = Process::spawn(command.arg(format!("--config=yaml:{config}")));
        wait_until("the collector to listen", || {
            assert_eq!(process.exit_status(), None, "the collector has ended");
            [&grpc, &http].iter().all(|port| TcpStream::connect(port.to_string()).is_ok())
        });
        let scheme = if tls.is_some() { "https" } else { "http" };
        Self { process, scheme, grpc, http, spans: Vec::new() }
    }

    /// The URL for `grpc` or `http/protobuf`.
    pub fn endpoint(&self, protocol: &str) -> String {
        format!("{}://{}", self.scheme, if protocol == "grpc" { &self.grpc } else { &self.http })
    }

    /// Waits for a span of that name, and gives the first.
    #[track_caller]
    pub fn span(&mut self, name: &str) -> Span {
        loop {
            if let Some(span) = self.spans.iter().find(|span| span.name == name) {
                return span.clone();
            }
            let line = self.process.next_line().expect("the collector is running");
            println!("{line}");
            self.take(&serde_json::from_str(&line).expect(&line));
        }
    }

    fn take(&mut self, export: &Value) {
        for resource in items(&export["resourceSpans"]) {
            let service = text_attribute(&resource["resource"]["attributes"], "service.name");
            for span in items(&resource["scopeSpans"]).flat_map(|scope| items(&scope["spans"])) {
                let service = service.unwrap_or_default().into();
                self.spans.push(Span { service, ..Span::deserialize(span).unwrap() });
            }
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text_attribute<'a>(attributes: &'a Value, key: &str) -> Option<&'a str> {
    items(attributes).find(|it| it["key"] == key)?["value"]["stringValue"].as_str()
}
