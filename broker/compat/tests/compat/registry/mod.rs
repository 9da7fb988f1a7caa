//! The schema registry, through its REST API.

mod access;
mod commands;
mod deletes;
mod limits;
mod masks;
mod outside;
mod replication;
mod rest;
mod serializers;

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tidegate_compat::{Broker, PATIENCE, Server};
use tidegate_protocol::records::{BatchBuilder, Compression, Header};
use tidegate_protocol::{ErrorCode, Timestamp};

/// A client of the registry on a broker's admin port.
pub struct Registry {
    address: String,
    headers: String,
}

impl Registry {
    pub fn of(broker: &Broker) -> Self {
        Self { address: broker.admin.to_string(), headers: String::new() }
    }

    fn with_header(mut self, header: &str) -> Self {
        self.headers += &format!("{header}\r\n");
        self
    }

    fn logged_in(broker: &Broker, user: &str) -> Self {
        let login = BASE64_STANDARD.encode(format!("{user}:secret"));
        Self::of(broker).with_header(&format!("Authorization: Basic {login}"))
    }

    /// `call` is a method and a path. Returns the status and the body.
    fn send(&self, call: &str, body: &Value) -> (u64, Value) {
        let (call, body) = (call.replacen(' ', " /registry", 1), body.to_string());
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers =
            format!("Host: localhost\r\nContent-Length: {}\r\n{}", body.len(), self.headers);
        socket.write_all(format!("{call} HTTP/1.1\r\n{headers}\r\n{body}").as_bytes()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        let body = reply.split_once("\r\n\r\n").unwrap().1;
        (reply[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
    }

    #[track_caller]
    pub fn ok(&self, call: &str, body: &Value) -> Value {
        let (status, reply) = self.send(call, body);
        assert_eq!(status, 200, "{call}: {reply}");
        reply
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), &NONE)
    }

    /// Returns the message.
    #[track_caller]
    fn refuses(&self, call: &str, body: &Value, code: u64) -> String {
        let (status, reply) = self.send(call, body);
        assert_eq!(reply["error_code"], code, "{call}: {reply}");
        assert!(code.to_string().starts_with(&status.to_string()), "{call}: {status}");
        reply["message"].as_str().unwrap().into()
    }
}

const NONE: Value = Value::Null;

/// A request with an Avro record that has these fields.
fn record(fields: Value) -> Value {
    json!({"schema": json!({"type": "record", "name": "R", "fields": fields}).to_string()})
}

/// How a record names its schema.
#[derive(Clone, Copy)]
enum Naming {
    Prefix,
    GuidHeader,
}

/// Writes one record to partition 0. `schema` is the reply to its registration.
fn write(
    broker: &Broker,
    topic: &str,
    schema: &Value,
    naming: Naming,
    payload: &[u8],
) -> ErrorCode {
    let id = (schema["id"].as_u64().unwrap() as u32).to_be_bytes();
    let guid = u128::from_str_radix(&schema["guid"].as_str().unwrap().replace('-', ""), 16);
    let guid = [&[1][..], &guid.unwrap().to_be_bytes()].concat();
    let (value, headers) = match naming {
        Naming::Prefix => ([&[0], &id[..], payload].concat(), vec![]),
        Naming::GuidHeader => {
            (payload.to_vec(), vec![Header { key: b"__value_schema_id", value: Some(&guid) }])
        }
    };
    let mut batch = BatchBuilder::new(Compression::Zstd);
    batch.push(Timestamp(tidegate_compat::now_ms()), None, Some(&value), &headers);
    broker.wire().produce(topic, 0, &batch.finish().into()).error_code
}

/// A request with a record that holds the one in version 1 of `subject`.
fn referring_to(subject: &str) -> Value {
    let text = json!({"type": "record", "name": "Outer", "fields": [{"name": "r", "type": "R"}]});
    json!({"schema": text.to_string(), "references": [{"name": "R", "subject": subject, "version": 1}]})
}
