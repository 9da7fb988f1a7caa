//! A single broker with no sockets and no plugins.

use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tidegate_cluster::{Cluster, ClusterSetup, Partition};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{Configs, Endpoint, Intent, Origin};
use tidegate_node::{Caller, Node, TopicSpec};
use tidegate_plugin_api::{Bundled, Engine, LoadError, Module};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_rpc::{Dialed, Envelope, Packet, Peers, Router};
use tidegate_storage::{DataFolder, FakeDisk};

const LISTENER: &str = "PLAINTEXT";

/// A node, with the cluster under it for the tests that reach into partitions.
pub struct Broker {
    node: Arc<Node>,
    pub cluster: Arc<Cluster>,
}

impl Deref for Broker {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Broker {
    pub fn partition(&self, topic: &str, index: i32) -> Arc<Partition> {
        self.cluster.replicas.snapshot().topic(topic).unwrap().partition(index).unwrap().clone()
    }
}

struct Alone;

#[async_trait]
impl Peers for Alone {
    async fn call(&self, _: &str, _: Envelope, _: Packet) -> Result<Packet, ApiError> {
        Err(ErrorCode::BROKER_NOT_AVAILABLE.into())
    }

    async fn dial(&self, _: &str, _: NodeId) -> Dialed {
        Dialed::Failed
    }
}

#[async_trait]
impl Engine for Alone {
    fn bundled(&self) -> &[Bundled] {
        &[]
    }

    async fn load(&self, _: Bytes) -> Result<Arc<dyn Module>, LoadError> {
        unreachable!("these tests deploy no plugin")
    }

    async fn evict(&self, _: &str) {}
}

pub fn caller() -> Caller {
    Caller {
        client_id: "test".into(),
        listener: LISTENER.into(),
        ..Caller::anonymous("127.0.0.1".into(), Origin::Kafka)
    }
}

pub fn configs(pairs: &[(&str, &str)]) -> Configs {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub async fn start(disk: &FakeDisk) -> Broker {
    start_with(disk, &[]).await
}

pub async fn start_with(disk: &FakeDisk, settings: &[(&str, &str)]) -> Broker {
    let small =
        [("offsets.topic.num.partitions", "1"), ("transaction.state.log.num.partitions", "1")];
    let config = Arc::new(StaticConfig::new(configs(&[&small, settings].concat())).unwrap());
    let setup = ClusterSetup {
        folder: DataFolder::open(disk.shared(), "/data").await.unwrap(),
        router: Router::new(tidegate_protocol::NodeId(config.broker.node_id)),
        peers: Arc::new(Alone),
        listeners: [(LISTENER.to_owned(), Endpoint { host: "broker".into(), port: 1 })].into(),
        config,
    };
    let cluster = Cluster::start(setup).await.unwrap();
    let node = Node::start(&cluster, Arc::new(Alone), Default::default());
    cluster.serving().await;
    Broker { node, cluster }
}

pub async fn create_topic(node: &Node, name: &str, partitions: i32) {
    let spec =
        TopicSpec { name: name.into(), partitions: Some(partitions), ..TopicSpec::default() };
    node.topic_admin.create(&caller(), spec, Intent::Apply).await.unwrap();
}
