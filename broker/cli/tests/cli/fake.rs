//! A broker whose answers a test chooses.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};

use bytes::Bytes;
use tidegate_protocol::frame::{RequestHead, decode_request, encode_response};
use tidegate_protocol::messages::api_versions::ApiVersion;
use tidegate_protocol::messages::metadata::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use tidegate_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, InitProducerIdRequest, MetadataRequest,
    MetadataResponse,
};
use tidegate_protocol::{NodeId, Request};

pub struct Asked {
    head: RequestHead,
    frame: Bytes,
    /// The address of the broker that was asked.
    pub broker: SocketAddr,
}

impl Asked {
    pub fn key(&self) -> ApiKey {
        self.head.key
    }

    pub fn answer<R: Request>(&self, respond: impl FnOnce(R) -> R::Response) -> Vec<u8> {
        let (RequestHead { version, correlation_id, .. }, mut frame) = (self.head, Vec::new());
        let response = respond(decode_request(&self.frame, version).unwrap());
        encode_response::<R>(&mut frame, &response, version, correlation_id);
        frame
    }

    /// Describes a topic whose partitions have these leaders.
    pub fn led_by(&self, leaders: &[Option<SocketAddr>]) -> Vec<u8> {
        let (mut brokers, mut partitions) = (Vec::new(), Vec::new());
        for (partition_index, leader) in (0..).zip(leaders) {
            let node_id = NodeId(partition_index);
            brokers.extend(leader.map(|it| MetadataResponseBroker {
                node_id,
                host: it.ip().to_string(),
                port: it.port().into(),
                rack: None,
            }));
            partitions.push(MetadataResponsePartition {
                partition_index,
                leader_id: node_id,
                ..Default::default()
            });
        }
        let topics = vec![MetadataResponseTopic { partitions, ..Default::default() }];
        self.answer(|_: MetadataRequest| MetadataResponse { brokers, topics, ..Default::default() })
    }
}

/// Serves one connection. An empty reply is silence.
pub fn broker(mut reply: impl FnMut(&Asked) -> Vec<u8> + Send + 'static) -> SocketAddr {
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = port.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut socket, mut size) = (port.accept().unwrap().0, [0; 4]);
        while socket.read_exact(&mut size).is_ok() {
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            socket.read_exact(&mut frame).unwrap();
            let asked =
                Asked { head: RequestHead::peek(&frame).unwrap(), frame: frame.into(), broker };
            let bytes = match asked.key() {
                ApiKey::API_VERSIONS => asked.answer(versions),
                ApiKey::INIT_PRODUCER_ID => {
                    asked.answer(|_: InitProducerIdRequest| Default::default())
                }
                _ => reply(&asked),
            };
            socket.write_all(&bytes).unwrap();
        }
    });
    broker
}

fn versions(_: ApiVersionsRequest) -> ApiVersionsResponse {
    let api_keys =
        (0..100).map(|api_key| ApiVersion { api_key, min_version: 0, max_version: i16::MAX });
    ApiVersionsResponse { api_keys: api_keys.collect(), ..Default::default() }
}
